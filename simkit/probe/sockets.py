"""Which run of the command a connection comes from. Only Linux says."""

import contextlib
import glob
from collections.abc import Iterator, Sequence
from pathlib import Path

from simkit.sandbox import procfs

_PROC = Path("/proc")


def owner(client_port: int, server_port: int, ancestors: Sequence[int]) -> int | None:
    """The place in `ancestors` of the pid whose descendant holds the client's end."""
    links = {f"socket:[{inode}]" for inode in _inodes(client_port, server_port)}
    for place, ancestor in enumerate(ancestors):
        if any(not links.isdisjoint(procfs.open_files(pid).values()) for pid in _family(ancestor)):
            return place
    return None


def _inodes(client_port: int, server_port: int) -> Iterator[str]:
    client, server = f":{client_port:04X}", f":{server_port:04X}"
    # Java reaches an IPv4 address through an IPv6 socket.
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError):
            for row in map(str.split, (_PROC / "net" / table).read_text().splitlines()):
                if row[1].endswith(client) and row[2].endswith(server):
                    yield row[9]


def _family(pid: int) -> Iterator[int]:
    yield pid
    for children in glob.glob(f"{_PROC}/{pid}/task/*/children"):
        with contextlib.suppress(OSError):
            for child in Path(children).read_text().split():
                yield from _family(int(child))
