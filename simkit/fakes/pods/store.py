"""The API server's memory: the objects now, and the recent changes that led here."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from simkit.fakes.indexes import Groups, GroupsOf, SortedKeys
from simkit.fakes.pods.kinds import Kind
from simkit.files.numbers import whole_number
from simkit.ports import InvalidRequest, OutcomeUnknown
from simkit.ports.pod_documents import Document
from simkit.ports.pods import GPU, PodSpec, VersionExpired

EventType = Literal["ADDED", "MODIFIED", "DELETED"]


@dataclass(slots=True)
class Life:
    """What all versions of one object share, and the API does not show."""

    created_s: float
    created_by: str | None
    requests: dict[str, Fraction] = field(default_factory=dict)  # A pod's, by resource.
    deadline_s: float = 0.0  # Of its deletion.
    port_spec: tuple[object, PodSpec] | None = None  # With the containers that it was read from.

    @property
    def gpus(self) -> int:
        return int(self.requests.get(GPU, 0))


class Stored:
    """One version of an object. Versions share parts of their documents, so none is ever edited."""

    def __init__(self, kind: Kind, document: Document, life: Life) -> None:
        self.kind = kind
        self.document = document
        self.life = life
        self.metadata: Document = document["metadata"]
        self.name: str = self.metadata["name"]
        self.namespace: str = self.metadata.get("namespace", "")
        self.uid: str = self.metadata["uid"]
        self.path = f"{self.namespace}/{self.name}"
        self.terminating = "deletionTimestamp" in self.metadata
        self.value: Any = None  # As the pod port shows it, once that has been asked for.

    @property
    def spec(self) -> Document:
        return self.document.get("spec") or {}

    @property
    def status(self) -> Document:
        return self.document.get("status") or {}

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.get("labels") or {}

    @property
    def finalizers(self) -> list[str]:
        return self.metadata.get("finalizers") or []

    @property
    def owners(self) -> list[Document]:
        return self.metadata.get("ownerReferences") or []

    @property
    def controller(self) -> Document | None:
        return next((owner for owner in self.owners if owner.get("controller")), None)

    @property
    def phase(self) -> str:
        return self.status.get("phase") or "Pending"

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def has_stopped(self) -> bool:
        """Its grace period is over, and only a finalizer keeps it."""
        return self.metadata.get("deletionGracePeriodSeconds") == 0

    def has_condition(self, name: str) -> bool:
        conditions = self.status.get("conditions", ())
        return any((it["type"], it["status"]) == (name, "True") for it in conditions)

    def changed(self, metadata: Document | None = None, **parts: Any) -> "Stored":
        """A copy. A metadata field goes if it is given as None or as an empty list or map."""
        merged = self.metadata | (metadata or {})
        for key, value in (metadata or {}).items():
            if not value and value != 0:
                del merged[key]
        return Stored(self.kind, self.document | parts | {"metadata": merged}, self.life)


class _Change(NamedTuple):
    version: int
    at_s: float
    path: str
    before: Stored | None
    after: Stored | None


Observer = Callable[[Stored | None, Stored | None], None]


class _Shelf:
    """The objects of one resource. As in the watch cache, each resource has its own history."""

    def __init__(self) -> None:
        self.objects: dict[str, Stored] = {}  # By path, oldest first.
        self.paths: SortedKeys[str] = SortedKeys()
        self.changes: deque[_Change] = deque()
        self.forgotten = 0  # The latest version that is no longer in `changes`.
        self.groupings: list[Groups[Stored]] = []

    def since(self, version: int) -> Iterator[_Change]:
        """Latest first."""
        for change in reversed(self.changes):
            if change.version <= version:
                return
            yield change


class Store:
    def __init__(self, history_limit: int) -> None:
        self.version = 1
        self.observers: list[Observer] = []  # They are told of each change, and may not write.
        self._history_limit = history_limit
        self._compacted = 0
        self._shelves: defaultdict[str, _Shelf] = defaultdict(_Shelf)
        self._dependents: dict[str, dict[str, Stored]] = {}  # By the owner's uid, then their own.

    def get(self, kind: Kind, namespace: str, name: str) -> Stored | None:
        return self._shelves[kind.resource].objects.get(f"{namespace}/{name}")

    def latest(self, stored: Stored) -> Stored | None:
        """None if it is gone, even if another has its name."""
        found = self._shelves[stored.kind.resource].objects.get(stored.path)
        return found if found and found.uid == stored.uid else None

    def all(self, kind: Kind) -> list[Stored]:
        """Oldest first."""
        return list(self._shelves[kind.resource].objects.values())

    def everything_in(self, namespace: str) -> list[Stored]:
        kinds = [
            next(iter(it.objects.values())).kind for it in self._shelves.values() if it.objects
        ]
        return [stored for kind in kinds for stored in self.listing(kind, namespace, self.version)]

    def dependents(self, owner: Stored) -> list[Stored]:
        return list(self._dependents.get(owner.uid, {}).values())

    def put(self, stored: Stored, at_s: float, *, removed: bool = False) -> Stored:
        self.version += 1
        stored = stored.changed({"resourceVersion": str(self.version)})
        shelf, path = self._shelves[stored.kind.resource], stored.path
        before, after = shelf.objects.get(path), None if removed else stored
        shelf.changes.append(_Change(self.version, at_s, path, before, after))
        if len(shelf.changes) > self._history_limit:
            shelf.forgotten = shelf.changes.popleft().version
        if before is None:
            shelf.paths.add(path)
        shelf.objects[path] = stored
        if removed:
            shelf.paths.remove(path)
            del shelf.objects[path]
        self._note_owners(stored.uid, before, after)
        for groups in shelf.groupings:
            groups.put(path, after)
        for observer in self.observers:
            observer(before, after)
        return stored

    def grouped(self, kind: Kind, groups_of: GroupsOf[Stored]) -> Groups[Stored]:
        """Kept up to date from now on."""
        groups, shelf = Groups(groups_of), self._shelves[kind.resource]
        for path, stored in shelf.objects.items():
            groups.put(path, stored)
        shelf.groupings.append(groups)
        return groups

    def compact(self) -> None:
        """Forget all history. Other objects share the counter, so even the latest version ends."""
        self._compacted = self.version = self.version + 1
        for shelf in self._shelves.values():
            shelf.changes.clear()

    def known_version(self, kind: Kind, text: str, *, may_be_future: bool = False) -> int:
        if (version := whole_number(text, max_digits=19)) is None:
            raise InvalidRequest(f"{text!r} is not a resource version")
        if version > self.version and not may_be_future:
            raise OutcomeUnknown(f"504 Timeout: resource version {text} is too large")
        if version < max(self._compacted, self._shelves[kind.resource].forgotten):
            raise VersionExpired(f"resource version {text} is too old")
        return version

    def has_changed(self, kind: Kind, since: int) -> bool:
        return self._compacted > since or any(self._shelves[kind.resource].since(since))

    def version_at(self, kind: Kind, at_s: float) -> int:
        version = self.version
        for change in reversed(self._shelves[kind.resource].changes):
            if change.at_s <= at_s + 1e-9:
                break
            version = change.version - 1
        return version

    def get_at(self, kind: Kind, namespace: str, name: str, version: int) -> Stored | None:
        earlier = self._as_they_were(kind, version)
        return earlier.get(f"{namespace}/{name}", self.get(kind, namespace, name))

    def listing(
        self, kind: Kind, namespace: str, version: int, after: str = ""
    ) -> Iterator[Stored]:
        """The objects at that version whose paths are above `after`, in that order."""
        shelf, earlier = self._shelves[kind.resource], self._as_they_were(kind, version)
        prefix = f"{namespace}/" if namespace else ""
        removed = (path for path in earlier if path not in shelf.objects)
        for path in shelf.paths.after(max(after, prefix), removed):
            if not path.startswith(prefix):
                return
            if stored := earlier.get(path, shelf.objects.get(path)):
                yield stored

    def events(
        self, kind: Kind, selects: Callable[[Stored], bool], since: int, until: int
    ) -> list[tuple[EventType, Stored]]:
        """An object that leaves the selection is DELETED too."""
        events: list[tuple[EventType, Stored]] = []
        for version, _, _, before, after in self._shelves[kind.resource].since(since):
            if version > until:
                continue
            was_in = before is not None and selects(before)
            if after is not None and selects(after):
                events.append(("MODIFIED" if was_in else "ADDED", after))
            elif before is not None and was_in:
                events.append(("DELETED", before.changed({"resourceVersion": str(version)})))
        return events[::-1]

    def _as_they_were(self, kind: Kind, version: int) -> dict[str, Stored | None]:
        """The objects that have changed since that version. None is one that did not exist."""
        return {
            change.path: change.before for change in self._shelves[kind.resource].since(version)
        }

    def _note_owners(self, uid: str, before: Stored | None, after: Stored | None) -> None:
        kept = {owner["uid"] for owner in after.owners} if after else set()
        for owner in {owner["uid"] for owner in before.owners} - kept if before else ():
            del self._dependents[owner][uid]
            if not self._dependents[owner]:
                del self._dependents[owner]
        if after is not None:
            for owner in kept:
                self._dependents.setdefault(owner, {})[uid] = after
