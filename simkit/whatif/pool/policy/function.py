"""Asks the user's function, at each interval, how many machines each pool should have."""

from __future__ import annotations

import math
import numbers
import random
from collections.abc import Callable

import numpy as np

from simkit.engine.loading import load
from simkit.errors import InputError
from simkit.kernel.sources import raised_at
from simkit.sandbox import status
from simkit.whatif.pool import scaling
from simkit.whatif.pool.fleet import Fleet
from simkit.whatif.pool.policy.state import PoolState
from simkit.whatif.pool.simulation import PoolSimulation
from simkit.whatif.pool.spec import PoolSpec
from simkit.whatif.spec import DAY_S
from simkit.whatif.streams import Streams
from simkit.whatif.workloads.jobs import Jobs

MAX_CALLS = 10_000_000
# Once no job is to come, a policy that lets nothing run for this long never will.
_PATIENCE_S, _PATIENCE_CALLS = 7 * DAY_S, 10_000


def run_with_function(spec: PoolSpec, jobs: Jobs, streams: Streams) -> PoolSimulation:
    assert spec.policy.function is not None and status.current is not None
    seed = int(streams("policy").integers(2**32))
    random.seed(seed)
    np.random.seed(seed)
    function = load(spec.policy.function, "policy")
    if not callable(function):
        raise InputError(f"the policy {spec.policy.function} is not a function")
    simulation = PoolSimulation(spec, jobs, streams)
    _Caller(simulation, function, status.current.slots)
    simulation.run()
    return simulation


class _Caller:
    def __init__(
        self, simulation: PoolSimulation, function: Callable[..., object], progress: memoryview
    ) -> None:
        self._simulation, self._function, self._progress = simulation, function, progress
        self._policy, self._clock = simulation.spec.policy, simulation.clock
        self._scheduler = simulation.scheduler
        self._arrival_s = simulation.jobs.arrival_s.data
        self._began_s = self._worked_s = self._clock.now_s
        self._arrived = self._calls = 0
        self._is_resting = True
        last_s = float(simulation.jobs.arrival_s.max(initial=0))
        self._limit_calls((last_s - self._began_s) / self._policy.interval_s)
        self._scheduler.on_requeue = self._wake
        self._wake()

    def _limit_calls(self, calls: float) -> None:
        if calls > MAX_CALLS:
            raise InputError(
                f"the policy would be called over {MAX_CALLS:,} times; raise policy.interval_s"
            )

    def _wake(self) -> None:
        if self._is_resting:
            self._is_resting = False
            passed_s = self._clock.now_s - self._began_s
            turn = math.ceil(passed_s / self._policy.interval_s)
            self._clock.at(self._began_s + turn * self._policy.interval_s, self._look, turn)

    def _look(self, turn: int) -> None:
        simulation, scheduler, now_s = self._simulation, self._scheduler, self._clock.now_s
        self._calls += 1
        self._limit_calls(self._calls)
        self._progress[status.TICKS] += 1  # The watchdog is for one call that never returns.
        has_changed = False
        for fleet in simulation.fleets:
            before = fleet.limits.warm, len(fleet.staying)
            fleet.keep(self._ask(fleet))
            has_changed |= before != (fleet.limits.warm, len(fleet.staying))
        self._arrived = simulation.arrived
        if has_changed:
            scheduler.dispatch()
        if not simulation.is_past_demand or any(scheduler.running):
            self._worked_s = now_s
        interval_s = self._policy.interval_s
        if now_s - self._worked_s > min(_PATIENCE_S, _PATIENCE_CALLS * interval_s):
            simulation.is_given_up = not any(fleet.booting for fleet in simulation.fleets)
        if (
            now_s >= simulation.period_s
            and simulation.is_past_demand
            and not scheduler.queue.length
        ):
            self._is_resting = True
        else:
            self._clock.at(self._began_s + (turn + 1) * interval_s, self._look, turn + 1)

    def _ask(self, fleet: Fleet) -> int:
        state, name = self._state(fleet), self._policy.function
        try:
            answer = self._function(state, **self._policy.parameters)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"the policy {name} raised {error!r}{raised_at(error)}, given {state}"
            ) from None
        if type(answer) is int:
            return answer
        if not isinstance(answer, numbers.Real) or not math.isfinite(answer):
            raise InputError(f"the policy {name} must return a number of machines, not {answer!r}")
        return math.ceil(float(answer))

    def _state(self, fleet: Fleet) -> PoolState:
        queue, now_s = self._scheduler.queue, self._clock.now_s
        machines, booting, idle = len(fleet.staying), len(fleet.booting), len(fleet.idle)
        busy = machines - booting - idle
        waiting, since_s = 0, now_s
        for line in queue.active:
            if fleet in line.fleets:
                waiting += len(line.tickets)
                since_s = min(since_s, self._arrival_s[line.tickets[0] % queue.jobs])
        return PoolState(
            *(now_s, fleet.pool.name, machines, booting, idle, busy),
            scaling.wanted(queue, fleet) if waiting else busy,
            *(self._scheduler.running[fleet.index], waiting, now_s - since_s),
            self._simulation.arrived - self._arrived,
        )
