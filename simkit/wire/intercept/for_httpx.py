"""httpx, through a respx router.

respx takes the place of httpcore's connection pool, so what that pool does is done here: its
limit on connections, its retries of a refused connection, and its timeouts.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import h11
import httpcore
import httpx
import respx
from respx.mocks import HTTPCoreMocker
from respx.models import AllMockedAssertionError, PassThrough

from simkit.kernel.context import living, running
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches
from simkit.kernel.process import cancel_scope
from simkit.wire.flight import Breakage, InFlightRequest
from simkit.wire.intercept.for_http_client import refusal
from simkit.wire.intercept.network import Client, origin_of
from simkit.wire.messages import REASON_PHRASES, WITHOUT_A_BODY, Request, Response

T = TypeVar("T")
_RETRY_BACKOFF_S = 0.5
_NO_RESPONSE = "Server disconnected without sending a response."
_CUT_SHORT = "peer closed connection without sending complete message body"
_httpcore_pool: ContextVar[Any] = ContextVar("httpcore_pool", default=None)


@dataclass
class _Wait:
    """The steps of a call are written once; a thread and a task each wait in their own way."""

    ready: Callable[[], object]
    wakers: list[Callable[[], object]]
    timeout_s: float | None


Steps = Generator[_Wait, bool, T]


def _block(steps: Steps[T]) -> T:
    sim_thread = running()
    wake, in_time = functools.partial(sim_thread.kernel.wake, sim_thread), None
    with contextlib.closing(steps):
        while True:
            try:
                wait = steps.send(in_time)  # type: ignore[arg-type]
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            wait.wakers.append(wake)
            in_time = sim_thread.kernel.wait(
                sim_thread,
                wait.ready,  # type: ignore[arg-type]
                [],
                "a response",
                wait.timeout_s,
            )
            wait.wakers.remove(wake)


async def _await(steps: Steps[T]) -> T:
    in_time = None
    with contextlib.closing(steps):
        while True:
            try:
                wait = steps.send(in_time)  # type: ignore[arg-type]
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            in_time = await _until(wait)


async def _until(wait: _Wait) -> bool:
    news, expired = asyncio.Event(), []

    def expire() -> None:
        expired.append(True)
        news.set()

    timeout_s = math.inf if wait.timeout_s is None else wait.timeout_s
    timer = running().kernel.clock.after(timeout_s, expire)
    wait.wakers.append(news.set)
    try:
        while not (wait.ready() or expired):
            await news.wait()
            news.clear()
        return bool(wait.ready())
    finally:
        timer.cancel()
        wait.wakers.remove(news.set)


@dataclass
class _Pool:
    """The calls that want one client's connections, oldest first."""

    size: int
    retries: int
    calls: list[_Call] = field(default_factory=list)
    wakers: list[Callable[[], object]] = field(default_factory=list)


def _pool_of(sim_thread: SimThread) -> _Pool:
    real = _httpcore_pool.get()
    pool = _Pool(real._max_connections, real._retries) if real else _Pool(2**31, 0)
    return sim_thread.kernel.network.state.setdefault((sim_thread.process, real), pool)  # type: ignore[no-any-return]


