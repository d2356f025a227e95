"""A buffered reader for pipes and sockets. io's own holds a real lock while it waits."""

from __future__ import annotations

import io
from typing import Any

_CHUNK_BYTES = 2**16


class Reader(io.BufferedIOBase):
    mode = "rb"

    def __init__(self, raw: Any, chunk_bytes: int = _CHUNK_BYTES) -> None:
        self.raw = raw
        self._chunk_bytes = chunk_bytes
        self._unread = bytearray()

    @property
    def name(self) -> Any:
        return self.raw.name

    def fileno(self) -> int:
        return int(self.raw.fileno())

    def readable(self) -> bool:
        return bool(self.raw.readable())

    def peek(self, size: int = 0) -> bytes:
        if not self._unread:
            self._fill()
        return bytes(self._unread)

    def read1(self, size: int = -1) -> bytes:
        if size and not self._unread:
            self._fill()
        return self._take(size)

    def read(self, size: int | None = -1) -> Any:
        size = -1 if size is None else size
        while not 0 <= size <= len(self._unread):
            if not (count := self._fill()):
                if count is None and not self._unread:
                    return None
                break
        return self._take(size)

    def readline(self, size: int | None = -1) -> bytes:
        size = -1 if size is None else size
        unread, searched = self._unread, 0
        while not (end := unread.find(b"\n", searched) + 1):
            searched = len(unread)
            if 0 <= size <= searched or not self._fill():
                return self._take(size)
        return self._take(end if size < 0 else min(end, size))

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._unread.clear()
            self.raw.close()

    def _fill(self) -> int | None:
        """None if there is nothing yet, and it is not to wait."""
        if self.closed:
            raise ValueError("read of closed file")
        if (data := self.raw.read(self._chunk_bytes)) is None:
            return None
        self._unread += data
        return len(data)

    def _take(self, size: int) -> bytes:
        data = bytes(self._unread if size < 0 else self._unread[:size])
        del self._unread[: len(data)]
        return data
