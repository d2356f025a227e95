"""How old a snapshot may be."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

Freshness = Literal["fresh", "stale", "expired", "absent"]
_STALE_TTLS = 5


@dataclass(frozen=True)
class Limits:
    """Both are ages: fresh below `ttl_s`, stale from there, and expired from the stale limit."""

    ttl_s: float
    stale_s: float | None = None  # None means five times the TTL.

    def __post_init__(self) -> None:
        _check_age("ttl_s", self.ttl_s)
        if self.stale_s is not None:
            _check_age("stale_s", self.stale_s)
            if self.stale_s < self.ttl_s:
                raise ValueError(
                    f"stale_s ({self.stale_s:g}) is below ttl_s ({self.ttl_s:g}). "
                    "It is the greatest age served, and not the time added to the TTL"
                )

    @property
    def stale_limit_s(self) -> float:
        return _STALE_TTLS * self.ttl_s if self.stale_s is None else self.stale_s

    def for_call(self, ttl_s: float | None, stale_s: float | None) -> Limits:
        """What a call gives wins, and the limit that it leaves out gives way if they clash."""
        if ttl_s is not None and stale_s is not None:
            return Limits(ttl_s, stale_s)
        if ttl_s is not None:
            _check_age("ttl_s", ttl_s)
            return Limits(ttl_s, None if self.stale_s is None else max(ttl_s, self.stale_s))
        if stale_s is not None:
            _check_age("stale_s", stale_s)
            return Limits(min(self.ttl_s, stale_s), stale_s)
        return self

    def freshness(self, age_s: float) -> Freshness:
        if age_s < self.ttl_s:
            return "fresh"
        return "stale" if age_s < self.stale_limit_s else "expired"


def _check_age(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}")
    if math.isnan(value) or value < 0:
        raise ValueError(f"{name} must be 0 or more seconds, not {value!r}")
