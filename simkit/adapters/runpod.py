"""RunPod's serverless endpoints, through its REST API v2."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal
from urllib.parse import quote

import httpx
import msgspec

from simkit.adapters.base import SHORTEST_SECRET, AdapterSettings
from simkit.adapters.http import HttpAdapter
from simkit.adapters.options import Bounds, read_options
from simkit.ports import (
    Endpoint,
    EndpointCapabilities,
    EndpointConfig,
    EndpointPort,
    InvalidRequest,
    NoCapacity,
    NotFound,
    Page,
    PortError,
    QuotaExceeded,
)

_TYPES = {"queue": "QUEUE", "load-balancer": "LOAD_BALANCER"}
_KINDS = {name: kind for kind, name in _TYPES.items()}
_SCALING = {
    "queue": {"type": "QUEUE_DELAY", "queueDelay": 4},
    "load-balancer": {"type": "REQUEST_COUNT", "requestCount": 1},
}
# A PATCH leaves out what it keeps, so an option that a config no longer has is reset by name.
_UNSET: dict[str, Any] = {
    "args": "",
    "ports": [],
    "networkVolumes": [],
    "registry": None,
    "flashboot": "OFF",
    "timeout": 300_000,
}
_OPTIONS = (*_UNSET, "disk", "scaling")
_DEFAULT_IDLE_TIMEOUT_S = 10
_QUOTA = re.compile(r"workers quota|quota exceeded")
_NO_CAPACITY = re.compile(r"instances? (currently )?available|no capacity|enough free GPUs", re.I)


class _Options(Bounds, frozen=True):
    page_size: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 1000


class RunPodBase(HttpAdapter):
    """What the adapters for endpoints and for pods share."""

    simulated_by = "runpod"
    ownership = "name-prefix"
    max_name_length = 191
    token_variable = "RUNPOD_API_KEY"
    default_url = "https://api.runpod.io/v2"

    def __init__(self, settings: AdapterSettings | None = None) -> None:
        super().__init__(settings)
        self._options = read_options(self.name, self.settings, _Options)
        self.visibility_delay_s = self._options.visibility_delay_s

    def failure(self, response: httpx.Response, text: str) -> PortError:
        error = super().failure(response, text)
        if not isinstance(error, InvalidRequest):
            return error
        if response.status_code == 402 or _QUOTA.search(response.text):
            return QuotaExceeded(text)
        return NoCapacity(text) if _NO_CAPACITY.search(response.text) else error

    async def _request_page(self, collection: str, cursor: str | None) -> httpx.Response:
        params = {"limit": self._options.page_size} | ({} if cursor is None else {"cursor": cursor})
        return await self.request("GET", f"/{collection}", params=params)

    async def _delete(self, collection: str, key: str) -> None:
        response = await self.request("DELETE", path_of(collection, key))
        if response.content:
            self.parsed(response, dict)  # A proxy's page of HTML is no proof that it is gone.


class RunPodAdapter(RunPodBase):
    """`gpus` are pools, such as "ADA_24". `options` are the API's own fields, such as `disk`."""

    name = "runpod"
    ports = (EndpointPort,)
    features = frozenset({"update", "options"})

    def __init__(self, settings: AdapterSettings | None = None) -> None:
        super().__init__(settings)
        self._all_pools: tuple[str, ...] = ()
        self._kinds: dict[str, str] = {}  # By id. An endpoint's kind never changes.

    @property
    def capabilities(self) -> EndpointCapabilities:
        return EndpointCapabilities(self.visibility_delay_s, self._options.late_apply_s)

    async def create(self, config: EndpointConfig) -> Endpoint:
        body = await self._body(config) | {"type": _TYPES[config.kind]}
        return self.parsed(await self.request("POST", "/serverless", json=body), self._noted)

    async def get(self, endpoint_id: str) -> Endpoint:
        path = path_of("serverless", endpoint_id)
        endpoint = self.parsed(await self.request("GET", path), self._noted)
        if endpoint.status == "ready":
            return endpoint
        workers = await self.request("GET", f"{path}/workers")
        return replace(endpoint, status=self.parsed(workers, _status))

    async def list(self, cursor: str | None = None) -> Page[Endpoint]:
        """It does not ask after workers, so an endpoint that keeps some on shows as booting."""
        return self.parsed(await self._request_page("serverless", cursor), _page)

    async def update(self, endpoint_id: str, config: EndpointConfig) -> Endpoint:
        body = _UNSET | await self._body(config)
        # RunPod refuses the field for a queue that scales on its number of requests.
        if config.kind != "queue" or "requestCount" not in body["scaling"]:
            body["workers"].setdefault("idleTimeout", _DEFAULT_IDLE_TIMEOUT_S)
        path = path_of("serverless", endpoint_id)
        if endpoint_id not in self._kinds:
            await self.read_first("GET", path, self._noted)
        if self._kinds.get(endpoint_id) != config.kind:
            raise InvalidRequest("kind cannot be changed on an existing endpoint")
        return self.parsed(await self.request("PATCH", path, json=body), _endpoint)

    async def delete(self, endpoint_id: str) -> None:
        self._kinds.pop(endpoint_id, None)
        await self._delete("serverless", endpoint_id)

    def _noted(self, body: Mapping[str, Any]) -> Endpoint:
        endpoint = _endpoint(body)
        self._kinds[endpoint.id] = endpoint.config.kind
        return endpoint

    async def _body(self, config: EndpointConfig) -> dict[str, Any]:
        if config.kind not in _TYPES:
            raise InvalidRequest(f"RunPod's kinds of endpoint are {' and '.join(_TYPES)}")
        if unknown := sorted(set(config.options) - set(_OPTIONS)):
            raise InvalidRequest(f"no option {unknown[0]!r}; RunPod has {', '.join(_OPTIONS)}")
        # A reply may quote the environment.
        self.secrets.update(v for v in config.env.values() if len(v) >= SHORTEST_SECRET)
        if not config.gpus and not self._all_pools:
            self._all_pools = await self.read_first("GET", "/catalog/gpus", _pools)
        workers = {"min": config.workers_min, "max": config.workers_max}
        if config.idle_timeout_s is not None:
            workers["idleTimeout"] = config.idle_timeout_s
        return {
            "name": config.name,
            "image": config.image,
            "env": dict(config.env),
            "gpu": {"pools": [*(config.gpus or self._all_pools)], "count": config.gpu_count},
            "workers": workers,
            "dataCenterIds": [config.region] if config.region else [],
            "scaling": _SCALING[config.kind],
            **config.options,
        }


