"""The published request rates: 250 a minute, and 5,000 in a sliding hour."""

import math
from collections import deque

PER_MINUTE = 250
PER_HOUR = 5000


class RequestLog:
    def __init__(self) -> None:
        self._times_s: deque[float] = deque(maxlen=PER_HOUR)

    def add(self, now_s: float) -> None:
        self._times_s.append(now_s)

    def remaining(self, now_s: float) -> int:
        while self._times_s and self._times_s[0] <= now_s - 3600:
            self._times_s.popleft()
        return PER_HOUR - len(self._times_s)

    def reset_s(self, now_s: float) -> float:
        """When the oldest counted request stops counting."""
        return self._times_s[0] + 3600 if self.remaining(now_s) < PER_HOUR else now_s

    def burst_wait_s(self, now_s: float) -> int:
        """Zero if the last minute has room for another request."""
        if len(self._times_s) < PER_MINUTE:
            return 0
        return max(0, math.ceil(self._times_s[-PER_MINUTE] + 60 - now_s))
