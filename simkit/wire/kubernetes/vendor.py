"""The routes put together, with the API server's way of failing."""

import math
from collections.abc import Mapping
from typing import ClassVar, TypeVar

from simkit.fakes.model import Model
from simkit.ports import InvalidRequest, OutcomeUnknown, PortError, RateLimited, Unauthorized
from simkit.ports.pods import VersionExpired
from simkit.wire.kubernetes.discovery import Discovery
from simkit.wire.kubernetes.reads import Reads
from simkit.wire.kubernetes.status import ApiError, about
from simkit.wire.kubernetes.subresources import Subresources
from simkit.wire.kubernetes.targets import split_path
from simkit.wire.messages import Request, Response
from simkit.wire.vendor import CertifySetup, route

T = TypeVar("T")
_HOSTS = ("kubernetes.default.svc", "kubernetes.default.svc.cluster.local", "kubernetes.default")
_KUBECONFIG = """apiVersion: v1
kind: Config
current-context: simkit
contexts: [{name: simkit, context: {cluster: simkit, user: simkit}}]
users: [{name: simkit, user: {token: simkit-dummy-token}}]
clusters:
- name: simkit
  cluster: {server: "https://kubernetes.default.svc", certificate-authority: "{authority}"}
"""
_TOO_LARGE = {"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}
_EDITS = ("PUT", "PATCH")
# By the subresource, or by whether the path names one object or all, and then by the method.
_HANDLERS = {
    "all": {"GET": "list_objects", "POST": "create_object", "DELETE": "delete_objects"},
    "one": {
        "GET": "get_object",
        "DELETE": "delete_object",
        **dict.fromkeys(_EDITS, "update_object"),
    },
    "status": {"GET": "get_object", **dict.fromkeys(_EDITS, "update_object")},
    "scale": dict.fromkeys(("GET", *_EDITS), "scale"),
    "binding": {"POST": "bind"},
    "eviction": {"POST": "evict"},
}


def _object_routes(handler: T) -> T:
    """Every path below an API version, down to a subresource of an object in a namespace."""
    for root in ("/api/{version}", "/apis/{group}/{version}"):
        for depth in range(1, 6):
            path = root + "".join(f"/{{part{place}}}" for place in range(depth))
            for method in ("GET", "POST", "DELETE", *_EDITS):
                route(method, path)(handler)
    return handler


class Kubernetes(Reads, Subresources, Discovery):
    """It takes any token or none, since kubectl sends none over plain HTTP."""

    name = "kubernetes"
    urls = tuple(f"https://{host}{port}" for host in _HOSTS for port in ("", ":443"))
    # kubectl reads it when there is no kubeconfig.
    environment: ClassVar[Mapping[str, str]] = {"KUBERNETES_MASTER": "{url}/kubernetes"}
    dummy_files: ClassVar[Mapping[str, str]] = {".kube/config": _KUBECONFIG}

    @classmethod
    def certify_setup(cls, adapter: str, model: Model) -> CertifySetup:
        options = {"page_size": model.pods.page_size, "late_apply_s": model.bounds.late_apply_s}
        forbidden = ApiError(403, 'User "guest" cannot use this resource')
        return CertifySetup(
            image="example.com/runner:1",
            namespace="simkit",
            adapter_options=options,
            error_forms={Unauthorized: [forbidden]},
        )

    @_object_routes
    async def objects(self, request: Request, **parts: str) -> object:
        target = self.target_of(request)
        handlers = _HANDLERS[target.subresource or ("one" if target.name else "all")]
        if request.method not in handlers:
            raise ApiError(405, "the server does not allow this method on the requested resource")
        with about(target.kind, target.namespace, target.name):
            return await getattr(self, handlers[request.method])(request, target)

    def fault_place(self, request: Request) -> tuple[str, bool]:
        """Such as "kubernetes/jobs/status", whatever the namespace and the name."""
        address, writes = super().fault_place(request)
        parts = split_path(request.path)[2] if request.path.startswith("/api") else []
        return "/".join([self.name, *parts[:3:2]]) if parts else address, writes

    def failure(self, request: Request, error: PortError) -> Response:
        if isinstance(error, RateLimited):
            # The server's flow control answers before anything that could write a Status.
            wait_s = max(1, math.ceil(error.retry_after_s))
            headers = {"content-type": "text/plain; charset=utf-8", "retry-after": str(wait_s)}
            return Response(429, b"Too many requests, please try again later.\n", headers)
        if isinstance(error, InvalidRequest | VersionExpired):
            error = ApiError(400 if isinstance(error, InvalidRequest) else 410, str(error))
        elif isinstance(error, OutcomeUnknown) and str(error).startswith("504 "):
            error = ApiError(504, str(error).removeprefix("504 "), {"causes": [_TOO_LARGE]})
        if isinstance(error, ApiError):
            return Response.json(error.status, error.code)
        return super().failure(request, error)

    def refusal(self, request: Request, status: int, message: str) -> Response:
        return Response.json(ApiError(status, message).status, status)
