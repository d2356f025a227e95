"""Cuts a forked process off from the files, sockets and pipes that it inherited."""

import contextlib
import fcntl
import gc
import io
import os
import socket
import stat
import sys
from collections.abc import Collection, Mapping
from typing import Any

from simkit.sandbox.policy import HARMLESS_DEVICES, Policy
from simkit.sandbox.supervisor import Inherited

_F_GETPATH = 50
_NAMELESS = ("a socket", " (deleted)", "[eventpoll]")
_READABLE_DEVICES = ("/dev/random", "/dev/urandom")


def path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, _F_GETPATH, bytes(1024)).partition(b"\0")[0])
    return os.readlink(f"/proc/self/fd/{descriptor}")


def _inode(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino


def _pytest_plugins() -> dict[str, Any]:
    """By name, those of the pytest session that is under way."""
    debugger = getattr(sys.modules.get("_pytest.debugging"), "pytestPDB", None)
    manager = getattr(debugger, "_pluginmanager", None)
    return dict(manager.list_name_plugin()) if manager else {}


def _terminal() -> set[tuple[int, int]]:
    """The standard streams, with those that pytest has put aside and gives back to a debugger."""
    streams: list[Any] = [0, 1, 2, sys.stdin, sys.stdout, sys.stderr]
    capturing = getattr(_pytest_plugins().get("capturemanager"), "_global_capturing", None)
    for capture in (getattr(capturing, name, None) for name in ("in_", "out", "err")):
        streams += [getattr(capture, name, None) for name in ("targetfd_save", "tmpfile")]
    inodes = set()
    for stream in streams:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            inodes.add(_inode(stream if isinstance(stream, int) else stream.fileno()))
    return inodes


def find(policy: Policy, own: Collection[int]) -> dict[int, Inherited]:
    """Every descriptor through which something real could be changed."""
    found, terminal = {}, _terminal()
    for descriptor in set(map(int, os.listdir("/dev/fd"))).difference(own):
        with contextlib.suppress(OSError):
            mode, inode = os.fstat(descriptor).st_mode, _inode(descriptor)
            if stat.S_ISDIR(mode) or inode in terminal:
                continue
            name = _name(descriptor, mode)
            if not (policy.may_write(name) or name in (*HARMLESS_DEVICES, *_READABLE_DEVICES)):
                found[descriptor] = Inherited(name, inode, stat.S_ISREG(mode))
    return found


def _as_socket(descriptor: int) -> socket.socket:
    # With this type Python leaves the blocking mode alone, which the copy shares.
    kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
    return socket.socket(type=kind, fileno=os.dup(descriptor))


def _name(descriptor: int, mode: int) -> str:
    if stat.S_ISSOCK(mode):
        with _as_socket(descriptor) as copy, contextlib.suppress(OSError):
            if peer := copy.getpeername():
                return f"the connection to {peer if isinstance(peer, str) else peer[:2]}"
        return "a socket"
    try:
        return "a pipe" if stat.S_ISFIFO(mode) else path_of(descriptor)
    except OSError:
        return "a descriptor"


def python_writers(inherited: Mapping[int, Inherited]) -> list[Any]:
    """The file objects on those descriptors that would keep a write to themselves."""
    # The look is slow, and neither simkit's own descriptors nor pytest-xdist's call for it.
    named = {fd for fd, it in inherited.items() if not it.name.endswith(_NAMELESS)}
    if named <= _xdist_pipes():
        return []
    kinds = {io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper}
    was_frozen = gc.get_freeze_count()
    gc.unfreeze()
    files = [it for it in gc.get_objects() if type(it) in kinds]
    if was_frozen:
        gc.freeze()
    writers = []
    for file in files:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            if file.fileno() in inherited and file.writable():
                writers.append(file)
    return writers


def _xdist_pipes() -> set[int]:
    """Those between a worker of pytest-xdist and its controller."""
    for plugin in _pytest_plugins().values():
        if type(plugin).__name__ == "WorkerInteractor":
            with contextlib.suppress(OSError, ValueError, AttributeError):
                pipes = plugin.channel.gateway._io
                return {pipes.infile.fileno(), pipes.outfile.fileno()}
    return set()


def replace(inherited: Mapping[int, Inherited], writers: list[Any]) -> dict[int, Inherited]:
    """A file is opened again, for reading alone. Anything else becomes an unconnected socket."""
    for descriptor, held in inherited.items():
        copy = _reopened(descriptor) if held.is_file else None
        if copy is None:
            copy = socket.socket(_family(descriptor)).detach()
        os.dup2(copy, descriptor, inheritable=False)
        os.close(copy)
    _unbuffer(writers)
    return {fd: held._replace(inode=_inode(fd)) for fd, held in inherited.items()}


def _family(descriptor: int) -> int:
    if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
        with _as_socket(descriptor) as copy:
            if copy.family in (socket.AF_INET, socket.AF_INET6):
                return copy.family
    return socket.AF_UNIX


def _reopened(descriptor: int) -> int | None:
    """With a position of its own, or reading would move the real one."""
    try:
        path = path_of(descriptor) if sys.platform == "darwin" else f"/proc/self/fd/{descriptor}"
        copy = os.open(path, os.O_RDONLY)
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.lseek(copy, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    return copy


def _unbuffer(writers: list[Any]) -> None:
    """So that a write is refused at the line that makes it. What is buffered is not the run's."""
    buffered = [file for file in writers if type(file) is not io.TextIOWrapper]
    for file in buffered:
        vars(file).update(write=len, flush=lambda: None)
    for file in writers:
        if type(file) is io.TextIOWrapper:
            with contextlib.suppress(OSError, ValueError):
                file.reconfigure(write_through=True)
    for file in buffered:
        vars(file)["write"] = file.raw.write
