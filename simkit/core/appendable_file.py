"""Appends to a state file, and reads only what has been appended since the last look."""

import os
from pathlib import Path
from typing import BinaryIO

from simkit.core.file_store import MAX_DOCUMENT_BYTES, FileStore
from simkit.files.folders import sync_folder
from simkit.ports import StateError, StateStore

_SAMPLE_BYTES = 128


def plain_path(store: StateStore) -> Path | None:
    """None for a store that reads or writes in a way of its own, which must not be bypassed."""
    if not isinstance(store, FileStore):
        return None
    is_plain = all(
        getattr(getattr(store, name), "__func__", None) is getattr(FileStore, name)
        for name in ("read", "write")
    )
    return store.path if is_plain else None


class AppendableFile:
    """Whoever replaces the file must change its first bytes, as a generation number does."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size_bytes = self._modified_ns = 0
        self._head = self._tail = b""
        self._is_named_durably = False

    def read_new(self) -> bytes | None:
        """At first the whole file. None once it has been replaced, edited or lost."""
        try:
            with open(self._path, "rb") as file:
                return self._read_new(file)
        except OSError:
            return None

    def append(self, data: bytes) -> None:
        """Durably. The caller holds the lock that every writer takes."""
        if self._size_bytes + len(data) > MAX_DOCUMENT_BYTES:
            raise StateError(f"{self._path} would be larger than {MAX_DOCUMENT_BYTES >> 20} MiB")
        try:
            flags = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
            with open(os.open(self._path, flags), "ab") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if not self._is_named_durably:
                # Whoever renamed the file into place may have died before it synced the folder.
                sync_folder(self._path.parent)
                self._is_named_durably = True
        except OSError as error:
            raise StateError(f"cannot write {self._path}: {error.strerror}") from error

    def _read_new(self, file: BinaryIO) -> bytes | None:
        status = os.fstat(file.fileno())
        is_edited = status.st_size == self._size_bytes and status.st_mtime_ns != self._modified_ns
        if is_edited or status.st_size > MAX_DOCUMENT_BYTES:
            return None
        head = file.read(len(self._head))
        file.seek(self._size_bytes - len(self._tail))
        if head != self._head or file.read(len(self._tail)) != self._tail:
            return None
        new = file.read()
        self._size_bytes += len(new)
        self._modified_ns = status.st_mtime_ns
        self._head = self._head or new[:_SAMPLE_BYTES]
        self._tail = (self._tail + new[-_SAMPLE_BYTES:])[-_SAMPLE_BYTES:]
        return new
