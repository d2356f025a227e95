"""Chooses each run's faults.

An example first runs with no faults, which shows the points where one could strike. Later runs
aim at those points, least-tried pairing of fault and operation first, or add a fault to the last
plan, which is how faults reach the code that only runs in recovery. In a long run, a few faults
may instead come back again and again.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from random import Random
from typing import TypeVar

from simkit.engine.executor import RunResult
from simkit.faults.kinds import Bounds, Fault, Injection, Point, Selection

T = TypeVar("T")
# The places for each pairing of fault and operation, in the first step and after it.
_Options = dict[tuple[Fault, str, bool], list[Point]]
# A fault with no place gets a few turns for all the operations that it can coincide with.
_TURNS_FOR_ANYWHERE = 2
_MAX_FAULTS = 6
_EXTEND_CHANCE = 0.45
_SHARES_OF_BOUND = (1.0, 1.0, 0.3, 0.05)
# Each leaves something to count, forget or clean up, and is over when it has struck.
_RECURRING = (
    *(Fault.ERROR, Fault.LOST_REPLY, Fault.KILL_AFTER, Fault.NO_CAPACITY),
    *(Fault.BOOT_FAILURE, Fault.PREEMPTION, Fault.SERVER_DELETE),
)
_RECURRING_AT_ONCE = 3
_RECURRING_CHANCE = 0.6
# A run is long if it makes one call this often while the faults are on, in as many seconds.
_LONG_CALLS, _LONG_S = 40, 400


def injections_at(point: Point, selection: Selection, bounds: Bounds) -> list[Injection]:
    return [
        Injection(fault, point.step, point.operation, point.nth, bounds.longest_s(fault))
        for fault in selection.candidates
        if fault in point.possible and selection.allows(fault, point.operation)
    ]


class Planner:
    """With `has_one_input`, a call is the same call in each run, so the least tried goes first."""

    def __init__(
        self, random: Random, selection: Selection, bounds: Bounds, has_one_input: bool = False
    ) -> None:
        self.has_tried_all = False  # Each pairing that a run with no faults offers.
        self._has_one_input = has_one_input
        self._random = random
        self._selection = selection
        self._faults = selection.candidates
        # Few programs offer these a place. Left out of the draw, they change no other's search.
        self._rare = [it for it in self._faults if it in (Fault.SIGTERM, Fault.REDIS_RESTART)]
        self._common = [fault for fault in self._faults if fault not in self._rare]
        self._bounds = bounds
        self._tried: defaultdict[Hashable, float] = defaultdict(float)
        self._allowed: dict[tuple[str, frozenset[Fault]], list[Fault]] = {}

    def entropy(self) -> int:
        return self._random.getrandbits(32)

    def faults(self, clean: RunResult, previous: RunResult) -> tuple[Injection, ...]:
        recurs = _is_long(clean) and self._random.random() < _RECURRING_CHANCE
        if recurs and (recurring := self._recurring(clean.points)):
            return recurring
        plan = previous.case.faults
        if not 0 < len(plan) < _MAX_FAULTS or self._random.random() >= _EXTEND_CHANCE:
            options = self._options(clean.points, self._faults)
            self.has_tried_all = all(self._tried[pair] for pair in options)
            return self._aim(options)
        struck = previous.place_of(plan[-1])
        # Mostly soon after the last fault, and from a random subset, so that runs differ in kind.
        reach = self._random.choice((10, 60, len(previous.points)))
        subset = self._random.sample(self._common, len(self._common) // 2) + self._rare
        later = previous.points[struck + 1 :][:reach]
        for _ in range(self._random.choice((1, 1, 2))):
            plan += self._aim(self._options(later, subset))
            # A call takes one fault, and another there would lose its turn.
            if self._has_one_input:
                later = [it for it in later if it.place != plan[-1].place]
        return plan

    def _recurring(self, points: Sequence[Point]) -> tuple[Injection, ...]:
        """Each is at another operation, and begins with the run if it finds something to act on."""
        options: dict[tuple[Fault, str], list[Point]] = {}
        for point in points:
            for fault in self._allowed_at(point.operation, point.possible):
                if fault in _RECURRING and not point.operation.startswith("disk."):
                    place = point.operation if fault.has_place else ""
                    options.setdefault((fault, place), []).append(point)
        plan: list[Injection] = []
        while options and len(plan) < _RECURRING_AT_ONCE and self._bounds.recurrences:
            pair = self._least_tried({(*pair, "recurs"): [pair] for pair in options})
            taken = {it.operation for it in plan}
            calls = [it for it in options.pop(pair) if it.operation not in taken]
            if calls and not pair[1]:
                # From the first create on there is a machine to lose, and a poll comes often.
                most = Counter(it.operation for it in calls).most_common(1)[0][0]
                made = [at for at, it in enumerate(calls) if Fault.NO_CAPACITY in it.possible]
                calls = [it for it in calls[made[0] if made else 0 :] if it.operation == most]
            for point in calls[:1]:
                length = self._bounds.longest_s(pair[0]), self._bounds.recurrences
                plan.append(Injection(pair[0], point.step, point.operation, point.nth, *length))
        return tuple(plan)

    def _options(self, points: Sequence[Point], kinds: Sequence[Fault]) -> _Options:
        # After the first step there is something to lose, so the same call counts as another.
        groups: dict[tuple[str, bool, frozenset[Fault]], list[Point]] = {}
        for point in points:
            groups.setdefault((point.operation, point.step > 1, point.possible), []).append(point)
        options: _Options = {}
        wanted = set(kinds)
        for (operation, is_later, possible), group in groups.items():
            for fault in self._allowed_at(operation, possible):
                if fault in wanted:
                    pair = (fault, operation if fault.has_place else "", is_later)
                    options.setdefault(pair, []).extend(group)
        return options

    def _aim(self, options: _Options) -> tuple[Injection, ...]:
        if not options:
            return ()
        pair = self._least_tried({pair: [pair] for pair in options})
        calls, is_new = options[pair], self._has_one_input and self._tried[pair] <= 1
        if self._has_one_input:
            fewest = min(self._tried[pair, call] for call in calls)
            calls = [call for call in calls if self._tried[pair, call] == fewest]
        # Among its calls, the first of a step is usually made from other code than the rest.
        settings: dict[Hashable, list[Point]] = {}
        for point in calls:
            settings.setdefault((pair, point.nth > 0), []).append(point)
        fault, point = pair[0], self._least_tried(settings)
        if self._has_one_input:
            self._tried[pair, point] += 1
        if not fault.has_place:
            self._tried[pair] -= 1 - 1 / _TURNS_FOR_ANYWHERE
        share = 1.0 if is_new else self._random.choice(_SHARES_OF_BOUND)
        seconds = self._bounds.longest_s(fault) * share
        if fault is Fault.CLOCK_STEP:
            seconds *= self._random.choice((1, -1))
        return (Injection(fault, point.step, point.operation, point.nth, round(seconds, 3)),)

    def _least_tried(self, groups: Mapping[Hashable, list[T]]) -> T:
        fewest = min(self._tried[key] for key in groups)
        key = self._random.choice([key for key in groups if self._tried[key] == fewest])
        self._tried[key] += 1
        return self._random.choice(groups[key])

    def _allowed_at(self, operation: str, possible: frozenset[Fault]) -> list[Fault]:
        if (operation, possible) not in self._allowed:
            able = filter(possible.__contains__, self._faults)
            allowed = [fault for fault in able if self._selection.allows(fault, operation)]
            self._allowed[operation, possible] = allowed
        return self._allowed[operation, possible]


def _is_long(run: RunResult) -> bool:
    if len(run.points) < _LONG_CALLS:
        return False
    calm = next((event for event in run.history if event.kind == "calm"), run.history[-1])
    calls = Counter(it.operation for it in run.points if not it.operation.startswith("disk."))
    return calm.time_s >= _LONG_S and max(calls.values(), default=0) >= _LONG_CALLS
