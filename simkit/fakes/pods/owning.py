"""What the controllers of Jobs, Deployments and their like share: making and keeping children."""

from collections.abc import Callable, Hashable, Iterator, Mapping

from simkit.fakes.indexes import Groups
from simkit.fakes.pods.kinds import LIMIT_RANGE, POD, QUOTA, Kind
from simkit.fakes.pods.selectors import parse_selector, selector_text
from simkit.fakes.pods.server import ApiServer
from simkit.fakes.pods.store import Stored
from simkit.ports import Rejected
from simkit.ports.pod_documents import Document

_PROGRESS = {"Pending": 0, "Unknown": 1}


class Owners:
    """It runs an owner's controller whenever the owner or something below it changes."""

    def __init__(self, server: ApiServer) -> None:
        self.server = server
        self.controllers: dict[Kind, Callable[[Stored], None]] = {}
        self._ownerless: dict[Kind, Groups[Stored]] = {}
        self._over_quota: dict[str, dict[str, Stored]] = {}  # By namespace, then by uid.
        server.store.observers.append(self._on_change)

    def wake(self, owner: Stored, delay_s: float = 0) -> None:
        if controller := self.controllers.get(owner.kind):
            self.server.agenda.plan(controller, owner, delay_s)

    def controller_of(self, stored: Stored) -> Stored | None:
        reference = stored.controller
        return self.server.owner(stored, reference) if reference else None

    def children(self, owner: Stored, kind: Kind = POD) -> list[Stored]:
        """Oldest first. It adopts what its selector matches, and lets go of the rest."""
        selects, store = parse_selector(selector_text(owner.spec["selector"])), self.server.store
        if not owner.terminating:
            for child in self._adoptable(owner, kind):
                if selects(child.labels):
                    others = [it for it in child.owners if it["uid"] != owner.uid]
                    adopted = child.changed({"ownerReferences": [*others, _reference(owner)]})
                    self.server.commit(child, adopted)
        children = []
        for child in store.dependents(owner):
            is_own = child.kind is kind and child.namespace == owner.namespace
            if not (is_own and (child.controller or {}).get("uid") == owner.uid):
                continue
            if selects(child.labels):
                children.append(child)
            elif not owner.terminating:
                self.server.drop_owners(child, [owner.uid])
        return children

    def make(self, owner: Stored, kind: Kind, metadata: Document, spec: Document) -> bool:
        """Whether it was made. One that is refused is tried again when a quota may allow it."""
        metadata = metadata | {"namespace": owner.namespace, "ownerReferences": [_reference(owner)]}
        if "name" not in metadata:
            metadata["name"] = self.server.generated_name(metadata["generateName"])
        try:
            self.server.create(kind, {"metadata": metadata, "spec": spec}, by=owner.life)
        except Rejected:
            self._over_quota.setdefault(owner.namespace, {})[owner.uid] = owner
            return False
        return True

    def make_pod(
        self, owner: Stored, metadata: Document | None = None, spec: Document | None = None
    ) -> bool:
        """From the owner's template. Labels, annotations and finalizers add to the template's."""
        template, given = owner.spec["template"], metadata or {}
        own = template["metadata"]
        merged = {key: own.get(key, {}) | given.get(key, {}) for key in ("labels", "annotations")}
        merged["finalizers"] = own.get("finalizers", []) + given.get("finalizers", [])
        metadata = {"generateName": f"{owner.name}-"} | given | merged
        return self.make(owner, POD, metadata, template["spec"] | (spec or {}))

    def report(self, owner: Stored, status: Document) -> None:
        self.server.commit(owner, owner.changed(status=status))

    def conditions(self, owner: Stored, news: Mapping[str, tuple[bool, str]]) -> list[Document]:
        """The owner's conditions, changed to these, each a truth and a reason."""
        found = {it["type"]: it for it in owner.status.get("conditions", ())}
        for name, (is_true, reason) in news.items():
            facts = {"type": name, "status": str(is_true), "reason": reason}
            if not facts.items() <= found.get(name, {}).items():
                found[name] = facts | {"lastTransitionTime": self.server.timestamp()}
        return list(found.values())

    def _adoptable(self, owner: Stored, kind: Kind) -> list[Stored]:
        if kind not in self._ownerless:
            self._ownerless[kind] = self.server.store.grouped(kind, _labels_if_ownerless)
        label = next(iter(owner.spec["selector"].get("matchLabels", {}).items()), ())
        return list(self._ownerless[kind].members((owner.namespace, *label)))

    def _on_change(self, before: Stored | None, after: Stored | None) -> None:
        if after is not None:
            self.wake(after)
        for stored in (before, after):
            # Two levels, since a Deployment waits for the pods of its ReplicaSets.
            if stored and stored.owners and (owner := self.controller_of(stored)):
                self.wake(owner)
                if above := self.controller_of(owner):
                    self.wake(above)
        changed, has_ended = before or after, before and (after is None or after.finished)
        if changed and (changed.kind in (QUOTA, LIMIT_RANGE) or (changed.life.gpus and has_ended)):
            for owner in self._over_quota.pop(changed.namespace, {}).values():
                self.wake(owner)


def is_active(pod: Stored) -> bool:
    return not (pod.finished or pod.terminating)


def is_ready(pod: Stored) -> bool:
    return is_active(pod) and pod.has_condition("Ready")


def cheapest_first(pods: list[Stored]) -> list[Stored]:
    """The order in which to delete them: those that have come least far, and then the newest."""
    newest_first = pods[::-1]
    return sorted(
        newest_first,
        key=lambda pod: ("nodeName" in pod.spec, _PROGRESS.get(pod.phase, 2), is_ready(pod)),
    )


def without_zeros(**counts: int) -> Document:
    return {name: count for name, count in counts.items() if count}


def _reference(owner: Stored) -> Document:
    identity = {"apiVersion": owner.kind.api_version, "kind": owner.kind.name, "name": owner.name}
    return identity | {"uid": owner.uid, "controller": True, "blockOwnerDeletion": True}


def _labels_if_ownerless(stored: Stored) -> Iterator[Hashable]:
    if not (stored.controller or stored.terminating):
        yield (stored.namespace,)
        yield from ((stored.namespace, *label) for label in stored.labels.items())
