"""What a request's path names, and the way from there to the cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import unquote

from simkit.fakes.pods import FakePods
from simkit.fakes.pods.kinds import BUILT_IN, LEASE, POD, Kind
from simkit.fakes.pods.policies import unenforced
from simkit.ports import NotFound
from simkit.ports.pod_documents import Document
from simkit.ports.pods import PodPort
from simkit.wire.kubernetes.patches import is_apply_patch
from simkit.wire.kubernetes.status import no_such_path
from simkit.wire.messages import Request, Unsupported, unknown_route
from simkit.wire.steps import PortCall
from simkit.wire.vendor import Vendor

T = TypeVar("T")
# These requests are calls of the pod port, so its faults and the invariants apply to them.
_PORT_METHODS = {
    POD: {verb: verb for verb in ("create", "get", "list", "watch", "patch", "delete")},
    LEASE: {verb: f"{verb}_lease" for verb in ("create", "get", "update", "delete")},
}
_OPERATIONS = {"POST": "CREATE", "PUT": "UPDATE", "PATCH": "UPDATE", "DELETE": "DELETE"}
_IN_EVERY_CLUSTER = {api_version for api_version, _ in BUILT_IN}
_IN_EVERY_CLUSTER |= {"authentication.k8s.io/v1", "authorization.k8s.io/v1", "autoscaling/v1"}


@dataclass(frozen=True)
class Target:
    kind: Kind
    namespace: str
    name: str
    subresource: str

    def shown(self, document: Document) -> Document:
        """In the version that was asked for. Versions differ in nothing else."""
        return document | {"apiVersion": self.kind.api_version}


def split_path(path: str) -> tuple[str, str, list[str]]:
    """The API version, the namespace, and then the plural, the name and the subresource."""
    root, *parts = map(unquote, path.strip("/").split("/"))
    length = 1 if root == "api" else 2
    api_version, parts = "/".join(parts[:length]), parts[length:]
    if len(parts) > 2 and parts[0] == "namespaces" and parts[2] not in ("status", "finalize"):
        return api_version, parts[1], parts[2:]
    return api_version, "", parts


def refuse_impersonation(request: Request) -> None:
    if "impersonate-user" in request.headers:
        raise Unsupported("impersonation, since every client may do everything")


def subresources_of(kind: Kind) -> list[str]:
    of_pods = ["binding", "eviction"] * (kind is POD)
    return ["status"] * kind.has_status + ["scale"] * kind.has_scale + of_pods


class ClusterVendor(Vendor):
    @property
    def cluster(self) -> FakePods:
        cluster: FakePods = self.truth(PodPort)
        cluster.begin_at(self.date_at(0))
        return cluster

    def target_of(self, request: Request) -> Target:
        api_version, namespace, (plural, *rest) = split_path(request.path)
        name, subresource = "".join(rest[:1]), "/".join(rest[1:])
        gap = unknown_route(request, self.name)
        refuse_impersonation(request)
        if (kind := self.cluster.server.kinds.get((api_version, plural))) is None:
            # Any other group is a custom resource's, whose definition is not installed.
            raise gap if api_version in _IN_EVERY_CLUSTER else no_such_path()
        if subresource not in ("", *subresources_of(kind)):
            is_real = not kind.custom or subresource in (kind.custom.get("subresources") or ())
            raise gap if is_real else no_such_path()
        is_listing = request.method == "GET" and not name
        if kind.is_namespaced != bool(namespace) and (namespace or not is_listing):
            raise no_such_path()
        target = Target(kind, namespace, name, subresource)
        if request.method in _OPERATIONS and not self.model.pods.ignores_policies:
            self._refuse_unenforced(request, target)
        return target

    def _refuse_unenforced(self, request: Request, target: Target) -> None:
        server, kind, operation = self.cluster.server, target.kind, _OPERATIONS[request.method]
        if target.name and server.find(kind, target.namespace, target.name) is None:
            if not (is_apply_patch(request) or (request.method == "PUT" and kind.put_may_create)):
                return  # It gets a 404 first.
            operation = "CREATE"
        if rule := unenforced(server.store, kind, target.namespace, target.subresource, operation):
            raise Unsupported(
                f"{rule}, by which a real server may change or refuse this write "
                "(to let it pass, set ignores_policies = true in a model's [pods])"
            )

    def is_port_call(self, kind: Kind, verb: str) -> bool:
        return verb in _PORT_METHODS.get(kind, ())

    async def carry_out(
        self, kind: Kind, verb: str, work: Callable[[], T], for_port: Callable[[T], Any], *args: Any
    ) -> tuple[T, Any]:
        """What `work` gives, and what the port's call gives if it is one, after any fault.

        `args` are those of the port's method, and `for_port` makes its result.
        """
        if not self.is_port_call(kind, verb):
            return work(), None
        results: list[T] = []

        def effect() -> Any:
            results.append(work())
            return for_port(results[-1])

        seen = await PortCall(PodPort, _PORT_METHODS[kind][verb], args, {}, effect)
        if not results:
            # The route of a late request is run again around its first call. Nobody is listening.
            raise NotFound("the request has been carried out already")
        return results[-1], seen
