"""Finds the user's own file and line, in a stack or a traceback."""

from __future__ import annotations

import asyncio
import linecache
import os
import sys
import traceback
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

from simkit.sandbox import user_code
from simkit.sandbox.user_code import is_local as is_local

_CORE_RETRY = os.path.join(user_code.KIT, "core", "retry.py")
_OUTER_FRAMES, _INNER_FRAMES, _MAX_CAUSES = 3, 9, 10


class _Focus:
    """The run under way sets these, since it changes the working directory."""

    packages: Collection[str] = ()  # Installed ones that the current process has under test.
    folder: str | None = None  # The real working directory.
    disk = ""  # The run's, which is another folder in each search.


focus = _Focus()


def is_users(frame: FrameType) -> bool:
    # Its module rules most frames out, and to read `f_code` calls every audit hook.
    file = frame.f_globals.get("__file__")
    may_be = type(file) is not str or user_code.is_under_test(file)
    return (may_be and user_code.is_under_test(frame.f_code.co_filename)) or _in_focus(frame)


def is_in_core(filename: str) -> bool:
    """Whether it is one of the shipped controllers', apart from the retries that they share."""
    return filename.startswith(os.path.dirname(_CORE_RETRY) + os.sep) and filename != _CORE_RETRY


def _in_focus(frame: FrameType) -> bool:
    """Whether the frame is in an installed package that the process was told to isolate."""
    packages = focus.packages
    return bool(packages) and str(frame.f_globals.get("__name__")).partition(".")[0] in packages


def _in_installed_focus(frame: FrameType) -> bool:
    return _in_focus(frame) and not is_local(frame.f_code.co_filename)


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    """The stack from `frame` up to the point where the run began."""
    while frame is not None and frame.f_globals.get("__name__") != "simkit.kernel.run":
        yield frame
        frame = frame.f_back


def callers(frame: FrameType) -> Iterator[FrameType]:
    """As `outward`, for the calling thread. A library's own task leads to the one that began it."""
    inner: list[FrameType] = []
    for each in outward(frame):
        if _is_loop(each) and not any(map(is_users, inner)):
            yield from _creators(asyncio._get_running_loop() and asyncio.current_task())
        inner.append(each)
        yield each


def _is_loop(frame: FrameType) -> bool:
    is_near = frame.f_globals.get("__name__") == "simkit.kernel.loop"
    return is_near and frame.f_code.co_qualname == "SimLoop._run_once"


def _creators(task: Any) -> Iterator[FrameType]:
    while task := getattr(task, "creator", None):
        yield from (frames := await_chain(task.get_coro())[::-1])
        if any(map(is_users, frames)):
            return


def place(filename: str, line: int | None) -> str:
    filename = filename.removeprefix(focus.disk)
    return user_code.place(filename, line, focus.folder or os.getcwd())


def first_user_line(frames: Iterable[FrameType]) -> str:
    for frame in frames:
        if is_users(frame):
            return f" ({place(frame.f_code.co_filename, frame.f_lineno)})"
    return ""


def called_at() -> str:
    return first_user_line(callers(sys._getframe(1)))


def raised_at(error: BaseException) -> str:
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if is_users(frame):
            return f" ({place(frame.f_code.co_filename, line)})"
    return ""


def installed_traceback(error: BaseException | None) -> list[str]:
    """The way from the user's last line to an error, if an installed package raised it."""
    for _ in range(_MAX_CAUSES):
        if error is None:
            break
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        elif frames := _installed_frames(error):
            return [f"{type(error).__name__} came through:", *_listed(frames)]
        else:
            error = error.__cause__
    return []


def _listed(frames: list[tuple[CodeType, int]]) -> list[str]:
    lines = [f"  {place(code.co_filename, line)} in {code.co_qualname}" for code, line in frames]
    if (extra := len(lines) - _OUTER_FRAMES - _INNER_FRAMES) > 1:
        lines[_OUTER_FRAMES:-_INNER_FRAMES] = [f"  ({extra} more)"]
    code, line = frames[-1]
    text = linecache.getline(code.co_filename, line).strip()
    return [*lines, f"    {text}"] if text else lines


def _installed_frames(error: BaseException) -> list[tuple[CodeType, int]]:
    frames: list[tuple[CodeType, int]] = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        if user_code.is_installed(file := frame.f_code.co_filename):
            frames.append((frame.f_code, line))
        elif user_code.is_under_test(file) and not file.startswith("<"):
            frames.clear()
    return frames


def task_name(task: asyncio.Task[Any]) -> str:
    return f"task {getattr(task.get_coro(), '__name__', 'of unknown origin')}()"


def calling_frame() -> FrameType | None:
    """The frame of the user's that a report should name for what is happening now."""
    frames = [frame for frame in callers(sys._getframe(1)) if is_users(frame)]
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
