"""The one record of a run, which invariants and reports both read."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

_SHA256 = hashlib.sha256()
# What breaking a rule does, worst first. docs/failures.md gives the meaning of each.
Harm = Literal["damage", "leak", "outage", "wrong", "overshoot", "waste"]


@dataclass(slots=True, eq=False)
class Event:
    """Something that happened. `text` is for people and the digest; `data` is for invariants."""

    time_s: float
    actor: str
    kind: str
    text: str
    data: Any = None
    where: str = ""
    first_text: str | None = None

    def reword(self, text: str) -> None:
        """Tell people what has since become known. The digest keeps the first wording."""
        self.first_text, self.text = self.first_text or self.text, text


class Violation(Exception):
    """A broken rule. It ends the run."""

    def __init__(
        self,
        invariant: str,
        message: str,
        *,
        meaning: str = "",
        usd_per_hour: float | None = None,
        harm: Harm = "wrong",
        resources: Iterable[str] = (),
        is_surplus: bool = False,
    ) -> None:
        super().__init__(message)
        self.invariant = invariant
        self.message = message
        self.meaning = meaning
        self.usd_per_hour = usd_per_hour
        self.harm = harm
        self.resources = tuple(resources)  # The ids of those that are wrong.
        self.is_surplus = is_surplus  # There are too many, and others like them would do as well.


# The rules that every run has, whatever its scenario adds.
KERNEL_RULES = {
    "assertion": "Every assertion in the scenario holds.",
    "unhandled-exception": "No process, thread, task or callback dies of an error nobody sees.",
    "deadlock": "Whatever waits can still be woken.",
    "livelock": "The run makes progress and ends.",
    "eventually": "The awaited condition comes true within its deadline.",
    "hang": "Code returns to the scheduler, and does not spin or block in real time.",
    "crash": "No C extension ends the interpreter.",
    "escape": "Code under test touches nothing outside the simulation.",
    "never-awaited": "Every coroutine that is made is awaited or closed.",
}


# Each further run would cost real seconds, or would fail in the same place.
ENDS_SEARCH = ("hang", "crash", "escape")


def broken(invariant: str, message: str) -> Violation:
    """A violation of one of the kernel's own rules."""
    return Violation(invariant, message, meaning=KERNEL_RULES[invariant])


def error_behind(violation: Violation, events: Sequence[Event]) -> BaseException | None:
    """A suite's rule can be about an error that its subject raised."""
    ended = events[-1].data if events and events[-1].kind == "end" else None
    return violation.__cause__ or getattr(ended, "error", None)


def is_failed_check(error: BaseException | None) -> bool:
    """An assertion or a broken rule. pytest.fail throws "Failed", which is no AssertionError."""
    return isinstance(error, AssertionError | Violation) or type(error).__name__ == "Failed"


def digest(events: Iterable[Event], choices: object) -> str:
    lines = [f"{e.time_s:.6f}|{e.actor}|{e.kind}|{e.first_text or e.text}" for e in events]
    lines.append(repr(choices))
    return short_hash("\n".join(lines))


def short_hash(text: str) -> str:
    # OpenSSL takes longer to set up a new one than to copy one.
    sha256 = _SHA256.copy()
    sha256.update(text.encode(errors="replace"))
    return sha256.hexdigest()[:16]
