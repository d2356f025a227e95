"""Machines as DigitalOcean droplets."""

from __future__ import annotations

import builtins
import time
from typing import Annotated, Any, ClassVar, TypeVar

import httpx
import msgspec

from simkit.adapters.base import AdapterSettings
from simkit.adapters.http import HttpAdapter
from simkit.adapters.options import Bounds, read_options
from simkit.files.numbers import whole_number
from simkit.ports import (
    InvalidRequest,
    Machine,
    MachineCapabilities,
    MachinePort,
    MachineSpec,
    NoCapacity,
    NotFound,
    OutcomeUnknown,
    Page,
    PortError,
    QuotaExceeded,
    RateLimited,
    Unavailable,
)
from simkit.ports.machines import MachineStatus
from simkit.ports.operations import MAX_PAGES

T = TypeVar("T")
_STATUSES: dict[str, MachineStatus] = {"active": "active", "off": "off", "archive": "failed"}
# All of these are a 422, which only its message tells apart.
_BY_MESSAGE: dict[str, type[PortError]] = {
    "droplet limit": QuotaExceeded,
    "size is unavailable": NoCapacity,
    "size is not available": NoCapacity,
    "pending event": Unavailable,
}


class _Options(Bounds, frozen=True):
    page_size: Annotated[int, msgspec.Meta(ge=1, le=200)] = 200


class _Address(msgspec.Struct):
    type: str
    ip_address: str


class _Networks(msgspec.Struct):
    v4: list[_Address] = []


class _Region(msgspec.Struct):
    slug: str = ""


class _Droplet(msgspec.Struct):
    id: int
    name: str
    status: str
    size_slug: str
    region: _Region
    networks: _Networks
    tags: list[str] | None = None

    def machine(self) -> Machine:
        addresses = {entry.type: entry.ip_address for entry in reversed(self.networks.v4)}
        return Machine(
            str(self.id),
            self.name,
            self.size_slug,
            self.region.slug,
            _STATUSES.get(self.status, "booting"),
            addresses.get("public"),
            addresses.get("private"),
            tuple(self.tags or ()),
        )


class _One(msgspec.Struct):
    droplet: _Droplet


class _Links(msgspec.Struct):
    pages: dict[str, Any] = {}


class _Listing(msgspec.Struct):
    droplets: list[_Droplet]
    links: _Links | None = None


class DigitalOceanAdapter(HttpAdapter):
    """Options: `page_size`, `visibility_delay_s` and `late_apply_s`."""

    name = "digitalocean"
    ports = (MachinePort,)
    features = frozenset({"power"})
    simulated_by = "digitalocean"
    ownership = "name-prefix"
    max_name_length = 255
    token_variable = "DIGITALOCEAN_TOKEN"
    default_url: ClassVar[str | None] = "https://api.digitalocean.com"

    def __init__(self, settings: AdapterSettings | None = None) -> None:
        super().__init__(settings)
        self._options = options = read_options(self.name, self.settings, _Options)
        self.visibility_delay_s = options.visibility_delay_s

    @property
    def capabilities(self) -> MachineCapabilities:
        late_apply_s = self._options.late_apply_s
        return MachineCapabilities(self.visibility_delay_s, late_apply_s, self.max_name_length)

    async def create(self, spec: MachineSpec) -> Machine:
        body = {
            "name": spec.name,
            "size": spec.size,
            "image": _id_or_slug(spec.image),
            "ssh_keys": [_id_or_slug(key) for key in spec.ssh_keys],
            "tags": spec.tags,
            **({"region": spec.region} if spec.region else {}),
            **({"user_data": spec.user_data} if spec.user_data else {}),
        }
        response = await self.request("POST", "/v2/droplets", json=body)
        return self._decoded(response, _One).droplet.machine()

    async def get(self, machine_id: str) -> Machine:
        return self._decoded(await self.request("GET", _path(machine_id)), _One).droplet.machine()

    async def list(self, cursor: str | None = None) -> Page[Machine]:
        """The whole account as one page: the API's own pages shift when a droplet is destroyed."""
        if cursor is not None:
            raise InvalidRequest(f"{cursor!r} is not a cursor from this listing")
        # With no type, GPU droplets are left out.
        found = {d.id: d for kind in ("gpus", "droplets") for d in await self._all(kind)}
        return Page(tuple(found[number].machine() for number in sorted(found)))

    async def power_off(self, machine_id: str) -> None:
        await self.request("POST", f"{_path(machine_id)}/actions", json={"type": "power_off"})

    async def power_on(self, machine_id: str) -> None:
        await self.request("POST", f"{_path(machine_id)}/actions", json={"type": "power_on"})

    async def destroy(self, machine_id: str) -> None:
        await self.request("DELETE", _path(machine_id))

    def failure(self, response: httpx.Response, text: str) -> PortError:
        headers = response.headers
        if response.status_code == 422:
            for words, kind in _BY_MESSAGE.items():
                if words in response.text.lower():
                    return kind(text)
        # Past the hourly limit there is no Retry-After.
        reset_s = whole_number(headers.get("ratelimit-reset", ""))
        if response.status_code == 429 and "retry-after" not in headers and reset_s is not None:
            return RateLimited(text, min(max(reset_s - time.time(), 1.0), 3600.0))
        return super().failure(response, text)

    def _decoded(self, response: httpx.Response, shape: type[T]) -> T:
        return self.parsed(response, lambda body: msgspec.convert(body, shape))

    async def _all(self, kind: str) -> builtins.list[_Droplet]:
        """A droplet that goes moves another onto an earlier page, so those are read again."""
        pages = [await self._page(kind, 1)]
        while pages[-1].links and pages[-1].links.pages.get("next"):
            if len(pages) == MAX_PAGES:
                raise OutcomeUnknown(f"the listing had not ended after {MAX_PAGES:,} pages")
            pages.append(await self._page(kind, len(pages) + 1))
        pages += [await self._page(kind, number) for number in range(len(pages) - 1, 0, -1)]
        return [droplet for page in pages for droplet in page.droplets]

    async def _page(self, kind: str, number: int) -> _Listing:
        params = {"type": kind, "page": number, "per_page": self._options.page_size}
        return self._decoded(await self.request("GET", "/v2/droplets", params=params), _Listing)


def _id_or_slug(text: str) -> int | str:
    return text if (number := whole_number(text)) is None else number


def _path(machine_id: str) -> str:
    # Anything else could name another route: "?tag_name=x" would destroy by tag.
    if whole_number(machine_id) is None:
        raise NotFound(f"{machine_id!r} is not a droplet's id")
    return f"/v2/droplets/{machine_id}"
