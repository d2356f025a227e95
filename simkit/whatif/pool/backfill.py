"""Starts later jobs that cannot delay the first, if every job takes the time that it says."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from simkit.whatif.pool.clock import Clock
from simkit.whatif.pool.fleet import Fleet
from simkit.whatif.pool.nodes import Node, making_room
from simkit.whatif.pool.queue import JobQueue

# How far down the queue it looks.
DEPTH = 100


@dataclass(frozen=True)
class Promise:
    """To the first job that waits for a pool."""

    job: int
    at_s: float
    nodes: Collection[Node]  # The busy ones that it will have. All idle ones are kept too.


def promise(fleet: Fleet, job: int, size: int, now_s: float) -> Promise:
    count, each = fleet.shape(size)
    census = fleet.census()
    unborn = min(count, fleet.limits.max - census.staying)
    openings: list[tuple[float, Node | None]] = [(now_s, None)] * min(count, census.idle)
    openings += [(max(now_s, fleet.outage_until_s), None)] * unborn
    for node in fleet.staying:
        if node.runs:
            gone = making_room(node, each, sorted(node.runs.values(), key=lambda run: run.end_s))
            openings.append((gone[-1].end_s if gone else now_s, node))
    first = heapq.nsmallest(count, openings, key=lambda opening: opening[0])
    return Promise(job, first[-1][0], {node for _, node in first if node is not None})


class Backfill:
    def __init__(
        self,
        clock: Clock,
        queue: JobQueue,
        binds_late: bool,
        remaining_s: Callable[[int], float],
        start: Callable[[int, Fleet, list[Node], int], None],
    ) -> None:
        self.promises: dict[Fleet, Promise] = {}
        self._clock, self._queue, self._binds_late = clock, queue, binds_late
        self._remaining_s, self._start = remaining_s, start

    def fill(self, firsts: Mapping[Fleet, int]) -> bool:
        """`firsts` has the job that each pool is held for. True if those may have changed."""
        queue = self._queue
        for fleet in self.promises.keys() - firsts.keys():
            del self.promises[fleet]
        for fleet, first in firsts.items():
            if not (gap := self._largest_gap(fleet)):
                continue
            for job in queue.in_order(1 + DEPTH):
                if queue.size[job] > gap or job == first:
                    continue
                line = queue.lines[queue.line[job]]
                if fleet not in line.fleets or not self._has_quota(job, first):
                    continue
                if fleet not in self.promises or self.promises[fleet].job != first:
                    now_s = self._clock.now_s
                    self.promises[fleet] = promise(fleet, first, queue.size[first], now_s)
                if nodes := self._gap_for(job, fleet, self.promises[fleet]):
                    if not nodes[0].runs:
                        # The first job may have counted on this idle node, which must now be named.
                        del self.promises[fleet]
                    queue.remove(job, line)
                    self._start(job, fleet, nodes, fleet.shape(queue.size[job])[1])
                    if job in firsts.values() or line.quota is not None:
                        return True
                    gap = self._largest_gap(fleet)
        return False

    def _has_quota(self, job: int, first: int) -> bool:
        """It leaves enough for the first job, if that is of the same team."""
        queue = self._queue
        if (quota := queue.lines[queue.line[job]].quota) is None:
            return True
        kept = queue.size[first] * (queue.lines[queue.line[first]].quota is quota)
        return bool(quota.used + queue.size[job] + kept <= quota.most)

    def _largest_gap(self, fleet: Fleet) -> float:
        if fleet.idle if self._binds_late else fleet.to_create(1) is not None:
            return math.inf
        return fleet.gaps.all[-1][0] if fleet.gaps.all else 0

    def _gap_for(self, job: int, fleet: Fleet, promised: Promise) -> list[Node]:
        now_s, machines = self._clock.now_s, fleet.machines
        count, each = fleet.shape(self._queue.size[job])
        latest_start_s = promised.at_s - self._remaining_s(job) - machines.api_latency_s
        if each < fleet.node_room:
            node = fleet.gaps.tightest(each, now_s)
            if node is not None and max(now_s, node.ready_s) > latest_start_s:
                node = fleet.gaps.tightest(each, now_s, avoid=promised.nodes)
            if node is not None:
                return [node]
        are_booted = len(fleet.idle) >= count
        if now_s + (0 if are_booted else machines.boot_s) > latest_start_s:
            return []
        if not are_booted:
            new = None if self._binds_late else fleet.to_create(count)
            if new is None or new > fleet.creatable():
                return []
        return fleet.take(count, now_s + machines.boot_s)
