"""Finds, starts and stops the real servers that `make test-live` installs."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

import pytest

INSTALLED = Path(__file__).parents[2] / ".venv-live"


def program(environment, name):
    """Without it a test is skipped, except under make and in CI, where that would hide a gap."""
    path = INSTALLED / environment / "bin" / name
    if not path.exists():
        required = os.environ.get("SIMKIT_REQUIRE_PROGRAMS") or os.environ.get("CI")
        stop = pytest.fail if required else pytest.skip
        stop(f"{name} is not installed; run: make .venv-live/{environment}/ready")
    return path


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


@contextlib.contextmanager
def running(args, log_path, **options):
    with open(log_path, "wb") as log:
        process = subprocess.Popen(
            args, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT, **options
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def wait_until(is_ready, process, log_path, within_s=180):
    deadline_s = time.monotonic() + within_s
    while not is_ready():
        if process.poll() is not None or time.monotonic() > deadline_s:
            end = Path(log_path).read_text(errors="replace")[-2000:]
            pytest.fail(f"{process.args[0]} did not become ready. Its log ends:\n{end}")
        time.sleep(0.1)
