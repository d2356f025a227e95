"""The memory that a confined process shares with its supervisor."""

from __future__ import annotations

import array
import contextlib
import ctypes
import faulthandler
import json
import mmap
import os
import signal
import threading
from collections.abc import Callable, Iterator

from simkit.sandbox.policy import Attempt, Policy
from simkit.sandbox.stacks import StackFile

# Steps and events of the run under way. From ALERT_AT on, the run must see what is wanted of it.
TICKS, ALERT_AT = 0, 1
RUNS, IN_RUN, IMPORTS = 2, 3, 4
THREAD = 5  # The system's id of the thread whose turn it is.
_LOADING_LIBRARY, _STARTING_SERVER, _ATTEMPT_BYTES, _COPYING_STATE = 6, 7, 8, 9
NEVER = 2**62
_TEXT_AT, _MAX_CHARACTERS = 128, 2000


class Status:
    """Make it before the fork. Both sides then read and write the same numbers."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.process = 0
        self.is_confined = False
        # In the child: looks for attempts that only show afterwards, and resets for the next run.
        self.late_checks: list[Callable[[], object]] = []
        self.after_run: list[Callable[[], object]] = []
        self._folder = os.getcwd()
        self._memory = mmap.mmap(-1, _TEXT_AT + 16 * _MAX_CHARACTERS)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self.slots = memoryview(self._memory)[:_TEXT_AT].cast("q")
        self.slots[ALERT_AT] = NEVER
        # Of the thread that made an attempt, and of the one whose turn it is. A library's own
        # thread has no Python stack, and the second is then the one that set it to work.
        self.callers_stack = StackFile(signal.SIGXCPU)
        self.current_stack = StackFile(signal.SIGVTALRM)

    def adopt(self) -> None:
        """In the process that is to be confined, on the thread that will do the work."""
        self.process, self.slots[THREAD] = os.getpid(), threading.get_native_id()
        self.callers_stack.listen()
        self.current_stack.listen()

    def close(self) -> None:
        self.callers_stack.close()
        self.current_stack.close()

    @property
    def position(self) -> tuple[int, int] | None:
        """The number of the run under way, and the ticks that it has made."""
        return (self.slots[RUNS], self.slots[TICKS]) if self.slots[IN_RUN] else None

    @property
    def is_loading_library(self) -> bool:
        return bool(self.slots[_LOADING_LIBRARY])

    @property
    def is_starting_server(self) -> bool:
        return bool(self.slots[_STARTING_SERVER])

    @property
    def is_copying_state(self) -> bool:
        return bool(self.slots[_COPYING_STATE])

    def loading(self, *, library: bool) -> contextlib.AbstractContextManager[None]:
        return self._holding(_LOADING_LIBRARY, library)

    def starting_server(self) -> contextlib.AbstractContextManager[None]:
        """What begins to listen meanwhile is simkit's own fake, and can be reached from then on."""
        return self._holding(_STARTING_SERVER, True)

    @contextlib.contextmanager
    def _holding(self, slot: int, value: bool) -> Iterator[None]:
        before, self.slots[slot] = self.slots[slot], value
        try:
            yield
        finally:
            self.slots[slot] = before

    @property
    def has_attempt(self) -> bool:
        return bool(self.slots[_ATTEMPT_BYTES])

    def report(self, attempt: Attempt, thread: int = 0) -> None:
        """The first is kept. `thread` is the one that made it, or 0 for the caller."""
        if self.has_attempt:
            return
        self.callers_stack.clear()
        self.current_stack.clear()
        if thread:
            self.callers_stack.request(self.process, thread)
            if thread != self.slots[THREAD]:
                self.current_stack.request(self.process, self.slots[THREAD])
        elif not attempt.where:
            faulthandler.dump_traceback(self.callers_stack.fileno(), all_threads=False)
        text = json.dumps([attempt.kind, attempt.what[:_MAX_CHARACTERS], attempt.where]).encode()
        self._memory[_TEXT_AT : _TEXT_AT + len(text)] = text
        self.slots[_ATTEMPT_BYTES], self.slots[ALERT_AT] = len(text), 0

    def begin_run(self, halt_at: int = NEVER, number: int | None = None) -> None:
        slots = self.slots
        slots[RUNS] = slots[RUNS] + 1 if number is None else number
        slots[TICKS], slots[IN_RUN], slots[ALERT_AT] = 0, True, halt_at
        if self.has_attempt:
            slots[ALERT_AT] = 0

    def end_run(self) -> None:
        """What is tried as the dead are unwound does not count: a real kill runs no cleanup."""
        self.slots[IN_RUN] = self.slots[_ATTEMPT_BYTES] = 0
        for reset in self.after_run:
            reset()

    def take_attempt(self) -> Attempt | None:
        for check in self.late_checks:
            check()
        if not (size_bytes := self.slots[_ATTEMPT_BYTES]):
            return None
        kind, what, where = json.loads(self._memory[_TEXT_AT : _TEXT_AT + size_bytes])
        for stack in (self.callers_stack, self.current_stack):
            where = where or stack.read().where(self._folder)
        self.slots[_ATTEMPT_BYTES] = 0
        return Attempt(kind, what, where)


# That of this process, once it is a sandbox's child.
current: Status | None = None
UNWATCHED = memoryview(array.array("q", [0, NEVER, 0, 0, 0, 0]))


@contextlib.contextmanager
def copying_state() -> Iterator[None]:
    """simkit's own work on a program's memory or disk. It may take as long as an import."""
    with current._holding(_COPYING_STATE, True) if current else contextlib.nullcontext():
        yield
