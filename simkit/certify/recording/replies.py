"""Compares two replies, and learns what the fake calls each thing that the service named."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from simkit.certify.recording.ownership import HIDDEN, Ownership
from simkit.redaction.shapes import words

Kind = Literal["status", "missing", "extra", "type", "value", "state", "items", "wording"]
# A name that ends in one of these is for a value that each server makes up.
_IDENTITIES = {"id", "ids", "uid", "uuid", "version", "cursor", "continue", "token", "next"}
_INCIDENTALS = {"ip", "address", "host", "time", "timestamp", "at", "date", "url", "href"}
_STATES = {"status", "state", "phase"}
_MADE_UP = re.compile(r"<secret(-\d+)?>|\d{4}-\d\d-\d\d[T ].*|[0-9a-f-]{16,}|\d+(\.\d+){3}")
_NUMBERED = re.compile(r"[\w-]*\d[\w.-]*")


class Mismatch(NamedTuple):
    kind: Kind
    place: str  # Such as ".items[].status.phase".
    service: Any = None
    fake: Any = None


class Replies:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._aliases: dict[str, Any] = {}
        self._unmatched: set[str] = set()  # Cursors and the like that only the service gave.
        self.ownership = Ownership(prefix)
        # The states that each side has ever shown.
        self._shown: tuple[set[str], set[str]] = set(), set()

    def is_made_up(self, part: str) -> bool:
        return self._prefix in part or part in self._aliases

    def is_unmatched(self, text: str) -> bool:
        return text in self._unmatched and text not in self._aliases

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

    def is_a_matter_of_time(self, mismatch: Mismatch) -> bool:
        """Each side has been in both states, so one was merely ahead."""
        states = {mismatch.service, mismatch.fake} if mismatch.kind == "state" else {""}
        return all(states <= shown for shown in self._shown)

    def mismatches(self, real: Any, fake: Any, place: str = "") -> Iterator[Mismatch]:
        if isinstance(real, dict) and isinstance(fake, dict):
            for name in {**real, **fake}:
                inner = f"{place}.{'*' if self._prefix in name else name}"
                if real.get(name) and not fake.get(name) and _is_an_identity(name, real[name]):
                    self._unmatched.add(str(real[name]))
                if name in real and name in fake:
                    yield from self.mismatches(real[name], fake[name], inner)
                else:
                    yield Mismatch(
                        "missing" if name in real else "extra",
                        inner,
                        real.get(name),
                        fake.get(name),
                    )
        elif isinstance(real, list) and isinstance(fake, list):
            yield from self._items(real, fake, place)
        elif _type_of(real) != _type_of(fake):
            yield Mismatch("type", place, real, fake)
        else:
            yield from self._values(real, fake, place)

    def _values(self, real: Any, fake: Any, place: str) -> Iterator[Mismatch]:
        *_, outer, name = ["", *place.split(".")]
        is_state = _is_called(name, _STATES) or (name == "name" and _is_called(outer, _STATES))
        if is_state and isinstance(real, str):
            for shown, state in zip(self._shown, (real, fake), strict=True):
                shown.add(state)
            if real != fake:
                yield Mismatch("state", place, real, fake)
        elif isinstance(real, str) and self._prefix in real and " " not in real and "/" not in real:
            if real != fake:
                yield Mismatch("value", place, real, fake)
        elif _is_an_identity(name, real):
            self._aliases[str(real)] = fake
        elif real == fake or (real and fake and _is_called(name, _INCIDENTALS)):
            return
        elif not (isinstance(real, str) and " " in real):
            yield Mismatch("value", place, real, fake)
        elif _NUMBERED.sub("#", real) != _NUMBERED.sub("#", fake):
            yield Mismatch("wording", place, real, fake)

    def _items(self, real: list[Any], fake: list[Any], place: str) -> Iterator[Mismatch]:
        if HIDDEN in str(real):
            for pair in _catalog_pairs(real, fake):
                found = self.mismatches(*pair, f"{place}[]")
                yield from (it for it in found if it.kind in ("missing", "extra", "type"))
            return
        sides: list[dict[str, list[Any]]] = [defaultdict(list), defaultdict(list)]
        for side, items in zip(sides, (real, fake), strict=True):
            for item in items:
                if place not in self.ownership.listings or self.ownership.own_name(item):
                    side[self._key(item)].append(item)
        counts = [{key: len(items) for key, items in side.items()} for side in sides]
        if counts[0] != counts[1]:
            shown = ([key or it for key in side for it in side[key]] for side in sides)
            yield Mismatch("items", place, *shown)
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


def _is_an_identity(name: str, value: Any) -> bool:
    if isinstance(value, bool) or value in (None, "") or name == "apiVersion":
        return False
    return _is_called(name, _IDENTITIES) or _MADE_UP.fullmatch(str(value)) is not None


def _type_of(value: Any) -> type:
    return float if type(value) is int else type(value)
