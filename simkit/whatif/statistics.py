"""Percentiles within a replication, and intervals across replications."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
CONFIDENCE = 0.95
# A spread below this, relative to the value, is rounding and not chance.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Estimate:
    """A mean over replications, with its 95% interval unless nothing varied."""

    value: float | None  # None if no replication could measure it.
    low: float | None = None
    high: float | None = None


def estimate(
    samples: Sequence[float], least: float = -math.inf, most: float = math.inf
) -> Estimate:
    """Jobs in one queue are not independent, so only whole replications count as samples."""
    # A numpy scalar would leak into results, and its comparisons are not Python's booleans.
    values = [s if type(s) is int else float(s) for s in samples if not math.isnan(s)]
    if not values:
        return Estimate(None)
    if max(values) - min(values) <= _ROUNDING * abs(values[0]):
        return Estimate(values[0])
    mean = math.fsum(values) / len(values)
    error = float(np.std(values, ddof=1)) / math.sqrt(len(values))
    margin = t_quantile(len(values) - 1) * error
    return Estimate(mean, max(least, mean - margin), min(most, mean + margin))


def nearest_rank(values: Floats, percents: ArrayLike) -> Floats:
    if not len(values):
        return np.full(np.shape(percents), np.nan)
    # Rounded, since 0.07 * 100 is a little above 7 and would take the next rank.
    ranks = np.ceil(np.round(np.asarray(percents) * len(values) / 100, 6)).astype(int)
    return np.asarray(np.sort(values)[np.maximum(ranks, 1) - 1])


def mean_of(values: ArrayLike) -> float:
    return float(np.mean(np.asarray(values))) if np.size(values) else math.nan


@functools.cache
def t_quantile(degrees: int) -> float:
    """The half-width of Student's central interval, by bisection on the angle atan(t/sqrt(n))."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if _within(middle, degrees) < CONFIDENCE else (low, middle)
    return math.sqrt(degrees) * math.tan(low)


def _within(angle: float, degrees: int) -> float:
    """P(|T| < t), which for whole degrees of freedom is a finite series in the angle's cosine."""
    cosine, is_odd = math.cos(angle), degrees % 2
    total, term = 0.0, cosine if is_odd else 1.0
    for power in range(is_odd, degrees - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return 2 / math.pi * (angle + series) if is_odd else series
