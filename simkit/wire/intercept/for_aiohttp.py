"""aiohttp on a transport in memory. Its pool, parser, retries and timeouts are its own."""

from __future__ import annotations

import asyncio
import functools
from typing import Any

import aiohttp

from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches
from simkit.kernel.process import cancel_scope
from simkit.wire.connection import Connection
from simkit.wire.flight import Breakage, InFlightRequest, Receiver
from simkit.wire.intercept.for_http_client import refusal
from simkit.wire.intercept.network import Client, origin_of
from simkit.wire.messages import Request


class _Transport(asyncio.Transport):
    client: Client

    def __init__(self, protocol: Any, request: Any) -> None:
        super().__init__()
        url = request.url
        origin = origin_of("https" if request.is_ssl() else "http", url.raw_host, url.port)
        self._loop = asyncio.get_running_loop()
        self._protocol = protocol
        self._key = request.connection_key
        self._server = Connection(origin, self._send, self._arrived, self._ended)
        self._closing = False

    def write(self, data: Any) -> None:
        self._server.received(bytes(data))

    def is_closing(self) -> bool:
        return self._closing

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            self._server.lost()
            self._loop.call_soon(self._protocol.connection_lost, None)

    def abort(self) -> None:
        self.close()

    def get_write_buffer_size(self) -> int:
        return 0

    def pause_reading(self) -> None:
        """What arrives meanwhile waits in aiohttp's buffer, and not in a socket's."""

    def resume_reading(self) -> None:
        pass

    def _send(self, request: Request, receiver: Receiver) -> InFlightRequest:
        return self.client.send(request, receiver)

    def _arrived(self, data: bytes) -> None:
        self._loop.call_soon(self._deliver, data)

    def _ended(self, how: Breakage | None) -> None:
        self._loop.call_soon(self._hang_up, how)

    def _deliver(self, data: bytes) -> None:
        if not self._closing:
            self._protocol.data_received(data)

    def _hang_up(self, how: Breakage | None) -> None:
        if self._closing:
            return
        if how == "refused":
            self._protocol.set_exception(aiohttp.ClientConnectorError(self._key, refusal()))
            self._closing = True
        else:
            self._protocol.eof_received()
            self.close()


async def _create_connection(
    sim_thread: SimThread, real: Any, connector: Any, req: Any, *args: Any, **kwargs: Any
) -> Any:
    protocol = connector._factory()
    protocol.connection_made(_Transport(protocol, req))
    return protocol


async def _connect(sim_thread: SimThread, real: Any, *args: Any, **kwargs: Any) -> Any:
    """Called for each request, from the user's own task, even if it reuses a connection."""
    connection = await real(*args, **kwargs)
    if isinstance(connection.transport, _Transport):
        connection.transport.client = Client(cancel_scope.get())
    return connection


def _make_resolver(
    sim_thread: SimThread, real: Any, resolver: Any, *args: Any, **kwargs: Any
) -> None:
    """aiodns would start a thread of its own, and no name is ever looked up."""
    resolver.close = functools.partial(asyncio.sleep, 0)


def install(patches: Patches) -> None:
    patches.seam(aiohttp.TCPConnector, "_create_connection", _create_connection)
    patches.seam(aiohttp.BaseConnector, "connect", _connect)
    patches.seam(aiohttp.AsyncResolver, "__init__", _make_resolver)
