"""The controllers that keep pods running: of Deployments, ReplicaSets, StatefulSets, DaemonSets."""

import contextlib
import json
import zlib

from simkit.fakes.pods.kinds import (
    DAEMON_SET,
    DEPLOYMENT,
    NODE,
    REPLICA_SET,
    STATEFUL_SET,
    VOLUME_CLAIM,
)
from simkit.fakes.pods.owning import Owners, cheapest_first, is_active, is_ready, without_zeros
from simkit.fakes.pods.placement import daemon_tolerations, suitable
from simkit.fakes.pods.store import Stored
from simkit.fakes.pods.workload_specs import share_of
from simkit.files.numbers import whole_number
from simkit.ports import Rejected
from simkit.ports.pod_documents import Document

_TEMPLATE_HASH = "pod-template-hash"
_REVISION_HASH = "controller-revision-hash"
_REVISION = "deployment.kubernetes.io/revision"


class Deployments:
    def __init__(self, owners: Owners) -> None:
        self._owners = owners
        self._server = owners.server
        owners.controllers |= {DEPLOYMENT: self._sync, REPLICA_SET: self._sync_replica_set}

    def _sync_replica_set(self, replica_set: Stored) -> None:
        pods = list(filter(is_active, self._owners.children(replica_set)))
        missing = 0 if replica_set.terminating else _size(replica_set) - len(pods)
        for pod in cheapest_first(pods)[: max(0, -missing)]:
            self._server.remove(pod)
        all(self._owners.make_pod(replica_set) for _ in range(missing))
        pods = list(filter(is_active, self._owners.children(replica_set)))
        ready = sum(map(is_ready, pods))
        status = without_zeros(
            fullyLabeledReplicas=len(pods), readyReplicas=ready, availableReplicas=ready
        )
        self._owners.report(replica_set, status | _observed(replica_set, replicas=len(pods)))

    def _sync(self, deployment: Stored) -> None:
        """Each pass takes one step. The change that it makes brings about the next pass."""
        sets, digest = self._owners.children(deployment, REPLICA_SET), _digest(deployment)
        new = next((it for it in sets if it.labels.get(_TEMPLATE_HASH) == digest), None)
        old = sorted((it for it in sets if it is not new), key=_revision_of)
        version = self._server.store.version
        if deployment.terminating:
            pass
        elif deployment.spec.get("paused"):
            if len(running := [it for it in sets if _size(it)] or sets[-1:]) == 1:
                self._resize(running[0], _size(deployment))
        else:
            self._roll(deployment, new, old)
        if version == self._server.store.version:
            self._report(deployment, new, sets)

    def _roll(self, deployment: Stored, new: Stored | None, old: list[Stored]) -> None:
        wanted, (surge, unavailable) = _size(deployment), _margins(deployment)
        if deployment.spec["strategy"]["type"] == "Recreate":
            for replica_set in old:
                self._resize(replica_set, 0)
            if any(not pod.finished for it in old for pod in self._owners.children(it)):
                return
        current, others = _size(new) if new else 0, sum(map(_size, old))
        size = min(wanted, max(current, wanted + surge - others))
        revision = max(map(_revision_of, old), default=0) + 1
        if new is None:
            self._make_replica_set(deployment, size, revision)
        elif _revision_of(new) < revision:
            self._server.commit(new, _with_revision(new, revision))
        elif size != current:
            self._resize(new, size)
        elif others:
            self._shrink(old, wanted - unavailable - _ready_in(new))
        else:
            for spent in old[: max(0, len(old) - deployment.spec["revisionHistoryLimit"])]:
                self._server.remove(spent)

    def _shrink(self, old: list[Stored], needed: int) -> None:
        """Down to `needed` pods in all, and those that are not ready go first."""
        spare = max(0, sum(map(_size, old)) - max(0, needed))
        sizes = [_size(replica_set) for replica_set in old]
        for floors in ([_ready_in(it) for it in old], [0] * len(old)):
            for place, floor in enumerate(floors):
                fewer = min(spare, sizes[place] - floor)
                sizes[place], spare = sizes[place] - fewer, spare - fewer
        for replica_set, size in zip(old, sizes, strict=True):
            self._resize(replica_set, size)

    def _resize(self, replica_set: Stored, size: int) -> None:
        if size != _size(replica_set):
            generation = {"generation": replica_set.metadata["generation"] + 1}
            resized = replica_set.changed(generation, spec=replica_set.spec | {"replicas": size})
            self._server.commit(replica_set, resized)

    def _make_replica_set(self, deployment: Stored, size: int, revision: int) -> None:
        template, selector = deployment.spec["template"], deployment.spec["selector"]
        own = {_TEMPLATE_HASH: _digest(deployment)}
        labels = template["metadata"].get("labels", {}) | own
        spec = {
            "replicas": size,
            "selector": selector | {"matchLabels": selector.get("matchLabels", {}) | own},
            "template": template | {"metadata": template["metadata"] | {"labels": labels}},
        }
        name = f"{deployment.name[:240]}-{own[_TEMPLATE_HASH]}"
        metadata = {"name": name, "labels": labels, "annotations": {_REVISION: str(revision)}}
        self._owners.make(deployment, REPLICA_SET, metadata, spec)

    def _report(self, deployment: Stored, new: Stored | None, sets: list[Stored]) -> None:
        wanted, ready = _size(deployment), sum(map(_ready_in, sets))
        pods = sum(it.status["replicas"] for it in sets)
        updated = new.status["replicas"] if new else 0
        is_available = ready >= wanted - _margins(deployment)[1]
        reason = "MinimumReplicasAvailable" if is_available else "MinimumReplicasUnavailable"
        is_done = wanted == pods == updated == ready
        progress = "NewReplicaSetAvailable" if is_done else "ReplicaSetUpdated"
        news = {"Available": (is_available, reason), "Progressing": (True, progress)}
        status = without_zeros(
            replicas=pods,
            updatedReplicas=updated,
            readyReplicas=ready,
            availableReplicas=ready,
            unavailableReplicas=sum(map(_size, sets)) - ready,
        )
        status |= _observed(deployment) | {"conditions": self._owners.conditions(deployment, news)}
        noted = _with_revision(deployment, _revision_of(new)) if new else deployment
        self._server.commit(deployment, noted.changed(status=status))


