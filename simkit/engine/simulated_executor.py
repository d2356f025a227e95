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

from simkit.engine import plain, prepared_disks, sites
from simkit.engine.executor import Case, Executor, RunResult
from simkit.engine.job import Job
from simkit.engine.misuse import pointing_at_the_user
from simkit.engine.reuse_check import ReuseCheck
from simkit.engine.sim import Sim
from simkit.engine.steps import Steps
from simkit.errors import InputError
from simkit.faults.injector import Injector
from simkit.kernel.branches import Branches
from simkit.kernel.choices import Choices
from simkit.kernel.history import broken
from simkit.kernel.modules import has_large_program
from simkit.kernel.objects import Kernel, SimThread
from simkit.kernel.run import Simulator
from simkit.kernel.saved_disk import SavedDisk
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
        self._disks = prepared_disks.kept_by(simulator, (job.name, job.subject, id(job.model)))
        self._reuse_check = ReuseCheck()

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
        self._runs += 1
        attempt = functools.partial(self._attempt, self.job, self._runs, traced, attach, adjust)
        choices = choices or Choices(case.choices)
        unused = dict(vars(choices))
        result: RunResult | None
        try:
            result = attempt(case, choices, sharing)
        except prepared_disks.NotPrepared as wanted:
            result, set_up = None, wanted.set_up
        if result is None:
            # Out here, or that error would be the context of each one in the run.
            self._prepare_disk(set_up)
            choices.__dict__ = unused
            result = attempt(case, choices, sharing)
        return self._reuse_check.confirmed(result, lambda it: attempt(it, Choices(it.choices)))

    def _prepare_disk(self, set_up: prepared_disks.SetUp) -> None:
        name, saved = f"the set-up {getattr(set_up, '__name__', '')}()", []

        def save_at_end(sim: Sim) -> None:
            def save() -> None:
                if left := sim.inventory():
                    raise InputError(f"{name} leaves {left[0]}, and only files can be kept")
                saved.append(SavedDisk(sim._kernel))

            prepared_disks.disks_of.set(sim._kernel, {})
            sim._kernel.final_checks.append(save)

        job = Job(set_up, self.job.name, self.job.model, subject=self.job.subject)
        case = Case({}, entropy=prepared_disks.SET_UP_ENTROPY)
        run = self._attempt(job, 0, False, lambda kernel: None, save_at_end, case, Choices())
        if run.violation is not None or not saved:
            why = run.violation.message if run.violation else "it did not end"
            raise InputError(f"{name} failed, with no faults: {why}")
        self._disks[set_up] = saved[0]

    def _attempt(
        self,
        job: Job,
        number: int,
        traced: bool,
        attach: Callable[[Kernel], object],
        adjust: Callable[[Sim], object],
        case: Case,
        choices: Choices,
        sharing: Sharing | None = None,
    ) -> RunResult:
        """A new child finds the run that hung by its `number`, whatever else it has to run."""
        arguments = {name: plain.decode(value) for name, value in case.inputs.items()}
        sims: list[Sim] = []
        branches: list[Branches] = []
        halt = self._halt if self._halt and self._halt.run == number else None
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
            prepared_disks.disks_of.set(kernel, self._disks)
            kernel.on_halt = halted
            kernel.offers_sigterm = job.faults.wants_any_sigterm
            injector = Injector(kernel, case.faults, job.model.model.bounds)
            injector.asked_for = job.faults.candidates
            if self.covers and job is self.job and not traced and sharing is None:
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
                    number=number,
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
        is_large=has_large_program(kernel),
        tracer=tracer_of(kernel),
        unmet=sim._expectations.unmet,
        locate=functools.partial(sites.site_of, job, violation, kernel.history, packages),
    )
