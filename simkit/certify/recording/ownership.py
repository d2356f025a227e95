"""Tells the run's own resources in a reply from the rest of the account, and hides the rest."""

import re
from collections.abc import Iterable
from typing import Any

from simkit.redaction.shapes import words

HIDDEN = "<hidden>"
_FIELD = re.compile(r"[A-Za-z_]\w*")
# Below these, people choose the keys too.
_FREE_KEYS = {"labels", "annotations", "tags", "env", "environment", "selector", "data"}


class Ownership:
    def __init__(self, prefix: str) -> None:
        self.listings: set[str] = set()  # The places where the run's resources have been listed.
        self._prefix = prefix
        self._sent: set[str] = set()
        self._withheld: set[str] = set()

    def note_exchange(self, sent: Iterable[str], reply: Any) -> bool:
        """Whether earlier replies must be filtered anew."""
        known, new = len(self.listings), set(sent) - self._sent
        self._sent |= new
        self.note_listings(reply)
        # A list of the account's resources is known for one only once it has held one of the run's.
        return len(self.listings) > known or not new.isdisjoint(self._withheld)

    def note_listings(self, reply: Any, place: str = "") -> None:
        if isinstance(reply, dict):
            for name, item in reply.items():
                self.note_listings(item, f"{place}.{name}")
        elif isinstance(reply, list) and any(
            isinstance(it, dict) and self.own_name(it) for it in reply
        ):
            self.listings.add(place)

    def without_strangers(self, reply: Any, place: str = "", is_own: bool = False) -> Any:
        """A listing loses their rows. Any other list may be a catalog, and loses only text."""
        if isinstance(reply, dict):
            is_own = is_own or self._is_own(reply)
            return {
                name: self.without_strangers(item, f"{place}.{name}", is_own)
                for name, item in reply.items()
            }
        if not isinstance(reply, list):
            return reply
        if place in self.listings:
            return [row for row in reply if self.own_name(row)]
        return [row if is_own or self.own_name(row) else self._hidden(row) for row in reply]

    def own_name(self, value: Any) -> str:
        """The longest text in it that is a name of the run's. A label may hold a part of one."""
        if isinstance(value, dict | list):
            if isinstance(value, dict) and str(value.get("name")).startswith(self._prefix):
                return str(value["name"])
            inner = value.values() if isinstance(value, dict) else value
            return max(map(self.own_name, inner), key=len, default="")
        return value if isinstance(value, str) and self._prefix in value else ""

    def _is_own(self, value: Any) -> bool:
        """A page is not the run's for a row of its own, or for repeating the prefix as a filter."""
        if isinstance(value, dict):
            return any(map(self._is_own, value.values()))
        return isinstance(value, str) and value.startswith(self._prefix) and value != self._prefix

    def _hidden(self, value: Any, name: str = "") -> Any:
        """What the run itself sends stays, so that a playback can follow an id."""
        if isinstance(value, list):
            return [self._hidden(item, name) for item in value]
        if isinstance(value, dict) and value:
            if _FREE_KEYS.isdisjoint(words(name)[-1:]) and all(map(_FIELD.fullmatch, value)):
                return {key: self._hidden(item, key) for key, item in value.items()}
            return HIDDEN
        if not (isinstance(value, str) and value) or value in self._sent:
            return value
        self._withheld.add(value)
        return HIDDEN
