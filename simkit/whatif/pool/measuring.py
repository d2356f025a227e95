"""Turns what a cluster did into waits, utilisation and cost."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from simkit.whatif.goals import groups_named
from simkit.whatif.kind import CURVE_PERCENTS, MAX_MARKS, TIMELINE_BINS, Sample, Timeline
from simkit.whatif.pool.billing import Bill, bill, total
from simkit.whatif.pool.cautions import cautions, instability
from simkit.whatif.pool.outcome import Outcome
from simkit.whatif.pool.simulation import PoolSimulation
from simkit.whatif.statistics import nearest_rank
from simkit.whatif.step_function import StepFunction
from simkit.whatif.workloads.jobs import Flags, Labels

MAX_GROUPS = 50
# More metrics of some of the jobs.
Extra = Callable[[Outcome, Flags | bool], dict[str, float]]


def measure(simulation: PoolSimulation, has_timeline: bool, extra: Extra | None = None) -> Sample:
    outcome, jobs, fleets = Outcome(simulation), simulation.jobs, simulation.fleets
    span_s, bills = outcome.span_s, [bill(fleet, outcome) for fleet in fleets]
    queued_until_s = jobs.arrival_s + outcome.waits_s * outcome.is_admitted
    waiting = StepFunction.of(jobs.arrival_s, queued_until_s, span_s)
    created_s = np.concatenate([fleet.created_s for fleet in fleets])
    nodes = StepFunction.of(created_s, np.concatenate([fleet.gone_s for fleet in fleets]), span_s)
    busy_usd = np.zeros(len(jobs))
    for fleet, each in zip(fleets, bills, strict=True):
        np.add.at(busy_usd, outcome.run_job[outcome.run_pool == fleet.index], each.busy_usd)

    def values_of(chosen: Flags | bool) -> dict[str, float]:
        return outcome.values(chosen) | (extra(outcome, chosen) if extra else {})

    values = {
        **values_of(True),
        **outcome.causes(),
        **total(bills),
        "displaced": len(simulation.log.displaced),
        "runners_max": int(nodes.peak),
        "queue_max": int(waiting.peak),
        "span_s": span_s,
    }
    labelled = {"team": jobs.teams, "gpu_type": jobs.gpu_types, "priority": jobs.priorities}
    groups = {
        by: {
            name: values_of(chosen) | {"cost_busy_usd": float(busy_usd[chosen].sum())}
            for name, chosen in _groups(labels, by, simulation.spec.goals)
        }
        for by, labels in labelled.items()
        if labels is not None and any(labels.used())
    }
    by_pool = {fleet.pool.name: each for fleet, each in zip(fleets, bills, strict=True)}
    if simulation.spec.pools:
        groups["pool"] = {name: each.values for name, each in by_pool.items()}
    is_batch = simulation.period_s == math.inf and span_s < simulation.horizon_s
    unstable = instability(simulation, outcome)
    return Sample(
        values,
        nearest_rank(outcome.waits_s[outcome.is_timed], CURVE_PERCENTS),
        _timeline(simulation, outcome, bills, waiting, nodes) if has_timeline else None,
        jobs.warmup_s,
        unstable,
        list(cautions(simulation, values, unstable is not None)),
        groups,
        {name: each.resting for name, each in by_pool.items()} if is_batch else {},
    )


def _groups(labels: Labels, by: str, goals: Sequence[str]) -> Iterator[tuple[str, Flags]]:
    """Past the limit the smallest are put together, but never one that a goal is about."""
    counts, names, asked = np.bincount(labels.codes), labels.names, groups_named(goals)
    codes = [code for code in np.argsort(-counts, kind="stable").tolist() if counts[code]]
    others = {c for c in codes[MAX_GROUPS:] if not asked & {(by, None), (by, names[c].lower())}}
    for code in sorted({*codes} - others, key=names.__getitem__):
        yield names[code] or ("(any)" if by == "gpu_type" else "(none)"), labels.codes == code
    if others:
        yield "(others)", np.isin(labels.codes, [*others])


def _timeline(
    simulation: PoolSimulation,
    outcome: Outcome,
    bills: Sequence[Bill],
    waiting: StepFunction,
    nodes: StepFunction,
) -> Timeline:
    fleets, held = simulation.fleets, np.zeros(len(outcome.run_job))
    for fleet, each in zip(fleets, bills, strict=True):
        held[outcome.run_pool == fleet.index] = each.held
    busy = StepFunction.of(outcome.run_start_s, outcome.run_end_s, outcome.span_s, held)
    return Timeline(
        outcome.span_s,
        {
            "jobs": {"jobs waiting": waiting.peaks(TIMELINE_BINS)},
            "runners": {
                "runners billed": nodes.peaks(TIMELINE_BINS),
                "runners busy": busy.peaks(TIMELINE_BINS),
            },
        },
        sorted(span for fleet in fleets for span in fleet.outages if span[1] > 0)[:MAX_MARKS],
        sorted(at_s for fleet in fleets for at_s in fleet.preempted_s if at_s >= 0)[:MAX_MARKS],
    )
