"""Cuts a search into shards of fixed size, and adds their results up in order.

A shard depends on its number, the seed, and what certain earlier shards found. So it can run
anywhere, at any time after those, and the sum is the same for any number of workers.
"""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from dataclasses import dataclass, field, replace

from simkit.engine.expectations import Unmet, merge
from simkit.engine.outcome import Finding, Outcome
from simkit.engine.unfired import unfired_faults
from simkit.errors import InputError
from simkit.kernel.history import short_hash

RUNS_PER_SHARD = 200
MAX_SHARDS_AT_ONCE = 256
# After a shard's limit, for the run under way to end and its story to be told.
GRACE_S = 1.0
NOT_SHRUNK = "the search ended as a failure was being shrunk, so a shorter story may exist"


@dataclass(frozen=True)
class Budget:
    runs: int | None
    seed: int = 0
    max_failures: int | None = 1
    shrink: bool = True
    saved: tuple[str, ...] = ()  # Tokens to try first. They count as no runs.
    checks_determinism: bool = False  # It makes one run twice.
    reports_handlers: bool = False

    def __post_init__(self) -> None:
        for name in ("runs", "max_failures"):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < 1):
                raise InputError(f"{name} must be a whole number of at least 1, not {value!r}")


@dataclass(frozen=True)
class Shard:
    number: int
    seed: int
    runs: int
    shrink: bool
    known: frozenset[str]  # Keys of failures that need no more looking into.
    saved: tuple[str, ...]
    checks_determinism: bool
    max_failures: int | None
    found: frozenset[str]  # By earlier shards. They count towards `max_failures`.
    seconds: float = math.inf  # No run begins after this, but the first.
    limit_s: float = math.inf  # Shrinking stops too.
    reports_handlers: bool = False


@dataclass
class Results:
    """Of one shard, or of the first few together."""

    runs: int = 0
    default_runs: int = 0
    discarded: int = 0
    failed: int = 0
    digest: str = ""
    findings: dict[str, Finding] = field(default_factory=dict)  # By key.
    seen: set[str] = field(default_factory=set)  # Also the keys from before shrinking.
    notes: list[str] = field(default_factory=list)
    fired: Counter[str] = field(default_factory=Counter)
    marks: dict[str, int] = field(default_factory=dict)
    coverage: dict[str, dict[str, int]] = field(default_factory=dict)
    handlers: dict[str, bool] = field(default_factory=dict)
    wants_faults: bool = False
    unmet_faults: Unmet = field(default_factory=dict)
    unmet: Unmet = field(default_factory=dict)
    unshrunk: Finding | None = None  # The failure that is being shrunk.

    @property
    def ends_search(self) -> bool:
        return any(found.ends_search for found in self.findings.values())

    def cut_short(self) -> Results:
        if self.unshrunk is None:
            return self
        findings = {self.unshrunk.key: self.unshrunk} | self.findings
        return replace(self, findings=findings, notes=[*self.notes, NOT_SHRUNK], unshrunk=None)

    def extend_digest(self, digest: str) -> None:
        self.digest = short_hash(self.digest + digest)

    def add(self, later: Results) -> None:
        self.runs += later.runs
        self.default_runs = later.default_runs or self.default_runs
        self.discarded += later.discarded
        self.failed += later.failed
        if later.runs:
            self.extend_digest(later.digest)
        for name, finding in later.findings.items():
            self.findings.setdefault(name, finding)
        self.notes += [note for note in later.notes if note not in self.notes]
        self.fired.update(later.fired)
        add_counts(self.marks, later.marks)
        for operation, injected in later.coverage.items():
            add_counts(self.coverage.setdefault(operation, {}), injected)
        add_handlers(self.handlers, later.handlers)
        self.wants_faults |= later.wants_faults
        merge(self.unmet_faults, later.unmet_faults)
        merge(self.unmet, later.unmet)

    def outcome(self) -> Outcome:
        reasons = self._inconclusive_reasons()
        return Outcome(
            "fail" if self.findings else "inconclusive" if reasons else "pass",
            self.runs,
            self.digest,
            tuple(self.findings.values()),
            tuple(self.notes if self.findings else self.notes + reasons),
            dict(sorted(self.fired.items())),
            dict(self.marks),
            {
                name: dict(sorted(injected.items()))
                for name, injected in sorted(self.coverage.items())
            },
            self.default_runs,
            0 < self.failed == self.runs - self.discarded,
            tuple(reasons),
            dict(self.handlers),
        )

    def _inconclusive_reasons(self) -> list[str]:
        reasons = [f"never happened: {mark}" for mark, runs in self.marks.items() if not runs]
        if self.wants_faults and not self.fired:
            reasons.append("no requested fault was injected")
        else:
            reasons += unfired_faults(self.unmet_faults, self.coverage, self.runs)
        for what, why in self.unmet.items():
            if why is not None:
                reasons.append(f"never happened: {what}. {why}".removesuffix(". "))
        if self.discarded == self.runs:
            reasons.append("assume() rejected every input" if self.runs else "no run was made")
        return reasons


def add_counts(total: dict[str, int], more: dict[str, int]) -> None:
    """Unlike a Counter's sum, it keeps the zeros."""
    for name, count in more.items():
        total[name] = total.get(name, 0) + count


def add_handlers(total: dict[str, bool], more: dict[str, bool]) -> None:
    for name, is_reached in more.items():
        total[name] = total.get(name) or is_reached


class Tally:
    """Hands out one scenario's shards, and takes their results back in any order."""

    def __init__(self, budget: Budget) -> None:
        self.total = Results()
        self._budget = budget
        self._issued = self._added = 0
        self._early: dict[int, Results] = {}
        self._first_seen_in: dict[str, int] = {}

    @property
    def is_spent(self) -> bool:
        """No further shard will be handed out."""
        runs, total = self._budget.runs, self.total
        if total.ends_search or len(total.findings) >= (self._budget.max_failures or math.inf):
            return True
        return runs is not None and self._issued * RUNS_PER_SHARD >= runs

    @property
    def has_shard(self) -> bool:
        return not self.is_spent and self._added >= _shards_awaited(self._issued)

    def next_shard(self) -> Shard:
        budget, number = self._budget, self._issued
        self._issued += 1
        left = RUNS_PER_SHARD if budget.runs is None else budget.runs - number * RUNS_PER_SHARD
        derived = hashlib.sha256(f"{budget.seed}/{number}".encode()).digest()[:8]
        return Shard(
            number,
            int.from_bytes(derived, "big") if number else budget.seed,
            min(left, RUNS_PER_SHARD),
            budget.shrink,
            frozenset(
                name for name, at in self._first_seen_in.items() if at < _shards_awaited(number)
            ),
            () if number else budget.saved,
            budget.checks_determinism and not number,
            budget.max_failures,
            frozenset(self.total.findings),
            reports_handlers=budget.reports_handlers,
        )

    def record(self, number: int, results: Results) -> None:
        self._early[number] = results
        while self._added in self._early and not self.total.ends_search:
            results = self._early.pop(self._added)
            self.total.add(results)
            for name in results.seen:
                self._first_seen_in.setdefault(name, self._added)
            self._added += 1

    def so_far(self, *unfinished: Results) -> Results:
        """Everything known, for a search that was cut short."""
        total = Results()
        for results in (self.total, *self._early.values(), *unfinished):
            total.add(results)
        return total


def _shards_awaited(number: int) -> int:
    """How many of the first shards this one learns from. The others may run beside it."""
    return max(number // 2, number - MAX_SHARDS_AT_ONCE)
