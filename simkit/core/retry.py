"""Deadlines and backoff for calls to a port."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from simkit.ports import OutcomeUnknown, RateLimited, Unavailable

T = TypeVar("T")


@dataclass(frozen=True)
class RetryPolicy:
    attempts: int = 5
    first_delay_s: float = 1.0
    max_delay_s: float = 30.0
    call_timeout_s: float = 30.0
    max_retry_after_s: float = 300.0  # A server that asks for a longer wait gets no retry.

    def delay_s(self, failures: int, rng: random.Random | None = None) -> float:
        """The wait after the first, second, ... failure: doubling, with jitter from `rng`."""
        ceiling_s = min(self.max_delay_s, self.first_delay_s * 2.0 ** min(failures - 1, 32))
        return ceiling_s * (rng or random).uniform(0.5, 1.0)

    async def call(self, request: Awaitable[T]) -> T:
        """One request, with a deadline. Past it, nobody knows whether the request took effect."""
        try:
            async with asyncio.timeout(self.call_timeout_s):
                return await request
        except TimeoutError as error:
            raise OutcomeUnknown(f"no reply within {self.call_timeout_s:g} s") from error

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat `attempt`, which must be safe to repeat, while it fails in a passing way."""
        first: Exception | None = None
        failures = 0
        while True:
            try:
                return await attempt()
            except (OutcomeUnknown, Unavailable) as error:
                first = first or error
                asked_s = error.retry_after_s if isinstance(error, RateLimited) else 0
            failures += 1
            if failures >= self.attempts or asked_s > self.max_retry_after_s:
                raise first
            await asyncio.sleep(asked_s + self.delay_s(failures))
