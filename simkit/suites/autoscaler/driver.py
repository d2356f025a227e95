"""Changes the demand on an autoscaler, and holds it to the suite's rules."""

import asyncio
import math
from collections.abc import Mapping

from simkit.engine.sim import Sim
from simkit.errors import InputError
from simkit.faults.kinds import Fault
from simkit.invariants.inventory import BillingAudit
from simkit.kernel.sources import raised_at
from simkit.kernel.waits import who_waits
from simkit.ports import MachinePort, MachineSpec, PodPort, PortError
from simkit.suites.autoscaler import rules
from simkit.suites.autoscaler.clouds import Cloud, Machines, Pods
from simkit.suites.autoscaler.daemon import Daemon
from simkit.suites.autoscaler.demand import Demand, Source, ask
from simkit.suites.autoscaler.fleet import Fleet
from simkit.suites.autoscaler.jobs import JobQueue
from simkit.suites.autoscaler.leftovers import Leftovers
from simkit.suites.autoscaler.neighbours import Neighbours
from simkit.suites.autoscaler.subject import AutoscalerSubject
from simkit.suites.autoscaler.takedowns import Takedowns
from simkit.suites.long_faults import outlast_refusals
from simkit.suites.subject import is_duration

_QUIET_PERIODS = 2
_SHORTEST_POLL_S = 20
_MIN_PERIODS_TO_SETTLE = 12
# A call that is refused for hours is taken to be given up if it is not tried for this long.
_PATIENCE_PERIODS, _PATIENCE_S = 3, 900
_MOST_PERIODS_TO_EXPIRY = 1500


class AutoscalerDriver:
    """`period_s` asks for another period, which only a subject with a `period_variable` gets.

    With `is_what_if` the jobs and the account are the caller's, and so are the rules about them.
    """

    def __init__(self, sim: Sim, period_s: float | None = None, is_what_if: bool = False) -> None:
        kind = _checked(sim)
        subject = self.subject = kind(sim)
        self.period_s = (subject.period_variable and period_s) or subject.period_s
        self._sim = sim
        self._daemons: dict[str, Daemon] = {}
        self._poll_s = max(self.period_s / 2, _SHORTEST_POLL_S)
        self._settle_s = max(subject.settle_s, _MIN_PERIODS_TO_SETTLE * self.period_s)
        self._settle_s += subject.job_s or 0
        if subject.vendor is not None:
            sim.vendor(subject.vendor)
        cloud, is_shared = _cloud(sim, subject)
        shows_age = kind.set_stale_demand is not AutoscalerSubject.set_stale_demand
        source = Source(subject.set_demand, subject.set_stale_demand, shows_age)
        self._demand = Demand(sim, source, subject.min_machines, subject.max_machines)
        sim._services.links[cloud.port].add_server_fault(Fault.STALE_DEMAND, self._demand.lag)
        self._fleet = fleet = Fleet(cloud, self._demand, subject.max_machines)
        jobs = None
        if subject.job_s is not None:
            jobs = subject.jobs = JobQueue(sim, fleet, subject.job_s)
        has_neighbours = is_shared and not is_what_if
        self._neighbours = Neighbours(sim, fleet, subject.shared_tags) if has_neighbours else None
        self._leftovers = Leftovers(sim, fleet)
        self._takedowns = takedowns = Takedowns(sim, fleet, jobs, self.period_s)
        sim.check(rules.FleetWithinMax(fleet), rules.FleetLeavesForeign(fleet, takedowns))
        sim.check(rules.FleetLeaksNothing(sim.inventory, fleet, self._leftovers))
        sim.check(rules.FleetConverges(fleet))
        if not is_what_if:
            sim.check(rules.BusyStays(fleet, takedowns))
            sim.check(rules.NeededStays(fleet, takedowns, subject.max_age_s))
            sim.check(rules.BacksOff(subject.max_machines, self.period_s))

    async def start(self, process: str = "a") -> None:
        if not self._daemons:
            await ask(self.subject.start)
            await self._demand.publish()
        if process not in self._daemons:
            self._daemons[process] = Daemon(self._sim, self.subject, process, self.period_s)

    def restart(self, process: str = "a") -> None:
        self._takedowns.note_restart()
        self._daemons[process].restart()

    async def demand(self, machines: int) -> None:
        self._let_neighbours_in()
        if machines < self._demand.machines:
            self._leftovers.before_a_fall()
        self._demand.machines = machines
        self._sim._kernel.record("scenario", "note", f"the demand is {machines}")
        if self._daemons:
            await self._demand.publish()

    def befall(self, fault: str) -> None:
        """A fault strikes its oldest machine; "failed", "stuck" or "never-joins", its next one."""
        sim, cloud = self._sim, self._fleet.cloud
        if fault in ("failed", "stuck"):
            sim.inject("boot-failure", target=fault, optional=True)
        elif fault == "never-joins":
            cloud.spoil_next_agent()
            sim._kernel.record("scenario", "note", f"the next {cloud.kind}'s agent will not start")
        elif own := self._fleet.own():
            target = own[0].name if cloud.kind == "pod" else own[0].id
            sim.inject(fault, target=target, optional=True)
            if fault == "server-delete" and self._neighbours and self.subject.job_s:
                # It gets the address that has just come free.
                self._neighbours.add("colleague-new", ())

    async def catch_up(self) -> None:
        """Wait, with the faults still on, until the fleet is right or has had its time."""
        deadline_s = self._sim.now + self._settle_s
        while self._sim.now < deadline_s and not self._fleet.is_right():
            await asyncio.sleep(self._poll_s)

    async def outlive_credentials(self) -> None:
        """Wait until those that `sim.credential` has issued so far have expired."""
        left_s = max(self._sim._injector.credentials.ends_s, default=0) - self._sim.now
        await asyncio.sleep(min(max(left_s, 0), _MOST_PERIODS_TO_EXPIRY * self.period_s))

    def _let_neighbours_in(self) -> None:
        if self._neighbours:
            self._neighbours.move_in()

    async def settle(self) -> None:
        """End the faults, and wait until the fleet has stayed right and nothing is left of it."""
        sim, fleet, model = self._sim, self._fleet, self._sim.model
        self._let_neighbours_in()
        waited_s = await outlast_refusals(sim, max(_PATIENCE_PERIODS * self.period_s, _PATIENCE_S))
        sim.calm()
        await self._demand.catch_up()
        # Long enough for a request still under way to land, and for the daemon to react to it.
        quiet_s = _QUIET_PERIODS * self.period_s + model.bounds.late_apply_s
        allowed_s = self._settle_s + round(waited_s)
        deadline_s, seen, changed_s = sim.now + allowed_s + quiet_s, fleet.state(), sim.now
        while sim.now < deadline_s and (
            sim.now - changed_s < quiet_s or not fleet.is_right() or self._leftovers.found()
        ):
            await asyncio.sleep(self._poll_s)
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
        cloud = self._fleet.cloud
        if isinstance(cloud, Machines) and (lacked := cloud.fake.lacked):
            raise InputError(
                f"the daemon got no machine, since the model has {lacked}. If the real cloud has "
                "it, add it to a model file and pass that as --model"
            )
        calls = (event.data.operation for event in self._sim.history if event.kind == "send")
        ports = {operation.partition(".")[0] for operation in calls}
        if ports and cloud.port not in ports:
            other = next((port for port in ("machines", "pods") if port in ports), None)
            advice = f"Set scales = {other!r}" if other else "Write a scenario for it instead"
            raise InputError(
                f"the daemon called only {' and '.join(sorted(ports))}, and the subject "
                f"scales {cloud.port}. {advice}"
            )

    @property
    def machines_made(self) -> int:
        return len(self._fleet.ever_own())

    @property
    def machines_destroyed(self) -> int:
        return self.machines_made - len(self._fleet.own())


