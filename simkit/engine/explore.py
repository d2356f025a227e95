"""One shard of a search: its runs, and the shrinking of what they find."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random

from simkit.engine import findings, handlers, timeline, token
from simkit.engine.causes import experiments
from simkit.engine.coverage import Coverage
from simkit.engine.executor import Case, RunResult
from simkit.engine.expectations import merge
from simkit.engine.frontier import Frontier
from simkit.engine.inputs import Example
from simkit.engine.pairing import Pairing
from simkit.engine.planner import Planner
from simkit.engine.replaying import replay_case
from simkit.engine.schedules import Schedules
from simkit.engine.shards import NOT_SHRUNK, RUNS_PER_SHARD, Results, Shard, add_counts
from simkit.engine.shrink import AlreadyKnown, Shrinker, Trials, is_same_bug
from simkit.engine.simulated_executor import SimulatedExecutor
from simkit.engine.sweep import single_faults
from simkit.errors import InputError
from simkit.kernel.branches import Branch
from simkit.kernel.wallclock import Real

_RUNS_PER_EXAMPLE = 4
_RUNS_PER_EXAMPLE_WITH_FAULTS = 8
# Of those runs, while there are leads to follow.
_TURNS_FOR_LEADS = range(2, 6)
# Breadth comes first, since nearly every early run is new in some way. With no inputs to draw, it
# ends sooner if each fault has met each operation.
_SHARDS_OF_BREADTH = 2
_SWEPT_PER_SHARD = RUNS_PER_SHARD // 2
_SCHEDULES_FOR_SAVED = 8
# A crash loop in a long outage can take as long as all other runs together, and so would each run
# that adds a fault to it. Those wait until after the shards of breadth.
_RUNAWAY_FACTOR, _RUNAWAY_POINTS = 20, 1000
_NOT_DETERMINISTIC = (
    "not deterministic: {what}. {divergence} Something outlives a run or is outside the "
    "simulation: a global, a cache, a fixture or a real file."
)
# By then, whatever is set up on first use has been.
_REPEATED_RUN = 3


class ShardSearch:
    """`on_change` is told whether a failure is among the news."""

    def __init__(
        self,
        executor: SimulatedExecutor,
        shard: Shard,
        on_change: Callable[[ShardSearch, bool], object],
    ) -> None:
        self._on_change = on_change
        self._last_run_by_s = Real.monotonic() + shard.seconds
        self._deadline_s = Real.monotonic() + shard.limit_s
        self._executor = executor
        self._job = job = executor.job
        self._shard = shard
        self._results = Results(
            default_runs=job.default_runs, marks=dict.fromkeys(job.sometimes, 0)
        )
        self._results.wants_faults = bool(job.faults)
        self._results.unmet_faults = dict.fromkeys(job.faults.required, "")
        self._coverage = Coverage(job.faults)
        self._branches: set[Branch] = set()
        self._trials = Trials(executor)
        self._frontier = Frontier(shard.seed, job.faults, job.model.model.bounds)
        self._learns = job.faults and (not job.space.names or shard.number >= _SHARDS_OF_BREADTH)
        self._clean_points = 0
        self._pairing: Pairing | None = None
        # A search that was asked to be shorter than the scenario's own is just that short.
        is_whole = shard.number == 0 and shard.runs >= min(job.default_runs, RUNS_PER_SHARD)
        if job.tries_every_pair and job.faults and is_whole:
            self._pairing = Pairing(job.faults, job.model.model.bounds, not job.space.names)

    def run(self) -> Results:
        results, shard = self._results, self._shard
        for saved in shard.saved:
            self._try_saved(saved)
            if results.ends_search:
                return self.results()
        runs = itertools.islice(self._runs(), shard.runs)
        for example, run in self._covered(itertools.chain(runs, self._missing_pairs())):
            self._count(run)
            if self._pairing:
                self._pairing.learn(example, run)
            if self._learns and self._may_build_on(run):
                self._frontier.learn(example, run)
            if run.violation is not None:
                self._investigate(example, run)
            elif shard.checks_determinism and results.runs == min(_REPEATED_RUN, shard.runs):
                self._repeat(run)
            if Real.monotonic() >= self._last_run_by_s:
                break
            if results.findings and (results.ends_search or self._has_enough()):
                break
            self._on_change(self, False)
        return self.results()

    def results(self) -> Results:
        reached = handlers.reached(self._branches)
        return replace(self._results, coverage=self._coverage.table(), handlers=reached)

    def _covered(
        self, runs: Iterator[tuple[Example, RunResult]]
    ) -> Iterator[tuple[Example, RunResult]]:
        """Only the search's own runs pay for their branches, and not the shrinker's."""
        executor, is_asked = self._executor, self._shard.reports_handlers
        while True:
            executor.covers = is_asked or bool(self._learns and self._frontier.wants_branches)
            made = next(runs, None)
            executor.covers = False
            if made is None:
                return
            if is_asked:
                self._branches.update(made[1].branches)
            yield made

    def _has_enough(self) -> bool:
        found = self._results.findings.keys() | self._shard.found
        return len(found) >= (self._shard.max_failures or math.inf)

    def _try_saved(self, text: str) -> None:
        try:
            saved = token.decode(text)
            run, _, _ = replay_case(self._executor, saved, _SCHEDULES_FOR_SAVED, traced=False)
        except InputError:
            return  # The scenario has changed since, and takes other inputs.
        if run.violation is not None:
            self._investigate(Example(saved.inputs), run)

    def _repeat(self, run: RunResult) -> None:
        if self._executor.run(run.case).digest != run.digest:
            first, second = (self._executor.run(run.case, traced=True) for _ in range(2))
            if first.digest != second.digest:
                self._note_divergence("two runs on the same choices differ", first, second)

    def _note_divergence(self, what: str, first: RunResult, second: RunResult) -> None:
        divergence = timeline.divergence(first.history, second.history)
        self._results.notes.append(_NOT_DETERMINISTIC.format(what=what, divergence=divergence))

    def _runs(self) -> Iterator[tuple[Example, RunResult]]:
        """Planned runs find bugs sooner, so they begin. Only the sweep is sure to miss no call."""
        job, number, planned = self._job, self._shard.number, self._planned_runs()
        example, clean = next(planned)
        yield example, clean
        if not (job.space.names or clean.violation or clean.discarded):
            yield from itertools.islice(planned, 0 if number else _SWEPT_PER_SHARD - 1)
            singles = single_faults(clean.points, job.faults, job.model.model.bounds)
            for fault in singles[number * _SWEPT_PER_SHARD :][:_SWEPT_PER_SHARD]:
                yield example, self._executor.run(replace(clean.case, faults=(fault,)))
        yield from planned

    def _planned_runs(self) -> Iterator[tuple[Example, RunResult]]:
        job, executor, seed = self._job, self._executor, self._shard.seed
        random = Random(seed)
        planner = Planner(random, job.faults, job.model.model.bounds, not job.space.names)
        schedules = Schedules(executor, random, self._shard.number * RUNS_PER_SHARD)
        repeats = _RUNS_PER_EXAMPLE_WITH_FAULTS if job.faults else _RUNS_PER_EXAMPLE
        for example in job.space.examples(seed, self._shard.number):
            clean = run = schedules.run(Case(example.inputs, entropy=planner.entropy()))
            self._clean_points = len(clean.points)
            yield example, clean
            # Faults would add nothing to an example that fails without them.
            for turn in range(0 if clean.violation or clean.discarded else repeats - 1):
                goes_deep = planner.has_tried_all or self._shard.number >= _SHARDS_OF_BREADTH
                if goes_deep and turn in _TURNS_FOR_LEADS and (lead := self._frontier.take()):
                    executor.covers |= self._frontier.wants_branches
                    yield lead[0], executor.run(lead[1])
                    continue
                previous = run if self._may_build_on(run) else clean
                faults = planner.faults(clean, previous) if job.faults else ()
                run = schedules.run(Case(example.inputs, faults, entropy=planner.entropy()))
                yield example, run

    def _may_build_on(self, run: RunResult) -> bool:
        most = max(_RUNAWAY_POINTS, _RUNAWAY_FACTOR * self._clean_points)
        return len(run.points) <= most or self._shard.number >= _SHARDS_OF_BREADTH

    def _missing_pairs(self) -> Iterator[tuple[Example, RunResult]]:
        for example, case in self._pairing.cases() if self._pairing else ():
            yield example, self._executor.run(case)

    def _count(self, run: RunResult) -> None:
        results = self._results
        results.runs += 1
        results.discarded += run.discarded
        results.failed += run.violation is not None
        results.extend_digest(run.digest)
        for fired in run.fired_faults:
            results.fired[fired.fault.value] += 1
            results.unmet_faults.update(dict.fromkeys(self._job.faults.met_by(fired)))
        if not run.discarded:
            merge(results.unmet, run.unmet)
        add_counts(results.marks, run.marks)  # type: ignore[arg-type]
        self._coverage.count(run)

    def _is_known(self, run: RunResult) -> bool:
        return run.key in self._results.seen or run.key in self._shard.known

    def _located(self, failing: RunResult) -> RunResult:
        """Runs note their stacks only from the first failure on, so that one is made again."""
        if self._executor.locates:
            return failing
        self._executor.locates = True
        again = self._executor.run(failing.case)
        return again if again.violation and again.digest == failing.digest else failing

    def _investigate(self, example: Example, failing: RunResult) -> None:
        assert failing.violation is not None
        results, failing = self._results, self._located(failing)
        if self._is_known(failing):
            return
        known = results.seen | self._shard.known
        results.seen.add(failing.key)
        # A search that is killed as it shrinks still has this to show.
        results.unshrunk = findings.finding(self._job, failing)
        self._on_change(self, True)
        self._shrink(example, failing, known)
        results.unshrunk = None
        self._on_change(self, True)

    def _shrink(self, example: Example, failing: RunResult, known: set[str]) -> None:
        results = self._results
        shrinker = Shrinker(self._trials, failing, self._deadline_s, known)
        if self._shard.shrink:
            with contextlib.suppress(AlreadyKnown):
                shrinker.find_plainer_bug()
                if not is_same_bug(shrinker.best, failing):
                    # Another run may show it alone, and the plainer bug may be in a baseline.
                    results.seen.discard(failing.key)
                if shrinker.best.key not in known:
                    results.seen.add(shrinker.best.key)
                    shrinker.shrink(example)
            if shrinker.is_late:
                results.notes.append(NOT_SHRUNK)
        best = shrinker.best
        results.seen.add(best.key)
        if best.key not in known:
            told = self._executor.run(best.case, traced=True)
            if told.violation is None or told.digest != best.digest:
                what = f"{best.id} did not fail again in the same way, so its token may not replay"
                self._note_divergence(what, best, told)
                told = best
            # An experiment that hangs or runs out of time must not cost the finding.
            results.unshrunk = findings.finding(self._job, told)
            if told is not best and self._shard.shrink and not shrinker.is_late:
                self._on_change(self, True)
                studied = experiments.study(self._executor, told)
                results.unshrunk = findings.finding(self._job, told, studied)
            results.findings[told.key] = results.unshrunk
