"""The cache's decisions, as a state machine with no awaits and no clock of its own."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, TypeVar

from simkit.core.cache.limits import Freshness, Limits
from simkit.core.retry import RetryPolicy, asked_wait_s
from simkit.ports import RateLimited

T = TypeVar("T")
V = TypeVar("V")


class ReadPlan(Enum):
    """What a read does."""

    SERVE = auto()
    SERVE_AND_REFRESH = auto()
    FETCH = auto()
    JOIN = auto()  # Share the fetch that is under way.
    QUEUE = auto()  # That fetch began too long ago for this reader: let it end, and decide again.
    REFUSE = auto()  # There is nothing to serve, and the source has asked not to be called yet.


@dataclass(frozen=True)
class CacheEntry(Generic[T]):
    value: T
    as_of_s: float


@dataclass(frozen=True, eq=False)
class InFlightFetch:
    """It may store its value only while it is the one in flight for its organisation."""

    org: str | None
    began_s: float


@dataclass(frozen=True)
class FailureBackoff:
    """The failures of an organisation's fetches since the last success."""

    error: Exception
    failures: int
    refresh_after_s: float  # Backoff holds up only refreshes, for which nobody is waiting.
    fetch_after_s: float  # Retry-After holds up every fetch.


class CacheTable(Generic[T]):
    def __init__(self, retry: RetryPolicy, max_entries: int) -> None:
        self.entries: dict[str | None, CacheEntry[T]] = {}
        self.in_flight: dict[str | None, InFlightFetch] = {}
        self.backoffs: dict[str | None, FailureBackoff] = {}
        self._retry = retry
        self._max_entries = max_entries

    def freshness(self, org: str | None, limits: Limits, now_s: float) -> Freshness:
        entry = self.entries.get(org)
        return "absent" if entry is None else limits.freshness(now_s - entry.as_of_s)

    def plan(self, org: str | None, limits: Limits, asked_s: float, now_s: float) -> ReadPlan:
        freshness = self.freshness(org, limits, now_s)
        flight, backoff = self.in_flight.get(org), self.backoffs.get(org)
        if freshness == "fresh":
            return ReadPlan.SERVE
        if freshness == "stale":
            backing_off = backoff is not None and now_s < backoff.refresh_after_s
            return ReadPlan.SERVE if flight or backing_off else ReadPlan.SERVE_AND_REFRESH
        if flight is not None:
            return (
                ReadPlan.JOIN
                if asked_s - flight.began_s <= limits.stale_limit_s
                else ReadPlan.QUEUE
            )
        return (
            ReadPlan.REFUSE
            if backoff is not None and now_s < backoff.fetch_after_s
            else ReadPlan.FETCH
        )

    def begin(self, org: str | None, now_s: float) -> InFlightFetch:
        self.in_flight[org] = flight = InFlightFetch(org, now_s)
        return flight

    def succeed(self, flight: InFlightFetch, value: T) -> None:
        if self.retire(flight):
            self.backoffs.pop(flight.org, None)
            # The source may have been read at any moment of the fetch, so assume the earliest.
            self._put(self.entries, flight.org, CacheEntry(value, flight.began_s))

    def fail(self, flight: InFlightFetch, error: Exception, now_s: float) -> None:
        # An overtaken fetch has no say, except to pass on the source's request for a pause.
        if not self.retire(flight) and not isinstance(error, RateLimited):
            return
        previous = self.backoffs.get(flight.org)
        failures = 1 + (previous.failures if previous else 0)
        fetch_after_s = now_s + min(asked_wait_s(error), self._retry.max_retry_after_s)
        fetch_after_s = max(fetch_after_s, previous.fetch_after_s if previous else now_s)
        refresh_after_s = fetch_after_s + self._retry.delay_s(failures)
        backoff = FailureBackoff(error, failures, refresh_after_s, fetch_after_s)
        self._put(self.backoffs, flight.org, backoff)

    def retire(self, flight: InFlightFetch) -> bool:
        """End a flight. False if a set or clear has overtaken it, or it has ended already."""
        if self.in_flight.get(flight.org) is not flight:
            return False
        del self.in_flight[flight.org]
        return True

    def set(self, org: str | None, value: T, now_s: float) -> InFlightFetch | None:
        """Returns the flight that this overtakes."""
        self._put(self.entries, org, CacheEntry(value, now_s))
        return self.in_flight.pop(org, None)

    def clear(self, org: str | None) -> None:
        self.entries.pop(org, None)
        self.in_flight.pop(org, None)

    def clear_all(self) -> None:
        self.entries.clear()
        self.in_flight.clear()

    def _put(self, held: dict[str | None, V], org: str | None, item: V) -> None:
        """Keeps the order of writing, so that the first key is the one to evict."""
        held.pop(org, None)
        held[org] = item
        if len(held) > self._max_entries:
            del held[next(iter(held))]
