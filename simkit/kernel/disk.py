"""A run's disk: a real directory, plus who has what open, locked or not yet synced."""

from __future__ import annotations

import contextlib
import io
import os
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any

from simkit.kernel.context import real_world
from simkit.kernel.objects import Attached, Kernel, SimProcess, SimThread
from simkit.kernel.wallclock import wall_time_s
from simkit.sandbox import descriptors, status, unsupervised

# Linux writes dirty pages back after about this long, with or without fsync.
_WRITEBACK_S = 30.0
_MAX_PARKED = 64
QUIET_IN_AN_IMPORT = ("stat", "list", "open", "read", "mkdir")
_VERBS = {
    "open": "opens",
    "create": "creates",
    "read": "reads",
    "write": "writes",
    "truncate": "empties",
    "fsync": "syncs",
    "rename": "renames",
    "link": "links",
    "remove": "removes",
    "mkdir": "makes",
    "list": "lists",
    "stat": "looks for",
    "lock": "locks",
    "unlock": "unlocks",
    "commit": "commits to",
    "committed": "goes on from its commit to",
}

# Descriptors of dead processes. They point at /dev/null for a while and are not closed at once,
# because a finalizer may still close the number, by which time it could be someone else's.
parked: deque[int] = deque()


@dataclass(slots=True)
class OpenFile:
    process: SimProcess
    path: str
    raw: weakref.ref[io.FileIO] | None = None
    buffered: weakref.ref[io.IOBase] | None = None


@dataclass(slots=True)
class RangeLock:
    """A POSIX record lock. It belongs to a process, so the real kernel cannot arbitrate."""

    process: SimProcess
    inode: int
    start: int
    end: float
    exclusive: bool


class Disk:
    def __init__(self, kernel: Kernel) -> None:
        self.root = kernel.root
        self.open_files: dict[int, OpenFile] = {}
        self.lock_waiters: list[SimThread] = []
        self.range_locks: list[RangeLock] = []
        self.has_symlinks = False
        self.may_lose_power = False
        self._kernel = kernel
        self._unsynced: dict[int, tuple[float, bytes]] = {}
        kernel.on_process_death.append(self.close_all)

    def absolute(self, path: Any, dir_fd: int | None = None) -> str:
        text = os.fsdecode(path)
        if dir_fd in self.open_files:
            text = os.path.join(self.open_files[dir_fd].path, text)
        elif dir_fd is not None and dir_fd >= 0:
            with real_world():
                text = os.path.join(descriptors.path_of(dir_fd), text)
        if self.has_symlinks:
            with real_world():
                return os.path.realpath(text)
        return os.path.abspath(text)

    def holds(self, path: str) -> bool:
        return path.startswith(self.root) and path[len(self.root) :][:1] in ("", os.sep)

    def is_lent(self, path: str) -> bool:
        """Whether it is in a real folder that the run may write to, such as pytest's tmp_path."""
        with real_world():
            return status.current is not None and status.current.policy.may_write(
                os.path.realpath(path)
            )

    def point(self, thread: SimThread, operation: str, path: str) -> None:
        """Just before a file operation: others may run, and a fault may be injected."""
        kernel = self._kernel
        if kernel.observing:
            return
        if thread.watcher is not None:
            thread.watcher.on_disk(operation, path)
        if not (is_quiet := thread.is_importing and operation in QUIET_IN_AN_IMPORT):
            kernel.touched = True
            kernel.preempt(thread)
        name = path.replace(self.root + os.sep, "").replace(self.root, ".")
        text = f"{_VERBS[operation]} {name}"
        if kernel.on_disk_point is not None and not is_quiet:
            kernel.on_disk_point(thread, operation, text)
        if operation not in ("stat", "committed"):
            where = "" if is_quiet else kernel.where()
            kernel.record(thread.process.name, "disk", text, (operation, name), where)
        if thread.process.dead:
            thread.unwind()

    def stamp(self, thread: SimThread, file: int | str) -> None:
        """Lock files are often judged stale by their age, so times must be virtual too."""
        now_s = wall_time_s(thread)
        if unsupervised.set_times(file, now_s):
            return
        with real_world():
            os.utime(file, (now_s, now_s), follow_symlinks=isinstance(file, int))

    def closed(self, fd: int) -> None:
        """Call before the descriptor is closed."""
        file = self.open_files.pop(fd)
        if self.range_locks:
            inode = os.fstat(fd).st_ino
            self.range_locks = [
                lock
                for lock in self.range_locks
                if lock.process is not file.process or lock.inode != inode
            ]
        self._kernel.wake_all(self.lock_waiters)

    def flush_all(self, process: SimProcess) -> None:
        """As Python does for the files that are still open when it exits."""
        for file in list(self.open_files.values()):
            if file.process is process and (buffered := file.buffered and file.buffered()):
                with contextlib.suppress(OSError, ValueError):
                    buffered.flush()

    def close_all(self, process: SimProcess) -> None:
        held = [(fd, file) for fd, file in self.open_files.items() if file.process is process]
        if not held:
            return
        with real_world():
            for fd, file in held:
                self.closed(fd)
                if raw := file.raw and file.raw():
                    io.FileIO.close(raw)
                    continue
                with open(os.devnull, "rb") as nothing:
                    os.dup2(nothing.fileno(), fd, inheritable=False)
                parked.append(fd)
            release_parked(keep=_MAX_PARKED)

    def will_change(self, thread: SimThread, file: int | str) -> None:
        """Remember what a power failure would leave in the file."""
        if not self.may_lose_power or thread.process.handle is None:
            return
        with real_world():
            if os.path.isfile(file) and not self._at_risk(inode := os.stat(file).st_ino):
                for path in self._paths(inode):
                    with open(path, "rb") as content:
                        self._unsynced[inode] = (self._kernel.clock.now, content.read())

    def settled(self, file: int | str) -> None:
        """The file was synced, or is about to go and free its inode."""
        if self._unsynced:
            with real_world():
                if os.path.isfile(file) and (isinstance(file, int) or os.stat(file).st_nlink == 1):
                    self._unsynced.pop(os.stat(file).st_ino, None)

    def sync_all(self) -> None:
        self._unsynced.clear()

    def lose_power(self) -> None:
        with real_world():
            for inode, (_, durable) in self._unsynced.items():
                for path in self._paths(inode) if self._at_risk(inode) else ():
                    with open(path, "wb") as file:
                        file.write(durable)
        self._unsynced.clear()

    def _at_risk(self, inode: int) -> bool:
        entry = self._unsynced.get(inode)
        return entry is not None and self._kernel.clock.now - entry[0] < _WRITEBACK_S

    def _paths(self, inode: int) -> list[str]:
        paths = (os.path.join(top, name) for top, _, names in os.walk(self.root) for name in names)
        return [path for path in paths if os.lstat(path).st_ino == inode]


disk_of = Attached(Disk)


def release_parked(keep: int) -> None:
    while len(parked) > keep:
        os.close(parked.popleft())
