"""The service's time. A simulated service runs many times faster than the real clock."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Pace:
    scale: float = 1.0
    skip: Callable[[float], None] | None = None  # Jumps a simulated service's clock. It blocks.

    def now_s(self) -> float:
        return time.monotonic() * self.scale

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(max(0.0, seconds) / self.scale)
