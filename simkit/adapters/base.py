"""What every adapter declares."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self
from urllib.parse import quote

SHOWN_CHARACTERS = 300  # Of an error or an exchange.
SHORTEST_SECRET = 8  # Anything shorter turns up by chance.
_KEPT_EXCHANGES = 50


class AdapterError(Exception):
    """An adapter cannot be set up: a setting is wrong, or an extra is not installed."""


@dataclass(frozen=True)
class AdapterSettings:
    url: str | None = None  # None means the vendor's own address.
    token: str | None = field(default=None, repr=False)
    timeout_s: float = 30.0  # For one request.
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)  # The adapter's own.


class Adapter:
    """A port implemented against a real service. It has the port's methods and `capabilities`.

    It sorts each failure into `Rejected` or `OutcomeUnknown`, and never resends a create.
    """

    name: ClassVar[str]
    version: ClassVar[str] = "1"
    ports: ClassVar[tuple[Any, ...]] = ()
    # The extended clauses of the ports' contracts that it claims. They then cannot be skipped.
    features: ClassVar[frozenset[str]] = frozenset()
    # How what one run made can be told from everything else. With None, --live is refused.
    ownership: ClassVar[Literal["name-prefix", "tag", "label"] | None] = None
    max_name_length: ClassVar[int] = 63
    # Fields of a create that the vendor has no use for. The certificate lists them as never met.
    ignores: ClassVar[frozenset[str]] = frozenset()
    # The option that limits a machine's hourly price, where a size has no fixed one.
    price_option: ClassVar[str | None] = None
    visibility_delay_s: float = 0.0  # Reads show every write that is older than this.
    # Where the token comes from if the settings have none.
    token_variable: ClassVar[str | None] = None
    # Whether the contract's http clauses apply. With None, they do if its url is an HTTP one.
    speaks_http: ClassVar[bool | None] = None
    # The paths below its url at which a POST only reads, such as a search.
    reads_by_post: ClassVar[tuple[str, ...]] = ()
    # The `simkit.wire.Vendor`, or its name, that plays the service when there is no --live.
    simulated_by: ClassVar[Any] = None

    def __init__(self, settings: AdapterSettings | None = None) -> None:
        self.settings = settings or AdapterSettings()
        self.token = (self.settings.token or os.environ.get(self.token_variable or "", "")).strip()
        self.secrets = {self.token}  # Kept out of errors and exchanges.
        # The last requests and replies, redacted, for a certificate to show beside a failure.
        self.exchanges: deque[str] = deque(maxlen=_KEPT_EXCHANGES)

    def port(self, protocol: Any) -> Any:
        """What implements one of `ports`. Override it if that is not the adapter itself."""
        return self

    def diverted(self, url: str, token: str) -> Adapter:
        """A new adapter like this one, that sends every request to `url`, with `token`."""
        return type(self)(replace(self.settings, url=url, token=token))

    def redacted(self, text: str) -> str:
        for secret in sorted(filter(None, self.secrets), key=len, reverse=True):
            text = text.replace(secret, "<secret>").replace(quote(secret, safe=""), "<secret>")
        # A reply can hold half a character, which no file can.
        return text.encode(errors="backslashreplace").decode()

    async def aclose(self) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()
