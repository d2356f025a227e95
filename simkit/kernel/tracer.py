"""Watches the one run that explains a finding. It is too slow for any other."""

from __future__ import annotations

import builtins
import linecache
import logging
import sys
from dataclasses import dataclass
from types import FrameType
from typing import Any

from simkit.kernel import sources
from simkit.kernel.context import local
from simkit.kernel.history import Event
from simkit.kernel.objects import Attached, Kernel

MAX_LOG_LINES = 100_000
MAX_LOG_CHARACTERS = 2_000
_MAX_WRAPPED = 20
_LEVELS = ("debug", "info", "warning", "error", "critical", "log")
_ENDS_OF_LOOPS = (StopIteration, StopAsyncIteration)
_LOG_CALLS = {getattr(logging.Logger, level).__code__: level for level in _LEVELS}


@dataclass(frozen=True)
class Throw:
    """An error passing through one frame of the user's."""

    error: BaseException
    headline: str
    events: int  # The length of the history at the time.
    serial: int  # The frame's.
    filename: str
    line: int

    @property
    def chain(self) -> list[BaseException]:
        """The error, and those that were being handled when it was raised."""
        chain = [self.error]
        while (inner := chain[-1].__context__) is not None and len(chain) < _MAX_WRAPPED:
            chain.append(inner)
        return chain


class _FrameTrace:
    """It numbers a frame. To keep the frame itself would keep its files open."""

    def __init__(self, tracer: Tracer, serial: int) -> None:
        self.serial = serial
        self._tracer = tracer

    def __call__(self, frame: FrameType, event: str, argument: Any) -> _FrameTrace:
        if event == "exception":
            self._tracer.note_error(argument[1], frame, self.serial)
        return self


class Tracer:
    """Follows each exception to the frame where it stopped, and captures logs and prints."""

    def __init__(self, kernel: Kernel) -> None:
        # Each with the length of the history at the time. They are no part of it, or of a digest.
        self.logs: list[tuple[int, Event]] = []
        self._kernel = kernel
        self._print = builtins.print
        self.throws: list[Throw] = []
        self._surfaced: dict[int, BaseException] = {}
        self._frames = 0
        self._places: dict[str, tuple[str, int]] = {}
        kernel.where, kernel.trace = self.where, self
        tracer_of.set(kernel, self)

    def where(self) -> str:
        frame = sources.calling_frame()
        if frame is None:
            return ""
        return self.place(frame.f_code.co_filename, frame.f_lineno)

    def place(self, filename: str, line: int) -> str:
        self._places[place := sources.place(filename, line)] = (filename, line)
        return place

    def source_lines(self) -> dict[str, str]:
        """The text at each place that has been named."""
        return {name: linecache.getline(*line).strip() for name, line in self._places.items()}

    def caught(self) -> list[Throw]:
        """Where each error stopped, unless it reached a caller or another one wraps it."""
        last = {id(throw.error): throw for throw in self.throws}
        hidden = {id(it) for throw in last.values() for it in throw.chain[1:]} | set(self._surfaced)
        return [throw for key, throw in last.items() if key not in hidden]

    def surfaced(self, error: BaseException | None) -> None:
        """`error` reached a caller, and with it the errors it wraps."""
        while error is not None and not self.has_surfaced(error):
            self._surfaced[id(error)] = error
            error = error.__context__

    def has_surfaced(self, error: BaseException) -> bool:
        return id(error) in self._surfaced

    def print(self, *values: object, **options: Any) -> None:
        """Stands in for the built-in function."""
        if options.get("file") in (None, sys.stdout, sys.stderr):
            separator = " " if options.get("sep") is None else str(options["sep"])
            self._capture("print", separator.replace("%", "%%").join(["%s"] * len(values)), values)
        self._print(*values, **options)

    def __call__(self, frame: FrameType, event: str, argument: Any) -> _FrameTrace | None:
        if level := _LOG_CALLS.get(frame.f_code):
            self._capture_log(level, frame)
        frame.f_trace_lines = False
        if isinstance(frame.f_trace, _FrameTrace):  # A coroutine or a generator goes on.
            return frame.f_trace
        self._frames += 1
        return _FrameTrace(self, self._frames) if sources.is_users(frame) else None

    def note_error(self, error: BaseException, frame: FrameType, serial: int) -> None:
        kernel, thread = self._kernel, local.sim_thread
        # What a vendor's route or an invariant catches is not the code under test's doing.
        if thread is None or thread.process.dead or kernel.observing:
            return
        # Another run may do without an import that makes no call, and must tell the same story.
        if thread.is_importing and all(
            event.kind == "disk" for event in kernel.history[thread.events_before_import :]
        ):
            return
        if isinstance(error, Exception) and not isinstance(error, _ENDS_OF_LOOPS):
            headline = kernel.headline(error)
            place = (frame.f_code.co_filename, frame.f_lineno)
            self.throws.append(Throw(error, headline, len(kernel.history), serial, *place))

    def _capture_log(self, level: str, frame: FrameType) -> None:
        """At every level, whatever the logger is set to. Libraries' own lines are left out."""
        callers = sources.outward(frame)
        caller = next((it for it in callers if it.f_globals.get("__name__") != "logging"), None)
        if caller is not None and sources.is_users(caller):
            given = frame.f_locals
            name = logging.getLevelName(given["level"]) if level == "log" else level
            self._capture(str(name).lower(), given["msg"], given["args"])

    def _capture(self, label: str, template: object, values: Any) -> None:
        kernel, thread = self._kernel, local.sim_thread
        if thread is None or thread.process.dead or len(self.logs) >= MAX_LOG_LINES:
            return
        # Turning a value into text runs the user's code, which must not move the schedule.
        with kernel.observed():
            try:
                if len(values) == 1 and isinstance(values[0], dict) and "%(" in str(template):
                    values = values[0]
                text = str(template) % values if values else str(template)
            except Exception:
                text = f"{template!r}, which cannot be formatted"
        text = f"{label}: {kernel.portable(text)[:MAX_LOG_CHARACTERS]}"
        event = Event(kernel.clock.now, thread.process.name, "log", text, None, self.where())
        self.logs.append((len(kernel.history), event))


@Attached
def tracer_of(kernel: Kernel) -> Tracer | None:
    return None
