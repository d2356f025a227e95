"""Draws a workload from its description."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from simkit.whatif.spec import DAY_S
from simkit.whatif.statistics import Floats
from simkit.whatif.streams import Streams
from simkit.whatif.workloads.jobs import Jobs, Labels, within_limit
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
        load = workload.rate_per_s * mean_s * workload.duration_scale
        stops_s = workload.days * DAY_S if workload.days else float(parts[""][-1])

    def drawn(name: str, draw: Callable[[np.random.Generator, int], Any]) -> Any:
        return np.concatenate([draw(streams(part + name), len(parts[part])) for part in parts])

    def picks(name: str, mix: Mapping[Any, float]) -> Any:
        shares = np.array([mix[key] for key in sorted(mix)]) / sum(mix.values())
        return drawn(name, lambda rng, count: rng.choice(len(mix), count, p=shares))

    def labels(name: str, mix: Mapping[str, float]) -> Labels | None:
        return Labels(tuple(sorted(mix)), picks(name, mix)) if mix else None

    def tokens(name: str, mean: float | None) -> Floats | None:
        if mean is None:
            return None
        return np.asarray(drawn(name, lambda rng, count: rng.geometric(1 / mean, count)), float)

    arrival_s, mix = np.concatenate(list(parts.values())), workload.gpu_mix
    durations_s = drawn("durations", lambda rng, n: _durations_s(workload, choices_s, n, rng))
    return Jobs(
        arrival_s,
        durations_s * workload.duration_scale,
        np.array(sorted(mix), float)[picks("gpus", mix)] if mix else np.ones(len(arrival_s)),
        gpu_types=labels("types", workload.type_mix),
        teams=labels("teams", workload.team_mix),
        priorities=labels("priorities", workload.priority_mix),
        input_tokens=tokens("input tokens", workload.input_tokens_mean),
        output_tokens=tokens("output tokens", workload.output_tokens_mean),
        warmup_s=warmup_s,
        nominal_load=load,
        stops_s=stops_s,
    )


def _size(workload: Workload) -> int:
    """Growth brings more jobs in the same time, so that costs stay comparable."""
    if workload.days is not None:
        expected = workload.rate_per_s * workload.days * DAY_S
    else:
        expected = (workload.jobs or DEFAULT_JOBS) * workload.scale
    return max(1, within_limit(expected))


def _arrivals(workload: Workload, streams: Streams) -> tuple[dict[str, Floats], float]:
    """The warm-up comes on top of the jobs asked for, and from streams of its own."""
    size, rate_per_s = _size(workload), workload.rate_per_s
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
    count = int((to_s - from_s) * workload.rate_per_s * 1.1) + 100
    while (times_s := _draw(workload, from_s, count, streams, part))[-1] < to_s:
        count *= 2
    return times_s[times_s < to_s]


def _draw(workload: Workload, from_s: float, count: int, streams: Streams, part: str) -> Floats:
    """The first `count` arrivals. Bursts start as a Poisson process, and have geometric sizes."""
    is_bursty = workload.pattern == "bursty" or workload.given("burst_size", "burst_spread_s")
    burst_size = (workload.burst_size or _BURST_SIZE) if is_bursty else 1
    gaps_s = streams(f"{part}arrivals").exponential(burst_size / workload.rate_per_s, count)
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
    if (mean_s := workload.mean_duration_s) is None:
        return np.full(count, np.nan)
    if workload.distribution == "constant":
        return np.full(count, mean_s)
    if workload.distribution == "lognormal" or workload.duration_cv is not None:
        variance = math.log1p((1 if workload.duration_cv is None else workload.duration_cv) ** 2)
        return rng.lognormal(math.log(mean_s) - variance / 2, math.sqrt(variance), count)
    return rng.exponential(mean_s, count)
