"""Installs the seams for a search, and takes one run from its start to a clean slate."""

from __future__ import annotations

import _thread
import asyncio
import builtins
import functools
import gc
import os
import random
import sys
import warnings
from collections.abc import Awaitable, Callable
from typing import Any, Self

from simkit.errors import InputError, KitError
from simkit.kernel import (
    captures,
    disk,
    dropped_work,
    environment,
    file_locks,
    files,
    locks,
    logs,
    loop,
    module_state,
    modules,
    singletons,
    sources,
    sqlite,
    system,
    threads,
    wallclock,
)
from simkit.kernel.affinity import Affinity
from simkit.kernel.children import seams as children
from simkit.kernel.choices import Choices
from simkit.kernel.context import local
from simkit.kernel.net import seams as net
from simkit.kernel.objects import Kernel, SimProcess, SimThread
from simkit.kernel.patching import Patches
from simkit.kernel.process import handles_of
from simkit.kernel.scheduler import Killed
from simkit.kernel.scratch import Scratch
from simkit.kernel.tracer import Tracer, tracer_of
from simkit.kernel.waits import who_waits
from simkit.sandbox import status

SCENARIO = "scenario"
# With the default of 700 the collector runs after every run, while that run's objects are still
# alive, and so has to visit them all again later.
_COLLECT_AFTER_OBJECTS = 20_000
_one_at_a_time = _thread.allocate_lock()


class Simulator:
    """Runs simulations one after another. Setting it up costs about as much as ten runs."""

    def __init__(self, *more_seams: Callable[[Patches], object]) -> None:
        self._more_seams = more_seams
        # Certification adds no seams. Its adapter lives beside the runs, and keeps its state.
        self._runs_users_code = bool(more_seams)
        self._ended: SimThread | None = None  # The last run's first thread.
        self._borrowed: SimThread | None = None  # That, while the collector runs as it.

    def __enter__(self) -> Self:
        if not _one_at_a_time.acquire(False):
            raise InputError("a search is already under way here; searches cannot be nested")
        patches = self._patches = Patches()
        patches.on_undo(_one_at_a_time.release)
        try:
            self._install(patches)
        except BaseException:
            patches.undo()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        try:
            modules.reset()
            if disk.parked:
                gc.collect()
                disk.release_parked(keep=0)
        finally:
            self._patches.undo()

    def _install(self, patches: Patches) -> None:
        self._scratch = Scratch()
        self._root = self._scratch.root
        patches.on_undo(self._scratch.remove)
        patches.set(sources.focus, "disk", self._root + os.sep)
        self._seed_random = random.seed
        random_state = random.getstate()
        patches.on_undo(lambda: random.setstate(random_state))
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_state = numpy_random.get_state()
            patches.on_undo(lambda: numpy_random.set_state(numpy_state))
        thresholds = gc.get_threshold()
        patches.on_undo(lambda: gc.set_threshold(*thresholds))
        if thresholds[0]:
            gc.set_threshold(_COLLECT_AFTER_OBJECTS)
        self._affinity = Affinity()
        self._affinity.install(patches)
        report = sys.unraisablehook
        patches.set(sys, "unraisablehook", lambda lost: _is_from_dead_process(lost) or report(lost))
        for seams in (wallclock, loop, locks, threads, files, file_locks, system, logs, modules):
            seams.install(patches)
        environment.install(patches, self._root)
        for seams in (singletons, net, children, dropped_work, sqlite):
            seams.install(patches)
        for install in self._more_seams:
            install(patches)
        patches.follow_aliases()
        captures.install(patches)
        if self._runs_users_code:
            environment.hide_from_c(patches)
            module_state.install(patches)
            self._stop_late_finalizers(patches)

    def _stop_late_finalizers(self, patches: Patches) -> None:
        """What a run left is collected after it, and must find its process dead even then."""

        def on_collection(phase: str, details: object) -> None:
            if phase == "start" and local.sim_thread is None:
                local.sim_thread = self._borrowed = self._ended
            elif phase == "stop" and self._borrowed is not None:
                local.sim_thread = self._borrowed = None

        gc.callbacks.append(on_collection)
        patches.on_undo(lambda: gc.callbacks.remove(on_collection))

    def run(
        self,
        prepare: Callable[[Kernel], Callable[[], Awaitable[Any]]],
        choices: Choices,
        entropy: int,
        *,
        traced: bool = False,
        halt_at: int = status.NEVER,
        number: int | None = None,
    ) -> Kernel:
        """Run the coroutine function that `prepare` returns. The kernel holds what happened."""
        self._patches.catch_up()
        self._affinity.review()
        sandbox = status.current
        kernel = Kernel(self._root, choices, entropy)
        kernel.who_waits = who_waits
        tracer = Tracer(kernel) if traced else None
        scenario = prepare(kernel)
        host = _HostState()
        environ = environment.at_start()
        process = SimProcess(kernel, SCENARIO, environ, self._root)
        thread = kernel.main = kernel.current = SimThread(process)
        thread.ident = _thread.get_ident()
        try:
            # With the collector off, no finalizer from an earlier run can come after this.
            modules.reset(scenario)
            self._seed_random(entropy)
            self._patches.when_imported("numpy.random", functools.partial(_seed_numpy, entropy))
            self._patches.catch_up()
            process.enter()
            if sandbox is not None:
                sandbox.begin_run(halt_at, number)
            kernel.adopt(thread)
            local.sim_thread = thread
            if tracer is not None:
                builtins.print = tracer.print
            if kernel.trace is not None:
                sys.settrace(kernel.trace)
            _run_scenario(kernel, scenario)
        finally:
            try:
                _tear_down(kernel)
            finally:
                local.sim_thread, self._ended = None, thread
                if sandbox is not None:
                    sandbox.end_run()
                host.restore(traced)
                self._scratch.wipe()
        if kernel.gap_error and not isinstance(kernel.crash, KitError | KeyboardInterrupt):
            raise kernel.gap_error
        if kernel.crash is not None:
            raise kernel.crash
        return kernel


