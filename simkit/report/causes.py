"""The findings of a command in groups with one cause each, the most harmful first."""

import os
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

from simkit.engine.outcome import Finding
from simkit.files.durations import HOURS_PER_MONTH
from simkit.kernel.history import Harm
from simkit.report.results import ScenarioResult
from simkit.report.units import duration

_DIGEST = re.compile(r" #[0-9a-f]{6}$")


class Seen(NamedTuple):
    finding: Finding  # In its shortest telling.
    scenarios: list[str]  # Those that found it, that one first.


@dataclass(frozen=True)
class CauseGroup:
    findings: Sequence[Seen]  # The first is the one to tell.

    @property
    def first(self) -> Finding:
        return self.findings[0].finding

    @property
    def title(self) -> str:
        return title_of(self.first) or self.first.id

    @property
    def clue(self) -> str:
        """The line that decided, or else the start of the message."""
        said = textwrap.shorten(self.first.message.partition("\n")[0], 72, placeholder=" ...")
        return os.path.basename(self.first.code[0]) if self.first.code else said

    @property
    def harm(self) -> Harm:
        return self.first.harm

    @property
    def price(self) -> str:
        """In a few characters."""
        first = self.first
        if first.usd_until_repaired is not None:
            return f"{_dollars(first.usd_until_repaired)} once"
        return f"{_dollars(first.usd_per_hour)}/h" if first.usd_per_hour else ""


def title_of(finding: Finding) -> str:
    return _DIGEST.sub("", finding.cause)


def cost_of(finding: Finding) -> str:
    """A sentence, or "" if it costs nothing."""
    if not (rate := finding.usd_per_hour):
        return ""
    if finding.repaired_after_s is None or finding.usd_until_repaired is None:
        return f"The leak costs ${rate:,.2f} an hour (${rate * HOURS_PER_MONTH:,.0f} a month)."
    return (
        f"The overshoot repairs itself after {duration(finding.repaired_after_s)}, "
        f"and costs {_dollars(finding.usd_until_repaired)} each time."
    )


def _dollars(usd: float) -> str:
    return "<$0.01" if usd < 0.005 else f"${usd:,.2f}"


def _worst_then_shortest(finding: Finding) -> tuple[int, int, int]:
    faults = sum(event.is_fault for event in finding.events)
    return _rank(finding), faults, len(finding.events) + finding.events_omitted


def _rank(finding: Finding) -> int:
    return get_args(Harm).index(finding.harm)


def cause_groups(results: Sequence[ScenarioResult]) -> list[CauseGroup]:
    found = [(finding, result.name) for result in results for finding in result.outcome.failures]
    causes: dict[str, dict[str, Seen]] = {}
    for finding, scenario in sorted(found, key=lambda pair: _worst_then_shortest(pair[0])):
        by_key = causes.setdefault(finding.cause or finding.key, {})
        by_key.setdefault(finding.key, Seen(finding, [])).scenarios.append(scenario)

    def order(group: CauseGroup) -> tuple[int, float]:
        first = group.first
        return _rank(first), -(first.usd_until_repaired or first.usd_per_hour or 0)

    # The sort is stable, so of two that cost the same, the one that takes fewer faults is first.
    return sorted((CauseGroup(list(by_key.values())) for by_key in causes.values()), key=order)
