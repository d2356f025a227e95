"""Nodes, the scheduler and the kubelets: what happens to a pod when nobody calls the API."""

import itertools
import math
from collections import OrderedDict, defaultdict
from fractions import Fraction

from simkit.fakes.pods.agenda import Action, Turn
from simkit.fakes.pods.kinds import NAMESPACE, NODE, POD
from simkit.fakes.pods.placement import suitable, tolerated_s
from simkit.fakes.pods.pod_specs import PLACEMENT
from simkit.fakes.pods.quantities import value_of
from simkit.fakes.pods.server import ApiServer
from simkit.fakes.pods.store import Stored
from simkit.ports.pod_documents import Document
from simkit.ports.pods import GPU, VersionConflict

RELEASE = "v1.34.3"  # The one that the fake is compared with.
# Without it, a controller that names a tainted node would replace its pod without end.
_SHORTEST_STAY_S = 1
_CONTAINER_STATES: dict[str, Document] = {
    "Pending": {"waiting": {"reason": "ContainerCreating"}},
    "Succeeded": {"terminated": {"exitCode": 0, "reason": "Completed"}},
    "Failed": {"terminated": {"exitCode": 1, "reason": "Error"}},
}
_UNKNOWN_INFO = "bootID containerRuntimeVersion kernelVersion kubeProxyVersion machineID osImage"


