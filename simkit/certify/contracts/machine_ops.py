"""The machines that the contract makes, and what it expects of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from simkit.certify.context import ClauseContext, expect, expect_equal
from simkit.certify.contracts.by_id import ResourceOps
from simkit.certify.errors import Inconclusive
from simkit.certify.tracker import TrackedResource
from simkit.fakes.machines.cloud import FakeMachines
from simkit.ports import Machine, MachinePort, MachineSpec

STATUSES = ("booting", "active", "off", "failed")
# The same two in every run, since a cloud may keep a tag after its last machine has gone.
TAGS = ("simkit", "simkit:certify")


class MachineOps(ResourceOps):
    removal = "destroy"
    removals = frozenset({removal})
    read_back = ("name", "size", "region")

    def made_by(self, method: str, arguments: Mapping[str, Any]) -> TrackedResource | None:
        return TrackedResource(arguments["spec"].name) if method == "create" else None

    def changed_by(self, method: str, arguments: Mapping[str, Any]) -> TrackedResource | None:
        return TrackedResource(id=arguments["machine_id"])

    def resource(self, item: Machine) -> TrackedResource:
        return TrackedResource(item.name, item.id)

    async def remove(self, port: MachinePort, resource: TrackedResource) -> None:
        await port.destroy(resource.id)

    def wanted(self, context: ClauseContext, name: str, size: str | None = None) -> MachineSpec:
        given = context.config.resource
        keys, tags = given.options.get("ssh_keys", ()), TAGS * context.port.capabilities.tags
        return MachineSpec(
            name, size or given.size or "", given.image or "", given.region, keys, tags[:1]
        )

    def expect_as_wanted(self, item: Machine, wanted: MachineSpec) -> None:
        expect_equal(item.name, wanted.name, "the name")
        expect_equal(item.size, wanted.size, "the size")
        expect(item.status in STATUSES, f"the status is {item.status!r}, not one of {STATUSES}")
        # A region may be asked for by a prefix that stands for several sites.
        in_region = item.region and item.region.startswith(wanted.region or "")
        expect(in_region, f"the region: expected {wanted.region or 'one'}, got {item.region!r}")

    def facts(self, item: Machine) -> object:
        status = "on" if item.status in ("booting", "active") else item.status
        return item.name, item.size, status

    def unname(self, context: ClauseContext, truth_id: str) -> None:
        def unname(cloud: FakeMachines) -> None:
            cloud.rentals[truth_id].spec = replace(cloud.rentals[truth_id].spec, name="")

        context.stage.on(MachinePort, unname)

    def end(self, context: ClauseContext, truth_id: str) -> None:
        # A cloud may lock a machine while it boots.
        context.pace.skip(context.stage.model.machines.boot_s)
        super().end(context, truth_id)


MACHINES = MachineOps()


async def reaches(
    context: ClauseContext, machine: Machine, status: str, *, address: bool = False
) -> Machine:
    if context.is_staged:
        context.pace.skip(context.stage.model.machines.boot_s)
    async for attempt in context.until_ready():
        with attempt:
            machine = await context.port.get(machine.id)
            if machine.status == "failed" and not context.is_staged:
                raise Inconclusive(f"the cloud could not boot {machine}")
            expect_equal(machine.status, status, "the status at deadlines.ready_s")
            expect(machine.public_ip or not address, "no public address by deadlines.ready_s")
    return machine
