"""Draws a workload from its description."""

import math

import numpy as np

from simkit.whatif.spec import DAY_S
from simkit.whatif.statistics import Floats
from simkit.whatif.streams import Streams
from simkit.whatif.workloads.jobs import Jobs, within_limit
from simkit.whatif.workloads.spec import Workload

DEFAULT_JOBS = 10_000
_WARMUP_JOBS = 1_000
_WARMUP_SHARE = 0.1
_BURST_SIZE = 8
_BURST_SPREAD_S = 60
_WEEK_S = 7 * DAY_S
_HOURS_S = np.arange(7 * 24 + 1) * 3600.0
# Busiest at 14:00, and a ninth of that at 02:00.
_DAILY_CYCLE = 1 + 0.8 * np.cos((np.arange(24) - 14) * math.tau / 24)


def generate(workload: Workload, observed: Jobs | None, streams: Streams) -> Jobs:
    """`observed` has the durations to draw from, if they come from a file."""
    observed_s = workload.durations_s if observed is None else observed.duration_s
    choices_s = None if observed_s is None else np.asarray(observed_s, float)
    mean_s = (workload.mean_duration_s or 0.0) if choices_s is None else float(choices_s.mean())
    if workload.pattern == "backlog":
        parts, warmup_s, load, stops_s = {"": np.zeros(_size(workload))}, 0.0, None, math.inf
    else:
        parts, warmup_s = _arrivals(workload, streams)
        load = _rate_per_s(workload) * mean_s * workload.duration_scale
        stops_s = workload.days * DAY_S if workload.days else float(parts[""][-1])
    durations_s = [
        _durations_s(workload, choices_s, len(times), streams(f"{part}durations"))
        for part, times in parts.items()
    ]
    gpus = [_gpus(workload, len(times), streams(f"{part}gpus")) for part, times in parts.items()]
    return Jobs(
        np.concatenate(list(parts.values())),
        np.concatenate(durations_s) * workload.duration_scale,
        np.concatenate(gpus),
        warmup_s=warmup_s,
        nominal_load=load,
        stops_s=stops_s,
    )


def _rate_per_s(workload: Workload) -> float:
    return (workload.arrivals_per_hour or 0) * workload.scale / 3600


def _size(workload: Workload) -> int:
    """Growth brings more jobs in the same time, so that costs stay comparable."""
    if workload.days is not None:
        expected = _rate_per_s(workload) * workload.days * DAY_S
    else:
        expected = (workload.jobs or DEFAULT_JOBS) * workload.scale
    return max(1, within_limit(expected))


def _arrivals(workload: Workload, streams: Streams) -> tuple[dict[str, Floats], float]:
    """The warm-up comes on top of the jobs asked for, and from streams of its own."""
    size, rate_per_s = _size(workload), _rate_per_s(workload)
    warmup_s = workload.warmup_s
    if warmup_s is None:
        warmup_s = max(_WARMUP_JOBS, size * _WARMUP_SHARE) / rate_per_s
    within_limit(warmup_s * rate_per_s)
    early_s = _between(workload, -warmup_s, 0, streams, "warm-up ")
    if workload.days is not None:
        measured_s = _between(workload, 0, workload.days * DAY_S, streams, "")
    else:
        measured_s = _draw(workload, 0, size, streams, "")
    return {"warm-up ": early_s, "": measured_s}, warmup_s


def _between(workload: Workload, from_s: float, to_s: float, streams: Streams, part: str) -> Floats:
    count = int((to_s - from_s) * _rate_per_s(workload) * 1.1) + 100
    while (times_s := _draw(workload, from_s, count, streams, part))[-1] < to_s:
        count *= 2
    return times_s[times_s < to_s]


def _draw(workload: Workload, from_s: float, count: int, streams: Streams, part: str) -> Floats:
    """The first `count` arrivals. Bursts start as a Poisson process, and have geometric sizes."""
    is_bursty = workload.pattern == "bursty" or workload.given("burst_size", "burst_spread_s")
    burst_size = (workload.burst_size or _BURST_SIZE) if is_bursty else 1
    gaps_s = streams(f"{part}arrivals").exponential(burst_size / _rate_per_s(workload), count)
    times_s = _through_the_week(workload, from_s, np.cumsum(gaps_s))
    if not is_bursty:
        return times_s
    ends = np.cumsum(streams(f"{part}burst sizes").geometric(1 / burst_size, count))
    bursts = np.searchsorted(ends, np.arange(count), "right")
    spread_s = _BURST_SPREAD_S if workload.burst_spread_s is None else workload.burst_spread_s
    return np.sort(times_s[bursts] + streams(f"{part}spread").uniform(0, spread_s, count))


def _through_the_week(workload: Workload, from_s: float, steady_s: Floats) -> Floats:
    """Stretches times drawn at a steady rate over the quiet hours. Time 0 starts a Monday."""
    if workload.pattern != "daily" and not workload.given("hourly", "weekend_share"):
        return from_s + steady_s
    weekend = 1 if workload.weekend_share is None else workload.weekend_share
    rates = np.outer([1, 1, 1, 1, 1, weekend, weekend], workload.hourly or _DAILY_CYCLE).ravel()
    passed_s = np.append(0, np.cumsum(rates)) / rates.sum() * _WEEK_S
    into_week_s = from_s % _WEEK_S
    weeks, rest_s = np.divmod(steady_s + np.interp(into_week_s, _HOURS_S, passed_s), _WEEK_S)
    times_s = from_s - into_week_s + weeks * _WEEK_S + np.interp(rest_s, passed_s, _HOURS_S)
    return np.asarray(times_s)


def _durations_s(
    workload: Workload, choices_s: Floats | None, count: int, rng: np.random.Generator
) -> Floats:
    if choices_s is not None:
        return rng.choice(choices_s, count)
    mean_s = workload.mean_duration_s or 0.0
    if workload.distribution == "constant":
        return np.full(count, mean_s)
    if workload.distribution == "lognormal" or workload.duration_cv is not None:
        variance = math.log1p((1 if workload.duration_cv is None else workload.duration_cv) ** 2)
        return rng.lognormal(math.log(mean_s) - variance / 2, math.sqrt(variance), count)
    return rng.exponential(mean_s, count)


def _gpus(workload: Workload, count: int, rng: np.random.Generator) -> Floats:
    if not workload.gpu_mix:
        return np.ones(count)
    sizes, weights = np.array(sorted(workload.gpu_mix.items())).T
    return rng.choice(sizes.astype(float), count, p=weights / weights.sum())
