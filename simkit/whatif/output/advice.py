"""A result in sentences: the answer, why a goal is out of reach, and what it all rests on."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Iterator

from simkit.report.units import counted
from simkit.whatif.output.formatting import (
    amount,
    case_name,
    figure,
    in_words,
    key_in_words,
    with_margin,
)
from simkit.whatif.results import Comparison, WhatIfCase, WhatIfDemand
from simkit.whatif.shortfall import shortfall

# For each part of the mean wait, what it means that it is the largest, and what would shrink it.
_WAIT_CAUSES = {
    "wait_full_s": "the pool is full, or a quota is used up. Allow more machines",
    "wait_boot_s": "machines are booting. Keep more warm, keep idle ones longer, or boot faster",
    "wait_outage_s": "no machine can be had during outages. Keep more warm, or add another pool",
    "wait_preemption_s": "jobs are preempted and start again. Use less spot, or checkpoints",
}


def nearest(result: Comparison) -> WhatIfCase | None:
    """With no case that surely meets the goals, the one that comes closest, and then cheapest."""
    if result.best is not None or not result.goals:
        return None

    def distance(case: WhatIfCase) -> tuple[bool, float, float]:
        miss = shortfall(result.parsed_goals, result.definition, case)
        return case.goal != "unsure", round(miss, 2) * (case.goal != "unsure"), _cost(result, case)

    return min(result.cases, key=distance)


def chosen(result: Comparison) -> WhatIfCase:
    """The case that a report is about."""
    return result.best or nearest(result) or result.baseline


def _cost(result: Comparison, case: WhatIfCase | None) -> float:
    value = None if case is None else case.metrics[result.minimise].value
    return math.inf if value is None else value


def key_figures(result: Comparison, case: WhatIfCase) -> dict[str, tuple[str, str]]:
    """By label, each figure that a goal is about and then the cost, with its margin."""
    metrics, figures = result.definition.metrics, {}
    for goal in result.parsed_goals:
        metric, by = metrics[goal.metric], (goal.by or "").replace("gpu_", "GPU ")
        of = f" of {by} {goal.group}" if goal.group else f" of the worst {by}" if by else ""
        estimate = goal.estimate(case.metrics, case.groups)
        figures[metric.label + of] = with_margin(estimate, metric.unit)
    cost = metrics[result.minimise]
    return figures | {cost.label: with_margin(case.metrics[result.minimise], cost.unit)}


def headline_figures(result: Comparison) -> dict[str, tuple[str, str]]:
    kind, case = result.definition, chosen(result)
    *of_goals, (label, cost) = key_figures(result, case).items()
    figures = {"cost for the period" if result.minimise == "cost_usd" else label: cost}
    usual = ("cost_per_month_usd", *([] if of_goals else [kind.service]), "utilisation")
    others = {
        kind.metrics[name].label: with_margin(case.metrics[name], kind.metrics[name].unit)
        for name in usual
        if name in case.metrics and name != result.minimise
    }
    monthly = {name: each for name, each in others.items() if name.startswith("cost")}
    return figures | monthly | dict(of_goals) | others


def described(result: Comparison, case: WhatIfCase) -> str:
    figures = (f"{name} {' '.join(f).strip()}" for name, f in key_figures(result, case).items())
    return f"{case_name(case.params)} ({', '.join(figures)})"


def answer(result: Comparison) -> str | None:
    if not result.goals:
        return None
    goals = " and ".join(result.goals)
    if result.best is not None:
        least = "Cheapest" if result.definition.metrics[result.minimise].unit == "usd" else "Best"
        text = f"{least} with {goals}: {described(result, result.best)}."
        return " ".join([text, *reservations(result)])
    if doubt := _too_close(result):
        return f"No case surely meets {goals}. {doubt}"
    return f"No case meets {goals}. Nearest: {described(result, chosen(result))}. {cause(result)}"


def reservations(result: Comparison) -> list[str]:
    """Why something else could still be better than the best."""
    return [text for text in (_untried(result), *_at_edges(result), _too_close(result)) if text]


def _too_close(result: Comparison) -> str | None:
    unsure = [case for case in result.cases if case.goal == "unsure"]
    case = min(unsure, key=lambda each: _cost(result, each), default=None)
    if case is None or _cost(result, case) >= _cost(result, result.best):
        return None
    return f"Too close to call without more replications: {described(result, case)}."


def _untried(result: Comparison) -> str | None:
    """The cheapest case is only the cheapest of those that were asked for."""
    key = result.definition.sizing
    if result.best is None or key is None or key not in result.best.params:
        return None
    asked = result.search.ranges[key] if result.search else [c.params[key] for c in result.cases]
    best = int(result.best.params[key])
    first = 1 + max((int(size) for size in asked if size < best), default=0)
    if first >= best or result.definition.metrics[result.minimise].unit != "usd":
        return None
    return f"Not tried: {key} = {f'{first} to {best - 1}' if first < best - 1 else first}."


def _at_edges(result: Comparison) -> Iterator[str]:
    for key, values in (result.search.ranges if result.search else {}).items():
        is_range = len(values) > 2 and type(values[-1]) in (int, float)
        if is_range and chosen(result).params[key] == values[-1]:
            yield f"{key} is at the top of its range, so a wider one may do better."


def cause(result: Comparison) -> str | None:
    """Why even the nearest case misses."""
    if (case := nearest(result)) is None:
        return None
    if case.goal == "unsure":
        return "Its mean meets the goal, and its interval does not. Run more replications."
    return " ".join([_why_missed(result, case), *_at_edges(result)])


def _why_missed(result: Comparison, case: WhatIfCase) -> str:
    kind, values = result.definition, {name: e.value or 0 for name, e in case.metrics.items()}
    missed = [
        goal
        for goal in result.parsed_goals
        if goal.status(goal.estimate(case.metrics, case.groups)) == "missed"
    ]
    lost = [
        f"{figure(values[name])} {kind.metrics[name].label}" for name in kind.lost if values[name]
    ]
    if (case.unstable and missed) or not (missed or lost):
        return "Its queue grows without end: work arrives faster than it can be done."
    if lost and (not missed or values.get("rejected")):
        why = [text for text in case.cautions if "were rejected" in text or "no room" in text]
        return " ".join([f"It does not do all the work ({', '.join(lost)}).", *why[:1]])
    of_waits = [goal for goal in missed if goal.metric.startswith(("wait", "latency"))]
    if not of_waits:
        met = [goal.text for goal in result.parsed_goals if goal not in missed]
        return f"It misses {missed[0].text}{f', though it meets {met[0]}' if met else ''}."
    name = of_waits[0].metric
    if name.startswith("latency") and values[name] > of_waits[0].limit + values["wait_max_s"]:
        return "Requests take longer than that to serve, even with no wait."
    part = max(_WAIT_CAUSES, key=lambda each: values.get(each, 0))
    if not values.get(part):
        return f"It misses {missed[0].text}."
    share = amount(min(1, values[part] / values["wait_mean_s"]), "share")
    return f"{share} of the waiting is because {_WAIT_CAUSES[part]}."


def period(result: Comparison) -> str | None:
    """The time that every case is billed for."""
    span = chosen(result).metrics.get("span_s")
    if span is None or not span.value:
        return None
    length = amount(span.value, "s").replace(" d", " days")
    began = {trace.began for trace in result.traces}
    workload = getattr(chosen(result).spec, "workload", None)
    if workload is None or not workload.trace or workload.resample or len(began) > 1:
        return f"{length}{' on average' * (span.low is not None)}"
    if (date := began.pop()) is None:
        return f"{length} of the trace"
    start = datetime.datetime.fromisoformat(date) + datetime.timedelta(0, workload.warmup_s or 0)
    end = start + datetime.timedelta(0, span.value)
    return f"{length}, from {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}"


def demand(result: Comparison) -> str | None:
    case = chosen(result)
    if (workload := getattr(case.spec, "workload", None)) is None:
        return None
    text = f"{figure(round(case.metrics['jobs'].value or 0))} {result.definition.curve[1]}"
    if "gpu_hours" in case.metrics:
        text += f" and {amount(case.metrics['gpu_hours'].value, 'count')} GPU-hours"
    scaled = f", at {figure(workload.scale)} times the rate" * (workload.scale != 1)
    if workload.trace is None:
        return f"{text}, drawn at random from a description and not from records{scaled}."
    files = ", ".join(dict.fromkeys(trace.file for trace in result.traces))
    how = f"drawn by the {workload.resample}" if workload.resample else "replayed"
    text += f", {how} from {files}{scaled}."
    if len(result.traces) == 1 and (lost := sum(result.traces[0].dropped_gpu_hours.values())):
        reasons = result.traces[0].dropped_gpu_hours
        most = max(reasons, key=reasons.__getitem__)
        why = f"{'mostly ' * (reasons[most] < lost)}work that {most}"
        text += f" Another {figure(lost)} GPU-hours in that file were left out, {why}."
    return text


def glossary(result: Comparison) -> str | None:
    """For a reader who does not think in percentiles."""
    labels = " ".join(headline_figures(result))
    if not (found := re.search(r"\bp(\d\d) (wait|latency)", labels)):
        return None
    who = result.definition.curve[1]
    return f"The {found[0]} is the {found[2]} that {found[1]} in 100 {who} stay within."


def assumptions(result: Comparison) -> list[str]:
    return result.definition.assumptions(chosen(result).spec)


def certainty(result: Comparison) -> str:
    search = result.search
    if search and search.confirmation:
        figures = key_figures(result, search.confirmation).items()
        listed = ", ".join(f"{name} {' '.join(each).strip()}" for name, each in figures)
        text = f"Confirmed on {counted(search.confirmation_runs, 'fresh replication')}: {listed}."
        if search.refuted:
            text += f" {counted(len(search.refuted), 'cheaper setting')} failed that check."
        return text
    if any(each.low is not None for each in chosen(result).metrics.values()):
        return f"Means of {result.replications} simulations; ± is a 95% interval."
    if result.traces and not chosen(result).spec.is_random:
        return "One exact replay. Another period would differ; workload.resample shows how much."
    return f"{counted(result.replications, 'simulation')}, with no interval."


def effort(result: Comparison) -> str:
    if (search := result.search) is None:
        return f"{counted(len(result.cases), 'case')}."
    ranges = "; ".join(
        f"{key} from {in_words(key, values[0])} to {in_words(key, values[-1])}"
        if len(values) > 3 and type(values[0]) in (int, float)
        else f"{key} {' or '.join(in_words(key, value) for value in values[:8])}"
        for key, values in search.ranges.items()
    )
    settings = math.prod(map(len, search.ranges.values()))
    tried = len(result.cases) + len(search.screened)
    more = f", and {search.demand_runs:,} more for other demand" if search.demand_runs else ""
    runs = counted(search.runs, "run")
    return f"Tried {tried:,} of {settings:,} settings in {runs}{more} ({ranges})."


def demand_name(scale: float) -> str:
    return f"{amount(abs(scale - 1), 'share')} {'more' if scale > 1 else 'less'}"


def with_other_demand(result: Comparison) -> Iterator[str]:
    for each in result.search.demand if result.search else ():
        figures = ", ".join(f"{n} {f[0]}" for n, f in key_figures(result, each.kept).items())
        text = f"With {demand_name(each.scale)} demand it {standing(each.kept)} ({figures})"
        if each.best is None:
            yield f"{text}, and no setting was found that meets it."
        elif each.best.params == each.kept.params:
            yield f"{text}, and is still the cheapest."
        else:
            yield f"{text}; the cheapest is then {described(result, each.best)}."


def change(demand: WhatIfDemand) -> str:
    if demand.best is None:
        return "none was found"
    changed = (
        f"{key_in_words(key)}: {in_words(key, value)}"
        for key, value in demand.best.params.items()
        if value != demand.kept.params[key]
    )
    return "; ".join(changed) or "the same"


def standing(case: WhatIfCase) -> str:
    words = {"met": "meets the goal", "unsure": "may miss the goal", "missed": "misses the goal"}
    return words[case.goal or "met"]


def warnings(result: Comparison) -> tuple[list[str], list[str]]:
    """Those that bear on the chosen case, and those about other cases."""
    own = chosen(result).cautions
    of_some = {text for case in result.cases for text in case.cautions}

    def is_of_some(warning: str) -> bool:
        return warning.startswith("With ") and any(warning.endswith(text) for text in of_some)

    general = [text for text in result.warnings if not is_of_some(text)]
    others = [t for t in result.warnings if is_of_some(t) and not any(map(t.endswith, own))]
    return list(dict.fromkeys([*general, *own])), others
