import pytest

from tests.live.kubernetes.apiserver import started


@pytest.fixture(scope="session")
def api_server(tmp_path_factory):
    with started(tmp_path_factory.mktemp("kubernetes")) as server:
        yield server