def path_of(collection: str, key: str) -> str:
    if not key.strip("."):
        raise NotFound(f"{key!r} is not an id")
    return f"/{collection}/{quote(key, safe='')}"


def next_cursor(body: Mapping[str, Any]) -> str | None:
    paging = body.get("pagination") or {}
    if paging.get("hasNextPage") and not paging.get("nextCursor"):
        raise ValueError("there is another page, and no cursor for it")
    return paging.get("nextCursor") or None


def _endpoint(body: Mapping[str, Any]) -> Endpoint:
    gpu, workers = body.get("gpu") or {}, body["workers"]
    config = EndpointConfig(
        name=body["name"],
        image=body.get("image") or "",
        gpus=tuple(gpu.get("pools") or ()),
        gpu_count=gpu.get("count", 1 if gpu else 0),
        workers_min=workers["min"],
        workers_max=workers["max"],
        idle_timeout_s=workers.get("idleTimeout"),
        region=next(iter(body.get("dataCenterIds") or ()), None),
        kind=_KINDS.get(body.get("type", ""), "queue"),
        env=body.get("env") or {},
        options={name: body[name] for name in _OPTIONS if name in body},
    )
    return Endpoint(body["id"], config, "booting" if config.workers_min else "ready")


def _status(workers: Mapping[str, Any]) -> Literal["booting", "ready"]:
    return "ready" if workers["summary"]["idle"] or workers["summary"]["running"] else "booting"


def _page(body: Mapping[str, Any]) -> Page[Endpoint]:
    return Page(tuple(map(_endpoint, body["endpoints"])), next_cursor(body))


def _pools(catalog: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(gpu["pool"] for gpu in catalog["gpus"] if gpu.get("pool")))
