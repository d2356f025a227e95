"""Compares a story with the clean run. Whatever is in doubt is no finding."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from simkit.fakes.inventory import Resource, usd_per_hour
from simkit.fakes.model import Model
from simkit.faults.caller import Call
from simkit.invariants import launch
from simkit.invariants.base import Invariant
from simkit.invariants.inventory import (
    Converges,
    NoOrphans,
    OneLivePerName,
    Resources,
    count_by_kind,
    duplicates,
    surplus,
)
from simkit.kernel.history import Event, Violation
from simkit.probe import comparison
from simkit.probe.stories import Stage, Story, runs_in
from simkit.report.units import counted
from simkit.wording import listed


class NoNeedlessWrites(Invariant):
    name = "no-needless-writes"
    meaning = "A second run, with nothing changed, writes nothing."
    harm = "waste"


class Telling(NamedTuple):
    """A story as it went."""

    story: Story
    stages: Sequence[Stage]
    history: Sequence[Event]
    model: Model


class Verdict(NamedTuple):
    violation: Violation | None = None
    stages: Sequence[Stage] = ()  # The first few, which are enough to break the rule.
    inconclusive: str | None = None
    note: str = ""


@dataclass
class Judge:
    """It learns from the stories with no fault what a fault is not to be blamed for."""

    clean: Resources
    as_created: Mapping[tuple[str, str], Resource]
    has_down: bool
    # Only in virtual time can a command be given as long as any could need.
    judges_waits: bool = False
    # Then running it again proves nothing about a fault.
    adds_each_time: bool = False
    _after_two_runs: Mapping[str, int] = field(default_factory=dict)
    # Objections that need no fault, with the story that reports each.
    _first_seen_in: dict[object, Story] = field(default_factory=dict)

    def learn(self, told: Telling) -> None:
        if told.story == "twice-over":
            self.adds_each_time = bool(self._leak(told, _ups(told)))
            self._after_two_runs = count_by_kind(_ups(told)[-1].world)
        for key, _ in self._objections(told):
            self._first_seen_in.setdefault(key, told.story)

    def is_clean(self, world: Resources) -> bool:
        return count_by_kind(world) == count_by_kind(self.clean)

    def verdict(self, told: Telling) -> Verdict:
        ups = _ups(told)
        is_race = told.story == "twice-at-once"
        compared = Verdict()
        if is_race and self.adds_each_time and count_by_kind(ups[0].world) == self._after_two_runs:
            compared = Verdict(note="two at once leave no more than two in turn: see twice-over")
        elif (len(ups) > 1 or told.story == "again") and ups[-1].ending != "timeout":
            compared = self._compared(told, ups)
        if compared.violation and compared.violation.invariant != Converges.name:
            return compared
        for key, objected in self._objections(told):
            if self._first_seen_in.get(key, told.story) == told.story:
                return objected
            compared = Verdict(note=f"it also fails as {self._first_seen_in[key]} does")
        if told.stages[-1].ending == "timeout":
            return Verdict(inconclusive="the last run reached the time limit; see --timeout")
        return compared

    def _objections(self, told: Telling) -> Iterator[tuple[object, Verdict]]:
        """By the rules of `launch-teardown`."""
        kind = launch.machine_kind(self.clean) or "machine"
        is_piling_up = self.adds_each_time and len(_ups(told)) > 1
        stages = told.stages[: 1 if is_piling_up else None] if self.has_down else ()
        for number, stage in enumerate(stages, 1):
            ending, left = self._promise(stage), stage.left
            audit = launch.Audit(
                stage.turn.action,
                ending or "succeeds",
                left.own,
                count_by_kind(self.clean)[kind],
                kind,
                detail=_how_it_ended(stage),
                foreign=left.foreign,
                foreign_now=left.everything,
            )
            for rule, found in launch.objections(audit):
                if ending or rule is launch.ForeignKept:
                    key = (rule.name, *sorted(count_by_kind(found.resources).items()))
                    yield key, _broken(rule, found.message, stages[:number], found.resources)

    def _promise(self, stage: Stage) -> Literal["succeeds", "keeps failing", "still runs"] | None:
        if stage.ending == "timeout":
            return "still runs" if self.judges_waits else None
        if stage.succeeded:
            return "succeeds"
        return "keeps failing" if stage.turn.is_last_try else None

    def _compared(self, told: Telling, ups: Sequence[Stage]) -> Verdict:
        struck_at = max((at for at, stage in enumerate(ups) if stage.was_struck), default=0)
        faulted, last = ups[struck_at], ups[-1]
        if leak := self._lasting_leak(told, ups, struck_at):
            return leak
        if self.adds_each_time and (faulted.succeeded or not surplus(self.clean, last.world)):
            note = "the next run adds more, but any second run does: see twice-over"
            return Verdict(note=note if self._leak(told, ups) else "")
        if lacking := self._lacking(last.world):
            # With a `down`, the person's next step is to start afresh.
            is_left_to_down = self.has_down and not last.succeeded
            return Verdict() if is_left_to_down else _shortfall(ups, lacking)
        return _needless_writes(told) if told.story == "twice-over" else Verdict()

    def _lasting_leak(self, told: Telling, ups: Sequence[Stage], struck_at: int) -> Verdict | None:
        """A leak that the last run did not clear up, told from the run that made it."""
        final = self._leak(told, ups)
        if final is None or told.story == "twice-over":
            return final
        faulted = ups[struck_at]
        is_lasting = {r.key for r in faulted.world} <= {r.key for r in ups[-1].world}
        early = self._leak(told, ups[: struck_at + 1])
        is_first = not (self.adds_each_time and struck_at)
        if early and is_lasting and is_first and (faulted.succeeded or faulted.turn.runs > 1):
            return early
        if not self.adds_each_time:
            return final
        # Any second run adds more, which twice-over reports. Only a failed write tells us more.
        return final if is_first and faulted.hit_a_write and not faulted.succeeded else None

    def _leak(self, told: Telling, stages: Sequence[Stage]) -> Verdict | None:
        world = stages[-1].world
        twins = duplicates(world, self.clean)
        orphans = surplus([r for r in world if r not in twins], self.clean)
        if not (twins or orphans):
            return None
        parts = [_are(twins, "a duplicate", "duplicates"), _are(orphans, "an orphan", "orphans")]
        runs = runs_in(stages)
        left = "One run leaves" if runs == 1 else f"{runs} runs leave"
        message = (
            f"{left} {_inventory(world)}, where a clean run leaves {_inventory(self.clean)}: "
            f"{'; '.join(filter(None, parts))}."
        )
        if twins and (delay_s := _hidden_for_s(told, world, twins[0])):
            message += (
                f" A listing missed the first, as listings here lag by {delay_s:g} s. That delay is"
                " the model's figure, which no vendor has confirmed."
            )
        return _broken(OneLivePerName if twins else NoOrphans, message, stages, [*twins, *orphans])

    def _lacking(self, world: Resources) -> str | None:
        if missing := surplus(self.clean, world):
            return f"there is nothing in place of a clean run's {listed(missing)}"
        lost = comparison.lost_updates(world, self.clean, self.as_created)
        return f"{lost[0]} was never changed as a clean run changes it" if lost else None

    def portable(self) -> Judge:
        """Without the ports' own objects, so that another process can be given it."""
        as_created = {key: _plain(it) for key, it in self.as_created.items()}
        return replace(self, clean=[*map(_plain, self.clean)], as_created=as_created)


