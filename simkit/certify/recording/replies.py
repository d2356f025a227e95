"""Compares two replies, and learns what the fake calls each thing that the service named."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, Literal, NamedTuple

from simkit.certify.recording.ownership import HIDDEN, Ownership
from simkit.certify.recording.timing import ABSENT, Excuse, Timing
from simkit.redaction.shapes import words

Kind = Literal["status", "missing", "extra", "type", "value", "state", "items", "wording"]
OF_SHAPE = ("missing", "extra", "type")
_CURSORS = {"cursor", "continue", "token", "next"}
# A name that ends in one of these is for a value that each server makes up.
_IDENTITIES = {"id", "ids", "uid", "uuid", "version", *_CURSORS}
_INCIDENTALS = {"ip", "address", "host", "time", "timestamp", "at", "date", "url", "href"}
_STATES = {"status", "state", "phase"}
_CLOCKS = {"uptime", "elapsed", "age"}
_MADE_UP = re.compile(
    r"<secret(-\d+)?>|https?://\S+|\d{4}-\d\d-\d\d[T ].*|[0-9a-f-]{16,}|\d+(\.\d+){3}"
)
_NUMBERED = re.compile(r"[\w-]*\d[\w.-]*")


class Mismatch(NamedTuple):
    kind: Kind
    place: str  # Such as ".items[].status.phase".
    service: Any = None
    fake: Any = None
    excuse: Excuse = Excuse()


class Replies:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._aliases: dict[str, Any] = {}
        self._unmatched: set[str] = set()  # Cursors and the like that only the service gave.
        self.ownership = Ownership(prefix)
        self.timing = Timing()

    def is_made_up(self, part: str) -> bool:
        return self._prefix in part or part in self._aliases

    def is_unmatched(self, text: str) -> bool:
        return text in self._unmatched and text not in self._aliases

    def unmatch_cursors(self, real: Any, name: str = "") -> None:
        """Of a page whose rows differ, so that the next pages begin at different rows."""
        if isinstance(real, dict):
            for key, item in real.items():
                self.unmatch_cursors(item, key)
        elif isinstance(real, str) and real and _is_called(name, _CURSORS):
            self._unmatched.add(real)
            self._aliases.pop(real, None)

    def translated(self, value: Any, name: str = "id") -> Any:
        """Part of a request, with the fake's ids and cursors in place of the service's."""
        if isinstance(value, dict):
            return {key: self.translated(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.translated(item, name) for item in value]
        # An id of 2 must not turn a page size of 2 into something else.
        may_be_an_id = _is_called(name, _IDENTITIES) or not str(value).isdigit()
        if not (isinstance(value, str | int) and may_be_an_id and str(value) in self._aliases):
            return value
        alias = self._aliases[str(value)]
        return str(alias) if isinstance(value, str) else alias

    def mismatches(self, real: Any, fake: Any, place: str = "") -> Iterator[Mismatch]:
        if real == HIDDEN and fake is not ABSENT:
            return
        name = place.rpartition(".")[2]
        if real and (fake is ABSENT or not fake) and _is_an_identity(name, real):
            self._unmatched.add(str(real))
        is_state = _is_a_state(place) and all(isinstance(it, str | None) for it in (real, fake))
        # A state is the same state wherever it is shown.
        excuse = self.timing.note_values(
            "" if is_state else place, self._form(real, name), self._form(fake, name)
        )
        if isinstance(real, dict) and isinstance(fake, dict):
            places = {key: f"{place}.{'*' if self._prefix in key else key}" for key in real | fake}
            self.timing.note_fields(place, set(places.values()))
            for key, inner in places.items():
                yield from self.mismatches(real.get(key, ABSENT), fake.get(key, ABSENT), inner)
        elif isinstance(real, list) and isinstance(fake, list):
            yield from self._items(real, fake, place, excuse)
        elif is_state:
            if real != fake:
                yield Mismatch("state", place, real, fake, excuse)
        elif real is ABSENT:
            yield Mismatch("extra", place, None, fake, excuse)
        elif fake is ABSENT:
            yield Mismatch("missing", place, real, None, excuse)
        elif kind := self._differ(real, fake, name):
            yield Mismatch(kind, place, real, fake, excuse)

    def _differ(self, real: Any, fake: Any, name: str) -> Kind | None:
        if _type_of(real) != _type_of(fake):
            return "type"
        if isinstance(real, str) and self._prefix in real and " " not in real and "/" not in real:
            return None if real == fake else "value"
        if _is_an_identity(name, real):
            self._aliases[str(real)] = fake
        elif self._form(real, name) != self._form(fake, name):
            return "wording" if isinstance(real, str) and " " in real else "value"
        return None

    def _form(self, value: Any, name: str) -> Hashable:
        """The value, less what each server makes up."""
        if isinstance(value, list):
            return tuple(sorted(map(self._key, value)))
        if (
            isinstance(value, dict)
            or _is_an_identity(name, value)
            or (value and _is_called(name, _INCIDENTALS))
            or not _CLOCKS.isdisjoint(words(name))
        ):
            return _type_of(value)
        return _NUMBERED.sub("#", value) if isinstance(value, str) and " " in value else value

    def _items(
        self, real: list[Any], fake: list[Any], place: str, excuse: Excuse
    ) -> Iterator[Mismatch]:
        if HIDDEN in str(real):
            for pair in _catalog_pairs(real, fake):
                found = self.mismatches(*pair, f"{place}[]")
                yield from (it for it in found if it.kind in OF_SHAPE)
            return
        is_listing = place in self.ownership.listings
        sides: list[dict[str, list[Any]]] = [defaultdict(list), defaultdict(list)]
        for side, items in zip(sides, (real, fake), strict=True):
            for item in items:
                if not is_listing or self.ownership.own_name(item):
                    side[self._key(item)].append(item)
        if is_listing:
            # Two resources may have one name.
            rows = ({f"{key} {n}" for key in it for n in range(len(it[key]))} for it in sides)
            excuse = self.timing.note_rows(place, *rows)
        counts = [{key: len(items) for key, items in side.items()} for side in sides]
        if counts[0] != counts[1]:
            ours, theirs = ([key or it for key in side for it in side[key]] for side in sides)
            yield Mismatch("items", place, ours, theirs, excuse)
        for key, items in sides[0].items():
            for pair in zip(items, sides[1][key], strict=False):
                yield from self.mismatches(*pair, f"{place}[]")

    def _key(self, item: Any) -> str:
        if not isinstance(item, dict):
            return ""
        label = item.get("type") or item.get("name")
        is_plain = isinstance(label, str) and not _MADE_UP.fullmatch(label)
        return self.ownership.own_name(item) or (str(label) if is_plain else "")


def _catalog_pairs(real: list[Any], fake: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Each of the service's rows with the fake's of that id or name, or else with any."""
    by_label = {label: row for row in fake for label in _labels(row)}
    for row, other in zip(real, itertools.cycle(fake), strict=False):
        yield row, next((by_label[it] for it in _labels(row) if it in by_label), other)


def _labels(row: Any) -> list[str]:
    return [str(row[it]) for it in ("id", "slug", "name") if isinstance(row, dict) and it in row]


def _is_called(name: str, endings: set[str]) -> bool:
    return not endings.isdisjoint([word for word in words(name) if not word.isdigit()][-1:])


def _is_a_state(place: str) -> bool:
    *_, outer, name = ["", *place.split(".")]
    return _is_called(name, _STATES) or (name == "name" and _is_called(outer, _STATES))


def _is_an_identity(name: str, value: Any) -> bool:
    if isinstance(value, bool) or value in (None, "", ABSENT) or name == "apiVersion":
        return False
    return _is_called(name, _IDENTITIES) or _MADE_UP.fullmatch(str(value)) is not None


def _type_of(value: Any) -> type:
    return float if type(value) is int else type(value)
