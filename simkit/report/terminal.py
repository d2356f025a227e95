"""Results as text. Whatever came from the user's code is shown as text and never as markup."""

import os
import re
from collections.abc import Sequence

from rich.text import Text

from simkit.engine.outcome import Finding
from simkit.report.causes import CauseGroup, Seen, cause_groups, cost_of, title_of
from simkit.report.coverage import coverage_rows, handlers_of
from simkit.report.effort import remarks
from simkit.report.results import ScenarioResult, verdict
from simkit.report.units import counted

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
STYLES = {"pass": "green", "fail": "bold red", "inconclusive": "yellow"}
_SHOWN_CALLS = 12
_SHOWN_OTHERS = 2
# Stories are told for as long as the summary stays within this. The worst is always told.
_SUMMARY_LINES = 110
_MARKERS = {"fault": ("!", "yellow"), "log": (">", "cyan")}


def printable(text: str) -> str:
    """With escape sequences, which could redraw a terminal or break XML, spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def finding_text(finding: Finding, scenarios: Sequence[str] = (), *, whole: bool = False) -> Text:
    text = Text()

    def line(content: str, style: str = "", end: str = "\n") -> None:
        text.append("  " + printable(content).replace("\n", "\n  ") + end, style)

    text.append(printable(f"BROKEN {finding.invariant}"), "bold red")
    text.append(printable(f": {finding.meaning}\n" if finding.meaning else "\n"), "bold")
    line(finding.message)
    if cost := cost_of(finding):
        line(cost, "red")
    text.append("\n")
    events = finding.history if whole and finding.history else finding.events
    if finding.events_omitted and events is finding.events:
        line(f"({counted(finding.events_omitted, 'earlier event')} left out)", "dim")
    width = max((len(event.actor) for event in events), default=0)
    for event in events:
        marker, style = _MARKERS.get(event.kind, (" ", ""))
        line(f"{event.time_s:9.3f}s {marker} {event.actor:<{width}}  {event.text}", style, end="")
        text.append(printable(f"  {event.where}\n" if event.where else "\n"), "dim")
    for call in finding.exchange[-_SHOWN_CALLS:]:
        line(f"  {call}", "dim")
    if events or finding.exchange:
        text.append("\n")
    for label, values in details(finding, scenarios):
        for value in values:
            line(f"{label + ':':<10} {value}", "" if label in ("Cause", "Remedy") else "dim")
    if finding.rerun:
        line(f"{'Replay:':<10} {finding.rerun}")
    return text


def details(finding: Finding, scenarios: Sequence[str]) -> list[tuple[str, Sequence[str]]]:
    """The labelled lines below a story, without those that are empty."""
    rows: list[tuple[str, Sequence[str]]] = [
        ("Cause", [title_of(finding)]),
        ("Code", [" < ".join([*finding.code[:1], *map(os.path.basename, finding.code[1:])])]),
        ("Remedy", [finding.remedy]),
        ("Left over", finding.left_behind),
        ("Swallowed", finding.swallowed),
        ("Input", finding.inputs),
        ("Minimal repro", [finding.needs]),
        ("Found by", [", ".join(name for name in scenarios if name != finding.id)]),
        ("Id", [finding.key]),
    ]
    return [(label, values) for label, values in rows if any(values)]


def scenario_line(result: ScenarioResult) -> Text:
    outcome = result.outcome
    details = [counted(outcome.runs, "run")]
    if outcome.runs < outcome.default_runs and not outcome.failures:
        details[0] += f" of {outcome.default_runs:,}"
    if fired := sum(outcome.faults_fired.values()):
        details.append(counted(fired, "fault"))
    if outcome.failures:
        details.append(counted(len(outcome.failures), "finding"))
    if result.accepted:
        details.append(f"{len(result.accepted):,} accepted")
    text = Text.assemble(
        (f"{result.label:<4}", STYLES[outcome.verdict]),
        f"  {printable(result.name)}  ",
        (f"{', '.join(details)}, {result.seconds:.1f} s", "dim"),
    )
    for note in outcome.notes:
        text.append(f"\n      {printable(note)}", "yellow")
    return text


def headline(results: Sequence[ScenarioResult]) -> str:
    groups = cause_groups(results)
    findings, causes = sum(len(group.findings) for group in groups), len(groups)
    runs = sum(result.outcome.runs for result in results)
    totals = f"{counted(runs, 'run')} of {counted(len(results), 'scenario')}"
    if findings:
        shared = f" with {counted(causes, 'cause')}" if causes < findings else ""
        totals = f"{counted(findings, 'finding')}{shared} in {totals}"
    if accepted := {finding.key for result in results for finding in result.accepted}:
        totals += f", and {len(accepted):,} accepted by the baseline"
    if not findings:
        totals += remarks([result.outcome for result in results])
    return f"{verdict(results).upper()}: {totals}"


def summary(results: Sequence[ScenarioResult], *, whole: bool = False) -> Text:
    """A line for each cause, the stories of the worst, and how to replay each of the others."""
    groups = cause_groups(results)
    text = Text("\n").append(_overview(groups))
    briefs = [_brief(number, group) for number, group in enumerate(groups, 1)]
    while briefs:
        story = _story(groups[-len(briefs)], whole=whole)
        lines = sum(part.plain.count("\n") for part in (text, story, *briefs[1:]))
        if lines > _SUMMARY_LINES and len(briefs) < len(groups):
            text.append("The other causes, whose stories are in report.html:\n", "bold")
            text.append(Text().join([*briefs, Text("\n")]))
            break
        text.append(story)
        del briefs[0]
    return text.append(headline(results), STYLES[verdict(results)])


def _overview(groups: Sequence[CauseGroup]) -> Text:
    text = Text()
    harm_width = max((len(group.harm) for group in groups), default=0)
    price_width = max((len(group.price) for group in groups), default=0)
    for number, group in enumerate(groups, 1):
        harm = f"{group.harm:<{harm_width}} {group.price:>{price_width}}"
        text.append(f"{number:>2}. ").append(harm, "red")
        text.append("  " + " ".join(printable(group.title).split()))
        text.append(f"  {printable(group.clue)}\n", "dim")
    return text.append("\n") if groups else text


def _story(group: CauseGroup, *, whole: bool) -> Text:
    first, *others = group.findings
    text = finding_text(*first, whole=whole)
    for finding, _ in others[:_SHOWN_OTHERS]:
        text.append(f"  Same cause: {printable(finding.key)}\n", "dim")
        text.append(f"  {'Replay:':<10} {printable(finding.rerun)}\n", "dim")
    if rest := others[_SHOWN_OTHERS:]:
        text.append(f"  Same cause: {_ids(rest)}\n", "dim")
    return text.append("\n")


def _brief(number: int, group: CauseGroup) -> Text:
    text = Text(f"{number:>2}. {_ids(group.findings)}\n")
    return text.append(f"    {printable(group.first.rerun)}\n", "dim")


def _ids(findings: Sequence[Seen]) -> str:
    return printable(", ".join(dict.fromkeys(seen.finding.id for seen in findings)))


def coverage_text(results: Sequence[ScenarioResult]) -> Text:
    rows = coverage_rows(results)
    width = max((len(row.operation) for row in rows), default=0)
    heading = "Faults injected at each call:" if rows else "No fault injection points were reached."
    text = Text(f"\n{heading}\n")
    for row in rows:
        injected = ", ".join(f"{fault} {count:,}" for fault, count in row.injected.items())
        text.append(f"  {printable(row.operation):<{width}}  {injected}")
        if row.missed:
            text.append(f"{'; ' if injected else ''}never {', '.join(row.missed)}", "yellow")
        text.append("\n" if row.was_called else "never called\n", "yellow")
    if handlers := handlers_of(results):
        missed = [name for name, is_reached in handlers.items() if not is_reached]
        text.append(f"\nHandlers that no run reached: {len(missed):,} of {len(handlers):,}\n")
        text.append("".join(f"  {printable(name)}\n" for name in missed), "yellow")
    return text


def plain_failure_text(result: ScenarioResult) -> str:
    """Why a scenario did not pass, for pytest and JUnit."""
    outcome = result.outcome
    parts = [finding_text(finding).plain for finding in outcome.failures]
    if result.label == "inconclusive" and result.error is None:
        parts.append(f"INCONCLUSIVE after {counted(outcome.runs, 'run')}")
    return "\n".join([*parts, *map(printable, outcome.notes)])
