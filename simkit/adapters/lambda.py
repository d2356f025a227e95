"""Machines as Lambda Cloud's instances."""

from __future__ import annotations

import builtins
import re
from collections.abc import Mapping
from typing import Any

import httpx

from simkit.adapters.base import AdapterSettings
from simkit.adapters.http import HttpAdapter
from simkit.adapters.options import Bounds, read_options
from simkit.adapters.tags import joined_tag, split_tag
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
)
from simkit.ports.machines import MachineStatus

_STATUSES: dict[str, MachineStatus] = {"booting": "booting", "active": "active"}
_ENDED = ("terminating", "terminated")
_ID = re.compile(r"[0-9a-f]{32}")
_LAUNCH = "/instance-operations/launch"
_LAUNCH_GAP_S = 12.0
_BY_CODE: dict[str, type[PortError]] = {
    "instance-operations/launch/insufficient-capacity": NoCapacity,
    "global/quota-exceeded": QuotaExceeded,
}


class LambdaAdapter(HttpAdapter):
    """An image is an id or a family. A spec names exactly one SSH key, by its name."""

    name = "lambda"
    ports = (MachinePort,)
    simulated_by = "lambda"
    ownership = "name-prefix"
    max_name_length = 64
    token_variable = "LAMBDA_API_KEY"
    default_url = "https://cloud.lambda.ai/api/v1"

    def __init__(self, settings: AdapterSettings | None = None) -> None:
        super().__init__(settings)
        self._bounds = read_options(self.name, self.settings, Bounds)
        self.visibility_delay_s = self._bounds.visibility_delay_s

    @property
    def capabilities(self) -> MachineCapabilities:
        bounds = (self.visibility_delay_s, self._bounds.late_apply_s)
        return MachineCapabilities(*bounds, self.max_name_length)

    async def create(self, spec: MachineSpec) -> Machine:
        if len(spec.ssh_keys) != 1:
            raise InvalidRequest("Lambda needs the name of exactly one of the account's SSH keys")
        region = spec.region or await self._region_with(spec.size)
        is_id = _ID.fullmatch(spec.image.replace("-", ""))
        body = {
            "name": spec.name,
            "instance_type_name": spec.size,
            "region_name": region,
            "image": {"id" if is_id else "family": spec.image},
            "ssh_key_names": spec.ssh_keys,
            "tags": [{"key": key, "value": value} for key, value in map(split_tag, spec.tags)],
            **({"user_data": spec.user_data} if spec.user_data else {}),
        }
        made = self.parsed(await self.request("POST", _LAUNCH, json=body), _launched_id)
        return Machine(made, spec.name, spec.size, region, "booting", tags=spec.tags)

    async def get(self, machine_id: str) -> Machine:
        response = await self.request("GET", f"/instances/{_checked(machine_id)}")
        if not (found := self.parsed(response, lambda body: _live([body["data"]]))):
            raise NotFound(f"instance {machine_id} has ended")
        return found[0]

    async def list(self, cursor: str | None = None) -> Page[Machine]:
        if cursor is not None:
            raise InvalidRequest(f"{cursor!r} is not a cursor from this listing")
        response = await self.request("GET", "/instances")
        return Page(self.parsed(response, lambda body: _live(body["data"])))

    async def power_off(self, machine_id: str) -> None:
        raise InvalidRequest("Lambda cannot stop an instance")

    async def power_on(self, machine_id: str) -> None:
        raise InvalidRequest("Lambda cannot stop an instance, and so has none to start")

    async def destroy(self, machine_id: str) -> None:
        body = {"instance_ids": [_checked(machine_id)]}
        response = await self.request("POST", "/instance-operations/terminate", json=body)
        # The reply may leave one out, whether it had ended already or goes on running.
        if machine_id not in self.parsed(response, _terminated_ids):
            await self.get(machine_id)
            raise OutcomeUnknown(f"Lambda did not say that it has terminated {machine_id}")

    def failure(self, response: httpx.Response, text: str) -> PortError:
        is_launch = response.request.url.path.endswith(_LAUNCH)
        if response.status_code == 429 and is_launch and "retry-after" not in response.headers:
            return RateLimited(text, _LAUNCH_GAP_S)
        error = super().failure(response, text)
        if is_launch and isinstance(error, NotFound):
            return InvalidRequest(text)  # Its key or its image.
        kinds = (kind for code, kind in _BY_CODE.items() if code in response.text)
        return next(kinds, InvalidRequest)(text) if isinstance(error, InvalidRequest) else error

    async def _region_with(self, size: str) -> str:
        def regions(body: Mapping[str, Any]) -> builtins.list[str] | None:
            entry = body["data"].get(size)
            return entry and [region["name"] for region in entry["regions_with_capacity_available"]]

        if (names := await self.read_first("GET", "/instance-types", regions)) is None:
            raise InvalidRequest(f"Lambda has no instance type {size!r}")
        if not names:
            raise NoCapacity(f"no region has a {size} to spare")
        return names[0]


def _checked(machine_id: str) -> str:
    if not _ID.fullmatch(machine_id):
        raise NotFound(f"{machine_id!r} is not an instance's id")
    return machine_id


def _launched_id(body: Mapping[str, Any]) -> str:
    (made,) = body["data"]["instance_ids"]
    return str(made)


def _terminated_ids(body: Mapping[str, Any]) -> list[str]:
    return [instance["id"] for instance in body["data"]["terminated_instances"]]


def _live(instances: list[Mapping[str, Any]]) -> tuple[Machine, ...]:
    return tuple(
        Machine(
            instance["id"],
            instance.get("name") or "",
            instance["instance_type"]["name"],
            instance["region"]["name"],
            _STATUSES.get(instance["status"], "failed"),
            instance.get("ip"),
            instance.get("private_ip"),
            tuple(joined_tag(tag["key"], tag["value"]) for tag in instance.get("tags") or ()),
        )
        for instance in instances
        if instance["status"] not in _ENDED
    )
