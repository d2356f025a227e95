"""The task-add API, as a plain state machine with a clock handed to it."""

import heapq
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from simkit.fakes.model import Model
from simkit.fakes.sections import TasksModel
from simkit.faults.backend import Backend, Choose
from simkit.faults.kinds import Fault
from simkit.ports import InvalidRequest, QuotaExceeded
from simkit.ports.tasks import (
    MalformedTaskReply,
    QueuedTask,
    TaskApiError,
    TaskCapabilities,
    TaskPage,
    TaskRequest,
)

BadReply = Literal[
    "system-error", "operation-error", "signed-out", "not-json", "bad-data", "no-tasks"
]
_BAD_REPLIES: dict[BadReply, str] = {
    "system-error": "code 50000, having done nothing",
    "operation-error": "code 50001, having done the work",
    "signed-out": "code 40100, having done nothing",
    "not-json": "a body that is not JSON, having done the work",
    "bad-data": "data that makes no sense, having done the work",
    "no-tasks": "no tasks and a total of 0, if that call is a listing",
}
_ENDINGS = (("success", 1), ("success", -1), ("failed", 1))
_REPOSITORY = re.compile(r"(?:\w+://[^/]+/(?:models/(?=[^/]+/[^/]))?)?([^/?#]+/[^/?#]+)")


def model_id_of(address: str) -> str:
    """The platform's "org/name" for an address. It shares no code with the submitter's key."""
    match = _REPOSITORY.match(address.strip())
    return match[1].removesuffix(".git") if match else address


@dataclass(frozen=True)
class TaskTruth:
    """A task's whole life, which is settled when it joins the queue."""

    id: int
    model_id: str
    gpu: str
    by_stranger: bool
    added_s: float
    start_s: float
    end_s: float
    ending: tuple[str, int]

    def seen_at(self, at_s: float) -> QueuedTask:
        if at_s >= self.end_s:
            return QueuedTask(self.id, self.model_id, self.gpu, *self.ending)
        status = "running" if at_s >= self.start_s else "waiting"
        return QueuedTask(self.id, self.model_id, self.gpu, status)

    def updated_s(self, at_s: float) -> float:
        return max((s for s in (self.start_s, self.end_s) if s <= at_s), default=self.added_s)


