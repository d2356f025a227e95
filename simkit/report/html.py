"""Results as one page: the verdict, each failure on a timeline, the scenarios and the faults."""

from collections.abc import Sequence
from pathlib import Path

from simkit.report.coverage import coverage_rows
from simkit.report.page import render_page
from simkit.report.results import ScenarioResult, findings_by_cause, verdict
from simkit.report.terminal import headline
from simkit.report.timeline import Lanes
from simkit.report.units import HOURS_PER_MONTH

_TEMPLATE = Path(__file__).parent / "templates" / "report.html"
_TITLES = {"pass": "No rule was broken", "inconclusive": "Inconclusive"}


def to_html(results: Sequence[ScenarioResult]) -> bytes:
    groups, overall = findings_by_cause(results), verdict(results)
    rules = len({group[0][0].invariant for group in groups})
    broken = "A rule was broken" if rules == 1 else f"{rules} rules were broken"
    return render_page(
        _TEMPLATE,
        title=_TITLES.get(overall, broken),
        verdict=overall,
        totals=headline(results).partition(": ")[2],
        groups=groups,
        results=results,
        coverage=coverage_rows(results),
        lanes=Lanes,
        hours_per_month=HOURS_PER_MONTH,
    ).encode()
