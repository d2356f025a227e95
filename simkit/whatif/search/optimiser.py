"""Finds the cheapest point of a lattice that meets a goal, with few simulations.

Each step models the cost and the miss from all that has been run, and runs the point with the most
to gain. A new point gets one replication, and only those that could still win get more.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from simkit.whatif.ranges import Point
from simkit.whatif.search.surrogate import Surrogate
from simkit.whatif.statistics import Floats

# A point that is less likely than this to beat the best is not run.
_LEAST_CHANCE = 0.04
_LEAST_SPARE_CHANCE = 0.001
_SHARE_OF_GRID = 0.2
# Savings below this share are not looked for.
_LEAST_SAVING = 2e-4
_NOTABLE_SAVING = 2e-3
# About twice the limit. One replication can miss by more, but a mean of three seldom does.
_NEAR_MISS = 0.7
_WIDE_GAP = 5  # In values of one key.
_MAX_CANDIDATES = 1_500
_MAX_MODELLED = 70


@dataclass(frozen=True)
class Outcome:
    cost: float
    miss: float  # Above 0 if the goal is missed, and larger for a worse miss.


@dataclass(frozen=True)
class Problem:
    positions: Sequence[Floats]  # Of each key's values, from 0 to 1.
    is_ordered: Sequence[bool]
    replications: int
    is_possible: Callable[[Point], bool]
    run: Callable[[Point, int], Outcome]  # Over that many replications, from the first.


class Optimiser:
    def __init__(self, problem: Problem, seed: int, max_points: int) -> None:
        self._problem, self._max_points = problem, max_points
        self._rng = np.random.default_rng(abs(seed))
        self._sizes = np.array([len(each) for each in problem.positions])
        self._models = [Surrogate(np.array(problem.is_ordered), self._rng) for _ in range(2)]
        self._stages = sorted({1, min(3, problem.replications), problem.replications})
        self._seen: list[tuple[Point, int, Outcome]] = []
        self._barred: set[Point] = set()
        self.counts: dict[Point, int] = {}  # Replications so far.
        self.outcomes: dict[Point, Outcome] = {}
        self.is_cut_short = False

    def opening(self) -> list[Point]:
        """A Latin hypercube: few points, among which each key is low, middling and high."""
        count = len(self._sizes) + 2
        strata = np.array([self._rng.permutation(count) for _ in self._sizes]).T / (count - 1)
        return self._nearest(0.05 + 0.9 * strata)

    def start(self, points: Iterable[Point]) -> None:
        for point in points:
            if point not in self.counts and self._is_possible(point):
                self._advance(point)

    def complete(self, point: Point) -> None:
        if self.counts.get(point, 0) < self._problem.replications:
            self._advance(point, self._problem.replications)

    def bar(self, point: Point) -> None:
        """It cannot be the answer, whatever its figures say."""
        self._barred.add(point)

    def best(self) -> Point | None:
        met = [point for point in self._complete() if self.outcomes[point].miss <= 0]
        return min(met, key=lambda point: (self.outcomes[point].cost, point), default=None)

    def search(self) -> Point | None:
        while (point := self._next()) is not None:
            self._advance(point)
        if (best := self.best()) is None and self.outcomes:
            # The nearest miss is reported, so it needs all of its replications.
            nearest = min(self.outcomes, key=lambda point: self.outcomes[point].miss)
            self.complete(nearest)
            return self.best()
        return best

    def _complete(self) -> list[Point]:
        full = self._problem.replications
        return [p for p, count in self.counts.items() if count == full and p not in self._barred]

    def _is_possible(self, point: Point) -> bool:
        if point not in self._barred and not self._problem.is_possible(point):
            self._barred.add(point)
        return point not in self._barred

    def _advance(self, point: Point, count: int = 0) -> None:
        count = count or next(stage for stage in self._stages if stage > self.counts.get(point, 0))
        self.outcomes[point] = outcome = self._problem.run(point, count)
        self.counts[point] = count
        self._seen.append((point, count, outcome))

    def _next(self) -> Point | None:
        if (halfway := self._halfway()) is not None:
            return halfway
        points = self._candidates()
        if len(self.counts) < 2:
            return next((p for p in points if p not in self.counts and self._is_possible(p)), None)
        counts = np.array([self.counts.get(point, 0) for point in points])
        chances, gains, leader = self._prospects(points, counts)
        found = self._choose(points, counts, chances, gains, leader, _LEAST_CHANCE)
        found = self._unchecked() if found is None else found
        if found is None and self._has_runs_to_spare() and 2 * len(self.counts) < self._max_points:
            found = self._choose(points, counts, chances, chances, leader, _LEAST_SPARE_CHANCE)
        return found

    def _halfway(self) -> Point | None:
        """Between the leader and the nearest cheaper miss. A smooth model creeps up on a cliff."""
        outcomes, front = self.outcomes, self._front()
        if not front or outcomes[leader := front[0]].miss > 0:
            return None
        cost = outcomes[leader].cost
        misses = [p for p in front if outcomes[p].miss > 0 and outcomes[p].cost < cost]
        if not misses:
            return None
        gaps = np.abs(np.array(misses) - leader)
        nearest = int(gaps.sum(1).argmin())
        (halfway,) = self._nearest(self._positions([leader, misses[nearest]]).mean(0)[None])
        is_wide = (gaps[nearest] * self._problem.is_ordered).max() >= _WIDE_GAP
        return halfway if is_wide and self._is_new(halfway) else None

    def _has_runs_to_spare(self) -> bool:
        """It may take a fifth of the grid's runs, less those that finish and confirm a point."""
        full = self._problem.replications
        allowed = _SHARE_OF_GRID * full * math.prod(self._sizes.tolist()) - 3 * full
        return sum(self.counts.values()) < allowed

    def _choose(
        self,
        points: list[Point],
        counts: Floats,
        chances: Floats,
        gains: Floats,
        leader: int | None,
        least: float,
    ) -> Point | None:
        is_open = (chances > least) & (counts < self._problem.replications)
        new, begun = is_open & (counts == 0), is_open & (counts > 0)
        if len(self.counts) >= self._max_points:
            self.is_cut_short |= bool((gains[new] > _NOTABLE_SAVING).any())
            new[:] = False
        # Cheap looks come first, unless the leader's own standing is what they are waiting on.
        order = [*_by(gains, new & (chances > 0.25))]
        if leader is not None and counts[leader] < self._problem.replications:
            order.append(leader)
        order += [*_by(gains, new), *_by(gains, begun)]
        return next((points[at] for at in order if self._is_possible(points[at])), None)

    def _unchecked(self) -> Point | None:
        """The models can be wrong, so some points are run whatever they say."""
        if (best := self.best()) is None:
            # More of a key usually serves better, and otherwise less does.
            corners = self._within(np.array([self._sizes - 1, self._sizes * 0]))
            return next(filter(self._is_new, corners), None)
        steps = np.eye(len(best), dtype=int)
        around = self._within(np.concatenate([best - steps, best + steps]))
        points = [best, *dict.fromkeys([*around, *self.counts])]
        extra = self._models[0].predict(self._positions(points), 0)[0]
        cheaper = [points[at] for at in _by(-extra, extra < -_LEAST_SAVING)]
        begun = [p for p in cheaper if 0 < self.counts.get(p, 0) < self._problem.replications]
        wanted = [*filter(self._is_new, cheaper), *(p for p in begun if self.outcomes[p].miss <= 0)]
        if self._has_runs_to_spare():
            doubtful = (
                p for p in begun if self.counts[p] < 3 or self.outcomes[p].miss < _NEAR_MISS
            )
            wanted += (point for point in doubtful if point in around)
        return next(filter(self._is_possible, wanted), None)

    def _is_new(self, point: Point) -> bool:
        has_room = len(self.counts) < self._max_points
        return has_room and point not in self.counts and self._is_possible(point)

    def _prospects(self, points: list[Point], counts: Floats) -> tuple[Floats, Floats, int | None]:
        """Each point's chance of beating the leader, what it can expect to gain, and the leader."""
        self._fit()
        cost_model, miss_model = self._models
        positions = self._positions(points)
        misses, doubts = miss_model.predict(positions)
        meets = _below_zero(misses / doubts)
        for at in np.flatnonzero(counts == self._problem.replications):
            meets[at] = self.outcomes[points[at]].miss <= 0
        likely = np.flatnonzero((meets > 0.5) & (counts > 0))
        if not len(likely):
            # Coming nearer to the goal is the only gain so far.
            least = max(0.0, float(misses[counts > 0].min(initial=math.inf)) - 0.05)
            nearer = _below_zero((misses - least) / doubts)
            return np.maximum(meets, nearer / 4), nearer * doubts, None
        leader = int(likely[np.argmin(cost_model.predict(positions[likely])[0])])
        extra, doubts = cost_model.predict(positions, leader)
        scores = (extra + _LEAST_SAVING) / doubts
        cheaper = _below_zero(scores)
        gains = doubts * (np.exp(-(scores**2) / 2) / math.sqrt(math.tau) - scores * cheaper)
        return meets * cheaper, meets * np.maximum(gains, doubts * cheaper / 10), leader

    def _fit(self) -> None:
        """To the runs nearest the front, so that a step's own time stays small."""
        seen = self._seen
        positions = self._positions([point for point, _, _ in seen])
        if len(seen) > _MAX_MODELLED:
            gaps = np.abs(positions - self._positions([self._front()[0]])).sum(1)
            gaps[: _MAX_MODELLED // 4] = gaps[-_MAX_MODELLED // 4 :] = 0
            kept = np.argsort(gaps, kind="stable")[:_MAX_MODELLED]
            seen, positions = [seen[at] for at in kept], positions[kept]
        costs, misses = np.array([(each.cost, each.miss) for _, _, each in seen]).T
        known = costs[np.isfinite(costs)]
        costs = np.where(np.isfinite(costs), costs, known.max(initial=1))
        costs = np.log(costs + 1e-3 * (costs.mean() or 1))
        unknown = np.array([1 / count - 1 / self._problem.replications for _, count, _ in seen])
        for model, values in zip(self._models, (costs, misses), strict=True):
            model.fit(positions, values, unknown)

    def _front(self) -> list[Point]:
        """The points that have been run, with the most promising first."""
        outcomes = self.outcomes
        return sorted(outcomes, key=lambda p: (max(0, outcomes[p].miss), outcomes[p].cost))

    def _candidates(self) -> list[Point]:
        points: list[Point]
        if math.prod(self._sizes.tolist()) <= _MAX_CANDIDATES:
            points = list(itertools.product(*map(range, self._sizes)))
        else:
            rng, shape = self._rng, (_MAX_CANDIDATES // 2, len(self._sizes))
            points = [*self.counts, *self._nearest(rng.random(shape)[: shape[0] // 2])]
            if front := self._front()[:4]:
                reach = np.maximum(self._sizes / 3, 1) ** rng.random((shape[0], 1))
                steps = rng.normal(0, reach, shape) * (rng.random(shape) < 0.6)
                moved = rng.choice(front, shape[0]) + steps.round().astype(int)
                points += map(tuple, np.clip(moved, 0, self._sizes - 1).tolist())
        return [point for point in dict.fromkeys(points) if point not in self._barred]

    def _within(self, points: np.ndarray) -> list[Point]:
        return [*map(tuple, points[((points >= 0) & (points < self._sizes)).all(1)].tolist())]

    def _nearest(self, positions: Floats) -> list[Point]:
        places = [
            np.interp(column, each, np.arange(len(each))).round().astype(int).tolist()
            for column, each in zip(positions.T, self._problem.positions, strict=True)
        ]
        return list(zip(*places, strict=True))

    def _positions(self, points: Sequence[Point]) -> Floats:
        pairs = zip(self._problem.positions, np.array(points).T, strict=True)
        return np.array([each[places] for each, places in pairs]).T


def _by(gains: Floats, which: np.ndarray) -> list[int]:
    places = np.flatnonzero(which)
    return [*map(int, places[np.argsort(-gains[places], kind="stable")])]


def _below_zero(scores: Floats) -> Floats:
    """The chance, for a mean this many deviations above 0. A logistic's tails allow for error."""
    return np.asarray(1 / (1 + np.exp(np.clip(1.6 * scores, -50, 50))))
