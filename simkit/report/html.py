"""Results as one page: the verdict, each failure on a timeline, the scenarios and the faults."""

from collections.abc import Sequence
from pathlib import Path

from simkit.report.causes import cause_groups, cost_of
from simkit.report.certificate import Certificate
from simkit.report.coverage import coverage_rows
from simkit.report.page import render_page
from simkit.report.results import ScenarioResult, verdict
from simkit.report.terminal import details, headline
from simkit.report.timeline import Lanes

_TEMPLATE = Path(__file__).parent / "templates" / "report.html"
_TITLES = {"pass": "No rule was broken", "inconclusive": "Inconclusive"}
_CERTIFY_TITLES = {"pass": "No new failure", "fail": "Failed", "inconclusive": "Inconclusive"}


def to_html(results: Sequence[ScenarioResult], certificates: Sequence[Certificate] = ()) -> bytes:
    groups, overall = cause_groups(results), verdict(results)
    rules = len({seen.finding.invariant for group in groups for seen in group.findings})
    broken = "A rule was broken" if rules == 1 else f"{rules} rules were broken"
    title = _TITLES.get(overall, broken)
    if certificates:
        first, title = certificates[0], _CERTIFY_TITLES[overall]
        if (levels := {one.level for one in certificates}) <= {"full", "limited"}:
            title = "Certified for what it met" if "limited" in levels else "Certified"
        title += f": {first.adapter.name}, {'live' if first.mode == 'live' else 'SIMULATED'}"
    return render_page(
        _TEMPLATE,
        title=title,
        certificates=certificates,
        details=details,
        verdict=overall,
        totals=headline(results).partition(": ")[2],
        groups=groups,
        results=results,
        coverage=coverage_rows(results),
        lanes=Lanes,
        cost_of=cost_of,
    ).encode()
