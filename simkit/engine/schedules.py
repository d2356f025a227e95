"""Chooses each run's schedule, from what watched runs have shown to be shared."""

import contextlib
from collections import Counter
from dataclasses import replace
from random import Random

from simkit.engine.executor import Case, RunResult
from simkit.engine.simulated_executor import SimulatedExecutor
from simkit.errors import InputError
from simkit.kernel.choices import Choices, PriorityChoices, UniformChoices
from simkit.kernel.sharing import Sharing
from simkit.kernel.switches import Switch

_PRIORITY_CHANCE = 0.7
_LOCKSTEP_CHANCE = 0.4
_DROPS = (1, 1, 2, 2, 3)
# Once a single drop has had its chance at every place, more of them find more.
_DEEP_DROPS = (2, 2, 3, 3, 3)
_SHALLOW_RUNS_PER_PLACE = 3
# Of the schedules that follow tasks, those that draw new priorities at every shared place.
_REDRAW_CHANCE = 0.6
# Where threads can be interrupted just after they touch shared state, and where they cannot.
_SWITCH_CHANCE, _BLIND_SWITCH_CHANCE = 0.75, 0.1
_SWITCHES = (1, 1, 1, 2, 2, 3)
# A watched run costs several others. Calls and files are touches already, so where they set the
# pace of a program it is watched only in a longer search.
_FIRST_WATCH_AMONG_CALLS = 64
_LARGE_SWITCHED_EVERY = 4
_SOON, _LATE = 4, 64  # How many times as many runs are made before the next is watched.


class Schedules:
    def __init__(self, executor: SimulatedExecutor, random: Random, runs_before: int) -> None:
        self._executor = executor
        self._random = random
        self._has_faults = bool(executor.job.faults)
        self._tried = 0 if self._has_faults else runs_before
        self._sharing = Sharing()
        self._runs, self._next_watch = 0, 1
        self._previous: RunResult | None = None
        # By line: the points that follow a touch of shared state, and all of them.
        self._aimed: dict[tuple[str, int], list[Switch]] = {}
        self._blind: dict[tuple[str, int], list[Switch]] = {}
        self._switched: Counter[tuple[str, int]] = Counter()

    def run(self, case: Case) -> RunResult:
        """The first is in asyncio's own order."""
        if (previous := self._previous) is None:
            run = self._executor.run(case)
        else:
            if self._is_worth_watching(previous):
                self._watch(previous)
            if self._blind and not (previous.is_large and self._runs % _LARGE_SWITCHED_EVERY):
                case = replace(case, switches=self._switches())
            run = self._executor.run(case, self.choices_after(previous))
        self._runs += 1
        self._previous = run
        return run

    def _is_worth_watching(self, run: RunResult) -> bool:
        if self._runs < self._next_watch or run.violation or run.discarded:
            return False
        is_long = self._runs >= _FIRST_WATCH_AMONG_CALLS
        if run.is_large:
            return is_long
        return run.has_threads or run.picks > (0 if is_long else run.touches)

    def _watch(self, run: RunResult) -> None:
        sharing = self._sharing
        known = len(sharing.quiet) + len(sharing.loud) + len(sharing.points)
        with contextlib.suppress(InputError):  # The run that counted did not go that way.
            self._executor.run(run.case, sharing=sharing)
        is_new = known < len(sharing.quiet) + len(sharing.loud) + len(sharing.points)
        # An unknown step of a task counts as a touch, but a thread needs its points to be known.
        self._next_watch = self._runs * (_SOON if is_new and run.has_threads else _LATE)
        self._aimed, self._blind = {}, {}
        for point, follows_touch in sharing.points.items():
            for lines in (self._blind, self._aimed)[: 1 + follows_touch]:
                lines.setdefault((point.function, point.line), []).append(point)

    def choices_after(self, previous: RunResult) -> Choices:
        random, sharing = self._random, self._sharing
        # With faults, a schedule is one of many for each plan, so few have been tried.
        self._tried += not self._has_faults
        seed = random.getrandbits(32)
        choices: Choices
        if random.random() < _PRIORITY_CHANCE:
            places = previous.touches + sharing.loud_steps
            is_deep = self._tried > _SHALLOW_RUNS_PER_PLACE * places
            drops = random.choice(_DEEP_DROPS if is_deep else _DROPS)
            quiet = sharing.quiet if sharing.loud else None
            if quiet is not None and random.random() < _REDRAW_CHANCE:
                drops = 0
            # What is shared may be out of sight, as in C, or be touched at most steps.
            if sharing.steps and (not places or 2 * sharing.loud_steps > sharing.steps):
                places, quiet = previous.touches + sharing.steps, set()
            choices = PriorityChoices(seed, drops, places, quiet)
        else:
            choices = UniformChoices(seed)
        choices.in_lockstep = random.random() < _LOCKSTEP_CHANCE
        return choices

    def _switches(self) -> tuple[Switch, ...]:
        """The line that has been tried least goes first."""
        random, draw = self._random, self._random.random()
        lines = self._blind if draw < _BLIND_SWITCH_CHANCE else self._aimed
        if not lines or draw >= _BLIND_SWITCH_CHANCE + _SWITCH_CHANCE:
            return ()
        fewest = min(self._switched[line] for line in lines)
        first = random.choice([line for line in lines if self._switched[line] == fewest])
        self._switched[first] += 1
        chosen = [first, *random.choices(list(lines), k=random.choice(_SWITCHES) - 1)]
        # An early turn of a loop is as good as a late one, and is reached in more schedules.
        return tuple(lines[it][int(len(lines[it]) * random.random() ** 2)] for it in chosen)
