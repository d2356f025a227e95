"""Machines as Vast.ai's instances, each rented on demand from the cheapest verified offer."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any

import httpx
import msgspec

from simkit.adapters.base import SHOWN_CHARACTERS, AdapterSettings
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
    Unauthorized,
)
from simkit.ports.machines import MachineStatus

_SIZE = re.compile(r"([1-9][0-9]{0,2})x_(\w+)")
_SEARCH = "/api/v0/bundles/"
_MOST_OFFERS = 256
_LONGEST_GAP_S = 4.5  # Between two accepts. A 429 says neither which limit it is, nor how long.


class _Options(Bounds, frozen=True):
    disk_gb: Annotated[float, msgspec.Meta(gt=0, le=1e6)] = 32.0
    max_usd_per_hour: Annotated[float, msgspec.Meta(gt=0)] | None = None
    page_size: Annotated[int, msgspec.Meta(ge=1, le=25)] = 25


class VastAdapter(HttpAdapter):
    """A size is like "2x_RTX_4090", and a region is a host's place, like "Quebec, CA"."""

    name = "vast"
    ports = (MachinePort,)
    features = frozenset({"power"})
    simulated_by = "vast"
    ownership = "name-prefix"
    max_name_length = 1024
    token_variable = "VAST_API_KEY"
    default_url = "https://console.vast.ai"
    reads_by_post = (_SEARCH,)
    price_option = "max_usd_per_hour"
    ignores = frozenset({"ssh_keys"})

    def __init__(self, settings: AdapterSettings | None = None) -> None:
        super().__init__(settings)
        self._options = read_options(self.name, self.settings, _Options)
        self.visibility_delay_s = self._options.visibility_delay_s

    @property
    def capabilities(self) -> MachineCapabilities:
        bounds = (self.visibility_delay_s, self._options.late_apply_s)
        return MachineCapabilities(*bounds, self.max_name_length, tags=False)

    async def create(self, spec: MachineSpec) -> Machine:
        """The instance gets all of the account's SSH keys. User data is its `onstart` script."""
        if spec.tags:
            raise InvalidRequest("an instance has no tags")
        if spec.user_data.startswith("#cloud-config"):
            raise InvalidRequest("an instance runs user data as a shell script, with no cloud-init")
        offer_id, region = await self._cheapest_offer(spec)
        body = {
            "image": spec.image,
            "label": spec.name,
            "disk": self._options.disk_gb,
            "runtype": "ssh_direct",
            "cancel_unavail": True,  # Or an offer that has gone would leave a stopped instance.
            **({"onstart": spec.user_data} if spec.user_data else {}),
        }
        response = await self.request("PUT", f"/api/v0/asks/{offer_id}/", json=body)
        # The instance exists if it has a number, even when `success` is false.
        made = self.parsed(response, lambda reply: int(reply["new_contract"]))
        return Machine(str(made), spec.name, spec.size, region, "booting")

    async def get(self, machine_id: str) -> Machine:
        response = await self.request("GET", _path(machine_id))
        found = self.parsed(
            response, lambda body: body["instances"] and _machine(body["instances"])
        )
        if not isinstance(found, Machine):
            raise NotFound(f"there is no instance {machine_id}")
        return found

    async def list(self, cursor: str | None = None) -> Page[Machine]:
        params = {"limit": self._options.page_size} | ({"after_token": cursor} if cursor else {})
        return self.parsed(await self.request("GET", "/api/v1/instances/", params=params), _page)

    async def power_off(self, machine_id: str) -> None:
        await self._change("PUT", machine_id, {"state": "stopped"})

    async def power_on(self, machine_id: str) -> None:
        """If its GPU is taken, Vast.ai may yet start it when that comes free."""
        await self._change("PUT", machine_id, {"state": "running"})

    async def destroy(self, machine_id: str) -> None:
        await self._change("DELETE", machine_id, None)

    def failure(self, response: httpx.Response, text: str) -> PortError:
        if response.status_code == 429 and "retry-after" not in response.headers:
            return RateLimited(text, _LONGEST_GAP_S)
        error = super().failure(response, text)
        if not isinstance(error, InvalidRequest | NotFound | Unauthorized):
            return error
        if "new_contract" in response.text:
            return OutcomeUnknown(text)
        if "no_such_ask" in response.text:
            return NoCapacity(text)
        is_quota = re.search(r"insufficient_credit|quota", response.text)
        return QuotaExceeded(text) if is_quota else error

    async def _cheapest_offer(self, spec: MachineSpec) -> tuple[int, str]:
        if not (size := _SIZE.fullmatch(spec.size)):
            raise InvalidRequest(f"{spec.size!r} is not a size, such as 1x_RTX_4090")
        options = self._options
        query: dict[str, Any] = {
            "gpu_name": {"eq": size[2].replace("_", " ")},
            "num_gpus": {"eq": int(size[1])},
            "disk_space": {"gte": options.disk_gb},
            "verified": {"eq": True},
            "rentable": {"eq": True},
            "rented": {"eq": False},
            "type": "ondemand",
            "allocated_storage": options.disk_gb,
            "order": [["dph_total", "asc"]],
            "limit": _MOST_OFFERS,
        }
        if options.max_usd_per_hour is not None:
            query["dph_total"] = {"lte": options.max_usd_per_hour}
        if spec.region:
            query["geolocation"] = {"in": [spec.region[-2:]]}  # A search knows only countries.

        def places(body: Mapping[str, Any]) -> dict[int, str]:
            return {int(offer["id"]): offer.get("geolocation") or "" for offer in body["offers"]}

        for offer_id, place in (await self.read_first("POST", _SEARCH, places, query)).items():
            if spec.region in (None, place):
                return offer_id, place
        raise NoCapacity(f"no {spec.size} is on offer in {spec.region or 'any place'}")

    async def _change(self, method: str, machine_id: str, body: object) -> None:
        response = await self.request(method, _path(machine_id), json=body)
        if not self.parsed(response, lambda reply: reply["success"]):
            said = self.redacted(f"instance {machine_id}: {response.text}")
            raise OutcomeUnknown(said[:SHOWN_CHARACTERS])


def _path(machine_id: str) -> str:
    # With no id, the same routes act on several instances.
    if whole_number(machine_id) is None:
        raise NotFound(f"{machine_id!r} is not an instance's id")
    return f"/api/v0/instances/{machine_id}/"


def _status(instance: Mapping[str, Any]) -> MachineStatus:
    actual = instance.get("actual_status")
    if actual == "running":
        return "active"
    if instance.get("intended_status") == "stopped":
        return "off"
    # A stopped one that waits for its GPU has exited too, and may yet run.
    is_waiting = instance.get("cur_state") == "stopped"
    return "failed" if actual in ("exited", "offline", "unknown") and not is_waiting else "booting"


def _machine(instance: Mapping[str, Any]) -> Machine:
    status = _status(instance)
    return Machine(
        str(instance["id"]),
        instance.get("label") or "",
        f"{instance['num_gpus']}x_{instance['gpu_name'].replace(' ', '_')}",
        instance.get("geolocation") or "",
        status,
        # The host has an address before the instance has anything behind it.
        instance.get("public_ipaddr") if status == "active" else None,
    )


def _page(body: Mapping[str, Any]) -> Page[Machine]:
    return Page(tuple(map(_machine, body["instances"])), body.get("next_token") or None)
