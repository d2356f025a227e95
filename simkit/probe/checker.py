"""Compares an attempt with the clean run. Whatever is in doubt is no finding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from simkit.fakes.inventory import Resource
from simkit.fakes.model import Model
from simkit.faults.caller import Call
from simkit.invariants.inventory import (
    Converges,
    NoOrphans,
    OneLivePerName,
    Resources,
    count_by_kind,
    duplicates,
    surplus,
)
from simkit.kernel.history import Event
from simkit.probe import comparison
from simkit.probe.results import CommandResult, Stage, runs_in
from simkit.report.units import counted

_NAMED_AT_MOST = 5


class DiffChecker:
    def __init__(self, clean: CommandResult, twice: CommandResult, model: Model) -> None:
        self._as_created = clean.as_created
        self._clean = clean.stages[0].world
        self._control, self._second = twice.stages
        self._model = model
        # Then running it again proves nothing about a fault.
        self.adds_each_time = self._leak(twice, twice.stages) is not None

    @property
    def is_repeatable(self) -> bool:
        """Two clean runs, each from nothing, came to the same."""
        return self._control.succeeded and self._is_clean(self._control.world)

    def check(self, result: CommandResult) -> CommandResult:
        """The result with its verdict. An escape needs nothing to compare with."""
        if result.violation:
            return result
        if why := result.gaps or self._why_inconclusive(result):
            return replace(result, inconclusive=why)
        if leak := self._lasting_leak(result):
            return leak
        stages = result.stages
        faulted, last = stages[result.case.in_second_run], stages[-1]
        if self.adds_each_time and (faulted.succeeded or not self._is_short(last.world)):
            note = "the next run adds more, but any second run does: see twice-over"
            return replace(result, notes=[note]) if self._leak(result, stages) else result
        if lacking := self._lacking(last.world):
            return _shortfall(result, lacking)
        if result.case.kind == "twice-over":
            return _needless_writes(result)
        return replace(
            result, is_odd=last is not faulted and _manner(last) != _manner(self._second)
        )

    def _why_inconclusive(self, result: CommandResult) -> str | None:
        if result.case.in_second_run and not self._is_clean(result.stages[0].world):
            return "its first run, with no fault, was not like the clean one"
        if result.case.faults and not result.fired_faults:
            return "the command did not make that call this time"
        if result.stages[-1].ending == "timeout":
            return "the last run reached the time limit; see --timeout"
        return None

    def _is_clean(self, world: Resources) -> bool:
        return count_by_kind(world) == count_by_kind(self._clean)

    def _is_short(self, world: Resources) -> bool:
        return bool(surplus(self._clean, world))

    def _lasting_leak(self, result: CommandResult) -> CommandResult | None:
        """A leak that the last run did not clear up, told from the run that made it."""
        case, stages = result.case, result.stages
        final = self._leak(result, stages)
        if final is None or case.kind == "twice-over":
            return final
        faulted = stages[case.in_second_run]
        is_lasting = {r.key for r in faulted.world} <= {r.key for r in stages[-1].world}
        early = self._leak(result, stages[: case.in_second_run + 1])
        if early and is_lasting and (faulted.succeeded or case.kind == "twice-at-once"):
            return early
        if not self.adds_each_time:
            return final
        # Any second run adds more, which twice-over reports. Only a failed write tells us more.
        return final if faulted.run.hit_a_write and not faulted.succeeded else None

    def _leak(self, result: CommandResult, stages: Sequence[Stage]) -> CommandResult | None:
        world = stages[-1].world
        twins = duplicates(world, self._clean)
        orphans = surplus([r for r in world if r not in twins], self._clean)
        if not (twins or orphans):
            return None
        parts = [_are(twins, "a duplicate", "duplicates"), _are(orphans, "an orphan", "orphans")]
        runs = runs_in(stages)
        left = "One run leaves" if runs == 1 else f"{runs} runs leave"
        message = (
            f"{left} {_inventory(world)}, where a clean run leaves {_inventory(self._clean)}: "
            f"{'; '.join(filter(None, parts))}."
        )
        if twins and (delay_s := self._hidden_for_s(stages[-1].history, world, twins[0])):
            message += (
                f" A listing missed the first, as listings here lag by {delay_s:g} s. That delay is"
                " the model's figure, which no vendor has confirmed."
            )
        if twins and result.assumed:
            message += f" {result.assumed}"
        rule = OneLivePerName if twins else NoOrphans
        return result.failed(rule.name, message, stages, [*twins, *orphans])

    def _hidden_for_s(self, history: Sequence[Event], world: Resources, twin: Resource) -> float:
        """The visibility delay, if a listing made between the two creates fell within it."""
        section = {"machine": self._model.machines, "endpoint": self._model.endpoints}
        delay_s: float = getattr(section.get(twin.kind), "visibility_delay_s", 0)
        first = next(
            resource for resource in world if resource.qualified_name == twin.qualified_name
        )
        first_s, listed_s = None, None
        for event in (event for event in history if event.kind == "effect"):
            made = getattr(event.data.result, "id", None) if event.data.writes else None
            if made == twin.id:
                break
            if made == first.id and first_s is None:
                first_s = event.time_s
            elif first_s is not None and event.data.operation.endswith(".list"):
                listed_s = event.time_s - first_s
        return delay_s if listed_s is not None and listed_s < delay_s else 0

    def _lacking(self, world: Resources) -> str | None:
        if missing := surplus(self._clean, world):
            return f"there is nothing in place of a clean run's {_named(missing)}"
        lost = comparison.lost_updates(world, self._clean, self._as_created)
        return f"{lost[0]} was never changed as a clean run changes it" if lost else None


def _shortfall(result: CommandResult, lacking: str) -> CommandResult:
    last = result.stages[-1]
    if last.ending == "quiet":
        why = "it may have been waiting to retry, so raise --quiet-for"
        return replace(result, inconclusive=f"{lacking}; {why}")
    if not last.succeeded:
        # Stopping for a person to look is a fair way to avoid a duplicate.
        said = last.output.rpartition("\n")[2][:200]
        why = f"the next run exits with {last.exit_code}, and {lacking}"
        return replace(result, inconclusive=f"{why}. It says: {said}" if said else why)
    message = f"The last run exits with 0, but {lacking}."
    return result.failed(Converges.name, message, result.stages)


def _needless_writes(result: CommandResult) -> CommandResult:
    first, second = result.stages
    # Making a machine for a job and destroying it afterwards is not needless.
    kept = {it.name if it.kind == "pod" else it.id for it in first.world}  # As calls name it.
    writes = [
        event.text.rpartition(": ")[0]
        for event in second.history[len(first.history) :]
        if event.kind == "effect" and _changes_one_of(event.data, kept)
    ]
    if not (writes and comparison.are_alike(first.world, second.world)):
        return result
    message = f"A second run ends where it began, yet makes needless writes: {_named(writes)}."
    return result.failed("no-needless-writes", message, result.stages)


def _manner(stage: Stage) -> tuple[bool, bool]:
    return stage.succeeded, stage.run.requests > 0


def _changes_one_of(call: Call, ids: set[str]) -> bool:
    named = (value for value in call.arguments.values() if isinstance(value, str))
    return call.writes and call.error is None and not ids.isdisjoint(named)


def _named(things: Sequence[object]) -> str:
    more = len(things) - _NAMED_AT_MOST
    return ", ".join(map(str, things[:_NAMED_AT_MOST])) + (f" and {more} more" if more > 0 else "")


def _are(found: Sequence[Resource], one: str, several: str) -> str:
    if not found:
        return ""
    return f"{_named(found)} {f'is {one}' if len(found) == 1 else f'are {several}'}"


def _inventory(world: Resources) -> str:
    counts = sorted(count_by_kind(world).items())
    return " and ".join(counted(count, kind) for kind, count in counts) or "nothing"
