"""Scaling a workload, and binding and evicting a pod."""

from typing import TypedDict

from simkit.fakes.pods.kinds import DAEMON_SET, DISRUPTION_BUDGET, JOB, POD
from simkit.fakes.pods.owning import is_active, is_ready
from simkit.fakes.pods.rules import Int32, check_shape, require
from simkit.fakes.pods.selectors import parse_selector, selector_text
from simkit.fakes.pods.server import ApiServer
from simkit.fakes.pods.store import Stored
from simkit.fakes.pods.workload_specs import share_of
from simkit.ports.pod_documents import Document
from simkit.wire.kubernetes.bodies import delete_options, document_in, query_of
from simkit.wire.kubernetes.patches import read_patch
from simkit.wire.kubernetes.status import ApiError, success
from simkit.wire.kubernetes.targets import Target
from simkit.wire.kubernetes.writes import Writes
from simkit.wire.messages import Request, Response

_IDENTITY = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")


class _Named(TypedDict):
    name: str


class _Binding(TypedDict):
    target: _Named


class _Replicas(TypedDict, total=False):
    replicas: Int32


class _Version(TypedDict, total=False):
    resourceVersion: str


class _Scale(TypedDict, total=False):
    metadata: _Version
    spec: _Replicas


class Subresources(Writes):
    async def scale(self, request: Request, target: Target) -> Document:
        server = self.cluster.server
        stored = server.existing(target.kind, target.namespace, target.name)
        if request.method != "GET":
            is_put = request.method == "PUT"
            sent = (
                document_in(request) if is_put else read_patch(request, target.kind)(_scale(stored))
            )
            check_shape(sent, _Scale, "the Scale")
            version = {"resourceVersion": sent.get("metadata", {}).get("resourceVersion")}
            spec = stored.spec | {"replicas": sent.get("spec", {}).get("replicas", 0)}
            scaled = stored.changed(version, spec=spec).document
            stored = server.update(target.kind, scaled, self.options_of(request, target))
        return _scale(stored)

    async def bind(self, request: Request, target: Target) -> Response:
        check_shape(binding := document_in(request), _Binding, "the Binding")
        require(binding["target"]["name"], "target.name", "required")
        if "dryRun" not in query_of(request):
            self.cluster.bind(target.namespace, target.name, binding["target"]["name"])
        return Response.json(success(code=201), 201)

    async def evict(self, request: Request, target: Target) -> Response:
        def check() -> None:
            server = self.cluster.server
            _check_budgets(server, server.existing(POD, target.namespace, target.name))

        options = delete_options(request, document_in(request).get("deleteOptions") or {})
        await self.delete(target, options, check)
        return Response.json(success(code=201), 201)


def _scale(stored: Stored) -> Document:
    selector = selector_text(stored.spec["selector"])
    return {
        "kind": "Scale",
        "apiVersion": "autoscaling/v1",
        "metadata": {key: stored.metadata[key] for key in _IDENTITY},
        "spec": {"replicas": stored.spec["replicas"]},
        "status": {"replicas": stored.status.get("replicas", 0), "selector": selector},
    }


def _check_budgets(server: ApiServer, pod: Stored) -> None:
    store = server.store
    for budget in store.listing(DISRUPTION_BUDGET, pod.namespace, store.version):
        selects = parse_selector(selector_text(budget.spec.get("selector", {})))
        is_guarded = is_active(pod) and pod.phase != "Pending"
        if not (is_guarded and "selector" in budget.spec and selects(pod.labels)):
            continue
        pods = [it for it in store.listing(POD, pod.namespace, store.version) if selects(it.labels)]
        expected = _expected(server, pods)
        needed = share_of(expected, budget.spec.get("minAvailable", 0), rounds_up=True)
        if "maxUnavailable" in budget.spec:
            needed = expected - share_of(expected, budget.spec["maxUnavailable"], rounds_up=True)
        healthy = sum(map(is_ready, pods))
        always = budget.spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
        if not is_ready(pod) and (always or healthy >= needed > 0):
            continue
        # Only a whole number of pods can be judged without their workloads' sizes.
        is_judged = expected or isinstance(budget.spec.get("minAvailable"), int)
        if healthy <= max(needed, 0) or not is_judged:
            why = f"The disruption budget {budget.name} needs {needed} healthy pods"
            message = "Cannot evict pod as it would violate the pod's disruption budget."
            raise ApiError(
                429, message, {"causes": [{"reason": "DisruptionBudget", "message": why}]}
            )


def _expected(server: ApiServer, pods: list[Stored]) -> int:
    """What their workloads ask for, or zero if one has no size. A bare pod does not count."""
    counts = {}
    for pod in (it for it in pods if it.controller):
        top, count = pod, int(is_active(pod))
        for _ in range(2):  # A ReplicaSet, and then its Deployment.
            owner = server.owner(top, top.controller) if top.controller else None
            if owner and owner.kind in (JOB, DAEMON_SET):
                return 0
            if owner and owner.kind.has_scale:
                top, count = owner, owner.spec["replicas"]
        counts[top.uid] = count
    return sum(counts.values())
