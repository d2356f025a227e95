"""The results of a command, and their JSON form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from simkit.engine.outcome import Finding, Outcome, Verdict
from simkit.files.text import encodable
from simkit.report.effort import Effort

FORMAT = 1


@dataclass(frozen=True)
class ScenarioResult:
    name: str
    outcome: Outcome
    seconds: float = 0.0
    # Set if the scenario could not be run: bad input, or a fault in simkit. See `outcome.notes`.
    error: Literal["input", "kit"] | None = None
    accepted: tuple[Finding, ...] = ()  # Those in the baseline, which are then not failures.
    about: str = ""  # What it checks, if the name does not say.

    @property
    def label(self) -> str:
        """The word that lists show beside its name."""
        return self.outcome.verdict

    @classmethod
    def of_note(
        cls, name: str, why: str, error: Literal["input", "kit"] | None = None
    ) -> ScenarioResult:
        """A scenario that was not run."""
        return cls(name, Outcome("inconclusive", 0, "", notes=(why,)), error=error)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> ScenarioResult:
        return cls(data["name"], msgspec.convert(data, Outcome), data["seconds"], data["error"])

    def as_json(self) -> dict[str, Any]:
        data: dict[str, Any] = encodable(
            {
                "name": self.name,
                **msgspec.to_builtins(self.outcome),
                "tried": msgspec.to_builtins(Effort.of([self.outcome])),
                "seconds": self.seconds,
                "error": self.error,
                "accepted": msgspec.to_builtins(self.accepted),
            }
        )
        return data


def verdict(results: Sequence[ScenarioResult]) -> Verdict:
    """Having no result at all is no pass."""
    verdicts = {result.outcome.verdict for result in results}
    return "fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} else "inconclusive"
