"""Decides which job starts next, and on which machines."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from heapq import heappush

from simkit.whatif.pool import scaling
from simkit.whatif.pool.backfill import Backfill
from simkit.whatif.pool.clock import Clock
from simkit.whatif.pool.fleet import Fleet
from simkit.whatif.pool.log import CutAttempt, JobLog
from simkit.whatif.pool.nodes import Attempt, Node
from simkit.whatif.pool.preemption import Preemption
from simkit.whatif.pool.queue import BOOT, FULL, OUTAGE, JobQueue, Line
from simkit.whatif.pool.spec import PoolSpec
from simkit.whatif.streams import Streams
from simkit.whatif.workloads.jobs import Jobs


class JobScheduler:
    def __init__(self, clock: Clock, spec: PoolSpec, jobs: Jobs, streams: Streams) -> None:
        pools = spec.all_pools()
        self.fleets = [
            Fleet(clock, spec, index, pool, streams, self.dispatch, self._requeue_lost)
            for index, pool in enumerate(pools)
        ]
        self.queue = queue = JobQueue(spec, jobs, self.fleets)
        self.log = JobLog(len(jobs))
        self.left = len(jobs)
        self.running = [0] * len(pools)
        self.on_requeue: Callable[[], None] = lambda: None
        self._clock, self._faults, self._limit = clock, spec.faults, spec.pool.queue_limit
        self._duration_s = jobs.duration_s.data
        self._binds_late, self._creates = spec.binds_late, not spec.binds_late
        self._grows = spec.binds_late and not spec.policy.name
        has_outages = any(pool.faults.outages or pool.faults.outages_per_day for pool in pools)
        self._blames = has_outages or spec.binds_late
        self._tends = self._blames or any(
            pool.preemptions_per_hour or pool.machines.single_use for pool in pools
        )
        evicts = spec.scheduler.preempt or spec.scheduler.reclaim
        self._preemption = Preemption(spec, queue) if evicts else None
        self._backfill = None
        if spec.pool.scheduling == "backfill" and not spec.concurrency:
            self._backfill = Backfill(clock, queue, spec.binds_late, self.remaining_s, self._start)

    def remaining_s(self, job: int) -> float:
        return self._duration_s[job] - self.log.saved_s.get(job, 0.0)

    def resume(self, jobs: Sequence[int], may_create: bool) -> None:
        """Those that ran when the window opened. They had machines, so none waits for a boot."""
        queue = self.queue
        # The hardest to place go first: in truth they all fitted.
        lines = {job: queue.lines[queue.line[job]] for job in jobs}
        for job in sorted(jobs, key=lambda job: (len(lines[job].fleets), -queue.size[job])):
            line = lines[job]
            if self._place(job, line.fleets, may_create, boot_s=0):
                continue
            self.log.displaced.append(job)
            if line.fleets and (line.quota is None or queue.size[job] <= line.quota.most):
                queue.push(job, line)
            else:
                self._reject(job)
        self.dispatch()

    def arrive(self, job: int) -> None:
        queue = self.queue
        line = queue.lines[queue.line[job]]
        if self._blames:
            self._wait_begins(job, line)
        if queue.length:
            self.log.found_a_queue[job] = True
        elif line.quota is None and self._place(job, line.fleets, self._creates):
            return
        if not line.fleets:
            # One from the warm-up is in no other count, and would have held GPUs in the window.
            if self._clock.now_s < 0 < self._clock.now_s + self._duration_s[job]:
                self.log.displaced.append(job)
            self._reject(job)
            return
        queue.push(job, line)
        # Behind others, only backfill could start it, or it could call for another machine.
        if line.tickets[0] % queue.jobs == job or self._backfill or self._tends:
            self.dispatch(grows=self._limit is None)
        if self._limit is not None:
            if queue.length > self._limit and self.log.placed_s[job] == math.inf:
                queue.remove(job, line)
                self._reject(job)
            self.dispatch()

    def dispatch(self, grows: bool = True) -> None:
        firsts = self._start_in_turn()
        while self._backfill and self.queue.length > 1 and self._backfill.fill(firsts):
            firsts = self._start_in_turn()
        if self._tends:
            self._tend(firsts, grows)

    def _start_in_turn(self) -> dict[Fleet, int]:
        """A job that cannot start holds the pools that it could use. Returns who holds which."""
        queue = self.queue
        active = queue.active
        firsts: dict[Fleet, int] = {}
        passed: set[Line] = set()
        while len(passed) < len(active):
            line = next(iter(active)) if len(active) == 1 else queue.first(passed)
            job, quota, fleets = line.tickets[0] % queue.jobs, line.quota, line.fleets
            if firsts:
                fleets = tuple(fleet for fleet in fleets if fleet not in firsts)
            line.is_held = quota is not None and quota.used + queue.size[job] > quota.most
            if not line.is_held and self._place(job, fleets, self._creates):
                queue.remove(job, line)
                if quota is not None:
                    # The team's other jobs may have lost their turn.
                    firsts.clear()
                    passed.clear()
            elif self._preemption and (
                victims := self._preemption.victims(job, fleets, self._clock.now_s)
            ):
                self._requeue(victims, is_eviction=True)
                if self._place(job, fleets, self._creates):
                    queue.remove(job, line)
                firsts.clear()
                passed.clear()
            else:
                passed.add(line)
                if not line.is_held:
                    for fleet in fleets:
                        firsts[fleet] = job
        return firsts

    def stop(self) -> None:
        for job in self.queue if self._blames else ():
            self._wait_ends(job)

    def _tend(self, firsts: dict[Fleet, int], grows: bool) -> None:
        for fleet in self.fleets:
            fleet.is_awaited = self._binds_late and fleet in firsts
            fleet.tend()
        if self._grows and grows and firsts:
            scaling.grow(self.queue)
        if self._blames:
            for line in self.queue.active:
                if (cause := self._cause(line, firsts)) != line.cause:
                    line.blame(cause, self._clock.now_s)

    def _cause(self, line: Line, firsts: dict[Fleet, int]) -> int:
        cause = FULL
        for fleet in () if line.is_held else line.fleets:
            if self._binds_late and fleet.booting:
                return BOOT
            if self._clock.now_s < fleet.outage_until_s and fleet in firsts:
                count = fleet.shape(self.queue.size[firsts[fleet]])[0]
                cause = OUTAGE if fleet.to_create(count) else cause
        return cause

    def _place(
        self, job: int, fleets: Sequence[Fleet], creates: bool, boot_s: float | None = None
    ) -> bool:
        """Room on a machine that exists, in any pool, comes before a new machine."""
        size, now_s = self.queue.size[job], self._clock.now_s
        for fleet in fleets:
            count, each = (1, size) if size == fleet.node_room else fleet.shape(size)
            if each < fleet.node_room:
                node = fleet.gaps.tightest(each, now_s)
                if node is not None and node.ready_s <= now_s:
                    self._start(job, fleet, [node], each)
                    return True
            if len(idle := fleet.idle) >= count:
                nodes = [idle.popitem()[0]] if count == 1 else fleet.take(count, now_s)
                self._start(job, fleet, nodes, each)
                return True
        return creates and self._create_for(job, fleets, boot_s)

    def _create_for(self, job: int, fleets: Sequence[Fleet], boot_s: float | None) -> bool:
        """A machine that is booting or reserved is paid for already, so it comes first."""
        size, now_s, fallback = self.queue.size[job], self._clock.now_s, None
        for fleet in fleets:
            count, each = (1, size) if size == fleet.node_room else fleet.shape(size)
            if each < fleet.node_room and (node := fleet.gaps.tightest(each, now_s)):
                self._start(job, fleet, [node], each)
                return True
            if (new := fleet.to_create(count)) is None:
                continue
            if not new or len(fleet.staying) + new <= fleet.reserved:
                fallback = fleet, count, each
                break
            if fallback is None and (now_s >= fleet.outage_until_s or boot_s is not None):
                fallback = fleet, count, each
        if fallback is None:
            return False
        fleet, count, each = fallback
        ready_s = now_s + (fleet.machines.boot_s if boot_s is None else boot_s)
        self._start(job, fleet, fleet.take(count, ready_s), each)
        return True

    def _start(self, job: int, fleet: Fleet, nodes: list[Node], each: int) -> None:
        clock, log, queue = self._clock, self.log, self.queue
        now_s = clock.now_s
        start_s = now_s + fleet.machines.api_latency_s
        run = Attempt(job, fleet.index, nodes, each, 0.0)
        for node in nodes:
            if node.ready_s > start_s:
                start_s = node.ready_s
            node.runs[job] = run
            if each == fleet.node_room:
                node.free = 0
            else:
                fleet.gaps.fill(node, run)
        if job in log.saved_s:
            end_s = start_s + self.remaining_s(job)
        else:
            if self._blames:
                self._wait_ends(job)
            log.placed_s[job], end_s = now_s, start_s + self._duration_s[job]
        log.start_s[job], log.pool[job] = start_s, fleet.index
        log.end_s[job] = run.end_s = end_s
        self.running[fleet.index] += 1
        if quota := queue.lines[queue.line[job]].quota:
            quota.used += queue.size[job]
        if self._preemption:
            self._preemption.started(run)
        heappush(clock.timers, (end_s, next(clock.order), self._finish, run))

    def _finish(self, run: Attempt) -> None:
        if run.nodes:
            self.left -= 1
            self._release(run, False)
            if self.queue.length or self._tends:
                self.dispatch()

    def _release(self, run: Attempt, is_wanted: bool) -> None:
        queue = self.queue
        self.fleets[run.pool].vacate(run, is_wanted)
        self.running[run.pool] -= 1
        if quota := queue.lines[queue.line[run.job]].quota:
            quota.used -= queue.size[run.job]
        if self._preemption:
            self._preemption.ended(run)

    def _requeue_lost(self, runs: list[Attempt]) -> None:
        self._requeue(runs, is_eviction=False)
        self.dispatch()

    def _requeue(self, runs: list[Attempt], is_eviction: bool) -> None:
        """A job keeps its place in the queue, and starts again from its last checkpoint."""
        now_s, log, queue = self._clock.now_s, self.log, self.queue
        every_s = self._faults.checkpoint_s
        for run in runs:
            self._clock.count_setback()
            job, line = run.job, queue.lines[queue.line[run.job]]
            self._release(run, is_eviction)
            run.nodes = []
            if run.end_s <= now_s:
                # It ends at this very moment, so it has lost nothing.
                self.left -= 1
                continue
            start_s, remaining_s = min(now_s, log.start_s[job]), self.remaining_s(job)
            kept_s = (now_s - start_s) // every_s * every_s if every_s else 0.0
            kept_s = min(kept_s, remaining_s)
            log.cut.append(CutAttempt(job, run.pool, start_s, now_s, kept_s))
            log.saved_s[job] = log.saved_s.get(job, 0.0) + kept_s
            log.start_s[job] = log.end_s[job] = math.inf
            log.machines_lost[job] += not is_eviction
            is_too_large = line.quota is not None and queue.size[job] > line.quota.most
            if log.machines_lost[job] < self._faults.max_attempts and not is_too_large:
                queue.push(job, line)
            else:
                log.abandoned_s[job] = now_s
                self.left -= 1
        if self._backfill:
            self._backfill.promises.clear()
        self.on_requeue()

    def _reject(self, job: int) -> None:
        self.log.rejected.append(job)
        self.left -= 1

    def _wait_begins(self, job: int, line: Line) -> None:
        self.log.outage_wait_s[job] = -line.spent_s(OUTAGE, self._clock.now_s)
        self.log.boot_wait_s[job] = -line.spent_s(BOOT, self._clock.now_s)

    def _wait_ends(self, job: int) -> None:
        if job not in self.log.saved_s:
            line = self.queue.lines[self.queue.line[job]]
            self.log.outage_wait_s[job] += line.spent_s(OUTAGE, self._clock.now_s)
            self.log.boot_wait_s[job] += line.spent_s(BOOT, self._clock.now_s)
