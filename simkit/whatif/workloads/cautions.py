"""What a reader should be told of a trace that could be used."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from simkit.whatif.spec import DAY_S
from simkit.whatif.workloads.cells import Cells
from simkit.whatif.workloads.jobs import Ints, Jobs
from simkit.whatif.workloads.times import Times

YEAR_1990_S = 6.3e8
_MIN_CUT_OFF = 10
_MANY_NEVER_STARTED = 0.05


def of_empty_time(times: Times, since_s: float, until_s: float) -> Iterator[str]:
    first_s = float(np.nanmin(times.arrival_s))
    last_s = float(np.nanmax([times.arrival_s, times.start_s + times.duration_s]))
    for key, beyond_s in (("since", first_s - since_s), ("until", until_s - last_s)):
        if max(DAY_S, (last_s - first_s) / 10) < beyond_s < math.inf:
            yield (
                f"workload.{key} is {beyond_s / DAY_S:,.0f} days outside the trace. That time "
                "is billed with no work in it, which counts against reserving."
            )


def of_starts_and_ends(jobs: Jobs, order: Ints, times: Times, cells: Cells) -> Iterator[str]:
    """`order` has the row of each job."""
    if jobs.still_running is not None:
        hours = float(np.sum((jobs.duration_s * jobs.gpus)[jobs.still_running])) / 3600
        yield (
            f"Jobs that had not ended hold their GPUs to the end of the period: "
            f"{jobs.still_running.sum():,}, with {hours:,.1f} GPU-hours so far."
        )
    ends_s = times.ends_s[order]
    if (cut := int((ends_s == np.fmax.reduce(ends_s, initial=0)).sum())) >= _MIN_CUT_OFF:
        yield f"{cut:,} jobs end at its last instant, so they were probably still running."
    # Two clocks may differ by a second.
    if times.waits_s is not None and len(early := order[times.waits_s[order] < -1]):
        yield (
            f"Jobs that start before they arrive count as not waiting: {len(early):,}, "
            f"first at {cells.place('start', early.min())}."
        )


def of_arrivals(
    jobs: Jobs, order: Ints, times: Times, cells: Cells, unserved: int
) -> Iterator[str]:
    has = cells.by_role.keys()
    if unserved > max(9, _MANY_NEVER_STARTED * len(jobs)):
        yield (
            f"{unserved:,} jobs never started, so their lengths are unknown. If they gave up "
            "waiting, demand was higher than this; workload.scale adds to it."
        )
    if not has & {"arrival", "wait"}:
        yield (
            "The trace has no arrival times, so each job arrives when it started. That hides "
            "the peaks that the real pool smoothed out, and waits will look too short."
        )
    elif has & {"end"} and not has & {"duration", "start", "wait"} and not cells.format.caveat:
        yield "Durations run from arrival to end, so they include any wait that the jobs had."
    arrival_s = times.arrival_s[order]
    if len(jobs) > 1 and arrival_s[0] > YEAR_1990_S and not (arrival_s % DAY_S).any():
        yield "Arrivals have no time of day, so each day's jobs arrive together at midnight."
    quiet_s = jobs.arrival_s[len(jobs) // 100]
    if len(jobs) >= 100 and quiet_s > jobs.arrival_s[-1] / 4:
        yield (
            f"Only 1% of the jobs arrive in the first {quiet_s / DAY_S:.3g} of "
            f"{jobs.arrival_s[-1] / DAY_S:.3g} days. Idle time then counts toward cost and "
            "utilisation; workload.since cuts it off."
        )
