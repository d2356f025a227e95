"""Carries out one run's fault plan, and notes every point where a fault could have struck."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from simkit.errors import InputError
from simkit.faults.caller import OF_A_PROCESS, Caller, SimulatedCaller
from simkit.faults.credentials import Credentials
from simkit.faults.kinds import (
    Bounds,
    Fault,
    FiredFault,
    Injection,
    Point,
    parse_fault,
    possible_faults,
)
from simkit.kernel import sources
from simkit.kernel.disk import disk_of
from simkit.kernel.objects import Kernel, SimThread

# Makes the error for a call inside a fault's window, from the seconds that are left of it.
WindowError = Callable[[float], Exception]


@dataclass(eq=False)
class Refusal:
    """One operation's outage."""

    error: Callable[[], Exception]
    until_s: float
    left: int  # How many more calls it may turn down.
    latest_s: float  # When it last did.


@dataclass
class _Recurrence:
    injection: Injection
    left: int
    after_s: float = 0.0  # When the last strike has run its course.
    has_spared: bool = False  # Whether a call has gone through since then.


class Injector:
    def __init__(self, kernel: Kernel, plan: Sequence[Injection], bounds: Bounds) -> None:
        self.kernel = kernel
        self.bounds = bounds
        self.points: list[Point] = []
        self.asked_for: Sequence[Fault] = ()  # By the scenario.
        self.fired: list[Injection] = []
        # How often each fault aimed by hand has struck each operation.
        self.aimed_strikes: defaultdict[tuple[Fault, str], int] = defaultdict(int)
        # By service: the faults that last a while, with when each ends.
        self.windows: dict[str, dict[Fault, tuple[float, WindowError]]] = {}
        self.credentials = Credentials(kernel)
        self.calm = False
        self.has_struck = False
        self._plan = {fault.place: fault for fault in plan}
        self._armed: dict[str, Injection] = {}
        self._counts: defaultdict[str, int] = defaultdict(int)
        self._wrong_listings = 0
        self._refusals: dict[tuple[str, str], Refusal] = {}  # By service and operation.
        self._recurring: dict[str, _Recurrence] = {}  # By operation.
        kernel.on_disk_point = self._at_disk
        faults = [parse_fault(planned.fault) for planned in plan]
        disk_of(kernel).may_lose_power = Fault.POWER_FAILURE in faults
        kernel.offers_sigterm |= Fault.SIGTERM in faults

    @property
    def armed(self) -> list[Injection]:
        """The faults aimed by hand that have yet to meet their call."""
        return list(self._armed.values())

    @property
    def refusals(self) -> list[Refusal]:
        """The outages of single operations that are under way. `begin_calm` cuts them short."""
        now_s = self.kernel.clock.now
        under_way = [it for it in self._refusals.values() if it.left and now_s < it.until_s]
        return [] if self.calm else under_way

    def refuse(
        self, service: str, operation: str, seconds: float, error: Callable[[], Exception]
    ) -> None:
        now_s = self.kernel.clock.now
        refusal = Refusal(error, now_s + seconds, self.bounds.refusals, now_s)
        self._refusals[service, operation] = refusal

    def begin_step(self, step: int) -> None:
        if step > self.kernel.choices.step:
            self.kernel.choices.begin_step(step)
            self._counts.clear()
            self._armed.clear()

    def begin_calm(self) -> None:
        self.calm = True
        self.kernel.choices.be_fair()

    def arm(self, fault: Fault, operation: str, seconds: float) -> None:
        """Aim a fault at the next call of `operation` in this step."""
        self._armed[operation] = Injection(fault, -1, operation, 0, seconds)
        disk_of(self.kernel).may_lose_power |= fault is Fault.POWER_FAILURE
        self.kernel.offers_sigterm |= fault is Fault.SIGTERM

    def reach(self, operation: str, possible: frozenset[Fault]) -> Injection | None:
        """Note the next point of `operation`, and return the fault that strikes there."""
        if self.calm:
            return None
        self.points.append(point := self.next_point(operation, possible))
        return self.planned_for(point)

    def next_point(self, operation: str, possible: frozenset[Fault]) -> Point:
        self._counts[operation] += 1
        return Point(self.kernel.choices.step, operation, self._counts[operation] - 1, possible)

    def planned_for(self, point: Point) -> Injection | None:
        armed = self._armed.get(point.operation)
        if armed is not None and armed.fault in point.possible:
            return replace(self._armed.pop(point.operation), nth=point.nth)
        planned = self._plan.get(point.place)
        if planned is None and self._recurring:
            planned = self._recurrence_at(point.operation)
        if planned is None or planned.fault not in point.possible:
            return None
        spent = self._wrong_listings >= self.bounds.wrong_listings
        return None if spent and planned.fault.bound == "wrong_listings" else planned

    def _recurrence_at(self, operation: str) -> Injection | None:
        again = self._recurring.get(operation)
        if again is None or not again.left or self.kernel.clock.now < again.after_s:
            return None
        is_due, again.has_spared = again.has_spared, True
        return again.injection if is_due else None

    def choose(self, injection: Injection | None, count: int) -> int:
        """Which of its forms a fault takes."""
        return (self.kernel.choices.choose(count) + (injection.variant if injection else 0)) % count

    def record_fault(
        self, injection: Injection, actor: str, text: str, where: str = "", target: object = None
    ) -> None:
        """Record that a fault took effect."""
        self.has_struck = True
        again = self._recurring.get(injection.operation)
        if again is not None and again.injection is injection:
            again.left -= 1
        elif injection.step < 0:
            self.aimed_strikes[injection.fault, injection.operation] += 1
        else:
            self.fired.append(injection)
            if left := min(injection.recurrences, self.bounds.recurrences):
                again = self._recurring[injection.operation] = _Recurrence(injection, left)
        if again is not None:
            again.after_s, again.has_spared = self.kernel.clock.now + injection.seconds, False
        self._wrong_listings += injection.fault.bound == "wrong_listings"
        fired = FiredFault(injection.fault, injection.operation, target)
        self.kernel.record(actor, "fault", text, fired, where)

    def window_error(self, service: str, kinds: tuple[str, ...], operation: str = "") -> Any:
        """The error that an open window, such as an outage, gives a call of these `kinds`."""
        if service in self.windows and not self.calm:
            for fault, (until_s, error) in self.windows[service].items():
                if (left_s := until_s - self.kernel.clock.now) > 0 and fault.at.intersection(kinds):
                    return error(round(left_s, 6))
        if (refusal := self._refusals.get((service, operation))) and refusal in self.refusals:
            refusal.left, refusal.latest_s = refusal.left - 1, self.kernel.clock.now
            self.kernel.long_refusals += 1
            return refusal.error()
        return None

    def _at_disk(self, sim_thread: SimThread, operation: str, text: str) -> None:
        # The scenario's own set-up is not under test.
        if not sim_thread.process.faultable or self.calm:
            return
        kinds = (f"disk.{operation}",)
        if injection := self.reach(kinds[0], possible_faults(kinds, OF_A_PROCESS)):
            target = FaultTarget(self, SimulatedCaller(sim_thread), "disk", f"it {text}")
            target.injection = injection
            target.act(injection.fault.when)
            if target.error is not None:
                raise target.error
        if error := self.window_error("disk", kinds):
            raise error


