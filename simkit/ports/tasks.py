"""The task-add API: an account's queue of model verification jobs, each of which takes a GPU."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from simkit.ports.errors import NotFound, OutcomeUnknown, PortError, Unauthorized
from simkit.ports.operations import Page, operation, port

__all__ = [
    "MalformedTaskReply",
    "QueuedTask",
    "TaskApiError",
    "TaskCapabilities",
    "TaskPage",
    "TaskPort",
    "TaskRequest",
]


@dataclass(frozen=True)
class TaskRequest:
    """All six fields are required."""

    model_address: str = field(repr=False)  # A URL can hold credentials.
    task_type: str
    target_gpu: str
    framework: str
    strategy_id: str
    config_params: str = field(repr=False)  # YAML text.

    @property
    def label(self) -> str:
        """The end of the address, which is safe to print."""
        path = self.model_address.partition("?")[0].partition("#")[0].rstrip("/")
        return path.rpartition("/")[2].rpartition("@")[2]


@dataclass(frozen=True)
class QueuedTask:
    id: int
    model_id: str  # "org/name", where the request had an address.
    gpu: str
    status: str  # "waiting", "running", "success" or "failed". A platform may have more.
    verify_result: int = 1  # -1 for a failed verification. It means nothing before "success".

    def __str__(self) -> str:
        return f"task {self.id} ({self.model_id}, {self.status})"


@dataclass(frozen=True)
class TaskPage(Page[QueuedTask]):
    total: int = 0  # Over all pages, at the moment when this one was made.

    def __str__(self) -> str:
        return f"{super().__str__()}, of {self.total}"


@dataclass(frozen=True)
class TaskCapabilities:
    """What an adapter declares about its platform."""

    visibility_delay_s: float  # Listings show every task that is older than this.
    late_apply_s: float  # An add that has not taken effect after this long never will.


class TaskApiError(PortError):
    """A reply that reports a failure. Its text is the server's, and may quote the token."""

    http_status: int
    code: int | None  # From the envelope, if there was one.

    @staticmethod
    def from_reply(http_status: int, code: int | None, message: str) -> "TaskApiError":
        """The error, which is also a `Rejected` only if the reply proves that nothing was done."""
        kind: type[TaskApiError] = PlatformFailed
        if code in (40100, 40101) or http_status == 401:
            kind = TokenRefused
        elif code == 40400:
            kind = NoSuchResource
        error = kind(f"HTTP {http_status}, code {code}: {message}")
        error.http_status, error.code = http_status, code
        return error


class PlatformFailed(TaskApiError, OutcomeUnknown):
    pass


class TokenRefused(TaskApiError, Unauthorized):
    pass


class NoSuchResource(TaskApiError, NotFound):
    pass


class MalformedTaskReply(OutcomeUnknown):
    """The reply cannot be understood. `part` is the outermost layer that is wrong."""

    def __init__(self, part: Literal["json", "data", "records"]) -> None:
        super().__init__(f"the reply has malformed {part}")
        self.part = part


@port("tasks")
class TaskPort(Protocol):
    """There is no idempotency key: each add that arrives starts a job.

    An adapter that was set up with a token uses that one when a call's token is empty.
    """

    @property
    def capabilities(self) -> TaskCapabilities: ...

    @operation("create", "add {request.label} on {request.target_gpu}")
    async def add(self, token: str, request: TaskRequest) -> QueuedTask: ...

    @operation("list", "list tasks")
    async def list(
        self,
        token: str,
        cursor: str | None = None,
        *,
        status: str | None = None,
        model_id: str | None = None,
        page_size: int | None = None,
    ) -> TaskPage:
        """The account's tasks, finished ones too. Pages go by number, so a change shifts them.

        A page has at most `page_size` tasks. With none given, the size is the platform's choice.
        """
