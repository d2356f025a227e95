"""REST v1 and v2. They differ in their layouts, their listings and a few statuses."""

from collections.abc import Iterable
from typing import Any

from simkit.ports import InvalidRequest, NotFound
from simkit.wire.messages import HttpError, Request, Response, Unsupported
from simkit.wire.runpod.endpoints import CONTAINER, template_of
from simkit.wire.runpod.job_api import JobApi
from simkit.wire.runpod.layout import Layout
from simkit.wire.runpod.records import Collection, Record, picked, referred_to
from simkit.wire.runpod.rest_layouts import V1, V2
from simkit.wire.vendor import route

_V1_FILTERS = ("id", "name", "desiredStatus")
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
        if kind == "pods" and given.get("computeType") != "CPU" and not given.get("gpuTypeId"):
            given["gpuTypeId"] = _DEFAULT_POD_GPU
        return Response.json(layout.show(await collection.create(given)), layout.created_status)

    @route("POST", "/v2/{kind}")
    async def create_in_v2(self, request: Request, kind: str) -> Response:
        layout, collection = self._resource(request, kind)
        given = self._unlinked(layout.read(request.json(), is_new=True))
        return Response.json(layout.show(await collection.create(given)), layout.created_status)

    @route("GET", "/v1/{kind}")
    async def list_in_v1(self, request: Request, kind: str) -> list[Record]:
        filters = _V1_FILTERS if kind == "pods" else ()
        layout, collection = self._resource(request, kind, filters)
        wanted = picked(request.query, filters).items()
        records = [record for record in await collection.all() if wanted <= record.items()]
        return [_expanded(request, layout, record) for record in records]

    @route("GET", "/v2/{kind}")
    async def list_in_v2(self, request: Request, kind: str) -> Record:
        is_paged = kind == "serverless" and bool(request.query)
        layout, collection = self._resource(request, kind, ("limit", "cursor") * is_paged)
        records, cursor = await self._page(request) if is_paged else (await collection.all(), None)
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
        given = given if request.path.startswith("/v1/") else self._unlinked(given)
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

    @route("GET", "/v2/catalog/gpus")
    def gpus(self, request: Request) -> Record:
        _allow_parameters(request, ())
        return {
            "gpus": [
                picked(gpu, ("id", "pool"))
                | {"name": gpu["displayName"], "memory": gpu["memoryInGb"]}
                | {"price": {"secure": gpu["securePrice"]}}
                for gpu in self.catalog.gpu_types()
            ]
        }

    def _resource(
        self, request: Request, kind: str, parameters: Iterable[str] = ()
    ) -> tuple[Layout, Collection]:
        layouts = V1 if request.path.startswith("/v1/") else V2
        if kind not in layouts:
            raise Unsupported(f"the route {request.method} {request.path} of {self.name}")
        expands = ("includeTemplate",) * (layouts[kind] is V1["endpoints"])
        _allow_parameters(request, (*parameters, *expands))
        return layouts[kind], getattr(self, layouts[kind].collection)

    def _unlinked(self, given: Record) -> Record:
        """In v2 a template is copied once, and later edits to it reach nothing."""
        if key := given.pop("templateId", None):
            return picked(referred_to(self.templates, key), CONTAINER) | given
        return given

    async def _page(self, request: Request) -> tuple[list[Record], str | None]:
        limit = request.query.get("limit", str(_MAX_PAGE))
        if not (limit.isdecimal() and len(limit) < 5 and 1 <= int(limit) <= _MAX_PAGE):
            raise InvalidRequest(f"limit must be from 1 to {_MAX_PAGE}")
        page = await self.endpoints.port.list(request.query.get("cursor") or None)
        items = page.items[: int(limit)]
        # The port's cursor is the id of the newest endpoint shown.
        newest = max(items, key=lambda e: (len(e.id), e.id), default=None)
        cursor = newest.id if newest and len(items) < len(page.items) else page.next_cursor
        return [self.endpoints.shown(endpoint) for endpoint in items], cursor


def _allow_parameters(request: Request, names: Iterable[str]) -> None:
    given = {name for name, value in request.query.items() if value != "false"}
    if unknown := sorted(given - set(names)):
        raise Unsupported(f"the parameter {unknown[0]} of RunPod's {request.path}")


def _expanded(request: Request, layout: Layout, record: Record) -> dict[str, Any]:
    if request.query.get("includeTemplate", "false").lower() == "false":
        return layout.show(record)
    return layout.show(record) | {"template": V1["templates"].show(template_of(record))}