def _cloud(sim: Sim, subject: AutoscalerSubject) -> tuple[Cloud, bool]:
    """What the daemon scales, and whether other people use the account too."""
    if subject.scales == "pods":
        return Pods(sim.truth(PodPort)), bool(_foreign_machines(subject))
    fake, foreign = sim.truth(MachinePort), _foreign_machines(subject)
    try:
        for spec in foreign:
            fake.create(spec)
    except PortError as error:
        raise InputError(f"cannot make the subject's foreign machines: {error}") from None
    if (needed := len(fake.live()) + subject.max_machines) > sim.model.machines.quota:
        raise InputError(
            f"max_machines and the foreign machines make {needed}, and the model's "
            f"machines.quota is {sim.model.machines.quota}. Lower the one or raise the other"
        )
    return Machines(fake), bool(foreign)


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
    least, settle_s, age_s = kind.min_machines, kind.settle_s, kind.max_age_s
    for name, is_valid, wanted in (
        ("main", isinstance(getattr(kind, "main", None), str), "'module:function' or 'module'"),
        ("arguments", isinstance(kind.arguments, list | tuple), "a list, with one item a word"),
        ("environment", isinstance(kind.environment, Mapping), "a dict of names and values"),
        ("period_variable", isinstance(kind.period_variable, str | None), "a variable's name"),
        ("max_machines", isinstance(most, int) and most > 0, "a whole number above 0"),
        ("min_machines", isinstance(least, int) and least >= 0, "a whole number"),
        ("period_s", is_duration(period_s), "a number of seconds above 0"),
        ("restart_s", is_duration(kind.restart_s), "a number of seconds above 0"),
        ("scales", kind.scales in ("machines", "pods"), "'machines' or 'pods'"),
        ("job_s", kind.job_s is None or is_duration(kind.job_s), "a number of seconds above 0"),
        ("max_age_s", age_s == math.inf or is_duration(age_s), "a number of seconds above 0"),
        ("shared_tags", _is_tags(kind.shared_tags), "a tuple of tags, such as ('worker',)"),
        ("settle_s", is_duration(settle_s), "a number of seconds above 0"),
    ):
        if not is_valid:
            raise InputError(f"{kind.__name__}.{name} must be set to {wanted}")
    if least > kind.max_machines:
        raise InputError(f"{kind.__name__}.min_machines is above its max_machines")
    return kind


def _is_tags(value: object) -> bool:
    is_several = isinstance(value, tuple | list) and all(isinstance(tag, str) for tag in value)
    return value is None or is_several
