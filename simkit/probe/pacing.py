"""Runs attempts side by side, and no more of them than leaves each its share of the processor.

A command that is kept waiting for a core outlasts lags that it would not have waited for.
"""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

from simkit.report.units import counted

T = TypeVar("T")
MAX_JOBS = 64
_TICK_S = 0.2


class OutOfTime(Exception):
    """The limit of --time is reached. Its text completes the words "the time ran out"."""


class PacedPool(Generic[T]):
    """Even work that runs alone has a thread, so that Ctrl-C cannot land in its cleanup."""

    def __init__(self, on_tick: Callable[[], object], deadline_s: float) -> None:
        self.jobs = 1
        self.gap_s = 0.0  # Between two starts.
        self._on_tick, self._deadline_s = on_tick, deadline_s
        self._threads = ThreadPoolExecutor(MAX_JOBS)
        self._waiting: deque[Callable[[], T]] = deque()
        self._running: list[Future[T]] = []
        self._started_s = -math.inf

    def add(self, work: Callable[[], T], *, is_urgent: bool = False) -> None:
        (self._waiting.appendleft if is_urgent else self._waiting.append)(work)

    def results(self) -> Iterator[T]:
        """As they come, until there is no work. More may be added meanwhile."""
        while self._waiting or self._running:
            if time.monotonic() >= self._deadline_s:
                left = counted(len(self._waiting) + len(self._running), "attempt")
                raise OutOfTime(f"with at least {left} still to make")
            wait_s = _TICK_S
            if self._waiting and len(self._running) < self.jobs:
                due_s = self._started_s + self.gap_s - time.monotonic()
                if due_s <= 0 or not self._running:
                    self._running.append(self._threads.submit(self._waiting.popleft()))
                    self._started_s = time.monotonic()
                    continue
                wait_s = min(wait_s, due_s)
            done = wait(self._running, wait_s, FIRST_COMPLETED).done
            self._on_tick()
            for future in [it for it in self._running if it in done]:
                self._running.remove(future)
                yield future.result()

    def alone(self, work: Callable[[], T]) -> T:
        self.add(work)
        (result,) = self.results()
        return result

    def drain(self) -> None:
        """Drop the work that has not begun, and wait for the rest."""
        self._waiting.clear()
        list(self.results())

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
