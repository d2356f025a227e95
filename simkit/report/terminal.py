"""Results as text. Whatever came from the user's code is shown as text and never as markup."""

import re
from collections.abc import Sequence

from rich.text import Text

from simkit.report.results import ScenarioResult, distinct_findings, verdict
from simkit.search.outcome import Finding

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_STYLES = {"pass": "green", "fail": "bold red", "inconclusive": "yellow"}
_HOURS_PER_MONTH = 730


def printable(text: str) -> str:
    """With escape sequences, which could redraw a terminal or break XML, spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def finding_text(finding: Finding, scenarios: Sequence[str] = ()) -> Text:
    text = Text()

    def line(content: str, style: str = "", indent: str = "  ", end: str = "\n") -> None:
        text.append(indent + printable(content).replace("\n", "\n" + indent) + end, style)

    line(f"BROKEN {finding.invariant}", "bold red", indent="", end="")
    line(finding.meaning, "bold", indent=": " * bool(finding.meaning))
    line(finding.message)
    if finding.usd_per_hour:
        monthly = finding.usd_per_hour * _HOURS_PER_MONTH
        line(
            f"The leak costs ${finding.usd_per_hour:,.2f} an hour (${monthly:,.0f} a month).", "red"
        )
    text.append("\n")
    if finding.events_omitted:
        line(f"({_count(finding.events_omitted, 'earlier event')} left out)", "dim")
    width = max((len(event.actor) for event in finding.events), default=0)
    for event in finding.events:
        marker, style = ("!", "yellow") if event.is_fault else (" ", "")
        line(f"{event.time_s:9.3f}s {marker} {event.actor:<{width}}  {event.text}", style, end="")
        line(event.where, "dim", indent="  " * bool(event.where))
    text.append("\n" * bool(finding.events))
    for label, values in (
        ("Swallowed", finding.swallowed),
        ("Input", finding.inputs),
        ("Needs", [finding.needs]),
        ("Found by", [", ".join(scenarios)] * bool(scenarios)),
        ("Id", [finding.id]),
    ):
        for value in values:
            line(f"{label + ':':<11}{value}", "dim")
    line(f"{'Replay:':<11}simkit replay {finding.token}")
    return text


def scenario_line(result: ScenarioResult) -> Text:
    outcome = result.outcome
    details = [_count(outcome.runs, "run")]
    if fired := sum(outcome.faults_fired.values()):
        details.append(_count(fired, "fault"))
    if outcome.failures:
        details.append(_count(len(outcome.failures), "finding"))
    text = Text.assemble(
        (f"{outcome.verdict:<4}", _STYLES[outcome.verdict]),
        f"  {printable(result.name)}  ",
        (f"{', '.join(details)}, {result.seconds:.1f} s", "dim"),
    )
    for note in outcome.notes:
        text.append(f"\n      {printable(note)}", "yellow")
    return text


def summary(results: Sequence[ScenarioResult]) -> Text:
    findings, overall = distinct_findings(results), verdict(results)
    text = Text("\n")
    for finding, scenarios in findings:
        text.append(finding_text(finding, scenarios)).append("\n")
    if len(findings) > 1:
        for finding, _ in sorted(findings, key=lambda pair: pair[0].id):
            text.append(f"  {printable(finding.id)}\n")
        text.append("\n")
    runs = sum(result.outcome.runs for result in results)
    found = f"{_count(len(findings), 'finding')} in " if findings else ""
    totals = f"{found}{_count(runs, 'run')} of {_count(len(results), 'scenario')}"
    return text.append(f"{overall.upper()}: {totals}", _STYLES[overall])


def plain_failure_text(result: ScenarioResult) -> str:
    """Why a scenario did not pass, for pytest and JUnit."""
    outcome = result.outcome
    parts = [finding_text(finding).plain for finding in outcome.failures]
    if outcome.verdict == "inconclusive" and result.error is None:
        parts.append(f"INCONCLUSIVE after {_count(outcome.runs, 'run')}")
    return "\n".join([*parts, *map(printable, outcome.notes)])
