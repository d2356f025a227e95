"""The order of causes in a report, and how much of them the terminal tells."""

import json
from dataclasses import replace
from pathlib import Path

from simkit.engine.outcome import Finding, Outcome, StoryLine
from simkit.report.causes import cause_groups
from simkit.report.formats import WRITERS
from simkit.report.results import ScenarioResult
from simkit.report.terminal import summary


def finding(cause, id="rule:no-faults:1p", events=12, **fields):
    story = (StoryLine(0, "a", "waits"),) * events
    return Finding(id, "rule", "it broke", f"sk1_{cause}", events=story, cause=cause, **fields)


def results(*findings):
    return [ScenarioResult("one", Outcome("fail", 1, "", findings))]


def test_causes_are_ranked_by_harm_and_then_by_cost():
    overshoot = {"harm": "overshoot", "repaired_after_s": 60, "usd_until_repaired": 1.5}
    groups = cause_groups(
        results(
            finding("waste", harm="waste"),
            finding("overshoot", usd_per_hour=90, **overshoot),
            finding("cheap", harm="leak", usd_per_hour=1),
            finding("outage", harm="outage"),
            finding("dear", harm="leak", usd_per_hour=20),
            finding("damage", harm="damage"),
        )
    )
    assert [it.title for it in groups] == [
        "damage",
        "dear",
        "cheap",
        "outage",
        "overshoot",
        "waste",
    ]
    assert [it.price for it in groups] == ["", "$20.00/h", "$1.00/h", "", "$1.50 once", ""]


def test_a_cause_is_told_by_the_shortest_of_its_most_harmful_findings():
    leak = finding("one", harm="leak", usd_per_hour=1)
    short = replace(leak, id="short", events=leak.events[:5])
    harmless = replace(leak, id="harmless", harm="overshoot", events=leak.events[:2])
    (group,) = cause_groups(results(harmless, leak, short))
    assert group.first is short and len(group.findings) == 3


def test_the_terminal_opens_with_a_line_for_each_cause_and_stays_short():
    many = [finding(f"cause-{n}", f"rule:fault-{n}:1p") for n in range(14)]
    lines = summary(results(*many)).plain.strip("\n").splitlines()
    assert [line.split()[2] for line in lines[:14]] == [it.cause for it in many]
    assert len(lines) <= 115 and lines[15] == "BROKEN rule"
    assert all(any(line.endswith(it.rerun) for line in lines) for it in many)


def test_a_report_from_before_causes_had_a_harm_still_opens():
    stored = json.loads((Path(__file__).parents[1] / "samples" / "report-v1.json").read_text())
    old = [ScenarioResult.from_json(it) for it in stored["scenarios"]]
    assert "The leak costs" in summary(old).plain
    assert all(write(old) for write in WRITERS.values())
