"""REST v1 and v2. They differ in their layouts, their listings and a few statuses."""

from typing import Any
from urllib.parse import parse_qs

from simkit.files.numbers import whole_number
from simkit.ports import InvalidRequest, NotFound
from simkit.wire.messages import HttpError, Request, Response, unknown_route
from simkit.wire.runpod import v2
from simkit.wire.runpod.endpoints import CONTAINER, over_template, template_of
from simkit.wire.runpod.job_api import JobApi
from simkit.wire.runpod.layout import Layout
from simkit.wire.runpod.pods import PUBLIC_TEMPLATE_PREFIX
from simkit.wire.runpod.records import Collection, Record, picked
from simkit.wire.runpod.v1 import NEW_POD, V1
from simkit.wire.runpod.v2 import V2
from simkit.wire.vendor import route

_POD_FILTERS = (
    *("id", "name", "desiredStatus", "computeType", "imageName", "gpuTypeId", "cpuFlavorId"),
    *("dataCenterId", "networkVolumeId", "templateId", "endpointId"),
)
_FIXED_IN_A_POD = (
    *("gpuTypeId", "gpuCount", "cpuFlavorId", "vcpuCount", "dataCenterIds", "cloudType"),
    *("computeType", "interruptible"),
)
_V2_ACTIONS = ("start", "stop", "restart", "terminate")
_DEFAULT_POD_GPU = "NVIDIA GeForce RTX 4090"
_MAX_PAGE = 1000


