"""The runs of one story in the simulator: a real process's plan, then other schedules.

Each run has the fewest faults that could show what it shows, so few need shrinking.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import msgspec

from simkit.engine import findings
from simkit.engine.causes import experiments
from simkit.engine.executor import Case, RunResult
from simkit.engine.inputs import Example
from simkit.engine.shards import Results, Shard, add_counts
from simkit.engine.shrink import Shrinker, Trials
from simkit.engine.simulated_executor import SimulatedExecutor
from simkit.faults.kinds import Fault, Injection, Point
from simkit.kernel.choices import Choices, PriorityChoices, UniformChoices
from simkit.kernel.wallclock import Real
from simkit.probe import planning, tokens
from simkit.probe.cases import ProbeCase
from simkit.probe.pacing import OutOfTime
from simkit.probe.simulated_run import GapInFake
from simkit.wire.flight import SILENCES

MAX_PLANNED = 2_000
# A run in doubt leaves a mark that begins so, and is never reached.
DOUBT = "a verdict: "
NOT_DETERMINISTIC = "two runs on the same choices differ"
_PLANS: dict[str, tuple[Callable[[Sequence[Point]], Iterator[ProbeCase]], ...]] = {
    "again": (planning.of_first_runs, planning.of_second_runs),
    "down": (planning.of_teardowns,),
    "abandoned": (planning.of_abandoned_runs,),
}


class StorySearch:
    """`shard.runs` is the number of runs on other schedules."""

    def __init__(
        self,
        executor: SimulatedExecutor,
        shard: Shard,
        on_change: Callable[[StorySearch, bool], object],
    ) -> None:
        self._executor, self._shard, self._on_change = executor, shard, on_change
        self._deadline_s = Real.monotonic() + shard.limit_s
        self._results = Results()
        self._trials = Trials(executor)
        executor.locates = True

    def results(self) -> Results:
        return self._results

    def run(self) -> Results:
        with contextlib.suppress(OutOfTime), self._noting_gaps():
            self._search()
        return self._results

    @contextlib.contextmanager
    def _noting_gaps(self) -> Iterator[None]:
        try:
            yield
        except GapInFake as gap:
            self._results.runs += 1
            self._results.marks[f"{DOUBT}{gap}"] = 0

    def _run(self, case: Case, choices: Choices | None = None) -> RunResult:
        if Real.monotonic() >= self._deadline_s:
            raise OutOfTime
        return self._executor.run(case, choices)

    def _search(self) -> None:
        story = self._executor.job.name.removeprefix(tokens.SIMULATED)
        plain = self._run(Case())
        if self._shard.checks_determinism:
            # The first run has also loaded the libraries.
            plain, again = self._run(Case()), self._run(Case())
            self._results.notes += [NOT_DETERMINISTIC] * (plain.digest != again.digest)
        plans = _PLANS.get(story, ())
        # Another story has told what goes wrong with no fault.
        if not (plans or self._passes(plain)):
            return
        waiting = deque(case for plan in plans for case in plan(plain.points))
        recoveries, passed = planning.Recoveries(plain.points), []
        while waiting and self._results.runs < MAX_PLANNED:
            case = waiting.popleft()
            for faults in () if recoveries.is_needless(case) else self._forms(case):
                with self._noting_gaps():
                    if self._passes(run := self._run(Case(faults=faults))):
                        waiting += recoveries.after(case, run.points)
                        passed.append(faults)
                    elif run.violation:
                        recoveries.note_failure(case)
        if waiting:
            self._results.unmet[f"{len(waiting):,} planned runs"] = f"The limit is {MAX_PLANNED:,}"
        self._try_schedules([(), *passed], plain)

    def _forms(self, case: ProbeCase) -> Iterator[tuple[Injection, ...]]:
        """Virtual time also allows a reply that never comes, and a boot that never ends."""
        bounds, first = self._executor.job.model.model.bounds, case.faults[0].fault
        variants = [0, 1] if first is Fault.BOOT_FAILURE else [0]
        if first is Fault.LOST_REPLY and case.silence == "504":
            variants = [SILENCES.index("gateway-timeout"), SILENCES.index("hang")]
        for variant in variants[: 1 if case.faults[1:] else None]:
            yield tuple(
                msgspec.structs.replace(it, seconds=bounds.longest_s(it.fault), variant=variant)
                for it in case.faults
            )

    def _try_schedules(self, plans: Sequence[tuple[Injection, ...]], plain: RunResult) -> None:
        seeds = range(self._shard.seed, self._shard.seed + self._shard.runs)
        for seed, faults in zip(seeds, itertools.cycle(plans)):
            uniform, touches = UniformChoices(seed), max(plain.touches, 1)
            choices = PriorityChoices(seed, 1, touches) if seed % 2 else uniform
            with self._noting_gaps():
                self._passes(self._run(Case(faults=faults, entropy=seed), choices))

    def _passes(self, run: RunResult) -> bool:
        results = self._results
        results.runs += 1
        results.extend_digest(run.digest)
        results.fired.update(it.fault.value for it in run.fired_faults)
        add_counts(results.marks, run.marks)  # type: ignore[arg-type]
        if run.violation and run.key not in results.seen:
            self._investigate(run)
        self._on_change(self, run.violation is not None)
        return run.violation is None and not run.marks

    def _investigate(self, failing: RunResult) -> None:
        executor, results = self._executor, self._results
        results.seen.add(failing.key)
        # A search that is killed at its limit still has this to show.
        results.unshrunk = findings.finding(executor.job, failing)
        self._on_change(self, True)
        shrinker = Shrinker(self._trials, failing, self._deadline_s, ())
        with contextlib.suppress(GapInFake):
            if len(failing.case.faults) > 1:
                shrinker.find_plainer_bug()
            if shrinker.best.case.choices:
                shrinker.shrink(Example({}))
        if shrinker.best.key not in results.findings:
            told = executor.run(shrinker.best.case, traced=True)
            if told.violation is None:
                results.notes.append(NOT_DETERMINISTIC)
                told = shrinker.best
            study = None if told is shrinker.best else experiments.study(executor, told)
            results.findings[told.key] = findings.finding(executor.job, told, study)
        results.unshrunk = None
