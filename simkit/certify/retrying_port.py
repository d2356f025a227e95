"""The port as cleanup calls it: what fails in a passing way is sent again, with backoff.

Starting a search or a removal again would not do. Under a rate limit its first request would use
up the allowance each time, and its second would never get through.
"""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from simkit.certify.config import Config
from simkit.certify.pace import Pace
from simkit.ports import OutcomeUnknown, RateLimited, Rejected, Unavailable

TRANSIENT = (OutcomeUnknown, Unavailable, TimeoutError)
# For errors other than a rate limit. Cleanup has other ways to look, and further rounds.
_ATTEMPTS = 7
_REQUESTS_IN_A_CALL = 4
_Send = Callable[[], Awaitable[Any]]
# The deadlines that the running code is inside, each with its port.
_inside: ContextVar[tuple[tuple[RetryingPort, asyncio.Timeout], ...]] = ContextVar(
    "inside", default=()
)


def repeated_in_cleanup(name: str, once: _Send) -> Awaitable[Any] | None:
    """One request of a cleanup's call, with its repeats. Outside a cleanup, None."""
    inside = _inside.get()
    return inside[-1][0]._repeat(name, once) if inside else None


class RetryingPort:
    """Every call must be safe to repeat. It gives up after `deadlines.cleanup_s` with no answer."""

    def __init__(self, port: Any, config: Config, pace: Pace) -> None:
        self._port = port
        self._pace = pace
        self._timeout_s = _REQUESTS_IN_A_CALL * config.target.timeout_s
        self._patience_s = config.deadlines.cleanup_s
        self._first_wait_s = config.deadlines.poll_s / 4
        self._limited_wait_s = self._first_wait_s
        self._limited = asyncio.Lock()  # Calls that met the rate limit wait one after another.
        self._unanswered_s = 0.0
        self._given_up: set[str] = set()  # These get one attempt, until one is answered.
        self._spent: set[BaseException] = set()  # A request's last error is its call's too.

    def __getattr__(self, name: str) -> Any:
        def call(*args: Any, **kwargs: Any) -> Awaitable[Any]:
            once = functools.partial(getattr(self._port, name), *args, **kwargs)
            return self._repeat(name, once)

        return call

    @asynccontextmanager
    async def deadline(self, seconds: float) -> AsyncIterator[None]:
        """Backoff does not count toward it."""
        before = _inside.get()
        async with asyncio.timeout(seconds) as timeout:
            _inside.set((*before, (self, timeout)))
            try:
                yield
            finally:
                _inside.set(before)

    async def _repeat(self, name: str, once: _Send) -> Any:
        failures, was_limited = 0, False
        while True:
            try:
                return await self._send(name, once)
            except TRANSIENT as error:
                if self._unanswered_s >= self._patience_s:
                    self._given_up.add(name)
                failures += not isinstance(error, RateLimited)
                if name in self._given_up or failures >= _ATTEMPTS or error in self._spent:
                    self._spent.add(error)
                    raise
                with _deadlines_stopped():
                    if isinstance(error, RateLimited):
                        await self._outwait_limit(error, was_limited)
                        was_limited = True
                    else:
                        await self._wait(self._first_wait_s * 2 ** (failures - 1))

    async def _send(self, name: str, once: _Send) -> Any:
        began_s, before_s = time.monotonic(), self._unanswered_s
        try:
            async with self.deadline(self._timeout_s):
                result = await once()
        except TRANSIENT as error:
            if error not in self._spent:
                self._lose(time.monotonic() - began_s, before_s)
            raise
        except Rejected:
            self._answered(name)
            raise
        self._answered(name)
        return result

    def _answered(self, name: str) -> None:
        self._unanswered_s, self._limited_wait_s = 0.0, self._first_wait_s
        self._given_up.discard(name)

    async def _outwait_limit(self, refusal: RateLimited, is_repeat: bool) -> None:
        not_before_s = time.monotonic() + refusal.retry_after_s
        if is_repeat:
            self._limited_wait_s = min(2 * self._limited_wait_s, self._patience_s)
        async with self._limited:
            await self._wait(self._limited_wait_s, not_before_s - time.monotonic())

    async def _wait(self, backoff_s: float, asked_s: float = 0.0) -> None:
        """Retry-After is in real seconds, and backoff in the service's."""
        before_s = self._unanswered_s
        left_s = max(0.0, self._patience_s - before_s)
        asked_s = min(max(0.0, asked_s), left_s)
        until_s = time.monotonic() + asked_s
        await self._pace.sleep(min(backoff_s, left_s))
        await asyncio.sleep(until_s - time.monotonic())
        self._lose(max(asked_s, backoff_s), before_s)

    def _lose(self, seconds: float, before_s: float) -> None:
        """Calls that wait side by side lose the time once, and none if another was answered."""
        if self._unanswered_s >= before_s:
            self._unanswered_s = max(self._unanswered_s, before_s + seconds)


@contextmanager
def _deadlines_stopped() -> Iterator[None]:
    now_s = asyncio.get_running_loop().time
    left_s = {t: when - now_s() for _, t in _inside.get() if (when := t.when()) is not None}
    for timeout in left_s:
        with suppress(RuntimeError):  # It has run out or ended.
            timeout.reschedule(None)
    try:
        yield
    finally:
        for timeout, seconds in left_s.items():
            with suppress(RuntimeError):
                timeout.reschedule(now_s() + seconds)
