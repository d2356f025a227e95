"""The page's charts, each with its legend."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from simkit.whatif.goals import Goal
from simkit.whatif.kind import CURVE_PERCENTS, Timeline
from simkit.whatif.output import advice, formatting
from simkit.whatif.output.plot import Axis, Plot, axis_for, legend
from simkit.whatif.results import Comparison, WhatIfCase
from simkit.whatif.statistics import Estimate

_MAX_LABELS = 16
_CHOSEN = ("best", "nearest")
# For each standing: its words, its shape, which tells it apart in grey print, and its colour.
_LOOKS = {
    "best": ("recommended", "diamond", "series-0"),
    "nearest": ("nearest", "diamond", "fail"),
    "met": ("meets the goal", "circle", "pass"),
    "unsure": ("too close to call", "square", "warn"),
    "missed": ("misses the goal", "cross", "muted"),
    "unstable": ("queue grows without end", "cross", "fail"),
    "screened": ("given up after a few runs", "circle", "muted"),
    "": ("a case", "circle", "series-0"),
}


@dataclass(frozen=True)
class _Point:
    case: WhatIfCase
    look: str
    x: float
    y: float
    bars: list[list[tuple[float, float]]]


def capacity(result: Comparison, cases: Sequence[WhatIfCase], cost: str) -> Markup:
    """Against the key that buys capacity, or else against the GPUs that were paid for."""
    kind, key = result.definition, formatting.capacity_key(cases)
    assert kind.capacity is not None
    sizes = [Estimate(c.params[key]) if key else c.metrics[kind.capacity] for c in cases]
    points = _points(result, cases, sizes, [case.metrics[cost] for case in cases])
    label = formatting.key_in_words(key) if key else kind.metrics[kind.capacity].label
    metric = kind.metrics[cost]
    plot = Plot(
        axis_for(label, [p.x for p in points], "count", whole=key is not None, margin=0.05),
        axis_for(metric.label, [p.y for p in points], metric.unit, margin=0.15),
    )
    entries = _entries(points)
    least = {p.x: p.y for p in sorted(points, key=lambda p: -p.y) if p.case.goal in ("met", None)}
    # The optimiser only looks closely near the best, so its other points make no curve.
    if key and len(least) > 1 and result.search is None:
        plot.line(sorted(least.items()), "pass", 1.2)
        words = f"cheapest{' that meets the goal' * bool(result.goals)} at each capacity"
        entries.append((words, "line", "pass"))
    _scatter(plot, result, points)
    for point in points:
        if point.look in _CHOSEN or len(points) <= _MAX_LABELS // 2:
            plot.label(point.x, point.y, formatting.amount(point.y, metric.unit))
    return legend(entries) + plot.svg()


def trade_off(
    result: Comparison, cases: Sequence[WhatIfCase], x_name: str, y_name: str, goal: Goal | None
) -> Markup:
    """With a goal, its own figure is drawn, which may be one team's."""
    across, up = result.definition.metrics[x_name], result.definition.metrics[y_name]
    figures = [goal.estimate(c.metrics, c.groups) if goal else c.metrics[y_name] for c in cases]
    points = _points(result, cases, [case.metrics[x_name] for case in cases], figures)
    limits = [goal.limit] if goal else []
    plot = Plot(
        axis_for(across.label, [p.x for p in points], across.unit, margin=0.06),
        axis_for(up.label, [*(p.y for p in points), *limits], up.unit),
    )
    for limit in limits:
        plot.rule(limit, "pass")
    _scatter(plot, result, points)
    for point in points if len(points) <= _MAX_LABELS else ():
        values = (formatting.in_words(*each) for each in point.case.params.items())
        plot.label(point.x, point.y, ", ".join(values)[:40])
    return legend([*_entries(points), *[("goal", "line", "pass")] * len(limits)]) + plot.svg()


