"""The pod port's methods without `async`, and the truth for invariants."""

from __future__ import annotations

import builtins
import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from simkit.fakes.indexes import GroupsOf, Members
from simkit.fakes.inventory import Resource, ResourceSource
from simkit.fakes.pods.collector import Collector
from simkit.fakes.pods.faults import ClusterFaults
from simkit.fakes.pods.jobs import Jobs
from simkit.fakes.pods.kinds import LEASE, POD, Kind
from simkit.fakes.pods.nodes import Nodes
from simkit.fakes.pods.owning import Owners
from simkit.fakes.pods.quantities import value_of
from simkit.fakes.pods.quotas import QuotaController
from simkit.fakes.pods.replicas import Deployments, NamedPods
from simkit.fakes.pods.selectors import parse_selector
from simkit.fakes.pods.server import PERMANENT_NAMESPACES, ApiServer, DeleteOptions
from simkit.fakes.pods.store import EventType, Stored
from simkit.fakes.sections import PodsModel
from simkit.faults.backend import Backend, Choose
from simkit.faults.kinds import Fault
from simkit.ports import InvalidRequest, NotFound
from simkit.ports.pod_documents import lease_document, pod_document, read_lease, read_pod
from simkit.ports.pods import (
    CONSISTENT_READS,
    GPU,
    LeaderLease,
    Phase,
    Pod,
    PodCapabilities,
    PodChanges,
    PodEvent,
    PodPage,
)

Selects = Callable[[Stored], bool]
_INSTANT = PodCapabilities(visibility_delay_s=0, late_apply_s=0)


