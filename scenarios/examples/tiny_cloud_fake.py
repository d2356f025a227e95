"""The API of the cloud in tiny_cloud.py, over simkit's fake machines."""

from typing import Any

import msgspec

from simkit.ports import Machine, MachinePort, MachineSpec
from simkit.wire import Request, Vendor, route

STATES = {"booting": "starting", "active": "up", "off": "down", "failed": "dead"}


class Order(msgspec.Struct):
    label: str
    plan: str
    os: str
    site: str | None = None
    keys: str = ""
    script: str = ""


def box(machine: Machine) -> dict[str, Any]:
    names = {"id": machine.id, "label": machine.name, "plan": machine.size, "site": machine.region}
    return names | {"state": STATES[machine.status], "address": machine.public_ip}


class FakeTinyCloud(Vendor):
    name = "tiny-cloud"

    @route("POST", "/boxes")
    async def order(self, request: Request) -> dict[str, Any]:
        order = request.json(Order)
        keys = tuple(filter(None, order.keys.split(",")))
        spec = MachineSpec(order.label, order.plan, order.os, order.site, keys, (), order.script)
        return box(await self.port(MachinePort).create(spec))

    @route("GET", "/boxes")
    async def boxes(self, request: Request) -> dict[str, Any]:
        page = await self.port(MachinePort).list(request.query.get("after") or None)
        return {"boxes": [box(machine) for machine in page.items], "next": page.next_cursor}

    @route("GET", "/boxes/{box_id}")
    async def one_box(self, request: Request, box_id: str) -> dict[str, Any]:
        return box(await self.port(MachinePort).get(box_id))

    @route("POST", "/boxes/{box_id}/stop")
    async def stop(self, request: Request, box_id: str) -> None:
        await self.port(MachinePort).power_off(box_id)

    @route("POST", "/boxes/{box_id}/start")
    async def start(self, request: Request, box_id: str) -> None:
        await self.port(MachinePort).power_on(box_id)

    @route("DELETE", "/boxes/{box_id}")
    async def cancel(self, request: Request, box_id: str) -> None:
        await self.port(MachinePort).destroy(box_id)
