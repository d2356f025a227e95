"""A child's standard input, output and error."""

from __future__ import annotations

import functools
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

from simkit.kernel.context import local, real_world
from simkit.kernel.disk import disk_of
from simkit.kernel.net.descriptors import is_simulated, table_of
from simkit.kernel.objects import Attached, SimProcess, SimThread
from simkit.kernel.patching import Patches

_NAMES = ("stdin", "stdout", "stderr", "__stdin__", "__stdout__", "__stderr__")


@Attached
def descriptors_of(process: SimProcess) -> dict[int, int]:
    """What 0, 1 and 2 stand for. One that is missing leads to the user's terminal."""
    return {}


class _Output(io.BufferedIOBase):
    """Python's own buffer has a real lock, on which a second simulated thread would hang."""

    def __init__(self, process: SimProcess, number: int, buffer_bytes: int) -> None:
        self._process, self._number, self._buffer_bytes = process, number, buffer_bytes
        self._unwritten = bytearray()

    def fileno(self) -> int:
        return self._number

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self._unwritten += data
        if len(self._unwritten) > self._buffer_bytes:
            self.flush()
        return len(data)

    def flush(self) -> None:
        if self._unwritten and local.sim_thread is not None and not self._process.dead:
            data, self._unwritten = bytes(self._unwritten), bytearray()
            os.write(descriptors_of(self._process)[self._number], data)

    def close(self) -> None:
        self.flush()
        super().close()
        fd = descriptors_of(self._process).get(self._number)
        if fd is not None and is_simulated(fd) and not self._process.dead:
            os.close(descriptors_of(self._process).pop(self._number))


def connect(child: SimProcess, parent: SimProcess, fds: Sequence[int]) -> None:
    """Give the child its own copies of three descriptors of the parent's."""
    inherited = descriptors_of(parent)
    for number, given in enumerate(fds):
        if (fd := inherited.get(given, given)) > 2:
            descriptors_of(child)[number] = _copy(fd, child)
    own: list[Any] = []

    def swap() -> None:
        current = [getattr(sys, name) for name in _NAMES]
        vars(sys).update(zip(_NAMES, own or current, strict=True))
        own[:] = current

    child.on_enter.append(swap)
    child.on_leave.insert(0, swap)


def _copy(fd: int, child: SimProcess) -> int:
    if is_simulated(fd):
        table = table_of(child.kernel)
        return table.add(table.get(fd), child)
    copy = os.dup(fd)
    if file := disk_of(child.kernel).open_files.get(copy):
        file.process = child
    else:
        child.on_death.append(functools.partial(_close_real, copy))
    return copy


def _close_real(fd: int) -> None:
    with real_world():
        os.close(fd)


def open_streams(process: SimProcess, *, is_buffered: bool) -> None:
    """Set `sys.stdout` and the others, on the child's own thread."""
    fds, streams = descriptors_of(process), {}
    source = open(fds[0], "rb", closefd=False) if 0 in fds else io.BytesIO()  # noqa: SIM115
    streams["stdin"] = io.TextIOWrapper(source, "utf-8")
    for number, name, errors in ((1, "stdout", "strict"), (2, "stderr", "backslashreplace")):
        if number in fds:
            size = io.DEFAULT_BUFFER_SIZE if is_buffered and number == 1 else 0
            output: Any = _Output(process, number, size)
            streams[name] = io.TextIOWrapper(output, "utf-8", errors, write_through=True)
    for name, stream in streams.items():
        vars(sys).update({name: stream, f"__{name}__": stream})


def write(process: SimProcess, fd: int, data: bytes) -> None:
    """To any descriptor of the process, or to the terminal, which takes only text."""
    if not data:
        return
    if fd > 2 or fd in descriptors_of(process):
        os.write(fd, data)
    else:
        (sys.stdout if fd == 1 else sys.stderr).write(data.decode(errors="replace"))


def _translated(thread: SimThread, real: Any, fd: Any, /, *args: Any) -> Any:
    fds = thread.process.attached.get(descriptors_of)
    return real(fds.get(fd, fd) if fds else fd, *args)


def install(patches: Patches) -> None:
    for name in ("read", "write", "dup"):
        patches.seam(os, name, _translated)
