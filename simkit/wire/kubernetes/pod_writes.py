"""Create, update and delete for pods, and the two writes of a scheduler and a kubelet."""

import contextlib
import functools
import itertools
import random
from collections.abc import Mapping
from typing import Any, TypedDict, get_args

from simkit.adapters.kubernetes.documents import Document
from simkit.ports import InvalidRequest, NotFound
from simkit.ports.pods import Phase, Pod, PodPort, VersionConflict
from simkit.wire.kubernetes.bodies import (
    check_fields,
    delete_options,
    json_of,
    pruned,
    query_of,
    read_object,
)
from simkit.wire.kubernetes.edits import on_arrival, read_edit
from simkit.wire.kubernetes.patches import Edit
from simkit.wire.kubernetes.pod_reads import PODS, SELECTORS
from simkit.wire.kubernetes.pod_specs import sent_spec, with_defaults
from simkit.wire.kubernetes.selection import POD_FIELDS, field_selector
from simkit.wire.kubernetes.status import POD, about, invalid, not_found, success
from simkit.wire.kubernetes.views import Views
from simkit.wire.messages import Request, Response, Unsupported
from simkit.wire.vendor import route

_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_LONGEST_STEM = 58
_PATCH_ARGUMENTS = ("labels", "annotations", "finalizers", "resource_version")


class _Node(TypedDict):
    name: str


class _Binding(TypedDict):
    target: _Node