class FaultTarget:
    """What a fault's function is given: a file operation, or in subclasses a call to a service."""

    injection: Injection | None = None
    error: Exception | None = None  # What the caller gets in place of an answer.

    def __init__(self, injector: Injector, caller: Caller, service: str, clause: str) -> None:
        self.injector = injector
        self.kernel = injector.kernel
        self.caller = caller
        self.service = service
        self.clause = clause  # Such as "it writes state.json".

    @property
    def seconds(self) -> float:
        """How long the fault lasts."""
        assert self.injection is not None
        return self.injection.seconds

    def record(self, text: str, *, actor: str | None = None, where: str | None = None) -> None:
        """Put the fault into the history. One that finds nothing to act on does not call this."""
        assert self.injection is not None
        where = self.caller.where if where is None else where
        self.injector.record_fault(self.injection, actor or self.caller.name, text, where)

    def open_window(self, error: WindowError) -> None:
        """For `seconds`, each call to this service that the fault is `at` gets the error."""
        assert self.injection is not None
        windows = self.injector.windows.setdefault(self.service, {})
        windows[self.injection.fault] = (self.kernel.clock.now + self.seconds, error)

    def act(self, moment: str) -> None:
        """Apply the planned fault, if this is its moment."""
        if self.injection is None or (fault := self.injection.fault).when != moment:
            return
        try:
            fault.action(self)
        except Exception as error:
            if fault.is_builtin:
                raise
            # Raised from here, it would reach the code under test and pass for a bug there.
            message = f"the fault {fault} raised {error!r}{sources.raised_at(error)}"
            self.kernel.abort(InputError(message))
        if moment == "send":
            self.caller.stop_if_dead()
