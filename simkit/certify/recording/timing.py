"""Tells a difference between two replies from one side being ahead of the other."""

from collections.abc import Collection, Hashable
from typing import Literal

# A side, a place in its replies, and what it had there.
Sighting = tuple[Literal["service", "fake"], str, Hashable]
Excuse = frozenset[Sighting]
ABSENT = object()


class Timing:
    """An excuse is what each side must show, at some time, for a mismatch to be one of timing."""

    def __init__(self) -> None:
        self._seen: set[Sighting] = set()
        self._fields: dict[str, set[str]] = {}

    def holds(self, excuse: Excuse) -> bool:
        """Ask once every exchange has been played."""
        return bool(excuse) and excuse <= self._seen

    def note_values(self, place: str, real: Hashable, fake: Hashable) -> Excuse:
        self._seen |= {("service", place, real), ("fake", place, fake)}
        if real == fake:
            return Excuse()
        return Excuse({("service", place, fake), ("fake", place, real)})

    def note_fields(self, place: str, fields: set[str]) -> None:
        """The places of those that either side has. Both lack any other, now or earlier."""
        known = self._fields.setdefault(place, fields)
        for field in known ^ fields:
            self.note_values(field, ABSENT, ABSENT)
        known |= fields

    def note_rows(self, place: str, real: Collection[str], fake: Collection[str]) -> Excuse:
        """There is none for a row that the fake keeps after the service has dropped it."""
        self._seen.update(("service", place, name) for name in real)
        self._seen.update(("fake", place, name) for name in fake)
        only_real: set[Sighting] = {("fake", place, it) for it in real if it not in fake}
        only_fake: set[Sighting] = {("service", place, it) for it in fake if it not in real}
        return Excuse(only_real | (only_fake - self._seen))
