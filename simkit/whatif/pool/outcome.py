"""A finished simulation, as arrays: each job's waits, and each attempt's span."""

from __future__ import annotations

import math

import numpy as np

from simkit.whatif.kind import wait_values
from simkit.whatif.pool.nodes import WHOLE
from simkit.whatif.pool.simulation import PoolSimulation
from simkit.whatif.statistics import Floats, mean_of
from simkit.whatif.workloads.jobs import Flags


class Outcome:
    def __init__(self, simulation: PoolSimulation) -> None:
        self.jobs, self.log = jobs, log = simulation.jobs, simulation.log
        self.until_s = until_s = max(0.0, simulation.clock.now_s)
        self.span_s = min(until_s, simulation.period_s)
        start_s, end_s = np.asarray(log.start_s), np.asarray(log.end_s)
        self.is_measured = jobs.arrival_s >= 0
        self.is_admitted = np.ones(len(jobs), bool)
        self.is_admitted[log.rejected] = False
        self.is_finished = end_s <= until_s

        # A wait is all of a job's time but the work that counted. An unfinished one's is cut short.
        last_start_s = np.minimum(start_s, until_s)
        last_start_s[list(log.abandoned_s)] = list(log.abandoned_s.values())
        last_start_s[list(log.saved_s)] -= list(log.saved_s.values())
        self.waits_s = self.since_arrival(last_start_s)
        # A job that ran when the window opened had done its waiting, unless it lost its place.
        is_carried = jobs.running_at_start & (self.waits_s <= _latency_s(simulation))
        self.is_timed = self.is_measured & self.is_admitted
        if (self.is_timed & ~is_carried).any():
            self.is_timed &= ~is_carried
        self.has_waited = self.waits_s > _latency_s(simulation)

        # For each attempt, those that were cut short first.
        cut = np.array(log.cut, float).reshape(-1, 5).T
        last = np.flatnonzero(start_s < math.inf)
        self.cuts = len(log.cut)
        self.run_job = np.append(cut[0].astype(np.int64), last)
        self.run_pool = np.append(cut[1].astype(np.uint8), np.frombuffer(log.pool, np.uint8)[last])
        self.run_start_s = np.append(cut[2], start_s[last])
        self.run_end_s = np.append(cut[3], end_s[last])
        self._kept_s = cut[4]
        self._sizes = np.asarray(simulation.scheduler.queue.size)
        spec = simulation.spec
        is_shared = spec.kind != "runner-pool"  # A request holds its share of a replica.
        share = simulation.fleets[0].pool.gpus / (spec.concurrency or 1)
        self._gpus = np.full(len(jobs), share) if is_shared else jobs.gpus
        # A runner that has one job, and no size of its own, is as large as that job.
        self._runner_gpus = None if is_shared or not spec.concurrency else np.maximum(jobs.gpus, 1)
        self._gpu_hours = self._split_gpu_hours(simulation)

    def since_arrival(self, times_s: Floats) -> Floats:
        # Sums of floats leave nanoseconds, which must not count as having waited.
        passed_s = np.minimum(times_s, self.until_s) - self.jobs.arrival_s
        return np.asarray(np.maximum(passed_s, 0).round(6))

    def nodes_held(self, node_room: int, shares_gpus: bool, runs: Flags) -> Floats:
        sizes = self._sizes[self.run_job[runs]]
        nodes = (sizes if shares_gpus else np.maximum(sizes, WHOLE)) / node_room
        return np.asarray(np.where(nodes > 1, np.ceil(nodes), nodes))

    def machine_gpus(self, stated: int, runs: Flags) -> tuple[float, Floats]:
        """What a pool's machine is billed for on average, and in each of these attempts."""
        gpus, ran = self._runner_gpus, self.run_job[runs]
        if gpus is None:
            return stated, np.full(len(ran), float(stated))
        for jobs in (np.unique(ran), slice(None)):
            if (weights_s := self.jobs.duration_s[jobs]).any():
                return float(np.average(gpus[jobs], weights=weights_s)), gpus[ran]
        return stated, gpus[ran]

    def values(self, chosen: Flags | bool = True) -> dict[str, float]:
        """Of the chosen jobs."""
        measured, timed = self.is_measured & chosen, self.is_timed & chosen
        admitted = measured & self.is_admitted
        finished, waits_s = int((admitted & self.is_finished).sum()), self.waits_s[timed]
        return {
            "jobs": int(measured.sum()),
            "finished": finished,
            "unfinished": int(admitted.sum()) - finished,
            "rejected": int(measured.sum() - admitted.sum()),
            "rejected_share": mean_of(~self.is_admitted[measured]),
            "waited": int(self.has_waited[timed].sum()),
            "waited_share": mean_of(self.has_waited[timed]),
            **wait_values(waits_s),
            "wait_total_s": float(waits_s.sum()),
            "interruptions": int(measured[self.run_job[: self.cuts]].sum()),
            **{name: float(each[measured].sum()) for name, each in self._gpu_hours.items()},
        }

    def causes(self) -> dict[str, float]:
        log, timed = self.log, self.is_timed
        first_start_s = np.full(len(self.jobs), math.inf)
        np.minimum.at(first_start_s, self.run_job, self.run_start_s)
        queued_s = mean_of(self.since_arrival(np.asarray(log.placed_s))[timed])
        started_s = mean_of(self.since_arrival(first_start_s)[timed])
        outage_s = mean_of(np.asarray(log.outage_wait_s)[timed])
        boot_s = mean_of(np.asarray(log.boot_wait_s)[timed])
        causes = {
            "wait_full_s": queued_s - outage_s - boot_s,
            "wait_boot_s": started_s - queued_s + boot_s,
            "wait_outage_s": outage_s,
            "wait_preemption_s": mean_of(self.waits_s[timed]) - started_s,
        }
        return {name: abs(round(value, 6)) for name, value in causes.items()}

    def _split_gpu_hours(self, simulation: PoolSimulation) -> dict[str, Floats]:
        """For each job, where its work stood when the period ended."""
        span_s, cuts, scheduler = self.span_s, self.cuts, simulation.scheduler
        useful_s = self.run_end_s - self.run_start_s
        lost_s = useful_s[:cuts] - self._kept_s
        useful_s[:cuts] = self._kept_s
        done_s = np.clip(span_s - self.run_start_s, 0, useful_s)
        has_begun = self.run_start_s <= span_s

        def by_job(which: Flags | list[int] | slice, times_s: Floats | list[float]) -> Floats:
            jobs = which if isinstance(which, list) else self.run_job[which]
            totals_s = np.bincount(np.asarray(jobs, np.int64), times_s, len(self.jobs))
            return np.asarray(totals_s * self._gpus / 3600)

        def left_of(jobs: list[int]) -> Floats:
            return by_job(jobs, [scheduler.remaining_s(job) for job in jobs])

        return {
            "gpu_hours": self.jobs.duration_s * self._gpus / 3600,
            "gpu_hours_done": by_job(slice(None), done_s),
            "gpu_hours_running": by_job(has_begun, (useful_s - done_s)[has_begun]),
            "gpu_hours_waiting": by_job(~has_begun, useful_s[~has_begun])
            + left_of(list(scheduler.queue)),
            "gpu_hours_dropped": left_of([*self.log.rejected, *self.log.abandoned_s]),
            "gpu_hours_redone": by_job(slice(cuts), lost_s),
        }


def _latency_s(simulation: PoolSimulation) -> float:
    return max(fleet.machines.api_latency_s for fleet in simulation.fleets) + 1e-6
