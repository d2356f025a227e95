"""Turns what the ranks did into time to converge, the mixed window and serving capacity."""

import math

import numpy as np

from simkit.core.weights.plan import SOURCES
from simkit.whatif.kind import (
    CURVE_PERCENTS,
    MAX_MARKS,
    TIMELINE_BINS,
    Kind,
    Metric,
    Sample,
    Timeline,
)
from simkit.whatif.levels import Level
from simkit.whatif.rollout.ranks import Ranks
from simkit.whatif.rollout.spec import RolloutSpec, defaults
from simkit.whatif.statistics import Floats, nearest_rank
from simkit.whatif.streams import Streams
from simkit.whatif.workloads.jobs import Jobs

_COUNTS = ("fallbacks", "failed_updates", "leases_lost", *(f"from_{name}" for name in SOURCES))
_METRICS = {
    "ranks": Metric("ranks", "count"),
    "unfinished": Metric("unfinished", "count"),
    "converge_s": Metric("time to converge", "s"),
    "mixed_window_s": Metric("mixed window", "s"),
    "capacity_min": Metric("lowest capacity", "share"),
    "downtime_mean_s": Metric("mean downtime", "s"),
    "leases_clear_s": Metric("last lease ends", "s"),
    **{name: Metric(name.replace("_", " "), "count") for name in _COUNTS},
    "storage_gb": Metric("GB from storage", "count"),
}


def simulate(spec: RolloutSpec, _: Jobs | None, streams: Streams) -> Sample:
    played = Ranks(spec, streams)
    until_s, count = played.run(), spec.rollout.ranks
    left_s, ready_s = np.array([(rank.left_old_s, rank.ready_s) for rank in played.ranks]).T
    unfinished = int(np.isinf(ready_s).sum())
    down = Level.of(left_s, ready_s, until_s)
    values = {
        "ranks": count,
        "unfinished": unfinished,
        "converge_s": math.nan if unfinished else until_s,
        "mixed_window_s": round(max(0.0, min(until_s, left_s.max()) - ready_s.min()), 6),
        "capacity_min": 1 - down.peak / count,
        "downtime_mean_s": down.area / count,
        "leases_clear_s": math.nan if unfinished else played.leases_clear_s,
        **{name: played.counts[name] for name in _COUNTS},
        "storage_gb": played.sent_gb["storage"],
    }
    obstacles = list(played.obstacles)[: bool(unfinished)]
    warnings = [f"Some ranks found no source: {obstacle}." for obstacle in obstacles]
    if played.counts["failed_updates"]:
        warnings += [
            f"No rank could fall back to {source}, which does not hold this rollout.payload."
            for source in played.unusable_sources()
        ]
    return Sample(
        values,
        nearest_rank(np.where(np.isinf(ready_s), np.nan, ready_s), CURVE_PERCENTS),
        None if streams.replication else _timeline(played, left_s, ready_s, until_s),
        warnings=warnings,
    )


def _timeline(played: Ranks, left_s: Floats, ready_s: Floats, until_s: float) -> Timeline:
    played.registry.is_out(until_s)
    # A little past the end, so that the last ranks are seen to arrive.
    until_s *= 1.03
    lines = {
        "on the old version": Level.of(np.zeros_like(left_s), left_s, until_s),
        "not serving": Level.of(left_s, ready_s, until_s),
        "on the new version": Level.of(ready_s, np.full_like(ready_s, np.inf), until_s),
    }
    return Timeline(
        until_s,
        {"ranks": {name: level.peaks(TIMELINE_BINS) for name, level in lines.items()}},
        played.registry.seen[:MAX_MARKS],
        played.failures_s[:MAX_MARKS],
    )


WEIGHT_ROLLOUT = Kind(
    "weight-rollout",
    RolloutSpec,
    simulate,
    defaults,
    _METRICS,
    tables={
        "Cases": ("converge_s", "mixed_window_s", "fallbacks", "capacity_min"),
        "Sources": (*(f"from_{name}" for name in SOURCES), "storage_gb"),
        "Trouble": ("failed_updates", "leases_lost", "leases_clear_s", "unfinished"),
    },
    cost="converge_s",
    service="capacity_min",
    lost=("unfinished",),
    curve=("time until it serves the new version", "ranks"),
    faults=("registry outage", "failed transfer or update"),
)
