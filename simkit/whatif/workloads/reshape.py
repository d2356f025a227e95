"""Resamples a trace by block bootstrap, and scales its number of jobs."""

import math
from dataclasses import replace

import numpy as np

from simkit.errors import InputError
from simkit.whatif.spec import DAY_S
from simkit.whatif.statistics import Floats
from simkit.whatif.streams import Streams
from simkit.whatif.workloads.jobs import Jobs, within_limit
from simkit.whatif.workloads.spec import Workload

# An added job arrives this near the one that it copies: at the same busy hour, but not in step.
_GROWTH_SPREAD_S = 1800
# A last day or week that lacks no more than this counts as whole.
_NEARLY_WHOLE = 0.1
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def reshape(jobs: Jobs, workload: Workload, streams: Streams) -> Jobs:
    if workload.resample is not None:
        jobs = _resampled(jobs, workload, streams("resample"))
    period_s = jobs.period_s
    if workload.scale != 1 and len(jobs):
        jobs = _grown(jobs, workload.scale, streams)
    warmup_s = workload.warmup_s or 0.0
    if warmup_s and len(jobs) and warmup_s > jobs.arrival_s[-1]:
        raise InputError(f"workload.warmup_s is longer than {workload.trace}: no job is measured")
    return replace(
        jobs,
        arrival_s=jobs.arrival_s - warmup_s,
        duration_s=jobs.duration_s * workload.duration_scale,
        warmup_s=warmup_s,
        stops_s=jobs.stops_s - warmup_s,
        settled_period_s=period_s - warmup_s,
    )


def _resampled(jobs: Jobs, workload: Workload, rng: np.random.Generator) -> Jobs:
    """Whole days or weeks, drawn with replacement, keep the bursts and cycles within them."""
    period_s = DAY_S * (7 if workload.resample == "week" else 1)
    covered_s = jobs.stops_s if jobs.stops_s < math.inf else jobs.arrival_s[-1]
    blocks = int(covered_s / period_s + _NEARLY_WHOLE)
    if blocks < 2:
        raise InputError(
            f"{workload.trace} covers {covered_s / DAY_S:.1f} days; "
            f"resampling by {workload.resample} needs at least two {workload.resample}s"
        )
    length_s = blocks * period_s if workload.days is None else workload.days * DAY_S
    within_limit(len(jobs) * length_s / (blocks * period_s))
    # With two weeks to draw from, a Monday stands for a Monday.
    stride = 7 if workload.resample == "day" and blocks >= 14 else 1
    edges = np.searchsorted(jobs.arrival_s, np.arange(blocks + 1) * period_s)
    # What was running when the window opened is there at the start, whichever days follow.
    edges[0] = carried = 0 if jobs.was_running is None else int(jobs.was_running.sum())
    picks, shifts_s = [np.arange(carried)], [np.zeros(carried)]
    for place in range(math.ceil(length_s / period_s)):
        block = rng.choice(np.arange(place % stride, blocks, stride))
        picks.append(np.arange(edges[block], edges[block + 1]))
        shifts_s.append(np.full(len(picks[-1]), (place - block) * period_s))
    which = np.concatenate(picks)
    arrival_s = jobs.arrival_s[which] + np.concatenate(shifts_s)
    drawn = jobs.moved(which[arrival_s < length_s], arrival_s[arrival_s < length_s])
    # A job that is moved to an earlier day must not run for the rest of the period.
    still_running = drawn.still_running
    if still_running is not None:
        still_running = still_running & (np.arange(len(drawn)) < carried)
    return replace(drawn, still_running=still_running, stops_s=length_s)


def _grown(jobs: Jobs, scale: float, streams: Streams) -> Jobs:
    """A larger scale keeps every job of a smaller one, so that cases can be compared."""
    within_limit(len(jobs) * scale)
    last_s = jobs.arrival_s[-1]
    spread_s = min(_GROWTH_SPREAD_S, last_s / 2)
    picks, times_s = [], []
    for copy in range(math.ceil(scale)):
        rng = streams(f"growth {copy}")
        picks.append(np.flatnonzero(_lots(jobs, rng) < scale - copy))
        shifted_s = jobs.arrival_s + (rng.uniform(-spread_s, spread_s, len(jobs)) if copy else 0)
        if jobs.was_running is not None:
            shifted_s[jobs.was_running] = 0
        # Reflected at both ends, so that the trace covers the same time.
        times_s.append((last_s - abs(last_s - abs(shifted_s)) if copy else shifted_s)[picks[-1]])
    which, arrival_s = np.concatenate(picks), np.concatenate(times_s)
    if jobs.was_running is not None:
        first = np.argsort(~jobs.was_running[which], kind="stable")
        which, arrival_s = which[first], arrival_s[first]
    return jobs.moved(which, arrival_s)


def _lots(jobs: Jobs, rng: np.random.Generator) -> Floats:
    """From 0 to 1 for each job, spread evenly over every run of jobs of like size.

    A few jobs hold most of a real trace's work, and independent draws could take none or all.
    """
    by_size = np.lexsort((rng.random(len(jobs)), np.nan_to_num(jobs.duration_s) * jobs.gpus))
    lots = np.empty(len(jobs))
    lots[by_size] = (rng.random() + _GOLDEN_RATIO * np.arange(len(jobs))) % 1
    return lots
