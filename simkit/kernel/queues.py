"""`queue.SimpleQueue` for simulated threads. A snapshot saves it, as it does a user's object."""

from __future__ import annotations

import functools
import queue
from collections import deque
from typing import Any

from simkit.kernel.context import living, local
from simkit.kernel.objects import SimThread


class SimQueue:
    """Threads switch once in each call, since the real one is atomic."""

    def __init__(self) -> None:
        self._items: deque[Any] = deque()
        self._waiters: list[SimThread] = []

    def put(self, item: object, block: bool = True, timeout: float | None = None) -> None:
        # Finalizers may call it, so it must not raise in a process that is dead.
        if (thread := local.sim_thread) is not None and not thread.process.dead:
            let_others_run(thread)
        self._items.append(item)
        for waiter in self._waiters:
            waiter.kernel.wake(waiter)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        if block and timeout is not None and timeout < 0:
            raise ValueError("'timeout' must be a non-negative number")
        if (thread := living()) is not None:
            if self._items or not block:
                let_others_run(thread)
            if block:
                has_item = functools.partial(bool, self._items)
                thread.kernel.wait(thread, has_item, self._waiters, "a queue", timeout)
        if not self._items:
            raise queue.Empty
        return self._items.popleft()

    def put_nowait(self, item: object) -> None:
        self.put(item)

    def get_nowait(self) -> Any:
        return self.get(block=False)

    def empty(self) -> bool:
        return not self._items

    def qsize(self) -> int:
        return len(self._items)


def let_others_run(thread: SimThread) -> None:
    if len(thread.process.sim_threads) > 1 and not thread.is_importing:
        thread.kernel.touched = True
        thread.kernel.preempt(thread)
