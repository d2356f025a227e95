"""What each pool costs over the period, and how every case comes to have the same period."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from simkit.files.durations import HOURS_PER_MONTH
from simkit.whatif.kind import Sample
from simkit.whatif.pool.fleet import Fleet
from simkit.whatif.pool.outcome import Outcome
from simkit.whatif.statistics import Floats
from simkit.whatif.step_function import StepFunction

_MONTH_S = HOURS_PER_MONTH * 3600
_TOTALS = ("cost_usd", "cost_busy_usd", "cost_idle_usd", "cost_booting_usd")


@dataclass(frozen=True)
class Bill:
    values: dict[str, float]
    nodes: StepFunction
    held: Floats  # The nodes that each of the pool's attempts held.
    busy_usd: Floats  # For each of those attempts.
    # What it still has once the work is done: its machines, its GPUs and their cost a second.
    resting: tuple[float, float, float]


def bill(fleet: Fleet, outcome: Outcome) -> Bill:
    """With no reservation, the first `warm` machines at any moment have the reserved price."""
    pool, span_s, runs = fleet.pool, outcome.span_s, outcome.run_pool == fleet.index
    nodes = StepFunction.of(fleet.created_s, fleet.gone_s, span_s)
    gpus, gpus_by_run = outcome.machine_gpus(pool.gpus, runs)

    def paid(count: Floats) -> tuple[Floats, Floats]:
        """The machines that are billed, and their cost a second."""
        has_none = pool.machines.reserved is None
        reserved = np.minimum(count, pool.limits.warm) if has_none else fleet.reserved
        billed = np.maximum(count, reserved)
        hourly = reserved * pool.reserved_usd_per_gpu_hour
        hourly = hourly + (billed - reserved) * pool.usd_per_gpu_hour
        return billed, hourly * gpus / 3600

    billed, spending = map(nodes.with_values, paid(nodes.values))
    if fleet.billed_usd is not None and nodes.area:
        spending = nodes.with_values(nodes.values * fleet.billed_usd / nodes.area)
    each_node = nodes.with_values(spending.values / np.maximum(billed.values, 1))
    held = outcome.nodes_held(fleet.node_room, pool.machines.gpu_sharing, runs)
    starts_s, ends_s = outcome.run_start_s[runs], outcome.run_end_s[runs]
    busy_usd = (each_node.area_until(ends_s) - each_node.area_until(starts_s)) * held
    if (gpus_by_run != gpus).any() and (by_size := busy_usd * gpus_by_run).any():
        busy_usd = by_size * busy_usd.sum() / by_size.sum()
    busy_s = float(np.sum((np.clip(ends_s, 0, span_s) - np.clip(starts_s, 0, span_s)) * held))
    booted = each_node.area_until(np.minimum(fleet.ready_s, fleet.gone_s))
    booting_usd = float(np.sum(booted - each_node.area_until(fleet.created_s)))
    created_s = np.asarray(fleet.created_s)
    booted_in_period = (created_s >= 0) & (created_s <= span_s) & (fleet.ready_s > created_s)
    values = {
        "cost_usd": spending.area,
        "cost_busy_usd": float(busy_usd.sum()),
        "cost_idle_usd": abs(round(spending.area - float(busy_usd.sum()) - booting_usd, 6)),
        "cost_booting_usd": booting_usd,
        "cost_per_month_usd": spending.mean * _MONTH_S,
        "utilisation": min(1.0, busy_s / billed.area) if billed.area else 0.0,
        "gpus_paid_mean": billed.mean * gpus,
        "runners_mean": nodes.mean,
        "runners_max": int(nodes.peak),
        "boots": int(booted_in_period.sum()),
        "preemptions": sum(at_s >= 0 for at_s in fleet.preempted_s),
    }
    machines, usd_per_s = (float(each[0]) for each in paid(np.array([pool.limits.warm], float)))
    return Bill(values, nodes, held, busy_usd, (pool.limits.warm, machines * gpus, usd_per_s))


def total(bills: Sequence[Bill]) -> dict[str, float]:
    values = {name: sum(each.values[name] for each in bills) for name in bills[0].values}
    busy = sum(each.values["utilisation"] * each.values["gpus_paid_mean"] for each in bills)
    paid = values["gpus_paid_mean"]
    return values | {"utilisation": busy / paid if paid else 0.0}


def over_one_period(samples: Sequence[Sample]) -> list[Sample]:
    """One replication of every case, each billed for as long as the longest.

    After a batch, its pools rest at their least size. Cases whose workloads last for different
    times go on at their own rates.
    """
    span_s = max(sample.values["span_s"] for sample in samples)
    return [_extended(each, span_s) if each.values["span_s"] < span_s else each for each in samples]


def _extended(sample: Sample, span_s: float) -> Sample:
    own_s = sample.values["span_s"]

    def longer(values: Mapping[str, float], resting: Sequence[float] | None) -> dict[str, float]:
        if resting is None:
            return {**values, **{name: values[name] * span_s / (own_s or 1) for name in _TOTALS}}
        (machines, gpus, usd_per_s), more_s = resting, span_s - own_s
        cost_usd = values["cost_usd"] + usd_per_s * more_s
        own_gpu_s = values["gpus_paid_mean"] * own_s
        gpu_s = own_gpu_s + gpus * more_s
        return {
            **values,
            "cost_usd": cost_usd,
            "cost_idle_usd": values["cost_idle_usd"] + usd_per_s * more_s,
            "cost_per_month_usd": cost_usd / span_s * _MONTH_S,
            "utilisation": values["utilisation"] * own_gpu_s / gpu_s if gpu_s else 0.0,
            "gpus_paid_mean": gpu_s / span_s,
            "runners_mean": (values["runners_mean"] * own_s + machines * more_s) / span_s,
        }

    resting, groups = sample.resting, dict(sample.groups)
    if pools := groups.get("pool"):
        groups["pool"] = {name: longer(each, resting.get(name)) for name, each in pools.items()}
    in_all = [sum(each) for each in zip(*resting.values(), strict=True)] or None
    return replace(sample, values=longer(sample.values, in_all) | {"span_s": span_s}, groups=groups)
