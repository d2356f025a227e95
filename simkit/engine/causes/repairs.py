"""Lets a run go on past a broken rule, to see whether the program clears up by itself."""

from dataclasses import dataclass

from simkit.engine.sim import Sim
from simkit.fakes.inventory import usd_per_hour
from simkit.kernel.history import KERNEL_RULES, Event, Violation

_CENT = 0.005


@dataclass(frozen=True)
class Repair:
    after_s: float
    usd: float  # What the excess cost until then.


class RepairWatch:
    """The excess is gone once the bill's rate is back by as much, and no rule finds more."""

    def __init__(self) -> None:
        self.repair: Repair | None = None
        self._broken_s: float | None = None
        self._fair_rate = self._excess_rate = self._seen_s = self._usd = 0.0
        self._request = ""
        self._has_written = self._is_lasting = False

    def attach(self, sim: Sim) -> None:
        self._sim, kernel = sim, sim._kernel
        self._end = kernel.fail
        kernel.fail = self._on_violation  # type: ignore[method-assign]
        kernel.listeners[""].append(self._on_event)

    def _rate(self) -> float:
        return usd_per_hour(self._sim._services.inventory.resources())

    def _on_violation(self, violation: Violation) -> None:
        history = self._sim.history
        is_at_a_call = bool(history) and history[-1].kind in ("effect", "request")
        if violation.usd_per_hour and is_at_a_call and violation.invariant not in KERNEL_RULES:
            if self.repair is None:
                if self._broken_s is None:
                    self._broken_s = self._seen_s = self._sim.now
                    self._fair_rate = self._rate() - violation.usd_per_hour
                self._charge()
            return
        # An audit that still finds something billed outweighs whatever was removed.
        if violation.usd_per_hour:
            self.repair = None
        self._end(violation)

    def _charge(self) -> None:
        self._usd += self._excess_rate * (self._sim.now - self._seen_s) / 3600
        self._excess_rate, self._seen_s = max(self._rate() - self._fair_rate, 0), self._sim.now

    def _on_event(self, event: Event) -> None:
        if event.kind == "begin" and event.data.action != "list":
            # To be asked to take everything down is no repair.
            if self._broken_s is None:
                self._request = event.data.action
            self._is_lasting |= event.data.action != self._request
        if self._broken_s is None or self._is_lasting or self.repair is not None:
            return
        self._has_written |= event.kind == "request" or (
            event.kind == "effect" and event.data.writes and event.data.result is None
        )
        self._charge()
        if self._has_written and self._excess_rate < _CENT:
            self.repair = Repair(round(event.time_s - self._broken_s, 3), round(self._usd, 4))
