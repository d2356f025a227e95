"""The task-add API over the tasks port. docs/reference/vendors.md says what is a guess."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import msgspec

from simkit.fakes.model import Model
from simkit.fakes.tasks.queue import FakeTasks, TaskTruth
from simkit.ports import (
    InvalidRequest,
    NoCapacity,
    OutcomeUnknown,
    PortError,
    QuotaExceeded,
    Unauthorized,
)
from simkit.ports.tasks import (
    MalformedTaskReply,
    QueuedTask,
    TaskApiError,
    TaskPage,
    TaskPort,
    TaskRequest,
)
from simkit.wire.messages import HttpError, Request, Response, Unsupported, timestamp
from simkit.wire.task_add import DUMMY_KEYS
from simkit.wire.vendor import CertifySetup, Vendor, route

_EVERY_TASK = 10**9
# The filters that the port lacks, and the field of a record that each is compared with.
_LATE_FILTERS = {"gpuType": "gpu", "taskId": "id", "verifyResult": "verify_result"}
_PAGE_PARAMETERS = {"current", "pageSize", "onlyMine", "status", "modelId", *_LATE_FILTERS}


class _AddBody(msgspec.Struct, rename="camel"):
    model_address: str
    task_type: str
    target_gpu: str
    framework: str
    strategy_id: str
    config_params: str


class TaskAdd(Vendor):
    """The service has no default address: subclass this and set `urls` to the one you use."""

    name = "task-add"
    urls = ("https://task-add.example",)
    dummy_keys = DUMMY_KEYS
    environment: ClassVar[Mapping[str, str]] = {"XC_BASE_URL": "{url}/task-add"}

    @classmethod
    def certify_setup(cls, adapter: str, model: Model) -> CertifySetup:
        options = {
            "visibility_delay_s": model.tasks.visibility_delay_s,
            "late_apply_s": model.bounds.late_apply_s,
        }
        address = "https://models.example/simkit"
        forms: dict[type[PortError], list[PortError]] = {
            Unauthorized: [
                TaskApiError.from_reply(*it, "refused") for it in ((200, 40101), (403, 40101))
            ],
            OutcomeUnknown: [TaskApiError.from_reply(502, 40100, "from a gateway")],
        }
        # The platform documents no code for a full queue.
        lacks = {"QuotaExceeded"}
        return CertifySetup(
            model.tasks.gpus[0], address, adapter_options=options, lacks=lacks, error_forms=forms
        )

    @route("POST", "/api/adapt/task/add")
    async def add(self, request: Request) -> Response:
        _refuse_others(request.query, set(), "parameter")
        _refuse_others(request.json(), set(_AddBody.__struct_encode_fields__), "field")
        asked = TaskRequest(**msgspec.structs.asdict(request.json(_AddBody)))
        task = await self.port(TaskPort).add(_token(request), asked)
        added = self._timestamp(self._truth_of(task).added_s)
        return _success(
            {
                "id": task.id,
                "name": task.model_id,
                "status": task.status,
                "createTime": added,
                "updateTime": added,
            }
        )

    @route("GET", "/api/adapt/task/page")
    async def page(self, request: Request) -> Response:
        _refuse_others(request.query, _PAGE_PARAMETERS, "parameter")
        query, model = {k: v for k, v in request.query.items() if v}, self.model.tasks
        number = _positive(query, "current", 1)
        size = min(_positive(query, "pageSize", model.page_size), model.max_page_size)
        wanted = {field: query[name] for name, field in _LATE_FILTERS.items() if name in query}
        if wanted:
            page = await self._every_task(request, query.get("modelId"), query.get("status"))
            found = [
                task
                for task in page.items
                if all(str(getattr(task, field)) == value for field, value in wanted.items())
            ]
            shown = found[(number - 1) * size : number * size]
            page = replace(page, items=tuple(shown), total=len(found))
        else:
            page = await self.port(TaskPort).list(
                _token(request),
                str(number),
                status=query.get("status"),
                model_id=query.get("modelId"),
                page_size=size,
            )
        return _success(
            {
                "current": number,
                "size": size,
                "pages": math.ceil(page.total / size),
                "total": page.total,
                "records": [self._record(task) for task in page.items],
            }
        )

    @route("GET", "/api/adapt/task/log")
    async def log(self, request: Request) -> Response:
        _refuse_others(request.query, {"taskId"}, "parameter")
        task_id = _positive(request.query, "taskId", None)
        for task in (await self._every_task(request)).items:
            if task.id == task_id:
                return _success(f"simulated {task} on {task.gpu}\n")
        raise TaskApiError.from_reply(200, 40400, f"there is no task {task_id}")

    @route("GET", "/api/computility/models/search-by-model-id")
    async def search(self, request: Request) -> Response:
        _refuse_others(request.query, {"modelId"}, "parameter")
        if not (model_id := request.query.get("modelId")):
            raise HttpError(400, "modelId is required")
        tasks = sorted((await self._every_task(request, model_id)).items, key=lambda t: t.id)
        if not tasks:
            return _success({"isInDB": False, "modelInfo": None, "verifyResult": {}})
        author, _, name = model_id.partition("/")
        about = {
            "modelId": model_id,
            "modelName": name,
            "authorName": author,
            "source": "simkit",
            "createTime": self._timestamp(self._truth_of(tasks[0]).added_s),
        }
        results = {task.gpu: self._record(task) for task in tasks if task.status == "success"}
        return _success({"isInDB": True, "modelInfo": about, "verifyResult": results})

    def failure(self, request: Request, error: PortError) -> Response:
        if isinstance(error, MalformedTaskReply):
            if error.part == "json":
                return Response(200, b"<html>Please wait</html>", {"content-type": "text/html"})
            return _success("unexpected")
        if isinstance(error, TaskApiError):
            message = str(error).partition(": ")[2]
            return _envelope(error.http_status, error.code or 40100, message)
        if isinstance(error, InvalidRequest):
            return self.refusal(request, 400, str(error))
        if isinstance(error, QuotaExceeded | NoCapacity):
            return self.refusal(request, 409, str(error))
        return super().failure(request, error)

    def refusal(self, request: Request, status: int, message: str) -> Response:
        # The documented codes are an HTTP status and two more digits; the others follow suit.
        return _envelope(status, status * 100, message)

    async def _every_task(
        self, request: Request, model_id: str | None = None, status: str | None = None
    ) -> TaskPage:
        page = await self.port(TaskPort).list(
            _token(request), status=status, model_id=model_id, page_size=_EVERY_TASK
        )
        if page.total < 0:
            raise MalformedTaskReply("data")
        return page

    def _timestamp(self, at_s: float) -> str:
        return timestamp(self.date_at(at_s))

    def _truth_of(self, task: QueuedTask) -> TaskTruth:
        fake: FakeTasks = self.truth(TaskPort)
        return fake.tasks[task.id - 1]

    def _record(self, task: QueuedTask) -> dict[str, Any]:
        truth = self._truth_of(task)
        # By the status shown, which a lagging read may have from the past.
        since_s = {"waiting": truth.added_s, "running": truth.start_s}.get(task.status, truth.end_s)
        verdict = "passed" if task.verify_result == 1 else "failed"
        return {
            "taskId": task.id,
            "modelId": task.model_id,
            "gpuType": task.gpu,
            "status": task.status,
            "statusText": task.status,
            "verifyResult": task.verify_result,
            "verifyResultText": verdict if task.status == "success" else "",
            "updateTime": self._timestamp(since_s),
        }


def _token(request: Request) -> str:
    return request.headers.get("xc-token", "")


def _refuse_others(given: Mapping[str, Any], known: set[str], kind: str) -> None:
    if others := sorted(given.keys() - known):
        raise Unsupported(f"the {kind} {others[0][:80]!r} of task-add")


def _positive(query: Mapping[str, str], name: str, default: int | None) -> int:
    text = query.get(name, str(default))
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise HttpError(400, f"{name} must be a whole number from 1 to 999,999,999")
    return int(text)


def _success(data: object) -> Response:
    return Response.json({"code": 0, "message": "ok", "data": data})


def _envelope(status: int, code: int, message: str) -> Response:
    return Response.json({"code": code, "message": message, "data": None}, status)
