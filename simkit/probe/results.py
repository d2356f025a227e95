"""The result of an attempt: each run of the command, and what it left."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from simkit.engine.executor import RunResult
from simkit.fakes.inventory import Resource, usd_per_hour
from simkit.invariants.inventory import Converges, NoOrphans, OneLivePerName, Resources
from simkit.kernel.history import KERNEL_RULES, Event, Harm, Violation, short_hash
from simkit.probe.cases import ProbeCase
from simkit.probe.escapes import Escape
from simkit.probe.injector import CommandRun

Ending = Literal["exit", "quiet", "killed", "timeout", "misdirected", "escaped"]
MEANINGS = {
    **{rule.name: rule.meaning for rule in (OneLivePerName, NoOrphans, Converges)},
    "no-needless-writes": "A second run, with nothing changed, writes nothing.",
    "escape": KERNEL_RULES["escape"],
}
_HARMS: dict[str, Harm] = {
    **{rule.name: rule.harm for rule in (OneLivePerName, NoOrphans, Converges)},
    "no-needless-writes": "waste",
}


@dataclass(frozen=True)
class Stage:
    """How a run of the command ended, and what it left."""

    run: CommandRun
    ending: Ending
    exit_code: int  # The first that is not 0.
    output: str
    world: Resources
    history: Sequence[Event]  # From the start of the attempt.
    escapes: Sequence[Escape]

    @property
    def succeeded(self) -> bool:
        return self.ending == "quiet" or (self.ending == "exit" and not self.exit_code)


def runs_in(stages: Sequence[Stage]) -> int:
    return sum(len(stage.run.actors) for stage in stages)


@dataclass(kw_only=True)
class CommandResult(RunResult):
    case: ProbeCase
    stages: Sequence[Stage]
    as_created: Mapping[tuple[str, str], Resource]
    gaps: str  # What the command met that the real service would not have given it.
    refused_hosts: Sequence[str]
    assumed: str | None  # The unconfirmed vendor rule that a duplicate would rest on.
    seconds: float
    notes: Sequence[str] = ()
    # It passed, but ended in a way that another attempt running beside it may have caused.
    is_odd: bool = False
    runs_to_fail: int = 0

    def failed(
        self, rule: str, message: str, stages: Sequence[Stage], leaked: Resources = ()
    ) -> CommandResult:
        """`stages` are the first few, which are enough to break the rule."""
        violation = Violation(
            rule,
            message,
            meaning=MEANINGS[rule],
            usd_per_hour=usd_per_hour(leaked) or None,
            harm=_HARMS.get(rule, "wrong"),
            resources=[resource.id for resource in leaked],
        )
        history = stages[-1].history
        last = Event(history[-1].time_s, "probe", "violation", f"{rule} is broken")
        runs = runs_in(stages)
        return replace(self, violation=violation, history=[*history, last], runs_to_fail=runs)

    @property
    def processes(self) -> int:
        return self.runs_to_fail

    @property
    def trigger(self) -> str:
        return self.case.trigger

    @property
    def digest(self) -> str:
        """A real process keeps its own time, so only how the attempt came out can be repeated."""
        ending = self.id if self.violation else "inconclusive" if self.inconclusive else "pass"
        return short_hash(f"{self.case.name}|{ending}")

    @property
    def needs(self) -> str:
        case, runs = self.case, self.runs_to_fail
        if runs == 1 and (not case.faults or case.in_second_run):
            return "no faults, and a single run"
        if case.faults:
            return "1 fault, in a single run" if runs == 1 else f"1 fault, and {runs} runs in turn"
        return f"no faults, and two runs {'at once' if case.kind == 'twice-at-once' else 'in turn'}"
