"""What the resource manager keeps: each endpoint, and any request pending on it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import msgspec

from simkit.core.resources.drift import fingerprint
from simkit.ports import EndpointConfig, StateError

_RETIRED_KEPT = 200
Key = tuple[str, str]  # A kind and a name.


@dataclass(frozen=True)
class TrackedResource:
    kind: str
    name: str
    id: str | None = None  # None while a create is unresolved.
    # As last sent, with secrets hashed. None for an endpoint that someone else made.
    config: EndpointConfig | None = None
    # A request that was about to be sent, and whose outcome has not been written down.
    pending: Literal["create", "update", "delete"] | None = None
    resend: bool = False  # An update had an unknown outcome, so `config` may be out of date.

    @property
    def fingerprint(self) -> str | None:
        """Computed on demand, so that a new way of computing it cannot look like drift."""
        return fingerprint(self.config) if self.config else None


class Document(msgspec.Struct, forbid_unknown_fields=True):
    generation: int = 0  # How often the file has been rewritten.
    abandoned: int = 0  # How many records were dropped while their endpoint may have lived on.
    resources: list[TrackedResource] = []
    # Ids known to be gone, which a lagging listing may still show.
    retired: list[str] = []


class Change(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A record to save, or the key and id of one to drop."""

    save: TrackedResource | None = None
    drop: Key | None = None
    id: str | None = None
    is_gone: bool = True


class Records:
    """A document, indexed."""

    def __init__(self, document: Document) -> None:
        self._by_key = {(it.kind, it.name): it for it in document.resources}
        if len(self._by_key) < len(document.resources):
            raise StateError("the state has two records of one kind and name; remove one")
        self.generation = document.generation
        self.abandoned = document.abandoned
        self.retired = document.retired

    def __len__(self) -> int:
        return len(self._by_key)

    @property
    def resources(self) -> list[TrackedResource]:
        return list(self._by_key.values())

    def find(self, kind: str, name: str) -> TrackedResource | None:
        return self._by_key.get((kind, name))

    def apply(self, changes: Iterable[Change]) -> None:
        for change in changes:
            if record := change.save:
                self._by_key[record.kind, record.name] = record
            elif change.drop:
                if not change.is_gone:
                    self.abandoned += 1
                elif change.id is not None:
                    self.retired = [*self.retired, change.id][-_RETIRED_KEPT:]
                self._by_key.pop(change.drop, None)

    def copy_to(self, document: Document) -> None:
        document.resources, document.retired = self.resources, self.retired
        document.abandoned = self.abandoned
