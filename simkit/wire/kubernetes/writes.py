"""Create, replace, patch, apply and delete."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from simkit.fakes.pods.admission import admitted
from simkit.fakes.pods.kinds import LEASE, POD
from simkit.fakes.pods.server import DeleteOptions, WriteOptions
from simkit.fakes.pods.store import Life, Stored
from simkit.ports import InvalidRequest, Rejected
from simkit.ports.pod_documents import Document
from simkit.ports.pods import LeaderLease, Pod, PodSpec
from simkit.wire.kubernetes import views
from simkit.wire.kubernetes.bodies import addressed, delete_options, document_in, flag, query_of
from simkit.wire.kubernetes.managers import Manager
from simkit.wire.kubernetes.patches import is_apply_patch, read_patch
from simkit.wire.kubernetes.reads import port_value
from simkit.wire.kubernetes.selection import selection
from simkit.wire.kubernetes.status import ApiError, about, details_of, success
from simkit.wire.kubernetes.targets import ClusterVendor, Target
from simkit.wire.messages import Request, Response

Write = Callable[[], tuple[Stored, bool]]  # The object, and whether it is new, or gone.


class Writes(ClusterVendor):
    async def create_object(self, request: Request, target: Target) -> Response:
        sent = addressed(document_in(request), target)
        metadata = sent["metadata"]
        if metadata.get("resourceVersion"):
            raise ApiError(500, "resourceVersion should not be set on objects to be created")
        if not metadata.get("name") and metadata.get("generateName"):
            metadata["name"] = self.cluster.server.generated_name(metadata["generateName"])
        target = replace(target, name=metadata.get("name") or "")
        options = self.options_of(request, target)

        def create() -> tuple[Stored, bool]:
            return self.cluster.server.create(target.kind, sent, options), True

        with about(target.kind, target.namespace, target.name):
            stored, _ = await self._write(target, "create", create, options, lambda: sent)
        return Response.json(target.shown(stored.document), 201)

    async def update_object(self, request: Request, target: Target) -> Response:
        """The change is worked out against the object as it is when the request arrives."""
        kind, place = target.kind, (target.namespace, target.name)
        is_put = request.method == "PUT"
        is_apply = is_apply_patch(request)
        body = addressed(document_in(request), target) if is_put or is_apply else None
        edit = read_patch(request, kind) if body is None else None
        manager = self._manager(request, target, body if is_apply else None)
        options = self.options_of(request, target, manager)

        def edited() -> Document:
            old = self.cluster.server.find(kind, *place)
            if body is not None and (is_put or (old is None and not target.subresource)):
                return body
            shown = target.shown(self.cluster.server.existing(kind, *place).document)
            sent = addressed(edit(shown) if edit else manager.merged(shown), target)
            if sent["metadata"].get("uid") not in (None, "", shown["metadata"]["uid"]):
                raise InvalidRequest("metadata.uid: field is immutable")
            return sent

        def update() -> tuple[Stored, bool]:
            server, sent = self.cluster.server, edited()
            old = server.find(kind, *place)
            if old is None and is_apply:
                return server.create(kind, sent, options), True
            if old is not None and kind is POD and options.is_status:
                sent = self._with_kubelets_report(old, sent)
            return server.update(kind, sent, options), old is None

        is_absent = self.cluster.server.find(kind, *place) is None
        verb = "create" if is_apply and is_absent else "patch" if kind is POD else "update"
        stored, is_new = await self._write(target, verb, update, options, edited)
        return Response.json(target.shown(stored.document), 201 if is_new else 200)

    async def delete_object(self, request: Request, target: Target) -> Document:
        stored, is_gone = await self.delete(target, _delete_options(request))
        if is_gone and not target.kind.delete_returns_object:
            details = details_of(target.kind, target.kind.plural, target.name)
            return success(details=details | {"uid": stored.uid})
        return target.shown(stored.document)

    async def delete_objects(self, request: Request, target: Target) -> Document:
        options, selects = _delete_options(request), selection(target.kind, query_of(request))
        objects, version = self.cluster.snapshot(target.kind, target.namespace, None, None)
        doomed = list(filter(selects, objects))
        for stored in doomed:
            try:
                await self.delete(replace(target, name=stored.name), options)
            except ApiError as error:
                if error.code != 404:
                    raise
        return views.many(request, target, doomed, {"resourceVersion": str(version)}, self.now)

    async def delete(
        self, target: Target, options: DeleteOptions, check: Callable[[], object] = lambda: None
    ) -> tuple[Stored, bool]:
        def delete() -> tuple[Stored, bool]:
            check()
            return self.cluster.server.delete(target.kind, target.namespace, target.name, options)

        with about(target.kind, target.namespace, target.name, deleting=True):
            return await self._write(
                target, "delete", delete, WriteOptions(False, options.is_dry_run)
            )

    def options_of(
        self, request: Request, target: Target, manager: Manager | None = None
    ) -> WriteOptions:
        query, manager = query_of(request), manager or self._manager(request, target, None)
        is_strict = query.get("fieldValidation") == "Strict"
        is_status = target.subresource == "status"
        return WriteOptions(is_status, "dryRun" in query, is_strict, manager.entries)

    def _manager(self, request: Request, target: Target, applied: Document | None) -> Manager:
        query = query_of(request)
        if applied is not None and "fieldManager" not in query:
            raise InvalidRequest("fieldManager: required for an apply")
        name = query.get("fieldManager") or request.headers.get("user-agent", "").partition("/")[0]
        time = self.cluster.server.timestamp()
        return Manager(name or "unknown", target, time, applied, flag(query, "force"))

    async def _write(
        self,
        target: Target,
        verb: str,
        write: Write,
        options: WriteOptions,
        sent: Callable[[], Document] | None = None,
    ) -> tuple[Stored, bool]:
        """A pod's status is the cluster's to write, so that is no call of the port."""
        kind, place = target.kind, (target.namespace, target.name)
        if options.is_dry_run or options.is_status or not self.is_port_call(kind, verb):
            return write()

        def noted() -> tuple[Stored, bool]:
            before = self.cluster.find(*place)
            stored, is_new_or_gone = write()
            if kind is POD:
                self.cluster.note_write(before, stored)
            return stored, is_new_or_gone

        def for_port(done: tuple[Stored, bool]) -> Any:
            return None if (kind, verb) == (LEASE, "delete") else port_value(done[0])

        args = (_as_argument(target, sent),) if sent and verb != "patch" else place
        return (await self.carry_out(kind, verb, noted, for_port, *args))[0]

    def _with_kubelets_report(self, old: Stored, sent: Document) -> Document:
        """A test that sets only a pod's phase gets the conditions that go with it."""
        status = sent.get("status")
        if not (self.model.pods.has_nodes and isinstance(status, dict)):
            return sent
        if status == old.status or status | {"phase": old.phase} != old.status:
            return sent
        return sent | {"status": self.cluster.nodes.status_in(old, str(status.get("phase")))}


def _delete_options(request: Request) -> DeleteOptions:
    return delete_options(request, document_in(request) if request.body else {})


def _as_argument(target: Target, sent: Callable[[], Document]) -> Pod | LeaderLease:
    """For the history and the invariants. Of an object that will be refused, only the name."""
    own = {"uid": "", "resourceVersion": ""}
    with contextlib.suppress(Rejected):
        return port_value(
            Stored(target.kind, admitted(target.kind, sent(), own, None), Life(0, None))
        )
    if target.kind is POD:
        return Pod(target.namespace, target.name, PodSpec(""))
    return LeaderLease(target.namespace, target.name, "", 0)
