"""`os.pipe`, and the calls on a plain descriptor, for the numbers of pipes and sockets.

`files` has the seams of the calls that disk files share, and passes these numbers here.
"""

from __future__ import annotations

import fcntl
import functools
import io
import os
import socket
from collections.abc import Callable
from typing import Any

from simkit.kernel.context import local, running
from simkit.kernel.net.descriptors import READABLE, WRITABLE, is_simulated, table_of, wait_for
from simkit.kernel.net.reader import Reader
from simkit.kernel.net.streams import PIPE_BYTES, bytes_of, pipe
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches


def read(thread: SimThread, fd: int, size: int) -> bytes:
    end = table_of(thread.kernel).get(fd)
    try:
        return end.receive(size)
    except BlockingIOError:
        if not size:
            return b""
    wait_for(thread, end, READABLE, "data in a pipe", None if end.is_blocking else 0)
    return end.receive(size)


def write(thread: SimThread, fd: int, data: Any) -> int:
    table, whole, sent = table_of(thread.kernel), bytes_of(data), 0
    end = table.get(fd)
    table.note_transfer(thread)
    if not end.is_blocking:
        return end.send(whole)
    while sent < len(whole):
        try:
            sent += end.send(whole[sent : sent + PIPE_BYTES])
        except BlockingIOError:
            wait_for(thread, end, WRITABLE, "room in a pipe", None)
    return sent


def _sendfile(thread: SimThread, fd: int, source: int, offset: int | None, count: int) -> int:
    size = min(count, PIPE_BYTES)
    if offset is not None:
        return write(thread, fd, os.pread(source, size, offset))
    data = os.read(source, size)
    sent = 0
    try:
        sent = write(thread, fd, data)
    finally:
        os.lseek(source, sent - len(data), os.SEEK_CUR)
    return sent


def close(thread: SimThread, fd: int) -> None:
    if not thread.process.dead:
        table_of(thread.kernel).close(fd)


def dup(thread: SimThread, fd: int) -> int:
    table = table_of(thread.kernel)
    return table.add(table.get(fd), thread.process)


def status(thread: SimThread, fd: int) -> os.stat_result:
    mode = table_of(thread.kernel).get(fd).file_type | 0o600
    return os.stat_result((mode, fd, 0, 1, 0, 0, 0, 0, 0, 0))


class _RawFile(io.RawIOBase):
    def __init__(self, thread: SimThread, fd: int, mode: str, closefd: bool) -> None:
        self.name, self.mode, self.closefd = fd, mode, closefd
        self._table = table_of(thread.kernel)
        self._table.get(fd)

    def fileno(self) -> int:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        return self.name

    def readable(self) -> bool:
        return "r" in self.mode or "+" in self.mode

    def writable(self) -> bool:
        return "r" not in self.mode or "+" in self.mode

    def readinto(self, buffer: Any) -> int | None:
        try:
            data = read(running(), self.fileno(), len(buffer))
        except BlockingIOError:
            return None
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int | None:
        try:
            return write(running(), self.fileno(), data)
        except BlockingIOError:
            return None

    def close(self) -> None:
        thread, was_open = local.sim_thread, not self.closed
        super().close()
        is_dead = thread is not None and thread.process.dead
        if was_open and self.closefd and not is_dead and self.name in self._table.open:
            self._table.close(self.name)


def open_file(
    thread: SimThread, fd: int, mode: str, buffering: int, text: tuple[Any, ...], closefd: bool
) -> Any:
    """`text` is the encoding, errors and newline."""
    file: Any = _RawFile(thread, fd, mode, closefd)
    if buffering == 0:
        return file
    if file.writable():
        file = io.BufferedRWPair(file, file) if file.readable() else io.BufferedWriter(file)
    else:
        file = Reader(file, io.DEFAULT_BUFFER_SIZE)
    if "b" not in mode:
        file = io.TextIOWrapper(file, text[0], text[1], text[2], buffering == 1)
        file.mode = mode
    return file


def _pipe(thread: SimThread, real: Any, flags: int = 0) -> tuple[int, ...]:
    ends = pipe()
    for end in ends:
        end.is_blocking = not flags & os.O_NONBLOCK
    return tuple(table_of(thread.kernel).add(end, thread.process) for end in ends)


def _get_blocking(thread: SimThread, fd: int) -> bool:
    return table_of(thread.kernel).get(fd).is_blocking


def _set_blocking(thread: SimThread, fd: int, blocking: bool) -> None:
    table_of(thread.kernel).get(fd).is_blocking = bool(blocking)


def control(thread: SimThread, fd: int, command: int, flags: int = 0) -> int:
    if command == fcntl.F_SETFL:
        _set_blocking(thread, fd, not flags & os.O_NONBLOCK)
    return os.O_NONBLOCK if command == fcntl.F_GETFL and not _get_blocking(thread, fd) else 0


def _if_simulated(
    call: Callable[..., Any], thread: SimThread, real: Any, fd: Any, *args: Any
) -> Any:
    number = fd.fileno() if hasattr(fd, "fileno") else fd
    return call(thread, number, *args) if is_simulated(number) else real(fd, *args)


def install(patches: Patches) -> None:
    for name in ("pipe", "pipe2"):
        if hasattr(os, name):
            patches.seam(os, name, _pipe)
    calls: list[tuple[object, str, Callable[..., Any]]] = [
        (os, "fstat", status),
        (os, "sendfile", _sendfile),
        (os, "get_blocking", _get_blocking),
        (os, "set_blocking", _set_blocking),
        (os, "get_inheritable", lambda thread, fd: False),
        (os, "set_inheritable", lambda thread, fd, inheritable: None),
        (socket, "dup", dup),
        (socket, "close", close),
    ]
    for owner, name, call in calls:
        patches.seam(owner, name, functools.partial(_if_simulated, call))
