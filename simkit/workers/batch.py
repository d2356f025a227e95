"""What a command asks of a session, and how it hears back. Importing it does not load pytest."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from simkit.engine.outcome import Outcome, Verdict
from simkit.report.results import ScenarioResult
from simkit.sandbox import policy, watchdog

_OUTPUT_KEPT = 20_000


class Tail(io.StringIO):
    """Thousands of runs can print a great deal, and only the end of the output is of use."""

    def write(self, text: str) -> int:
        if self.tell() > 2 * _OUTPUT_KEPT:
            kept = self.getvalue()[-_OUTPUT_KEPT:]
            self.truncate(self.seek(0))
            super().write(kept)
        return super().write(text)


def _for_workers() -> dict[str, str]:
    """Those of a cluster do not inherit the command's environment."""
    settings = {name: os.environ.get(name, "") for name in (policy.SWITCH, watchdog.SETTING)}
    return settings | {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED") or "0"}


@dataclass(frozen=True)
class Batch:
    """Files that share one pytest configuration: the stock suites, or the user's."""

    paths: Sequence[str]  # For a stock batch, "suite" or "suite/scenario".
    options: Sequence[str]
    stock: bool
    seconds: float | None = None
    saved: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Tokens, by scenario.
    debug: bool = False
    subject: str | None = None
    model: str | None = None
    named_suites: Sequence[str] = ()  # Those that the subject must be able to take.
    replay: str | None = None  # With no paths, the token is one of `simkit.explore`.
    environment: dict[str, str] = field(default_factory=_for_workers)
    reports_handlers: bool = False


class ProgressListener(Protocol):
    def progress(self, name: str, done: int, total: int | None, findings: int) -> None: ...

    def waiting(self, what: str) -> None: ...

    def add(self, result: ScenarioResult, position: int) -> None: ...


def plugin_options(**values: object) -> list[str]:
    return [f"--simkit-{name}={value}" for name, value in values.items() if value is not None]


def cut_short(name: str, so_far: Outcome, seconds: float, why: str) -> ScenarioResult:
    verdict: Verdict = "fail" if so_far.failures else "inconclusive"
    outcome = replace(so_far, verdict=verdict, notes=(why,), inconclusive_reasons=(why,))
    return ScenarioResult(name, outcome, round(seconds, 3))
