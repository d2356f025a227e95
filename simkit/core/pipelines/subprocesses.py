"""The command port on real child processes."""

import asyncio
import itertools
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from simkit.ports import NotFound
from simkit.ports.commands import Command, CommandNotStarted, CommandOutput

# With this much unread, the pipe is left to fill and the child waits.
_MAX_UNREAD_BYTES = 2**20
# How long after a child's exit something that it started may keep its output open.
_DRAIN_S = 1.0
_REAP_S = 5.0
_POLL_S = 0.02


class _Child(asyncio.SubprocessProtocol):
    transport: asyncio.SubprocessTransport

    def __init__(self) -> None:
        self.unread = bytearray()
        self.news = asyncio.Event()
        self.exited = asyncio.Event()
        self.drained = False
        self._pipe_is_open = True

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        self.unread += data
        self.news.set()
        self._throttle()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._pipe_is_open = False
        if self.exited.is_set():
            self._end_output()

    def process_exited(self) -> None:
        self.exited.set()
        if self._pipe_is_open:
            self._throttle()
            asyncio.get_running_loop().call_later(_DRAIN_S, self._end_output)
        else:
            self._end_output()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport  # type: ignore[assignment]

    def take(self) -> bytes:
        data, self.unread = bytes(self.unread), bytearray()
        self.news.clear()
        self._throttle()
        return data

    def _end_output(self) -> None:
        self.drained = True
        self.news.set()

    def _throttle(self) -> None:
        # What an exited child left in the pipe must fit, however slow the reader is.
        limit = _MAX_UNREAD_BYTES * (4 if self.exited.is_set() else 1)
        pipe: asyncio.ReadTransport = self.transport.get_pipe_transport(1)  # type: ignore[assignment]
        if self._pipe_is_open:
            (pipe.pause_reading if len(self.unread) >= limit else pipe.resume_reading)()


class SubprocessRunner:
    """Each child leads a new process group, and nothing in that group outlives it."""

    def __init__(self) -> None:
        self._children: dict[str, _Child] = {}
        self._numbers = itertools.count(1)

    async def start(self, command: Command) -> str:
        spawning = asyncio.create_task(_spawn(command))
        try:
            await asyncio.wait([spawning])
        except asyncio.CancelledError:
            await _abandon(spawning)
            raise
        try:
            child = spawning.result()
        except (OSError, ValueError) as error:
            place = f" in {command.cwd}" if command.cwd else ""
            cause = getattr(error, "strerror", None) or error
            raise CommandNotStarted(f"cannot run {command.argv[0]}{place}: {cause}") from error
        child_id = f"child-{next(self._numbers)}"
        self._children[child_id] = child
        return child_id

    async def read(self, child_id: str, wait_s: float) -> CommandOutput:
        if (child := self._children.get(child_id)) is None:
            raise NotFound(f"there is no {child_id}")
        await _within(child.news, wait_s)
        data = child.take()
        if not child.drained:
            return CommandOutput(data)
        if self._children.pop(child_id, None):
            _kill_group(child)
            child.transport.close()
        return CommandOutput(data, child.transport.get_returncode())

    async def stop(self, child_id: str, grace_s: float) -> None:
        if (child := self._children.pop(child_id, None)) is None:
            return
        try:
            # A shell's background jobs ignore the interrupt, so the second half is for them.
            for number in _POLITE_SIGNALS:
                deadline = time.monotonic() + grace_s / len(_POLITE_SIGNALS)
                alive = _signal_group(child, number)
                while alive and time.monotonic() < deadline:
                    child.take()  # A child that cannot write cannot finish.
                    await asyncio.sleep(_POLL_S)
                    alive = _signal_group(child, 0)
        finally:
            _kill_group(child)
            try:
                await _within(child.exited, _REAP_S)
            finally:
                child.transport.close()


async def _spawn(command: Command) -> _Child:
    _, child = await asyncio.get_running_loop().subprocess_exec(
        _Child,
        *command.argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**(os.environ if command.inherit_env else {}), **command.env},
        cwd=command.cwd,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    return child


async def _abandon(spawning: asyncio.Task[_Child]) -> None:
    # A loop that shuts down in mid-spawn kills the child, and then waits for its pipes for ever.
    await asyncio.wait([spawning], timeout=_DRAIN_S)
    while spawning.cancel():
        await asyncio.wait([spawning], timeout=_DRAIN_S)
    if not spawning.cancelled() and spawning.exception() is None:
        child = spawning.result()
        _kill_group(child)
        await _within(child.exited, _REAP_S)
        child.transport.close()


async def _within(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


if sys.platform == "win32":
    _POLITE_SIGNALS = (signal.CTRL_BREAK_EVENT,)

    def _signal_group(child: _Child, number: int) -> bool:
        if number and not child.exited.is_set():
            with suppress(OSError):
                child.transport.send_signal(number)
        return not child.exited.is_set()

    def _kill_group(child: _Child) -> None:
        if not child.exited.is_set():
            argv = ["taskkill", "/F", "/T", "/PID", str(child.transport.get_pid())]
            subprocess.run(argv, capture_output=True, check=False)

else:
    _POLITE_SIGNALS = (signal.SIGINT, signal.SIGTERM)

    def _signal_group(child: _Child, number: int) -> bool:
        """Whether the group still has a member."""
        try:
            os.killpg(child.transport.get_pid(), number)
        except (ProcessLookupError, PermissionError):  # macOS gives the second for zombies.
            return False
        return True

    def _kill_group(child: _Child) -> None:
        _signal_group(child, signal.SIGKILL)
