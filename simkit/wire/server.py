"""The fakes on a loopback port, for a client in any language."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import math
import os
import socket
import struct
import threading
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, Self, TypeVar, cast

from simkit.errors import InputError
from simkit.fakes.model import Model, load_model
from simkit.faults.kinds import Injection
from simkit.wire.connection import Connection
from simkit.wire.control import PREFIX, control
from simkit.wire.flight import Breakage, InFlightRequest, Receiver
from simkit.wire.messages import Request, Response
from simkit.wire.registry import known_vendors
from simkit.wire.vendor import Vendor
from simkit.wire.world import ServedWorld

T = TypeVar("T")
HOST = "127.0.0.1"
MAX_TIME_SCALE = 100_000.0
MAX_UNREAD_BYTES = 2**24
# With this much unread, a client's further requests wait.
_PAUSE_AT_BYTES = 2**20
# Closing on unread input sends a reset, which would destroy the refusal on its way out.
_LINGER_S = 2.0


class Server:
    """Serves from a thread of its own while the `with` block lasts.

    `time_scale` is how many of the world's seconds pass in a real one.
    """

    _cuts_with_a_reset = True  # If False, a connection that a fault cuts is merely closed.

    def __init__(
        self,
        model: Model | None = None,
        *,
        vendors: Iterable[type[Vendor]] = (),
        time_scale: float = 1.0,
        seed: int = 0,
        port: int = 0,
    ) -> None:
        if not 1 / MAX_TIME_SCALE <= time_scale <= MAX_TIME_SCALE:
            limits = f"{1 / MAX_TIME_SCALE:.5f} and {MAX_TIME_SCALE:,.0f}"
            raise InputError(f"the time scale must be between {limits}, not {time_scale:g}")
        self._settings = (
            model or load_model("auto"),
            (*known_vendors(), *vendors),
            time_scale,
            seed,
        )
        self._port = port
        self.on_new_gap: Callable[[str], object] = lambda gap: None
        self._world = self._new_world()
        self._sockets: set[ClientSocket] = set()
        self._timer: asyncio.TimerHandle | None = None
        self.on_reset: list[Callable[[], object]] = []

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self._port}"

    def __enter__(self) -> Self:
        try:
            listening = socket.create_server((HOST, self._port), backlog=1024)
        except (OSError, OverflowError) as error:
            cause = os.strerror(getattr(error, "errno", None) or errno.EINVAL)
            raise InputError(f"cannot listen on {HOST}:{self._port}: {cause}") from None
        self._port = listening.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="simkit-server", daemon=True
        )
        self._thread.start()
        self._listener = self.wait(self._loop.create_server(self._accept, sock=listening))
        return self

    def __exit__(self, *error: object) -> None:
        self.wait(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def inject(
        self, fault: str, *, at: str = "", seconds: float | None = None, target: str | None = None
    ) -> None:
        """As `Sim.inject`."""
        self.run(lambda world: world.inject(fault, at, seconds, target))

    def reset(self, plan: Sequence[Injection] = ()) -> None:
        """Begin again with an empty world. Requests still under way are cut off."""
        self.run(lambda world: self._begin_again(plan))

    def run(self, action: Callable[[ServedWorld], T]) -> T:
        """Call `action` on the server's thread, the only one that may touch the world."""

        async def act() -> T:
            return self._in_world(action)

        return self.wait(act())

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the server's event loop, from another thread."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def send(
        self, vendor_in: Callable[[ServedWorld], Vendor], request: Request, receiver: Receiver
    ) -> InFlightRequest:
        """A request that came by a protocol other than HTTP/1.1. Call it on the server's loop."""
        return self._in_world(
            lambda world: world.gateway.send(
                vendor_in(world), request, world.caller_for(request, 0), receiver
            )
        )

    def _accept(self) -> ClientSocket:
        return ClientSocket(self)

    def _in_world(self, action: Callable[[ServedWorld], T]) -> T:
        try:
            self._world.catch_up()
            return action(self._world)
        finally:
            if self._timer is not None:
                self._timer.cancel()
            if (wait_s := self._world.real_wait_s()) != math.inf:
                self._timer = self._loop.call_later(wait_s, self._in_world, lambda world: None)

    def _new_world(self, plan: Sequence[Injection] = ()) -> ServedWorld:
        world = ServedWorld(*self._settings, plan)
        world.on_new_gap = lambda gap: self.on_new_gap(gap)
        return world

    def _begin_again(self, plan: Sequence[Injection] = (), keep: Receiver | None = None) -> None:
        for client in list(self._sockets):
            if client.connection.is_busy and client.connection is not keep:
                client.connection.broken("reset")
        self._world = self._new_world(plan)
        for forget in self.on_reset:
            forget()

    def _dispatch(
        self, request: Request, receiver: Receiver, client_port: int
    ) -> InFlightRequest | None:
        gateway = self._world.gateway
        if f"{request.path}/".startswith(f"{PREFIX}/"):
            response = control(self._world, request, lambda: self._begin_again(keep=receiver))
        elif found := gateway.by_prefix(request):
            return gateway.send(*found, self._world.caller_for(request, client_port), receiver)
        else:
            known = ", ".join([*(f"/{name}" for name in gateway.names), PREFIX])
            gap = f"simkit serves nothing at {request.path[:200]}"
            self._world.note_gaps(gap)
            # Not a 404, which a client that deletes would take for success.
            response = Response.json({"error": f"{gap}. Paths begin with {known}"}, 400)
        receiver.head(response)
        receiver.end()
        return None

    async def _close(self) -> None:
        self._listener.close()
        if self._timer is not None:
            self._timer.cancel()
        for client in list(self._sockets):
            client.connection.lost()
            client.transport.abort()
        await asyncio.sleep(0)