class RestApi(JobApi):
    @route("POST", "/v1/{kind}")
    async def create_in_v1(self, request: Request, kind: str) -> Response:
        layout, collection = self._resource(request, kind)
        given = layout.read(request.json(), is_new=True)
        if kind == "endpoints":
            given.setdefault("name", "my endpoint")
        if kind == "pods":
            gpu = given.get("gpuTypeId") or _DEFAULT_POD_GPU
            given["gpuTypeId"] = None if given.get("computeType") == "CPU" else gpu
            given = given if given.get("templateId") else NEW_POD | given
        return Response.json(layout.show(await collection.create(given)), layout.created_status)

    @route("POST", "/v2/{kind}")
    async def create_in_v2(self, request: Request, kind: str) -> Response:
        layout, collection = self._resource(request, kind)
        given = self._unlinked(kind, layout.read(request.json(), is_new=True))
        if kind == "serverless":
            v2.check_endpoint(given, {})
            given = v2.NEW_ENDPOINT | given
        if kind == "pods":
            v2.check_pod(given)
        return Response.json(layout.show(await collection.create(given)), layout.created_status)

    @route("GET", "/v1/{kind}")
    async def list_in_v1(self, request: Request, kind: str) -> list[Record]:
        layout, collection = self._resource(request, kind)
        filters = picked(parse_qs(request.query_string), _POD_FILTERS if kind == "pods" else ())
        wanted = {name: ",".join(values).split(",") + values for name, values in filters.items()}
        return [
            _expanded(request, layout, record)
            for record in await collection.all()
            if all(record.get(name) in values for name, values in wanted.items())
        ]

    @route("GET", "/v2/{kind}")
    async def list_in_v2(self, request: Request, kind: str) -> Record:
        layout, collection = self._resource(request, kind)
        limit, after = _limit(request, self.model.runpod.page_size), request.query.get("cursor")
        if kind == "serverless" and request.query.keys() & {"limit", "cursor"}:
            page = await self.endpoints.port.list(after or None)
            records, cursor = [*map(self.endpoints.shown, page.items)], page.next_cursor
        else:
            everything, cursor = await collection.all(), None
            records = [it for it in everything if _age(it["id"]) > _age(after or "")]
        if len(records) > limit:
            # The cursor is the newest id shown, so that a deletion does not shift later pages.
            records = sorted(records, key=lambda record: _age(record["id"]))[:limit]
            cursor = records[-1]["id"]
        return {
            layout.list_key: [layout.show(record) for record in records],
            "pagination": {"nextCursor": cursor, "hasNextPage": cursor is not None},
        }

    @route("GET", "/v1/{kind}/{item}")
    @route("GET", "/v2/{kind}/{item}")
    async def read(self, request: Request, kind: str, item: str) -> Record:
        layout, collection = self._resource(request, kind)
        return _expanded(request, layout, await collection.get(item))

    @route("PATCH", "/v1/{kind}/{item}")
    @route("POST", "/v1/{kind}/{item}/update")
    @route("PATCH", "/v2/{kind}/{item}")
    async def update(self, request: Request, kind: str, item: str) -> Record:
        layout, collection = self._resource(request, kind)
        given = layout.read(request.json(), is_new=False)
        if request.path.startswith("/v2/"):
            given = self._unlinked(kind, given)
        if kind == "serverless" and (old := self.endpoints.truth.current(item)):
            v2.check_endpoint(given, self.endpoints.shown(old))
        if kind == "pods" and (fixed := sorted(given.keys() & _FIXED_IN_A_POD)):
            raise InvalidRequest(f"{fixed[0]} cannot be changed on an existing pod")
        return layout.show(await collection.update(item, given))

    @route("DELETE", "/v1/{kind}/{item}")
    async def delete_in_v1(self, request: Request, kind: str, item: str) -> None:
        try:
            await self._resource(request, kind)[1].delete(item)
        except NotFound as error:
            raise HttpError(400, str(error)) from None

    @route("DELETE", "/v2/{kind}/{item}")
    async def delete_in_v2(self, request: Request, kind: str, item: str) -> None:
        await self._resource(request, kind)[1].delete(item)

    @route("POST", "/v1/pods/{item}/start")
    @route("POST", "/v1/pods/{item}/stop")
    @route("POST", "/v1/pods/{item}/restart")
    @route("POST", "/v1/pods/{item}/reset")
    async def act_in_v1(self, request: Request, item: str) -> Record:
        action = request.path.rstrip("/").rpartition("/")[2]
        return V1["pods"].show(await self.pods.act(item, action))

    @route("POST", "/v2/pods/{item}/action")
    async def act_in_v2(self, request: Request, item: str) -> Record | None:
        if (action := request.json().get("action")) not in _V2_ACTIONS:
            raise InvalidRequest(f"action must be one of {', '.join(_V2_ACTIONS)}")
        if action != "terminate":
            if action not in v2.ACTIONS[status := self.pods.current(item)["status"]]:
                raise HttpError(409, f"cannot {action} a pod that is {status}")
            return V2["pods"].show(await self.pods.act(item, action))
        await self.pods.delete(item)
        return None

    @route("GET", "/v2/serverless/{item}/workers")
    async def workers(self, request: Request, item: str) -> Record:
        queue, endpoint = await self.queue(item)
        summary = queue.health()["workers"]
        del summary["ready"]
        statuses = [status.upper() for status, count in summary.items() for _ in range(count)]
        shared = {"gpuCount": endpoint["gpuCount"], "isStale": False}
        return {
            "workers": [
                {"id": f"worker-{number}", "status": status, **shared}
                for number, status in enumerate(statuses, 1)
            ],
            "summary": summary | {"total": len(statuses)},
            "endpointVersion": endpoint["version"],
        }

    def _resource(self, request: Request, kind: str) -> tuple[Layout, Collection]:
        layouts = V1 if request.path.startswith("/v1/") else V2
        if kind not in layouts or request.path.startswith("/v2/registries/delegations"):
            raise unknown_route(request, self.name)
        return layouts[kind], getattr(self, layouts[kind].collection)

    def _unlinked(self, kind: str, given: Record) -> Record:
        """In v2 a template is copied once, and later edits to it reach nothing."""
        key = given.get("templateId")
        if not key or (kind == "pods" and key.startswith(PUBLIC_TEMPLATE_PREFIX)):
            return given
        template = picked(self.templates.found(key), CONTAINER)
        if kind == "pods":
            return given  # Each pod takes its own copy, and shows where it came from.
        del given["templateId"]
        return over_template(template, given)


def _limit(request: Request, default: int) -> int:
    if (limit := request.query.get("limit")) is None:
        return default
    if not 1 <= (whole_number(limit) or 0) <= _MAX_PAGE:
        raise InvalidRequest(f"limit must be from 1 to {_MAX_PAGE}")
    return int(limit)


def _age(key: str) -> tuple[int, str]:
    """Orders ids of one kind, oldest first."""
    return len(key), key


def _expanded(request: Request, layout: Layout, record: Record) -> dict[str, Any]:
    is_asked = request.query.get("includeTemplate", "false").lower() != "false"
    if not (is_asked and layout is V1["endpoints"]):
        return layout.show(record)
    return layout.show(record) | {"template": V1["templates"].show(template_of(record))}
