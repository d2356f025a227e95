"""One replication of a cluster: feeds it the jobs, and decides when it is over."""

from __future__ import annotations

import gc
import math
from dataclasses import replace
from heapq import heappop

import numpy as np

from simkit.errors import InputError
from simkit.whatif.pool import recursion
from simkit.whatif.pool.clock import Clock
from simkit.whatif.pool.scheduler import JobScheduler
from simkit.whatif.pool.spec import PoolSpec
from simkit.whatif.streams import Streams
from simkit.whatif.workloads.jobs import Jobs


class PoolSimulation:
    """`lead_s` starts the clock early, for a daemon to have machines ready."""

    def __init__(self, spec: PoolSpec, jobs: Jobs, streams: Streams, lead_s: float = 0.0) -> None:
        if np.isnan(jobs.duration_s).any():
            raise InputError(
                'the jobs have token counts and no durations. Use kind = "inference-serving", '
                "with serving.input_tokens_per_s and serving.output_tokens_per_s"
            )
        self.horizon_s = spec.horizon_s or math.inf
        # Infinite for a batch, which is billed until it is done.
        self.period_s = jobs.period_s
        if self.period_s < math.inf:
            self.period_s = min(self.period_s, self.horizon_s)
            if jobs.still_running is not None:
                least_s = (self.period_s - jobs.arrival_s) * jobs.still_running
                jobs = replace(jobs, duration_s=np.maximum(jobs.duration_s, least_s))
        self.spec, self.jobs = spec, jobs
        self.clock = Clock(-jobs.warmup_s - lead_s, len(jobs))
        self.scheduler = JobScheduler(self.clock, spec, jobs, streams)
        self.fleets, self.log = self.scheduler.fleets, self.scheduler.log
        self.is_given_up = False  # A policy left jobs waiting with no machine.
        self.arrived = 0
        self._arrival_s = jobs.arrival_s.data
        self._was_running = jobs.running_at_start.data
        if running := np.flatnonzero(jobs.running_at_start).tolist():
            self.clock.at(self._arrival_s[running[0]], self._resume, running)

    @property
    def next_event_s(self) -> float:
        arrival_s = self._arrival_s[self.arrived] if self.arrived < len(self.jobs) else math.inf
        return min(arrival_s, self.clock.timers[0][0])

    @property
    def is_past_demand(self) -> bool:
        """No job is still to come, and nothing more is billed unless a batch is under way."""
        has_ended = self.clock.now_s >= self.period_s or self.period_s == math.inf
        return has_ended and self.arrived == len(self.jobs)

    def run_through(self, time_s: float) -> None:
        self._feed(time_s)
        self.clock.run_through(time_s)

    def run(self) -> None:
        """Until the period is over and the last job is done with, or else the horizon."""
        # A run makes no cycles, and the collector would only walk a large pool again and again.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            self._run()
        finally:
            if was_collecting:
                gc.enable()

    def _run(self) -> None:
        clock, scheduler = self.clock, self.scheduler
        if not self.arrived and (places := recursion.places_of(self.spec, scheduler, self.jobs)):
            clock.now_s, self.arrived = recursion.run(scheduler, self.jobs, places), len(self.jobs)
        self._feed(self.horizon_s)
        if clock.now_s < self.period_s < math.inf:
            clock.run_through(self.period_s)
        while scheduler.left and not self.is_given_up and clock.timers[0][0] < math.inf:
            if clock.timers[0][0] > self.horizon_s:
                clock.run_through(self.horizon_s)
                break
            clock.step()
        scheduler.stop()

    def _feed(self, until_s: float) -> None:
        clock, timers, arrive = self.clock, self.clock.timers, self.scheduler.arrive
        arrival_s, was_running = self._arrival_s, self._was_running
        for job in range(self.arrived, int(np.searchsorted(self.jobs.arrival_s, until_s, "right"))):
            at_s = arrival_s[job]
            # A machine that is freed at this very moment is free for this job.
            while timers[0][0] <= at_s:
                clock.now_s, _, action, value = heappop(timers)
                action(value)
            clock.now_s, self.arrived = at_s, job + 1
            if not was_running[job]:
                arrive(job)

    def _resume(self, jobs: list[int]) -> None:
        self.scheduler.resume(jobs, may_create=not self.spec.policy.subject)
