"""The two ends of a pipe or connection. They do no I/O and never wait. Errors are Linux's."""

from __future__ import annotations

import errno
import functools
import os
import stat
from collections.abc import Callable
from select import POLLERR, POLLHUP, POLLIN, POLLOUT
from typing import Any

from simkit.kernel.objects import SimThread

PIPE_BYTES = 2**16
UNIX_BYTES = 212_992
TCP_BYTES = 2_500_000
# All that there is of a TLS handshake: each side sends it once. It begins as a real one does.
TLS_HELLO = b"\x16\x03\x01\x00\x08simkit\r\n"


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def bytes_of(data: Any) -> bytes:
    try:
        return bytes(memoryview(data))
    except TypeError:
        raise TypeError(f"a bytes-like object is required, not {type(data).__name__!r}") from None


class Descriptor:
    """What a file descriptor's number stands for."""

    file_type = stat.S_IFSOCK
    is_blocking = True
    holders = 0

    def __init__(self) -> None:
        self.watchers: list[Callable[[], object]] = []

    def changed(self) -> None:
        for watcher in tuple(self.watchers):
            watcher()

    def events(self) -> int:
        """What `poll` would say of it."""
        return 0

    def receive(self, size: int, *, peek: bool = False) -> bytes:
        raise error(errno.EINVAL)

    def send(self, data: bytes) -> int:
        raise error(errno.EINVAL)

    def close(self) -> None:
        pass


class Stream(Descriptor):
    """One end. A fake sets `on_data`, which gets each piece as it comes, and b"" at the end."""

    peer: Stream | None = None
    on_data: Callable[[bytes], object] | None = None
    # Who last sent from this end. What a partition held back reaches a fake from a timer.
    sender: SimThread | None = None
    is_sender_async = False
    is_tcp = False
    is_secure = False  # Of a fake's end: the client has begun TLS.
    is_closed = is_reset = False
    has_ended = False  # Nothing more will arrive.
    is_shut = False  # Nothing more may be sent.
    pending_errno = 0
    # While the network is cut, what would have arrived here.
    held: list[Callable[[], object]] | None = None

    def __init__(self, capacity_bytes: int = UNIX_BYTES) -> None:
        super().__init__()
        self.capacity_bytes = capacity_bytes
        self.unread = bytearray()

    def join(self, other: Stream) -> None:
        self.peer, other.peer = other, self

    def events(self) -> int:
        peer, found = self.peer, 0
        if self.unread or self.has_ended:
            found = POLLIN
        if peer is None or (self.has_ended and self.is_shut):
            found |= POLLOUT | POLLHUP
        elif self.is_shut or len(peer.unread) < peer.capacity_bytes:
            found |= POLLOUT
        return found | POLLERR if self.pending_errno else found

    def take_errno(self) -> int:
        number, self.pending_errno = self.pending_errno, 0
        return number

    def receive(self, size: int, *, peek: bool = False) -> bytes:
        if unread := self.unread:
            data = bytes(unread[:size])
            if not peek:
                was_full = len(unread) >= self.capacity_bytes
                del unread[:size]
                if was_full and self.peer is not None:
                    self.peer.changed()
            return data
        if self.pending_errno not in (0, errno.EPIPE):
            raise error(self.take_errno())
        if self.has_ended:
            return b""
        if self.peer is None:
            raise error(errno.ENOTCONN if self.is_tcp else errno.EINVAL)
        raise error(errno.EAGAIN)

    def send(self, data: bytes) -> int:
        peer = self.peer
        if self.pending_errno and self.is_tcp:
            raise error(self.take_errno())
        if peer is None or self.is_shut:
            raise error(errno.EPIPE if self.is_shut or self.is_tcp else errno.ENOTCONN)
        if peer.on_data is None:
            room = peer.capacity_bytes - len(peer.unread)
            if room <= 0 and data:
                raise error(errno.EAGAIN)
            data = data[:room]
        self.push(data)
        return len(data)

    def push(self, data: bytes) -> None:
        """Send, however much the other end has left unread."""
        if data and self.peer is not None and not self.is_shut:
            self.peer._arrive(self.peer._take, data)

    def shutdown(self) -> None:
        """Send no more."""
        if not self.is_shut and self.peer is not None:
            self.is_shut = True
            self.peer._arrive(self.peer._end)
            self.changed()

    def close(self) -> None:
        if self.is_closed:
            return
        if self.unread and self.file_type == stat.S_IFSOCK:
            self.reset()
            return
        self.is_closed = self.has_ended = True
        self.unread.clear()
        if self.peer is not None and not self.is_tcp:
            self.peer.is_shut = True
            self.peer.changed()
        self.shutdown()

    def reset(self, number: int = errno.ECONNRESET) -> None:
        """Close at once. The other end gets this error, after what it has been sent."""
        self.is_closed = self.is_shut = self.has_ended = True
        self.unread.clear()
        if self.peer is not None:
            self.peer._arrive(self.peer.break_off, number)

    def break_off(self, number: int = errno.ECONNRESET) -> None:
        """A reset has reached this end."""
        if not (self.is_closed or self.is_reset):
            self.pending_errno = errno.EPIPE if self.has_ended else number
            self.is_reset = self.is_shut = True
            self._end()

    def release(self) -> None:
        held, self.held = self.held, None
        for arrival in held or ():
            arrival()

    def _arrive(self, arrival: Callable[..., object], *details: object) -> None:
        if self.held is None:
            arrival(*details)
        else:
            self.held.append(functools.partial(arrival, *details))

    def _take(self, data: bytes) -> None:
        if self.is_closed or self.is_reset:
            self.reset()
        elif self.on_data is None:
            self.unread += data
            self.changed()
        elif data == TLS_HELLO:
            self.is_secure = True
            self.push(TLS_HELLO)
        else:
            self.on_data(data)

    def _end(self) -> None:
        had_ended, self.has_ended = self.has_ended, True
        if self.on_data is not None and not had_ended:
            self.on_data(b"")
        self.changed()


class _ReadEnd(Stream):
    file_type = stat.S_IFIFO

    def events(self) -> int:
        return (POLLIN if self.unread else 0) | (POLLHUP if self.has_ended else 0)

    def send(self, data: bytes) -> int:
        raise error(errno.EBADF)


class _WriteEnd(Stream):
    file_type = stat.S_IFIFO

    def events(self) -> int:
        return super().events() & POLLOUT | (POLLERR if self.is_shut else 0)

    def receive(self, size: int, *, peek: bool = False) -> bytes:
        raise error(errno.EBADF)


def pipe() -> tuple[Stream, Stream]:
    """The end to read from, and the end to write to."""
    ends = _ReadEnd(PIPE_BYTES), _WriteEnd(PIPE_BYTES)
    ends[0].join(ends[1])
    return ends
