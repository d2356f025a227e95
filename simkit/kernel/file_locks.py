"""`flock` and `lockf` between simulated processes."""

from __future__ import annotations

import errno
import fcntl
import math
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from simkit.kernel.disk import RangeLock, disk_of
from simkit.kernel.net import pipes
from simkit.kernel.net.descriptors import is_simulated
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches


def _descriptor(file: Any) -> int:
    return file if isinstance(file, int) else int(file.fileno())


def _request(thread: SimThread, fd: int, operation: int, attempt: Callable[[], bool]) -> None:
    disk = disk_of(thread.kernel)
    path = disk.open_files[fd].path
    disk.point(thread, "unlock" if operation & fcntl.LOCK_UN else "lock", path)
    if not operation & fcntl.LOCK_NB:
        what = f"the file lock on {thread.kernel.portable(path)}"
        thread.kernel.wait(thread, attempt, disk.lock_waiters, what)
    elif not attempt():
        raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
    if not operation & fcntl.LOCK_EX:
        thread.kernel.wake_all(disk.lock_waiters)


def _needs_no_simulation(thread: SimThread, file: Any, operation: int) -> bool:
    if thread.process.dead and not operation & fcntl.LOCK_UN:
        thread.unwind()
    return thread.process.dead or _descriptor(file) not in disk_of(thread.kernel).open_files


def _flock(thread: SimThread, real: Any, file: Any, operation: int) -> None:
    """A flock belongs to an open file, so the real kernel can arbitrate. Only waiting is ours."""

    def attempt() -> bool:
        try:
            real(file, operation | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    if not _needs_no_simulation(thread, file, operation):
        _request(thread, _descriptor(file), operation, attempt)
    elif not thread.process.dead:
        real(file, operation)


def _lockf(
    thread: SimThread,
    real: Any,
    file: Any,
    operation: int,
    length: int = 0,
    start: int = 0,
    whence: int = os.SEEK_SET,
) -> None:
    if _needs_no_simulation(thread, file, operation):
        if not thread.process.dead:
            real(file, operation, length, start, whence)
        return
    disk, fd = disk_of(thread.kernel), _descriptor(file)
    status = os.fstat(fd)
    start += (0, os.lseek(fd, 0, os.SEEK_CUR), status.st_size)[whence]
    end = start + length if length > 0 else start if length else math.inf
    start += min(length, 0)
    wanted = RangeLock(thread.process, status.st_ino, start, end, bool(operation & fcntl.LOCK_EX))
    unlocking = operation & fcntl.LOCK_UN

    def attempt() -> bool:
        kept = [] if unlocking else [wanted]
        for lock in disk.range_locks:
            if lock.inode != wanted.inode or lock.end <= start or end <= lock.start:
                kept.append(lock)
            elif lock.process is wanted.process:
                kept += [replace(lock, end=start)] if lock.start < start else []
                kept += [replace(lock, start=int(end))] if end < lock.end else []
            elif not unlocking and (lock.exclusive or wanted.exclusive):
                return False
            else:
                kept.append(lock)
        disk.range_locks = kept
        return True

    _request(thread, fd, operation, attempt)


def _fcntl(thread: SimThread, real: Any, file: Any, command: int, *args: Any) -> Any:
    if is_simulated(fd := file if isinstance(file, int) else file.fileno()):
        return pipes.control(thread, fd, command, *args)
    if command in (fcntl.F_SETLK, fcntl.F_SETLKW):
        thread.kernel.escape(thread, "lock", "take a real lock, with fcntl(F_SETLK)")
    return real(file, command, *args)


def install(patches: Patches) -> None:
    # A dead process may unlock: that is a no-op, and lets lock objects tidy their own state.
    patches.seam(fcntl, "flock", _flock, when_dead=True)
    patches.seam(fcntl, "lockf", _lockf, when_dead=True)
    patches.seam(fcntl, "fcntl", _fcntl)