class Nodes:
    def __init__(self, server: ApiServer) -> None:
        self.boots_to_fail = 0
        self._server = server
        self._model = server.model
        self._order = itertools.count()
        # Pods that ask the same of a node share a queue. By uid: when it joined, and the pod.
        self._queues: dict[str, OrderedDict[str, tuple[int, Stored]]] = {}
        self._placed: dict[str, tuple[float, int]] = {}  # Since when, and on how many GPUs.
        # By node and resource.
        self._taken: defaultdict[tuple[str, str], Fraction] = defaultdict(Fraction)
        self._tainted_since_s: dict[str, float] = {}  # By the uid of a pod that is to be evicted.
        self._billed_gpu_s = 0
        server.store.observers.append(self._on_change)

    def register(self) -> None:
        """The model's GPUs are shared out evenly."""
        count = self._model.nodes if self._model.has_nodes else 0
        for index in range(count):
            gpus = len(range(index, self._model.gpus, count))
            self._server.create(NODE, _node(f"node-{index + 1}", gpus))

    def gpu_seconds(self) -> int:
        """A pod holds its GPUs from its binding to its end, and a started second is a whole one."""
        return self._billed_gpu_s + sum(self._used(*held) for held in self._placed.values())

    def bind(self, pod: Stored, node: str) -> None:
        if pod.terminating or pod.spec.get("nodeName"):
            raise VersionConflict(f"pod {pod.name} has a node already, or is being deleted")
        self._report(pod, pod.changed(spec=pod.spec | {"nodeName": node}), pod.phase)

    def set_phase(self, pod: Stored, phase: str) -> Stored:
        return pod if phase == pod.phase else self._report(pod, pod, phase)

    def status_in(self, pod: Stored, phase: str) -> Document:
        """What the scheduler and a kubelet report of a pod in that phase."""
        status: Document = {**pod.status, "phase": phase}
        if not pod.spec.get("nodeName"):
            return status
        own, is_ready = {"PodScheduled": "True"}, phase == "Running"
        if self._model.has_nodes:
            own |= dict.fromkeys(("ContainersReady", "Ready"), str(is_ready))
            state = _CONTAINER_STATES.get(phase, {"running": {}})
            status.setdefault("startTime", self._server.timestamp())
            status["containerStatuses"] = [
                {"name": container["name"], "image": container["image"], "imageID": ""}
                | {"ready": is_ready, "restartCount": 0, "state": state}
                for container in pod.spec["containers"]
            ]
        others = [it for it in status.get("conditions", ()) if it["type"] not in own]
        status["conditions"] = others + [{"type": k, "status": v} for k, v in own.items()]
        return status

    def silence(self, pod: Stored) -> None:
        self._after(self._model.silence_s, self.set_phase(pod, "Unknown"), self._be_heard)

    def _on_change(self, before: Stored | None, after: Stored | None) -> None:
        stored = after or before
        assert stored is not None
        if stored.kind is POD:
            self._account(stored, is_gone=after is None)
            if self._model.has_nodes:
                self._follow(before, after)
        elif stored.kind is NODE and self._model.has_nodes:
            self._serve_queues()
            is_news = after is None or after.spec != (before.spec if before else {})
            for pod in self._server.store.all(POD) if is_news else ():
                if pod.spec.get("nodeName") != stored.name:
                    continue
                if after is None:
                    self._after(0, pod, self._stop)
                else:
                    self._plan_eviction(pod)

    def _account(self, pod: Stored, is_gone: bool) -> None:
        node = pod.spec.get("nodeName", "")
        holds = node and not (is_gone or pod.finished or pod.has_stopped)
        if holds and pod.uid not in self._placed:
            self._placed[pod.uid] = (self._server.agenda.now_s, pod.life.gpus)
            self._take(node, pod, +1)
        elif not holds and (held := self._placed.pop(pod.uid, None)):
            self._billed_gpu_s += self._used(*held)
            self._take(node, pod, -1)
            self._serve_queues()

    def _take(self, node: str, pod: Stored, sign: int) -> None:
        for name, amount in pod.life.requests.items():
            self._taken[node, name] += sign * amount

    def _follow(self, before: Stored | None, pod: Stored | None) -> None:
        old_spec = before.spec if before else {}
        if before and self._queues and not (pod and _is_waiting(pod) and pod.spec == old_spec):
            self._leave_queue(before)
        if pod is None:
            return
        if pod.spec.get("nodeName") and pod.spec != old_spec:
            self._plan_eviction(pod, _SHORTEST_STAY_S)
        if _is_waiting(pod) and pod.spec != old_spec:
            self._after(self._model.schedule_s, pod, self._schedule)
        if pod.spec.get("nodeName") and not old_spec.get("nodeName"):
            self._after(self._model.boot_s, pod, self._boot)
            if "activeDeadlineSeconds" in pod.spec:
                self._after(pod.spec["activeDeadlineSeconds"], pod, self._expire)
        grace_s = pod.metadata.get("deletionGracePeriodSeconds")
        if grace_s and before and grace_s != before.metadata.get("deletionGracePeriodSeconds"):
            self._after(min(grace_s, self._model.shutdown_s), pod, self._stop)

    def _after(self, delay_s: float, pod: Stored, action: Action) -> None:
        if self._model.has_nodes:
            self._server.agenda.plan(action, pod, delay_s, Turn.NODE)

    def _report(self, old: Stored, pod: Stored, phase: str) -> Stored:
        return self._server.commit(old, pod.changed(status=self.status_in(pod, phase)))

    def _schedule(self, pod: Stored) -> None:
        if not _is_waiting(pod):
            return
        if node := self._room_for(pod):
            self.bind(pod, node)
            return
        queue = self._queues.setdefault(_needs(pod), OrderedDict())
        queue.setdefault(pod.uid, (next(self._order), pod))
        why = {"reason": "Unschedulable", "message": "no node is available with room for the pod"}
        conditions = [{"type": "PodScheduled", "status": "False", **why}]
        self._server.commit(pod, pod.changed(status=pod.status | {"conditions": conditions}))

    def _room_for(self, pod: Stored) -> str | None:
        """As with labels, a resource that no node lists is ignored. GPUs never are."""
        nodes = self._server.store.all(NODE)
        asked = {
            name: amount
            for name, amount in pod.life.requests.items()
            if amount and (name == GPU or any(name in _allocatable(it) for it in nodes))
        }
        for node in suitable(nodes, pod.spec):
            if not node.spec.get("unschedulable") and all(
                self._taken[node.name, name] + amount <= value_of(_allocatable(node).get(name, "0"))
                for name, amount in asked.items()
            ):
                return node.name
        return None

    def _serve_queues(self) -> None:
        if self._queues:
            # Any object that stays will do to hang this on.
            anchor = self._server.store.get(NAMESPACE, "", "default")
            assert anchor is not None
            self._server.agenda.plan(self._place_waiting, anchor, turn=Turn.QUEUE)

    def _place_waiting(self, anchor: Stored) -> None:
        """The oldest pod that fits goes first."""
        while True:
            heads = sorted(next(iter(queue.values())) for queue in self._queues.values())
            fitting = ((pod, node) for _, pod in heads if (node := self._room_for(pod)))
            if (found := next(fitting, None)) is None:
                return
            self.bind(self._server.existing(POD, found[0].namespace, found[0].name), found[1])

    def _leave_queue(self, pod: Stored) -> None:
        if queue := self._queues.get(needs := _needs(pod)):
            queue.pop(pod.uid, None)
            if not queue:
                del self._queues[needs]

    def _boot(self, pod: Stored) -> None:
        if pod.phase == "Pending" and not pod.terminating:
            fails = self.boots_to_fail > 0
            self.boots_to_fail -= fails
            self.set_phase(pod, "Failed" if fails else "Running")
            if not fails and (pod.controller or {}).get("kind") == "Job":
                self._after(self._model.job_s, pod, self._succeed)

    def _succeed(self, pod: Stored) -> None:
        if not (pod.finished or pod.terminating):
            self.set_phase(pod, "Succeeded")

    def _expire(self, pod: Stored) -> None:
        if not pod.finished:
            self.set_phase(pod, "Failed")

    def _be_heard(self, pod: Stored) -> None:
        if pod.phase == "Unknown":
            self.set_phase(pod, "Running")

    def _left_s(self, pod: Stored) -> float:
        """Until its eviction. The count starts anew once no taint threatens it."""
        node = self._server.store.get(NODE, "", pod.spec["nodeName"])
        if node is None or (stay_s := tolerated_s(node, pod.spec)) == math.inf:
            self._tainted_since_s.pop(pod.uid, None)
            return math.inf
        now_s = self._server.agenda.now_s
        return self._tainted_since_s.setdefault(pod.uid, now_s) + stay_s - now_s

    def _plan_eviction(self, pod: Stored, least_s: float = 0) -> None:
        if (left_s := self._left_s(pod)) < math.inf:
            self._after(max(left_s, least_s), pod, self._evict)

    def _evict(self, pod: Stored) -> None:
        if round(self._left_s(pod), 6) <= 0:
            self._server.remove(pod)

    def _stop(self, pod: Stored) -> None:
        self._server.remove(pod, grace_s=0)

    def _used(self, since_s: float, gpus: int) -> int:
        return gpus * math.ceil(round(self._server.agenda.now_s - since_s, 6))


