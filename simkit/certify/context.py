"""What a clause works with: the guarded port, fresh names, deadlines and expectations."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

import tenacity

from simkit.adapters import Adapter
from simkit.certify.config import Config
from simkit.certify.errors import Broken
from simkit.certify.guard import Guard, GuardedPort
from simkit.certify.pace import Pace
from simkit.certify.stage import WorldStage
from simkit.certify.tap import Tap
from simkit.certify.targets import Target
from simkit.ports import NoCapacity, NotFound, OutcomeUnknown, PortError, QuotaExceeded, Unavailable

_READ_ATTEMPTS = 3
# A declared delay is the service's own, and does not count the way there and back.
_SLACK_S = 1.0


@dataclass(frozen=True)
class ClauseContext:
    adapter: Adapter
    guard: Guard
    target: Target
    live: bool
    tap: Tap
    seed: int = 0
    features: frozenset[str] = frozenset()

    @property
    def config(self) -> Config:
        return self.target.config

    @property
    def pace(self) -> Pace:
        return self.target.pace

    @property
    def stage(self) -> WorldStage:
        """For a clause that is marked as staged."""
        assert isinstance(self.target.stage, WorldStage)
        return self.target.stage

    @property
    def is_staged(self) -> bool:
        return isinstance(self.target.stage, WorldStage)

    def meet(self, *names: str) -> None:
        """Note fields that were checked. The guard notes states and errors by itself."""
        self.guard.met.update(names)

    @contextlib.asynccontextmanager
    async def stranger(self, *, repeats: bool = True) -> AsyncIterator[Any]:
        """The port of a new copy of the adapter, with no guard. Only for a simulated service."""
        assert self.target.stage is not None
        async with type(self.adapter)(self.adapter.settings) as twin:
            self.guard.limits.apply_to(twin, repeats=repeats)
            try:
                yield self.guard.limits.port(twin, self.guard.protocol)
            finally:
                self.adapter.exchanges.extend(twin.exchanges)

    @property
    def port(self) -> Any:
        """The guarded port. It sends again only a read, or a call that surely had no effect."""
        return GuardedPort(self.guard, self._call)

    def name(self, stem: str = "r") -> str:
        return self.guard.name(stem)

    def until(self, within_s: float) -> tenacity.AsyncRetrying:
        """Attempts, for `async for`. The last begins after the deadline, however slow we are."""
        pace = self.pace
        began_s = pace.now_s()
        ends_s = began_s + within_s

        def begin(state: object) -> None:
            nonlocal began_s
            began_s = pace.now_s()

        return tenacity.AsyncRetrying(
            sleep=pace.sleep,
            before=begin,
            stop=lambda state: began_s >= ends_s,
            wait=lambda state: min(self.config.deadlines.poll_s, ends_s - pace.now_s()),
            retry=tenacity.retry_if_exception_type((Broken, NotFound)),
            reraise=True,
        )

    def until_visible(self) -> tenacity.AsyncRetrying:
        """For as long as a read may lag behind a write."""
        return self.until(self.guard.visibility_s + _SLACK_S * min(self.pace.scale, 10))

    def until_ready(self) -> tenacity.AsyncRetrying:
        return self.until(self.guard.visibility_s + self.config.deadlines.ready_s)

    def until_gone(self) -> tenacity.AsyncRetrying:
        return self.until(self.guard.visibility_s + self.config.deadlines.gone_s)

    async def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        guard, pace, deadlines = self.guard, self.pace, self.config.deadlines
        ends_s = pace.now_s() + deadlines.gone_s
        attempts = 1 if guard.operations[method][0].writes else _READ_ATTEMPTS
        while True:
            try:
                return await guard.call(method, *args, **kwargs)
            except (Unavailable, OutcomeUnknown) as error:
                attempts -= isinstance(error, OutcomeUnknown)
                if not attempts or pace.now_s() >= ends_s:
                    raise
                await pace.sleep(deadlines.poll_s)
                # The adapter keeps Retry-After by the real clock.
                await Pace().sleep(min(getattr(error, "retry_after_s", 0), deadlines.gone_s))


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Broken(otherwise)


def expect_equal(got: object, wanted: object, what: str) -> None:
    expect(got == wanted, f"{what}: expected {wanted!r}, got {got!r}")


@contextlib.contextmanager
def raises(*kinds: type[PortError]) -> Iterator[None]:
    wanted = " or ".join(kind.__name__ for kind in kinds)
    try:
        yield
    except kinds:
        return
    except (NoCapacity, QuotaExceeded):
        raise
    except PortError as error:
        raise Broken(f"expected {wanted}, got {type(error).__name__}: {error}") from None
    raise Broken(f"expected {wanted}, and the call succeeded")
