"""The contract of the task-add port. A task cannot be deleted, so the clauses add few."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule
from msgspec import structs

from simkit.certify.clause import Contract
from simkit.certify.context import ClauseContext, expect, expect_equal, raises
from simkit.certify.contracts.refusals import Call, add_refusal_clauses
from simkit.certify.errors import Broken
from simkit.certify.fake_port import FakePort
from simkit.certify.met import SECOND_PAGE
from simkit.certify.sequences import MOST_CREATES, Side, StepRecorder, add_sequence_clause
from simkit.certify.tracker import ResourceTracker, TrackedResource
from simkit.fakes.model import Model, load_model
from simkit.fakes.tasks.queue import FakeTasks, model_id_of
from simkit.ports import OutcomeUnknown, PortError, QuotaExceeded, Rejected, Unauthorized, read_all
from simkit.ports.tasks import QueuedTask, TaskPage, TaskPort, TaskRequest

# The rest of a request. Each can be set in [resource.options].
_DEFAULTS = {
    "task_type": "text-generation",
    "framework": "vllm",
    "strategy_id": "00000000-0000-4000-8000-000000000001",
    "config_params": "framework: vllm\napi: completion\nlang: en\n",
}
_SMALL_PAGE = 2
_FIELDS = tuple(field.name for field in fields(TaskRequest))


class TaskTracker(ResourceTracker):
    billed = False
    permanent = True

    def made_by(self, method: str, arguments: Mapping[str, Any]) -> TrackedResource | None:
        return TrackedResource(
            model_id_of(arguments["request"].model_address), kind="task", counted=False
        )

    def shown_in(self, result: Any) -> Iterable[TrackedResource]:
        tasks = result.items if isinstance(result, TaskPage) else (result,)
        return (TrackedResource(t.model_id, str(t.id), kind="task", counted=False) for t in tasks)


def fresh_request(context: ClauseContext, name: str = "") -> TaskRequest:
    resource = context.config.resource
    rest = {name: str(resource.options.get(name, value)) for name, value in _DEFAULTS.items()}
    address = f"{str(resource.image).rstrip('/')}/{name or context.name('model')}"
    return TaskRequest(model_address=address, target_gpu=str(resource.size), **rest)


CONTRACT = Contract(
    TaskPort,
    version=2,
    tracker=TaskTracker(),
    read=lambda context, port: port.list(""),
    create=lambda context, port: port.add("", fresh_request(context)),
    needs=("size", "image"),
    states=("waiting", "running", "success", "failed"),
    errors=(QuotaExceeded,),
    fields=(*_FIELDS, "verify_result"),
)


async def add(context: ClauseContext, request: TaskRequest | None = None) -> QueuedTask:
    task: QueuedTask = await context.port.add(
        context.adapter.token, request or fresh_request(context)
    )
    return task


async def listed(context: ClauseContext, **filters: Any) -> list[QueuedTask]:
    return await read_all(
        lambda cursor: context.port.list(context.adapter.token, cursor, **filters)
    )


@CONTRACT.clause("list.unknown-model-is-empty")
async def _unknown_model(context: ClauseContext) -> None:
    """A listing for a model that has no task is empty, has a total of 0, and is not an error."""
    model_id = model_id_of(fresh_request(context).model_address)
    page = await context.port.list(context.adapter.token, model_id=model_id)
    expect_equal((page.items, page.next_cursor, page.total), ((), None, 0), "the page")


@CONTRACT.clause("list.wrong-token")
async def _wrong_token(context: ClauseContext) -> None:
    """A wrong token is Unauthorized, never an empty queue, and the error does not repeat it."""
    token = context.name("not-a-token")
    with raises(Unauthorized):
        try:
            await context.port.list(token)
        except PortError as error:
            expect(token not in f"{error} {error!r}", "the error repeats the token")
            raise


@CONTRACT.clause("add.is-listed-once", creates=1, at_once=0, fields=("model_address", "target_gpu"))
async def _is_listed(context: ClauseContext) -> None:
    """Within the visibility delay, one add is one task, with the id, model and GPU of its reply."""
    task = await add(context, request := fresh_request(context))
    wanted = (task.id, model_id_of(request.model_address), request.target_gpu)
    expect_equal((task.id, task.model_id, task.gpu), wanted, "the reply")
    await context.pace.sleep(context.guard.visibility_s)  # A second task would show by then too.
    async for attempt in context.until_visible():
        with attempt:
            found = [t for t in await listed(context) if t.model_id == task.model_id]
            expect_equal([(t.id, t.model_id, t.gpu) for t in found], [wanted], "the model's tasks")
            expect(found[0].status, "the task has no status")


@CONTRACT.clause("add.blank-field", creates=1, at_once=0)
async def _blank_field(context: ClauseContext) -> None:
    """A request with an empty field is refused for certain."""
    with raises(Rejected):
        await add(context, replace(fresh_request(context), strategy_id=""))


@CONTRACT.clause("list.bad-page-is-refused")
async def _bad_page(context: ClauseContext) -> None:
    """A cursor that no listing gave, or a page of no tasks, is refused for certain."""
    for asked in ({"cursor": "x"}, {"cursor": "0"}, {"page_size": -1}):
        with raises(Rejected):
            await context.port.list(context.adapter.token, **asked)


@CONTRACT.clause("list.all-pages", creates=_SMALL_PAGE + 1, at_once=0)
async def _all_pages(context: ClauseContext) -> None:
    """With more tasks than fit a page, `next_cursor` leads to every one of them."""
    added = {(await add(context)).id for _ in range(_SMALL_PAGE + 1)}
    await context.port.list(context.adapter.token, page_size=1)

    async def small_page(cursor: str | None) -> TaskPage:
        page: TaskPage = await context.port.list(
            context.adapter.token, cursor, page_size=_SMALL_PAGE
        )
        expect(len(page.items) <= _SMALL_PAGE, f"a page of {_SMALL_PAGE} had {len(page.items)}")
        expect(page.total >= len(added), f"the total is {page.total}, after {len(added)} adds")
        return page

    async for attempt in context.until_visible():
        with attempt:
            if missing := added - {task.id for task in await read_all(small_page)}:
                raise Broken(f"no page has the tasks {sorted(missing)}")
    context.meet(SECOND_PAGE)


@CONTRACT.clause("list.filters", creates=2, at_once=0)
async def _filters(context: ClauseContext) -> None:
    """A filter on the model or the status keeps the tasks that match, and no others."""
    tasks = [await add(context), await add(context)]
    async for attempt in context.until_visible():
        with attempt:
            for task in tasks:
                found = await listed(context, model_id=task.model_id)
                expect_equal([t.id for t in found], [task.id], f"the tasks of {task.model_id}")
            now = found[0].status
            other = "failed" if now != "failed" else "success"
            same = await listed(context, model_id=task.model_id, status=now)
            expect_equal([t.id for t in same], [task.id], f"its tasks with the status {now}")
            rest = await listed(context, model_id=task.model_id, status=other)
            expect_equal(rest, [], f"its tasks with the status {other}")


@CONTRACT.clause("list.adds-up")
async def _adds_up(context: ClauseContext) -> str:
    """The pages hold as many tasks as `total` says, each once, with a whole number as its id."""
    # Somebody else's add shifts the pages, so one listing that adds up is enough.
    async for attempt in context.until_visible():
        with attempt:
            total = (await context.port.list(context.adapter.token)).total
            size = max(_SMALL_PAGE, total // 3)
            ids = [task.id for task in await listed(context, page_size=size)]
            expect(all(type(each) is int for each in ids), "a task's id is not an int")
            expect_equal(len(set(ids)), len(ids), "the distinct tasks listed")
            expect_equal(len(ids), total, "the tasks on all pages")
    return f"{total} tasks"


@CONTRACT.clause("add.cloud-gets-every-field", creates=4, at_once=0, staged=True, fields=_FIELDS)
async def _cloud_gets_every_field(context: ClauseContext) -> None:
    """The platform gets each field as it was given, once, and the reply names its model."""
    model = context.stage.model.tasks
    other = TaskRequest("", "other-type", model.gpus[-1], model.frameworks[-1], "7", 'a: "é"\n')
    addresses = ("models/org/{}/tree/main", "org/{}.git", "models/{}")
    others = [
        replace(other, model_address=f"https://hub.example/{it.format(context.name())}")
        for it in addresses
    ]
    for request in (fresh_request(context), *others):
        before = context.stage.on(TaskPort, lambda queue: len(queue.tasks))
        task = await add(context, request)
        got = context.stage.received("tasks.add")["request"]
        for name in _FIELDS:
            expect_equal(getattr(got, name), getattr(request, name), f"the {name} that arrived")
        new = context.stage.on(TaskPort, lambda queue: queue.tasks)[before:]
        wanted = [QueuedTask(it.id, it.model_id, it.gpu, "waiting") for it in new]
        expect_equal([task], wanted, "the reply, beside the platform's new tasks")


@CONTRACT.clause(
    "list.shows-every-status", creates=1, at_once=0, staged=True, fields=("verify_result",)
)
async def _every_status(context: ClauseContext) -> None:
    """The listing shows each status and each verification result as the platform has them."""
    task, never_s = await add(context), float("inf")
    for start_s, end_s, ending in (
        (never_s, never_s, ("waiting", 1)),
        (0, never_s, ("running", 1)),
        *((0, 0, ending) for ending in (("success", 1), ("success", -1), ("failed", 1))),
    ):
        tasks = context.stage.on(TaskPort, lambda queue: queue.tasks)
        tasks[-1] = replace(tasks[-1], start_s=start_s, end_s=end_s, ending=ending)
        wanted = replace(task, status=ending[0], verify_result=ending[1])
        async for attempt in context.until_visible():
            with attempt:
                expect_equal(await listed(context, model_id=task.model_id), [wanted], "the task")


@CONTRACT.clause("errors.bad-replies-are-sorted", staged=True)
async def _bad_replies(context: ClauseContext) -> None:
    """A 200 that reports a failure or makes no sense is OutcomeUnknown, or else Unauthorized."""
    unknown = ("system-error", "operation-error", "not-json", "bad-data")
    for reply, kind in (*((it, OutcomeUnknown) for it in unknown), ("signed-out", Unauthorized)):
        for call in (CONTRACT.create, CONTRACT.read):
            context.stage.on(TaskPort, lambda it: setattr(it, "next_reply", reply))  # noqa: B023
            async with context.stranger() as port:
                with raises(kind):
                    try:
                        await call(context, port)
                    except PortError as error:
                        expect(context.adapter.token not in str(error), "the error has the token")
                        raise


async def _every_call(context: ClauseContext) -> dict[str, Call]:
    return {"list": lambda port: port.list("")}


add_refusal_clauses(CONTRACT, "add", _every_call, creates=0)


class TaskSteps(StepRecorder):
    """No model is added twice, since a platform may punish duplicates."""

    @initialize()
    def begin(self) -> None:
        self.steps.append(("create", 0))

    @precondition(lambda self: self.may_create)
    @rule()
    def create(self) -> None:
        self.steps.append(("create", self.creates))

    @rule(which=st.none() | st.integers(0, MOST_CREATES - 1), size=st.none() | st.integers(1, 3))
    def find(self, which: int | None, size: int | None) -> None:
        self.steps.append(("find", which, size))


class TaskSide(Side):
    """Statuses, ids and order are the platform's own, and are left out."""

    reads = frozenset({"find"})

    @classmethod
    def model(cls, context: ClauseContext) -> Model:
        model, request = load_model(), fresh_request(context, "any")
        offered = {"gpus": [request.target_gpu], "frameworks": [request.framework]}
        return structs.replace(model, tasks=structs.replace(model.tasks, **offered))

    async def create(self, which: int) -> object:
        task = await self.port.add(self._token, self._request(which))
        return task.model_id, task.gpu

    async def find(self, which: int | None, size: int | None) -> object:
        model_id = None if which is None else model_id_of(self._request(which).model_address)
        asked = {"model_id": model_id, "page_size": size}
        tasks: list[QueuedTask] = await read_all(
            lambda at: self.port.list(self._token, at, **asked)
        )
        return sorted((t.model_id, t.gpu) for t in tasks if f"{self.stem}-" in t.model_id)

    async def view(self) -> object:
        return await self.find(None, None)

    @property
    def _token(self) -> str:
        return FakeTasks.token if isinstance(self.port, FakePort) else self.context.adapter.token

    def _request(self, which: int) -> TaskRequest:
        return fresh_request(self.context, f"{self.stem}-{which}")


add_sequence_clause(CONTRACT, TaskSteps, TaskSide)
