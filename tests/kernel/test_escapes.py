import _thread
import asyncio
import contextlib
import os
import socket
import sqlite3
import subprocess
import threading
from pathlib import Path

import pytest

import simkit
from tests.outcomes import fails, in_one_process, passes


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def connect(port, outside):
    with socket.socket() as client:
        client.connect(("127.0.0.1", port))


def through_a_link(port, outside):
    os.symlink(outside, "link")
    Path("link/new").write_text("x")


ESCAPES = {
    "connect a real socket": connect,
    "a real socket to": lambda port, _: asyncio.run(asyncio.open_connection("127.0.0.1", port)),
    "run the real program": lambda _, outside: os.execvp("touch", ["touch", outside / "new"]),
    "/new, outside": lambda _, outside: subprocess.run(f"echo > {outside}/new", shell=True),
    "fork a real process": lambda *_: os.fork(),
    "start a thread without": lambda *_: _thread.start_new_thread(int, ()),
    "write /": lambda _, outside: (outside / "new").write_text("x"),
    "remove kept from /": lambda _, outside: (outside / "kept").unlink(),
    "rename /": lambda _, outside: (outside / "kept").rename("stolen"),
    "make /": lambda _, outside: (outside / "new").mkdir(),
    "outside the run's disk": through_a_link,
    "SQLite": lambda _, outside: sqlite3.connect(outside / "new"),
}


@pytest.mark.parametrize("words", ESCAPES)
def test_an_escape_is_stopped_and_cannot_be_hidden(words, port, tmp_path):
    (tmp_path / "kept").touch()

    def main():
        with contextlib.suppress(BaseException):
            ESCAPES[words](port, tmp_path)

    async def scenario(sim):
        await sim.spawn(main)

    message = fails(scenario, "escape").message
    assert words in message and "test_escapes.py:" in message
    assert os.listdir(tmp_path) == ["kept"]


def test_reading_outside_the_disk_and_importing_are_allowed():
    async def scenario(sim):
        import wave

        assert wave and "Reading" not in Path(__file__).read_text()[:9]
        Path(os.devnull).write_text("x")

    passes(scenario)


@in_one_process
def test_a_foreign_thread_that_calls_into_the_loop_is_an_escape():
    loops, asked, done = [], threading.Lock(), threading.Lock()
    asked.acquire(), done.acquire()

    def foreign():
        with asked:
            loops[0].call_soon_threadsafe(int)
            done.release()

    async def scenario(sim):
        if not loops:
            loops.append(asyncio.get_running_loop())
            asked.release()
            done.acquire()
            await asyncio.sleep(1)

    threading.Thread(target=foreign).start()
    assert simkit.explore(scenario).failure.invariant == "escape"


@pytest.mark.parametrize("in_a_process", [False, True])
@pytest.mark.parametrize("blocked", [False, True])
def test_a_real_hang_is_an_error_with_a_line(monkeypatch, in_a_process, blocked):
    monkeypatch.setenv("SIMKIT_WATCHDOG_S", "0.4")
    real_lock = threading.Lock()
    real_lock.acquire()

    def hang():
        while not (blocked and real_lock.acquire()):
            pass

    async def scenario(sim):
        await sim.spawn(hang) if in_a_process else hang()

    failure = simkit.explore(scenario).failure
    assert failure.invariant == "hang" and "test_escapes.py:" in failure.message
