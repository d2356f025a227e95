"""Finds the user's own file and line, and the exceptions that the user's code swallowed."""

from __future__ import annotations

import asyncio
import functools
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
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


def calling_frame() -> FrameType | None:
    """The frame of the user's that a story should name for what is happening now."""
    frames = [frame for frame in outward(sys._getframe(1)) if is_users(frame)]
    frames = [frame for frame in frames if frame.f_code.co_filename != _CORE_RETRY]
    # A subject's shim lies between the package under test and the port.
    return next(filter(_in_installed_focus, frames), frames[0] if frames else None)


def await_chain(coroutine: Any) -> list[FrameType]:
    """The frames of a suspended coroutine, outermost first."""
    frames = []
    while frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "gi_frame", None):
        frames.append(frame)
        coroutine = getattr(coroutine, "cr_await", None) or getattr(coroutine, "gi_yieldfrom", None)
    return frames
