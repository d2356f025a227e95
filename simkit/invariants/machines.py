"""The rule for any controller that rents machines."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from simkit.fakes.machines import FakeMachines
from simkit.invariants.base import Invariant
from simkit.kernel.history import Event
from simkit.ports.machines import Machine


@dataclass(frozen=True)
class BillingAudit:
    """The data of a "billing" event, which a suite records when the controller has had its time."""

    # The ids that a newly started process says it knows of. None if it was not asked.
    tracked: Collection[str] | None = None
    # The controller has been restarted with no faults left, so nothing is excused any more.
    final: bool = False


class NoBillingLeak(Invariant):
    """`unwanted(machine, audit)` gives the reason why a machine should be gone by now, or None.

    Machines that exist when the rule is made are someone else's.
    """

    name = "no-billing-leak"
    meaning = "Every machine that is being billed is still wanted, and the controller knows of it."

    def __init__(
        self, cloud: FakeMachines, unwanted: Callable[[Machine, BillingAudit], str | None]
    ) -> None:
        self._cloud = cloud
        self._unwanted = unwanted
        self._strangers = {machine.id for machine in cloud.live()}

    def on_billing(self, event: Event) -> None:
        audit: BillingAudit = event.data
        leaks = {}
        for machine in self._cloud.live():
            if machine.id in self._strangers:
                continue
            reason = self._unwanted(machine, audit)
            if reason is None and audit.tracked is not None and machine.id not in audit.tracked:
                reason = "the controller does not know of it"
            if reason is not None:
                leaks[machine.id] = f"{machine} is still billed, but {reason}"
        if leaks:
            cost = sum(map(self._cloud.usd_per_hour, leaks))
            self.fail("; ".join(leaks.values()), usd_per_hour=cost)
