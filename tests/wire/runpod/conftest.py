import pytest

from tests.runpod_rig import serving


@pytest.fixture
def rig():
    with serving() as rig:
        yield rig
