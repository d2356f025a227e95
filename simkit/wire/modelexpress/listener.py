"""The gRPC port of a `Server`: it shares that server's world, clock and faults."""

from __future__ import annotations

import asyncio
from typing import Any, Self

import grpc

from simkit.errors import InputError
from simkit.wire.flight import Breakage
from simkit.wire.messages import MAX_BODY_BYTES, Request, Response
from simkit.wire.modelexpress.service import STATUS, Refit
from simkit.wire.server import HOST, Server
from simkit.wire.world import ServedWorld

_MAX_DETAILS_BYTES = 1000  # Clients refuse trailers of more than a few kilobytes.
_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_BODY_BYTES),
    # Or a second server would share a port that is taken, and get some of its calls.
    ("grpc.so_reuseport", 0),
)


class _Answer:
    """A `Receiver` for one response."""

    def __init__(self) -> None:
        self.response: asyncio.Future[Response] = asyncio.get_running_loop().create_future()

    def head(self, response: Response) -> None:
        if not self.response.done():
            self.response.set_result(response)

    def chunk(self, data: bytes) -> None:
        pass

    def end(self) -> None:
        pass

    def broken(self, how: Breakage) -> None:
        # Other calls share the connection, so this one gets the status that a cut would give.
        self.head(Response(503, f"connection {how}".encode()))


class RefitListener:
    """Serves while the `with` block lasts, which must be inside the server's."""

    def __init__(self, server: Server, port: int = 0) -> None:
        self._server = server
        self._port = port
        self._vendor: Refit | None = None
        self._waiting: set[_Answer] = set()

    @property
    def address(self) -> str:
        return f"{HOST}:{self._port}"

    def __enter__(self) -> Self:
        self._server.wait(self._start())
        self._server.on_reset.append(self._forget)
        return self

    def __exit__(self, *error: object) -> None:
        self._server.on_reset.remove(self._forget)
        self._server.wait(self._stop())

    def service(self, details: Any) -> Any:
        """gRPC asks here for the handler of each call. All get one, to be refused by name."""

        async def handle(body: bytes, context: Any) -> bytes:
            response = await self._answer(Request("POST", details.method, body=body))
            # With no status of its own, it is what a gRPC client makes of the HTTP one.
            fallback = "INTERNAL" if response.status == 500 else "UNAVAILABLE"
            if (status := response.headers.pop(STATUS, fallback)) != "OK":
                text = response.body[:_MAX_DETAILS_BYTES].decode(errors="ignore")
                trailers = [pair for pair in response.headers.items() if pair[0][:5] == "grpc-"]
                await context.abort(grpc.StatusCode[status], text, tuple(trailers))
            return response.body

        return grpc.unary_unary_rpc_method_handler(handle)

    async def _start(self) -> None:
        self._grpc = grpc.aio.server(handlers=[self], options=_OPTIONS)
        try:
            self._port = self._grpc.add_insecure_port(self.address)
        except RuntimeError:
            raise InputError(f"cannot listen for gRPC on {self.address}") from None
        await self._grpc.start()

    async def _stop(self) -> None:
        self._forget()
        await self._grpc.stop(grace=1)

    async def _answer(self, request: Request) -> Response:
        answer = _Answer()
        self._waiting.add(answer)
        flight = self._server.send(self._vendor_in, request, answer)
        try:
            return await answer.response
        except asyncio.CancelledError:
            flight.abandon()
            raise
        finally:
            self._waiting.discard(answer)

    def _vendor_in(self, world: ServedWorld) -> Refit:
        self._vendor = self._vendor or Refit(world.gateway)
        return self._vendor

    def _forget(self) -> None:
        self._vendor = None
        for answer in self._waiting:
            answer.broken("reset")
