"""A result as one HTML page: the recommendation and what it rests on, and then the evidence."""

from pathlib import Path
from typing import Any

from simkit.report.page import render_page
from simkit.whatif.output import advice, charts, formatting
from simkit.whatif.results import Comparison, WhatIfCase

_MAX_DRAWN = 5


def to_html(result: Comparison) -> str:
    kind, chosen = result.definition, advice.chosen(result)
    others = [goal for goal in result.parsed_goals if goal.metric != result.minimise]
    goal = next((goal for goal in others if goal.metric == kind.service), next(iter(others), None))
    cost, service = result.minimise, kind.service if goal is None else goal.metric
    if cost == service:
        cost = kind.cost
    shortlist = formatting.shortlist(result, chosen)
    drawn = _around(chosen, shortlist, _MAX_DRAWN)
    cases = [*result.cases, *(result.search.screened if result.search else ())]
    figures: dict[str, Any] = {"capacity": None, "trade_off": None, "timeline": None}
    if len(cases) > 1:
        if kind.capacity is not None:
            figures["capacity"] = charts.capacity(result, cases, cost)
        figures["trade_off"] = charts.trade_off(result, cases, cost, service, goal)
    if chosen.timeline is not None:
        figures["timeline"] = charts.timeline(chosen.timeline, kind.faults)
    return render_page(
        Path(__file__).with_name("whatif.html"),
        title=result.title,
        result=result,
        chosen=chosen,
        shortlist=shortlist,
        advice=advice,
        formatting=formatting,
        axes=(kind.metrics[cost].label, kind.metrics[service].label),
        distribution=charts.distribution(result, drawn),
        drawn=len(drawn),
        **figures,
    )


def _around(chosen: WhatIfCase, cases: list[WhatIfCase], count: int) -> list[WhatIfCase]:
    at = next(at for at, case in enumerate(cases) if case is chosen)
    first = max(0, min(at - count // 2, len(cases) - count))
    return cases[first : first + count]
