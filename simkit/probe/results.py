"""The result of an attempt on a real process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from simkit.engine.executor import RunResult
from simkit.fakes.inventory import Resource
from simkit.fakes.model import Model
from simkit.invariants.inventory import OneLivePerName
from simkit.kernel.history import Event, broken, short_hash
from simkit.probe.cases import ProbeCase
from simkit.probe.escapes import Escape, message
from simkit.probe.injector import CommandRun
from simkit.probe.judge import Telling, Verdict
from simkit.probe.stories import Stage, runs_in


@dataclass(kw_only=True)
class CommandResult(RunResult):
    case: ProbeCase
    model: Model
    stages: Sequence[Stage]
    runs: Sequence[CommandRun]  # Of each stage.
    as_created: Mapping[tuple[str, str], Resource]
    escapes: Sequence[Escape]
    gaps: str  # What the command met that the real service would not have given it.
    assumed: str  # The unconfirmed vendor rules that a duplicate would rest on.
    serves_a_fixed_port: bool
    seconds: float
    notes: Sequence[str] = ()
    runs_to_fail: int = 0

    @property
    def telling(self) -> Telling:
        return Telling(self.case.story, self.stages, self.history, self.model)

    def with_any_escape(self) -> CommandResult:
        # A command that met a gap may have fallen back on something that it otherwise leaves alone.
        if self.gaps or not self.escapes:
            return self
        return self.judged(Verdict(broken("escape", message(self.escapes)), self.stages))

    def judged(self, verdict: Verdict) -> CommandResult:
        if (violation := verdict.violation) is None:
            notes = [*self.notes, verdict.note] if verdict.note else self.notes
            return replace(self, inconclusive=verdict.inconclusive, notes=notes)
        if violation.invariant == OneLivePerName.name and self.assumed:
            violation.message += f" {self.assumed}"
        history = self.history[: verdict.stages[-1].events]
        last = Event(history[-1].time_s, "probe", "violation", f"{violation.invariant} is broken")
        runs = runs_in(verdict.stages)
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
        faults = ("no faults", "1 fault", "2 faults")[min(len(self.fired_faults), 2)]
        if self.case.story == "twice-at-once":
            return f"{faults}, and two runs at once"
        runs = self.runs_to_fail
        return f"{faults}, in a single run" if runs == 1 else f"{faults}, and {runs} runs in turn"
