"""What /proc says of another process: its memory, files, sockets and family."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator

_PATH_MAX_BYTES = 4096
_WAITING = {"tcp": "0A", "udp": "07"}
# These mean the caller's own, and the supervisor is another process.
_OWN = re.compile(r"/proc/(?:self|thread-self)(?=/)|/dev(?=/fd/)")
_STREAMS = {"/dev/stdin": "/dev/fd/0", "/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}


def read_memory(thread: int, address: int, size_bytes: int) -> bytes:
    descriptor = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, size_bytes, address)
    finally:
        os.close(descriptor)


def read_text(thread: int, address: int) -> str:
    return os.fsdecode(read_memory(thread, address, _PATH_MAX_BYTES).partition(b"\0")[0])


def open_file(thread: int, descriptor: int) -> str:
    """A path, or a name such as "socket:[12]"."""
    return os.readlink(f"/proc/{thread}/fd/{descriptor}")


def resolve(thread: int, folder: int | None, path: str, follows_link: bool) -> str:
    """The real path that the thread means. `folder` is a descriptor, or None for its own."""
    if not path.startswith("/"):
        start = os.readlink(f"/proc/{thread}/cwd") if folder is None else open_file(thread, folder)
        if not path:
            return start
        path = f"{start}/{path}"
    path = _STREAMS.get(path, path)
    if own := _OWN.match(path):
        path = f"/proc/{thread}{path[own.end() :]}"
    parent, name = os.path.split(path.rstrip("/") or "/")
    if follows_link or name in ("", ".", "..") or path.endswith("/"):
        return _real_path(path)
    return os.path.join(_real_path(parent), name)


def _real_path(path: str) -> str:
    """As `os.path.realpath`, which makes a system call for each part of the path."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_PATH)
        try:
            return os.readlink(f"/proc/self/fd/{descriptor}")
        finally:
            os.close(descriptor)
    return os.path.realpath(path)


def stat_fields(thread: int) -> list[str]:
    """From its state on: then come its parent and its group, and at 11 and 12 its CPU time."""
    with open(f"/proc/{thread}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].decode().split()


def _field(path: str, name: str, base: int = 10, default: int = 0) -> int:
    with open(path, "rb") as file:
        rows = (it for it in file if it.startswith(name.encode()))
        return next((int(row.split()[1], base) for row in rows), default)


def open_flags(thread: int, descriptor: int) -> int:
    return _field(f"/proc/{thread}/fdinfo/{descriptor}", "flags:", 8)


def blocks_signal(thread: int, number: int) -> bool:
    return bool(_field(f"/proc/{thread}/status", "SigBlk:", 16) >> number - 1 & 1)


def terminal_behind(thread: int, descriptor: int) -> int:
    """The number of the terminal that this descriptor has made, or -1."""
    return _field(f"/proc/{thread}/fdinfo/{descriptor}", "tty-index:", default=-1)


def is_udp(thread: int, descriptor: int) -> bool:
    return os.getxattr(f"/proc/{thread}/fd/{descriptor}", "system.sockprotoname")[:3] == b"UDP"


def command_line(thread: int) -> list[str]:
    with open(f"/proc/{thread}/cmdline", "rb") as file:
        return file.read().decode(errors="replace").rstrip("\0").split("\0")


def open_files(process: int) -> dict[int, str]:
    found = {}
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir(f"/proc/{process}/fd")):
            with contextlib.suppress(OSError):
                found[descriptor] = open_file(process, descriptor)
    return found


def parents() -> dict[int, int]:
    return _of_every_process(1)


def _of_every_process(stat_field: int) -> dict[int, int]:
    found = {}
    for process in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, IndexError):
            found[process] = int(stat_fields(process)[stat_field])
    return found


def lineage(thread: int) -> Iterator[int]:
    """Its parent first."""
    while thread := int(stat_fields(thread)[1]):
        yield thread


def descendants(ancestors: Iterable[int]) -> set[int]:
    parent_of, generation = parents(), set(ancestors)
    found: set[int] = set()
    while generation := {it for it, parent in parent_of.items() if parent in generation} - found:
        found |= generation
    return found


def process_of(thread: int) -> int:
    return _field(f"/proc/{thread}/status", "Tgid:")


def process_behind(thread: int, pidfd: int) -> int:
    return _field(f"/proc/{thread}/fdinfo/{pidfd}", "Pid:")


def group_members(group: int) -> list[int]:
    return [process for process, its in _of_every_process(2).items() if its == group]


def listeners_on(port: int, protocol: str = "tcp") -> set[str]:
    """The sockets that listen there, named as `open_file` names them."""
    found = set()
    for table in (protocol, f"{protocol}6"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}") as rows:
            for row in map(str.split, rows):
                if row[3] == _WAITING[protocol] and row[1].endswith(f":{port:04X}"):
                    found.add(f"socket:[{row[9]}]")
    return found
