"""The far end of a simulated connection to a vendor, a stub or a machine."""

from __future__ import annotations

import errno
import re
from collections.abc import Callable
from dataclasses import replace

from simkit.fakes.machines.reach import address_in
from simkit.kernel.net import names
from simkit.kernel.net.streams import Stream
from simkit.wire.connection import Connection
from simkit.wire.flight import Breakage, InFlightRequest, Receiver
from simkit.wire.intercept.quick import QuickConnection
from simkit.wire.messages import Request, origin_of

_REQUEST_LINE = re.compile(rb"[A-Z-]+ (/|\*|https?://)")
_TUNNEL = re.compile(rb"CONNECT ([!-~]+):(\d{1,5}) HTTP/")


class HttpServer:
    """`send` gets each request, and the client's end."""

    # Told, once, whether the client spoke HTTP. If not, it is dealt with there.
    on_first_word: Callable[[bool], object] | None = None
    # Whether the host is still there to hear or be heard.
    is_up: Callable[[], bool] = staticmethod(lambda: True)

    def __init__(
        self,
        stream: Stream,
        host: str,
        port: int,
        send: Callable[[Request, Receiver, Stream], InFlightRequest],
    ) -> None:
        self._stream = stream
        self._host, self._port = host, port
        self._send = send
        self._connection: Connection | None = None
        stream.on_data = self._received

    def _received(self, data: bytes) -> None:
        stream = self._stream
        if self.on_first_word is not None:
            tell, self.on_first_word = self.on_first_word, None
            tell(is_http := bool(_REQUEST_LINE.match(data) or _TUNNEL.match(data)))
            if not is_http:
                stream.reset()
                return
        if data and self.is_up():
            self._read(data)
        elif not data:
            is_listening = stream.peer and not (stream.peer.is_closed or stream.is_reset)
            if self._connection is not None and is_listening:
                self._connection.finish()
                return
            if self._connection is not None:
                self._connection.lost()
            self._close(None)

    def _read(self, data: bytes) -> None:
        if self._connection is None:
            if tunnel := _TUNNEL.match(data):
                # Any host will act as a proxy.
                self._host, self._port = tunnel[1].decode(), int(tunnel[2])
                self._stream.is_secure = False
                self._write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                return
            self._scheme = "https" if self._stream.is_secure else "http"
            origin = origin_of(self._scheme, self._host, self._port)
            self._connection = QuickConnection(origin, self._dispatch, self._write, self._close)
            self._has_aliases = names.numeric(self._host) is not None
        self._connection.received(data)

    def _dispatch(self, request: Request, receiver: Receiver) -> InFlightRequest:
        if self._has_aliases:
            # One address can have several names, and a stub is for one of them.
            name = request.headers.get("host", "").removesuffix(f":{self._port}")
            own = origin_of(self._scheme, self._host, self._port)
            if name and request.url == own + request.path and _is_name_of(name, self._host):
                url = origin_of(self._scheme, name, self._port) + request.path
                request = replace(request, url=url)
        assert self._stream.peer is not None
        return self._send(request, receiver, self._stream.peer)

    def _write(self, data: bytes) -> None:
        if self.is_up():
            self._stream.push(data)

    def _close(self, how: Breakage | None) -> None:
        if how == "refused":
            self._stream.reset(errno.ECONNREFUSED)
        elif self.is_up():
            self._stream.close()


def _is_name_of(name: str, address: str) -> bool:
    return names.is_local(address) or address_in(name) == address
