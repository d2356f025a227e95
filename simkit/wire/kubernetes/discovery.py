"""What clients ask before anything else: the version, the kinds and their verbs."""

from simkit.fakes.pods.kinds import Kind
from simkit.fakes.pods.nodes import RELEASE
from simkit.ports.pod_documents import Document
from simkit.wire.kubernetes.bodies import document_in
from simkit.wire.kubernetes.status import no_such_path
from simkit.wire.kubernetes.targets import ClusterVendor, refuse_impersonation, subresources_of
from simkit.wire.messages import Request, Response
from simkit.wire.vendor import route

_VERBS = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"]
_EDITS = ["get", "patch", "update"]
_SUBRESOURCES: dict[str, Document] = {
    "status": {"verbs": _EDITS},
    "scale": {"verbs": _EDITS, "group": "autoscaling", "version": "v1", "kind": "Scale"},
    "binding": {"verbs": ["create"], "kind": "Binding"},
    "eviction": {"verbs": ["create"], "group": "policy", "version": "v1", "kind": "Eviction"},
}
_INFO = {"title": "Kubernetes", "version": RELEASE}


class Discovery(ClusterVendor):
    @route("GET", "/version")
    def version(self, request: Request) -> Document:
        unknown = ("gitCommit", "gitTreeState", "buildDate", "goVersion", "compiler", "platform")
        major, minor, _ = RELEASE[1:].split(".")
        release = {"major": major, "minor": minor, "gitVersion": f"{RELEASE}+simkit"}
        return release | dict.fromkeys(unknown, "")

    @route("GET", "/healthz")
    @route("GET", "/livez")
    @route("GET", "/readyz")
    def health(self, request: Request) -> Response:
        return Response(200, b"ok", {"content-type": "text/plain"})

    @route("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
    def own_access(self, request: Request) -> Response:
        """Operators ask at start-up, and every client may do everything."""
        refuse_impersonation(request)
        head = {"kind": "SelfSubjectAccessReview", "apiVersion": "authorization.k8s.io/v1"}
        review = {"metadata": {}, "spec": document_in(request).get("spec", {})}
        return Response.json({**head, **review, "status": {"allowed": True}}, 201)

    @route("GET", "/api")
    def core_versions(self, request: Request) -> Document:
        return {"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}

    @route("GET", "/apis")
    def groups(self, request: Request) -> Document:
        names = dict.fromkeys(kind.group for kind in self._kinds if kind.group)
        groups = [self._group(name) for name in names]
        return {"kind": "APIGroupList", "apiVersion": "v1", "groups": groups}

    @route("GET", "/apis/{group}")
    def group(self, request: Request, group: str) -> Document:
        return {"kind": "APIGroup", "apiVersion": "v1", **self._group(group)}

    @route("GET", "/api/{version}")
    @route("GET", "/apis/{group}/{version}")
    def resources(self, request: Request, version: str, group: str = "") -> Document:
        kinds, resources = self._kinds_in(group, version), []
        for kind in kinds:
            common = {"kind": kind.name, "namespaced": kind.is_namespaced}
            names = {"name": kind.plural, "singularName": kind.singular}
            more = {"shortNames": kind.short_names, "categories": kind.categories}
            resources.append({**names, **common, **more, "verbs": _VERBS})
            resources += [
                {
                    "name": f"{kind.plural}/{name}",
                    "singularName": "",
                    **common,
                    **_SUBRESOURCES[name],
                }
                for name in subresources_of(kind)
            ]
        head = {"kind": "APIResourceList", "apiVersion": "v1"}
        return {**head, "groupVersion": kinds[0].api_version, "resources": resources}

    @route("GET", "/openapi/v2")
    def old_schemas(self, request: Request) -> Document | Response:
        """Empty, so kubectl works out a patch from the types that it was built with."""
        if "protobuf" in request.headers.get("accept", ""):
            return Response(200, b"", {"content-type": "application/octet-stream"})
        return {"swagger": "2.0", "info": _INFO, "paths": {}, "definitions": {}}

    @route("GET", "/openapi/v3")
    def schemas(self, request: Request) -> Document:
        roots = map(_root, self._kinds)
        return {"paths": {root: {"serverRelativeURL": f"/openapi/v3/{root}"} for root in roots}}

    @route("GET", "/openapi/v3/api/{version}")
    @route("GET", "/openapi/v3/apis/{group}/{version}")
    def schema(self, request: Request, version: str, group: str = "") -> Document:
        """Only enough to tell kubectl that the server checks fields, so that it need not."""
        paths = {}
        for kind in self._kinds_in(group, version):
            identity = {"group": group, "version": version, "kind": kind.name}
            patch = {
                "x-kubernetes-group-version-kind": identity,
                "parameters": [{"name": "fieldValidation", "in": "query"}],
            }
            scope = "namespaces/{namespace}/" * kind.is_namespaced
            paths[f"/{_root(kind)}/{scope}{kind.plural}/{{name}}"] = {"patch": patch}
        return {"openapi": "3.0.0", "info": _INFO, "paths": paths}

    @property
    def _kinds(self) -> list[Kind]:
        return list(self.cluster.server.kinds.values())

    def _kinds_in(self, group: str, version: str) -> list[Kind]:
        if kinds := [
            kind for kind in self._kinds if (kind.group, kind.version) == (group, version)
        ]:
            return kinds
        raise no_such_path()

    def _group(self, name: str) -> Document:
        found = {kind.version for kind in self._kinds if kind.group == name}
        if not found:
            raise no_such_path()
        # Stable versions come before beta ones, those before alpha ones, and then the higher first.
        order = sorted(found, key=lambda it: ("alpha" not in it, "beta" not in it, len(it), it))
        versions = [{"groupVersion": f"{name}/{it}", "version": it} for it in reversed(order)]
        return {"name": name, "versions": versions, "preferredVersion": versions[0]}


def _root(kind: Kind) -> str:
    return f"{'apis' if kind.group else 'api'}/{kind.api_version}"