class NamedPods:
    """A StatefulSet has a pod for each number, and a DaemonSet one for each node."""

    def __init__(self, owners: Owners) -> None:
        self._owners = owners
        self._server = owners.server
        owners.controllers |= {STATEFUL_SET: self._sync_numbers, DAEMON_SET: self._sync_nodes}
        self._server.store.observers.append(self._on_change)

    def _on_change(self, before: Stored | None, after: Stored | None) -> None:
        if (stored := after or before) and stored.kind is NODE:
            for daemon_set in self._server.store.all(DAEMON_SET):
                self._owners.wake(daemon_set)

    def _sync_numbers(self, owner: Stored) -> None:
        names = (f"{owner.name}-{number}" for number in range(_size(owner)))
        wanted = {name: self._identity(owner, name) for name in names}
        is_ordered = owner.spec["podManagementPolicy"] == "OrderedReady"
        count, ready, updated = self._keep(owner, wanted, is_ordered)
        status = without_zeros(readyReplicas=ready, updatedReplicas=updated)
        status |= _observed(owner, replicas=count, availableReplicas=ready)
        self._owners.report(owner, status)

    def _identity(self, owner: Stored, name: str) -> Document:
        """The part of a pod's spec that is its own. Its claims are made, and outlive it."""
        volumes = list(owner.spec["template"]["spec"].get("volumes", ()))
        for template in owner.spec.get("volumeClaimTemplates", ()):
            volume = template["metadata"]["name"]
            metadata = {"name": f"{volume}-{name}", "namespace": owner.namespace}
            with contextlib.suppress(Rejected):
                self._server.create(VOLUME_CLAIM, template | {"metadata": metadata}, by=owner.life)
            volumes.append(
                {"name": volume, "persistentVolumeClaim": {"claimName": metadata["name"]}}
            )
        return {
            "hostname": name,
            "subdomain": owner.spec["serviceName"] or None,
            "volumes": volumes,
        }

    def _sync_nodes(self, owner: Stored) -> None:
        spec = owner.spec["template"]["spec"]
        own: Document = {"tolerations": daemon_tolerations(spec)}
        taken = {pod.spec.get("nodeName", "") for pod in self._owners.children(owner)}
        nodes = suitable(self._server.store.all(NODE), spec | own, staying_on=taken)
        wanted = {f"{owner.name}-{node.name}": own | {"nodeName": node.name} for node in nodes}
        count, ready, updated = self._keep(owner, wanted, is_ordered=False)
        status = without_zeros(numberAvailable=ready, updatedNumberScheduled=updated)
        status |= {"desiredNumberScheduled": len(wanted), "currentNumberScheduled": count}
        self._owners.report(
            owner, status | _observed(owner, numberReady=ready, numberMisscheduled=0)
        )

    def _keep(
        self, owner: Stored, wanted: dict[str, Document], is_ordered: bool
    ) -> tuple[int, int, int]:
        """How many pods it has, how many are ready, and how many are of its latest template."""
        pods, digest = {pod.name: pod for pod in self._owners.children(owner)}, _digest(owner)
        outdated = [pod for pod in pods.values() if pod.labels.get(_REVISION_HASH) != digest]
        ready = sum(map(is_ready, pods.values()))
        if not owner.terminating:
            for name, spec in wanted.items():
                if name not in pods:
                    metadata = {"name": name, "labels": {_REVISION_HASH: digest}}
                    self._owners.make_pod(owner, metadata, spec)
                if is_ordered and not (name in pods and is_ready(pods[name])):
                    break
            doomed = [pod for pod in pods.values() if pod.finished or pod.name not in wanted]
            if ready == len(wanted) and owner.spec["updateStrategy"]["type"] != "OnDelete":
                doomed = doomed or outdated[-1:]
            for pod in doomed:
                self._server.remove(pod)
        return len(pods), ready, len(pods) - len(outdated)


def _size(stored: Stored) -> int:
    return int(stored.spec["replicas"])


def _ready_in(replica_set: Stored) -> int:
    return max(0, min(int(replica_set.status.get("readyReplicas", 0)), _size(replica_set)))


def _margins(deployment: Stored) -> tuple[int, int]:
    """By how many pods a rollout may be above, and below, the wanted number."""
    limits, wanted = deployment.spec["strategy"].get("rollingUpdate"), _size(deployment)
    if limits is None:
        return 0, 0
    surge = share_of(wanted, limits["maxSurge"], rounds_up=True)
    return surge, share_of(wanted, limits["maxUnavailable"], rounds_up=False) or int(not surge)


def _digest(owner: Stored) -> str:
    return f"{zlib.crc32(json.dumps(owner.spec['template'], sort_keys=True).encode()):08x}"


def _revision_of(replica_set: Stored) -> int:
    text = replica_set.metadata.get("annotations", {}).get(_REVISION, "")
    return whole_number(text, max_digits=99) or 0


def _with_revision(stored: Stored, revision: int) -> Stored:
    notes = stored.metadata.get("annotations", {}) | {_REVISION: str(revision)}
    return stored.changed({"annotations": notes})


def _observed(owner: Stored, **counts: int) -> Document:
    return {"observedGeneration": owner.metadata["generation"], **counts}