def _points(
    result: Comparison, cases: Sequence[WhatIfCase], xs: Sequence[Estimate], ys: Sequence[Estimate]
) -> list[_Point]:
    """The chosen one first."""
    compared, nearest, points = set(map(id, result.cases)), advice.nearest(result), []
    for case, x, y in zip(cases, xs, ys, strict=True):
        look = formatting.verdict(result, case) if id(case) in compared else "screened"
        if x.value is None or y.value is None:
            continue
        bars = []
        if x.low is not None and x.high is not None:
            bars.append([(x.low, y.value), (x.high, y.value)])
        if y.low is not None and y.high is not None:
            bars.append([(x.value, y.low), (x.value, y.high)])
        points.append(_Point(case, "nearest" if case is nearest else look, x.value, y.value, bars))
    return sorted(points, key=lambda point: list(_LOOKS).index(point.look))


def _entries(points: Sequence[_Point]) -> list[tuple[str, str, str]]:
    return list(dict.fromkeys(_LOOKS[point.look] for point in points))


def _scatter(plot: Plot, result: Comparison, points: Sequence[_Point]) -> None:
    is_crowded = len(points) > 2 * _MAX_LABELS
    for point in reversed(points):
        _, shape, colour = _LOOKS[point.look]
        is_chosen, is_screened = point.look in _CHOSEN, point.look == "screened"
        for bar in point.bars if is_chosen or not (is_crowded or is_screened) else ():
            plot.line(bar, colour, 1)
        size = 7 if is_chosen else 2 if is_screened else 3 if is_crowded else 4.5
        plot.mark(point.x, point.y, shape, colour, size, advice.described(result, point.case))


def distribution(result: Comparison, cases: Sequence[WhatIfCase]) -> Markup:
    curves = [(_short_name(case), case.curve_s, f"series-{n}") for n, case in enumerate(cases)]
    recorded = [trace.curve_s for trace in result.traces if trace.curve_s is not None]
    curves += [("recorded", curve_s, "ink") for curve_s in recorded[:1]]
    curves = [curve for curve in curves if not np.isnan(curve[1]).any()]
    what, who = result.definition.curve
    times_s = [time_s for _, curve_s, _ in curves for time_s in curve_s.tolist()]
    percents = {float(percent): f"{percent}%" for percent in range(0, 101, 25)}
    plot = Plot(axis_for(what, times_s, "s"), Axis(f"share of {who} within it", 0, 102, percents))
    for _, curve_s, colour in curves:
        plot.line(zip(curve_s, CURVE_PERCENTS, strict=True), colour, dash=5 * (colour == "ink"))
    return legend((name, "line", colour) for name, _, colour in curves) + plot.svg()


def timeline(history: Timeline, fault_names: tuple[str, str]) -> Markup:
    until_s = history.until_s or 1
    time = axis_for("time", [0, until_s], "s", margin=0, may_warp=False)
    entries: list[tuple[str, str, str]] = []
    plots = []
    for name, lines in history.panels.items():
        top = 1.05 * max(1, *(values.max(initial=0) for values in lines.values()))
        plots.append(
            plot := Plot(time, axis_for(name, [0, top], "count", whole=True, margin=0), 190)
        )
        for start_s, end_s in history.outages:
            plot.area([(start_s, 0), (start_s, top), (end_s, top), (end_s, 0)], "fail")
        for label, values in lines.items():
            edges_s = np.linspace(0, until_s, len(values) + 1).repeat(2)[1:-1]
            steps = list(zip(edges_s.tolist(), values.repeat(2).tolist(), strict=True))
            colour = f"series-{len(entries) % 8}"
            if label == list(lines)[-1]:
                plot.area([(0, 0), *steps, (until_s, 0)], colour)
            plot.line(steps, colour, 1.1)
            entries.append((label, "line", colour))
    for at_s in history.failures_s:
        plots[-1].mark(at_s, top, "tick", "fail", 4)
    entries += [(fault_names[0], "square", "fail")] * bool(history.outages)
    entries += [(fault_names[1], "tick", "fail")] * bool(history.failures_s)
    return legend(entries) + Markup("").join(plot.svg() for plot in plots)


def _short_name(case: WhatIfCase) -> str:
    pairs = zip(formatting.short_keys(case.params), case.params.items(), strict=True)
    names = (f"{key.removesuffix('_s')} {formatting.in_words(*each)}" for key, each in pairs)
    return ", ".join(names) or "simulated"
