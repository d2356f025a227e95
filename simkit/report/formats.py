"""The files that a command leaves in its output folder."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from simkit.report.certificate import Certificate
from simkit.report.effort import Effort
from simkit.report.files import write_reports
from simkit.report.html import to_html
from simkit.report.junit import to_junit
from simkit.report.markdown import to_markdown
from simkit.report.results import FORMAT, ScenarioResult, verdict
from simkit.report.sarif import to_sarif

_NOT_STORED = (
    *("inconclusive_reasons", "every_run_failed"),
    *("history", "sources", "skips_checks", "exchange"),
)


def json_bytes(document: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


def to_json(results: Sequence[ScenarioResult], certificates: Sequence[Certificate] = ()) -> bytes:
    scenarios = [result.as_json() for result in results if result.label != "not-applicable"]
    for scenario in scenarios:
        for fields in (scenario, *scenario["failures"], *scenario["accepted"]):
            for name in _NOT_STORED:
                fields.pop(name, None)
    document: dict[str, Any] = {
        "format": FORMAT,
        "verdict": verdict(results),
        "tried": Effort.of([result.outcome for result in results]),
        "scenarios": scenarios,
    }
    if certificates:
        stored = [certificate.as_json() for certificate in certificates]
        document |= {"mode": stored[0]["mode"], "target": stored[0]["target"]}
        document["certificates"] = stored
    return json_bytes(document)


WRITERS = {
    "report.json": to_json,
    "junit.xml": to_junit,
    "summary.md": to_markdown,
    "report.html": to_html,
}
_SARIF = "report.sarif"


def is_report(path: Path) -> bool:
    """Whether a run whose --out is its folder would write over it."""
    patterns = (*WRITERS, _SARIF, "certificate-*")
    return any(fnmatch(path.name.lower(), pattern) for pattern in patterns)


def write_all(
    folder: Path, results: Sequence[ScenarioResult], certificates: Sequence[Certificate] = ()
) -> None:
    files: dict[str, Callable[[], bytes]] = {
        name: partial(write, results, certificates) for name, write in WRITERS.items()
    }
    if not certificates:  # A clause has no line of source to point at.
        files[_SARIF] = partial(to_sarif, results)
    for one in certificates:
        files[f"certificate-{one.port}.json"] = partial(json_bytes, one.as_json())
        files[f"certificate-{one.port}.xml"] = partial(to_junit, one.results, [one])
        files[f"certificate-{one.port}.html"] = partial(to_html, one.results, [one])
    write_reports(folder, files)
