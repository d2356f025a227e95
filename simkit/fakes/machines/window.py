"""Listings by filter and offset, as vendors' protocols offer them, in one call of the port."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from simkit.faults.pages import SizedPage
from simkit.ports import Machine

WHOLE = 2**31  # The length of a listing that has no pages.


class Window(str):
    """A cursor that only the fake takes: `length` of the wanted machines, from `start` on."""

    wanted: Callable[[Machine], bool]
    start: int
    length: int

    @classmethod
    def of(cls, wanted: Callable[[Machine], bool], start: int, length: int) -> Window:
        window = cls(f"{start}+{length}")
        window.wanted, window.start, window.length = wanted, start, length
        return window

    def over(self, machines: list[Machine]) -> Slice:
        matches = [machine for machine in machines if self.wanted(machine)]
        items = tuple(matches[self.start : self.start + self.length])
        has_more = len(matches) > self.start + self.length
        return Slice(items, items[-1].id if has_more else None, self.start, len(matches))


@dataclass(frozen=True)
class Slice(SizedPage[Machine]):
    start: int = 0
    matches: int = 0

    @property
    def total(self) -> int:
        """The count that goes with the page, which a fault may have emptied."""
        return 0 if not self.items and self.start < self.matches else self.matches
