"""Deadlines and backoff for calls to a port."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from simkit.ports import OutcomeUnknown, PortError, RateLimited, Rejected, Unavailable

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

    async def run(self, attempt: Callable[[], Awaitable[T]], *, read_only: bool = False) -> T:
        """Repeat `attempt`, which must be safe to repeat, while it fails with a transient error.

        It raises `Rejected` only if no attempt can have had an effect, as none of a read can.
        """
        errors: list[PortError] = []
        while True:
            try:
                return await attempt()
            except (OutcomeUnknown, Rejected) as error:
                errors.append(error)
            last = errors[-1]
            asked_s = asked_wait_s(last)
            is_spent = len(errors) >= self.attempts or asked_s > self.max_retry_after_s
            if is_spent or not is_transient(last):
                raise overall_error(errors, read_only=read_only)
            await asyncio.sleep(asked_s + self.delay_s(len(errors)))


def asked_wait_s(error: BaseException | None) -> float:
    """How long the server asked to be left alone, if it did."""
    return error.retry_after_s if isinstance(error, RateLimited) else 0


def is_transient(error: BaseException) -> bool:
    return isinstance(error, OutcomeUnknown | Unavailable)


def overall_error(errors: Sequence[PortError], *, read_only: bool = False) -> PortError:
    """One error for all the attempts at a call. A later refusal does not undo a lost reply."""
    last = errors[-1]
    unknown = next((error for error in errors if isinstance(error, OutcomeUnknown)), None)
    if unknown is None or read_only:
        return errors[0] if is_transient(last) else last
    if is_transient(last):
        return unknown
    both = OutcomeUnknown(f"{unknown}; a later attempt was refused: {last}")
    both.__cause__ = last
    return both