def why_unfit(told: Telling, has_made_any: bool) -> str | None:
    """Why nothing can be learned from a command whose clean story this is."""
    for stage in told.stages:
        who = "the command" if stage.turn.action == "up" else "--down"
        if stage.ending == "timeout":
            return (
                f"{who} reached the time limit. Raise --timeout; a daemon needs --until-quiet, "
                "and must stop writing"
            )
        if not stage.succeeded:
            return f"{who} exits with {stage.exit_code}, even with no fault"
    effects = (event.data for event in told.history if event.kind == "effect")
    errors = [call.error for call in effects if call.writes]
    if errors and all(errors):
        return f"every write was refused: {errors[0]}"
    return None if has_made_any else "the command made no resource, so nothing could leak"


def _plain(resource: Resource) -> Resource:
    return replace(resource, value=None, settings=dict(resource.settings))


def _ups(told: Telling) -> Sequence[Stage]:
    """Those before the first `down`."""
    actions = [stage.turn.action for stage in told.stages]
    return told.stages[: [*actions, "down"].index("down")]


def _broken(
    rule: type[Invariant], message: str, stages: Sequence[Stage], wrong: Resources = ()
) -> Verdict:
    violation = Violation(
        rule.name,
        message,
        meaning=rule.meaning,
        usd_per_hour=(usd_per_hour(wrong) or None) if rule.harm == "leak" else None,
        harm=rule.harm,
        resources=[resource.id for resource in wrong],
    )
    return Verdict(violation, stages)


