"""A user's respx router as a vendor, so that it answers every HTTP library and meets faults."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

import httpx
import respx
from respx.mocks import HTTPCoreMocker
from respx.models import SideEffectError

from simkit.errors import InputError
from simkit.faults.places import SAFE_METHODS
from simkit.wire.flight import BrokenConnection, Wait
from simkit.wire.gateway import Gateway
from simkit.wire.messages import Request, Response
from simkit.wire.vendor import Vendor

_FRAMING = ("content-length", "transfer-encoding")


class MountedRouter(Vendor):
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


def _for_httpx(request: Request) -> httpx.Request:
    url = f"{request.url}?{request.query_string}" if request.query_string else request.url
    return httpx.Request(request.method, url, headers=request.headers, content=request.body)


async def _joined(stream: httpx.AsyncByteStream) -> bytes:
    return b"".join([data async for data in stream])
