"""The values that the optimiser may give a key."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from simkit.errors import InputError
from simkit.files.annotations import shapes_of
from simkit.files.durations import unit_s_of, with_numbers
from simkit.files.toml import key_of
from simkit.whatif.settings import Key, alternatives
from simkit.whatif.statistics import Floats

Point = tuple[int, ...]  # For each key, a place among its values.
MAX_KEYS = 8
_MAX_VALUES = 100_000
_STEPS = 20
# The lengths of time that people set.
_ROUND_S = (
    *(1, 2, 5, 10, 20, 30, 45),
    *(60 * minutes for minutes in (1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 45)),
    *(3600 * hours for hours in (1, 1.5, 2, 3, 4, 6, 8, 12, 18)),
    *(86_400 * days for days in (1, 2, 3, 5, 7, 14, 30, 60, 90, 180, 365)),
)


@dataclass(frozen=True)
class Range:
    key: str
    values: list[Any]
    is_ordered: bool

    @classmethod
    def of(cls, key: str, values: list[Any]) -> Range:
        is_ordered = all(type(value) in (int, float) for value in values)
        return cls(key, sorted(values) if is_ordered else values, is_ordered)

    @property
    def positions(self) -> Floats:
        """From 0 to 1. In a long range, the first few steps matter as much as many later ones."""
        places = np.log1p(np.arange(len(self.values)) / 30)
        return np.asarray(places / (places[-1] or 1))


def values_to_search(key: Key, given: Any, origin: str) -> list[Any]:
    """A list, or a range. With no step: every whole number, round times, or twenty steps."""
    given = with_numbers(key.path[-1], given, f"{origin}: {key}")
    if isinstance(given, Mapping) and {*map(key_of, given)} == {"from", "to"}:
        low, high = (value for _, value in sorted((key_of(k), v) for k, v in given.items()))
        if not all(type(end) in (int, float) and abs(end) < 1e15 for end in (low, high)):
            raise InputError(f"{origin}: {key}: write a range as {{from = 0, to = 60}}")
        if low > high:
            raise InputError(f"{origin}: {key}: the range ends before it starts")
        if unit_s_of(key.path[-1]) == 1:
            inner = (int(s) for s in _ROUND_S if max(low, high / 300) < s < high)
            given = [low, *inner, high]
        elif int not in shapes_of(key.shape) and not (type(high) is int and high - low >= 10):
            given = np.linspace(low, high, _STEPS + 1).round(9).tolist()
    values = alternatives(key, given, origin, _MAX_VALUES)
    if len(values) > _MAX_VALUES:
        raise InputError(f"{origin}: {key} has over {_MAX_VALUES:,} values; give a step")
    return values
