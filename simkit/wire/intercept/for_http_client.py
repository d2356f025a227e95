"""A socket in memory for `http.client`, on which urllib and urllib3 are built."""

from __future__ import annotations

import errno
import functools
import http.client
import io
import os
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from simkit.kernel.context import living, running
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches
from simkit.wire.intercept.network import Client, origin_of

if TYPE_CHECKING:
    from simkit.wire.flight import Breakage


def refusal() -> OSError:
    return OSError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))


class Socket:
    """A refusal is known only once the request has been routed, so it is a read that raises it."""

    def __init__(
        self, sim_thread: SimThread, owner: Any, scheme: str, refused: Callable[[], Exception]
    ):
        from simkit.wire.connection import Connection  # Not every search needs h11.

        host, port = owner._tunnel_host or owner.host, owner._tunnel_port or owner.port
        self.process = sim_thread.process
        self.unread = bytearray()
        self._server = Connection(origin_of(scheme, host, port), _send, self._arrived, self._ended)
        self._refused = refused
        self._is_over = self._is_refused = False
        self._waiters: list[SimThread] = []
        self._users = 1
        # A pool that outlives the process must not hand this connection out again.
        self._close_owner = owner.close
        self.process.on_death.append(self._close_owner)
        self.settimeout(owner.timeout)

    @property
    def is_readable(self) -> bool:
        return bool(self.unread) or self._is_over

    def settimeout(self, timeout_s: object) -> None:
        self._timeout_s = timeout_s if isinstance(timeout_s, int | float) else None

    def gettimeout(self) -> float | None:
        return self._timeout_s

    def setsockopt(self, *option: object) -> None:
        pass

    def sendall(self, data: bytes) -> None:
        running()
        self._server.received(bytes(data))

    def makefile(self, *mode: object) -> _Reader:
        self._users += 1
        return _Reader(self)

    def shutdown(self, how: int) -> None:
        self._server.lost()
        self._ended(None)

    def close(self) -> None:
        """As with a real socket, it stays open while a file made from it is."""
        self._users -= 1
        if not self._users:
            self.shutdown(0)
            if self._close_owner in self.process.on_death:
                self.process.on_death.remove(self._close_owner)

    def fill(self) -> bool:
        """Wait for more bytes. False at the end."""
        sim_thread, had = running(), len(self.unread)

        def has_news() -> bool:
            return len(self.unread) > had or self._is_over

        if not sim_thread.kernel.wait(
            sim_thread, has_news, self._waiters, "a response", self._timeout_s
        ):
            raise TimeoutError("timed out")
        if self._is_refused:
            raise self._refused()
        return len(self.unread) > had

    def _arrived(self, data: bytes) -> None:
        self.unread += data
        self.process.kernel.wake_all(self._waiters)

    def _ended(self, how: Breakage | None) -> None:
        self._is_over = True
        self._is_refused |= how == "refused"
        self.process.kernel.wake_all(self._waiters)


def _send(request: Any, receiver: Any) -> Any:
    return Client().send(request, receiver)


class _Reader(io.BufferedIOBase):
    """io.BufferedReader would hold a real lock while it waits."""

    def __init__(self, socket: Socket) -> None:
        self._socket = socket
        self._unread = socket.unread

    def readable(self) -> bool:
        return True

    def peek(self, size: int = 0) -> bytes:
        living()
        if not self._unread:
            self._socket.fill()
        return bytes(self._unread)

    def read1(self, size: int = -1) -> bytes:
        return self._take(size) if size and self.peek() else b""

    def read(self, size: int | None = -1) -> bytes:
        size = -1 if size is None else size
        while not 0 <= size <= len(self._unread) and self._socket.fill():
            pass
        return self._take(size)

    def readline(self, size: int | None = -1) -> bytes:
        size = -1 if size is None else size
        while not (end := self._unread.find(b"\n") + 1):
            if 0 <= size <= len(self._unread) or not self._socket.fill():
                return self._take(size)
        return self._take(end if size < 0 else min(end, size))

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._socket.close()

    def _take(self, size: int) -> bytes:
        data = bytes(self._unread if size < 0 else self._unread[:size])
        del self._unread[: len(data)]
        return data


def _connect(scheme: str, sim_thread: SimThread, real: Any, connection: Any) -> None:
    connection.sock = Socket(sim_thread, connection, scheme, refusal)


def _do_open(sim_thread: SimThread, real: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return real(*args, **kwargs)
    except ConnectionRefusedError as error:
        raise urllib.error.URLError(error) from error


def install(patches: Patches) -> None:
    patches.seam(http.client.HTTPConnection, "connect", functools.partial(_connect, "http"))
    patches.seam(http.client.HTTPSConnection, "connect", functools.partial(_connect, "https"))
    patches.seam(urllib.request.AbstractHTTPHandler, "do_open", _do_open)
