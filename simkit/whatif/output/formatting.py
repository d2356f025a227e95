"""The formatted numbers, sentences and tables that the terminal and the page share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from simkit.report.units import counted
from simkit.whatif.kind import Unit
from simkit.whatif.results import Comparison, WhatIfCase, WhatIfTrace
from simkit.whatif.statistics import Estimate

# Each unit is used for times from its last figure up.
_TIME_UNITS = (("d", 86_400, 172_800), ("h", 3600, 7200), ("min", 60, 600), ("s", 1, 0))


@dataclass(frozen=True)
class Row:
    names: Sequence[str]
    cells: Sequence[tuple[str, str]]  # A figure, and its margin or nothing.
    case: WhatIfCase | None  # None for what a trace recorded.


@dataclass(frozen=True)
class Grid:
    title: str
    name_headings: Sequence[str]
    headings: Sequence[str]
    rows: Sequence[Row]


def time_unit(seconds: float) -> tuple[str, int]:
    return next((name, size) for name, size, least in _TIME_UNITS if abs(seconds) >= least)


def figure(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    if value == int(value) or abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.{min(4, 2 - math.floor(math.log10(abs(value))))}f}".rstrip("0").rstrip(".")


def amount(value: float | None, unit: Unit, like: float | None = None) -> str:
    """A time is in the unit that suits `like`, so that an axis keeps to one."""
    if value is None:
        return "n/a"
    if unit == "s":
        name, size_s = time_unit(value if like is None else like)
        return f"{figure(value / size_s)} {name}"
    if unit == "usd":
        digits = f"{abs(value):,.2f}" if 0 < abs(value) < 100 else f"{abs(value):,.0f}"
        return f"-${digits}" if value < 0 else f"${digits}"
    return f"{figure(round(100 * value, 2))}%" if unit == "share" else figure(value)


def with_margin(estimate: Estimate, unit: Unit, *, signed: bool = False) -> tuple[str, str]:
    value, low, high = estimate.value, estimate.low, estimate.high
    text = ("+" if signed and (value or 0) > 0 else "") + amount(value, unit)
    if value is None or low is None or high is None:
        return text, ""
    size = time_unit(value)[1] if unit == "s" else 0.01 if unit == "share" else 1
    return text, "±" + figure(float(f"{max(high - value, value - low) / size:.2g}"))


def setting(value: Any) -> str:
    if isinstance(value, list):
        return ">".join(map(setting, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def case_name(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {setting(value)}" for key, value in params.items()) or "this case"


def short_keys(params: Mapping[str, Any]) -> list[str]:
    """Without their sections, where that leaves them distinct."""
    endings = [key.rpartition(".")[2] for key in params]
    return endings if len(set(endings)) == len(endings) else list(params)


def answer(result: Comparison) -> str | None:
    if not result.goals:
        return None
    goals, metrics = " and ".join(result.goals), result.definition.metrics

    def described(case: WhatIfCase) -> str:
        names = dict.fromkeys([*(goal.metric for goal in result.parsed_goals), result.minimise])
        figures = (
            f"{metrics[n].label} {' '.join(with_margin(case.metrics[n], metrics[n].unit)).strip()}"
            for n in names
        )
        return f"{case_name(case.params)} ({', '.join(figures)})"

    def cost(case: WhatIfCase | None) -> float:
        value = None if case is None else case.metrics[result.minimise].value
        return math.inf if value is None else value

    text = f"No case surely meets {goals}."
    if result.best is not None:
        least = "Cheapest" if metrics[result.minimise].unit == "usd" else "Best"
        text = f"{least} with {goals}: {described(result.best)}.{_untried(result)}"
    unsure = min((case for case in result.cases if case.goal == "unsure"), key=cost, default=None)
    if unsure is not None and cost(unsure) < cost(result.best):
        return f"{text} Too close to call without more replications: {described(unsure)}."
    return text if result.best else f"No case meets {goals}."


def _untried(result: Comparison) -> str:
    """The cheapest case is only the cheapest of those that were asked for."""
    key = result.definition.sizing
    if result.best is None or key is None or key not in result.best.params:
        return ""
    best = int(result.best.params[key])
    first = 1 + max((int(c.params[key]) for c in result.cases if c.params[key] < best), default=0)
    if first == best or result.definition.metrics[result.minimise].unit != "usd":
        return ""
    sizes = f"{first} to {best - 1}" if first < best - 1 else first
    return f" Not tried: {key} = {sizes}."


def method(result: Comparison) -> str:
    warmups_s = sorted({case.warmup_s for case in result.cases})
    lengths = " to ".join(dict.fromkeys(amount(s, "s") for s in (warmups_s[0], warmups_s[-1])))
    warmup = f"a warm-up of {lengths} is not measured" if warmups_s[-1] else "no warm-up"
    text = f"{counted(result.replications, 'replication')} from seed {result.seed}; {warmup}."
    if any(each.low is not None for case in result.cases for each in case.metrics.values()):
        return f"{text} ± is a 95% interval across replications."
    return f"{text} Nothing varied, so there are no intervals." if result.replications > 1 else text


def reading(trace: WhatIfTrace) -> list[str]:
    columns = ", ".join(f"{role} from {name}" for role, name in trace.columns.items())
    lost = trace.dropped_gpu_hours
    dropped = "; ".join(
        f"{why}: {counted(trace.dropped.get(why, 0), 'row')}, {figure(hours)} GPU-hours"
        for why, hours in lost.items()
    )
    total = f"{counted(trace.rows - trace.jobs, 'row')} and {figure(sum(lost.values()))} GPU-hours"
    work = f" and {figure(trace.gpu_hours)} GPU-hours" if trace.gpu_hours else ""
    return [
        f"{trace.file} ({trace.format}): {counted(trace.jobs, 'job')}{work} "
        f"from {counted(trace.rows, 'row')}.",
        f"Columns: {columns}.",
        f"Dropped {total} ({dropped})." if dropped else "Dropped 0 rows.",
    ]


def grids(result: Comparison) -> list[Grid]:
    """The main table first, and the paired differences last."""
    (title, main), *others = result.definition.tables.items()
    main = list(
        dict.fromkeys([*main, *(goal.metric for goal in result.parsed_goals), result.minimise])
    )
    tables = [_grid(result, title, main)]
    for title, names in others:
        if shown := [n for n in names if any(case.metrics[n].value for case in result.cases)]:
            tables.append(_grid(result, title, shown))
    if len(result.cases) > 1:
        paired = "Paired differences" if result.replications > 1 else "Differences"
        title = f"{paired} from {case_name(result.baseline.params)}"
        tables.append(_grid(result, title, main, of_differences=True))
    return tables


def _grid(
    result: Comparison, title: str, names: Sequence[str], *, of_differences: bool = False
) -> Grid:
    metrics = result.definition.metrics
    keys = short_keys(result.baseline.params) or [""]
    rows = []
    for case in result.cases:
        if values := case.differences if of_differences else case.metrics:
            cells = [with_margin(values[n], metrics[n].unit, signed=of_differences) for n in names]
            rows.append(Row([*map(setting, case.params.values())] or ["simulated"], cells, case))
    for trace in () if of_differences else result.traces:
        if trace.recorded.keys() & names:
            cells = [
                (amount(trace.recorded[n], "s") if n in trace.recorded else "", "") for n in names
            ]
            label = "recorded" if len(result.traces) == 1 else f"recorded in {trace.file}"
            rows.append(Row([label, *[""] * (len(keys) - 1)], cells, None))
    return Grid(title, keys, [metrics[name].label for name in names], rows)


def verdict(result: Comparison, case: WhatIfCase | None) -> str:
    if case is None:
        return ""
    if case is result.best:
        return "best"
    return "unstable" if case.unstable and case.goal != "met" else case.goal or ""
