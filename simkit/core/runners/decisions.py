"""Every scaling and scheduling decision, as constant-time functions of counts."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Admission = Literal["idle", "new", "make-room", "wait"]


class PoolCensus(NamedTuple):
    """A pool's pods. Each is in one of the first four counts."""

    idle: int = 0  # Free for a job, booted or not.
    busy: int = 0
    unusable: int = 0  # With no job, but silent, out of date or not yet confirmed.
    terminating: int = 0  # Failed pods too: either kind keeps its place until it is gone.
    reserved: int = 0  # Places promised to other jobs that need a pod of their own.

    @property
    def staying(self) -> int:
        return self.idle + self.busy + self.unusable

    @property
    def total(self) -> int:
        return self.idle + self.busy + self.unusable + self.terminating


@dataclass(frozen=True)
class PoolStatus:
    phase: Literal["Empty", "Active", "Idle"]
    scaling: Literal["ScalingUp", "ScalingDown", "Stable"]
    total: int
    idle: int
    terminating: int
    used: int
    available: int
    utilisation_percent: int


class PoolLimits(NamedTuple):
    """A pool has at least `warm` runners, busy ones included, and at most `max`."""

    warm: int
    max: int

    def room(self, census: PoolCensus) -> int:
        """How many pods may be created now."""
        return max(0, self.max - census.total - census.reserved)

    def admit(self, census: PoolCensus, *, needs_own_pod: bool = False) -> Admission:
        """Where a job goes. "make-room" is to end an idle runner, and wait for its place."""
        if census.busy >= self.max:
            return "wait"
        if census.idle and not needs_own_pod:
            return "idle"
        if self.room(census):
            return "new"
        stays_full = census.staying + census.reserved >= self.max
        return "make-room" if census.idle and stays_full else "wait"

    def shortfall(self, census: PoolCensus) -> int:
        """How many warm runners to create now."""
        return max(0, min(self.warm - census.staying - census.reserved, self.room(census)))

    def surplus(self, census: PoolCensus, timed_out: int) -> int:
        """How many idle runners to end now, when `timed_out` are past the idle timeout."""
        over_warm, over_max = census.staying - self.warm, census.staying - self.max
        return max(0, min(timed_out, over_warm), min(census.idle, over_max))

    def status(self, census: PoolCensus) -> PoolStatus:
        total, busy = census.total, census.busy
        return PoolStatus(
            "Active" if busy else "Idle" if total else "Empty",
            "ScalingUp" if total < self.warm else "ScalingDown" if total > self.max else "Stable",
            total,
            census.idle,
            census.terminating,
            used=busy,
            available=max(0, self.max - busy),
            utilisation_percent=(200 * busy + self.max) // (2 * self.max),  # A half rounds up.
        )
