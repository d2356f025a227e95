"""The keys that what-if files of every kind share."""

from __future__ import annotations

from typing import Annotated

import msgspec

from simkit.fakes.sections import Rate, Section

FORMAT = 1
DAY_S = 86_400
MAX_S = 100 * 365 * DAY_S

Seconds = Annotated[float, msgspec.Meta(ge=0, le=MAX_S)]
Period = Annotated[float, msgspec.Meta(ge=0.001, le=MAX_S)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Count = Annotated[int, msgspec.Meta(ge=0, le=1_000_000)]
Positive = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]


class Outage(Section, frozen=True):
    start_s: Seconds
    duration_s: Period


class Outages(Section, frozen=True):
    outages: list[Outage] = msgspec.field(default_factory=list)
    outages_per_day: Rate = 0
    outage_s: Seconds = 1800

    def __post_init__(self) -> None:
        if self.outages_per_day * self.outage_s > DAY_S:
            raise ValueError("outages_per_day times outage_s is more than a day")


class Spec(Section, frozen=True, kw_only=True):
    """One case: a file, with one value for each key that it varies."""

    kind: str
    format: int = FORMAT
    title: str = ""
    replications: Annotated[int, msgspec.Meta(ge=1, le=10_000)] | None = None
    seed: int = 0
    model: str | None = None
    goal: str | list[str] = msgspec.field(default_factory=list)
    minimise: str | None = None
    horizon_s: Period | None = None
    max_trials: Annotated[int, msgspec.Meta(ge=2, le=1000)] | None = None
    demand_change: Annotated[float, msgspec.Meta(ge=0, le=0.9)] = 0.2

    @property
    def goals(self) -> list[str]:
        return [self.goal] if isinstance(self.goal, str) else self.goal

    @property
    def is_random(self) -> bool:
        """Whether two replications can differ."""
        return True
