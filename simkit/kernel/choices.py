"""Every decision of a run that is not the code's own: who runs next, how long a call takes.

Choice 0 is always the plainest: asyncio's own order, no preemption, the typical latency.
Choices are kept in one list for each step of the scenario, so that the shrinker can remove a
step and leave the schedule of the others alone.
"""

from __future__ import annotations

import _random
import math
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

Recording = tuple[tuple[int, ...], ...]
# One step of a task: where it waited before, and where it waits after.
Move = tuple[object, object]


class Task(Protocol):
    serial: int

    def move(self) -> Move: ...


class Choices:
    """Follows a recording and answers 0 past its end. Subclasses decide in other ways."""

    # Told of each step of a task. That has a cost, so it is set only while it is needed.
    on_move: Callable[[Task], None] | None = None

    def __init__(self, script: Recording = ()) -> None:
        self.step = 0
        self.touches = self.picks = 0
        # File operations take no time, so processes race over them only if they keep in step.
        self.in_lockstep = False
        self._script = script
        self._made: list[list[int]] = [[]]

    def begin_step(self, step: int) -> None:
        while self.step < step:
            self.step += 1
            self._made.append([])

    def choose(self, count: int) -> int:
        choice = self._decide(count)
        self._made[-1].append(choice)
        return choice

    def delay(self, count: int) -> int:
        """Which of several latencies or start offsets applies."""
        if self.in_lockstep:
            self._made[-1].append(0)
            return 0
        return self.choose(count)

    def pick(self, units: Sequence[object]) -> int:
        """Which task or thread runs next. None stands for a plain callback."""
        self.picks += 1
        return self.choose(len(units))

    def touched(self, unit: object) -> None:
        """The unit that just ran touched a port, a file or a watched object."""
        self.touches += 1

    def demote(self, unit: object) -> None:
        """The unit is to wait while the others run."""

    def be_fair(self) -> None:
        """Starve nobody from here on."""

    def recording(self) -> Recording:
        return trimmed(self._made)

    def _decide(self, count: int) -> int:
        script = self._script[self.step] if self.step < len(self._script) else ()
        position = len(self._made[-1])
        return script[position] % count if position < len(script) else 0


def trimmed(steps: Sequence[Sequence[int]]) -> Recording:
    """Without the trailing zeros that a replay supplies by itself."""
    result = []
    for made in steps:
        end = len(made)
        while end and not made[end - 1]:
            end -= 1
        result.append(tuple(made[:end]))
    while result and not result[-1]:
        result.pop()
    return tuple(result)


class UniformChoices(Choices):
    def __init__(self, seed: int) -> None:
        super().__init__()
        # random.Random gives the same numbers, and takes twice as long to make.
        self._random = _random.Random(seed).random

    def pick(self, units: Sequence[object]) -> int:
        # As `choose` does, less two calls on the hottest path.
        self.picks += 1
        choice = int(self._random() * len(units))
        self._made[-1].append(choice)
        return choice

    def _decide(self, count: int) -> int:
        return int(self._random() * count)


class PriorityChoices(UniformChoices):
    """Probabilistic concurrency testing: strict priorities, which change where state is shared.

    Those places are touches and, given the `quiet` moves, all other moves. `drops` of the `places`
    expected put their task behind all others. With no drops, all draw again at each.
    """

    def __init__(
        self, seed: int, drops: int, places: int, quiet: Collection[Move] | None = None
    ) -> None:
        super().__init__(seed)
        self._priorities: dict[object, float] = {None: 2.0}
        self._drop_after = {1 + self._decide(places) for _ in range(drops)}
        self._passed = self._demoted = 0
        self._fair = False
        if quiet is not None:
            self._quiet, self.on_move = quiet, self._moved

    def pick(self, units: Sequence[object]) -> int:
        self.picks += 1
        if self._fair:
            return self.choose(len(units))
        priorities = self._priorities
        best, highest = 0, -math.inf
        for index, unit in enumerate(units):
            priority = priorities.get(unit)
            if priority is None:
                priority = priorities[unit] = self._random()
            if priority > highest:
                best, highest = index, priority
        self._made[-1].append(best)
        return best

    def touched(self, unit: object) -> None:
        self.touches += 1
        self._pass(unit)

    def demote(self, unit: object) -> None:
        self._demoted += 1
        if unit is not None:
            self._priorities[unit] = -self._demoted

    def be_fair(self) -> None:
        self._fair, self.on_move = True, None

    def _moved(self, task: Task) -> None:
        if not self._quiet or task.move() not in self._quiet:
            self._pass(task.serial)

    def _pass(self, unit: object) -> None:
        self._passed += 1
        if self._passed in self._drop_after:
            self.demote(unit)
            if self._passed == max(self._drop_after):
                self.on_move = None
        elif not self._drop_after:
            self._priorities = {None: 2.0}
