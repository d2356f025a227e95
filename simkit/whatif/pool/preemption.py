"""Which running jobs make way for a more urgent one, or for a team that wants its quota back."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from simkit.whatif.pool.demand import Quota
from simkit.whatif.pool.fleet import Fleet
from simkit.whatif.pool.nodes import Attempt, Node, making_room
from simkit.whatif.pool.queue import JobQueue
from simkit.whatif.pool.spec import PoolSpec


class Preemption:
    def __init__(self, spec: PoolSpec, queue: JobQueue) -> None:
        self._preempts, self._reclaims = spec.scheduler.preempt, spec.scheduler.reclaim
        self._binds_late, self._queue = spec.binds_late, queue
        self._running: dict[int, Attempt] = {}  # In the order in which they were placed.
        self._ranks: Counter[int] = Counter()
        self._preempted_at_s: dict[int, float] = {}  # When each job last stopped others.
        self._asking: Quota | None = None  # That of the job which wants room.

    def started(self, run: Attempt) -> None:
        self._running[run.job] = run
        self._ranks[self._queue.rank[run.job]] += 1

    def ended(self, run: Attempt) -> None:
        del self._running[run.job]
        self._ranks[rank := self._queue.rank[run.job]] -= 1
        if not self._ranks[rank]:
            del self._ranks[rank]

    def victims(self, job: int, fleets: Sequence[Fleet], now_s: float) -> list[Attempt]:
        """Those that let the job start now. None is stopped in vain."""
        size, quota = self._queue.size[job], self._quota(job)
        self._asking = quota
        # Once in a moment, so that two teams cannot take turns to stop each other without end.
        if self._preempted_at_s.get(job) == now_s or not (allowed := self._allowed(job)):
            return []
        for_quota: list[Attempt] = []
        if quota is not None:
            excess = quota.used + size - quota.most
            for run in allowed:
                if excess > 0 and self._quota(run.job) is quota:
                    for_quota.append(run)
                    excess -= self._queue.size[run.job]
            if excess > 0:
                return []
        plans = [
            plan
            for fleet in fleets
            if (plan := self._plan(fleet, size, allowed, for_quota)) is not None
        ]
        if plans:
            self._preempted_at_s[job] = now_s
        return min(plans, key=self._harm, default=[])

    def _quota(self, job: int) -> Quota | None:
        return self._queue.line_of(job).quota

    def _allowed(self, job: int) -> list[Attempt]:
        """The least urgent first, and then the latest. Another team loses only what it borrows."""
        ranks, quota = self._queue.rank, self._quota(job)
        rank = ranks[job] if self._preempts else math.inf
        is_within = quota is not None and quota.used + self._queue.size[job] <= quota.own
        is_owed = self._reclaims and is_within
        if not is_owed and max(self._ranks, default=0) <= rank:
            return []
        runs = sorted(self._running.values(), key=lambda run: ranks[run.job])[::-1]
        allowed = []
        for run in runs:
            theirs = self._quota(run.job)
            if theirs is quota or theirs is None:
                if ranks[run.job] > rank:
                    allowed.append(run)
            elif is_within and theirs.used > theirs.own and (is_owed or ranks[run.job] > rank):
                allowed.append(run)
        return allowed

    def _plan(
        self, fleet: Fleet, size: int, allowed: list[Attempt], decided: list[Attempt]
    ) -> list[Attempt] | None:
        count, each = fleet.shape(size)
        count -= len(fleet.idle)
        if not self._binds_late:
            count -= len(fleet.booting) + fleet.creatable()
        if count <= 0 or (fleet.gaps.all and fleet.gaps.all[-1][0] >= each):
            return decided or None
        on_node: dict[Node, list[Attempt]] = defaultdict(list)
        for run in allowed:
            if run.pool == fleet.index:
                for node in run.nodes:
                    on_node[node].append(run)
        order = {run: place for place, run in enumerate(allowed)}
        chosen = decided
        while count:
            options = []
            for node, runs in on_node.items():
                gone = self._fewest(node, each, runs, chosen)
                if gone is not None:
                    age = max((order[run] for run in gone), default=0)
                    options.append((self._harm(gone), age, node, gone))
            if len(options) < count:
                return None
            *_, node, gone = min(options, key=lambda option: option[:2])
            chosen, count = chosen + gone, count - 1
            del on_node[node]
        return chosen

    def _fewest(
        self, node: Node, size: int, runs: list[Attempt], chosen: list[Attempt]
    ) -> list[Attempt] | None:
        """Beside those that are chosen already."""
        leaving = [run for run in runs if run in chosen]
        others = self._borrowed((run for run in runs if run not in chosen), chosen)
        gone = making_room(node, size, leaving + others)
        if gone is None:
            return None
        gone = gone[len(leaving) :]
        for spared in gone[-2::-1]:
            rest = [run for run in gone if run is not spared]
            if making_room(node, size, leaving + rest) is not None:
                gone = rest
        return gone

    def _borrowed(self, runs: Iterable[Attempt], chosen: list[Attempt]) -> list[Attempt]:
        """Leaves out another team's runs once that team would be back within its quota."""
        returned, kept = Counter[Quota | None](), []
        for run in chosen:
            returned[self._quota(run.job)] += self._queue.size[run.job]
        for run in runs:
            theirs = self._quota(run.job)
            is_own = theirs is self._asking
            if is_own or (theirs and theirs.used - returned[theirs] > theirs.own):
                returned[theirs] += self._queue.size[run.job]
                kept.append(run)
        return kept

    def _harm(self, runs: list[Attempt]) -> tuple[float, int]:
        """The most urgent job that is stopped, and then how many GPUs."""
        queue = self._queue
        most_urgent = min((queue.rank[run.job] for run in runs), default=math.inf)
        return -most_urgent, sum(queue.size[run.job] for run in runs)