class FakeTasks(Backend):
    """One account's queue, first in first out. `tasks` is the truth for invariants."""

    server_faults = frozenset(
        {Fault.STALE_READ, Fault.BAD_REPLY, Fault.SERVER_CHANGE, Fault.REPEATED_ROW}
    )
    token = "xc-simulated-4f7d1c9be2a05368"
    secrets = (token,)
    adds_are_real = False  # A real task cannot be deleted, so no fault may come near its add.

    def __init__(
        self,
        model: TasksModel,
        now: Callable[[], float],
        choose: Choose = lambda count: 0,
        *,
        stale_read_s: float = 0,
        late_apply_s: float = 0,
        wrong_listings: int = 0,
    ) -> None:
        visible_s = max(model.visibility_delay_s, stale_read_s)
        self.capabilities = TaskCapabilities(visible_s, late_apply_s)
        self.tasks: list[TaskTruth] = []
        self.archived: set[int] = set()
        self.next_reply: BadReply | None = None
        self._model = model
        self._now = now
        self._choose = choose
        self._slots_free_s = [0.0] * model.slots
        self._wrong_listings_left = wrong_listings

    def extend_catalog(self, model: Model) -> None:
        self._model = model.tasks

    def depth(self) -> int:
        """The tasks that wait or run, whether or not listings show them yet."""
        now_s = self._now()
        return sum(task.end_s > now_s for task in self.tasks)

    def drained_at_s(self) -> float:
        """When the queue will be empty if nobody adds to it."""
        return max(self._now(), *self._slots_free_s)

    def add_as_stranger(self, address: str | None = None) -> QueuedTask:
        """Someone else who uses the account adds a task, and heeds no limit."""
        model_id = model_id_of(address or f"someone/model-{len(self.tasks) + 1}")
        return self._enqueue(model_id, self._model.gpus[0], by_stranger=True)

    def archive(self) -> None:
        """Drop the finished tasks from all later listings."""
        self.archived.update(task.id for task in self.tasks if task.end_s <= self._now())

    def add(self, token: str, request: TaskRequest) -> QueuedTask:
        bad_reply = self._admit(token)
        self._validate(request)
        model_id = model_id_of(request.model_address)
        task = self._enqueue(model_id, request.target_gpu, by_stranger=False)
        if bad_reply == "bad-data":
            raise MalformedTaskReply("data")
        _spoil(bad_reply, token)
        return task

    def list(
        self,
        token: str,
        cursor: str | None = None,
        *,
        status: str | None = None,
        model_id: str | None = None,
        page_size: int | None = None,
    ) -> TaskPage:
        bad_reply = self._admit(token)
        _spoil(bad_reply, token)
        if bad_reply == "no-tasks":
            self._wrong_listings_left -= 1
            return TaskPage(())
        if cursor is not None and not re.fullmatch(r"[1-9][0-9]{0,8}", cursor):
            raise InvalidRequest(f"{cursor!r} is not a page number")
        if page_size is not None and page_size < 1:
            raise InvalidRequest("a page holds at least one task")
        number, size = int(cursor or 1), page_size or self._model.page_size
        shown = [
            task
            for task in self._listed()
            if status in (None, task.status) and model_id in (None, task.model_id)
        ]
        return TaskPage(
            tuple(shown[(number - 1) * size : number * size]),
            str(number + 1) if number * size < len(shown) else None,
            -1 if bad_reply == "bad-data" else len(shown),
        )

    def apply_server_fault(
        self, fault: Fault, choose: Choose, target: str | None
    ) -> tuple[str, object] | None:
        if fault is Fault.SERVER_CHANGE:
            task = self.add_as_stranger(target)
            return f"gets {task} from someone else", task.id
        kinds = [kind for kind in _BAD_REPLIES if target in (None, kind)]
        if "no-tasks" in kinds and not self._wrong_listings_left:
            kinds.remove("no-tasks")
        if not kinds:
            return None
        self.next_reply = kinds[choose(len(kinds))]
        return f"will answer the next call with {_BAD_REPLIES[self.next_reply]}", None

    def _admit(self, token: str) -> BadReply | None:
        """Fail a call that gets no further than the door. Returns what is in store for the rest."""
        if token != self.token:
            raise TaskApiError.from_reply(401, None, "Unauthorized")
        bad_reply, self.next_reply = self.next_reply, None
        if bad_reply == "system-error":
            raise TaskApiError.from_reply(200, 50000, f"error in request with Xc-Token={token}")
        if bad_reply == "signed-out":
            raise TaskApiError.from_reply(200, 40100, f"the token {token} is not signed in")
        return bad_reply

    def _validate(self, request: TaskRequest) -> None:
        model = self._model
        for name, value in vars(request).items():
            if not isinstance(value, str) or not value:
                raise InvalidRequest(f"{name} must be text, and not empty")
        if request.target_gpu not in model.gpus:
            raise InvalidRequest(f"no GPU type {request.target_gpu!r}")
        if request.framework not in model.frameworks:
            raise InvalidRequest(f"no framework {request.framework!r}")
        if model.queue_limit and self.depth() >= model.queue_limit:
            raise QuotaExceeded(f"the account may have {model.queue_limit} unfinished tasks")
        if model.rejects_duplicates:
            held = ((t.model_id, t.gpu) for t in self.tasks if t.id not in self.archived)
            if (model_id_of(request.model_address), request.target_gpu) in held:
                raise InvalidRequest("there is a task for this model and GPU already")

    def _enqueue(self, model_id: str, gpu: str, *, by_stranger: bool) -> QueuedTask:
        now_s, times_s = self._now(), self._model.run_s
        start_s = max(now_s, self._slots_free_s[0])
        end_s = start_s + times_s[self._choose(len(times_s))]
        heapq.heapreplace(self._slots_free_s, end_s)
        task_id, ending = len(self.tasks) + 1, _ENDINGS[self._choose(len(_ENDINGS))]
        self.tasks.append(
            TaskTruth(task_id, model_id, gpu, by_stranger, now_s, start_s, end_s, ending)
        )
        return QueuedTask(task_id, model_id, gpu, "waiting")

    def _listed(self) -> Iterator[QueuedTask]:
        at_s = self._now() - self._lag_s
        # A replica's lag overlaps the index's own, so the longer of the two decides.
        indexed_s = min(at_s, self._now() - self._model.visibility_delay_s) + 1e-9
        tasks = [t for t in self.tasks if t.added_s <= indexed_s and t.id not in self.archived]
        if self._model.order != "oldest-first":
            tasks.reverse()
        if self._model.order == "last-updated-first":
            tasks.sort(key=lambda task: -task.updated_s(at_s))
        return (task.seen_at(at_s) for task in tasks)


def _spoil(bad_reply: BadReply | None, token: str) -> None:
    if bad_reply == "operation-error":
        raise TaskApiError.from_reply(200, 50001, f"operation failed for Xc-Token={token}")
    if bad_reply == "not-json":
        raise MalformedTaskReply("json")
