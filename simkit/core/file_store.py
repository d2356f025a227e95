"""The state store on a local disk."""

import asyncio
import hashlib
import os
import random
import re
import stat
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType
from typing import Any

import filelock

from simkit.core.task_waits import is_waiting_for
from simkit.files.folders import sync_folder
from simkit.ports import StateError

MAX_DOCUMENT_BYTES = 64 * 2**20
_OVERWRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0)
_FIRST_POLL_S = 0.01
_MAX_POLL_S = 2.0


class _Hold:
    """A locked file. Of the tasks inside the lock, each but the last is waiting for the next."""

    def __init__(self, fd: int, task: asyncio.Task[Any]) -> None:
        self.tasks = [task]
        self.loop = task.get_loop()
        self._fd = fd

    def admits(self, task: asyncio.Task[Any]) -> bool:
        return self.tasks[-1] is task or is_waiting_for(self.tasks[-1], task)

    def leave(self, task: asyncio.Task[Any]) -> None:
        # A task that borrowed the lock may outlast the block that took it.
        self.tasks.remove(task)
        if not self.tasks:
            try:
                filelock.unlock_descriptor(self._fd)
            finally:
                os.close(self._fd)


# Inherited by the tasks that a holder starts, which are the only ones that may borrow its lock.
_holds: ContextVar[Mapping[Path, _Hold]] = ContextVar("holds", default=MappingProxyType({}))


class FileStore:
    """A file replaced by rename, with operating-system locks in a folder beside it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # Every path to one file must lead to the same locks, and a rename must not replace a link.
        self.path = Path(os.path.realpath(path))
        self._locks = self.path.with_name(self.path.name + ".locks")

    def __str__(self) -> str:
        return str(self.path)

    async def read(self) -> bytes | None:
        try:
            with open(self.path, "rb", buffering=0) as file:
                if os.fstat(file.fileno()).st_size > MAX_DOCUMENT_BYTES:
                    raise StateError(f"{self} is larger than {MAX_DOCUMENT_BYTES >> 20} MiB")
                return file.readall()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StateError(f"cannot read {self}: {error.strerror}") from error

    async def write(self, document: bytes) -> None:
        if len(document) > MAX_DOCUMENT_BYTES:
            raise StateError(f"{self} would be larger than {MAX_DOCUMENT_BYTES >> 20} MiB")
        # Writers hold a lock, so one name is enough, and a crash leaves at most one stray file.
        aside = self.path.with_name(self.path.name + ".new")
        try:
            mode = self._permissions()
            with open(os.open(aside, _OVERWRITE, mode), "wb") as file:
                # The umask applies to a new file, and a stray one keeps its own mode.
                if stat.S_IMODE(os.fstat(file.fileno()).st_mode) != mode:
                    os.chmod(aside, mode)
                file.write(document)
                file.flush()
                os.fsync(file.fileno())
            os.replace(aside, self.path)
            sync_folder(self.path.parent)
        except OSError as error:
            raise StateError(f"cannot write {self}: {error.strerror}") from error

    def _permissions(self) -> int:
        try:
            return stat.S_IMODE(os.lstat(self.path).st_mode)
        except FileNotFoundError:
            return 0o600

    @asynccontextmanager
    async def lock(self, name: str, timeout_s: float) -> AsyncIterator[None]:
        readable = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40]
        path = self._locks / f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:12]}.lock"
        task = asyncio.current_task()
        assert task is not None
        try:
            hold = await _take(path, task, timeout_s)
        except TimeoutError:
            message = f"the lock on {name!r} in {self._locks} was not free within {timeout_s:g} s"
            raise StateError(message) from None
        except OSError as error:
            raise StateError(f"cannot lock {path}: {error.strerror}") from error
        _holds.set({**{p: other for p, other in _holds.get().items() if other.tasks}, path: hold})
        try:
            yield
        finally:
            hold.leave(task)


async def _take(path: Path, task: asyncio.Task[Any], timeout_s: float) -> _Hold:
    inherited = _holds.get().get(path)
    deadline = time.monotonic() + timeout_s
    poll_s = _FIRST_POLL_S
    while inherited and inherited.loop is task.get_loop() and inherited.tasks:
        if inherited.admits(task):
            inherited.tasks.append(task)
            return inherited
        poll_s = await _pause(poll_s, deadline)
    # Each caller opens the file for itself, so tasks and threads exclude each other too.
    try:
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except FileNotFoundError:
        os.makedirs(path.parent, exist_ok=True)
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        while not filelock.lock_descriptor(fd, blocking=False):
            poll_s = await _pause(poll_s, deadline)
    except BaseException:
        os.close(fd)
        raise
    return _Hold(fd, task)


async def _pause(poll_s: float, deadline: float) -> float:
    """Returns the length of the next one."""
    if time.monotonic() >= deadline:
        raise TimeoutError
    await asyncio.sleep(poll_s * random.uniform(0.5, 1.0))
    return min(2 * poll_s, _MAX_POLL_S)