def _how_it_ended(stage: Stage) -> str:
    if stage.ending == "timeout":
        return stage.output
    return f"exits with {stage.exit_code}" + (f": {stage.last_words}" if stage.output else "")


def _hidden_for_s(told: Telling, world: Resources, twin: Resource) -> float:
    """The visibility delay, if a listing made between the two creates fell within it."""
    section = {"machine": told.model.machines, "endpoint": told.model.endpoints}
    delay_s: float = getattr(section.get(twin.kind), "visibility_delay_s", 0)
    first = next(resource for resource in world if resource.qualified_name == twin.qualified_name)
    first_s, listed_s = None, None
    for event in (event for event in told.history if event.kind == "effect"):
        made = getattr(event.data.result, "id", None) if event.data.writes else None
        if made == twin.id:
            break
        if made == first.id and first_s is None:
            first_s = event.time_s
        elif first_s is not None and event.data.operation.endswith(".list"):
            listed_s = event.time_s - first_s
    return delay_s if listed_s is not None and listed_s < delay_s else 0


def _shortfall(ups: Sequence[Stage], lacking: str) -> Verdict:
    last = ups[-1]
    if last.ending == "quiet":
        why = "it may have been waiting to retry, so raise --quiet-for"
        return Verdict(inconclusive=f"{lacking}; {why}")
    if not last.succeeded:
        # Stopping for a person to look is a fair way to avoid a duplicate.
        why = f"the next run exits with {last.exit_code}, and {lacking}"
        return Verdict(inconclusive=f"{why}. It says: {last.last_words}" if last.output else why)
    return _broken(Converges, f"The last run exits with 0, but {lacking}.", ups)


def _needless_writes(told: Telling) -> Verdict:
    first, second = told.stages[:2]
    # Making a machine for a job and destroying it afterwards is not needless.
    kept = {it.name if it.kind == "pod" else it.id for it in first.world}  # As calls name it.
    writes = [
        event.text.rpartition(": ")[0]
        for event in told.history[first.events : second.events]
        if event.kind == "effect" and _changes_one_of(event.data, kept)
    ]
    if not (writes and comparison.are_alike(first.world, second.world)):
        return Verdict()
    message = f"A second run ends where it began, yet makes needless writes: {listed(writes)}."
    return _broken(NoNeedlessWrites, message, [first, second])


def _changes_one_of(call: Call, ids: set[str]) -> bool:
    named = (value for value in call.arguments.values() if isinstance(value, str))
    return call.writes and call.error is None and not ids.isdisjoint(named)


def _are(found: Sequence[Resource], one: str, several: str) -> str:
    if not found:
        return ""
    return f"{listed(found)} {f'is {one}' if len(found) == 1 else f'are {several}'}"


def _inventory(world: Resources) -> str:
    counts = sorted(count_by_kind(world).items())
    return " and ".join(counted(count, kind) for kind, count in counts) or "nothing"
