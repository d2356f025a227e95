"""What a kind of what-if declares, and what one replication of it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from simkit.fakes import Model
from simkit.whatif.outages import Span
from simkit.whatif.spec import Spec
from simkit.whatif.statistics import Floats, mean_of, nearest_rank
from simkit.whatif.streams import Streams
from simkit.whatif.workloads.jobs import Jobs

Unit = Literal["s", "usd", "share", "count"]
TIMELINE_BINS = 360
# The percentiles that a chart of a distribution is drawn through.
CURVE_PERCENTS = np.arange(201) / 2
# A chart has no room for more, and a result should stay small.
MAX_MARKS = 2_000
WAIT_PERCENTS = {"wait_p50_s": 50, "wait_p95_s": 95, "wait_p99_s": 99, "wait_max_s": 100}


@dataclass(frozen=True)
class Metric:
    label: str
    unit: Unit


WAIT_METRICS = {
    "wait_mean_s": Metric("mean wait", "s"),
    "wait_p50_s": Metric("p50 wait", "s"),
    "wait_p95_s": Metric("p95 wait", "s"),
    "wait_p99_s": Metric("p99 wait", "s"),
    "wait_max_s": Metric("longest wait", "s"),
}


def wait_values(waits_s: Floats) -> dict[str, float]:
    percentiles = nearest_rank(waits_s, list(WAIT_PERCENTS.values())).tolist()
    return {"wait_mean_s": mean_of(waits_s), **dict(zip(WAIT_PERCENTS, percentiles, strict=True))}


@dataclass(frozen=True)
class Timeline:
    until_s: float
    # By the panel's name and then the line's, a value for each bin.
    panels: Mapping[str, Mapping[str, Floats]]
    outages: Sequence[Span] = ()
    failures_s: Sequence[float] = ()


@dataclass(frozen=True)
class Sample:
    """One replication of one case."""

    values: Mapping[str, float]  # NaN for what it could not measure.
    curve_s: Floats  # At CURVE_PERCENTS.
    timeline: Timeline | None  # Only the first replication has one.
    warmup_s: float = 0.0
    unstable: str | None = None  # Why the queue would grow without end.
    warnings: Sequence[str] = ()
    # By "team", "gpu_type", "priority" or "pool", then by its name, some of the kind's metrics.
    groups: Mapping[str, Mapping[str, Mapping[str, float]]] = field(default_factory=dict)
    # After a batch, what each pool keeps: its machines, its GPUs and their cost a second.
    resting: Mapping[str, tuple[float, float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class WhatIfKind:
    name: str
    spec: type[Spec]
    # Takes the kind's own spec, and the jobs if it has a workload.
    simulate: Callable[[Any, Jobs | None, Streams], Sample]
    # The defaults that a model file gives, by section. The flag says whether one was named.
    defaults: Callable[[Model, bool], dict[str, Any]]
    metrics: Mapping[str, Metric]
    # The metrics to show, by table. Past the first, those that are always 0 are left out.
    tables: Mapping[str, Sequence[str]]
    cost: str  # The metric that a goal minimises, unless the file names another.
    service: str  # What that is traded against.
    lost: Sequence[str]  # Counts of work not done, which no case may hide behind.
    curve: tuple[str, str]  # What the distribution is of: the time, and who takes it.
    faults: tuple[str, str]  # What a timeline's shading and marks are.
    sizing: str | None = None  # A key that counts from 1, and of which less is cheaper.
    capacity: str | None = None  # The metric that says how much was paid for.
    # What a case takes for granted, in sentences. It takes the kind's own spec.
    assumptions: Callable[[Any], list[str]] = lambda _: []
    # Makes one replication of every case comparable.
    aligned: Callable[[Sequence[Sample]], list[Sample]] = list
