"""Tells the run's own resources in a reply from the rest of the account, and hides the rest."""

from collections.abc import Collection
from typing import Any

from simkit.redaction.shapes import words

HIDDEN = "<hidden>"
_IDS = {"id", "ids", "uid", "uuid"}


class Ownership:
    """`configured` is text that the run was given, such as a size, and so is nobody's secret."""

    def __init__(self, prefix: str, configured: Collection[str | None] = ()) -> None:
        self.listings: set[str] = set()  # The places where the run's resources have been listed.
        self._prefix = prefix
        self._configured = configured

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
        return [row if is_own or self.own_name(row) else self._hidden(row, place) for row in reply]

    def own_name(self, value: Any) -> str:
        """The longest text in it that is a name of the run's. A label may hold a part of one."""
        if isinstance(value, dict | list):
            if isinstance(value, dict) and str(value.get("name")).startswith(self._prefix):
                return str(value["name"])
            inner = value.values() if isinstance(value, dict) else value
            return max(map(self.own_name, inner), key=len, default="")
        return value if isinstance(value, str) and self._prefix in value else ""

    def _is_own(self, value: Any) -> bool:
        """A row of the run's, or a link that filters by its name, does not make a page its own."""
        if isinstance(value, dict):
            return any(map(self._is_own, value.values()))
        return isinstance(value, str) and value.startswith(self._prefix)

    def _hidden(self, value: Any, name: str) -> Any:
        """Ids stay, since a later request may send one."""
        if isinstance(value, dict):
            return {key: self._hidden(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self._hidden(item, name) for item in value]
        is_text = isinstance(value, str) and value and _IDS.isdisjoint(words(name)[-1:])
        return HIDDEN if is_text and value not in self._configured else value
