"""What adapters for HTTP services share: one attempt for each request, and its failure sorted."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

import anyio
import httpx
import msgspec

from simkit.adapters.base import SHOWN_CHARACTERS, Adapter, AdapterError, AdapterSettings
from simkit.adapters.retry_after import RetryAfter, seconds_in
from simkit.adapters.transport import fits_a_header, httpx_options
from simkit.ports import (
    InvalidRequest,
    NotFound,
    OutcomeUnknown,
    PortError,
    RateLimited,
    Unauthorized,
    Unavailable,
)

T = TypeVar("T")
# What reading a reply of the wrong shape can raise.
UNREADABLE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    msgspec.DecodeError,
)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


class HttpAdapter(Adapter):
    """Give `default_url`, and call `request` from the port's methods."""

    default_url: ClassVar[str | None] = None
    speaks_http = True

    def __init__(self, settings: AdapterSettings | None = None) -> None:
        super().__init__(settings)
        url = self.settings.url or self.default_url
        if not url or not url.startswith(("http://", "https://")):
            raise AdapterError(f"the {self.name} adapter needs a url that begins with http(s)://")
        self.url = url.rstrip("/")
        try:
            is_valid = bool((parts := httpx.URL(url)).host) and (parts.port or 0) < 2**16
        except (httpx.InvalidURL, ValueError):
            is_valid = False
        if not is_valid:
            raise AdapterError(f"the url for {self.name} has no valid host and port")
        if not fits_a_header(self.token):
            raise AdapterError(f"the token for {self.name} has characters that no header can hold")
        self._client: httpx.AsyncClient | None = None
        self._retry_after = RetryAfter()

    def make_client(self) -> httpx.AsyncClient:
        """Override it for other credentials or certificates."""
        headers = {"authorization": f"Bearer {self.token}"} if self.token else {}
        options = httpx_options(self.url)
        return httpx.AsyncClient(headers=headers, timeout=self.settings.timeout_s, **options)

    async def request(
        self,
        method: str,
        path: str,
        *,
        json: Any = None,
        form: Mapping[str, str] | None = None,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        until: Callable[[str], bool] | None = None,
    ) -> httpx.Response:
        """A 2xx response, or a `PortError`. Nothing is sent while a Retry-After runs.

        For a reply that streams, `until` gets each line, and returns True to read no more.
        It must not raise.
        """
        self._retry_after.require_over()
        self._client = client = self._client or self.make_client()
        said = f"{method} {path}"
        try:
            # httpx limits each read, so a reply that trickles in would never time out.
            async with (
                asyncio.timeout(self.settings.timeout_s),
                client.stream(
                    method, self.url + path, json=json, data=form, params=params, headers=headers
                ) as response,
            ):
                await _read(response, until)
        except (httpx.HTTPError, TimeoutError) as error:
            text = self.redacted(f"{said}: {type(error).__name__} {error}".strip())
            self.exchanges.append(text)
            kind = Unavailable if isinstance(error, _NEVER_SENT) else OutcomeUnknown
            raise kind(text) from None
        if response.is_success:
            # A successful body may repeat a resource's secrets, such as its environment.
            self.exchanges.append(self.redacted(f"{said}: {response.status_code}"))
            return response
        text = self.redacted(f"{said}: {response.status_code} {response.text}")[:SHOWN_CHARACTERS]
        self.exchanges.append(text)
        failure = self.failure(response, text)
        if isinstance(failure, RateLimited):
            self._retry_after.begin(failure)
        raise failure

    def failure(self, response: httpx.Response, text: str) -> PortError:
        """The error for a status other than 2xx. Override it for the vendor's own cases."""
        status = response.status_code
        if status == 429:
            return RateLimited(text, seconds_in(response.headers.get("retry-after", "")))
        if status in (401, 403):
            return Unauthorized(text)
        if status == 404:
            return NotFound(text)
        if 400 <= status < 500 and status != 408:
            return InvalidRequest(text)
        # Even a 503 may come from a gateway that had passed the request on.
        return OutcomeUnknown(text)

    async def read_first(
        self, method: str, path: str, convert: Callable[[Any], T], json: Any = None
    ) -> T:
        """A read before a write. However it fails, the write has not been sent."""
        try:
            return self.parsed(await self.request(method, path, json=json), convert)
        except OutcomeUnknown as error:
            raise Unavailable(str(error)) from None

    def parsed(
        self, response: httpx.Response, convert: Callable[[Any], T], *, as_json: bool = True
    ) -> T:
        """`convert` of the body. A reply that it cannot read proves nothing about the call."""
        try:
            return convert(response.json() if as_json else response.content)
        except UNREADABLE as error:
            said = f"{response.request.method} {response.request.url.path}"
            text = f"{said}: cannot read the reply: {type(error).__name__} {error}"
            raise OutcomeUnknown(self.redacted(text)[:SHOWN_CHARACTERS]) from None

    async def aclose(self) -> None:
        if self._client is not None:
            client, self._client = self._client, None
            await client.aclose()


async def _read(response: httpx.Response, until: Callable[[str], bool] | None) -> None:
    if until is None or not response.is_success:
        await response.aread()
        return
    # Not aiter_lines, which also splits at characters that JSON may hold unescaped.
    rest, is_done = b"", False
    # A break would leave httpx's nested generators open. A cancellation unwinds them all, but
    # only anyio's spares the code that gives the connection back to the pool.
    with anyio.CancelScope() as stop:
        async for data in response.aiter_bytes():
            *lines, rest = (rest + data).split(b"\n")
            texts = (line.decode(errors="replace") for line in lines if line.strip())
            if not is_done and (is_done := any(map(until, texts))):
                stop.cancel()
    if rest.strip() and not is_done:
        until(rest.decode(errors="replace"))
