"""Runs the optimiser on a plan, confirms its answer, and sees how that moves with demand."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from simkit.whatif.kind import Sample
from simkit.whatif.plan import PlannedCase, Space, WhatIfPlan
from simkit.whatif.ranges import Point
from simkit.whatif.reports import WhatIfResult
from simkit.whatif.results import WhatIfCase, WhatIfDemand, WhatIfSearch
from simkit.whatif.search.optimiser import Optimiser, Outcome, Problem
from simkit.whatif.shortfall import shortfall
from simkit.whatif.summary import summarise

# Runs these replications of these cases, and keeps their order.
RunAll = Callable[[Sequence[tuple[PlannedCase, int]]], Iterable[Sample]]
_TRIALS, _TRIALS_FOR_A_KEY = 40, 20
# For a replay that only becomes random when its demand is scaled.
_SCALED_REPLICATIONS = 5
# A round of fresh replications that leaves the answer in doubt is followed by another.
_MOST_CONFIRMATIONS = 3


class Study:
    def __init__(self, plan: WhatIfPlan, space: Space, run_all: RunAll) -> None:
        self._plan, self._space, self._run_all = plan, space, run_all
        self._spec = plan.cases[0].spec
        self._budget = self._spec.max_trials or _TRIALS + _TRIALS_FOR_A_KEY * len(space.ranges)
        self._main = _Trials(plan, space, run_all, 1.0, self._budget)
        self._refuted: list[Point] = []
        self._confirmation: WhatIfCase | None = None
        self._demand: list[WhatIfDemand] = []
        self._confirmation_runs = self._demand_runs = 0
        self._is_finished = self._is_demand_cut_short = False

    def run(self) -> WhatIfResult:
        self._main.start(self._main.optimiser.opening())
        while (best := self._main.optimiser.search()) is not None and not self._confirm(best):
            self._refuted.append(best)
            self._main.optimiser.bar(best)
        change = self._spec.demand_change
        is_scalable = all(each.key != "workload.scale" for each in self._space.ranges)
        if best is not None and change and is_scalable and self._plan.cases[0].workload:
            for scale in (1 - change, 1 + change):
                self._demand.append(self._with_demand(best, scale))
        self._is_finished = True
        return self.result()

    @property
    def has_a_result(self) -> bool:
        return bool(self._main.complete())

    def result(self) -> WhatIfResult:
        """Of what has been run so far. Only cases with all their replications are compared."""
        main, plan = self._main, self._plan
        points = [point for point in main.complete() if point not in self._refuted]
        count = plan.replications
        if not points:
            # Each was refuted, which its fresh replications are kept to show.
            points, count = self._refuted, 2 * count
        samples = [sample for point in points for sample in main.samples[point][:count]]
        cases = [main.case(point) for point in points]
        result = summarise(replace(plan, cases=cases, replications=count), samples)
        partial = [point for point in sorted(main.samples) if point not in points]
        search = WhatIfSearch(
            {each.key: each.values for each in self._space.ranges},
            [main.judged(point, 0, main.optimiser.counts.get(point, 1)) for point in partial],
            main.runs,
            self._confirmation,
            self._confirmation_runs,
            [main.case(point).params for point in self._refuted],
            self._demand,
            self._demand_runs,
        )
        warnings = list(result.warnings)
        if not self._is_finished:
            warnings.insert(0, "Interrupted, so this is only the best setting found so far.")
        elif main.optimiser.is_cut_short:
            warnings.append(
                f"The search stopped after {len(main.samples)} settings, and others may be a "
                "little better. Raise max_trials, or narrow the ranges."
            )
        elif self._is_demand_cut_short:
            warnings.append("With other demand, a longer search may do better. Raise max_trials.")
        return replace(result, search=search, warnings=warnings)

    def _confirm(self, best: Point) -> bool:
        """The best of many is partly the luckiest, so it must hold on replications not yet seen."""
        main, count = self._main, self._plan.replications
        if not main.case(best).spec.is_random:
            return True
        for end in range(2 * count, (1 + _MOST_CONFIRMATIONS) * count + 1, count):
            main.ensure([best], end)
            fresh, pooled = main.judged(best, count, end), main.judged(best, 0, end)
            if fresh.goal != "missed" and pooled.goal == "met":
                self._confirmation, self._confirmation_runs = fresh, end - count
                return True
            if pooled.goal == "missed":
                break
        return False

    def _with_demand(self, best: Point, scale: float) -> WhatIfDemand:
        plan = self._plan
        if not self._main.case(best).spec.is_random:
            plan = replace(plan, replications=_SCALED_REPLICATIONS)
        trials = _Trials(plan, self._space, self._run_all, scale, max(1, self._budget // 3))
        trials.start(_around(best, self._space, scale))
        trials.optimiser.complete(best)
        found = trials.optimiser.search()
        self._demand_runs += trials.runs
        if found is not None and trials.optimiser.is_cut_short:
            below = (
                (*found[:key], at - 1, *found[key + 1 :]) for key, at in enumerate(found) if at
            )
            self._is_demand_cut_short |= any(point not in trials.samples for point in below)
        cheapest = None if found is None else trials.judged(found, 0, plan.replications)
        return WhatIfDemand(round(scale, 9), trials.judged(best, 0, plan.replications), cheapest)


def _around(best: Point, space: Space, scale: float) -> list[Point]:
    """The point, with all of its amounts moved with demand, and with each moved alone."""
    moved = [
        int(np.clip(at + math.copysign(max(1, round(at * abs(scale - 1))), scale - 1), 0, last))
        if each.is_ordered
        else min(at + 1, last)
        if at < last
        else 0
        for at, each in zip(best, space.ranges, strict=True)
        for last in [len(each.values) - 1]
    ]
    together = (m if r.is_ordered else b for m, b, r in zip(moved, best, space.ranges, strict=True))
    alone = [(*best[:key], at, *best[key + 1 :]) for key, at in enumerate(moved)]
    return [best, tuple(together), *alone]


class _Trials:
    """The replications that have been run at one level of demand."""

    def __init__(
        self, plan: WhatIfPlan, space: Space, run_all: RunAll, scale: float, budget: int
    ) -> None:
        self._plan, self._space, self._run_all, self._scale = plan, space, run_all, scale
        self.samples: dict[Point, list[Sample]] = {}
        self._first: list[Sample] = []
        problem = Problem(
            [each.positions for each in space.ranges],
            [each.is_ordered for each in space.ranges],
            plan.replications,
            lambda point: space.case_at(point) is not None,
            self._outcome,
        )
        self.optimiser = Optimiser(problem, plan.cases[0].spec.seed, budget)

    @property
    def runs(self) -> int:
        return sum(map(len, self.samples.values()))

    def complete(self) -> list[Point]:
        return sorted(p for p, run in self.samples.items() if len(run) >= self._plan.replications)

    def case(self, point: Point) -> PlannedCase:
        case = self._space.case_at(point)
        assert case is not None
        if self._scale == 1 or case.workload is None:
            return case
        workload = msgspec.structs.replace(case.workload, scale=case.workload.scale * self._scale)
        return replace(case, spec=msgspec.structs.replace(case.spec, workload=workload))

    def start(self, points: Iterable[Point]) -> None:
        points = [point for point in dict.fromkeys(points) if self._space.case_at(point)]
        points = points or [self._space.first]
        self.ensure(points, 1)
        self._first = [self.samples[point][0] for point in points]
        self.optimiser.start(points)

    def ensure(self, points: Sequence[Point], count: int) -> None:
        wanted = [(p, n) for p in points for n in range(len(self.samples.get(p, ())), count)]
        samples = self._run_all([(self.case(point), number) for point, number in wanted])
        for (point, _), sample in zip(wanted, samples, strict=True):
            self.samples.setdefault(point, []).append(sample)

    def judged(self, point: Point, first: int, end: int) -> WhatIfCase:
        # A batch is billed until the slowest case ends, for which the first few stand in.
        aligned = self._plan.kind.aligned
        samples = [aligned([each, *self._first])[0] for each in self.samples[point][first:end]]
        plan = replace(self._plan, cases=[self.case(point)], replications=len(samples))
        return summarise(plan, samples).cases[0]

    def _outcome(self, point: Point, count: int) -> Outcome:
        self.ensure([point], count)
        plan, case = self._plan, self.judged(point, 0, count)
        cost = case.metrics[plan.minimise].value
        miss = shortfall(plan.goals, plan.kind, case, is_final=count == plan.replications)
        return Outcome(math.inf if cost is None else cost, miss)
