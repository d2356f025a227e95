"""What one run left on its disk, kept in memory for other runs to start from."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from simkit.errors import InputError
from simkit.kernel.context import real_world
from simkit.kernel.disk import disk_of
from simkit.kernel.objects import Kernel
from simkit.kernel.wallclock import START
from simkit.sandbox.status import copying_state

_MAX_BYTES = 256 * 2**20


class SavedDisk:
    def __init__(self, kernel: Kernel) -> None:
        self.time_s = kernel.clock.now
        with real_world(), copying_state():
            found = {path: path.lstat() for path in sorted(Path(kernel.root).rglob("*"))}
            if sum(it.st_size for it in found.values()) > _MAX_BYTES:
                raise InputError(f"a prepared disk can hold at most {_MAX_BYTES >> 20} MiB")
            self._entries = [(path, it, _content(path, it)) for path, it in found.items()]

    def put_on(self, kernel: Kernel) -> None:
        files: dict[int, Path] = {}
        with real_world(), copying_state():
            for path, was, content in self._entries:
                if stat.S_ISDIR(was.st_mode):
                    path.mkdir()
                elif stat.S_ISLNK(was.st_mode):
                    os.symlink(content, path)
                    disk_of(kernel).has_symlinks = True
                elif files.setdefault(was.st_ino, path) is not path:
                    path.hardlink_to(files[was.st_ino])
                else:
                    path.write_bytes(content)
            for path, was, _ in reversed(self._entries):
                if not stat.S_ISLNK(was.st_mode):
                    path.chmod(stat.S_IMODE(was.st_mode))
                # A folder has a real time once its entries change, and SQLite's files always do.
                time_s = min(was.st_mtime, START.timestamp() + self.time_s)
                os.utime(path, (time_s, time_s), follow_symlinks=False)


def _content(path: Path, found: os.stat_result) -> bytes:
    if stat.S_ISLNK(found.st_mode):
        return os.readlink(bytes(path))
    return path.read_bytes() if stat.S_ISREG(found.st_mode) else b""
