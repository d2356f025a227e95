"""The state store on a local disk."""

import asyncio
import hashlib
import os
import random
import re
import stat
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType

import filelock

from simkit.folders import sync_folder
from simkit.ports import StateError

MAX_DOCUMENT_BYTES = 64 * 2**20
_FIRST_POLL_S = 0.01
_MAX_POLL_S = 2.0


class _Hold:
    """A lock that the current task, or the task that started it, holds."""

    def __init__(self, release: Callable[[], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self.turns = asyncio.Lock()
        self.users = 1
        self._release = release

    def leave(self) -> None:
        # A task started inside the lock may outlast the block that took it.
        self.users -= 1
        if not self.users:
            self._release()


_holds: ContextVar[Mapping[Path, _Hold]] = ContextVar("holds", default=MappingProxyType({}))


class FileStore:
    """A file replaced by rename, with operating-system locks in a folder beside it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # Every path to one file must lead to the same locks, and a rename must not replace a link.
        self._path = Path(os.path.realpath(path))
        self._locks = self._path.with_name(self._path.name + ".locks")

    def __str__(self) -> str:
        return str(self._path)

    async def read(self) -> bytes | None:
        try:
            with open(self._path, "rb", buffering=0) as file:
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
        aside = self._path.with_name(self._path.name + ".new")
        try:
            with open(aside, "wb") as file:
                os.chmod(aside, self._permissions())
                file.write(document)
                file.flush()
                os.fsync(file.fileno())
            os.replace(aside, self._path)
            sync_folder(self._path.parent)
        except OSError as error:
            raise StateError(f"cannot write {self}: {error.strerror}") from error

    def _permissions(self) -> int:
        try:
            return stat.S_IMODE(os.lstat(self._path).st_mode)
        except FileNotFoundError:
            return 0o600

    @asynccontextmanager
    async def lock(self, name: str, timeout_s: float) -> AsyncIterator[None]:
        readable = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40]
        path = self._locks / f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:12]}.lock"
        outer = _holds.get().get(path)
        try:
            if outer and outer.users and outer.loop is asyncio.get_running_loop():
                hold = await _take_turn(outer, timeout_s)
            else:
                hold = await _take_file_lock(path, timeout_s)
        except TimeoutError:
            message = f"the lock on {name!r} in {self._locks} was not free within {timeout_s:g} s"
            raise StateError(message) from None
        except OSError as error:
            raise StateError(f"cannot lock {path}: {error.strerror}") from error
        before = _holds.get()
        _holds.set({**before, path: hold})
        try:
            yield
        finally:
            _holds.set(before)
            hold.leave()


async def _take_turn(outer: _Hold, timeout_s: float) -> _Hold:
    def release() -> None:
        outer.turns.release()
        outer.leave()

    outer.users += 1
    try:
        async with asyncio.timeout(timeout_s):
            await outer.turns.acquire()
    except BaseException:
        outer.leave()
        raise
    return _Hold(release)


async def _take_file_lock(path: Path, timeout_s: float) -> _Hold:
    """Each caller opens the file for itself, so tasks and threads exclude each other too."""
    try:
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except FileNotFoundError:
        os.makedirs(path.parent, exist_ok=True)
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)

    def release() -> None:
        try:
            filelock.unlock_descriptor(fd)
        finally:
            os.close(fd)

    deadline = time.monotonic() + timeout_s
    poll_s = _FIRST_POLL_S
    try:
        while not filelock.lock_descriptor(fd, blocking=False):
            if time.monotonic() >= deadline:
                raise TimeoutError
            await asyncio.sleep(poll_s * random.uniform(0.5, 1.0))
            poll_s = min(2 * poll_s, _MAX_POLL_S)
    except BaseException:
        os.close(fd)
        raise
    return _Hold(release)
