"""Keeps a run within the vendor's rate limits: by the config's rates, and by Retry-After."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from simkit.adapters import Adapter, HttpAdapter
from simkit.certify.config import Config
from simkit.certify.pace import Pace
from simkit.certify.retrying_port import repeated_in_cleanup
from simkit.faults.link import operations_of
from simkit.ports import RateLimited

_Send = Callable[[], Awaitable[Any]]


class _Throttle:
    """One at a time. The gap begins when the last has ended, so no network delay can close it."""

    def __init__(self, per_s: float | None, pace: Pace) -> None:
        self._gap_s = 1 / per_s if per_s else 0.0
        self._pace = pace
        self._free_s = -math.inf
        self._lock = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if not self._gap_s:
            yield
            return
        async with self._lock:
            await self._pace.sleep(self._free_s - self._pace.now_s())
            try:
                yield
            finally:
                self._free_s = self._pace.now_s() + self._gap_s


class RateLimits:
    """One for a run, since the vendor counts all of its requests together."""

    def __init__(self, config: Config, pace: Pace) -> None:
        self.is_stopping = False  # Then only a cleanup waits out a refusal.
        self.requests = _Throttle(config.target.requests_per_s, pace)
        self.creates = _Throttle(config.target.creates_per_s, pace)
        self._deadlines = config.deadlines
        self._pace = pace

    def apply_to(self, adapter: Adapter, *, repeats: bool = True) -> None:
        """One call to a port may be several requests, so each is paced and repeated by itself."""
        if not isinstance(adapter, HttpAdapter):
            return
        send = adapter.request

        async def request(method: str, path: str, *args: Any, **parts: Any) -> Any:
            async def once() -> Any:
                async with self.requests.turn():
                    return await send(method, path, *args, **parts)

            if not repeats:
                return await once()
            return await (repeated_in_cleanup(f"{method} {path}", once) or self._repeated(once))

        vars(adapter)["request"] = request

    def port(self, adapter: Adapter, protocol: Any) -> Any:
        return _PacedPort(self, adapter, protocol)

    async def _repeated(self, once: _Send) -> Any:
        """A 429 means that nothing was done, so even a create may be sent again."""
        waited_s, backoff_s = 0.0, self._deadlines.poll_s / 4
        while True:
            try:
                return await once()
            except RateLimited as refusal:
                wait_s = max(refusal.retry_after_s, backoff_s)
                if self.is_stopping or (waited_s := waited_s + wait_s) > self._deadlines.gone_s:
                    raise
                # The adapter keeps Retry-After by the real clock.
                until_s = time.monotonic() + refusal.retry_after_s
                await self._pace.sleep(wait_s)
                await asyncio.sleep(until_s - time.monotonic())
                backoff_s = min(2 * backoff_s, 2 * self._deadlines.poll_s)


class _PacedPort:
    """Where simkit cannot see an adapter's requests, each call counts as one."""

    def __init__(self, limits: RateLimits, adapter: Adapter, protocol: Any) -> None:
        self._limits = limits
        self._port = adapter.port(protocol)
        self._operations = operations_of(protocol)
        self._paces_calls = not isinstance(adapter, HttpAdapter)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._port, name)
        return functools.partial(self._call, name, found) if name in self._operations else found

    async def _call(self, name: str, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        async with contextlib.AsyncExitStack() as turns:
            if self._operations[name][0].effect == "create":
                await turns.enter_async_context(self._limits.creates.turn())
            if self._paces_calls:
                await turns.enter_async_context(self._limits.requests.turn())
            return await method(*args, **kwargs)
