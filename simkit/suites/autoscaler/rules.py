"""The rules for a daemon that keeps machines for a demand. The fourth is `NoBillingLeak`."""

from collections.abc import Iterable

from simkit.fakes.inventory import Resource
from simkit.fakes.machines import FakeMachines
from simkit.invariants.inventory import (
    BillingAudit,
    Converges,
    ForeignUntouched,
    Surplus,
    WithinMax,
)
from simkit.kernel.history import Event
from simkit.ports.machines import Machine


class Fleet:
    """The daemon's machines, which are all those made after this, and what is asked of them."""

    def __init__(self, cloud: FakeMachines, most: int, least: int) -> None:
        self.cloud = cloud
        self.most = most
        self.demand = 0
        self.foreign = {machine.id: machine.name for machine in cloud.live()}
        # As the suite found them when the daemon's time was up.
        self.is_steady = True
        self.clues: list[str] = []
        self._least = least

    @property
    def wanted(self) -> int:
        return min(max(self.demand, self._least), self.most)

    def own(self) -> list[Machine]:
        return [machine for machine in self.cloud.live() if machine.id not in self.foreign]

    def ever_own(self) -> list[str]:
        return [machine_id for machine_id in self.cloud.rentals if machine_id not in self.foreign]

    def active(self) -> list[Machine]:
        return [machine for machine in self.own() if machine.status == "active"]

    def state(self) -> object:
        """It differs after any change, even one that was undone between two looks."""
        changes = sum(1 + len(rental.switched_s) for rental in self.cloud.rentals.values())
        return changes, [(machine.id, machine.status) for machine in self.own()]

    def is_right(self) -> bool:
        return len(self.own()) == len(self.active()) == self.wanted

    def why_unwanted(self, resource: Resource, audit: BillingAudit) -> str | None:
        machine: Machine = resource.value
        # In a fleet that is still changing, any one machine may be on its way in or out.
        if not self.is_steady:
            return None
        if machine.status != "active":
            return "it does no work, and is neither started nor destroyed"
        is_spare = machine in self.active()[self.wanted :]
        return Surplus(f"the demand calls for only {self.wanted}") if is_spare else None


def _listed(machines: Iterable[Machine]) -> str:
    return ", ".join(map(str, machines)) or "none"


class FleetWithinMax(WithinMax):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def on_effect(self, event: Event) -> None:
        fleet = self._fleet
        if event.data.operation == "machines.create" and len(own := fleet.own()) > fleet.most:
            self.fail(
                f"{len(own)} machines are billed, and the maximum is {fleet.most}: {_listed(own)}",
                usd_per_hour=sum(fleet.cloud.usd_per_hour(m.id) for m in own[fleet.most :]),
            )


class FleetLeavesForeign(ForeignUntouched):
    def __init__(self, fleet: Fleet) -> None:
        self._foreign = fleet.foreign

    def on_effect(self, event: Event) -> None:
        call = event.data
        if not (call.operation.startswith("machines.") and call.writes) or call.error:
            return
        # A vendor whose requests act on several machines at once names them all.
        targets = str(call.arguments.get("machine_id")).split(", ")
        if target := next((it for it in targets if it in self._foreign), None):
            verb = call.operation.removeprefix("machines.").replace("_", " ")
            name = self._foreign[target]
            self.fail(f"{event.actor} asked to {verb} {target} ({name}), which is someone else's")


class FleetConverges(Converges):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def on_billing(self, event: Event) -> None:
        fleet = self._fleet
        if not fleet.is_steady:
            problem = f"the fleet is still changing, after {len(fleet.ever_own())} machines in all"
        elif len(fleet.active()) < fleet.wanted:
            problem = f"the demand calls for {fleet.wanted}, and {len(fleet.active())} are working"
        else:
            return
        self.fail("\n".join([f"{problem}. Its machines: {_listed(fleet.own())}", *fleet.clues]))
