"""An adapter for a cloud that has machines only, and no tags.

simkit certify scenarios/examples/tiny_cloud.py:TinyCloud
"""

from typing import Any
from urllib.parse import quote

import httpx
from tiny_cloud_fake import FakeTinyCloud

from simkit.adapters import HttpAdapter
from simkit.ports import (
    InvalidRequest,
    Machine,
    MachineCapabilities,
    MachinePort,
    MachineSpec,
    NoCapacity,
    Page,
    PortError,
    QuotaExceeded,
)

STATUSES: dict[str, Any] = {"starting": "booting", "up": "active", "down": "off", "dead": "failed"}


def machine(box: dict[str, Any]) -> Machine:
    status = STATUSES[box["state"]]
    return Machine(box["id"], box["label"], box["plan"], box["site"], status, box["address"])


def page(body: dict[str, Any]) -> Page[Machine]:
    return Page(tuple(map(machine, body["boxes"])), body["next"])


def path_of(machine_id: str) -> str:
    return f"/boxes/{quote(machine_id, safe='')}"


class TinyCloud(HttpAdapter):
    name = "tiny-cloud"
    ports = (MachinePort,)
    features = frozenset({"power"})
    ownership = "name-prefix"
    capabilities = MachineCapabilities(visibility_delay_s=5, late_apply_s=30, tags=False)
    token_variable = "TINY_CLOUD_TOKEN"
    simulated_by = FakeTinyCloud

    async def create(self, spec: MachineSpec) -> Machine:
        if spec.tags:
            raise InvalidRequest("this cloud has no tags")
        order = {"label": spec.name, "plan": spec.size, "os": spec.image, "site": spec.region}
        order |= {"keys": ",".join(spec.ssh_keys), "script": spec.user_data}
        return self.parsed(await self.request("POST", "/boxes", json=order), machine)

    async def get(self, machine_id: str) -> Machine:
        return self.parsed(await self.request("GET", path_of(machine_id)), machine)

    async def list(self, cursor: str | None = None) -> Page[Machine]:
        return self.parsed(await self.request("GET", "/boxes", params={"after": cursor}), page)

    async def power_off(self, machine_id: str) -> None:
        await self.request("POST", f"{path_of(machine_id)}/stop")

    async def power_on(self, machine_id: str) -> None:
        await self.request("POST", f"{path_of(machine_id)}/start")

    async def destroy(self, machine_id: str) -> None:
        await self.request("DELETE", path_of(machine_id))

    def failure(self, response: httpx.Response, text: str) -> PortError:
        kind = {409: NoCapacity, 403: QuotaExceeded}.get(response.status_code)
        return kind(text) if kind else super().failure(response, text)
