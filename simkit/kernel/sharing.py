"""Finds what tasks and threads share, by watching a run line by line.

A thing is shared if two of them touch it, and it changes. The watcher keeps objects alive, so its
run is only learnt from, and never judged.
"""

from __future__ import annotations

import operator
import sys
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from simkit.kernel import sources
from simkit.kernel.accesses import Access, accesses
from simkit.kernel.choices import Move, Task
from simkit.kernel.context import local
from simkit.kernel.objects import Kernel, SimThread
from simkit.kernel.switches import Points, Switch, Switcher, Trace

_Line = tuple[str, int]
_LOOKS_PER_LINE = 3  # By each task or thread.
_MAX_LOOKS = 4_000
_MAX_LINE_EVENTS = 2_000  # In each function.
_MAX_NTH = 50
# A run with no threads is watched no further once this many lines in a row were seen before.
_MAX_REPEATS = 3_000


@dataclass
class Sharing:
    """What the watched runs have shown."""

    quiet: set[Move] = field(default_factory=set)  # A task's steps that touch nothing shared.
    loud: set[Move] = field(default_factory=set)
    # In the last watched run: all the steps of tasks, and those that touched something shared.
    steps: int = 0
    loud_steps: int = 0
    # Where a thread can be interrupted, and whether it has just touched something shared.
    points: dict[Switch, bool] = field(default_factory=dict)


class _Thing:
    """An attribute, a variable, or the contents of a container."""

    def __init__(self, first: Access) -> None:
        self.first: Access | None = first  # It keeps the owner's id from being used again.
        self.has_changed = False
        self.lines: set[_Line] = set()
        self.units: set[object] = set()
        self.threads: set[SimThread] = set()

    def note(self, access: Access, line: _Line, thread: SimThread) -> None:
        assert self.first is not None
        old, new = self.first.state, access.state
        is_same = len(old) == len(new) and all(map(operator.is_, old, new))
        self.has_changed |= access.is_write or not is_same
        self.lines.add(line)
        self.units.add(thread.unit)
        self.threads.add(thread)


class Watcher(Switcher):
    def __init__(self, kernel: Kernel, plan: Collection[Switch]) -> None:
        super().__init__(kernel, plan)
        self.importing: set[SimThread | None] = set()
        self._things: dict[tuple[int, str], _Thing] = {}
        self._looks: Counter[tuple[_Line, object]] = Counter()
        self._looks_left = _MAX_LOOKS
        self._repeats = 0
        self._line_events: Counter[str] = Counter()
        # The lines that each thread has run since its task's last step, and since its last point.
        self._in_step: dict[SimThread, set[_Line]] = {}
        self._since_point: dict[SimThread, set[_Line]] = {}
        self._steps: Counter[Move] = Counter()
        self._lines_of: dict[Move | Switch, set[_Line]] = {}
        kernel.choices.on_move = self._moved
        kernel.on_process_death.append(self._let_go)

    def _let_go(self, process: object) -> None:
        """At the end, while the seams can still stop what a finalizer does."""
        for thing in list(self._things.values()) if self.kernel.ending else ():
            thing.first = None

    def follow(self, frame: FrameType, usual: Trace | None) -> Points | None:
        thread = local.sim_thread
        if not sources.is_users(frame) or self.kernel.observing or thread in self.importing:
            return None
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
            self.importing.add(thread)
            return _Import(self, frame, usual)
        return _Lines(self, frame, usual)

    def has_read_locals(self, frame: FrameType) -> bool:
        return True

    def reach(self, thread: SimThread, frame: FrameType, top: FrameType) -> Switch:
        here = (frame.f_code.co_filename, frame.f_lineno)
        lines, self._since_point[thread] = self._since_point.get(thread, {here}), {here}
        point = super().reach(thread, frame, top)
        if point.nth < _MAX_NTH:
            self._lines_of.setdefault(point, set()).update(lines)
        return point

    def look(self, frame: FrameType) -> None:
        thread = local.sim_thread
        if thread is None or self.kernel.observing or thread.process.dead:
            return
        line = (frame.f_code.co_filename, frame.f_lineno)
        self._in_step.setdefault(thread, set()).add(line)
        self._since_point.setdefault(thread, set()).add(line)
        self._line_events[name := frame.f_code.co_qualname] += 1
        if self._line_events[name] > _MAX_LINE_EVENTS and not frame.f_trace_opcodes:
            frame.f_trace_lines = False
        self._repeats += len(thread.process.sim_threads) == 1
        if self._repeats > _MAX_REPEATS:
            sys.settrace(None)
        elif self._looks_left and self._looks[line, thread.unit] < _LOOKS_PER_LINE:
            self._repeats = 0
            self._looks[line, thread.unit] += 1
            self._looks_left -= 1
            for access in accesses(frame):
                owner = access.owner
                key = (hash(owner) if type(owner) is str else id(owner), access.name)
                if key not in self._things:
                    self._things[key] = _Thing(access)
                self._things[key].note(access, line, thread)

    def _moved(self, task: Task) -> None:
        self._steps[move := task.move()] += 1
        if self._repeats <= _MAX_REPEATS:
            lines = self._in_step.pop(self.kernel.current, ())
            self._lines_of.setdefault(move, set()).update(lines)

    def teach(self, sharing: Sharing) -> None:
        changing = [thing for thing in self._things.values() if thing.has_changed]
        of_units = {line for it in changing if len(it.units) > 1 for line in it.lines}
        of_threads = {line for it in changing if len(it.threads) > 1 for line in it.lines}
        for key, lines in self._lines_of.items():
            if isinstance(key, Switch):
                sharing.points[key] = sharing.points.get(key) or bool(lines & of_threads)
            else:
                (sharing.loud if lines & of_units else sharing.quiet).add(key)
        sharing.quiet -= sharing.loud
        sharing.steps = self._steps.total()
        sharing.loud_steps = sum(n for move, n in self._steps.items() if move not in sharing.quiet)


class _Lines(Points):
    _switcher: Watcher

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Points:
        if event == "line":
            self._switcher.look(frame)
        return super().__call__(frame, event, argument)


class _Import(Points):
    """No other thread can run a module's code, or what that calls."""

    _switcher: Watcher

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Points:
        if event == "return":
            self._switcher.importing.discard(local.sim_thread)
        return self