class ClientSocket(asyncio.Protocol):
    def __init__(self, server: Server) -> None:
        self._server = server
        self.connection = Connection(
            server.url, self._dispatch, self._write, self._close, self._throttle
        )

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.get_extra_info("socket").setsockopt(
            socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
        )
        self.transport.set_write_buffer_limits(_PAUSE_AT_BYTES)
        self._server._sockets.add(self)

    def data_received(self, data: bytes) -> None:
        self._server._in_world(lambda world: self.connection.received(data))

    def eof_received(self) -> bool:
        """With no request waiting its turn, the end of input means that the client gave up."""
        if not self.connection.backlog_bytes:
            return False
        self._server._in_world(lambda world: self.connection.finish())
        return True

    def pause_writing(self) -> None:
        self.connection.pause()

    def resume_writing(self) -> None:
        # The transport is in the middle of a write, and cannot be closed from there.
        self._server._loop.call_soon(self._server._in_world, lambda world: self.connection.resume())

    def connection_lost(self, error: Exception | None) -> None:
        self._server._sockets.discard(self)
        self.connection.lost()

    def _dispatch(self, request: Request, receiver: Receiver) -> InFlightRequest | None:
        peer = self.transport.get_extra_info("peername")
        return self._server._dispatch(request, receiver, peer[1] if peer else 0)

    def _throttle(self, is_full: bool) -> None:
        if is_full:
            self.transport.pause_reading()
        else:
            self.transport.resume_reading()

    def _write(self, data: bytes) -> None:
        if self.transport.get_write_buffer_size() > MAX_UNREAD_BYTES:
            self.connection.broken("reset")
        elif not self.transport.is_closing():
            self.transport.write(data)

    def _close(self, how: Breakage | None) -> None:
        with contextlib.suppress(OSError):
            if how is None:
                self.transport.resume_reading()
                self._server._loop.call_later(_LINGER_S, self.transport.close)
                self.transport.write_eof()
            elif self._server._cuts_with_a_reset:
                # The connection is open already, so a refusal too reaches the client as a reset.
                self.transport.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
        if how is not None:
            self.transport.abort()
