"""Goals such as "p95 wait at most 120 s", and whether a case meets them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from simkit.errors import InputError, suggestion
from simkit.whatif.kind import Metric
from simkit.whatif.statistics import Estimate
from simkit.whatif.workloads.notation import Ambiguous, Notation

GoalStatus = Literal["met", "unsure", "missed"]
Groups = Mapping[str, Mapping[str, Mapping[str, Estimate]]]
_MAX_CHARACTERS = 200
# Whether the limit is a ceiling, and whether reaching it exactly falls short.
_RELATIONS = {
    **dict.fromkeys(("at most", "no more than", "within", "<=", "\u2264"), (True, False)),
    **dict.fromkeys(("at least", "no less than", ">=", "\u2265"), (False, False)),
    **dict.fromkeys(("under", "below", "less than", "<"), (True, True)),
    **dict.fromkeys(("over", "above", "more than", ">"), (False, True)),
}
_GOAL = re.compile(rf"(.+?) ?({'|'.join(_RELATIONS)}) ?\$?(\d.*)")
_BY = r"team|priority|pool|(?:gpu[ _])?type"
_OF_A_GROUP = re.compile(rf"(.+) (?:of|for|in) (?:(?:each|every) ({_BY})|({_BY}) (.+?))(?: is)?")


@dataclass(frozen=True)
class Goal:
    text: str
    metric: str
    limit: float
    is_ceiling: bool
    is_strict: bool
    by: str | None = None  # "team", "gpu_type", "priority" or "pool", for a goal on such groups.
    group: str | None = None  # One of them, or else each.

    def estimate(self, metrics: Mapping[str, Estimate], groups: Groups) -> Estimate:
        """Of the whole case, of the goal's group, or of the group that fares worst."""
        if self.by is None:
            return metrics[self.metric]
        if not (named := groups.get(self.by)):
            raise InputError(f"goal: {self.text!r} needs jobs with more than one {self.by}")
        chosen = [each for name, each in named.items() if self.group in (None, name.lower())]
        if not chosen:
            advice = suggestion(str(self.group), map(str.lower, named))
            raise InputError(f"goal: no job has the {self.by} {self.group!r}. {advice}")
        if any(self.metric not in each for each in chosen):
            raise InputError(f"goal: {self.metric} is not measured for each {self.by}")
        estimates = [each[self.metric] for each in chosen]
        measured = [each for each in estimates if each.value is not None]
        return max(measured or estimates, key=self._badness)

    def _badness(self, estimate: Estimate) -> tuple[int, float]:
        value = estimate.value or 0.0
        rank = ("met", "unsure", "missed").index(self.status(estimate))
        return rank, value if self.is_ceiling else -value

    def status(self, estimate: Estimate) -> GoalStatus:
        """It is met only if the whole interval meets it."""
        if estimate.value is None or not self._allows(estimate.value):
            return "missed"
        worst = estimate.high if self.is_ceiling else estimate.low
        return "met" if worst is None or self._allows(worst) else "unsure"

    def _allows(self, value: float) -> bool:
        margin = round(self.limit - value if self.is_ceiling else value - self.limit, 9)
        return margin > 0 or (margin == 0 and not self.is_strict)


def parse_goal(text: str, metrics: Mapping[str, Metric]) -> Goal:
    found, written, by, group = _parts(text)
    name = metric_named(written, metrics)
    try:
        limit = _limit(found[3], metrics[name])
    except Ambiguous:
        raise ValueError(f"{found[3]!r} could mean two amounts; write 1234 or 1.234") from None
    except ValueError:
        example = {"s": "120 s or 2 min", "share": "0.8 or 80%"}.get(metrics[name].unit, "12")
        raise ValueError(f"{found[3]!r} is no limit for {name}; write such as {example}") from None
    return Goal(text.strip(), name, limit, *_RELATIONS[found[2]], by, group)


def groups_named(texts: Iterable[str]) -> set[tuple[str | None, str | None]]:
    """The `by` and the `group` of each of these goals."""
    return {_parts(text)[2:] for text in texts}


def _parts(text: str) -> tuple[re.Match[str], str, str | None, str | None]:
    found = len(text) <= _MAX_CHARACTERS and _GOAL.fullmatch(" ".join(text.lower().split()))
    if not found:
        raise ValueError(f'{text[:80]!r} should read like "p95 wait at most 120 s"')
    if part := _OF_A_GROUP.fullmatch(found[1]):
        return found, part[1], re.sub(".*type", "gpu_type", part[2] or part[3]), part[4]
    return found, found[1], None, None


def metric_named(written: str, metrics: Mapping[str, Metric]) -> str:
    """By its name or its label, with the words in any order."""
    for name, metric in metrics.items():
        if _words(written) in (_words(name), _words(metric.label)):
            return name
    raise ValueError(
        f"unknown metric {written!r}. {suggestion('_'.join(written.split()), metrics)}"
    )


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", text.lower().replace("iz", "is"))) - {"s", "usd", "is"}


def _limit(text: str, metric: Metric) -> float:
    notation = Notation()
    if metric.unit == "s":
        return notation.length_s(text)
    if metric.unit != "share":
        return notation.number(text.removesuffix("usd").strip())
    share = notation.number(text.removesuffix("%").strip()) / (100 if text.endswith("%") else 1)
    if share > 1:
        raise ValueError(text)
    return share
