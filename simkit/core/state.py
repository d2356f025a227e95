"""Typed, versioned JSON on top of a state store."""

import codecs
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Generic, TypeVar

import msgspec

from simkit.ports import StateError, StateStore

T = TypeVar("T")
Migration = Callable[[dict[str, Any]], dict[str, Any]]
UNREADABLE = (msgspec.MsgspecError, ValueError, RecursionError)
_LOCK_TIMEOUT_S = 300.0


def require_readable(decode: Callable[[bytes], object], data: bytes) -> None:
    """Nothing checks a dataclass's types, and one bad value would spoil the whole file."""
    try:
        decode(data)
    except msgspec.ValidationError as error:
        raise StateError(f"a value has the wrong type to be stored: {error}") from error


class VersionedState(Generic[T]):
    """`migrations[0]` turns format 1 into format 2, and so on. `shape()` is the empty state."""

    def __init__(
        self, store: StateStore, shape: type[T], migrations: Sequence[Migration] = ()
    ) -> None:
        self._store = store
        self._shape = shape
        self._migrations = migrations
        self._format = len(migrations) + 1

    async def load(self) -> T:
        document = await self._store.read()
        if document is None:
            return self._shape()
        try:
            return self.decode(document)
        except UNREADABLE as error:
            raise StateError(
                f"cannot use {self._store}: {error}. It was left untouched; "
                "repair it, or move it aside to start again"
            ) from error

    def lock(self) -> AbstractAsyncContextManager[None]:
        """The one that every writer takes."""
        return self._store.lock("state", _LOCK_TIMEOUT_S)

    @asynccontextmanager
    async def change(self) -> AsyncIterator[T]:
        """The latest state, saved when the block ends well. Keep the block short."""
        async with self.lock():
            state = await self.load()
            yield state
            fields = {"format": self._format, **msgspec.to_builtins(state)}
            document = msgspec.json.format(msgspec.json.encode(fields)) + b"\n"
            require_readable(self.decode, document)
            await self._store.write(document)

    def decode(self, document: bytes) -> T:
        # Windows editors add a byte-order mark when someone repairs the file.
        fields = msgspec.json.decode(document.removeprefix(codecs.BOM_UTF8), type=dict[str, Any])
        version = fields.pop("format", None)
        if type(version) is not int or version < 1:
            raise ValueError("it has no format number")
        if version > self._format:
            raise ValueError(f"it is in format {version}, and this version reads {self._format}")
        for migrate in self._migrations[version - 1 :]:
            fields = migrate(fields)
        return msgspec.convert(fields, self._shape)
