"""Each program runs in a run and for real on loopback, and must end the same way."""

import asyncio
import inspect
import subprocess
import sys
import warnings

import pytest

from simkit.sandbox import child
from tests.kernel.net.socket_programs import PROGRAMS
from tests.outcomes import passes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a run's sockets are Linux's")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("tls") / "localhost.pem")
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    files = ["-keyout", path, "-out", path]
    subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    return path


def outcome(name, certificate):
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        result = PROGRAMS[name](certificate)
        return asyncio.run(result) if inspect.iscoroutine(result) else result


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_cannot_tell_the_difference(name, certificate, tmp_path, monkeypatch):
    seen = []

    async def scenario(sim):
        seen.append(await sim.spawn(outcome, name, certificate))

    def simulate():
        passes(scenario, runs=3)
        return seen

    simulated = child.run(simulate, "the test")
    monkeypatch.chdir(tmp_path)
    assert simulated == [outcome(name, certificate)] * len(simulated)
    assert simulated
