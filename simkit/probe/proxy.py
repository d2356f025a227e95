"""A proxy on loopback that refuses everything, and notes which hosts were asked for."""

import asyncio
import contextlib
import re
from collections.abc import Iterator

from simkit.wire.server import HOST, Server

_TARGET = re.compile(rb"[A-Z]+ (?:\w+://)?(?:[^@/\s]*@)?([\w.-]{1,253})")
_WHY = b"simkit probe refuses requests to anything but its own fakes\n"
_REFUSAL = b"HTTP/1.1 403 Forbidden\r\nconnection: close\r\ncontent-length: %d\r\n\r\n%s"
_MAX_HOSTS = 100


class RefusingProxy:
    def __init__(self) -> None:
        self.url = ""
        self.hosts: list[str] = []

    @contextlib.contextmanager
    def beside(self, server: Server) -> Iterator[None]:
        """Listen on the server's own thread."""
        clients: list[asyncio.BaseTransport] = []

        async def listen() -> asyncio.Server:
            loop = asyncio.get_running_loop()
            return await loop.create_server(lambda: _Refuser(self.hosts, clients), HOST, 0)

        async def close() -> None:
            listener.close()
            for client in list(clients):
                client.close()
            await asyncio.sleep(0)

        listener = server.wait(listen())
        self.url = f"http://{HOST}:{listener.sockets[0].getsockname()[1]}"
        try:
            yield
        finally:
            server.wait(close())


class _Refuser(asyncio.Protocol):
    def __init__(self, hosts: list[str], clients: list[asyncio.BaseTransport]) -> None:
        self._hosts = hosts
        self._clients = clients
        self._has_answered = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport
        self._clients.append(transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._clients.remove(self._transport)

    def data_received(self, data: bytes) -> None:
        if self._has_answered:
            return
        self._has_answered = True
        host = match[1].decode().lower() if (match := _TARGET.match(data)) else None
        if host and host not in self._hosts and len(self._hosts) < _MAX_HOSTS:
            self._hosts.append(host)
        with contextlib.suppress(OSError):
            self._transport.write(_REFUSAL % (len(_WHY), _WHY))
            self._transport.write_eof()
