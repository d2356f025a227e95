"""A loopback server that stands in front of a service and gives the answers that it rarely does."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

import httpx

from simkit.adapters.retry_after import seconds_in
from simkit.adapters.transport import httpx_options
from simkit.fakes.model import load
from simkit.faults.caller import Caller
from simkit.wire.flight import BrokenConnection, InFlightRequest, Receiver
from simkit.wire.messages import Request, Response
from simkit.wire.server import Server
from simkit.wire.vendor import Site, Vendor

# What the adapter is given as its token. A request that missed the stub could do nothing with it.
CANARY = "canary-7d1e4b9a06c3f2e8"
Answer = Callable[[Request], Response | Literal["drop", "hang"]]
# It answers at once, and a request that hangs outlasts any adapter's timeout.
_MODEL = {"latency": {"typical_s": 0, "fastest_s": 0}, "bounds": {"late_reply_s": 86_400}}
_SHORTEST_WAIT_S = 0.1
_NOT_FORWARDED = ("host", "connection", "content-length", "accept-encoding")


@dataclass(frozen=True)
class Heard:
    request: Request
    at_s: float


class _Scripted(Vendor):
    name = "stub"

    def __init__(self, site: Site, respond: Callable[[Request], Response]) -> None:
        super().__init__(site)
        self._respond = respond

    async def handle(self, request: Request) -> Response:
        return self._respond(request)


class Stub(Server):
    """It passes on nothing but a read, and that only while `passes_reads` is set."""

    # To a library this is a protocol error, which adapters forget more often than a reset.
    _cuts_with_a_reset = False

    def __init__(self, upstream: str | None, token: str, timeout_s: float, port: int = 0) -> None:
        super().__init__(load(_MODEL).model, port=port)
        self.answer: Answer = lambda request: "drop"
        self.passes_reads = False
        self.reads_by_post: tuple[str, ...] = ()  # As the adapter declares them.
        self.before_a_read: Callable[[], None] = lambda: None
        self.heard: list[Heard] = []  # Those that got `answer`.
        self.lines: list[str] = []
        self._upstream = urlsplit(upstream or "")
        self._token = token
        self._timeout_s = timeout_s

    @property
    def url(self) -> str:
        return super().url + self._upstream.path

    def _dispatch(self, request: Request, receiver: Receiver, client_port: int) -> InFlightRequest:
        gateway = self._world.gateway
        return gateway.send(_Scripted(gateway, self._respond), request, Caller("adapter"), receiver)

    def _respond(self, request: Request) -> Response:
        said = f"{request.method} {request.path}"
        is_search = request.path.removeprefix(self._upstream.path) in self.reads_by_post
        is_read = request.method == "GET" or (request.method == "POST" and is_search)
        if self.passes_reads and is_read and self._upstream.netloc:
            answer: Response | str = self._forwarded(request)
        else:
            self.heard.append(Heard(request, time.monotonic()))
            answer = self.answer(request)
        if isinstance(answer, Response):
            self.lines.append(f"{said}: {answer.status}")
            answer.headers["connection"] = "close"
            return answer
        self.lines.append(f"{said}: {'the connection is cut' if answer == 'drop' else 'no reply'}")
        raise BrokenConnection("reset" if answer == "drop" else "hang")

    def _forwarded(self, request: Request) -> Response:
        headers = {
            name: value.replace(CANARY, self._token).strip()
            for name, value in request.headers.items()
            if name not in _NOT_FORWARDED
        }
        query = request.query_string.replace(CANARY, self._token)
        url = self._upstream._replace(path=request.path, query=query).geturl()
        try:
            reply = self._read(request, url, headers)
        except httpx.HTTPError:
            return Response(502)
        kind = reply.headers.get("content-type", "application/octet-stream")
        return Response(reply.status_code, reply.content, {"content-type": kind})

    def _read(self, request: Request, url: str, headers: dict[str, str]) -> httpx.Response:
        """The adapter's clause is about its create, so it is spared a brief rate limit."""
        ends_s = time.monotonic() + self._timeout_s / 2
        while True:
            self.before_a_read()
            options = {"headers": headers, "timeout": self._timeout_s, **httpx_options(url)}
            reply = httpx.request(request.method, url, content=request.body or None, **options)
            wait_s = max(seconds_in(reply.headers.get("retry-after", "")), _SHORTEST_WAIT_S)
            if reply.status_code != 429 or time.monotonic() + wait_s > ends_s:
                return reply
            time.sleep(wait_s)
