"""A heap of timers. SimPy's events would cost more than all the rest of a job's handling."""

import itertools
import math
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

from simkit.errors import InputError

_MAX_SETBACKS = 2_000_000
_MAX_SETBACKS_PER_JOB = 10


class Clock:
    __slots__ = ("_limit", "_setbacks", "now_s", "order", "timers")

    def __init__(self, now_s: float, jobs: int) -> None:
        self.now_s = now_s
        self.order = itertools.count()
        # The first is never due, so that the heap is never empty.
        self.timers: list[tuple[float, int, Any, Any]] = [(math.inf, -1, None, None)]
        self._limit = _MAX_SETBACKS + _MAX_SETBACKS_PER_JOB * jobs
        self._setbacks = 0

    def at(self, time_s: float, action: Callable[[Any], object], value: Any = None) -> None:
        heappush(self.timers, (time_s, next(self.order), action, value))

    def step(self) -> None:
        self.now_s, _, action, value = heappop(self.timers)
        action(value)

    def run_through(self, time_s: float) -> None:
        while self.timers[0][0] <= time_s:
            self.step()
        self.now_s = time_s

    def count_setback(self) -> None:
        """An outage or a preemption. Only these could keep a run going without end."""
        self._setbacks += 1
        if self._setbacks > self._limit:
            raise InputError(
                f"a replication had over {self._limit:,} preemptions and outages; "
                "are the fault rates right?"
            )
