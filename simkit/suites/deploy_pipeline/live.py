"""Machines behind an adapter. What runs on them, SSH included, stays simulated."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

from simkit.certify.suites import Staging
from simkit.certify.suites.bridge import AdapterBridge
from simkit.certify.suites.view import Calls, Observed, View, every_page
from simkit.fakes.inventory import Resource
from simkit.fakes.machines.rental import TROUBLES, Rental
from simkit.fakes.world import World
from simkit.faults.backend import Choose
from simkit.faults.kinds import Fault
from simkit.ports import MachinePort, NotFound, Page, Rejected
from simkit.ports.machines import Machine, MachineSpec


class _SeenRental(Rental):
    """Its life as far as reads have shown it. `trouble` is staged in front of the service."""

    up_s = math.inf  # When a read first showed it active, with a public address.

    @property
    def addressed_s(self) -> float:
        return math.inf if self.trouble in ("failed", "stuck", "no-address") else self.up_s

    def status(self, at_s: float) -> Literal["booting", "active", "off", "failed"]:
        return "active" if at_s >= self.up_s else "booting"

    def disguised(self, machine: Machine) -> Machine:
        """With an address that no real host has, and that no other machine had before."""
        has_address = machine.public_ip is not None and self.trouble != "no-address"
        machine = replace(machine, public_ip=self.public_ip if has_address else None)
        if machine.status == "active" and self.trouble in ("failed", "stuck"):
            status: Any = "failed" if self.trouble == "failed" else "booting"
            return replace(machine, status=status, public_ip=None)
        return machine


class ObservedMachines(Observed, View[Machine]):
    port_name = "machines"
    server_faults = frozenset({Fault.BOOT_FAILURE, Fault.SERVER_DELETE})

    def __init__(self, bridge: AdapterBridge, world: World) -> None:
        View.__init__(self, bridge)
        self.bridge = bridge
        vendor = bridge.capabilities(world)
        self.capabilities = replace(
            vendor, max_name_length=vendor.max_name_length - len(bridge.scope)
        )
        self.rentals: dict[str, _SeenRental] = {}
        self.next_trouble: str | None = None
        self._model = world.model.machines
        self._resource = bridge.context.config.resource

    def live(self) -> tuple[Machine, ...]:
        machines = super().live()
        alive = {machine.id for machine in machines}
        for key, rental in self.rentals.items():
            rental.destroyed_s = (
                math.inf if key in alive else min(rental.destroyed_s, self.bridge.now_s)
            )
        return machines

    def as_resource(self, item: Machine, price: float, at_s: float, by: str | None) -> Resource:
        return replace(self.rentals[item.id].as_resource(item), usd_per_hour=price, created_by=by)

    def create(self, spec: MachineSpec) -> Machine:
        sent = replace(
            spec,
            name=self.bridge.scope + spec.name,
            image=self._resource.image or spec.image,
            region=self._resource.region,
            ssh_keys=self._resource.options.get("ssh_keys", ()),
            # A real machine would run the script, and pull an image that is only an example.
            user_data="",
            # A run's random numbers are seeded, and the cloud remembers the keys of earlier runs.
            idempotency_key=spec.idempotency_key and self.bridge.scope + spec.idempotency_key,
        )
        created = self.bridge.call("create", sent)
        self._rental(created).trouble, self.next_trouble = self.next_trouble, None
        return self.wrote(self._shown(created))

    def get(self, machine_id: str) -> Machine:
        try:
            return self._shown(self.bridge.call("get", machine_id))
        except NotFound:
            if any(m.id == machine_id for m in self.known()) and self.is_settled(machine_id):
                self.bridge.note_service_error(
                    f"machine {machine_id} has gone, and nobody destroyed it"
                )
            raise

    def list(self, cursor: str | None = None) -> Page[Machine]:
        page = self.bridge.call("list", cursor)
        return Page(tuple(self._own(page.items)), page.next_cursor)

    def destroy(self, machine_id: str) -> None:
        self.bridge.call("destroy", machine_id)
        self.removed(machine_id)
        self.rentals[machine_id].destroyed_s = self.bridge.now_s

    def apply_server_fault(
        self, fault: Fault, choose: Choose, target: str | None
    ) -> tuple[str, object] | None:
        if fault is Fault.BOOT_FAILURE:
            self.next_trouble = target or [*TROUBLES][choose(len(TROUBLES))]
            return f"the next machine {TROUBLES[self.next_trouble]}", None
        for machine in reversed(self.live()):
            with contextlib.suppress(Rejected):
                self.destroy(machine.id)
                return f"{machine.id} is destroyed by someone else", machine.id
        return None

    def leftovers(self) -> Calls:
        return [("destroy", (machine.id,), {}) for machine in self.known()]

    def key(self, item: Machine) -> str:
        return item.id

    def listing(self) -> Iterable[Machine]:
        return self._own(every_page(self.bridge))

    def read(self, item: Machine, listed: Machine | None) -> Machine | None:
        seen = self.bridge.observe("get", item.id)
        return None if seen is None else self._shown(seen)

    def _own(self, machines: Iterable[Machine]) -> Iterator[Machine]:
        return (self._shown(m) for m in machines if m.name.startswith(self.bridge.scope))

    def _rental(self, machine: Machine) -> _SeenRental:
        if machine.id not in self.rentals:
            spec = MachineSpec(machine.name.removeprefix(self.bridge.scope), machine.size, "")
            rental = _SeenRental(self._model, len(self.rentals) + 1, spec, 0, self.bridge.now_s, 0)
            rental.id = machine.id
            self.rentals[machine.id] = rental
        return self.rentals[machine.id]

    def _shown(self, machine: Machine) -> Machine:
        rental = self._rental(machine)
        shown = replace(
            rental.disguised(machine), name=machine.name.removeprefix(self.bridge.scope)
        )
        if machine.status == "active" and machine.public_ip:
            rental.up_s = min(rental.up_s, self.bridge.now_s)
        elif machine.status in ("failed", "off"):
            self.bridge.note_service_error(
                f"the service reports machine {machine.id} as {machine.status}"
            )
        elif rental.up_s == rental.destroyed_s == math.inf:
            self.bridge.await_boot(f"machine {machine.id}", rental.created_s)
        return shown


STAGINGS = [Staging(MachinePort, ("deploy-pipeline",), ObservedMachines, creates=2, at_once=2)]
