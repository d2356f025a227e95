import os
import signal
import tempfile

import pytest

from tests.cli.running import ENVIRON, command_in
from tests.outcomes import TEMPORARY_FOLDERS


def pytest_configure(config):
    # What the tests check and probe is not remembered in the real home.
    state = tempfile.TemporaryDirectory(prefix="simkit-state-")
    config.add_cleanup(state.cleanup)
    os.environ["XDG_STATE_HOME"] = ENVIRON["XDG_STATE_HOME"] = state.name
    # A shell's background job ignores Ctrl-C, and so would every process that a test starts.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # So it is with a hang-up under nohup. A handler, unlike that, is not inherited.
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *arguments: None)


@pytest.fixture(autouse=True, scope="session")
def temporary_folder(tmp_path_factory):
    TEMPORARY_FOLDERS.append(str(tmp_path_factory.getbasetemp()))


@pytest.fixture
def cli(tmp_path):
    return command_in(tmp_path)
