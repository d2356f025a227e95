"""The fakes' server as a proxy: it answers at the vendors' real URLs, and refuses other hosts."""

from __future__ import annotations

import contextlib
import fnmatch
import re
import ssl
from collections.abc import Iterable, Sequence
from urllib.parse import urlsplit

from simkit.fakes.model import Model
from simkit.probe.authority import Authority
from simkit.probe.invocation import THIS_MACHINE, Answer
from simkit.wire.connection import MAX_HEAD_BYTES, Connection
from simkit.wire.flight import Breakage, InFlightRequest, Receiver
from simkit.wire.messages import DEFAULT_PORTS, Request, Response, origin_of
from simkit.wire.server import ClientSocket, Server
from simkit.wire.vendor import Vendor

_CONNECT = b"CONNECT "
_TARGET = re.compile(rb"CONNECT (?:([\w.-]{1,253})|\[([\w:.]{2,45})\]):(\d{1,5}) ")
_HANDSHAKE = 0x16  # The first byte of TLS.
_REFUSAL = Response(403, b"simkit probe has no fake of this host\n", {"connection": "close"})
_MAX_PLACES = 100


class ProxyServer(Server):
    """One port serves $SIMKIT_URL, tunnels, and the requests of a proxy for plain HTTP."""

    def __init__(
        self,
        model: Model,
        vendors: Iterable[type[Vendor]],
        time_scale: float,
        authority: Authority,
        answers: Sequence[Answer],
    ) -> None:
        super().__init__(model, vendors=vendors, time_scale=time_scale)
        self.authority = authority
        self.refused: list[tuple[str, int]] = []
        self._answers = answers

    @property
    def port(self) -> int:
        return self._port

    def admits(self, host: str, port: int) -> bool:
        """It notes the place if not."""
        urls = [url for url, _, _ in self._world.gateway.base_urls()]
        urls += [answer.pattern for answer in self._answers]
        origins = ["/".join(url.split("/")[:3]) for url in urls]
        asked = [origin_of(scheme, host, port) for scheme in DEFAULT_PORTS]
        if any(_matches(it, origin) for it in asked for origin in origins):
            return True
        if (host, port) not in self.refused and len(self.refused) < _MAX_PLACES:
            self.refused.append((host, port))
        return False

    def note_distrust(self, host: str) -> None:
        self._world.note_gaps(
            f"a client of {host} refused the probe's certificate: have it trust $SSL_CERT_FILE"
        )

    def _accept(self) -> ClientSocket:
        return _ProxySocket(self)

    def _dispatch(
        self, request: Request, receiver: Receiver, client_port: int
    ) -> InFlightRequest | None:
        world, (host, port) = self._world, _place(request.url)
        if host in THIS_MACHINE and port == self.port:
            return super()._dispatch(request, receiver, client_port)
        if answer := self._answer_for(request):
            response = answer.response()
        elif found := world.gateway.by_url(request):
            return world.gateway.send(*found, world.caller_for(request, client_port), receiver)
        elif self.admits(host, port):
            gap = f"nothing answers {request.method} {request.url[:200]}"
            world.note_gaps(gap)
            response = Response.json({"error": gap}, 400)
        else:
            response = _REFUSAL
        receiver.head(response)
        receiver.end()
        return None

    def _answer_for(self, request: Request) -> Answer | None:
        for answer in self._answers:
            is_at_url = any(
                _matches(request.url.rstrip("/") + it, answer.pattern) for it in ("", "/")
            )
            if is_at_url and (answer.method or request.method).upper() == request.method:
                return answer
        return None


class _ProxySocket(ClientSocket):
    """TLS is worked by hand, since a fault must be able to reset the connection beneath it."""

    def __init__(self, server: ProxyServer) -> None:
        super().__init__(server)
        self._proxy = server
        self._head: bytes | None = b""  # None once it is known what the client wants.
        self._tunnel: tuple[str, int] | None = None  # Until its first byte.
        self._tls: ssl.SSLObject | None = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._host = ""

    def data_received(self, data: bytes) -> None:
        if self._head is not None:
            data = self._after_any_connect(self._head + data)
        if data and self._tunnel:
            self._begin(*self._tunnel, is_secure=data[0] == _HANDSHAKE)
        if data and self._tls:
            data = self._decrypted(self._tls, data)
        if data:
            super().data_received(data)

    def _after_any_connect(self, data: bytes) -> bytes:
        self._head = None
        if not _CONNECT.startswith(data[: len(_CONNECT)]):
            return data
        head, end, rest = data.partition(b"\r\n\r\n")
        if not end and len(data) <= MAX_HEAD_BYTES:
            self._head = data
            return b""
        if end and (match := _TARGET.match(head)):
            host, port = (match[1] or match[2]).decode().lower().rstrip("."), int(match[3])
            if self._proxy.admits(host, port):
                self._tunnel = host, port
                self._write(b"HTTP/1.1 200 OK\r\n\r\n")
                return rest
        self._write(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n")
        self.connection.lost()
        self._close(None)
        return b""

    def _begin(self, host: str, port: int, *, is_secure: bool) -> None:
        self._tunnel, self._host = None, host
        origin = origin_of("https" if is_secure else "http", host, port)
        self.connection = Connection(
            origin, self._dispatch, self._write, self._close, self._throttle
        )
        try:
            if is_secure:
                context = self._proxy.authority.context_for(host)
                self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        except ValueError:
            self.connection.broken("reset")  # No certificate can have that name.

    def _decrypted(self, tls: ssl.SSLObject, data: bytes) -> bytes:
        self._incoming.write(data)
        plain = b""
        try:
            while part := tls.read(2**16):
                plain += part
        except (ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            pass
        except ssl.SSLError:
            if tls.version() is None:
                self._proxy.note_distrust(self._host)
            self.connection.broken("reset")
        super()._write(self._outgoing.read())
        return plain

    def _write(self, data: bytes) -> None:
        if self._tls:
            with contextlib.suppress(ssl.SSLError):
                self._tls.write(data)
            data = self._outgoing.read()
        super()._write(data)

    def _close(self, how: Breakage | None) -> None:
        if self._tls and how is None:
            with contextlib.suppress(ssl.SSLError):
                self._tls.unwrap()
            super()._write(self._outgoing.read())
        super()._close(how)


def _matches(url: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(url, pattern.replace("[", "[[]"))


def _place(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url)
        return parts.hostname or "", parts.port or DEFAULT_PORTS.get(parts.scheme, 0)
    except ValueError:
        return "", 0
