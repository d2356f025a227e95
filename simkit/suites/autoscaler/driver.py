"""Changes the demand on an autoscaler, and holds it to the four invariants."""

import asyncio
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

from simkit.engine.sim import Sim
from simkit.errors import InputError
from simkit.invariants.inventory import BillingAudit, NoBillingLeak
from simkit.kernel.sources import raised_at
from simkit.kernel.waits import who_waits
from simkit.ports import MachinePort, MachineSpec, PortError
from simkit.suites.autoscaler.daemon import Daemon
from simkit.suites.autoscaler.rules import Fleet, FleetConverges, FleetLeavesForeign, FleetWithinMax
from simkit.suites.autoscaler.subject import AutoscalerSubject

_QUIET_PERIODS = 2
_SHORTEST_POLL_S = 20
_MIN_PERIODS_TO_SETTLE = 12


class AutoscalerDriver:
    """`period_s` asks for another period, which only a subject with a `period_variable` gets."""

    def __init__(self, sim: Sim, period_s: float | None = None) -> None:
        subject = self.subject = _checked(sim)(sim)
        self.period_s = (subject.period_variable and period_s) or subject.period_s
        self._sim = sim
        self._daemons: dict[str, Daemon] = {}
        if subject.vendor is not None:
            sim.vendor(subject.vendor)
        cloud = sim.truth(MachinePort)
        try:
            for spec in _foreign_machines(subject):
                cloud.create(spec)
        except PortError as error:
            raise InputError(f"cannot make the subject's foreign machines: {error}") from None
        if (needed := len(cloud.live()) + subject.max_machines) > sim.model.machines.quota:
            raise InputError(
                f"max_machines and the foreign machines make {needed}, and the model's "
                f"machines.quota is {sim.model.machines.quota}. Lower the one or raise the other"
            )
        self._fleet = fleet = Fleet(cloud, subject.max_machines, subject.min_machines)
        sim.check(FleetWithinMax(fleet), FleetLeavesForeign(fleet))
        sim.check(NoBillingLeak(cloud, fleet.why_unwanted), FleetConverges(fleet))

    async def start(self, process: str = "a") -> None:
        if not self._daemons:
            await _ask(self.subject.start)
            await _ask(self.subject.set_demand, self._fleet.demand)
        if process not in self._daemons:
            self._daemons[process] = Daemon(self._sim, self.subject, process, self.period_s)

    def restart(self, process: str = "a") -> None:
        self._daemons[process].restart()

    async def demand(self, machines: int) -> None:
        self._fleet.demand = machines
        self._sim._kernel.record("scenario", "note", f"the demand is {machines}")
        if self._daemons:
            await _ask(self.subject.set_demand, machines)

    def befall(self, fault: str) -> None:
        """A fault strikes the daemon's oldest machine; "failed" or "stuck", its next boot."""
        if fault in ("failed", "stuck"):
            self._sim.inject("boot-failure", target=fault, optional=True)
        elif own := self._fleet.own():
            self._sim.inject(fault, target=own[0].id, optional=True)

    async def settle(self) -> None:
        """End the faults, and wait until the fleet is right and has stayed so."""
        sim, fleet, model = self._sim, self._fleet, self._sim.model
        sim.calm()
        # Long enough for a request still under way to land, and for the daemon to react to it.
        quiet_s = _QUIET_PERIODS * self.period_s + model.bounds.late_apply_s
        allowed_s = max(self.subject.settle_s, _MIN_PERIODS_TO_SETTLE * self.period_s)
        deadline_s, seen, changed_s = sim.now + allowed_s + quiet_s, fleet.state(), sim.now
        while sim.now < deadline_s and not (fleet.is_right() and sim.now - changed_s >= quiet_s):
            await asyncio.sleep(max(self.period_s / 2, _SHORTEST_POLL_S))
            if fleet.state() != seen:
                seen, changed_s = fleet.state(), sim.now
        fleet.is_steady = sim.now - changed_s >= quiet_s
        if not (fleet.is_steady and fleet.is_right()):
            self._check_it_could_rent()
            crashes = [daemon.last_crash for daemon in self._daemons.values() if daemon.last_crash]
            fleet.clues = crashes + who_waits(sim._kernel, spawned_only=True)
        text = f"checks the fleet, which had {allowed_s:g} s to settle (the subject's settle_s)"
        sim._kernel.record("scenario", "billing", text, BillingAudit(final=True))

    def _check_it_could_rent(self) -> None:
        """A daemon is not to blame for what the model lacks, or the suite does not count."""
        if self.machines_made:
            return
        if lacked := self._fleet.cloud.lacked:
            raise InputError(
                f"the daemon got no machine, since the model has {lacked}. If the real cloud has "
                "it, add it to a model file and pass that as --model"
            )
        calls = (event.data.operation for event in self._sim.history if event.kind == "send")
        ports = {operation.partition(".")[0] for operation in calls}
        if ports and "machines" not in ports:
            raise InputError(
                f"the daemon called only {' and '.join(sorted(ports))}, and this suite counts "
                "machines, such as droplets and RunPod pods. Write a scenario for it instead"
            )

    @property
    def machines_made(self) -> int:
        return len(self._fleet.ever_own())

    @property
    def machines_destroyed(self) -> int:
        return self.machines_made - len(self._fleet.own())


async def _ask(method: Callable[..., Any], *args: object) -> None:
    """The subject only describes the daemon, so an error in it is no finding."""
    try:
        if inspect.isawaitable(result := method(*args)):
            await result
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{method.__qualname__} raised {error!r}{raised_at(error)}") from error


def _foreign_machines(subject: AutoscalerSubject) -> list[MachineSpec]:
    name = f"{type(subject).__name__}.foreign_machines"
    try:
        specs = list(subject.foreign_machines())
    except Exception as error:
        raise InputError(f"{name} gave no list: {error!r}{raised_at(error)}") from error
    if not all(isinstance(spec, MachineSpec) for spec in specs):
        raise InputError(f"{name} must return a list of simkit.ports.MachineSpec")
    return specs


def _checked(sim: Sim) -> type[AutoscalerSubject]:
    kind = sim.subject
    if kind is None or not issubclass(kind, AutoscalerSubject):
        raise InputError("this scenario needs a subject that is an AutoscalerSubject")
    most, period_s = getattr(kind, "max_machines", None), getattr(kind, "period_s", None)
    least, settle_s = kind.min_machines, kind.settle_s
    for name, is_valid, wanted in (
        ("main", isinstance(getattr(kind, "main", None), str), "'module:function' or 'module'"),
        ("arguments", isinstance(kind.arguments, list | tuple), "a list, with one item a word"),
        ("environment", isinstance(kind.environment, Mapping), "a dict of names and values"),
        ("period_variable", isinstance(kind.period_variable, str | None), "a variable's name"),
        ("max_machines", isinstance(most, int) and most > 0, "a whole number above 0"),
        ("min_machines", isinstance(least, int) and least >= 0, "a whole number"),
        ("period_s", _is_duration(period_s), "a number of seconds above 0"),
        ("restart_s", _is_duration(kind.restart_s), "a number of seconds above 0"),
        ("settle_s", _is_duration(settle_s), "a number of seconds above 0"),
    ):
        if not is_valid:
            raise InputError(f"{kind.__name__}.{name} must be set to {wanted}")
    if least > kind.max_machines:
        raise InputError(f"{kind.__name__}.min_machines is above its max_machines")
    return kind


def _is_duration(value: object) -> bool:
    return isinstance(value, int | float) and 0 < value < math.inf
