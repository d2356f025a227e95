"""Listens to an `HttpAdapter`'s requests and replies. What it hears is not redacted."""

from __future__ import annotations

import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field

import httpx

from simkit.adapters import Adapter, HttpAdapter
from simkit.certify.tracker import PREFIX

MAX_BODY_BYTES = 2**20
_KEPT_READS = 32


@dataclass(repr=False)
class Overheard:
    request: httpx.Request
    status: int
    headers: httpx.Headers
    at_s: float = field(default_factory=time.monotonic)
    body: bytes | None = None  # None if the adapter did not read all of it, or it is too large.

    @property
    def sent(self) -> bytes:
        with contextlib.suppress(httpx.RequestNotRead):
            return self.request.content
        return b""


class Tap:
    def __init__(self, adapter: Adapter) -> None:
        self.listeners: list[Callable[[Overheard], object]] = []
        # The first reply to each of the first reads. An adapter may keep what it learnt from them.
        self._catalog: dict[bytes, Overheard] = {}
        self.listeners.append(self._keep)
        if isinstance(adapter, HttpAdapter):
            make_client = adapter.make_client
            vars(adapter)["make_client"] = lambda: self._tapped(make_client())

    @property
    def catalog(self) -> list[Overheard]:
        """Less any reply that shows what the run has made."""
        return [it for it in self._catalog.values() if not PREFIX.search(str(it.body))]

    def _keep(self, heard: Overheard) -> None:
        if len(self._catalog) < _KEPT_READS:
            self._catalog.setdefault(heard.request.url.raw_path + heard.sent, heard)

    @contextlib.contextmanager
    def listening(self) -> Iterator[list[Overheard]]:
        heard: list[Overheard] = []
        self.listeners.append(note := heard.append)
        try:
            yield heard
        finally:
            self.listeners.remove(note)

    def _tapped(self, client: httpx.AsyncClient) -> httpx.AsyncClient:
        async def on_response(response: httpx.Response) -> None:
            if isinstance(response.stream, httpx.AsyncByteStream):
                heard = Overheard(response.request, response.status_code, response.headers)
                response.stream = _Copying(response.stream, heard, self.listeners)

        client.event_hooks["response"].insert(0, on_response)
        return client


class _Copying(httpx.AsyncByteStream):
    def __init__(
        self,
        stream: httpx.AsyncByteStream,
        heard: Overheard,
        listeners: list[Callable[[Overheard], object]],
    ) -> None:
        self._stream, self._heard, self._listeners = stream, heard, listeners

    async def __aiter__(self) -> AsyncIterator[bytes]:
        copy = bytearray()
        async for data in self._stream:
            copy += data[: MAX_BODY_BYTES + 1 - len(copy)]
            yield data
        if len(copy) <= MAX_BODY_BYTES:
            with contextlib.suppress(httpx.DecodingError):
                # This undoes any compression.
                reply = httpx.Response(200, headers=self._heard.headers, content=bytes(copy))
                self._heard.body = reply.content

    async def aclose(self) -> None:
        for listener in self._listeners:
            listener(self._heard)
        await self._stream.aclose()
