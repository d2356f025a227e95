"""The search: many runs of one scenario, until the budget or enough findings end it."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from simkit.errors import InputError
from simkit.kernel.run import Machine
from simkit.kernel.wallclock import Real
from simkit.search import story
from simkit.search.inputs import Example
from simkit.search.outcome import Finding, Outcome
from simkit.search.planner import Planner
from simkit.search.runner import Case, Job, Runner, Trial
from simkit.search.shrink import Shrinker
from simkit.wire import intercept

_RUNS_PER_EXAMPLE = 4
_RUNS_PER_EXAMPLE_WITH_FAULTS = 8
# Each further run would cost real seconds, or would fail in the same place.
_ENDS_SEARCH = ("hang", "escape")
_NOT_DETERMINISTIC = (
    "{id} did not fail again on the same choices, so its token may not replay it. Something "
    "outlives a run or is outside the simulation: a global, a cache, a fixture or a real file."
)


@dataclass(frozen=True)
class Budget:
    runs: int | None
    seed: int = 0
    seconds: float | None = None
    max_failures: int | None = 1
    shrink: bool = True

    def __post_init__(self) -> None:
        for name in ("runs", "max_failures"):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < 1):
                raise InputError(f"{name} must be a whole number of at least 1, not {value!r}")


class Search:
    def __init__(
        self, job: Job, budget: Budget, progress: Callable[[int, int], None] | None = None
    ) -> None:
        self._job = job
        self._budget = budget
        self._progress = progress
        self._runs = self._discarded = 0
        self._digest = hashlib.sha256()
        self._findings: dict[str, Finding] = {}
        self._seen: set[str] = set()
        self._notes: list[str] = []
        self._fired: Counter[str] = Counter()
        self._marks = dict.fromkeys(job.sometimes, 0)

    def run(self) -> Outcome:
        budget = self._budget
        deadline = Real.monotonic() + (math.inf if budget.seconds is None else budget.seconds)
        with Machine(intercept.install) as machine:
            runner = Runner(machine, self._job)
            for example, trial in self._trials(runner):
                self._count(trial)
                if trial.violation is not None:
                    self._investigate(runner, example, trial)
                if self._progress is not None:
                    self._progress(self._runs, len(self._findings))
                if (
                    self._runs == budget.runs
                    or len(self._findings) == budget.max_failures
                    or any(found.invariant in _ENDS_SEARCH for found in self._findings.values())
                    or Real.monotonic() >= deadline
                ):
                    break
        return self.outcome()

    def outcome(self) -> Outcome:
        doubts = [] if self._findings else self._doubts()
        return Outcome(
            "fail" if self._findings else "inconclusive" if doubts else "pass",
            self._runs,
            self._digest.hexdigest()[:16],
            tuple(self._findings.values()),
            tuple(self._notes + doubts),
            dict(sorted(self._fired.items())),
            dict(self._marks),
        )

    def _trials(self, runner: Runner) -> Iterator[tuple[Example, Trial]]:
        job, seed = self._job, self._budget.seed
        planner = Planner(seed, job.faults, job.model.model.bounds)
        repeats = _RUNS_PER_EXAMPLE_WITH_FAULTS if job.faults else _RUNS_PER_EXAMPLE
        trial = None
        for example in job.space.examples(seed):
            case = Case(example.inputs, entropy=planner.entropy())
            clean = trial = runner.run(case, planner.schedule(trial))
            yield example, clean
            # Faults would add nothing to an example that fails without them.
            for _ in range(0 if clean.violation or clean.discarded else repeats - 1):
                faults = planner.faults(clean, trial) if job.faults else ()
                case = Case(example.inputs, faults, entropy=planner.entropy())
                trial = runner.run(case, planner.schedule(trial))
                yield example, trial

    def _count(self, trial: Trial) -> None:
        self._runs += 1
        self._discarded += trial.discarded
        self._digest.update(trial.digest.encode())
        self._fired.update(str(strike.fault) for strike in trial.strikes)
        for mark, reached in trial.marks.items():
            self._marks[mark] = self._marks.get(mark, 0) + reached

    def _investigate(self, runner: Runner, example: Example, failing: Trial) -> None:
        assert failing.violation is not None
        if failing.id in self._seen:
            return
        self._seen.add(failing.id)
        if failing.violation.invariant == "hang":
            self._findings[failing.id] = story.finding(self._job, failing)
            return
        shrinker = Shrinker(runner, failing)
        if self._budget.shrink:
            shrinker.drop_faults()
            if shrinker.best is not failing and shrinker.best.id in self._seen:
                return
            self._seen.add(shrinker.best.id)
            shrinker.shrink(example)
        best = shrinker.best
        self._seen.add(best.id)
        if best.id not in self._findings:
            told = runner.run(best.case, traced=True)
            if told.violation is None or told.digest != best.digest:
                self._notes.append(_NOT_DETERMINISTIC.format(id=best.id))
                told = best
            self._findings[best.id] = story.finding(self._job, told)

    def _doubts(self) -> list[str]:
        doubts = [f"never happened: {mark}" for mark, runs in self._marks.items() if not runs]
        if self._job.faults and not self._fired:
            doubts.append("never happened: any of the faults that the scenario asks for")
        if self._discarded == self._runs:
            doubts.append("assume() rejected every input")
        return doubts
