"""Runs an unmodified autoscaler in the kernel, and the jobs on the machines that it rents.

The cluster's clock follows the kernel's. Each time it catches up, it replays what the cloud has
done since, at the times that it happened.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Iterator

import msgspec

from simkit.engine.api import Declaration, load_subject
from simkit.engine.executor import Case
from simkit.engine.sim import Sim
from simkit.engine.simulated_executor import SimulatedExecutor
from simkit.errors import InputError
from simkit.fakes.machines.rental import Rental
from simkit.kernel.run import Simulator
from simkit.ports import MachinePort
from simkit.subjects import AutoscalerDriver, AutoscalerSubject
from simkit.whatif.pool import scaling
from simkit.whatif.pool.nodes import Node
from simkit.whatif.pool.simulation import PoolSimulation
from simkit.whatif.pool.spec import PoolSpec
from simkit.whatif.streams import Streams
from simkit.whatif.workloads.jobs import Jobs
from simkit.wire import intercept

# The demand is brought up to date at each job's arrival and end, but no more often than this.
_SHORTEST_STEP = 0.01
_LONGEST_STEP = 0.5  # Both in the daemon's periods.
_PATIENCE = 3  # In its settling times.


def run_with_daemon(spec: PoolSpec, jobs: Jobs, streams: Streams) -> PoolSimulation:
    assert spec.policy.subject is not None
    name, subject = spec.policy.subject, load_subject(spec.policy.subject)
    if not issubclass(subject, AutoscalerSubject):
        raise InputError(f"policy.subject must be an AutoscalerSubject, and {name} is not")
    if subject.scales != "machines":
        raise InputError(f"policy.subject must rent machines, and {name} scales {subject.scales}")
    plays: list[_Play] = []

    async def scenario(sim: Sim) -> None:
        plays.append(_Play(sim, spec, jobs, streams))
        await plays[0].run()

    job = Declaration(scenario).job("whatif", subject, spec.model)
    with Simulator(intercept.install) as simulator:
        case = Case(entropy=int(streams("policy").integers(2**32)))
        violation = SimulatedExecutor(simulator, job).run(case).violation
    if violation is not None:
        advice = f"See why with: simkit check --subject {name}"
        if violation.invariant == "livelock":
            advice = "If it is only that the trace is long, shorten it with workload.until"
        raise InputError(f"the daemon broke {violation.invariant}: {violation.message}. {advice}")
    plays[0].simulation.run()
    return plays[0].simulation


class _Play:
    def __init__(self, sim: Sim, spec: PoolSpec, jobs: Jobs, streams: Streams) -> None:
        self._sim, self._driver = sim, AutoscalerDriver(sim, is_what_if=True)
        self._cloud = sim.truth(MachinePort)
        subject = self._driver.subject
        self._settle_s = max(subject.settle_s, 12 * subject.period_s)
        self._spares_busy = spec.policy.spares_busy
        sized = msgspec.structs.replace(spec.pool, size=None, warm=0, max=subject.max_machines)
        spec = msgspec.structs.replace(spec, pool=sized)
        self.simulation = PoolSimulation(spec, jobs, streams, lead_s=self._settle_s)
        (self._fleet,) = self.simulation.fleets
        self._offset_s = self.simulation.clock.now_s - sim.now
        self._foreign = self._seen = len(self._cloud.rentals)
        self._replayed: dict[Rental, int] = {}  # How many changes, for those that still exist.
        self._nodes: dict[Rental, Node] = {}

    async def run(self) -> None:
        simulation, driver, period_s = self.simulation, self._driver, self._driver.period_s
        clock, scheduler = simulation.clock, simulation.scheduler
        opens_s, told = -simulation.jobs.warmup_s, self._demand_at_start()
        await driver.demand(told)
        await driver.start()
        bills_usd: dict[float, float] = {}
        worked_s = opens_s
        while not self._is_over():
            step_s = max(simulation.next_event_s - clock.now_s, _SHORTEST_STEP * period_s)
            stops_s = [
                at for at in (0.0, simulation.period_s, simulation.horizon_s) if at > clock.now_s
            ]
            until_s = min([clock.now_s + min(step_s, _LONGEST_STEP * period_s), *stops_s])
            await asyncio.sleep(max(0.0, until_s - self._offset_s - self._sim.now))
            self._catch_up(until_s)
            if until_s in (0.0, simulation.period_s):
                bills_usd[until_s] = self._bill_usd()
            if until_s >= opens_s and told != (
                wanted := scaling.wanted(scheduler.queue, self._fleet)
            ):
                await driver.demand(told := wanted)
            if not simulation.is_past_demand or any(scheduler.running):
                worked_s = until_s
            simulation.is_given_up = until_s - worked_s > _PATIENCE * self._settle_s
        if scheduler.queue.length and self._seen == self._foreign:
            # It says whether the model lacks what the daemon asked for.
            await driver.settle()
        if not simulation.spec.states_prices:
            spent_usd = bills_usd.get(simulation.period_s, self._bill_usd())
            self._fleet.billed_usd = spent_usd - bills_usd.get(0.0, spent_usd)

    def _is_over(self) -> bool:
        simulation = self.simulation
        now_s, scheduler = simulation.clock.now_s, simulation.scheduler
        if simulation.is_given_up or now_s >= simulation.horizon_s:
            return True
        if simulation.period_s == math.inf:
            return not scheduler.left
        return simulation.is_past_demand and not scheduler.queue.length

    def _demand_at_start(self) -> int:
        """What the jobs that are running when the window opens take, so that they find it."""
        jobs, spec = self.simulation.jobs, self.simulation.spec
        rehearsed = msgspec.structs.replace(spec, policy=type(spec.policy)())
        rehearsal = PoolSimulation(rehearsed, jobs.taken(jobs.running_at_start), Streams(0, 0))
        rehearsal.run_through(-jobs.warmup_s)
        return len(rehearsal.fleets[0].staying)

    def _bill_usd(self) -> float:
        own = list(self._cloud.rentals.values())[self._foreign :]
        return float(sum(rental.bill_usd(self._sim.now) for rental in own))

    def _catch_up(self, until_s: float) -> None:
        clock, rentals = self.simulation.clock, self._cloud.rentals
        if len(rentals) > self._seen:
            self._replayed |= dict.fromkeys(list(rentals.values())[self._seen :], 0)
            self._seen = len(rentals)
        for rental, done in list(self._replayed.items()):
            changes = [change for change in _changes(rental) if change[0] <= self._sim.now]
            for at_s, state in changes[done:]:
                clock.at(max(clock.now_s, at_s + self._offset_s), self._change, (rental, state))
            self._replayed[rental] = len(changes)
            if rental.destroyed_s <= self._sim.now:
                del self._replayed[rental]
        self.simulation.run_through(until_s)

    def _change(self, change: tuple[Rental, str]) -> None:
        (rental, state), fleet = change, self._fleet
        if (node := self._nodes.pop(rental, None)) is not None:
            spare = next(iter(fleet.idle), None)
            if node.runs and self._spares_busy and spare is not None:
                other = next(each for each, its in self._nodes.items() if its is spare)
                self._nodes[other], node = node, spare
            fleet.lose(node)
        if state != "gone":
            # One that is off is still paid for, and never ready.
            boot_s = max(rental.model.boot_s, fleet.machines.boot_s) if state == "on" else math.inf
            self._nodes[rental] = fleet.add(self.simulation.clock.now_s + boot_s)
            self.simulation.scheduler.dispatch()


def _changes(rental: Rental) -> Iterator[tuple[float, str]]:
    yield rental.created_s, "on"
    for count, at_s in enumerate(rental.switched_s):
        if at_s < rental.destroyed_s:
            yield at_s, "on" if count % 2 else "off"
    yield rental.destroyed_s, "gone"