class _HostState:
    """The caller's own surroundings, set aside for the length of a run."""

    def __init__(self) -> None:
        self.environ: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
        self._cwd = sources.focus.folder = os.getcwd()
        self._argv = sys.argv
        self._loop = asyncio._get_running_loop()
        self._trace = sys.gettrace()
        self._print = builtins.print
        self._collecting = gc.isenabled()
        # From Python 3.14 the current task is the thread's, and no longer its loop's.
        self._task = None if self._loop is None else asyncio.current_task(self._loop)
        if self._loop is not None:
            if self._task is not None:
                asyncio._leave_task(self._loop, self._task)
            asyncio._set_running_loop(None)
        # A finalizer that reached a seam would do so at a different step in each run.
        gc.disable()

    def restore(self, traced: bool) -> None:
        os.environ._data = os.environb._data = self.environ  # type: ignore[attr-defined]
        os.chdir(self._cwd)
        sources.focus.folder, sources.focus.packages = None, ()
        sys.argv = self._argv
        if self._loop is not asyncio._get_running_loop():
            asyncio._set_running_loop(self._loop)
        if self._loop is not None and self._task is not None:
            asyncio._enter_task(self._loop, self._task)
        if traced or sys.gettrace() is not self._trace:
            sys.settrace(self._trace)
            builtins.print = self._print
        if self._collecting:
            gc.enable()


def _seed_numpy(entropy: int) -> None:
    sys.modules["numpy.random"].seed(entropy % 2**32)


def _run_scenario(kernel: Kernel, scenario: Callable[[], Awaitable[Any]]) -> None:
    async def main() -> None:
        try:
            work = scenario()
            frame = getattr(work, "cr_frame", None)
            kernel.main.process.loose_ends.scenario_file = frame.f_code.co_filename if frame else ""
            dropped_work.note_return(kernel.main.process, frame, await work)
            del work, frame
            for process in handles_of(kernel):
                if not process._daemon:
                    await process._ended()
            for check in kernel.final_checks:
                check()
        except BaseException as error:
            if tracer := tracer_of(kernel):
                tracer.surfaced(error)
            # A process that died unseen is the likelier cause of whatever went wrong here.
            _report_unseen_processes(kernel)
            kernel.fail_with(error, "the scenario")
        _report_unseen_processes(kernel)
        for sim_process in kernel.sim_processes:
            for event_loop in () if sim_process.dead else loop.loops_of(sim_process):
                event_loop.report_unseen_errors()
        kernel.end()

    event_loop = loop.SimLoop(kernel.main.process)
    event_loop.create_task(main())
    try:
        event_loop.run_forever()
        kernel.abort(InputError("the scenario stopped its own event loop"))
    except BaseException as error:
        kernel.fail_with(error, "the scenario")


def _report_unseen_processes(kernel: Kernel) -> None:
    for process in handles_of(kernel):
        process._report_unseen_error()


def _tear_down(kernel: Kernel) -> None:
    kernel.end()
    for process in kernel.sim_processes:
        process.die()
    first, *others = kernel.sim_processes
    pending = [task for each in loop.loops_of(first) for task in each.tasks if not task.done()]
    if not others and len(first.sim_threads) == 1 and not pending:
        loop.unwind_tasks(first, kernel.main)
        return
    with warnings.catch_warnings():
        # Unwinding finds coroutines and files that a real kill would just drop.
        warnings.simplefilter("ignore")
        _unwind(kernel)


def _unwind(kernel: Kernel) -> None:
    for process in kernel.sim_processes:
        # The first thread goes last: it unwinds the tasks of every loop in the process.
        for thread in reversed(process.sim_threads):
            # A task can swallow the kill, and its thread then parks again in the event loop.
            while thread is not kernel.main and not thread.finished:
                kernel.unwind_parked(thread)
    for process in kernel.sim_processes:
        loop.unwind_tasks(process, kernel.main)


def _is_from_dead_process(lost: Any) -> bool:
    thread = local.sim_thread
    return issubclass(lost.exc_type, Killed) or (thread is not None and thread.process.dead)
