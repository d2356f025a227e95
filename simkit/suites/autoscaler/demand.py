"""The demand, and what its source has said of it."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from simkit.engine.sim import Sim
from simkit.errors import InputError
from simkit.kernel.sources import raised_at


async def ask(method: Callable[..., Any], *args: object) -> None:
    """The subject only describes the daemon, so an error in it is no finding."""
    try:
        if inspect.isawaitable(result := method(*args)):
            await result
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{method.__qualname__} raised {error!r}{raised_at(error)}") from error


@dataclass(frozen=True)
class Source:
    """Where the daemon reads the demand."""

    show: Callable[[int], object]
    show_stale: Callable[[int, float], object]
    shows_age: bool  # Whether the daemon can tell a stale figure from a fresh one.


class Demand:
    def __init__(self, sim: Sim, source: Source, least: int, most: int) -> None:
        self.machines = 0
        self.is_stale = False
        self._sim = sim
        self._source = source
        self._limits = least, most
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._history: list[tuple[float, int]] = []
        # What the daemon could take for the demand, and since when.
        self._credible: list[tuple[float, int]] = []
        self._lag: asyncio.Task[None] | None = None

    @property
    def wanted(self) -> int:
        return self._within_limits(self.machines)

    def least_wanted_since(self, since_s: float) -> int:
        earlier = [machines for at_s, machines in self._credible if at_s <= since_s]
        later = [machines for at_s, machines in self._credible if at_s > since_s]
        return self._within_limits(min(earlier[-1:] + later, default=0))

    async def publish(self) -> None:
        self._history.append((self._sim.now, self.machines))
        if self._source.shows_age or not self.is_stale:
            self._credible.append((self._sim.now, self.machines))
        if not self.is_stale:
            await ask(self._source.show, self.machines)

    def lag(self, seconds: float) -> str:
        """The fault. It strikes in the daemon's process, and the subject is not of that."""
        earlier = [machines for at_s, machines in self._history if at_s <= self._sim.now - seconds]
        old = earlier[-1] if earlier else 0
        self._loop.call_soon_threadsafe(self._begin_lag, old, seconds, context=self._context)
        return f"has the demand source fall {seconds:g} s behind, to a demand of {old}"

    async def catch_up(self) -> None:
        if self._lag is not None and self._lag is not asyncio.current_task():
            self._lag.cancel()
        if self.is_stale:
            self.is_stale = False
            self._sim._kernel.record("scenario", "note", "the demand source catches up")
            await self.publish()

    def _begin_lag(self, old: int, seconds: float) -> None:
        if not (self.is_stale or self._sim._injector.calm):
            self.is_stale = True
            self._lag = self._loop.create_task(self._stay_behind(old, seconds))

    async def _stay_behind(self, old: int, seconds: float) -> None:
        if not self._source.shows_age:
            self._credible.append((self._sim.now, old))
        try:
            await ask(self._source.show_stale, old, seconds)
            await asyncio.sleep(seconds)
            await self.catch_up()
        except InputError as error:
            self._sim._kernel.abort(error)

    def _within_limits(self, machines: int) -> int:
        least, most = self._limits
        return min(max(machines, least), most)
