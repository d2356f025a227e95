"""Which command runs next, as a patient person would decide it. Both executors follow this."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from simkit.fakes.inventory import Resource
from simkit.invariants.inventory import Resources, surplus
from simkit.invariants.launch import Identity
from simkit.probe.comparison import are_alike
from simkit.probe.invocation import Action

Story = Literal[
    "clean", "twice-over", "twice-at-once", "up-after-down", "again", "down", "abandoned"
]
Ending = Literal["exit", "quiet", "killed", "timeout", "escaped"]
# In the world's time: before a person or CI runs a command again.
BETWEEN_RUNS_S = 60.0


class Turn(NamedTuple):
    action: Action
    runs: int = 1  # At once.
    is_calm: bool = False  # The faults are over.
    # Long after it has failed with no fault, when a lease of the command's would have run out.
    is_last_try: bool = False


class Snapshot(NamedTuple):
    own: Resources
    # Other people's resources as they were, and all that exists now.
    foreign: Resources = ()
    everything: Mapping[Identity, Resource] = {}


@dataclass(frozen=True)
class Stage:
    """How a turn ended, and what it left."""

    turn: Turn
    ending: Ending
    exit_code: int  # The first that is not 0.
    output: str
    left: Snapshot = field(repr=False)
    events: int  # The length of the history by then.
    was_struck: bool = False  # By a fault.
    hit_a_write: bool = False

    @property
    def succeeded(self) -> bool:
        return self.ending == "quiet" or (self.ending == "exit" and not self.exit_code)

    @property
    def world(self) -> Resources:
        return [it for it in self.left.own if not it.is_terminating]

    @property
    def last_words(self) -> str:
        return self.output.rpartition("\n")[2].strip()[:200]


Turns = Generator[Turn, Stage, Stage]


def runs_in(stages: Sequence[Stage]) -> int:
    return sum(stage.turn.runs for stage in stages)


def names_for(turn: Turn, earlier: Sequence[Stage]) -> list[str]:
    """Of its processes in the history."""
    before = runs_in([it for it in earlier if it.turn.action == turn.action])
    word = "run" if turn.action == "up" else "down"
    return [f"{word} {before + number}" for number in range(1, turn.runs + 1)]


class Director:
    """`clean` is what a clean run leaves, once that is known."""

    def __init__(self, story: Story, has_down: bool, clean: Resources | None) -> None:
        self.stages: list[Stage] = []  # The executor adds one for each turn.
        self._story = story
        self._has_down = has_down
        self._clean = clean
        # If so, to run it again after it has succeeded would only cost time.
        self.adds_each_time: Callable[[], bool] = lambda: False

    def __iter__(self) -> Generator[Turn, None, None]:
        turns = self._turns()
        try:
            turn = next(turns)
            while True:
                yield turn
                if self.stages[-1].ending in ("timeout", "escaped"):
                    return
                turn = turns.send(self.stages[-1])
        except StopIteration:
            return

    def _turns(self) -> Turns:
        story = self._story
        first = last = yield Turn("up", 2 if story == "twice-at-once" else 1)
        if not (first.succeeded or first.was_struck or story == "twice-at-once"):
            return first
        if story == "again" and first.succeeded and self.adds_each_time():
            return first
        if story in ("twice-over", "twice-at-once", "again"):
            last = yield Turn("up")
            is_unharmed = first.succeeded and last.succeeded and are_alike(first.world, last.world)
            if last.was_struck and not is_unharmed:
                last = yield Turn("up", is_calm=True)
        is_leaking = self._clean is not None and surplus(last.world, self._clean)
        if not self._has_down or (is_leaking and last is not first):
            return last
        is_stuck = not last.succeeded and last is not first
        last = yield from self._until_it_works("down")
        if story == "twice-over":
            last = yield Turn("down")
        elif (story == "up-after-down" or is_stuck) and not last.left.own:
            last = yield from self._until_it_works("up", is_calm=is_stuck)
        return last

    def _until_it_works(self, action: Action, *, is_calm: bool = False) -> Turns:
        """`down` may also fail for want of anything to remove."""
        turn, tries = Turn(action, is_calm=is_calm), 0
        while True:
            stage, tries = (yield turn), tries + 1
            if stage.succeeded or turn.is_last_try or (action == "down" and not stage.left.own):
                return stage
            turn = Turn(action, 1, tries > 1 or not stage.was_struck, not stage.was_struck)