class PodWrites(Views):
    @functools.cached_property
    def _suffixes(self) -> random.Random:
        return random.Random(0)

    @route("POST", PODS)
    async def create_pod(self, request: Request, namespace: str) -> Response:
        query_of(request)
        document = read_object(json_of(request), POD, namespace)
        metadata = document["metadata"]
        name = metadata.get("name") or self._generated_name(metadata.get("generateName", ""))
        with about(POD, namespace, name):
            pod = Pod(
                namespace,
                name,
                sent_spec(document),
                metadata.get("labels", {}),
                metadata.get("annotations", {}),
                tuple(metadata.get("finalizers", ())),
            )
            return Response.json(self.pod_view(await self.port(PodPort).create(pod)), 201)

    @route("PUT", PODS + "/{name}")
    @route("PATCH", PODS + "/{name}")
    async def update_pod(self, request: Request, namespace: str, name: str) -> Document:
        edit = read_edit(request)

        # The four arguments are asked for at one instant, so the edit is applied once for them.
        @functools.lru_cache(maxsize=1)
        def change_to(pod: Pod | None) -> Document:
            return self._change(pod, edit, request.method) if pod else {}

        def argument(key: str) -> Any:
            return on_arrival(lambda: change_to(self.cluster.find(namespace, name)).get(key))

        with about(POD, namespace, name):
            arguments = {key: argument(key) for key in _PATCH_ARGUMENTS}
            return self.pod_view(await self.port(PodPort).patch(namespace, name, **arguments))

    @route("DELETE", PODS + "/{name}")
    async def delete_pod(self, request: Request, namespace: str, name: str) -> Document:
        options = delete_options(request)
        with about(POD, namespace, name, deleting=True):
            return self.pod_view(await self._delete(namespace, name, options))

    @route("DELETE", PODS)
    async def delete_pods(self, request: Request, namespace: str) -> Document:
        options, query = delete_options(request, *SELECTORS), request.query
        wanted, version = field_selector(query, POD_FIELDS), self.cluster.version
        pods = self.cluster.selected(namespace, query.get("labelSelector", ""), version)
        pods = list(filter(wanted, pods))
        for pod in pods:
            with about(POD, namespace, pod.name, deleting=True), contextlib.suppress(NotFound):
                await self._delete(namespace, pod.name, options)
        documents = [self.pod_view(pod) for pod in pods]
        return self.many(request, POD, documents, {"resourceVersion": str(version)})

    # These two play the cluster's part, and so meet no faults.
    @route("POST", PODS + "/{name}/binding")
    def bind_pod(self, request: Request, namespace: str, name: str) -> Response:
        query_of(request)
        binding = pruned(json_of(request))
        check_fields(binding, _Binding, "", ("kind", "apiVersion", "metadata"))
        with about(POD, namespace, name):
            if not binding["target"]["name"]:
                raise invalid(POD, name, "target.name", "required", "Required")
            self.cluster.bind(namespace, name, binding["target"]["name"])
        return Response.json(success(code=201), 201)

    @route("PUT", PODS + "/{name}/status")
    @route("PATCH", PODS + "/{name}/status")
    def report_status(self, request: Request, namespace: str, name: str) -> Document:
        edit = read_edit(request)
        if (pod := self.cluster.find(namespace, name)) is None:
            raise not_found(POD, name)
        old = self.pod_view(pod)
        new = read_object(edit(old), POD, namespace, name)
        status = new.get("status", {})
        for key in {**old["status"], **status}:
            if key != "phase" and status.get(key) != old["status"].get(key):
                raise Unsupported(f"changing status.{key[:100]}")
        if status.get("phase") not in get_args(Phase):
            raise Unsupported(f"a status.phase other than {', '.join(get_args(Phase))}")
        with about(POD, namespace, name):
            if new["metadata"].get("resourceVersion", "") not in ("", pod.resource_version):
                raise VersionConflict
            return self.pod_view(self.cluster.set_phase(namespace, name, status["phase"]))

    def _generated_name(self, stem: str) -> str:
        if not stem:
            raise invalid(POD, "", "metadata.name", "name or generateName is required", "Required")
        return stem[:_LONGEST_STEM] + "".join(self._suffixes.choices(_SUFFIX_LETTERS, k=5))

    async def _delete(self, namespace: str, name: str, options: Document) -> Pod:
        def grace_s() -> Any:
            pod = self.cluster.find(namespace, name)
            if options["grace_s"] is not None or pod is None or pod.terminating:
                return options["grace_s"]
            return self.pod_view(pod)["spec"]["terminationGracePeriodSeconds"]

        arguments = options | {"grace_s": on_arrival(grace_s)}
        return await self.port(PodPort).delete(namespace, name, **arguments)

    def _change(self, pod: Pod, edit: Edit, method: str) -> Document:
        """The arguments of the port's patch."""
        old = self.pod_view(pod)
        new = read_object(edit(old), POD, pod.namespace, pod.name)
        metadata = new["metadata"]
        version = metadata.get("resourceVersion") or None
        if version not in (None, pod.resource_version):
            return {"resource_version": version}
        if metadata.get("uid", "") not in ("", pod.uid):
            raise VersionConflict if method == "PUT" else InvalidRequest("metadata.uid: immutable")
        if metadata.get("ownerReferences") != old["metadata"].get("ownerReferences"):
            raise Unsupported("changing metadata.ownerReferences")
        _check_same_spec(pod.name, old["spec"], new["spec"])
        return {
            "labels": _difference(pod.labels, metadata.get("labels", {})),
            "annotations": _difference(pod.annotations, metadata.get("annotations", {})),
            "finalizers": tuple(metadata.get("finalizers", ())),
            "resource_version": version,
        }


def _check_same_spec(name: str, old: Document, new: Document) -> None:
    node = {"nodeName": new.pop("nodeName")} if "nodeName" in new else {}
    if (new := with_defaults(new) | node) == old:
        return
    if _fixed_part(new) == _fixed_part(old):
        raise Unsupported("changing a pod's images or spec.tolerations")
    why = "pod updates may not change fields other than images and tolerations"
    raise invalid(POD, name, "spec", why, "Forbidden")


def _fixed_part(spec: Document) -> Document:
    fixed: Document = pruned(spec | {"tolerations": None})
    for container in itertools.chain(fixed["containers"], fixed.get("initContainers", ())):
        container.pop("image", None)
    return fixed


def _difference(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str | None]:
    return {key: new.get(key) for key in {**old, **new} if new.get(key) != old.get(key)}
