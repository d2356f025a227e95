"""Watches a confined process from outside, for code that spins or blocks in real time."""

import contextlib
import os
import time

from simkit.errors import InputError
from simkit.sandbox import procfs
from simkit.sandbox.stacks import Stack
from simkit.sandbox.status import IMPORTS, RUNS, THREAD, TICKS, Status

SETTING = "SIMKIT_WATCHDOG_S"
DEFAULT_S = 10.0
LOOK_EVERY_S = 0.1
# A module, a batch of inputs or a copy of state may take this many times as long as a run's step.
_LOADING_FACTOR = 6
# Code that has been refused and then makes no progress is not worth waiting for.
_AFTER_ATTEMPT_S = 1.0
# Of the process's own time: how long its stack may take to come, and the pause that ends one.
_DUMP_LIMIT_S, _DUMP_PAUSE_S = 1.0, 0.01
_MAX_DUMP_LOOKS = 3000


class RealClock:
    """A search replaces these wherever they are module globals, but not on a class."""

    now_s = time.monotonic
    sleep = time.sleep


def limit_s() -> float:
    text = os.environ.get(SETTING) or DEFAULT_S
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise InputError(f"{SETTING} takes a number of seconds above 0, not {text!r}")


class Watchdog:
    """It counts time on a core, and time asleep. Time spent waiting for a core is not counted."""

    def __init__(self, status: Status, limit_s: float) -> None:
        self.status = status
        self._limit_s = limit_s
        self._progress: object = None
        self._looked_s = RealClock.now_s()
        # Where it was at the last stall. Asking for a stack can wake a sleeper, who then moves on.
        self.position: tuple[int, int] | None = None
        self.last_stack = Stack()
        self._reset()

    def _reset(self) -> None:
        self._spun_s = self._blocked_s = 0.0
        self._cpu_s: float | None = None
        self._next_stack_s = self._limit_s

    @property
    def stalled_s(self) -> float:
        return self._spun_s + self._blocked_s

    def poll(self) -> str | None:
        """Call it often. It says what the code did, once that has gone on for too long."""
        elapsed_s = RealClock.now_s() - self._looked_s
        if elapsed_s < LOOK_EVERY_S:
            return None
        self._looked_s += elapsed_s
        slots = self.status.slots
        if (progress := (slots[RUNS], slots[TICKS], slots[IMPORTS])) != self._progress:
            self._progress = progress
            self._reset()
            return None
        # A suspended laptop comes back to one long wait.
        self._count(min(elapsed_s, 2 * LOOK_EVERY_S))
        self.position = self.status.position
        if self.status.has_attempt and self.stalled_s >= _AFTER_ATTEMPT_S:
            return self.describe_stall()
        if self.stalled_s < self._next_stack_s:
            return None
        is_loading = self.position is None or self.status.is_copying_state
        stack = self.last_stack = self.stack()
        loading_s = self._limit_s * _LOADING_FACTOR
        if stack.is_in_debugger:
            self._reset()
        elif self.stalled_s < loading_s and (is_loading or stack.is_importing):
            self._next_stack_s = loading_s
        else:
            return self.describe_stall(self._next_stack_s)
        return None

    def describe_stall(self, seconds: float = _AFTER_ATTEMPT_S) -> str:
        if self._spun_s > self._blocked_s:
            return f"ran for {seconds:g} s of CPU time with no pause"
        return f"was blocked for {seconds:g} real seconds"

    def stack(self) -> Stack:
        status = self.status
        status.current_stack.request(status.process, status.slots[THREAD])
        seen, asked_s = Stack(), self.stalled_s
        for _ in range(_MAX_DUMP_LOOKS):
            before_s = self.stalled_s
            RealClock.sleep(_DUMP_PAUSE_S)
            self._count(_DUMP_PAUSE_S)
            # A process that is waiting for a core may have written only a part.
            is_whole = seen == (seen := status.current_stack.read()) and self.stalled_s > before_s
            if (seen and is_whole) or self.stalled_s - asked_s > _DUMP_LIMIT_S:
                break
        return seen

    def _count(self, elapsed_s: float) -> None:
        process = self.status.process
        try:
            fields = procfs.stat_fields(process)
            states = {_state(int(thread)) for thread in os.listdir(f"/proc/{process}/task")}
        except OSError:
            self._blocked_s += elapsed_s
            return
        before_s, self._cpu_s = self._cpu_s, sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")
        if before_s is not None and self._cpu_s > before_s:
            self._spun_s += min(self._cpu_s - before_s, elapsed_s)
        elif states.isdisjoint("RTt"):
            self._blocked_s += elapsed_s


def _state(thread: int) -> str:
    try:
        return procfs.stat_fields(thread)[0]
    except OSError:
        return ""
