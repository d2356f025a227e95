"""Where a controller keeps what it must not forget."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol


class StateError(Exception):
    """The state cannot be read, written or locked. What was stored is left as it was."""


class StateStore(Protocol):
    """One document and any number of named locks. `str(store)` names it in errors."""

    async def read(self) -> bytes | None:
        """The document, or None if it has never been written."""

    async def write(self, document: bytes) -> None:
        """Replace the document durably. A reader sees the old one or the new, even in a crash."""

    def lock(self, name: str, timeout_s: float) -> AbstractAsyncContextManager[None]:
        """Exclude other tasks, threads and processes. A holder that dies lets go.

        The holder, and tasks that it starts, may take the lock again, one at a time.
        """
