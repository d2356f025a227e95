"""Simulates a job queue and its runners on SimPy, and records each job's times."""

from __future__ import annotations

import gc
import itertools
import math
from array import array
from collections import Counter, deque
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import simpy

from simkit.errors import InputError
from simkit.whatif.outages import Span, outage_spans
from simkit.whatif.pool.backfill import Reservation, reserve
from simkit.whatif.pool.fleet import JobAttempt, PoolFleet, PoolRunner
from simkit.whatif.pool.spec import PoolSpec
from simkit.whatif.streams import Streams
from simkit.whatif.workloads.jobs import Jobs

# How far down the queue backfill looks.
BACKFILL_DEPTH = 100
_ENDS_PER_WINDOW = 128
_MAX_EVENTS = 5_000_000
_MAX_EVENTS_PER_JOB = 20


def _for_each(jobs: Jobs, value: float) -> array[float]:
    return array("d", [value]) * len(jobs)


class PoolSimulation:
    """Plain callbacks and flat arrays keep a million jobs quick and small."""

    def __init__(self, spec: PoolSpec, jobs: Jobs, streams: Streams) -> None:
        self._env = env = simpy.Environment(-jobs.warmup_s)
        self._spec, self._pool = spec, spec.pool
        self.fleet = PoolFleet(env, spec, streams, self._dispatch, self._requeue)
        self._arrival_s, self._duration_s = jobs.arrival_s.data, jobs.duration_s.data
        gpus = np.ceil(jobs.gpus) if spec.pool.gpus_per_node else np.ones(len(jobs))
        self._gpus = gpus.astype(int).data
        self._backfills = spec.pool.scheduling == "backfill" and bool(spec.pool.gpus_per_node)
        self._queue: deque[int] = deque()
        self._reservation: Reservation | None = None
        self._left = len(jobs)
        # Thousands of pending events would make each one slow, so a run that ends later gets its
        # event when its window of time opens. A power of two keeps whole seconds exact.
        slot_s = jobs.duration_s.sum() / max(1, len(jobs)) / self.fleet.limits.max
        self._window_s = 2.0 ** math.ceil(math.log2(max(1e-3, _ENDS_PER_WINDOW * slot_s)))
        self._later: dict[float, list[JobAttempt]] = {}
        is_stream = jobs.stops_s < math.inf
        self._least_s = min(jobs.stops_s, spec.horizon_s or math.inf) if is_stream else 0.0
        # The time so far in which only an outage has held the queue up.
        self._stalled_s = 0.0
        self._stalled_since_s: float | None = None

        # For each job. Infinity stands for never.
        self.placed_s = _for_each(jobs, math.inf)
        self.first_start_s = _for_each(jobs, math.inf)
        self.last_start_s = _for_each(jobs, math.inf)
        self.outage_wait_s = _for_each(jobs, 0.0)
        self.found_a_queue = bytearray(len(jobs))
        self.rejected: list[int] = []
        self.too_large = 0
        self.saved_s: dict[int, float] = {}  # Work that a checkpoint kept.
        self.preemptions: Counter[int] = Counter()
        self.abandoned_s: dict[int, float] = {}
        # For each attempt.
        self.run_job, self.run_start_s, self.run_end_s = array("q"), array("d"), array("d")
        self.run_gpus = array("q")
        self.outages: list[Span] = []

        env.process(self._run_outages(outage_spans(spec.faults, streams, env.now)))
        if len(jobs):
            self._schedule_arrival(0)

    def run(self) -> float:
        """Until the last job is done with, or the horizon. Returns that time."""
        # A run makes no cycles, and the collector would only walk a large pool again and again.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return self._process_events()
        finally:
            if was_collecting:
                gc.enable()

    def _process_events(self) -> float:
        env, horizon_s = self._env, self._spec.horizon_s
        limit = _MAX_EVENTS + _MAX_EVENTS_PER_JOB * self._left
        for _ in range(limit):
            if not self._left:
                return self._run_until(max(env.now, self._least_s))
            if horizon_s is not None and env.peek() > horizon_s:
                return self._run_until(horizon_s)
            env.step()
        raise InputError(f"a replication took over {limit:,} events; are the fault rates right?")

    def _run_until(self, until_s: float) -> float:
        if self._env.now < until_s:
            self._env.run(until_s)
        for job in self._queue:
            if self.placed_s[job] == math.inf:
                self.outage_wait_s[job] += self._stalled_so_far_s()
        return until_s

    def _schedule_arrival(self, job: int) -> None:
        delay_s = self._arrival_s[job] - self._env.now
        self._env.timeout(max(delay_s, 0.0), job).callbacks.append(self._arrive)

    def _arrive(self, event: Any) -> None:
        job, env, queue = event.value, self._env, self._queue
        if env.peek() <= env.now:
            # A runner that is freed at this very moment is free for this job.
            self._schedule_arrival(job)
            return
        if self._gpus[job] > self.fleet.gpus * self.fleet.limits.max:
            self.too_large += 1
            self._reject(job)
        else:
            self.found_a_queue[job] = bool(queue)
            if self.outages:
                self.outage_wait_s[job] = -self._stalled_so_far_s()
            queue.append(job)
            # Behind others, only backfill could start it.
            if len(queue) == 1 or self._backfills:
                self._dispatch()
            limit = self._pool.queue_limit
            if limit is not None and len(queue) > limit and queue[-1] == job:
                self._reject(queue.pop())
                self._dispatch()
        if job + 1 < len(self.placed_s):
            self._schedule_arrival(job + 1)

    def _reject(self, job: int) -> None:
        self.rejected.append(job)
        self._left -= 1

    def _shape(self, job: int) -> tuple[int, int]:
        """How many runners, and GPUs on each. A job that one cannot hold takes whole ones."""
        gpus, each = self._gpus[job], self.fleet.gpus
        return (1, gpus) if gpus <= each else (-(-gpus // each), each)

    def _dispatch(self) -> None:
        fleet, queue, now_s = self.fleet, self._queue, self._env.now
        is_stalled = False
        while queue:
            count, gpus = self._shape(queue[0])
            if gpus < fleet.gpus and (runner := fleet.partly_used(gpus)):
                self._start(queue.popleft(), [runner], gpus)
                continue
            new = fleet.to_create(count)
            if new is None or (is_stalled := new > 0 and now_s < fleet.outage_until_s):
                break
            self._start(queue.popleft(), fleet.take(count), gpus)
        if self._backfills and len(queue) > 1:
            self._backfill()
        if is_stalled or self._stalled_since_s is not None:
            self._stalled_s = self._stalled_so_far_s()
            self._stalled_since_s = now_s if is_stalled else None
        fleet.keep_warm()

    def _stalled_so_far_s(self) -> float:
        since_s = self._stalled_since_s
        return self._stalled_s if since_s is None else self._stalled_s + self._env.now - since_s

    def _backfill(self) -> None:
        """Starts later jobs that cannot delay the first."""
        fleet, queue = self.fleet, self._queue
        gap, behind = fleet.largest_gap(), itertools.islice(queue, 1, 1 + BACKFILL_DEPTH)
        if not gap or not (small := [job for job in behind if self._gpus[job] <= gap]):
            return
        for job in small:
            if self._gpus[job] > gap:
                continue
            if self._reservation is None or self._reservation.job != queue[0]:
                self._reservation = reserve(fleet, queue[0], *self._shape(queue[0]), self._env.now)
            if runners := self._gap_for(job, self._reservation):
                if not runners[0].runs:
                    # The first job may have counted on this idle runner, which must now be named.
                    self._reservation = None
                queue.remove(job)
                self._start(job, runners, self._shape(job)[1])
                gap = fleet.largest_gap()

    def _gap_for(self, job: int, reservation: Reservation) -> list[PoolRunner]:
        fleet, now_s = self.fleet, self._env.now
        count, gpus = self._shape(job)
        latest_start_s = reservation.at_s - self._remaining_s(job) - self._pool.api_latency_s
        if gpus < fleet.gpus:
            runner = fleet.partly_used(gpus)
            if runner is not None and max(now_s, runner.ready_s) > latest_start_s:
                runner = fleet.partly_used(gpus, avoid=reservation.runners)
                runner = None if runner in reservation.runners else runner
            if runner is not None:
                return [runner]
        if now_s + (0 if fleet.are_booted(count) else self._pool.boot_s) > latest_start_s:
            return []
        new = fleet.to_create(count)
        if new is None or (new and now_s < fleet.outage_until_s):
            return []
        return fleet.take(count)

    def _remaining_s(self, job: int) -> float:
        return self._duration_s[job] - self.saved_s.get(job, 0.0)

    def _start(self, job: int, runners: list[PoolRunner], gpus: int) -> None:
        now_s = self._env.now
        start_s = now_s + self._pool.api_latency_s
        for runner in runners:
            if runner.ready_s > start_s:
                start_s = runner.ready_s
        if job not in self.preemptions:
            self.placed_s[job], self.first_start_s[job] = now_s, start_s
            if self.outages:
                self.outage_wait_s[job] += self._stalled_so_far_s()
        self.last_start_s[job] = start_s
        delay_s = start_s - now_s + self._remaining_s(job)
        run = JobAttempt(len(self.run_job), job, runners, gpus, now_s + delay_s)
        self.run_job.append(job)
        self.run_start_s.append(start_s)
        self.run_end_s.append(run.end_s)
        self.run_gpus.append(gpus * len(runners))
        self.fleet.occupy(run)
        if delay_s < 2 * self._window_s:
            self._env.timeout(delay_s, run).callbacks.append(self._finish)
        elif (opens_s := run.end_s // self._window_s * self._window_s) in self._later:
            self._later[opens_s].append(run)
        else:
            self._later[opens_s] = [run]
            self._env.timeout(opens_s - now_s, opens_s).callbacks.append(self._open_window)

    def _open_window(self, event: Any) -> None:
        now_s = self._env.now
        for run in self._later.pop(event.value):
            if run.runners:
                delay_s = max(0.0, run.end_s - now_s)
                self.run_end_s[run.index] = now_s + delay_s
                self._env.timeout(delay_s, run).callbacks.append(self._finish)

    def _finish(self, event: Any) -> None:
        if event.value.runners:
            self._left -= 1
            self.fleet.vacate(event.value)
            self._dispatch()

    def _requeue(self, runs: list[JobAttempt]) -> None:
        """A preempted job goes to the front, and starts again from its last checkpoint."""
        now_s, faults = self._env.now, self._spec.faults
        for run in sorted(runs, key=lambda run: -run.job):
            job = run.job
            self.fleet.vacate(run)
            run.runners = []
            self.run_start_s[run.index] = start_s = min(now_s, self.run_start_s[run.index])
            self.run_end_s[run.index] = now_s
            self.first_start_s[job] = min(now_s, self.first_start_s[job])
            self.last_start_s[job] = math.inf
            if faults.checkpoint_s:
                kept_s = (now_s - start_s) // faults.checkpoint_s * faults.checkpoint_s
                self.saved_s[job] = min(self._duration_s[job], self.saved_s.get(job, 0.0) + kept_s)
            self.preemptions[job] += 1
            if self.preemptions[job] < faults.max_attempts:
                self._queue.appendleft(job)
            else:
                self.abandoned_s[job] = now_s
                self._left -= 1
        self._reservation = None
        self._dispatch()

    def _run_outages(self, spans: Iterator[Span]) -> Generator[simpy.Event, Any, None]:
        for start_s, end_s in spans:
            yield self._env.timeout(max(0.0, start_s - self._env.now))
            self.outages.append((start_s, end_s))
            self.fleet.outage_until_s, self._reservation = end_s, None
            yield self._env.timeout(max(0.0, end_s - self._env.now))
            self.fleet.outage_until_s, self._reservation = -math.inf, None
            self._dispatch()
