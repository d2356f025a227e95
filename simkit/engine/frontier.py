"""Follows up runs in which a fault led the code somewhere new, with one more fault there.

Somewhere new is a branch of the user's code, or a sequence of three operations. The second costs
nothing to see, and tells apart the states of one loop.
"""

from dataclasses import replace
from random import Random

from simkit.engine.executor import Case, RunResult
from simkit.engine.handlers import own_branches
from simkit.engine.inputs import Example
from simkit.engine.planner import injections_at
from simkit.faults.kinds import Bounds, Selection
from simkit.kernel.branches import Branch

_OPERATIONS_IN_A_STATE = 3
_PLACES_PER_RUN = 2
# Following branches slows a run, so after this many with no new one only a few are followed.
_PATIENCE, _THEN_EVERY = 6, 12
_LARGE_EVERY = 16


class Frontier:
    def __init__(self, seed: int, selection: Selection, bounds: Bounds) -> None:
        self._random = Random(seed)
        self._selection = selection
        self._bounds = bounds
        self._seen: set[tuple[str, ...]] = set()
        self._leads: list[tuple[Example, Case, bool]] = []
        self._branches: set[Branch] = set()
        self._stale_runs = 0
        self._large_runs = 0

    @property
    def wants_branches(self) -> bool:
        """Of the next run."""
        if self._large_runs:
            return not self._large_runs % _LARGE_EVERY
        if not self._branches:
            return not self._stale_runs
        return self._stale_runs < _PATIENCE or not self._stale_runs % _THEN_EVERY

    def _new_places(self, run: RunResult) -> list[int]:
        """The point after each new branch. Those that an error led to come first."""
        new = own_branches(run.branches.keys() - self._branches) if self.wants_branches else []
        self._branches.update(new)
        self._stale_runs = 0 if new else self._stale_runs + 1
        self._large_runs += run.is_large
        ranked = sorted((branch[1] > 0, run.branches[branch]) for branch in new)
        return [at for _, at in ranked if at < len(run.points)]

    def learn(self, example: Example, run: RunResult) -> None:
        operations = [point.operation for point in run.points]
        first_at: dict[tuple[str, ...], int] = {}
        for at in range(len(operations)):
            state = tuple(operations[max(0, at + 1 - _OPERATIONS_IN_A_STATE) : at + 1])
            if state not in self._seen:
                first_at.setdefault(state, at)
        self._seen.update(first_at)
        case, branches = run.case, self._new_places(run)
        if not case.faults or run.violation or run.discarded:
            return
        struck = {fault: run.place_of(fault) for fault in case.faults}
        places = dict.fromkeys([*branches, *first_at.values()])
        for at in [at for at in places if at > min(struck.values())][:_PLACES_PER_RUN][::-1]:
            earlier = [fault for fault in struck if struck[fault] < at]
            faults = injections_at(run.points[at], self._selection, self._bounds)
            self._random.shuffle(faults)
            plans = (replace(case, faults=(*earlier, it)) for it in faults)
            self._leads += [(example, plan, at in branches) for plan in plans]

    def take(self) -> tuple[Example, Case] | None:
        """The latest lead. It keeps its run's choices, so that it gets to the same place."""
        if not self._leads:
            return None
        example, case, is_from_branch = self._leads.pop()
        if is_from_branch:
            self._stale_runs = 0  # The next branch on this way must not go unseen.
        return example, case
