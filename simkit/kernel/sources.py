"""Finds the user's own file and line, and the exceptions that the user's code swallowed."""

from __future__ import annotations

import asyncio
import functools
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from simkit.kernel.context import local

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_INSTALLED = (os.sep + "site-packages" + os.sep, os.sep + "dist-packages" + os.sep)
_KIT = os.path.dirname(os.path.dirname(__file__)) + os.sep
# The core is code under test, and shipped scenarios are written as a user's would be.
_KIT_UNDER_TEST = (_KIT + "core" + os.sep, _KIT + "_data" + os.sep)
_CORE_RETRY = os.path.join(_KIT, "core", "retry.py")
_SCRIPTS = sysconfig.get_path("scripts") + os.sep


@functools.cache
def is_local(filename: str) -> bool:
    """Whether a file is the user's own: not Python's, an installed package's or simkit's."""
    if filename.startswith(_KIT):
        return filename.startswith(_KIT_UNDER_TEST[1])
    return not (
        filename.startswith(("<frozen", _STANDARD_LIBRARY, _SCRIPTS))
        or any(part in filename for part in _INSTALLED)
    )


def is_users(frame: FrameType) -> bool:
    filename = frame.f_code.co_filename
    return is_local(filename) or filename.startswith(_KIT_UNDER_TEST) or _in_focus(frame)


def _in_focus(frame: FrameType) -> bool:
    """Whether the frame is in an installed package that the process was told to isolate."""
    strand = local.strand
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return strand is not None and package in strand.process.modules.packages


def _in_installed_focus(frame: FrameType) -> bool:
    return _in_focus(frame) and not is_local(frame.f_code.co_filename)


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    """The stack from `frame` up to the point where the run began."""
    while frame is not None and frame.f_globals.get("__name__") != "simkit.kernel.run":
        yield frame
        frame = frame.f_back


def place(filename: str, line: int | None) -> str:
    """`file:line`, as short as it can be while an editor or a person can still find it."""
    for part in _INSTALLED:
        filename = filename.rpartition(part)[2]
    strand = local.strand
    start = strand.kernel.disk.real_cwd if strand else os.getcwd()
    return f"{filename.removeprefix(start + os.sep)}:{line}"


def first_user_line(frames: Iterable[FrameType]) -> str:
    for frame in frames:
        if is_users(frame):
            return f" ({place(frame.f_code.co_filename, frame.f_lineno)})"
    return ""


def called_at() -> str:
    return first_user_line(outward(sys._getframe(1)))


def raised_at(error: BaseException) -> str:
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if is_users(frame):
            return f" ({place(frame.f_code.co_filename, line)})"
    return ""


def task_name(task: asyncio.Task[Any]) -> str:
    return f"task {getattr(task.get_coro(), '__name__', 'of unknown origin')}()"


class Tracer:
    """Follows each exception to the frame where it stopped. Too slow for any run but the last."""

    def __init__(self, describe: Callable[[BaseException], str]) -> None:
        self._describe = describe
        self._stopped: dict[int, tuple[BaseException, str]] = {}

    def where(self) -> str:
        frames = [frame for frame in outward(sys._getframe(1)) if is_users(frame)]
        frames = [frame for frame in frames if frame.f_code.co_filename != _CORE_RETRY]
        # A subject's shim lies between the package under test and the port.
        frame = next(filter(_in_installed_focus, frames), frames[0] if frames else None)
        return place(frame.f_code.co_filename, frame.f_lineno) if frame else ""

    def swallowed(self) -> list[str]:
        return list(dict.fromkeys(line for _, line in self._stopped.values() if line))

    def surfaced(self, error: BaseException | None) -> None:
        """`error` reached a caller, and with it the errors it wraps."""
        while error is not None:
            self._stopped[id(error)] = (error, "")
            error = error.__context__

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Tracer | None:
        if event == "call":
            frame.f_trace_lines = False
            return self if is_users(frame) else None
        strand = local.strand
        # What a vendor's route or an invariant catches is not the code under test's doing.
        is_watched = strand is not None and not (strand.process.dead or strand.kernel.observing)
        if event == "exception" and is_watched:
            error = argument[1]
            if isinstance(error, Exception) and not isinstance(
                error, StopIteration | StopAsyncIteration
            ):
                self.surfaced(error)
                at = place(frame.f_code.co_filename, frame.f_lineno)
                headline = self._describe(error).partition("\n")[0]
                self._stopped[id(error)] = (error, f"{headline} ({at})")
        return self


def await_chain(coroutine: Any) -> list[FrameType]:
    """The frames of a suspended coroutine, outermost first."""
    frames = []
    while frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "gi_frame", None):
        frames.append(frame)
        coroutine = getattr(coroutine, "cr_await", None) or getattr(coroutine, "gi_yieldfrom", None)
    return frames
