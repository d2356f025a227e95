"""The unit of work, one replication of one case, and the map that runs them all."""

from __future__ import annotations

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

from simkit.whatif.kind import Sample
from simkit.whatif.loading import KINDS, load_plan
from simkit.whatif.plan import PlannedCase, WhatIfPlan
from simkit.whatif.reports import WhatIfResult
from simkit.whatif.search.study import RunAll, Study
from simkit.whatif.spec import Spec
from simkit.whatif.streams import Streams
from simkit.whatif.summary import summarise
from simkit.whatif.workloads.generate import generate
from simkit.whatif.workloads.jobs import Jobs
from simkit.whatif.workloads.reshape import reshape

# Starting workers takes about a second, which less work than this would not repay.
_WORTH_WORKERS_S = 4.0


@dataclass(frozen=True)
class Replication:
    """All that a replication depends on. It reads no file, so any machine can run it."""

    spec: Spec
    trace: Jobs | None
    replication: int


# Gives the results in the order of its tasks, as the built-in `map` does.
Map = Callable[[Callable[[Replication], Sample], Sequence[Replication]], Iterable[Sample]]


def run_whatif(
    file: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None, *, map: Map = map
) -> WhatIfResult:
    """Run a what-if file, or a shipped one by name. `overrides` are as `--set` gives them.

    The result is the same whichever `map` runs the replications, such as an executor's.
    Bad input raises `simkit.InputError`.
    """
    return study_of(load_plan(file, overrides), map).run()


def study_of(plan: WhatIfPlan, map: Map) -> Study | GridStudy:
    def run_all(wanted: Sequence[tuple[PlannedCase, int]]) -> Iterable[Sample]:
        tasks = [Replication(c.spec, c.trace.jobs if c.trace else None, n) for c, n in wanted]
        return map(simulate, tasks) if tasks else []

    return GridStudy(plan, run_all) if plan.space is None else Study(plan, plan.space, run_all)


class GridStudy:
    """Runs every case in full."""

    def __init__(self, plan: WhatIfPlan, run_all: RunAll) -> None:
        self._plan, self._run_all = plan, run_all
        self._samples: list[Sample] = []

    def run(self) -> WhatIfResult:
        numbers = range(self._plan.replications)
        for sample in self._run_all([(case, n) for case in self._plan.cases for n in numbers]):
            self._samples.append(sample)
        return self.result()

    @property
    def has_a_result(self) -> bool:
        return len(self._samples) >= self._plan.replications

    def result(self) -> WhatIfResult:
        """Of the cases that are complete so far."""
        return summarise(self._plan, self._samples)


def simulate(task: Replication) -> Sample:
    streams = Streams(task.spec.seed, task.replication)
    return KINDS[task.spec.kind].simulate(task.spec, jobs_of(task, streams), streams)


def jobs_of(task: Replication, streams: Streams) -> Jobs | None:
    if (workload := getattr(task.spec, "workload", None)) is None:
        return None
    if workload.trace is None or task.trace is None:
        jobs = generate(workload, task.trace, streams)
    else:
        jobs = reshape(task.trace, workload, streams)
    horizon_s = task.spec.horizon_s
    return jobs if horizon_s is None else jobs.taken(jobs.arrival_s < horizon_s)


class Cores:
    """A map over worker processes, which are started when first needed and kept for later calls."""

    def __init__(self, count: int, *, only_if_slow: bool = False) -> None:
        self._count, self._is_slow = count, not only_if_slow
        self._executor: Executor | None = None
        self._others: set[Any] = set()

    def __enter__(self) -> Cores:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._executor is None:
            return
        if error_type is not None:
            # Otherwise this would wait for every replication that is left.
            for worker in set(multiprocessing.active_children()) - self._others:
                worker.kill()
        self._executor.shutdown()

    def __call__(
        self, work: Callable[[Replication], Sample], tasks: Sequence[Replication]
    ) -> Iterator[Sample]:
        for done, task in enumerate(tasks):
            left = len(tasks) - done
            if self._is_slow and min(self._count, left) > 1:
                futures = [self._started().submit(work, each) for each in tasks[done:]]
                yield from (future.result() for future in futures)
                return
            began_s = time.process_time()
            yield work(task)
            self._is_slow |= (time.process_time() - began_s) * (left - 1) > _WORTH_WORKERS_S

    def _started(self) -> Executor:
        if self._executor is None:
            self._others = set(multiprocessing.active_children())
            context = multiprocessing.get_context("spawn")
            ignore_sigint = (signal.SIGINT, signal.SIG_IGN)
            self._executor = ProcessPoolExecutor(self._count, context, signal.signal, ignore_sigint)
        return self._executor