class _Call(httpx.SyncByteStream, httpx.AsyncByteStream):
    """One request. It is the gateway's receiver, and then the body of httpx's response."""

    def __init__(self, request: httpx.Request, scope: asyncio.Task[Any] | None) -> None:
        self._request = _translate(request)
        self._timeouts = request.extensions.get("timeout", {})
        self._scope = scope
        self._pool = _pool_of(running())
        self._flight: InFlightRequest | None = None
        self._head: Response | None = None
        self._chunks: deque[bytes] = deque()
        self._ending: Breakage | bool = False
        self._wakers: list[Callable[[], object]] = []

    def head(self, response: Response) -> None:
        self._head = response
        self.chunk(response.body)

    def chunk(self, data: bytes) -> None:
        assert self._head is not None
        if data and self._request.method != "HEAD" and self._head.status not in WITHOUT_A_BODY:
            self._chunks.append(data)
        _wake(self._wakers)

    def end(self) -> None:
        self._ending, self._flight = True, None
        _wake(self._wakers)

    def broken(self, how: Breakage) -> None:
        self._ending = how
        _wake(self._wakers)

    def begin(self) -> Steps[httpx.Response]:
        pool = self._pool
        pool.calls.append(self)
        try:
            is_served = lambda: self in pool.calls[: pool.size]  # noqa: E731
            if not (yield _Wait(is_served, pool.wakers, self._timeouts.get("pool"))):
                raise httpcore.PoolTimeout
            for attempt in range(pool.retries + 1):
                if attempt > 1:
                    yield _Wait(lambda: False, [], _RETRY_BACKOFF_S * 2 ** (attempt - 2))
                self._send()
                yield from self._read(lambda: self._head or self._ending)
                if self._head is not None:
                    return self._response(self._head)
                if self._ending != "refused":
                    raise httpcore.RemoteProtocolError(_NO_RESPONSE)
            raise httpcore.ConnectError(refusal())
        except BaseException:
            self.close()
            raise

    def __iter__(self) -> Iterator[bytes]:
        while data := _block(self._next_chunk()):
            yield data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await _await(self._next_chunk()):
            yield data

    def close(self) -> None:
        if self._flight is not None:
            self._flight.abandon()
        if self in self._pool.calls:
            self._pool.calls.remove(self)
            _wake(self._pool.wakers)

    async def aclose(self) -> None:
        self.close()

    def _send(self) -> None:
        self._ending = False
        self._flight = Client(self._scope).send(self._request, self)

    def _read(self, ready: Callable[[], object]) -> Steps[None]:
        if not ready() and not (yield _Wait(ready, self._wakers, self._timeouts.get("read"))):
            raise httpcore.ReadTimeout("timed out")

    def _next_chunk(self) -> Steps[bytes]:
        try:
            yield from self._read(lambda: self._chunks or self._ending)
            if not self._chunks and self._ending is not True:
                raise httpcore.RemoteProtocolError(_CUT_SHORT)
        except BaseException:
            self.close()
            raise
        return self._chunks.popleft() if self._chunks else b""

    def _response(self, head: Response) -> httpx.Response:
        headers = dict(head.headers)
        if head.stream is not None:
            headers["transfer-encoding"] = "chunked"
        elif head.status not in WITHOUT_A_BODY:
            headers["content-length"] = str(len(head.body))
        reason = REASON_PHRASES.get(head.status, "").encode()
        extensions = {"http_version": b"HTTP/1.1", "reason_phrase": reason}
        return httpx.Response(head.status, headers=headers, stream=self, extensions=extensions)


def _wake(wakers: list[Callable[[], object]]) -> None:
    for wake in wakers:
        wake()


def _translate(request: httpx.Request) -> Request:
    url = request.url
    try:
        h11.Request(method=request.method, target=url.raw_path, headers=request.headers.raw)
    except h11.LocalProtocolError as error:
        raise httpcore.LocalProtocolError(error) from error
    path, _, query = url.raw_path.decode("ascii").partition("?")
    whole = origin_of(url.scheme, url.raw_host.decode("ascii"), url.port) + path
    return Request(request.method, path, query, dict(request.headers), request.content, whole)


class _Router(respx.Router):
    """It takes every request that is made inside a run, and keeps no record of its own."""

    def handler(self, request: httpx.Request) -> httpx.Response:
        self._claim(request)
        return _block(_Call(request, None).begin())

    async def async_handler(self, request: httpx.Request) -> httpx.Response:
        self._claim(request)
        return await _await(_Call(request, cancel_scope.get()).begin())

    def _claim(self, request: httpx.Request) -> None:
        sim_thread = living()
        is_ours = sim_thread is not None and request.url.scheme in ("http", "https")
        if HTTPCoreMocker.routers[-1] is not self and not (
            sim_thread and is_ours and sim_thread.kernel.network.find(_translate(request))
        ):
            # The scenario has started a router of its own, which is asked next.
            raise AllMockedAssertionError(f"RESPX: {request!r} not mocked!")
        if not is_ours:
            raise PassThrough("not a request of a run", request=request, origin=respx.Route())


def _note_pool(sim_thread: SimThread, real: Any, transport: Any, request: httpx.Request) -> Any:
    _httpcore_pool.set(transport._pool)
    return real(transport, request)


def install(patches: Patches) -> None:
    patches.seam(httpx.HTTPTransport, "handle_request", _note_pool)
    patches.seam(httpx.AsyncHTTPTransport, "handle_async_request", _note_pool)
    router = _Router()
    HTTPCoreMocker.register(router)
    patches.on_undo(HTTPCoreMocker.stop)
    patches.on_undo(functools.partial(HTTPCoreMocker.unregister, router))
    HTTPCoreMocker.start()