def _is_waiting(pod: Stored) -> bool:
    is_held = pod.spec.get("nodeName") or "schedulingGates" in pod.spec
    return not (is_held or pod.terminating or pod.finished)


def _allocatable(node: Stored) -> dict[str, str]:
    return node.status.get("allocatable") or {}


def _needs(pod: Stored) -> str:
    return repr((pod.life.requests, *map(pod.spec.get, PLACEMENT)))


def _node(name: str, gpus: int) -> Document:
    """It is as roomy as the largest GPU servers, for every eight GPUs. Pods are not counted."""
    servers = max(1, math.ceil(gpus / 8))
    sizes = {"memory": f"{2 * servers}Ti", "ephemeral-storage": f"{30 * servers}Ti"}
    room = {GPU: gpus, "cpu": 192 * servers, "pods": 110, **sizes}
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
    info = dict.fromkeys([*_UNKNOWN_INFO.split(), "systemUUID"], "")
    info |= {"architecture": "amd64", "operatingSystem": "linux", "kubeletVersion": RELEASE}
    return {
        "metadata": {"name": name, "labels": labels | {"nvidia.com/gpu.present": "true"}},
        "status": {
            "capacity": room,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            "addresses": [{"type": "Hostname", "address": name}],
            "nodeInfo": info,
        },
    }
