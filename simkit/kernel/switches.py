"""Lets another thread run between two plain statements, at the points where CPython would.

Those are the entry to a Python function, the return from a C function, and the jump back in a
loop. So `count += 1` is atomic here, as it is under the GIL.
"""

from __future__ import annotations

import opcode
import os
import sys
from collections import Counter
from collections.abc import Callable, Collection
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import FrameType
from typing import Any, NamedTuple

from simkit.kernel import sources
from simkit.kernel.context import local
from simkit.kernel.history import Event
from simkit.kernel.objects import Kernel, SimThread
from simkit.kernel.real_locks import RealLocks
from simkit.sandbox import status
from simkit.sandbox.user_code import KIT, is_under_test

Trace = Callable[[FrameType, str, Any], Any]

# Past this many events in one function it runs at full speed, and has no more points.
_MAX_EVENTS = 20_000
# Traced calls are slow, so that many count as progress for the watchdog.
_MAX_EXCUSED_CALLS = 5_000_000
_CALLS = {opcode.opmap.get(name) for name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX")}
_JUMPS_BACK = {
    code for name, code in opcode.opmap.items() if "JUMP_BACKWARD" in name and "NO_" not in name
}
_RESUMABLE = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR
_READERS_OF_LOCALS = frozenset(("locals", "vars", "eval", "exec", "dir", "f_locals"))
# These parts of simkit only start the user's code. Any other is half-way through work of its own.
_STARTERS = tuple(
    KIT + path.replace("/", os.sep)
    for path in (
        *("kernel/threads.py", "kernel/loop.py", "kernel/process.py", "kernel/commands.py"),
        *("kernel/exits.py", "kernel/children/", "engine/stateful.py", "suites/"),
    )
)


class Switch(NamedTuple):
    """The `nth` point on a line, counted in each step of the scenario, over all threads."""

    function: str
    line: int  # From the function's first, so that an edit elsewhere leaves it in place.
    nth: int


class TraceFunction:
    _calls = 0

    def count_call(self) -> None:
        self._calls += 1
        if not self._calls % 4096 and self._calls < _MAX_EXCUSED_CALLS and status.current:
            status.current.slots[status.IMPORTS] += 1


class Switcher(TraceFunction):
    """The trace function of a run in which threads are to switch. It hands on to the last one."""

    def __init__(self, kernel: Kernel, plan: Collection[Switch]) -> None:
        self.kernel = kernel
        self.fired: list[Switch] = []
        self.events: Counter[str] = Counter()
        self._plan = plan
        self._functions = {switch.function for switch in plan}
        self._passed: Counter[tuple[int, str, int]] = Counter()
        self._real_locks = RealLocks(kernel) if plan else None
        self._usual: Trace | None = kernel.trace
        kernel.trace = self
        # Python 3.12 reports opcodes only if some frame asked for them before tracing began.
        sys._getframe().f_trace_opcodes = True

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        self.count_call()
        caller = frame.f_back
        if caller is not None and isinstance(points := caller.f_trace, Points):
            points.entered(caller, frame)
        if isinstance(points := frame.f_trace, Points):  # A coroutine or a generator goes on.
            return points
        usual = self._usual and self._usual(frame, event, argument)
        if (points := self.follow(frame, usual)) is None:
            return usual
        frame.f_trace = points
        frame.f_trace_lines = True
        return points

    def follow(self, frame: FrameType, usual: Trace | None) -> Points | None:
        is_named = frame.f_code.co_qualname in self._functions
        return Points(self, frame, usual) if is_named and sources.is_users(frame) else None

    def reach(self, thread: SimThread, frame: FrameType, top: FrameType) -> Switch:
        """`frame` is at a point. `top` is that frame, or the one that it has just called."""
        code = frame.f_code
        line = (frame.f_lineno or 0) - code.co_firstlineno
        key = (self.kernel.choices.step, code.co_qualname, line)
        point = Switch(code.co_qualname, line, self._passed[key])
        self._passed[key] += 1
        if point in self._plan and self._may_switch(thread, top):
            self._switch(thread, point)
            # Up to Python 3.12 the frame's copy of its variables is written back after this.
            if self.has_read_locals(top):
                top.f_locals  # noqa: B018
        return point

    def has_read_locals(self, frame: FrameType) -> bool:
        return not _READERS_OF_LOCALS.isdisjoint(frame.f_code.co_names)

    def _may_switch(self, thread: SimThread, top: FrameType) -> bool:
        assert self._real_locks is not None
        if not self.kernel.has_rival(thread):
            return False
        for code in (frame.f_code for frame in sources.outward(top)):
            if code.co_name == "__del__":
                return False
            if _is_kits(code.co_filename) and not code.co_filename.startswith(_STARTERS):
                return False
        return not self._real_locks.is_any_held()

    def _switch(self, thread: SimThread, point: Switch) -> None:
        kernel = self.kernel
        if point not in self.fired:
            self.fired.append(point)
        text = f"is interrupted in {point.function.rpartition('.')[2]}(), and another thread runs"
        # No rule is told: nothing has happened.
        kernel.history.append(
            Event(kernel.clock.now, thread.name, "note", text, None, kernel.where())
        )
        kernel.give_way(thread)


def _is_kits(filename: str) -> bool:
    return filename.startswith(KIT) and not is_under_test(filename)


class Points:
    """Follows one frame of the user's, instruction by instruction."""

    def __init__(self, switcher: Switcher, frame: FrameType, usual: Trace | None) -> None:
        self.serial = getattr(usual, "serial", 0)
        self._switcher = switcher
        self._usual = usual
        self._bytecode = frame.f_code.co_code
        self._name = frame.f_code.co_qualname
        self._last = 0  # The last instruction, and where it is.
        self._last_at = -1

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Points:
        if event != "opcode" and self._usual is not None:
            self._usual(frame, event, argument)
        if event not in ("opcode", "line"):
            self._last = 0
        elif (thread := self._rivalled_thread()) is not None:
            events = self._switcher.events
            events[self._name] += 1
            if events[self._name] > _MAX_EVENTS:
                frame.f_trace_opcodes, frame.f_trace_lines, self._last = False, False, 0
            elif event == "line":
                frame.f_trace_opcodes = True
            else:
                self._execute(thread, frame)
        return self

    def entered(self, frame: FrameType, callee: FrameType) -> None:
        """Python looks for a switch as one of its functions begins, and not as it returns."""
        code = callee.f_code
        # simkit stands in for C functions, and freezegun for the operators of C types.
        if _is_kits(code.co_filename) or code.co_flags & _RESUMABLE:
            return
        is_call, self._last = self._last in _CALLS, 0
        if (is_call or sources.is_users(callee)) and frame.f_trace_opcodes:
            thread = self._rivalled_thread()
            if thread is not None:
                self._switcher.reach(thread, frame, callee)

    def _execute(self, thread: SimThread, frame: FrameType) -> None:
        at = frame.f_lasti
        if self._last in (_CALLS if at > self._last_at else _JUMPS_BACK):
            self._switcher.reach(thread, frame, frame)
        while self._bytecode[at] == opcode.EXTENDED_ARG:
            at += 2
        self._last, self._last_at = self._bytecode[at], at

    def _rivalled_thread(self) -> SimThread | None:
        thread = local.sim_thread
        if thread is None or thread.kernel.observing or thread.process.dead:
            return None
        return thread if len(thread.process.sim_threads) > 1 else None
