"""Runs one stock scenario on top of an adapter: a few runs, and no shrinking."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from random import Random
from typing import Any

from simkit.certify.context import ClauseContext
from simkit.certify.errors import BrokenRule, Inconclusive, NotApplicable
from simkit.certify.suites.bridge import AdapterBridge, HostContext
from simkit.certify.suites.timings import has_virtual_time, model_for
from simkit.certify.suites.view import Observed
from simkit.engine import findings
from simkit.engine.api import Declaration
from simkit.engine.executor import Case, Executor, RunResult
from simkit.engine.planner import Planner
from simkit.engine.schedules import Schedules
from simkit.engine.sim import Sim
from simkit.engine.simulated_executor import SimulatedExecutor
from simkit.fakes.model import LoadedModel
from simkit.fakes.world import World
from simkit.kernel.choices import Choices
from simkit.kernel.run import Simulator
from simkit.report.units import counted

Observer = Callable[[AdapterBridge, World], Observed]
# Some examples never call the port, such as those that take weights from trainers alone.
_MOST_DRAWN = 16
# A run that a real service error invalidates proves nothing, and is made once more.
TRIES = 2


async def run_scenario(declared: Declaration, observer: Observer, context: ClauseContext) -> str:
    """A note for the certificate, or one of the ways in which a clause can end."""
    host = HostContext(context)
    running = asyncio.ensure_future(asyncio.to_thread(_search, declared, observer, host))
    try:
        return await asyncio.shield(running)
    finally:
        # Cleanup must not begin while the controller can still create something.
        host.stopping.set()
        while not running.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([running])
        running.exception()


class LiveExecutor(Executor[Case]):
    """Runs a scenario in the simulated kernel, with an adapter in the place of one port's fake."""

    def __init__(
        self, simulator: Simulator, declared: Declaration, observer: Observer, host: HostContext
    ) -> None:
        model = LoadedModel(model_for(host.context), {})
        self.job = replace(declared.job(name="certify"), model=model, function=self._scenario)
        self.missed_its_target = False  # A fault from sim.inject met no call.
        self._simulated = SimulatedExecutor(simulator, self.job)
        self._declared, self._observer, self._host = declared, observer, host
        self._observed: list[Observed] = []

    def run(self, case: Case, choices: Choices | None = None) -> RunResult:
        for _ in range(TRIES):
            try:
                run = self._simulated.run(case, choices)
            finally:
                self._tidy()
            if (broke := run.violation) is None or not (error := self.bridge.service_error):
                return run
            choices = None
            why = f"a real service error invalidated the run: {error}. Then {broke.message}"
        return replace(run, violation=None, inconclusive=why)

    async def _scenario(self, sim: Sim, **inputs: Any) -> None:
        self.bridge = bridge = AdapterBridge(self._host, sim._kernel)

        def build(world: World) -> Observed:
            self._observed.append(self._observer(bridge, world))
            return self._observed[-1]

        sim._services.substitute(self._host.context.guard.protocol, build)
        await self._declared.function(sim, **inputs)
        self.missed_its_target |= bool(sim._injector.armed) and not sim._injector.has_struck

    def _tidy(self) -> None:
        """Keeps the next run within the caps. What this misses is still in the ledger."""

        async def remove(observed: Observed) -> None:
            for method, args, kwargs in observed.leftovers():
                with contextlib.suppress(Exception):
                    await self._host.context.guard.call(method, *args, **kwargs)

        while self._observed and not self._host.stopping.is_set():
            work = remove(self._observed.pop())
            asyncio.run_coroutine_threadsafe(work, self._host.loop).result()


def _search(declared: Declaration, observer: Observer, host: HostContext) -> str:
    port = f"{host.context.guard.port_name}."
    # With one seed for all, every scenario would try the same few faults.
    seed = Random(f"{host.context.seed} {declared.function.__name__}").getrandbits(32)
    with Simulator() as simulator:
        executor = LiveExecutor(simulator, declared, observer, host)
        job = executor.job
        random = Random(seed)
        planner = Planner(random, job.faults, job.model.model.bounds)
        # Hypothesis begins with the dullest example.
        for example in islice(job.space.examples(seed), 1, _MOST_DRAWN):
            case = Case(example.inputs, entropy=planner.entropy())
            runs = [clean := _passed(executor.run(case))]
            if executor.bridge.calls:
                break
        else:
            raise NotApplicable("its runs made no call to this port")
        if has_virtual_time(host.context):
            # Faults elsewhere would test the controller, and say nothing of the adapter.
            points = [point for point in clean.points if point.operation.startswith(port)]
            faults = planner.faults(replace(clean, points=points), clean) if job.faults else ()
            choices = Schedules(executor._simulated, random, 0).choices_after(clean)
            run = executor.run(replace(case, faults=faults), choices)
            runs.append(_passed(run))
    if all(run.discarded for run in runs):
        raise Inconclusive("no run could be finished")
    # The other scenarios' marks are meant for hundreds of runs.
    if not declared.needs:
        reached = {mark for run in runs for mark, was in run.marks.items() if was}
        if missed := {mark for run in runs for mark in run.marks} - reached:
            raise Inconclusive(f"never happened: {min(missed)}")
        if executor.missed_its_target:
            raise Inconclusive("the targeted fault was not injected")
    # A server-side fault names no call. One at another port never came near the adapter.
    fired = {str(fault) for run in runs for fault in run.fired_faults}
    names = sorted(name for name in fired if "@" not in name or f"@{port}" in name)
    # They strike between the controller and the adapter, so they add nothing to what that has met.
    faults_met = f"the controller met {', '.join(names)}" if names else "with no faults"
    return f"{counted(len(runs), 'run')}, {faults_met}"


def _passed(run: RunResult) -> RunResult:
    if run.violation is not None:
        raise BrokenRule(findings.describe(run))
    if run.inconclusive:
        raise Inconclusive(run.inconclusive)
    return run
