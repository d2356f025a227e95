"""The way from a simulated run to the adapter.

The run's clock stands still while a real call is under way. So calls take effect in the order of
the history, and a slow machine or network cannot break a bound that the controller relies on.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NoReturn

from simkit.certify.context import ClauseContext
from simkit.certify.errors import Inconclusive
from simkit.fakes.world import World
from simkit.invariants.base import Invariant
from simkit.kernel.context import real_world
from simkit.kernel.history import Violation
from simkit.kernel.objects import Kernel
from simkit.kernel.scheduler import Killed
from simkit.ports import (
    NoCapacity,
    NotFound,
    OutcomeUnknown,
    PortError,
    QuotaExceeded,
    RateLimited,
    Unavailable,
)

_SLICE_S = 0.1
_ATTEMPTS = 4
# Far more than any scenario needs. A controller that is refused for ever would never stop asking.
_MOST_CALLS = 2000
_LONGEST_RETRY_AFTER_S = 60.0


class HostContext:
    """Where the adapter lives. Make it on the adapter's event loop, before any run."""

    def __init__(self, context: ClauseContext) -> None:
        self.context = context
        self.loop = asyncio.get_running_loop()
        self.stopping = threading.Event()
        self._cwd = os.getcwd()
        self._environ = os.environ._data  # type: ignore[attr-defined]

    @contextlib.contextmanager
    def entered(self, kernel: Kernel) -> Iterator[None]:
        """An adapter finds its files and variables where it left them, not on the run's disk."""
        process = kernel.current.process
        with real_world():
            process.leave()
            os.chdir(self._cwd)
            os.environ._data = os.environb._data = self._environ  # type: ignore[attr-defined]
            try:
                yield
            finally:
                process.enter()


class AdapterBridge:
    """One run's calls. Between two of them, the service gets all the time that the run took."""

    def __init__(self, host: HostContext, kernel: Kernel) -> None:
        self.context = host.context
        # Begins each name, so that no run meets what another left.
        self.scope = self.context.name("s") + "-"
        self.delay_s = self.context.guard.visibility_s
        self.kernel = kernel
        self.calls = 0  # Those that the scenario caused, and not the observer.
        # What the service did by itself that no fault in the history accounts for.
        self.service_error: str | None = None
        self._host = host
        self._pace = self.context.pace
        self._synced_at_s = (0.0, self.service_s)  # The run's clock, and the service's.

    @property
    def now_s(self) -> float:
        return self.kernel.clock.now

    @property
    def service_s(self) -> float:
        with real_world():
            return self._pace.now_s()

    def capabilities(self, world: World) -> Any:
        """The adapter's. The only late requests that a verdict rests on are the injected ones."""
        declared: Any = self.context.guard.capabilities
        return replace(declared, late_apply_s=world.late_apply_s)

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """The controller's call, or the scenario's."""
        self.calls += 1
        if self.calls > _MOST_CALLS:
            self.abort_inconclusive(f"the run had not ended after {_MOST_CALLS:,} calls")
        try:
            return self._send(method, args, kwargs)
        except (NoCapacity, QuotaExceeded) as error:
            self.abort_inconclusive(f"the service has no room: {error}")
        except (OutcomeUnknown, Unavailable) as error:
            self.note_service_error(f"{method} failed with {type(error).__name__}: {error}")
            raise

    def observe(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """The observer's read, which meets no injected fault. None if there is no such thing."""
        for _ in range(_ATTEMPTS):
            try:
                return self._send(method, args, kwargs)
            except NotFound:
                return None
            except (OutcomeUnknown, Unavailable) as error:
                failure = error
                self.allow(self.context.config.deadlines.poll_s)
            except PortError as error:
                self.abort(error)
        return self.abort_inconclusive(f"the observer cannot read the service: {failure}")

    def allow(self, seconds: float) -> None:
        """Give the service this much more time before the next call."""
        run_s, service_s = self._synced_at_s
        self._synced_at_s = (run_s - seconds, service_s)

    def note_service_error(self, what: str) -> None:
        self.service_error = self.service_error or what

    def await_boot(self, what: object, since_s: float) -> None:
        """Call it on seeing that something is not up yet. A full cloud often just stays silent."""
        ready_s = self.context.config.deadlines.ready_s
        if self.now_s - since_s > ready_s + self.delay_s:
            self.abort_inconclusive(
                f"{what} was not up after {ready_s:g} s, perhaps for want of capacity"
            )

    def report_violation(self, rule: type[Invariant], message: str) -> NoReturn:
        """For a breach that only the observer's reads can show, so that no event sets it off."""
        self.kernel.fail(Violation(rule.name, message, meaning=rule.meaning))
        raise Killed

    def abort_inconclusive(self, why: str) -> NoReturn:
        self.abort(Inconclusive(why))

    def abort(self, error: BaseException) -> NoReturn:
        """End the run with no verdict, in a way that the controller cannot catch."""
        self.kernel.abort(error)
        raise Killed

    def _send(self, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.kernel.ending:
            raise Killed
        with self._host.entered(self.kernel):
            self._sync_clocks()
            work = self._call_past_rate_limit(method, args, kwargs)
            future = asyncio.run_coroutine_threadsafe(work, self._host.loop)
            try:
                while not concurrent.futures.wait([future], _SLICE_S).done:
                    self._heartbeat()
                return future.result()
            except PortError:
                raise
            except Exception as error:
                # The guard's refusal, or a bug in the adapter.
                self.abort(error)
            finally:
                future.cancel()
                self._synced_at_s = (self.now_s, self.service_s)

    async def _call_past_rate_limit(self, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """An adapter keeps Retry-After by the real clock, which the controller does not see."""
        guard = self.context.guard
        for _ in range(_ATTEMPTS - 1):
            try:
                return await guard.call(method, *args, **kwargs)
            except RateLimited as error:
                await asyncio.sleep(min(error.retry_after_s, _LONGEST_RETRY_AFTER_S))
        return await guard.call(method, *args, **kwargs)

    def _sync_clocks(self) -> None:
        self._heartbeat()
        pace, (run_s, service_s) = self._pace, self._synced_at_s
        due_s = service_s + self.now_s - run_s
        while (owed_s := due_s - self.service_s) > 0:
            if pace.can_skip:
                return pace.skip(owed_s)
            time.sleep(min(owed_s / pace.scale, _SLICE_S))
            self._heartbeat()
        return None

    def _heartbeat(self) -> None:
        if self._host.stopping.is_set():
            self.abort_inconclusive("the certification was stopped")
        self.kernel.tick()
