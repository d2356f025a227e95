"""Requests share one queue, and each takes a place on the first replica that has one."""

from dataclasses import replace

import numpy as np

from simkit.errors import InputError
from simkit.whatif.kind import Metric, Sample
from simkit.whatif.pool import kind as pool
from simkit.whatif.pool.outcome import Outcome
from simkit.whatif.serving.spec import ServingSpec
from simkit.whatif.statistics import mean_of, nearest_rank
from simkit.whatif.streams import Streams
from simkit.whatif.workloads.jobs import Flags, Jobs

_LATENCY_PERCENTS = {"latency_p50_s": 50, "latency_p95_s": 95, "latency_p99_s": 99}
_METRICS = {
    **pool.RUNNER_POOL.metrics,
    "jobs": Metric("requests", "count"),
    "runners_mean": Metric("mean replicas", "count"),
    "runners_max": Metric("most replicas", "count"),
    "wait_boot_s": Metric("cold start", "s"),
    "latency_mean_s": Metric("mean latency", "s"),
    **{name: Metric(f"p{percent} latency", "s") for name, percent in _LATENCY_PERCENTS.items()},
}


def simulate(spec: ServingSpec, jobs: Jobs | None, streams: Streams) -> Sample:
    assert jobs is not None
    return pool.simulate(spec, _timed(spec, jobs), streams, _latencies)


def _timed(spec: ServingSpec, jobs: Jobs) -> Jobs:
    serving, durations_s = spec.serving, jobs.duration_s
    if serving.input_tokens_per_s and serving.output_tokens_per_s:
        durations_s = np.zeros(len(jobs))
        for key, tokens, per_s in (
            ("input_tokens", jobs.input_tokens, serving.input_tokens_per_s),
            ("output_tokens", jobs.output_tokens, serving.output_tokens_per_s),
        ):
            if tokens is None:
                raise InputError(
                    f"serving: the requests have no {key}. Name their column as workload.{key}, "
                    f"or give workload.{key}_mean"
                )
            durations_s += tokens / per_s * spec.workload.duration_scale
        # A request with no counts keeps the duration that was recorded.
        durations_s = np.where(np.isnan(durations_s), jobs.duration_s, durations_s)
    if np.isnan(durations_s).any():
        raise InputError(
            "serving: some requests have no duration. To get it from their token counts, "
            "give input_tokens_per_s and output_tokens_per_s"
        )
    durations_s = durations_s + serving.overhead_s
    load = None if jobs.nominal_load is None else spec.workload.rate_per_s * mean_of(durations_s)
    return replace(jobs, duration_s=durations_s, nominal_load=load)


def _latencies(outcome: Outcome, chosen: Flags | bool) -> dict[str, float]:
    times_s = (outcome.waits_s + outcome.jobs.duration_s)[outcome.is_timed & chosen]
    percentiles = nearest_rank(times_s, list(_LATENCY_PERCENTS.values())).tolist()
    named = dict(zip(_LATENCY_PERCENTS, percentiles, strict=True))
    return {"latency_mean_s": mean_of(times_s), **named}


def _assumptions(spec: ServingSpec) -> list[str]:
    serving = spec.serving
    text = f"A replica serves {serving.concurrency} at once, and no slower for being full"
    if serving.input_tokens_per_s:
        text += (
            f". A request reads {serving.input_tokens_per_s:g} tokens a second, "
            f"and writes {serving.output_tokens_per_s:g}"
        )
    return [*pool.RUNNER_POOL.assumptions(spec), f"{text}."]


INFERENCE_SERVING = replace(
    pool.RUNNER_POOL,
    name="inference-serving",
    spec=ServingSpec,
    simulate=simulate,
    metrics=_METRICS,
    tables={
        "Cases": ("wait_p95_s", "latency_p95_s", "utilisation", "cost_usd"),
        "Requests": ("latency_p50_s", "latency_p99_s", "waited_share", "unfinished", "rejected"),
        "Replicas": ("runners_mean", "runners_max", "boots"),
        **{name: pool.RUNNER_POOL.tables[name] for name in ("Mean wait by cause", "Cost")},
    },
    curve=("wait", "requests"),
    assumptions=_assumptions,
)
