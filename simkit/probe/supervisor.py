"""The process that runs a command confined, tells of its escapes, and ends all that it started.

It loads nothing but the sandbox and the standard library. The command is killed when standard
input closes, which also happens if simkit itself is killed. A byte there is a signal to pass on.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from typing import NoReturn

from simkit.errors import InputError
from simkit.sandbox import linux, procfs
from simkit.sandbox.commands import CommandSupervisor
from simkit.sandbox.confine import accept, confine
from simkit.sandbox.policy import Policy

_PR_SET_CHILD_SUBREAPER = 36
_CANNOT_RUN = 127
_MAX_NOTES = 20


class _Notes:
    """A file of JSON lines: simkit's orders, and then what it is told."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        orders = json.loads(os.pread(descriptor, os.fstat(descriptor).st_size, 0))
        policy, self.addresses, self.proxy_port = orders
        self.policy = None
        if policy:
            writable, reachable, is_command, hidden = policy
            places = frozenset((host, port) for host, port in reachable)
            self.policy = Policy(tuple(writable), places, is_command, tuple(hidden))
        self._descriptor = descriptor
        self._told: set[object] = set()

    def add(self, note: object) -> None:
        if note not in self._told and len(self._told) < _MAX_NOTES:
            self._told.add(note)
            os.write(self._descriptor, json.dumps(note).encode() + b"\n")


def _become(command: list[str], notes: _Notes, supervisor: socket.socket) -> NoReturn:
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        # Python or a shell's background job ignores these, and the command would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        if notes.policy:
            confine(notes.policy, supervisor)
        os.execvp(command[0], command)
    except InputError as error:
        notes.add(str(error))
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(_CANNOT_RUN)


def _kill_group(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def _pass_on(child: int) -> None:
    for number in os.read(0, 16):
        with contextlib.suppress(OSError):
            (os.kill if number == signal.SIGTERM else os.killpg)(child, number)


def _wait(child: int, supervisor: CommandSupervisor | None) -> int:
    """Returns the command's status, as `os.wait` gives it."""
    woken, waking = os.pipe()
    os.set_blocking(waking, False)
    signal.set_wakeup_fd(waking, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    readers: dict[int, Callable[[], object]] = {woken: lambda: os.read(woken, 4096)}
    readers[0] = lambda: _pass_on(child)
    if supervisor:
        readers[supervisor.listener.fileno()] = supervisor.answer
        readers[supervisor.sink.fileno()] = supervisor.read_datagrams
    ready = select.poll()
    for descriptor in readers:
        ready.register(descriptor, select.POLLIN)
    while True:
        # Strays that end are reaped as they go, or the command would take them for alive.
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                return ended[1]
        for descriptor, events in ready.poll():
            if descriptor == 0 and events != select.POLLIN:
                _kill_group(child)
            if events & select.POLLIN:
                readers[descriptor]()
            else:
                ready.unregister(descriptor)


def _end_strays() -> None:
    """Those that left the process group. Each that dies leaves its own children to us."""
    while True:
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        killed = 0
        for pid, parent in procfs.parents().items():
            if parent == os.getpid():
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)
                    killed += 1
        if not killed:
            return


def main() -> NoReturn:
    notes, command = _Notes(int(sys.argv[1])), sys.argv[2:]
    if is_linux := sys.platform == "linux":
        linux.libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    listening, confined = socket.socketpair()
    if not (child := os.fork()):
        _become(command, notes, confined)
    confined.close()
    supervisor = None
    try:
        if (listener := accept(listening)) and notes.policy:
            supervisor = CommandSupervisor(
                listener,
                notes.policy,
                notes.addresses,
                notes.proxy_port,
                lambda *escape: notes.add(escape),
            )
        code = os.waitstatus_to_exitcode(_wait(child, supervisor))
    finally:
        _kill_group(child)
        if is_linux:
            _end_strays()
    if supervisor:
        supervisor.finish()
    os._exit(code if code >= 0 else 128 - code)