class FakePods(Backend, ResourceSource):
    """A whole cluster, of which the port shows the pods and the Leases."""

    port_name = "pods"

    def __init__(
        self, model: PodsModel, now: Callable[[], float], capabilities: PodCapabilities = _INSTANT
    ) -> None:
        self.capabilities = capabilities
        self.consistent_reads = frozenset() if model.weak_reads else CONSISTENT_READS
        # The pod before and after the latest create, patch or delete that was accepted.
        self.last_write: tuple[Pod | None, Pod] | None = None
        self._model = model
        self._server = ApiServer(model, now)
        self.nodes = Nodes(self._server)
        self._faults = ClusterFaults(self._server, self.nodes)
        self.server_faults = self._faults.possible
        if model.has_controllers:
            Collector(self._server)
            QuotaController(self._server.store, self._server.agenda)
            owners = Owners(self._server)
            Jobs(owners), Deployments(owners), NamedPods(owners)
        self._is_new = True

    @property
    def server(self) -> ApiServer:
        """As of now. Its first objects are made on first use, so an unused fake costs little."""
        if self._is_new:
            self._is_new = False
            for name in PERMANENT_NAMESPACES:
                self._server.namespace(name)
            self.nodes.register()
        self._server.agenda.advance()
        return self._server

    @property
    def version(self) -> int:
        return self.server.store.version

    def begin_at(self, date: datetime) -> None:
        """Set the date at 0 s, for the times in objects."""
        self._server.began = date

    def live(self) -> tuple[Pod, ...]:
        """Every pod that exists, oldest first, whether or not reads show it yet."""
        return tuple(map(pod_of, self.server.store.all(POD)))

    def resources(self) -> Sequence[Resource]:
        price = self._model.usd_per_gpu_hour
        pods = () if self._is_new else self.server.store.all(POD)
        return [
            as_resource(pod_of(it), it.life.gpus * price, it.life.created_s, it.life.created_by)
            for it in pods
        ]

    def grouped(self, groups_of: GroupsOf[Pod]) -> Members[Pod]:
        """A function that gives, from now on, the live pods in a group, in no particular order."""
        groups = self.server.store.grouped(POD, lambda stored: groups_of(pod_of(stored)))

        def members(group: Hashable) -> Collection[Pod]:
            self._server.agenda.advance()
            return _Pods(groups.members(group))

        return members

    def find(self, namespace: str, name: str) -> Pod | None:
        stored = self.server.store.get(POD, namespace, name)
        return pod_of(stored) if stored else None

    def bind(self, namespace: str, name: str, node: str) -> None:
        """What a scheduler does."""
        self.nodes.bind(self.server.existing(POD, namespace, name), node)

    def set_phase(self, namespace: str, name: str, phase: Phase) -> Pod:
        """What a kubelet does. The server lets any phase follow any other."""
        return pod_of(self.nodes.set_phase(self.server.existing(POD, namespace, name), phase))

    def usd_per_hour(self, pod: Pod) -> float:
        return gpus_of(pod) * self._model.usd_per_gpu_hour

    def bill_usd(self) -> float:
        self._server.agenda.advance()
        return self.nodes.gpu_seconds() * self._model.usd_per_gpu_hour / 3600

    # Reads of any kind, as a call sees them now.

    def read(self, kind: Kind, namespace: str, name: str) -> Stored:
        if stored := self.server.store.get_at(kind, namespace, name, self._visible(kind)):
            return stored
        raise NotFound(f"{kind.singular} {name} was not found")

    def snapshot(
        self, kind: Kind, namespace: str, cursor: str | None, version: str | None
    ) -> tuple[Iterator[Stored], int]:
        """A listing from the cursor to its end, and its version. "0" takes any version."""
        store, after = self.server.store, ""
        if cursor is not None:
            version, slash, after = cursor.partition("/")
            if not slash:
                raise InvalidRequest(f"{cursor!r} is not a cursor from a listing")
        is_exact = version is not None and (version != "0" or cursor is not None)
        at = store.known_version(kind, str(version)) if is_exact else self._visible(kind, version)
        return store.listing(kind, namespace, at, after), at

    def events(
        self, kind: Kind, namespace: str, selects: Selects, version: str | None
    ) -> tuple[builtins.list[tuple[EventType, Stored]], int]:
        """The events since a version, or with none every object, and the version to go on from."""
        store, until = self.server.store, self._visible(kind, version)
        if version is None:
            return [
                ("ADDED", it) for it in store.listing(kind, namespace, until) if selects(it)
            ], until
        since = store.known_version(kind, version, may_be_future=True)
        events = store.events(
            kind, lambda it: namespace in ("", it.namespace) and selects(it), since, until
        )
        if self._faults.reorders and any(event[0] == "DELETED" for event in events[1:]):
            self._faults.reorders = False
            events.sort(key=lambda event: event[0] != "DELETED")
        return events, max(since, until)

    def note_write(self, before: Pod | None, after: Stored) -> Pod:
        """Keep a write to a pod for the invariants."""
        self.last_write = (before, pod_of(after))
        return self.last_write[1]

    # The port.

    def create(self, pod: Pod) -> Pod:
        return self.note_write(None, self.server.create(POD, pod_document(pod)))

    def get(self, namespace: str, name: str) -> Pod:
        return pod_of(self.read(POD, namespace, name))

    def list(
        self,
        namespace: str,
        selector: str = "",
        cursor: str | None = None,
        resource_version: str | None = None,
    ) -> PodPage:
        selects, size = _by_labels(selector), self._model.page_size
        pods, version = self.snapshot(POD, namespace, cursor, resource_version)
        rest = [*itertools.islice(filter(selects, pods), size + 1)]
        more = cursor_after(rest[size - 1], version) if len(rest) > size else None
        return PodPage(tuple(map(pod_of, rest[:size])), more, str(version))

    def watch(
        self, namespace: str, selector: str = "", resource_version: str | None = None
    ) -> PodChanges:
        return pod_changes(*self.events(POD, namespace, _by_labels(selector), resource_version))

    def patch(
        self,
        namespace: str,
        name: str,
        *,
        labels: Mapping[str, str | None] | None = None,
        annotations: Mapping[str, str | None] | None = None,
        finalizers: tuple[str, ...] | None = None,
        resource_version: str | None = None,
    ) -> Pod:
        old = self.server.existing(POD, namespace, name)
        metadata = {
            "labels": {**old.labels, **(labels or {})},
            "annotations": {**old.metadata.get("annotations", {}), **(annotations or {})},
            "finalizers": old.finalizers if finalizers is None else [*finalizers],
            "resourceVersion": resource_version,
        }
        sent = old.changed(metadata).document
        return self.note_write(pod_of(old), self._server.update(POD, sent))

    def delete(
        self,
        namespace: str,
        name: str,
        *,
        uid: str | None = None,
        resource_version: str | None = None,
        grace_s: int | None = None,
    ) -> Pod:
        before, options = self.find(namespace, name), DeleteOptions(uid, resource_version, grace_s)
        return self.note_write(before, self._server.delete(POD, namespace, name, options)[0])

    def get_lease(self, namespace: str, name: str) -> LeaderLease:
        return read_lease(self.read(LEASE, namespace, name).document)

    def create_lease(self, lease: LeaderLease) -> LeaderLease:
        sent = lease_document(replace(lease, uid="", resource_version=""))
        return read_lease(self.server.create(LEASE, sent).document)

    def update_lease(self, lease: LeaderLease) -> LeaderLease:
        old = self.server.store.get(LEASE, lease.namespace, lease.name)
        sent = lease_document(lease, old.document if old else None)
        return read_lease(self._server.update(LEASE, sent).document)

    def delete_lease(
        self,
        namespace: str,
        name: str,
        *,
        uid: str | None = None,
        resource_version: str | None = None,
    ) -> None:
        self.server.delete(LEASE, namespace, name, DeleteOptions(uid, resource_version))

    def apply_server_fault(
        self, fault: Fault, choose: Choose, target: str | None
    ) -> tuple[str, object] | None:
        self.server.agenda.advance()
        return self._faults.apply(fault, choose, target)

    def _visible(self, kind: Kind, named_version: str | None = None) -> int:
        """Only a read that names a version may be answered from a cache."""
        server = self.server
        if self._lag_s and (named_version is not None or self._model.weak_reads):
            return server.store.version_at(kind, server.agenda.now_s - self._lag_s)
        return server.store.version


