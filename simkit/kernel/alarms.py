"""`signal.alarm` and `setitimer`, in virtual time."""

import errno
import math
import operator
import os
import signal
from typing import Any

from simkit.kernel.clock import Timer
from simkit.kernel.objects import Attached, SimProcess, SimThread
from simkit.kernel.patching import Patches
from simkit.kernel.signals import signals_of


class _IntervalTimer:
    def __init__(self, process: SimProcess) -> None:
        self._process = process
        self._timer: Timer | None = None
        self._due_s = self._interval_s = 0.0

    def read(self) -> tuple[float, float]:
        left_s = self._due_s - self._process.kernel.clock.now
        return (round(left_s, 6), self._interval_s) if self._timer else (0.0, 0.0)

    def set(self, seconds: float, interval_s: float) -> None:
        clock = self._process.kernel.clock
        if self._timer is not None:
            self._timer.cancel()
        self._timer = clock.after(seconds, self._ring) if seconds else None
        self._due_s, self._interval_s = clock.now + seconds, float(interval_s)

    def _ring(self) -> None:
        if not self._process.dead:
            self.set(self._interval_s, self._interval_s)
            signals_of(self._process).receive(signal.SIGALRM)


_timer_of = Attached(_IntervalTimer)


def _getitimer(thread: SimThread, real: Any, which: int) -> tuple[float, float]:
    # The other two count CPU time, of which a run takes none.
    return _timer_of(thread.process).read() if which == signal.ITIMER_REAL else (0.0, 0.0)


def _setitimer(
    thread: SimThread, real: Any, which: int, seconds: float, interval: float = 0
) -> tuple[float, float]:
    if seconds < 0 or interval < 0:
        raise signal.ItimerError(errno.EINVAL, os.strerror(errno.EINVAL))
    before = _getitimer(thread, real, which)
    if which == signal.ITIMER_REAL:
        _timer_of(thread.process).set(seconds, interval)
    return before


def _alarm(thread: SimThread, real: Any, seconds: int) -> int:
    left_s = _setitimer(thread, real, signal.ITIMER_REAL, operator.index(seconds))[0]
    # Linux rounds to the nearest second, but never down to "none was set".
    return max(math.floor(left_s + 0.5), int(left_s > 0))


def install(patches: Patches) -> None:
    patches.seam(signal, "alarm", _alarm)
    patches.seam(signal, "setitimer", _setitimer)
    patches.seam(signal, "getitimer", _getitimer)
