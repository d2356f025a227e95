"""What a scenario sets up and so expects to happen. A search in which one never does is no pass."""

from __future__ import annotations

import asyncio
import functools
import gc
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from simkit.kernel import sources
from simkit.kernel.history import broken
from simkit.kernel.loop import loops_of
from simkit.kernel.objects import Kernel, SimProcess
from simkit.kernel.process import handles_of
from simkit.kernel.threads import pools_of

# For each thing expected, why it did not happen, which may be "", or None if it did.
Unmet = dict[str, str | None]
_CUT_SHORT = "The scenario ended first"


def merge(total: Unmet, more: Mapping[str, str | None]) -> None:
    """Once is enough."""
    for what, why in more.items():
        if why is None or what not in total:
            total[what] = why


class Expectations:
    """Those of one run."""

    def __init__(self, kernel: Kernel) -> None:
        self.unmet: Unmet = {}
        self._kernel = kernel
        self._judges: list[tuple[str, Callable[[], str | None]]] = []
        kernel.final_checks.append(self._conclude)

    def expect(self, what: str, why_not: str = "") -> None:
        self.unmet.setdefault(what, why_not)

    def meet(self, what: str) -> None:
        self.unmet[what] = None

    def judge_at_end(self, what: str, why_not: Callable[[], str | None]) -> None:
        self._judges.append((what, why_not))

    def unawaited(self) -> list[str]:
        return [
            f"{process.name} called {call} and never awaited it"
            for process in self._kernel.sim_processes
            for call in dict.fromkeys(process.loose_ends.unawaited)
        ]

    def _conclude(self) -> None:
        kernel = self._kernel
        if dropped := self.unawaited():
            kernel.record("scenario", "note", "ends with a coroutine that never ran")
            raise broken("never-awaited", dropped[0])
        for what, why_not in self._judges:
            self._settle(what, why_not())
        self._judge_processes()
        self._judge_tasks()
        self._judge_threads()
        self._judge_rules()
        for process in kernel.sim_processes:
            if process.loose_ends.kept:
                self._judge_kept_coroutines(process)
            for call, error in process.loose_ends.bad_calls:
                self.expect(call, error)

    def _settle(self, what: str, why_not: str | None) -> None:
        merge(self.unmet, {what: why_not})

    def _judge_processes(self) -> None:
        kernel = self._kernel
        for process in handles_of(kernel):
            if not process._where:
                continue
            what = f"the {'daemon' if process._daemon else 'process'} spawned here{process._where}"
            cause = _CUT_SHORT if process.alive else "It was killed first"
            self._settle(f"a start of {what}", None if process._has_started else cause)
            if not process._daemon:
                continue
            # A fault can both cause a crash and forestall one.
            if process._restart and process._has_started and not self._kernel.has_met_fault():
                why_not = None
                if (error := process._lasting_error()) is not None:
                    cause = kernel.describe(error) + sources.raised_at(error)
                    why_not = f"It only ever crashes, with {cause}"
                self._settle(f"a lasting run of {what}", why_not)

    def _judge_tasks(self) -> None:
        """Those of the scenario itself, and its SimPy processes."""
        for loop in loops_of(self._kernel.main.process):
            for task in loop.tasks:
                if task is not asyncio.current_task() and not task.cancelling():
                    self._judge_start("task", task.get_coro())
        for process in self._kernel.clock.simpy_processes:
            self._judge_start("SimPy process", process._generator)

    def _judge_start(self, kind: str, work: Any) -> None:
        code = getattr(work, "cr_code", None) or getattr(work, "gi_code", None)
        if code is None or not (sources.is_local(code.co_filename) or _is_kits_call(code)):
            return
        state = (inspect.getgeneratorstate, inspect.getcoroutinestate)[inspect.iscoroutine(work)]
        what = f"a start of the {kind} {_called(code)}"
        self._settle(what, _CUT_SHORT if state(work).endswith("CREATED") else None)

    def _judge_threads(self) -> None:
        """Python would wait for those of the scenario itself, and a run does not."""
        main = self._kernel.main
        threads = [it for it in main.process.sim_threads if it is not main and not it.daemon]
        if threads:
            why_not = None if all(it.finished for it in threads) else f"{_CUT_SHORT}: join them"
            self._settle("an end to the threads that the scenario starts", why_not)
        if pools := pools_of(main.process).values():
            why_not = _CUT_SHORT if any(pool.has_unstarted_job for pool in pools) else None
            self._settle("a start of each job that the scenario gives a thread pool", why_not)

    def _judge_kept_coroutines(self, process: SimProcess) -> None:
        ends = process.loose_ends
        if ends.has_cancelled_unstarted_task or self._kernel.has_met_fault():
            return
        in_tasks = [task.get_coro() for loop in loops_of(process) for task in loop.tasks]
        unstarted = {
            code
            for reference, code in ends.kept
            if (work := reference()) is not None
            and inspect.getcoroutinestate(work) == inspect.CORO_CREATED
            and work not in in_tasks
        }
        for _, code in ends.kept:
            why_not = "It was made and never awaited" if code in unstarted else None
            self._settle(f"a start of the coroutine {_called(code)}", why_not)

    def _judge_rules(self) -> None:
        kernel = self._kernel
        if made := [rule for process in kernel.sim_processes for rule in process.loose_ends.made]:
            hooks = [hook for hooks in kernel.listeners.values() for hook in hooks]
            in_use = _held_by(getattr(hook, "__self__", None) for hook in hooks)
            for rule, where in made:
                what = f"a check of the invariant {type(rule).__name__}{where}"
                self._settle(what, None if id(rule) in in_use else "Pass it to sim.check")


def _is_kits_call(code: Any) -> bool:
    return code.co_qualname in ("Sim.eventually", "AsyncProxy._call")


@functools.lru_cache(maxsize=256)
def _called(code: Any) -> str:
    if _is_kits_call(code):
        return "for sim.eventually" if code.co_name == "eventually" else "for a call to a port"
    return f"{code.co_name}() ({sources.place(code.co_filename, code.co_firstlineno)})"


def _held_by(rules: Iterable[object]) -> set[int]:
    """The ids of the rules, and of those that they hold in attributes and collections."""
    found: set[int] = set()
    left = list(rules)
    while left:
        if id(item := left.pop()) not in found:
            found.add(id(item))
            if isinstance(item, list | tuple | set | dict) or inspect.ismethod(item):
                left += gc.get_referents(item)
            elif any(base.__name__ == "Invariant" for base in type(item).__mro__):
                left += vars(item).values()
    return found
