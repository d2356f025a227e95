"""A world of fakes for clients outside the simulation. Its clock follows the real one."""

from __future__ import annotations

import datetime
import traceback
from collections.abc import Callable, Iterable, Sequence

from simkit.errors import InputError, suggestion
from simkit.fakes.model import Model
from simkit.fakes.registry import SERVED_PORTS
from simkit.fakes.services import Services
from simkit.faults.caller import Caller
from simkit.faults.injector import Injector
from simkit.faults.kinds import Injection, parse_fault
from simkit.faults.places import request_faults
from simkit.kernel.choices import UniformChoices
from simkit.kernel.objects import Kernel
from simkit.kernel.wallclock import Real
from simkit.wire.gaps import Gaps
from simkit.wire.gateway import Gateway
from simkit.wire.messages import Request
from simkit.wire.vendor import Vendor

KEPT_EVENTS = 50_000


class _Unrecorded(UniformChoices):
    """Real clients cannot be rescheduled, so a recording would only grow."""

    def choose(self, count: int) -> int:
        return self._decide(count)


class ServedWorld:
    def __init__(
        self,
        model: Model,
        vendors: Iterable[type[Vendor]],
        time_scale: float,
        seed: int,
        plan: Sequence[Injection] = (),
    ) -> None:
        self.time_scale = time_scale
        self.kernel = Kernel("/no-disk", _Unrecorded(seed), seed)
        self.injector = Injector(self.kernel, plan, model.bounds)
        self.services = Services(self.injector, model)
        self.gateway = Gateway(self.services, vendors, datetime.datetime.now(datetime.UTC))
        self.gateway.on_route_error = self._route_failed
        self.gateway.on_unsupported = lambda error: self.note_gaps(*error.gaps)
        self.gaps = Gaps()
        self.on_new_gap: Callable[[str], object] = lambda gap: None
        self.prints_tracebacks = True
        # It also gets the port that the request came from, or 0.
        self.caller_for: Callable[[Request, int], Caller] = lambda request, port: Caller("client")
        self.dropped_events = 0
        self._origin_s = Real.monotonic()
        for protocol in SERVED_PORTS.values():
            self.services.prepare(protocol)

    def catch_up(self) -> None:
        """Fire what has fallen due, and move the clock to the present."""
        clock = self.kernel.clock
        present_s = round((Real.monotonic() - self._origin_s) * self.time_scale, 6)
        if present_s > clock.now:
            clock.after(present_s - clock.now, bool)
        while round(clock.next_due_s(), 6) <= max(present_s, clock.now):
            clock.advance()
        self._forget()

    def note_gaps(self, *gaps: str) -> None:
        for gap in filter(self.gaps.add, gaps):
            self.on_new_gap(gap)

    def _route_failed(self, error: Exception) -> None:
        self.note_gaps(f"a route failed: {error!r}")
        if self.prints_tracebacks:
            traceback.print_exception(error)

    def real_wait_s(self) -> float:
        """Until the next timer, which may be for ever."""
        due_s = self._origin_s + self.kernel.clock.next_due_s() / self.time_scale
        return max(0.0, due_s - Real.monotonic())

    def skip(self, seconds: float) -> None:
        self._origin_s -= seconds / self.time_scale
        self.catch_up()

    def inject(self, fault: str, at: str, seconds: float | None, target: str | None) -> None:
        """As `Sim.inject`, but a fault that could never strike is an error."""
        if at:
            possible = {
                f"{link.name}.{method}": link.faults_at(method, frozenset({"connection"}))
                for link in self.services.links.values()
                for method in link.operations
            }
            if " " in at and at.partition(" ")[2].partition("/")[0] in self.gateway.names:
                possible[at] = request_faults(at, Caller.offers)
            if at not in possible:
                raise InputError(f"unknown operation {at!r}. {suggestion(at, possible)}")
            if parse_fault(fault) not in possible[at]:
                able = ", ".join(sorted(possible[at]))
                raise InputError(f"{fault} cannot strike {at} here. These can: {able}")
        self.services.inject(fault, at, seconds, target)

    def _forget(self) -> None:
        history = self.kernel.history
        if len(history) > 2 * KEPT_EVENTS:
            self.dropped_events += len(history) - KEPT_EVENTS
            del history[:-KEPT_EVENTS], self.injector.points[:-KEPT_EVENTS]