class _Pods(Collection[Pod]):
    """Stored pods as the port shows them. Counting them converts none."""

    def __init__(self, stored: Collection[Stored]) -> None:
        self._stored = stored

    def __len__(self) -> int:
        return len(self._stored)

    def __iter__(self) -> Iterator[Pod]:
        return map(pod_of, self._stored)

    def __contains__(self, pod: object) -> bool:
        return any(pod == each for each in self)


def pod_of(stored: Stored) -> Pod:
    pod: Pod | None = stored.value
    if pod is None:
        life, containers = stored.life, stored.spec["containers"]
        known = life.port_spec[1] if life.port_spec and life.port_spec[0] is containers else None
        pod = stored.value = read_pod(stored.document, known)
        life.port_spec = containers, pod.spec
    return pod


def pod_changes(events: list[tuple[EventType, Stored]], version: int) -> PodChanges:
    return PodChanges(tuple(PodEvent(kind, pod_of(pod)) for kind, pod in events), str(version))


def gpus_of(pod: Pod) -> int:
    return int(value_of(pod.spec.limits.get(GPU, "0")))


def as_resource(pod: Pod, price: float, at_s: float, by: str | None) -> Resource:
    return Resource(
        "pod",
        f"{pod.namespace}/{pod.name}",
        pod.name,
        0.0 if pod.finished else price,
        at_s,
        by,
        scope=pod.namespace,
        is_terminating=pod.terminating,
        settings={"spec": pod.spec, "labels": pod.labels, "annotations": pod.annotations},
        value=pod,
    )


def cursor_after(stored: Stored, version: int) -> str:
    return f"{version}/{stored.path}"


def _by_labels(selector: str) -> Selects:
    selects = parse_selector(selector)
    return lambda stored: selects(stored.labels)
