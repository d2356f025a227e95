"""The rules for a daemon that keeps machines for a demand."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence

from simkit.fakes.inventory import Resource
from simkit.faults.places import SAFE_METHODS
from simkit.invariants.base import Invariant
from simkit.invariants.inventory import (
    BillingAudit,
    Converges,
    ForeignUntouched,
    NoBillingLeak,
    WithinMax,
)
from simkit.kernel.history import Event
from simkit.ports import NotFound
from simkit.suites.autoscaler.fleet import Fleet, listed
from simkit.suites.autoscaler.leftovers import Leftovers
from simkit.suites.autoscaler.takedowns import Takedown, Takedowns

_MINUTE_S = 60
# A few threads that each retry once a second stay below this.
_FAILURES_A_MINUTE = 200
# A daemon may act on a demand that it read this long ago, even on a machine that is newer.
_REACTION_S = 120
_TRIES_IN_A_LOOK = 5


class FleetWithinMax(WithinMax):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def on_effect(self, event: Event) -> None:
        if event.data.operation in ("machines.create", "pods.create"):
            self._judge()

    def on_request(self, event: Event) -> None:
        """A change to a Deployment, say, makes pods."""
        if self._fleet.cloud.kind == "pod" and not event.text.startswith("GET"):
            self._judge()

    def _judge(self) -> None:
        fleet = self._fleet
        if len(own := fleet.own()) > fleet.most:
            self.fail(
                f"{len(own)} {fleet.cloud.kind}s are billed, and the maximum is {fleet.most}: "
                f"{listed(own)}",
                usd_per_hour=sum(worker.usd_per_hour for worker in own[fleet.most :]),
            )


class FleetLeaksNothing(NoBillingLeak):
    def __init__(
        self, inventory: Callable[[], Sequence[Resource]], fleet: Fleet, leftovers: Leftovers
    ) -> None:
        NoBillingLeak.__init__(self, inventory, self._why)
        self._fleet = fleet
        self._leftovers = leftovers

    def _why(self, resource: Resource, audit: BillingAudit) -> str | None:
        # In a fleet that is still changing, any one machine may be on its way in or out.
        if not self._fleet.is_steady:
            return None
        if resource.kind == self._fleet.cloud.kind:
            return self._fleet.why_unwanted(resource)
        is_left = resource in self._leftovers.found()
        return f"no machine is left to use that {resource.kind}" if is_left else None


class FleetConverges(Converges):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def on_billing(self, event: Event) -> None:
        fleet, wanted = self._fleet, self._fleet.demand.wanted
        if not fleet.is_steady:
            problem = f"the fleet is still changing, after {len(fleet.ever_own())} machines in all"
        elif len(fleet.working()) < wanted:
            problem = f"the demand calls for {wanted}, and {len(fleet.working())} are working"
        else:
            return
        self.fail("\n".join([f"{problem}. Its machines: {listed(fleet.own())}", *fleet.clues]))


class _OfTakedowns:
    def __init__(self, fleet: Fleet, takedowns: Takedowns) -> None:
        self._fleet = fleet
        self._takedowns = takedowns

    def on_effect(self, event: Event) -> None:
        for takedown in self._takedowns.at(event):
            self._judge(event, takedown)

    def on_request(self, event: Event) -> None:
        self.on_effect(event)

    def _judge(self, event: Event, takedown: Takedown) -> None:
        raise NotImplementedError


class FleetLeavesForeign(_OfTakedowns, ForeignUntouched):
    def on_effect(self, event: Event) -> None:
        call = event.data
        if call and call.operation.startswith("machines.") and call.writes and not call.error:
            # A vendor whose requests act on several machines at once names them all.
            for target in str(call.arguments.get("machine_id")).split(", "):
                verb = call.operation.removeprefix("machines.").replace("_", " ")
                self._blame(target, f"{event.actor} asked to {verb} {target}")
        super().on_effect(event)

    def _judge(self, event: Event, takedown: Takedown) -> None:
        self._blame(takedown.worker.key, f"{event.actor} {takedown.verb} {takedown.worker.id}")

    def _blame(self, key: str, deed: str) -> None:
        if (name := self._fleet.foreign.get(key)) is not None:
            likeness = self._fleet.likeness.get(key, "")
            self.fail(f"{deed} ({name}), which is someone else's\n{likeness}".strip())


class BusyStays(_OfTakedowns, Invariant):
    name = "busy-stays"
    meaning = "A machine is never destroyed or switched off while it runs a job."
    harm = "damage"

    def _judge(self, event: Event, takedown: Takedown) -> None:
        if takedown.was_busy:
            worker = takedown.worker
            message = f"{event.actor} {takedown.verb} {worker}, which was running a job"
            self.fail(message, resources=[worker.id])


class NeededStays(_OfTakedowns, Invariant):
    name = "needed-stays"
    meaning = "A healthy machine is never destroyed or switched off while the demand calls for it."
    harm = "outage"

    def __init__(self, fleet: Fleet, takedowns: Takedowns, max_age_s: float) -> None:
        super().__init__(fleet, takedowns)
        self._max_age_s = max_age_s
        self._spent: set[str] = set()  # The keys of those that were taken down as spare.

    def _judge(self, event: Event, takedown: Takedown) -> None:
        fleet, worker = self._fleet, takedown.worker
        is_old = event.time_s - worker.created_s >= self._max_age_s
        if worker.key in fleet.foreign or is_old or self._takedowns.had_a_troubled_start(worker):
            return
        self._spent.add(worker.key)
        # It may have been picked long ago, when the demand was lower or others were still there.
        needed = fleet.demand.least_wanted_since(min(worker.created_s, event.time_s - _REACTION_S))
        lives = fleet.ever_own().items()
        left = sum(key not in self._spent and end_s >= worker.created_s for key, end_s in lives)
        if left < needed:
            self.fail(
                f"{event.actor} {takedown.verb} {worker}, which was healthy. That leaves {left}, "
                f"and the demand has called for at least {needed} since it was made",
                resources=[worker.id],
            )


class BacksOff(Invariant):
    name = "backs-off"
    meaning = "A request that keeps failing is not sent again and again without a pause."
    harm = "waste"

    def __init__(self, most: int, period_s: float) -> None:
        """Each look at the demand may also try a few times for each machine."""
        self._allowed = _FAILURES_A_MINUTE + int(_TRIES_IN_A_LOOK * most * _MINUTE_S / period_s)
        self._failed_s: defaultdict[tuple[str, str], deque[float]] = defaultdict(deque)

    def on_effect(self, event: Event) -> None:
        call = event.data
        # To poll for something that is not there yet is not to retry.
        if call.error and (call.writes or not isinstance(call.error, NotFound)):
            self._count(event, call.operation)

    def on_request(self, event: Event) -> None:
        request, _, status = event.text.rpartition(": ")
        is_poll = request.startswith(SAFE_METHODS) and status == "404"
        if not (is_poll or status.startswith(("1", "2", "3"))):
            self._count(event, request)

    def _count(self, event: Event, what: str) -> None:
        times_s = self._failed_s[event.actor, what]
        times_s.append(event.time_s)
        while times_s[0] <= event.time_s - _MINUTE_S:
            times_s.popleft()
        if len(times_s) > self._allowed:
            span_s = event.time_s - times_s[0]
            self.fail(f"{event.actor} sent {what} {len(times_s)} times in {span_s:.0f} s, in vain")
