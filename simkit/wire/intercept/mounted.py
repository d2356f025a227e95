"""A user's respx router as a vendor, so that it answers every HTTP library and meets faults."""

import asyncio
import functools
import inspect
import socket
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn
from urllib.parse import urlsplit

import httpx
import respx
from respx.mocks import HTTPCoreMocker
from respx.models import AllMockedAssertionError, PassThrough, SideEffectError

from simkit.errors import InputError
from simkit.faults.places import SAFE_METHODS
from simkit.kernel.context import living
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches
from simkit.wire.flight import BrokenConnection
from simkit.wire.gateway import Gateway
from simkit.wire.messages import DEFAULT_PORTS, Request, Response, origin_of
from simkit.wire.steps import Wait
from simkit.wire.vendor import Vendor

_OWN_HOST = ("localhost", "127.0.0.1", "::1", socket.gethostname())
_FRAMING = ("content-length", "transfer-encoding")


class MountedRouter(Vendor):
    name = "router"

    def __init__(self, site: Gateway, router: object) -> None:
        if not isinstance(router, respx.Router):
            raise InputError(f"sim.mount takes a respx router, not {router!r}")
        super().__init__(site)
        self._router = router
        self._loop = asyncio.get_running_loop()
        # One that was started before the search would answer httpx itself, with no fault.
        if HTTPCoreMocker.unregister(router):
            HTTPCoreMocker.register(router)

    def matches(self, request: Request) -> bool:
        """By pattern alone: `Route.match` would also run the side effect."""
        sent = _for_httpx(request)
        for route in self._router.routes:
            if not route.pattern or route.pattern.match(sent):
                return not route.is_pass_through
        return False

    def could_serve(self, host: str, port: int | None) -> bool:
        probe = httpx.Request("GET", httpx.URL(scheme="http", host=host, port=port))
        for route in self._router.routes:
            parts = [it for it in route.pattern if it is not None and it.key == "host"]
            if not route.is_pass_through and (not parts or any(it.match(probe) for it in parts)):
                # Any port of the run's own host would otherwise seem to be taken.
                ports = [it for it in route.pattern if it is not None and it.key == "port"]
                if host not in _OWN_HOST or (parts and port in (None, *_ports_in(ports))):
                    return True
        return False

    def fault_place(self, request: Request) -> tuple[str, bool]:
        return urlsplit(request.url).netloc + request.path, request.method not in SAFE_METHODS

    async def handle(self, request: Request) -> Response:
        try:
            answer = await self._resolve(_for_httpx(request))
        except (httpx.ConnectError, httpx.ConnectTimeout):
            raise BrokenConnection("refused") from None
        except httpx.TransportError as error:
            is_silent = isinstance(error, httpx.TimeoutException)
            raise BrokenConnection("hang" if is_silent else "reset") from None
        stream: Any = answer.stream
        if isinstance(stream, httpx.SyncByteStream):
            body = b"".join(stream)
        else:
            body = await self._on_the_loop(_joined(stream))
        headers = {name: value for name, value in answer.headers.items() if name not in _FRAMING}
        return Response(answer.status_code, body, headers)

    async def _resolve(self, sent: httpx.Request) -> httpx.Response:
        """As `Router.aresolve`, which would await a side effect where there is no event loop."""
        with self._router.resolver(sent) as resolved:
            for route in self._router.routes:
                if inspect.isawaitable(answer := route.match(sent)):
                    try:
                        answer = await self._on_the_loop(answer)
                    except Exception as error:
                        raise SideEffectError(route, origin=error) from error
                if isinstance(answer, httpx.Response):
                    resolved.route, resolved.response = route, answer
                    return answer
            raise InputError(
                f"a mounted respx route matched {sent.method} {sent.url.copy_with(query=None)}, "
                "and its side effect gave no response"
            )

    def _on_the_loop(self, work: Awaitable[Any]) -> Wait:
        """It runs as a task of the scenario's, so it outlives a client that is killed."""

        async def run(resume: Callable[..., None]) -> None:
            try:
                finish = functools.partial(resume, await work)
            except Exception as error:
                finish = functools.partial(resume, error=error)
            finish()

        return Wait(lambda resume: self._loop.call_soon(self._loop.create_task, run(resume)))


def _ports_in(patterns: list[Any]) -> list[int]:
    return [it.value for it in patterns] or [*DEFAULT_PORTS.values()]


class _PastTheMocks(respx.Router):
    """Asked before a router that the user has started, which would refuse a vendor's URL."""

    def handler(self, request: httpx.Request) -> NoReturn:
        thread = living()
        if HTTPCoreMocker.routers[-1] is self or (thread and _is_simulated(thread, request)):
            raise PassThrough("simulated", request=request, origin=respx.Route())
        raise AllMockedAssertionError(f"RESPX: {request!r} not mocked!")

    async def async_handler(self, request: httpx.Request) -> NoReturn:
        self.handler(request)


def _is_simulated(thread: SimThread, request: httpx.Request) -> bool:
    url = request.url
    path, _, query = url.raw_path.decode("ascii").partition("?")
    whole = origin_of(url.scheme, url.raw_host.decode("ascii"), url.port) + path
    sent = Request(request.method, path, query, dict(request.headers), request.content, whole)
    return thread.kernel.network.find(sent) is not None


def install(patches: Patches) -> None:
    router = _PastTheMocks()
    HTTPCoreMocker.register(router)
    patches.on_undo(HTTPCoreMocker.stop)
    patches.on_undo(functools.partial(HTTPCoreMocker.unregister, router))


def _for_httpx(request: Request) -> httpx.Request:
    url = f"{request.url}?{request.query_string}" if request.query_string else request.url
    return httpx.Request(request.method, url, headers=request.headers, content=request.body)


async def _joined(stream: httpx.AsyncByteStream) -> bytes:
    return b"".join([data async for data in stream])
