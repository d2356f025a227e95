"""What a search returns."""

from dataclasses import dataclass, field
from typing import Literal

from simkit.kernel.history import ENDS_SEARCH, KERNEL_RULES, Harm

Verdict = Literal["pass", "fail", "inconclusive"]


def key_of(finding_id: str, fingerprint: str) -> str:
    return f"{finding_id}#{fingerprint}" if fingerprint else finding_id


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
    code: tuple[str, ...] = field(default=(), repr=False)  # The line that decided, and its callers.
    remedy: str = field(default="", repr=False)
    harm: Harm = field(default="wrong", repr=False)
    left_behind: tuple[str, ...] = field(default=(), repr=False)
    # For an overshoot: how long it lasted, and what it cost in all.
    repaired_after_s: float | None = field(default=None, repr=False)
    usd_until_repaired: float | None = field(default=None, repr=False)
    # Tells apart bugs that share an id, by the code that they are in. See sites.py.
    fingerprint: str = field(default="", repr=False)
    site: str = field(default="", repr=False)  # The file and function, for people.
    command: str = field(default="", repr=False)  # What runs it again, if it has no token.
    # The rest are not in the JSON report.
    skips_checks: bool = field(default=False, repr=False)  # It was raised before the last line.
    # For the page and for `replay --history`.
    history: tuple[StoryLine, ...] = field(default=(), repr=False, compare=False)
    sources: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    exchange: tuple[str, ...] = field(default=(), repr=False)  # An adapter's last calls, redacted.

    @property
    def rerun(self) -> str:
        """The command line that shows it again, or "" if there is none."""
        return f"simkit replay {self.token}" if self.token else self.command

    @property
    def key(self) -> str:
        """What a baseline calls it."""
        return key_of(self.id, self.fingerprint)

    @property
    def broke_at_last_event(self) -> bool:
        """The kernel's own rules, such as "deadlock", are broken between events."""
        return self.invariant not in KERNEL_RULES

    @property
    def ends_search(self) -> bool:
        return self.invariant in ENDS_SEARCH


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    runs: int  # Shrinking is not counted.
    digest: str  # Of every run's history: the same for the same code and seed.
    failures: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()  # Why it is inconclusive, or how a replay differed.
    faults_fired: dict[str, int] = field(default_factory=dict)
    marks: dict[str, int] = field(default_factory=dict)  # Runs that reached each "sometimes".
    # By operation, how often each fault that could fire there did. Empty if it was never called.
    coverage: dict[str, dict[str, int]] = field(default_factory=dict, repr=False)
    default_runs: int = field(default=0, repr=False)  # What the scenario asks for; 0 in a replay.
    every_run_failed: bool = field(default=False, repr=False)
    # Why it would be inconclusive if it had no failures.
    inconclusive_reasons: tuple[str, ...] = field(default=(), repr=False)
    # If asked for: each `except` clause of the user's, and whether any run reached it.
    handlers: dict[str, bool] = field(default_factory=dict, repr=False)

    def __bool__(self) -> bool:
        """So that `assert simkit.explore(...)` can fail."""
        return self.verdict == "pass"

    @property
    def failure(self) -> Finding | None:
        return self.failures[0] if self.failures else None
