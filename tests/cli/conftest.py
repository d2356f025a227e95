import pytest

from tests.cli.running import command_in


@pytest.fixture
def cli(tmp_path):
    return command_in(tmp_path)
