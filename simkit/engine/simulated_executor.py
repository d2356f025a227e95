"""Runs a case of a scenario in the simulated kernel."""

from __future__ import annotations

import contextlib
import functools
import sys
import warnings
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, NamedTuple

from hypothesis.errors import HypothesisException, UnsatisfiedAssumption

from simkit.engine import plain, sites
from simkit.engine.executor import Case, Executor, RunResult
from simkit.engine.job import Job
from simkit.engine.misuse import pointing_at_the_user
from simkit.engine.sim import Sim, Steps
from simkit.errors import InputError
from simkit.faults.injector import Injector
from simkit.kernel.branches import Branches
from simkit.kernel.choices import Choices
from simkit.kernel.history import broken
from simkit.kernel.objects import Kernel, SimThread
from simkit.kernel.run import Simulator
from simkit.kernel.sharing import Sharing, Watcher
from simkit.kernel.switches import Switcher
from simkit.kernel.tracer import tracer_of
from simkit.sandbox.status import NEVER

# pytest.skip, pytest.xfail and pytest.exit speak to the test runner, not about the code.
FOR_PYTEST = {"Skipped": "skip", "XFailed": "xfail", "Exit": "exit"}


class Halt(NamedTuple):
    """The last tick before a process crashed or hung, and the rule that it broke."""

    run: int
    ticks: int
    invariant: str
    what: str


class SimulatedExecutor(Executor[Case]):
    """`on_halt` gets the run that reaches `halt`, as far as it has come, and must not return.

    Of a run that has met a gap in a fake, it gets only the error that says so.
    """

    def __init__(
        self,
        simulator: Simulator,
        job: Job,
        halt: Halt | None = None,
        on_halt: Callable[[RunResult | InputError], object] = lambda run: None,
    ) -> None:
        self.job = job
        self.locates = False  # Whether even an untraced run has a whole `site`.
        self.covers = False  # Whether a run notes its `branches`.
        self._simulator = simulator
        self._halt = halt
        self._on_halt = on_halt
        self._runs = 0

    def run(
        self,
        case: Case,
        choices: Choices | None = None,
        *,
        traced: bool = False,
        attach: Callable[[Kernel], object] = lambda kernel: None,
        adjust: Callable[[Sim], object] = lambda sim: None,
        sharing: Sharing | None = None,
    ) -> RunResult:
        """With no `choices`, follow the case's own. With `sharing`, watch the run and add to it."""
        job = self.job
        choices = choices or Choices(case.choices)
        arguments = {name: plain.decode(value) for name, value in case.inputs.items()}
        sims: list[Sim] = []
        branches: list[Branches] = []
        self._runs += 1
        halt = self._halt if self._halt and self._halt.run == self._runs else None
        traced |= halt is not None

        def halted(sim_thread: SimThread) -> None:
            assert halt is not None
            sys.settrace(None)
            kernel = sim_thread.kernel
            kernel.violation = broken(halt.invariant, f"{sim_thread.name} {halt.what}")
            self._on_halt(kernel.gap_error or _result(job, kernel, case, sims[0]))

        def prepare(kernel: Kernel) -> Callable[[], Awaitable[Any]]:
            if traced or self.locates:
                sites.locate_calls(kernel)
            attach(kernel)
            kernel.on_halt = halted
            kernel.offers_sigterm = job.faults.wants_any_sigterm
            injector = Injector(kernel, case.faults, job.model.model.bounds)
            if self.covers and not traced and sharing is None:
                branches.append(Branches(kernel, injector.points))
            if sharing is not None:
                Watcher(kernel, case.switches)
            elif case.switches:
                Switcher(kernel, case.switches)
            sims.append(Sim(injector, job.model.model, job.subject, bool(job.space.names)))
            adjust(sims[0])
            if job.space.steps is not None:
                arguments["steps"] = Steps(arguments["steps"], injector, sims[0]._expectations)
            return functools.partial(job.function, sims[0], **job.fixtures, **arguments)

        with warnings.catch_warnings() if job.space.names else contextlib.nullcontext():
            if job.space.names:
                # The inputs are Hypothesis's, though the body runs outside its engine.
                warnings.filterwarnings("ignore", "Using `(assume|reject)` outside")
            with pointing_at_the_user(traced):
                kernel = self._simulator.run(
                    prepare,
                    choices,
                    case.entropy,
                    traced=traced,
                    halt_at=halt.ticks if halt else NEVER,
                )
        if sharing is not None:
            kernel.trace.teach(sharing)
        if job.space.is_live:
            taken = plain.encode(list.copy(arguments["steps"]))
            case = replace(case, inputs=case.inputs | {"steps": taken})
        cause = kernel.violation and kernel.violation.__cause__
        if cause is not None and type(cause).__name__ in FOR_PYTEST:
            raise cause
        discarded = isinstance(cause, UnsatisfiedAssumption)
        if isinstance(cause, HypothesisException) and not discarded:
            raise InputError(f"of Hypothesis, a scenario's body can use only assume(): {cause}")
        if violation := kernel.violation:
            caveats = sims[0]._caveats(violation)
            violation.message = "\n".join([violation.message, *caveats])
        result = _result(job, kernel, case, sims[0], discarded)
        if branches:
            result.branches = branches[0].taken
        return result


def _result(job: Job, kernel: Kernel, case: Case, sim: Sim, discarded: bool = False) -> RunResult:
    injector, choices, violation = sim._injector, kernel.choices, kernel.violation
    # The installed ones that are under test.
    packages = {name for process in kernel.sim_processes for name in process.packages}
    switches = tuple(kernel.trace.fired) if case.switches else ()
    return RunResult(
        Case(case.inputs, tuple(injector.fired), choices.recording(), case.entropy, switches),
        kernel.history,
        injector.points,
        None if discarded else violation,
        model=sim.model,
        resources=sim._services.inventory.resources() if violation and tracer_of(kernel) else (),
        discarded=discarded,
        marks=sim._marks,
        touches=choices.touches,
        picks=choices.picks,
        has_threads=any(len(process.sim_threads) > 1 for process in kernel.sim_processes),
        tracer=tracer_of(kernel),
        unmet=sim._expectations.unmet,
        locate=functools.partial(sites.site_of, job, violation, kernel.history, packages),
    )
