"""Virtual time, in whole microseconds. Timers are SimPy events, so SimPy processes share it."""

from __future__ import annotations

import math
from collections.abc import Callable

import simpy
from simpy.events import NORMAL

RESOLUTION_S = 1e-6
# time.monotonic() has an arbitrary origin; zero would flatter code that treats 0 as "long ago".
MONOTONIC_ORIGIN_S = 100_000.0


class Timer(simpy.Event):
    def __init__(self, env: simpy.Environment, action: Callable[[], object]) -> None:
        super().__init__(env)
        self._ok, self._value = True, None
        self.action: Callable[[], object] | None = action
        self.callbacks.append(_fire)

    def cancel(self) -> None:
        self.action = None


def _fire(timer: Timer) -> None:
    if timer.action is not None:
        timer.action()


class Clock:
    """Timers fire by deadline, then in the order they were set."""

    def __init__(self) -> None:
        self.env = simpy.Environment()
        self.now = 0.0

    def after(self, delay_s: float, action: Callable[[], object]) -> Timer:
        timer = Timer(self.env, action)
        if delay_s <= 0:
            self.env.schedule(timer, NORMAL, 0)
        elif delay_s != math.inf:
            due = round(self.now + max(delay_s, RESOLUTION_S), 6)
            self.env.schedule(timer, NORMAL, max(0, due - self.env.now))
        return timer

    def next_due_s(self) -> float:
        return float(self.env.peek())

    def advance(self) -> None:
        """Move to the next deadline and fire everything due then."""
        env = self.env
        self.now = round(env.peek(), 6)
        horizon = self.now + RESOLUTION_S / 2
        while env.peek() <= horizon:
            env.step()
