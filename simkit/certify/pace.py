"""The service's time. A simulated service runs faster than the real clock, and skips its waits."""

import asyncio
import time
from collections.abc import Callable


class Pace:
    """`jump` moves a simulated service's clock. It blocks."""

    def __init__(self, scale: float = 1.0, jump: Callable[[float], None] | None = None) -> None:
        self.scale = scale
        self.can_skip = jump is not None
        self._jump = jump
        self._skipped_s = 0.0

    def now_s(self) -> float:
        return time.monotonic() * self.scale + self._skipped_s

    def skip(self, seconds: float) -> None:
        assert self._jump is not None
        self._jump(seconds)
        self._skipped_s += seconds

    async def sleep(self, seconds: float) -> None:
        if self.can_skip and seconds > 0:
            self.skip(seconds)
        await asyncio.sleep(0 if self.can_skip else max(0.0, seconds) / self.scale)
