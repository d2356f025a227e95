"""Get, list and watch."""

import base64
import itertools
import json
from collections.abc import AsyncIterator

from simkit.fakes.pods.cluster import cursor_after, pod_changes, pod_of
from simkit.fakes.pods.kinds import NAMESPACE, POD, Kind
from simkit.fakes.pods.store import Stored
from simkit.ports.pod_documents import Document, read_lease
from simkit.ports.pods import LeaderLease, Pod, PodPage, VersionExpired
from simkit.wire.kubernetes import views
from simkit.wire.kubernetes.bodies import flag, integer, query_of
from simkit.wire.kubernetes.selection import selection
from simkit.wire.kubernetes.status import ApiError, invalid
from simkit.wire.kubernetes.targets import ClusterVendor, Target
from simkit.wire.messages import Request, Response

_LIST_OPTIONS = Kind("ListOptions", "listoptions", "meta.k8s.io/v1")
_DEFAULT_WATCH_S = 1800
# The fake tells nobody of a change, so a watch looks for one: less often, the longer it is quiet.
_FIRST_LOOK_S, _SLOWEST_LOOK_S = 0.1, 1.0


def port_value(stored: Stored) -> Pod | LeaderLease:
    return pod_of(stored) if stored.kind is POD else read_lease(stored.document)


class Reads(ClusterVendor):
    async def get_object(self, request: Request, target: Target) -> Document:
        kind, place = target.kind, (target.namespace, target.name)
        if kind is NAMESPACE:
            self.cluster.server.namespace(target.name)
        stored, _ = await self.carry_out(
            kind, "get", lambda: self.cluster.read(kind, *place), port_value, *place
        )
        return views.one(request, target, stored, self.now)

    async def list_objects(self, request: Request, target: Target) -> Document | Response:
        query = query_of(request)
        if flag(query, "watch"):
            return await _Watch(self, request, target).begin()
        selects, limit = selection(target.kind, query), max(0, integer(query, "limit") or 0)
        start = _starting_point(query)

        def read_page() -> tuple[list[Stored], str | None, int, int]:
            objects, version = self.cluster.snapshot(target.kind, target.namespace, *start)
            selected = filter(selects, objects)
            page, left = [*itertools.islice(selected, limit or None)], sum(1 for _ in selected)
            return page, cursor_after(page[-1], version) if left else None, version, left

        (page, cursor, version, left), seen = await self.carry_out(
            target.kind,
            "list",
            read_page,
            lambda read: PodPage(tuple(map(pod_of, read[0])), read[1], str(read[2])),
            *(target.namespace, query.get("labelSelector", ""), *start),
        )
        if seen is not None:
            by_uid = {stored.uid: stored for stored in page}
            page, cursor = [by_uid[pod.uid] for pod in seen.items], seen.next_cursor
        metadata: Document = {"resourceVersion": str(version)}
        if cursor is not None:
            metadata["continue"] = base64.urlsafe_b64encode(cursor.encode()).decode().rstrip("=")
            if "labelSelector" not in query and "fieldSelector" not in query:
                metadata["remainingItemCount"] = left
        return views.many(request, target, page, metadata, self.now)


def _starting_point(query: dict[str, str]) -> tuple[str | None, str | None]:
    """The cursor and the version. Most versions only ask for data that is at least as new."""
    version, match = query.get("resourceVersion"), query.get("resourceVersionMatch")
    if match and (
        match not in ("Exact", "NotOlderThan")
        or version is None
        or (match, version) == ("Exact", "0")
        or "continue" in query
    ):
        why = "must be Exact or NotOlderThan, with a resourceVersion and without continue"
        raise invalid(_LIST_OPTIONS, "", "resourceVersionMatch", why, "Forbidden")
    if "continue" not in query:
        is_exact = match == "Exact" or (match is None and "limit" in query)
        return None, version if is_exact or version == "0" else None
    if version not in (None, "0"):
        raise ApiError(400, "specifying resource version is not allowed when using continue")
    try:
        return base64.urlsafe_b64decode(query["continue"] + "==").decode(), None
    except ValueError:
        raise ApiError(400, "invalid continue token") from None


class _Watch:
    """One stream of events. For pods, each batch of them is one call of the port's `watch`."""

    def __init__(self, vendor: ClusterVendor, request: Request, target: Target) -> None:
        self._vendor = vendor
        self._request = request
        self._target = target
        self._query = query_of(request)
        self._selects = selection(target.kind, self._query)
        self._ends_s = vendor.now + (integer(self._query, "timeoutSeconds") or _DEFAULT_WATCH_S)
        self._version = 0  # The client has every event up to this one.

    async def begin(self) -> Response:
        since = self._query.get("resourceVersion")
        sends_all = flag(self._query, "sendInitialEvents")
        headers = {"content-type": "application/json"}
        try:
            body = await self._batch(None if since == "0" or sends_all else since)
        except VersionExpired as error:
            return Response(200, _expiry(error), headers)
        if sends_all:
            body += self._bookmark(annotations={"k8s.io/initial-events-end": "true"})
        return Response(200, body, headers, self._follow())

    async def _follow(self) -> AsyncIterator[bytes]:
        vendor, kind, pause_s = self._vendor, self._target.kind, _FIRST_LOOK_S
        while (left_s := self._ends_s - vendor.now) > 1e-3:
            await vendor.sleep(min(pause_s, left_s))
            pause_s, server = min(2 * pause_s, _SLOWEST_LOOK_S), vendor.cluster.server
            if server.store.has_changed(kind, self._version):
                try:
                    yield await self._batch(str(self._version))
                except VersionExpired as error:
                    yield _expiry(error)
                    return
                pause_s = _FIRST_LOOK_S
            elif (kind.api_version, kind.plural) not in server.kinds:
                return
            else:
                self._version = max(self._version, server.store.version)
                yield b""  # This is how the gateway learns that the client has left.
        if flag(self._query, "allowWatchBookmarks"):
            yield self._bookmark()

    async def _batch(self, since: str | None) -> bytes:
        vendor, target = self._vendor, self._target
        (events, self._version), _ = await vendor.carry_out(
            target.kind,
            "watch",
            lambda: vendor.cluster.events(target.kind, target.namespace, self._selects, since),
            lambda found: pod_changes(*found),
            *(target.namespace, self._query.get("labelSelector", ""), since),
        )
        shown = ((kind, views.one(self._request, target, it, vendor.now)) for kind, it in events)
        return b"".join(itertools.starmap(_line, shown))

    def _bookmark(self, **more: object) -> bytes:
        metadata = {"resourceVersion": str(self._version), **more}
        document = {"kind": self._target.kind.name, "metadata": metadata}
        return _line("BOOKMARK", self._target.shown(document))


def _line(kind: str, document: Document) -> bytes:
    return json.dumps({"type": kind, "object": document}, separators=(",", ":")).encode() + b"\n"


def _expiry(error: VersionExpired) -> bytes:
    return _line("ERROR", ApiError(410, str(error)).status)
