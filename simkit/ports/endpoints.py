"""Serverless GPU endpoints: a named image with a pool of workers behind it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from simkit.ports.operations import Page, operation, port


@dataclass(frozen=True)
class EndpointConfig:
    """What an endpoint should be. `kind` and `name` identify it; None leaves it to the server."""

    name: str
    image: str
    gpus: tuple[str, ...] = ()  # Acceptable GPU types, in no order. Empty means any.
    gpu_count: int = 1
    workers_min: int = 0
    workers_max: int = 1
    idle_timeout_s: int | None = None
    region: str | None = None
    kind: str = "queue"
    # These two may hold secrets, so they are never printed.
    env: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)

    def __post_init__(self) -> None:
        gpus: Any = self.gpus
        object.__setattr__(self, "gpus", (gpus,) if isinstance(gpus, str) else tuple(gpus))
        object.__setattr__(self, "env", dict(self.env))
        object.__setattr__(self, "options", copy.deepcopy(dict(self.options)))


@dataclass(frozen=True)
class Endpoint:
    """An endpoint as the cloud reports it, with the server's defaults filled in."""

    id: str
    config: EndpointConfig
    status: Literal["booting", "ready"]

    def __str__(self) -> str:
        return f"{self.id} ({self.config.name})"


@dataclass(frozen=True)
class EndpointCapabilities:
    """What an adapter declares about its vendor."""

    visibility_delay_s: float  # Reads show every write that is older than this.
    late_apply_s: float  # A request that has not taken effect after this long never will.
    immutable_fields: frozenset[str] = frozenset()
    kinds_without_update: frozenset[str] = frozenset()


@port("endpoints")
class EndpointPort(Protocol):
    """Names need not be unique, and there is no idempotency key: each create makes an endpoint."""

    @property
    def capabilities(self) -> EndpointCapabilities: ...

    @operation("create", "create endpoint {config.name}")
    async def create(self, config: EndpointConfig) -> Endpoint: ...

    @operation("read", "get {endpoint_id}")
    async def get(self, endpoint_id: str) -> Endpoint: ...

    @operation("list", "list endpoints")
    async def list(self, cursor: str | None = None) -> Page[Endpoint]:
        """Oldest first, as a rule."""

    @operation("write", "update {endpoint_id}")
    async def update(self, endpoint_id: str, config: EndpointConfig) -> Endpoint:
        """Replace the whole config."""

    @operation("write", "delete {endpoint_id}")
    async def delete(self, endpoint_id: str) -> None: ...
