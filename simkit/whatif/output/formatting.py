"""The formatted numbers and tables that the terminal and the page share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from simkit.files.durations import unit_s_of
from simkit.report.units import counted
from simkit.whatif.kind import Unit
from simkit.whatif.results import Comparison, WhatIfCase, WhatIfTrace
from simkit.whatif.shortfall import shortfall
from simkit.whatif.statistics import Estimate

# Each unit is used for times from its last figure up.
_TIME_UNITS = (("d", 86_400, 172_800), ("h", 3600, 7200), ("min", 60, 600), ("s", 1, 0))
MAX_LISTED = 12
_POOL_KEYS = {
    "size": "machines, always on",
    "reserved": "machines reserved",
    "warm": "machines kept warm",
    "max": "machines at most",
    "idle_timeout_s": "idle before release",
    "gpus_per_node": "GPUs a machine",
    "boot_s": "to boot",
}
_GROUP_METRICS = ("jobs", "gpu_hours", "wait_mean_s", "wait_p95_s", "rejected", "cost_busy_usd")
_POOL_METRICS = ("gpus_paid_mean", "runners_max", "utilisation", "preemptions", "cost_usd")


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


def in_words(key: str, value: Any) -> str:
    """A setting, with its unit if it is a length of time."""
    if unit_s_of(key) != 1 or type(value) not in (int, float):
        return setting(value)
    units = ((name, size) for name, size, _ in _TIME_UNITS if value and not value % size)
    name, size = next(units, ("s", 1))
    return f"{value / size:.10g} {name}"


def pool_key(key: str) -> str | None:
    return key.rpartition(".")[2] if key.startswith(("pool.", "pools.")) else None


def capacity_key(cases: Sequence[WhatIfCase]) -> str | None:
    """The varied key that buys capacity. Of several, the one that a contract is most about."""
    varied = [key for key in cases[0].params if len({str(c.params[key]) for c in cases}) > 1]
    names = ("reserved", "size", "warm", "max")
    return next((key for name in names for key in varied if pool_key(key) == name), None)


def key_in_words(key: str) -> str:
    """For a reader who has not seen the file."""
    section, _, name = key.rpartition(".")
    plain = name.removesuffix("_s").replace("_", " ") if unit_s_of(name) else name.replace("_", " ")
    words = _POOL_KEYS.get(pool_key(key) or "", plain)
    return f"{words} ({section.partition('.')[2]})" if "." in section else words


def case_name(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {setting(value)}" for key, value in params.items()) or "this case"


def short_keys(params: Mapping[str, Any]) -> list[str]:
    """Without their sections, where that leaves them distinct."""
    endings = [key.partition(".")[2] or key for key in params]
    endings = [
        key.rpartition(".")[2] if key.startswith(("where", "exclude")) else key for key in endings
    ]
    return endings if len(set(endings)) == len(endings) else list(params)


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


def shortlist(result: Comparison, chosen: WhatIfCase) -> list[WhatIfCase]:
    """Of many cases, the next dearer ones that meet the goal, and the cheaper that come closest."""
    if len(result.cases) <= MAX_LISTED:
        return result.cases

    def cost(case: WhatIfCase) -> float:
        return case.metrics[result.minimise].value or 0.0

    def miss(case: WhatIfCase) -> float:
        return (
            max(0, shortfall(result.parsed_goals, result.definition, case)) if result.goals else 0
        )

    others = sorted((c for c in result.cases if c is not chosen), key=lambda c: (miss(c), cost(c)))
    # One for each amount of capacity, since many settings differ in ways that change little.
    if key := capacity_key(result.cases):
        best_of = {case.params[key]: case for case in reversed([chosen, *others])}
        if len(best_of) > MAX_LISTED // 3:
            others = [case for case in others if best_of[case.params[key]] is case]
    cheaper = [case for case in others if cost(case) < cost(chosen)]
    dearer = [case for case in others if cost(case) >= cost(chosen)]
    ranked = [chosen, *cheaper[: MAX_LISTED // 3], *dearer, *cheaper[MAX_LISTED // 3 :]]
    return sorted(ranked[:MAX_LISTED], key=cost)


def grids(result: Comparison, cases: Sequence[WhatIfCase] = ()) -> list[Grid]:
    """Of those cases, or of all. The main table is first, and the paired differences are last."""
    cases = cases or result.cases
    (title, main), *others = result.definition.tables.items()
    of_goals = (goal.metric for goal in result.parsed_goals)
    main = list(dict.fromkeys([*main, *of_goals, result.minimise]))
    tables = [_grid(result, cases, title, main)]
    for title, names in others:
        if shown := [n for n in names if any(case.metrics[n].value for case in cases)]:
            tables.append(_grid(result, cases, title, shown))
    if len(cases) > 1:
        paired = "Paired differences" if result.replications > 1 else "Differences"
        title = f"{paired} from {case_name(result.baseline.params)}"
        tables.append(_grid(result, cases, title, main, of_differences=True))
    return tables


def group_grids(result: Comparison, case: WhatIfCase) -> list[Grid]:
    """A table for each way in which the case's work divides into more than one part."""
    metrics, tables = result.definition.metrics, []
    for by, named in case.groups.items():
        usual = _POOL_METRICS if by == "pool" else _GROUP_METRICS
        wanted = dict.fromkeys([*usual, *(goal.metric for goal in result.parsed_goals)])
        names = [
            name
            for name in wanted
            if all(name in each for each in named.values())
            and (name.startswith("wait") or any(each[name].value for each in named.values()))
        ]
        rows = [
            Row([group], [with_margin(each[name], metrics[name].unit) for name in names], None)
            for group, each in named.items()
        ]
        if len(rows) > 1:
            noun = by.replace("gpu_", "GPU ")
            labels = [metrics[n].label.replace("busy", "cost of its work") for n in names]
            tables.append(Grid(f"By {noun}", [noun], labels, rows))
    return tables


def _grid(
    result: Comparison,
    cases: Sequence[WhatIfCase],
    title: str,
    names: Sequence[str],
    *,
    of_differences: bool = False,
) -> Grid:
    metrics = result.definition.metrics
    keys = short_keys(result.baseline.params) or [""]
    rows = []
    for case in cases:
        if values := case.differences if of_differences else case.metrics:
            cells = [with_margin(values[n], metrics[n].unit, signed=of_differences) for n in names]
            settings = [in_words(*each) for each in case.params.items()]
            rows.append(Row(settings or ["simulated"], cells, case))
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
