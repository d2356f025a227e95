"""What a search returns."""

from dataclasses import dataclass, field
from typing import Literal

from simkit.kernel.history import KERNEL_RULES

Verdict = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class StoryLine:
    time_s: float
    actor: str
    text: str
    where: str = ""
    is_fault: bool = False
    kind: str = ""
    service: str = ""  # The port that it calls, or "disk".


@dataclass(frozen=True)
class Finding:
    """One way to break one rule, shrunk."""

    id: str  # The invariant, the faults with the calls they hit, and the number of processes.
    invariant: str
    message: str
    token: str = field(repr=False)
    meaning: str = field(default="", repr=False)
    usd_per_hour: float | None = field(default=None, repr=False)
    inputs: tuple[str, ...] = field(default=(), repr=False)
    events: tuple[StoryLine, ...] = field(default=(), repr=False)
    events_omitted: int = field(default=0, repr=False)
    swallowed: tuple[str, ...] = field(default=(), repr=False)
    needs: str = field(default="", repr=False)  # What the shrinker could not take away.
    cause: str = field(default="", repr=False)  # The same for findings that one fix should end.
    # For the page and for `replay --history`. These two are not in the JSON report.
    history: tuple[StoryLine, ...] = field(default=(), repr=False, compare=False)
    sources: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    @property
    def broke_at_last_event(self) -> bool:
        """The kernel's own rules, such as "deadlock", are broken between events."""
        return self.invariant not in KERNEL_RULES

    @property
    def ends_search(self) -> bool:
        """Each further run would cost real seconds, or would fail in the same place."""
        return self.invariant in ("hang", "escape")


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    runs: int  # Shrinking is not counted.
    digest: str  # Of every run's history: the same for the same code and seed.
    failures: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()  # Why it is inconclusive, or how a replay differed.
    faults_fired: dict[str, int] = field(default_factory=dict)
    marks: dict[str, int] = field(default_factory=dict)  # Runs that reached each "sometimes".
    # By operation, how often each fault that could strike there did. Empty if it was never called.
    coverage: dict[str, dict[str, int]] = field(default_factory=dict, repr=False)

    @property
    def failure(self) -> Finding | None:
        return self.failures[0] if self.failures else None
