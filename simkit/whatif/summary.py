"""Aggregates replications into estimates, the best case and warnings."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from simkit.whatif.goals import GoalStatus, Groups
from simkit.whatif.kind import CURVE_PERCENTS, Sample, wait_values
from simkit.whatif.output.formatting import amount, case_name
from simkit.whatif.plan import PlannedCase, WhatIfPlan
from simkit.whatif.reports import WhatIfResult
from simkit.whatif.results import WhatIfCase, WhatIfTrace
from simkit.whatif.statistics import Estimate, estimate, nearest_rank
from simkit.whatif.workloads.trace import Trace
from simkit.wording import listed

# Simulated and recorded waits disagree when they differ by both of these.
_DISAGREEING_RATIO = 1.5
_DISAGREEING_S = 10.0
_COMPARED = ("wait_mean_s", "wait_p95_s")
_NAMED_CASES = 3


def summarise(plan: WhatIfPlan, samples: Sequence[Sample]) -> WhatIfResult:
    """The samples are in the order of the replications. Cases that lack some are left out."""
    count = plan.replications
    groups = [samples[at : at + count] for at in range(0, len(samples) - count + 1, count)]
    groups = list(zip(*map(plan.kind.aligned, zip(*groups, strict=True)), strict=True))
    cases = plan.cases[: len(groups)]
    metrics = [_estimated(plan, [sample.values for sample in group]) for group in groups]
    parts = [_group_estimates(plan, group) for group in groups]
    statuses = [
        _goal_status(plan, *each) for each in zip(cases, groups, metrics, parts, strict=True)
    ]
    costs = [each[plan.minimise].value for each in metrics]
    met = [
        (cost, at) for at, cost in enumerate(costs) if statuses[at] == "met" and cost is not None
    ]
    best = min(met)[1] if met else None
    as_written = next((at for at, case in enumerate(cases) if case.is_as_written), 0)
    baseline = as_written if best is None else best
    results = [
        WhatIfCase(
            case.params,
            metrics[at],
            {} if at == baseline else _differences(plan, group, groups[baseline]),
            statuses[at],
            _why_unstable(group) is not None,
            group[0].warmup_s,
            parts[at],
            np.mean([sample.curve_s for sample in group], axis=0),
            group[0].timeline,
            case.spec,
            _cautions(plan, case, group, metrics[at], parts[at]),
        )
        for at, (case, group) in enumerate(zip(cases, groups, strict=True))
    ]
    traces = list({id(case.trace): case.trace for case in cases if case.trace}.values())
    warnings = [
        *plan.warnings,
        *(f"{trace.name}: {warning}" for trace in traces for warning in trace.warnings),
        *_case_warnings(results),
        *(text for trace in traces for text in _disagreement(plan, trace, cases, results)),
    ]
    if len(cases) < len(plan.cases):
        warnings.insert(0, f"Interrupted after {len(cases)} of {len(plan.cases)} cases.")
    return WhatIfResult(
        plan.title,
        plan.kind.name,
        cases[0].spec.seed,
        count,
        results,
        [goal.text for goal in plan.goals],
        plan.minimise,
        None if best is None else results[best],
        results[baseline],
        [_trace_summary(trace) for trace in traces],
        list(dict.fromkeys(warnings)),
        plan.kind,
        plan.goals,
    )


def _estimated(plan: WhatIfPlan, rows: Sequence[Mapping[str, float]]) -> dict[str, Estimate]:
    return {
        name: estimate([row[name] for row in rows], 0.0, 1.0 if each.unit == "share" else math.inf)
        for name, each in plan.kind.metrics.items()
        if name in rows[0]
    }


def _group_estimates(
    plan: WhatIfPlan, group: Sequence[Sample]
) -> dict[str, dict[str, dict[str, Estimate]]]:
    rows: dict[str, dict[str, list[Mapping[str, float]]]] = defaultdict(lambda: defaultdict(list))
    for sample in group:
        for by, named in sample.groups.items():
            for name, values in named.items():
                rows[by][name].append(values)
    return {
        by: {name: _estimated(plan, each) for name, each in named.items()}
        for by, named in rows.items()
    }


def _differences(
    plan: WhatIfPlan, group: Sequence[Sample], base: Sequence[Sample]
) -> dict[str, Estimate]:
    pairs = list(zip(group, base, strict=True))
    return {
        name: estimate(
            [round(ours.values[name] - theirs.values[name], 9) for ours, theirs in pairs]
        )
        for name in plan.kind.metrics
    }


def _why_unstable(group: Sequence[Sample]) -> str | None:
    reasons = [sample.unstable for sample in group if sample.unstable]
    return reasons[0] if 2 * len(reasons) > len(group) else None


def _goal_status(
    plan: WhatIfPlan,
    case: PlannedCase,
    group: Sequence[Sample],
    metrics: Mapping[str, Estimate],
    parts: Groups,
) -> GoalStatus | None:
    """A case that rejects or loses work misses its goals, unless one of them allows that."""
    if not plan.goals:
        return None
    if _unallowed_losses(plan, metrics):
        return "missed"
    # A replay is exact however its queue ends. A generated queue would only get worse.
    if _why_unstable(group) and case.workload and not case.workload.trace:
        return "missed"
    statuses = {goal.status(goal.estimate(metrics, parts)) for goal in plan.goals}
    return "missed" if "missed" in statuses else "unsure" if "unsure" in statuses else "met"


def _unallowed_losses(plan: WhatIfPlan, metrics: Mapping[str, Estimate]) -> list[str]:
    return [
        name
        for name in plan.kind.lost
        if metrics[name].value
        and not any(g.metric.startswith(name) and not g.group for g in plan.goals)
    ]


def _explanations(
    plan: WhatIfPlan, case: PlannedCase, metrics: Mapping[str, Estimate], parts: Groups
) -> Iterator[str]:
    """Warnings about late jobs and lost work, which the figures do not show."""
    horizon_s, workload = case.spec.horizon_s, case.workload
    if horizon_s and case.trace and workload and workload.trace and not workload.resample:
        measured_s = case.trace.jobs.arrival_s - (workload.warmup_s or 0)
        if late := int((measured_s >= horizon_s).sum()):
            yield f"Jobs of the trace that arrive after horizon_s are in no figure: {late:,}."
    if plan.goals and all(g.status(g.estimate(metrics, parts)) != "missed" for g in plan.goals):
        for name in _unallowed_losses(plan, metrics):
            yield (
                f"The goal counts as missed since {name} is above 0. "
                f'To allow some, add a goal such as "{name} at most 10".'
            )


def _cautions(
    plan: WhatIfPlan,
    case: PlannedCase,
    group: Sequence[Sample],
    metrics: Mapping[str, Estimate],
    parts: Groups,
) -> list[str]:
    texts = [text for sample in group for text in sample.warnings]
    if why := _why_unstable(group):
        texts.append(f"The queue is unstable: {why}. A longer run would give longer waits.")
    if metrics["unfinished"].value:
        texts.append("Some work was left unfinished, so its times are too low or are missing.")
    if "rejected" in metrics and metrics["rejected"].value:
        texts.append("Some jobs were rejected, and the waits are those of the rest.")
    return list(dict.fromkeys([*texts, *_explanations(plan, case, metrics, parts)]))


def _case_warnings(results: Sequence[WhatIfCase]) -> Iterator[str]:
    affected: dict[str, list[str]] = defaultdict(list)
    for result in results:
        for text in result.cautions:
            affected[text].append(case_name(result.params))
    for text, names in affected.items():
        is_general = len(names) == len(results)
        yield text if is_general else f"With {listed(names, _NAMED_CASES, '; ')}: {text}"


def _recorded(trace: Trace) -> dict[str, float]:
    waits_s = np.empty(0) if trace.waits_s is None else trace.waits_s[~np.isnan(trace.waits_s)]
    return wait_values(waits_s) if len(waits_s) else {}


def _trace_summary(trace: Trace) -> WhatIfTrace:
    curve_s = None
    if (recorded := _recorded(trace)) and trace.waits_s is not None:
        curve_s = nearest_rank(trace.waits_s[~np.isnan(trace.waits_s)], CURVE_PERCENTS)
    counts = (trace.rows, len(trace.jobs))
    return WhatIfTrace(
        *(trace.name, trace.format, *counts, trace.columns, trace.dropped, recorded),
        *(trace.gpu_hours, trace.dropped_gpu_hours, trace.began, curve_s),
    )


def _disagreement(
    plan: WhatIfPlan, trace: Trace, cases: Sequence[PlannedCase], results: Sequence[WhatIfCase]
) -> list[str]:
    """Compares the case as written, which should be today's setup, or else the nearest."""
    recorded = _recorded(trace)
    replays = [
        (case, result)
        for case, result in zip(cases, results, strict=True)
        if case.trace is trace and case.workload and case.workload.is_plain_replay
    ]
    if not recorded or not replays:
        return []

    def gap(result: WhatIfCase) -> float:
        pairs = [(result.metrics[name].value or 0.0, recorded[name]) for name in _COMPARED]
        apart = [pair for pair in pairs if max(pair) - min(pair) > _DISAGREEING_S]
        return max((max(pair) / max(min(pair), 1e-3) for pair in apart), default=1.0)

    as_written = [result for case, result in replays if case.is_as_written]
    if plan.space and not as_written:
        return []
    nearest = min(as_written or [result for _, result in replays], key=gap)
    if gap(nearest) <= _DISAGREEING_RATIO:
        return []
    ours, theirs = (
        " and p95 ".join(amount(values[name], "s") for name in _COMPARED)
        for values in ({name: nearest.metrics[name].value for name in _COMPARED}, recorded)
    )
    which = f" with {case_name(nearest.params)}" if nearest.params else ""
    return [
        f"Simulated waits{which} (mean {ours}) disagree with those recorded in {trace.name} "
        f"(mean {theirs}). If that is today's setup, the model lacks something, such as boot "
        "time, several GPUs to a job, or other work."
    ]
