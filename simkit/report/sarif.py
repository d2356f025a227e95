"""Results as SARIF 2.1.0, for GitHub's code scanning: one result for each cause.

GitHub ignores `suppressions`, so what the baseline accepts is left out.
"""

import hashlib
import importlib.metadata
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from simkit.engine.outcome import Finding
from simkit.report.causes import CauseGroup, cause_groups
from simkit.report.locations import locate, repository_root
from simkit.report.markdown import block, code
from simkit.report.results import ScenarioResult, verdict
from simkit.report.terminal import finding_text, headline, printable

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_MAX_DESCRIPTION = 1000  # GitHub's limit, in characters.
_HELP = "To see it again, run the command after `Replay:` in the folder where simkit ran."


def to_sarif(results: Sequence[ScenarioResult]) -> bytes:
    groups, root = cause_groups(results), repository_root()
    rules = {group.first.invariant: _rule(group.first) for group in groups}
    version = importlib.metadata.version("fleet-simkit")
    run = {
        "tool": {"driver": {"name": "simkit", "version": version, "rules": list(rules.values())}},
        "invocations": [_invocation(results)],
        "results": [_result(group, root) for group in groups],
        "properties": {"verdict": verdict(results), "summary": headline(results)},
    }
    document = {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}
    return json.dumps(document, indent=2).encode() + b"\n"


def _invocation(results: Sequence[ScenarioResult]) -> dict[str, Any]:
    """GitHub takes nothing from an unsuccessful one, and so closes no alert on its word."""
    unsure = [it for it in results if it.outcome.verdict == "inconclusive"]
    has_run_all = all(it.outcome.runs for it in unsure)
    notes = ["\n".join([f"{it.name} is inconclusive.", *it.outcome.notes]) for it in unsure]
    return {
        "executionSuccessful": verdict(results) != "inconclusive" and has_run_all,
        "toolExecutionNotifications": [
            {"level": "error", "message": {"text": _literal(note)}} for note in notes
        ],
    }


def _rule(finding: Finding) -> dict[str, Any]:
    meaning = {"text": _literal(finding.meaning or finding.invariant)[:_MAX_DESCRIPTION]}
    return {
        "id": printable(finding.invariant),
        "shortDescription": meaning,
        "fullDescription": meaning,
        "help": {"text": _HELP},
    }


def _result(group: CauseGroup, root: Path) -> dict[str, Any]:
    seen, *others = group.findings
    first, (path, line) = seen.finding, locate(seen, root)
    story = finding_text(*seen).plain
    story += "".join(f"  Same cause: {printable(it.finding.key)}\n" for it in others)
    identity = hashlib.sha256(printable(first.cause or first.key).encode()).hexdigest()[:16]
    place = {"artifactLocation": {"uri": quote(os.fsencode(path))}, "region": {"startLine": line}}
    return {
        "ruleId": printable(first.invariant),
        "level": "error",
        "message": {
            "text": _literal(f"{group.title}.\n\n{story}"),
            "markdown": _literal(f"{code(group.title)}\n\n{block(story)}"),
        },
        "locations": [{"physicalLocation": place}],
        # GitHub reads no other key. A hash of the line would merge two causes that share one.
        "partialFingerprints": {"primaryLocationLineHash": f"{identity}:1"},
        "properties": {"harm": group.harm},
    }


def _literal(text: str) -> str:
    """In a message, {0} is a placeholder and [text](target) is a link."""
    return printable(text).replace("{", "{{").replace("}", "}}").replace("](", "] (")
