"""Notes which branches of the user's own code a run takes."""

from __future__ import annotations

from collections.abc import Sized
from types import FrameType
from typing import Any

from simkit.kernel import sources
from simkit.kernel.context import local
from simkit.kernel.objects import Kernel
from simkit.kernel.switches import TraceFunction
from simkit.sandbox.user_code import is_under_test

# A file, the line before and the line after. The first is negative if an error was raised there.
Branch = tuple[str, int, int]
# In one frame. After that it is followed again only from its next error.
_MAX_LINES = 2_000


class Branches(TraceFunction):
    """`taken` has the length of `marks` at the time when each was first taken."""

    def __init__(self, kernel: Kernel, marks: Sized) -> None:
        self.taken: dict[Branch, int] = {}
        self._marks = marks
        kernel.trace = self

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        self.count_call()
        # Every call of every library comes here, so the usual answer must be quick.
        if not (is_under_test(frame.f_code.co_filename) or sources.focus.packages):
            return None
        if not sources.is_users(frame) or frame.f_code.co_name == "<module>":
            return None
        # A later run may do without the import, and must find the same branches.
        if (thread := local.sim_thread) is not None and thread.is_importing:
            return None
        taken, marks, file = self.taken, self._marks, frame.f_code.co_filename
        last, left = frame.f_lineno or 0, _MAX_LINES

        def follow(frame: FrameType, event: str, argument: Any) -> None:
            nonlocal last, left
            if event == "line":
                branch, last = (file, last, frame.f_lineno), frame.f_lineno
                if branch not in taken and (thread := local.sim_thread) and not thread.process.dead:
                    taken[branch] = len(marks)
                if (left := left - 1) < 0 and not frame.f_trace_opcodes:
                    frame.f_trace_lines = False
            # Each await ends with a StopIteration.
            elif event == "exception" and argument[0] is not StopIteration:
                last, left, frame.f_trace_lines = -abs(last), _MAX_LINES, True

        return follow
