"""The API server's writes, which are the same for every kind: create, update and delete."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from simkit.fakes.pods.admission import admitted
from simkit.fakes.pods.agenda import Agenda
from simkit.fakes.pods.kinds import (
    BUILT_IN,
    DEFINITION,
    DEPLOYMENT,
    JOB,
    LEASE,
    NAMESPACE,
    NODE,
    POD,
    WITH_PODS,
    Kind,
    kinds_defined_by,
)
from simkit.fakes.pods.placement import refuse_rules_between_pods
from simkit.fakes.pods.pod_specs import requests_of
from simkit.fakes.pods.quotas import check_quotas
from simkit.fakes.pods.rules import require
from simkit.fakes.pods.store import Life, Store, Stored
from simkit.fakes.sections import PodsModel
from simkit.faults.backend import current_caller
from simkit.kernel.wallclock import START
from simkit.ports import NotFound, QuotaExceeded, Rejected, Unavailable
from simkit.ports.pod_documents import Document
from simkit.ports.pods import GPU, NameTaken, VersionConflict, is_dns_label

ORPHAN, FOREGROUND = "orphan", "foregroundDeletion"
DEFINITION_CLEANUP = "customresourcecleanup.apiextensions.k8s.io"
POLICIES = {"Orphan": [ORPHAN], "Foreground": [FOREGROUND], "Background": []}
PERMANENT_NAMESPACES = ("default", "kube-system")
_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_LONGEST_STEM = 58


@dataclass(frozen=True)
class WriteOptions:
    is_status: bool = False  # Through the status subresource.
    is_dry_run: bool = False
    is_strict: bool = False
    # Gets the old document and the new one, and gives the new `managedFields`.
    managers: Callable[[Document | None, Document], list[Document]] | None = None


@dataclass(frozen=True)
class DeleteOptions:
    uid: str | None = None
    resource_version: str | None = None
    grace_s: int | None = None
    policy: str | None = None  # One of `POLICIES`.
    is_dry_run: bool = False


_PLAIN_WRITE, _PLAIN_DELETE = WriteOptions(), DeleteOptions()


class ApiServer:
    def __init__(self, model: PodsModel, now: Callable[[], float]) -> None:
        self.model = model
        self.store = Store(model.history_limit)
        self.agenda = Agenda(self.store, now)
        self.kinds = dict(BUILT_IN)
        self.began: datetime = START  # The date at 0 s.
        self.cut_off_until_s: dict[str, float] = {}  # By the holder of a Lease.
        self._gpus_asked: Counter[str] = Counter()  # By namespace, of the pods not yet finished.
        self._removed_namespaces: set[str] = set()
        self._suffixes = random.Random(0)
        self.store.observers.append(self._on_change)

    def timestamp(self, at_s: float | None = None) -> str:
        moment = self.began + timedelta(seconds=self.agenda.now_s if at_s is None else at_s)
        return moment.isoformat()[:19] + "Z"

    def age_s(self, timestamp: str) -> float:
        return self.agenda.now_s - (datetime.fromisoformat(timestamp) - self.began).total_seconds()

    def generated_name(self, stem: str) -> str:
        return stem[:_LONGEST_STEM] + "".join(self._suffixes.choices(_SUFFIX_LETTERS, k=5))

    def find(self, kind: Kind, namespace: str, name: str) -> Stored | None:
        self.agenda.advance()
        return self.store.get(kind, namespace, name)

    def existing(
        self,
        kind: Kind,
        namespace: str,
        name: str,
        uid: str | None = None,
        version: str | None = None,
    ) -> Stored:
        if (stored := self.find(kind, namespace, name)) is None:
            raise NotFound(f"{kind.singular} {name} was not found")
        latest = stored.metadata["resourceVersion"]
        if uid not in (None, stored.uid) or version not in (None, latest):
            raise VersionConflict(f"{kind.singular} {name} has been modified")
        return stored

    def namespace(self, name: str) -> Stored:
        """Any valid one exists from its first use until it is deleted."""
        if found := self.find(NAMESPACE, "", name):
            return found
        if not is_dns_label(name) or name in self._removed_namespaces:
            raise NotFound(f"namespace {name!r} was not found")
        return self.create(NAMESPACE, {"metadata": {"name": name}})

    def owner(self, dependent: Stored, reference: Document) -> Stored | None:
        kind = self.kind_of(reference)
        namespace = dependent.namespace if kind and kind.is_namespaced else ""
        found = kind and self.store.get(kind, namespace, reference["name"])
        return found if found and found.uid == reference["uid"] else None

    def kind_of(self, reference: Document) -> Kind | None:
        wanted = reference["apiVersion"], reference["kind"]
        return next((it for it in self.kinds.values() if (it.api_version, it.name) == wanted), None)

    def create(
        self,
        kind: Kind,
        sent: Document,
        options: WriteOptions = _PLAIN_WRITE,
        by: Life | None = None,
    ) -> Stored:
        """What a controller makes counts as made by whoever made its owner, whose life is `by`."""
        self.agenda.advance()
        name, namespace = sent["metadata"].get("name"), sent["metadata"].get("namespace", "")
        if kind.is_namespaced and self.namespace(namespace).terminating:
            raise Rejected(f"unable to create content in namespace {namespace}: it is terminating")
        if kind.custom and self.existing(DEFINITION, "", kind.resource).terminating:
            raise Rejected("create not allowed while custom resource definition is terminating")
        own: Document = {"uid": f"uid-{self.store.version}", "creationTimestamp": self.timestamp()}
        own |= {"generation": 1} if kind.has_generation else {}
        if kind.has_status and kind is not NODE:
            sent = {key: value for key, value in sent.items() if key != "status"}
        life = Life(self.agenda.now_s, by.created_by if by else current_caller.get())
        new = Stored(kind, admitted(kind, sent, own, None, options.is_strict), life)
        life.requests = requests_of(new.spec) if kind is POD else {}
        self._check_is_modelled(new)
        check_quotas(self.store, new)
        if self._gpus_asked[namespace] + life.gpus > self.model.gpu_quota:
            raise QuotaExceeded(f"exceeded quota: requests.{GPU} is {self.model.gpu_quota}")
        # After the quota, so a repeated create may hear that it is full, and not of the first one.
        if self.store.get(kind, namespace, new.name):
            raise NameTaken(f"{kind.singular} {name} already exists")
        if options.managers:
            new = new.changed({"managedFields": options.managers(None, new.document)})
        return new if options.is_dry_run else self.store.put(new, self.agenda.now_s)

    def update(self, kind: Kind, sent: Document, options: WriteOptions = _PLAIN_WRITE) -> Stored:
        metadata = sent["metadata"]
        place = kind, metadata.get("namespace", ""), metadata["name"]
        uid, version = metadata.get("uid") or None, metadata.get("resourceVersion") or None
        is_absent = self.find(*place) is None
        if kind is LEASE and isinstance(spec := sent.get("spec"), dict):
            until_s = self.cut_off_until_s.get(str(spec.get("holderIdentity")), 0)
            if self.agenda.now_s < until_s:
                raise Unavailable("the renewal did not reach the server")
        if is_absent and kind.put_may_create and not options.is_status:
            if uid:
                raise VersionConflict(f"{kind.singular} {metadata['name']} has been deleted")
            return self.create(kind, sent, options)
        old = self.existing(*place, uid, version)
        needs_version = kind.custom or kind in (LEASE, DEFINITION)
        require(
            version or not needs_version, "metadata.resourceVersion", "must be given for an update"
        )
        if kind.has_status:
            rest, source = (old.document, sent) if options.is_status else (sent, old.document)
            sent = {key: value for key, value in rest.items() if key != "status"}
            sent |= {"status": source["status"]} if "status" in source else {}
        document = admitted(kind, sent, old.metadata, old.document, options.is_strict)
        new = Stored(kind, document | {"apiVersion": old.document["apiVersion"]}, old.life)
        self._check_is_modelled(new)
        is_allowed = not old.terminating or set(new.finalizers) <= set(old.finalizers)
        require(is_allowed, "metadata.finalizers", "none may be added during deletion")
        if kind.has_generation and _desired(kind, new) != _desired(kind, old):
            new = new.changed({"generation": old.metadata["generation"] + 1})
        if options.managers:
            new = new.changed({"managedFields": options.managers(old.document, new.document)})
        return new if options.is_dry_run else self.commit(old, new)

    def commit(self, old: Stored, new: Stored) -> Stored:
        """An update with no checks, as the cluster's own parts make them."""
        if old.has_stopped and not _is_held(new):
            # The server removes the object without storing the update.
            self.store.put(old, self.agenda.now_s, removed=True)
            return new
        return old if new.document == old.document else self.store.put(new, self.agenda.now_s)

    def delete(
        self, kind: Kind, namespace: str, name: str, options: DeleteOptions = _PLAIN_DELETE
    ) -> tuple[Stored, bool]:
        """The object, and whether it is gone already."""
        old = self.existing(kind, namespace, name, options.uid, options.resource_version)
        if kind is NAMESPACE and name in PERMANENT_NAMESPACES:
            raise Rejected("this namespace may not be deleted")
        if (grace_s := self._grace_s(old, options.grace_s)) is None:
            return old, False
        new = old.changed({"finalizers": _finalizers_for(old, options.policy)})
        is_graceful = kind is POD and not old.has_stopped
        if is_graceful or _is_held(new):
            new = self._marked(new, grace_s, options.is_dry_run)
        is_gone = grace_s == 0 and not _is_held(new)
        if options.is_dry_run:
            return new, is_gone
        if is_graceful or not is_gone:
            old = self.commit(old, new)
        return self.store.put(old, self.agenda.now_s, removed=True) if is_gone else old, is_gone

    def remove(self, stored: Stored, grace_s: int | None = None, policy: str | None = None) -> None:
        """A delete by one of the cluster's own parts."""
        options = DeleteOptions(grace_s=grace_s, policy=policy)
        self.delete(stored.kind, stored.namespace, stored.name, options)

    def drop_finalizer(self, stored: Stored, name: str) -> Stored:
        rest = [it for it in stored.finalizers if it != name]
        return self.commit(stored, stored.changed({"finalizers": rest}))

    def drop_owners(self, stored: Stored, uids: list[str]) -> None:
        rest = [owner for owner in stored.owners if owner["uid"] not in uids]
        self.commit(stored, stored.changed({"ownerReferences": rest}))

    def _check_is_modelled(self, new: Stored) -> None:
        if self.model.has_nodes and self.model.nodes > 1 and new.kind in WITH_PODS:
            refuse_rules_between_pods(new.spec if new.kind is POD else new.spec["template"]["spec"])

    def _grace_s(self, old: Stored, asked_s: int | None) -> int | None:
        """None if nothing changes: a later delete of a pod can only shorten its grace period."""
        if old.kind is not POD or old.has_stopped:
            return 0
        if asked_s is None and not old.terminating:
            asked_s = old.spec["terminationGracePeriodSeconds"]
        # The server reads a negative grace period as one second.
        asked_s = 1 if asked_s is not None and asked_s < 0 else asked_s
        if not old.terminating:
            return asked_s if old.spec.get("nodeName") and not old.finished else 0
        is_shorter = asked_s is not None and asked_s < old.metadata["deletionGracePeriodSeconds"]
        return asked_s if is_shorter else None

    def _marked(self, stored: Stored, grace_s: int, is_dry_run: bool) -> Stored:
        if stored.has_stopped:
            return stored
        now_s, metadata = self.agenda.now_s, stored.metadata
        earlier_s = metadata.get("deletionGracePeriodSeconds")
        began_s = now_s if earlier_s is None else stored.life.deadline_s - earlier_s
        deadline_s = max(now_s, began_s + min(grace_s, 2**31))
        if not is_dry_run:
            stored.life.deadline_s = deadline_s
        marks: Document = {"deletionTimestamp": self.timestamp(deadline_s)}
        if stored.kind.has_generation and not stored.terminating:
            marks["generation"] = metadata["generation"] + 1
        parts = {"status": {"phase": "Terminating"}} if stored.kind is NAMESPACE else {}
        return stored.changed(marks | {"deletionGracePeriodSeconds": grace_s}, **parts)

    def _on_change(self, before: Stored | None, after: Stored | None) -> None:
        for stored, sign in ((before, -1), (after, +1)):
            if stored is None:
                continue
            if stored.life.gpus and not stored.finished:
                self._gpus_asked[stored.namespace] += sign * stored.life.gpus
            elif stored.kind is NAMESPACE and after is None:
                self._removed_namespaces.add(stored.name)
            elif stored.kind is DEFINITION:
                self.kinds = {k: it for k, it in self.kinds.items() if it.resource != stored.name}
                for kind in kinds_defined_by(stored.document) if sign > 0 else ():
                    self.kinds[kind.api_version, kind.plural] = kind


def _is_held(stored: Stored) -> bool:
    return bool(stored.finalizers or (stored.kind is NAMESPACE and stored.spec))


def _desired(kind: Kind, stored: Stored) -> object:
    """What makes a new generation when it changes."""
    others = ("metadata", "status") if kind.has_status else ("metadata",)
    notes = stored.metadata.get("annotations") if kind is DEPLOYMENT else None
    return notes, {key: value for key, value in stored.document.items() if key not in others}


def _finalizers_for(stored: Stored, policy: str | None) -> list[str]:
    """A propagation policy becomes a finalizer, which the garbage collector then acts on."""
    old = stored.finalizers
    if stored.kind is DEFINITION and not stored.terminating:
        return [*old, DEFINITION_CLEANUP]
    if policy is None:
        # For the sake of old clients, a Job's pods outlive it unless the delete says otherwise.
        policy = "Orphan" if stored.kind is JOB and FOREGROUND not in old else None
    if policy is None:
        return old
    new = [name for name in old if name not in (ORPHAN, FOREGROUND)] + POLICIES[policy]
    return old if set(new) == set(old) else new
