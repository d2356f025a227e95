"""A count over time, such as the length of a queue, built from the spans that add to it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from simkit.whatif.statistics import Floats


@dataclass(frozen=True)
class StepFunction:
    """It is `values[i]` from `times_s[i]` until `times_s[i + 1]`, the last of which ends it."""

    times_s: Floats
    values: Floats

    @classmethod
    def of(
        cls, starts_s: ArrayLike, ends_s: ArrayLike, until_s: float, weights: ArrayLike = 1.0
    ) -> StepFunction:
        """From 0 to `until_s`. What lies outside is cut off."""
        starts, ends = (np.clip(np.asarray(s, float), 0, until_s) for s in (starts_s, ends_s))
        kept = ends > starts
        heights = np.broadcast_to(np.asarray(weights, float), kept.shape)[kept]
        times = np.concatenate([[0.0, until_s], starts[kept], ends[kept]])
        totals = np.concatenate([[0.0, 0.0], heights, -heights])
        # This is where a long run takes the most memory.
        del starts, ends, heights
        totals = totals[np.argsort(times, kind="stable")]
        times.sort(kind="stable")
        np.cumsum(totals, out=totals)
        is_last_at_its_time = np.append(times[1:] > times[:-1], True)
        return cls(times[is_last_at_its_time], np.round(totals[is_last_at_its_time][:-1], 6))

    @property
    def area(self) -> float:
        return float(np.sum(self.values * np.diff(self.times_s)))

    @property
    def mean(self) -> float:
        return self.area / float(self.times_s[-1]) if len(self.values) else 0.0

    @property
    def peak(self) -> float:
        return float(self.values.max(initial=0))

    def with_values(self, values: ArrayLike) -> StepFunction:
        return StepFunction(self.times_s, np.asarray(values, float))

    def area_until(self, times_s: ArrayLike) -> Floats:
        areas = np.append(0.0, np.cumsum(self.values * np.diff(self.times_s)))
        return np.asarray(np.interp(np.asarray(times_s, float), self.times_s, areas))

    def peaks(self, bins: int) -> Floats:
        """The highest value in each of equal bins, so that a chart hides no short spike."""
        if not len(self.values):
            return np.zeros(bins)
        edges = np.linspace(0, self.times_s[-1], bins + 1)
        firsts = np.searchsorted(self.times_s, edges[:-1], "right") - 1
        lasts = np.searchsorted(self.times_s, edges[1:], "left")
        return np.array([self.values[a:b].max() for a, b in zip(firsts, lasts, strict=True)])
