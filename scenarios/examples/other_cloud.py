"""Another cloud's routes on the machines port, and a subject whose daemon uses them.

simkit check --subject scenarios/examples/other_cloud.py:Scaler
"""

from typing import Any

import msgspec

from simkit.ports import Machine, MachinePort, MachineSpec
from simkit.subjects import AutoscalerSubject
from simkit.wire import Request, Vendor, route

STATES = {"booting": "pending", "active": "running", "off": "stopped", "failed": "error"}


class Launch(msgspec.Struct):
    label: str
    flavor: str


def instance(machine: Machine) -> dict[str, Any]:
    return {"id": machine.id, "label": machine.name, "state": STATES[machine.status]}


class OtherCloud(Vendor):
    name = "other-cloud"
    urls = ("https://api.cloud.example/v1",)

    @route("POST", "/instances")
    async def launch(self, request: Request) -> dict[str, Any]:
        order = request.json(Launch)
        spec = MachineSpec(order.label, order.flavor, image="default")
        return instance(await self.port(MachinePort).create(spec))

    @route("GET", "/instances")
    async def instances(self, request: Request) -> dict[str, Any]:
        page = await self.port(MachinePort).list(request.query.get("after") or None)
        return {"data": [instance(machine) for machine in page.items], "next": page.next_cursor}

    @route("DELETE", "/instances/{instance_id}")
    async def terminate(self, request: Request, instance_id: str) -> None:
        await self.port(MachinePort).destroy(instance_id)


class Scaler(AutoscalerSubject):
    main = "other_cloud_cron"
    arguments = ("--max", "2")
    vendor = OtherCloud
    max_machines = 2
    period_s = 300

    def set_demand(self, machines: int) -> None:
        (self.sim.dir / "wanted.txt").write_text(str(machines))
