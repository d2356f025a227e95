"""Results as Markdown, for a CI job's summary. Users' text goes in code, where it stays text."""

import re
from collections.abc import Sequence

from simkit.report.causes import cause_groups
from simkit.report.certificate import Certificate
from simkit.report.results import ScenarioResult
from simkit.report.terminal import finding_text, headline, printable

# GitHub drops a step's summary that is over 1 MiB.
MAX_BYTES = 900_000


def to_markdown(
    results: Sequence[ScenarioResult], certificates: Sequence[Certificate] = ()
) -> bytes:
    parts = [f"## simkit {headline(results)}\n"]
    parts += [block(printable("\n".join(one.summary)) + "\n") for one in certificates]
    groups = cause_groups(results)
    lines = [
        f"1. **{it.harm}** {code(it.price) if it.price else ''} {code(it.title)}\n" for it in groups
    ]
    parts += ["".join(lines)] if lines else []
    for group in groups:
        parts.append(f"### {code(group.title)}\n")
        parts += [block(finding_text(*seen).plain) for seen in group.findings]
    rows = ["| Verdict | Scenario | Runs | Notes |", "|---|---|--:|---|"]
    for result in sorted(results, key=lambda result: result.outcome.verdict == "pass"):
        outcome = result.outcome
        notes = [*outcome.notes, *(f"accepted: {finding.id}" for finding in result.accepted)]
        of = f" of {outcome.default_runs:,}" if outcome.runs < outcome.default_runs else ""
        cells = (code(result.name), f"{outcome.runs:,}{of}", " ".join(map(code, notes)))
        rows.append(
            f"| {result.label} | " + " | ".join(it.replace("|", "¦") for it in cells) + " |"
        )
    return fitted([*parts, "\n".join(rows) + "\n"])


def fitted(parts: Sequence[str]) -> bytes:
    document = b""
    for part in parts:
        if len(document) + len(data := f"{part}\n".encode()) > MAX_BYTES:
            return document + b"The rest does not fit here. See report.html.\n"
        document += data
    return document


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    line = " ".join(printable(text).split())
    return f"{_fence(line, 1)} {line} {_fence(line, 1)}"


def block(text: str) -> str:
    return f"{_fence(text, 3)}text\n{text}{_fence(text, 3)}\n"
