"""Runs a subject in simulated processes, and records what is asked of it and how that ends."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import inspect
import sys
from collections.abc import Awaitable, Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from simkit.engine.sim import Sim
from simkit.errors import InputError
from simkit.invariants.base import SubjectRequest
from simkit.kernel import sources
from simkit.kernel.context import running
from simkit.kernel.modules import PrivateModules, modules_of
from simkit.kernel.process import Process, cancel_scope
from simkit.kernel.signals import signals_of
from simkit.kernel.tracer import tracer_of
from simkit.kernel.waits import who_waits
from simkit.suites.subject import Subject, environment_of

S = TypeVar("S", bound=Subject)
Work = Callable[[S], Awaitable[Any]]
_MAX_THREADS = 64
_MISTAKES = (AttributeError, ImportError, NameError, TypeError)


@functools.lru_cache(maxsize=256)
def check_signature(function: Callable[..., Any] | None, arguments: int) -> None:
    try:
        if function is not None:
            inspect.signature(function).bind(*range(1 + arguments))
    except TypeError as error:
        name = getattr(function, "__qualname__", function)
        raise InputError(f"{name} must take self and {arguments} more: {error}") from None


async def invoke(method: Callable[..., Any], *args: Any) -> Any:
    """Await a subject's method. A synchronous one gets a thread, and may run its own loop."""
    check_signature(getattr(method, "__func__", None), len(args))
    if inspect.iscoroutinefunction(method):
        return await method(*args)
    result = await asyncio.get_running_loop().run_in_executor(None, method, *args)
    return await result if inspect.isawaitable(result) else result


def wrong_result(subject: Subject, method: str, wanted: str, result: object) -> InputError:
    got = type(result).__name__
    return InputError(f"{type(subject).__name__}.{method} must return {wanted}, and gave a {got}")


async def tracked_ids(subject: Any) -> list[str]:
    """What the subject's `tracked` says, in order."""
    result = await invoke(subject.tracked)
    if isinstance(result, str | Mapping) or not isinstance(result, Collection):
        raise wrong_result(subject, "tracked", "a list of ids", result)
    # A UUID will do, and a whole record will not.
    plain: object = object.__str__
    if odd := [it for it in result if not isinstance(it, int) and type(it).__str__ is plain]:
        raise wrong_result(subject, "tracked", "a list of ids", odd[0])
    return sorted(map(str, result))


def home_of(kind: type) -> str | None:
    """The "module:Class" by which a process loads its own copy, if it can."""
    is_importable = "<locals>" not in kind.__qualname__ and kind.__module__ in sys.modules
    if is_importable and kind.__module__ != "__main__":
        return f"{kind.__module__}:{kind.__qualname__}"
    return None


class _Instance(Generic[S]):
    """One process, from its start until it dies."""

    def __init__(
        self, sim: Sim, kind: type[S], name: str, faultable: bool, attributes: dict[str, Any]
    ) -> None:
        self._sim, self._kind, self._attributes = sim, kind, attributes
        self._loop: asyncio.AbstractEventLoop | None = None
        self._subject: S | None = None
        self._queued: list[Callable[[], object]] = []
        self._home = home = home_of(kind)
        self.process = Process(
            self._serve,
            (),
            name=name,
            env=environment_of(kind),
            cwd=str(sim.dir),
            daemon=True,
            restart=False,
            modules=lambda: PrivateModules(kind.modules, home),
            faultable=faultable,
        )
        # A start that fails is reported through the requests that were waiting for it.
        self.process._outcome_seen = True

    def submit(self, job: Callable[[S], Any]) -> None:
        def start() -> None:
            assert self._loop is not None and self._subject is not None
            self._loop.create_task(job(self._subject), context=contextvars.Context())

        if self._subject is None:
            self._queued.append(start)
        else:
            start()

    async def _serve(self) -> None:
        cancel_scope.set(None)
        signals_of(running().process).on_any_thread = True
        self._loop = asyncio.get_running_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(_MAX_THREADS))
        modules = modules_of(running().process)
        subject = (modules.resolve(self._home) if self._home else self._kind)(self._sim)
        vars(subject).update(self._attributes)
        if type(subject).start is not Subject.start:
            await invoke(subject.start)
        self._subject = subject
        for start in self._queued:
            start()
        await self._loop.create_future()


class Host(Generic[S]):
    """Processes are known by name, start when first needed, and start again after they die."""

    def __init__(self, sim: Sim, family: type[S]) -> None:
        kind = sim.subject
        if kind is None or not issubclass(kind, family):
            raise InputError(f"this scenario needs a subject that is a {family.__name__}")
        self.kind: type[S] = kind
        # Set on each new instance of the subject, before it starts.
        self.attributes: dict[str, Any] = {}
        self._sim = sim
        self._kernel = sim._kernel
        self._instances: dict[str, _Instance[S]] = {}
        self._turns: dict[str, asyncio.Lock] = {}

    def process_for(self, wanted: str) -> str:
        """A subject that does not claim to be safe in several processes gets only the first."""
        return wanted if getattr(self.kind, "concurrent_processes", True) else "a"

    def record(self, actor: str, kind: str, text: str, data: object = None) -> None:
        self._kernel.record(actor, kind, text, data)

    def _is_untried(self) -> bool:
        """Whether nothing has happened yet that could explain a failure."""
        return not any(event.kind in ("fault", "end") for event in self._kernel.history)

    def stop_all(self) -> None:
        for process in [*self._turns, *self._instances]:
            self.stop(process)

    def restart(self, process: str) -> None:
        """The next request starts a new one, on the same disk."""
        self.record(process, "process", "is restarted")
        self.stop(process)

    def stop(self, process: str) -> None:
        """End the process, as when a command exits."""
        if instance := self._instances.pop(process, None):
            instance.process._now.kill()

    async def request_in_turn(
        self, request: SubjectRequest, text: str, work: Work[S], within_s: float
    ) -> SubjectRequest:
        """As `request`, overlapping others only as far as the subject claims to be safe."""
        request.process = self.process_for(request.process)
        turn = self._turns.setdefault(request.process, asyncio.Lock())
        may_overlap = getattr(self.kind, "concurrent_calls", True)
        async with contextlib.nullcontext() if may_overlap else turn:
            return await self.request(request, text, work, within_s)

    async def request(
        self,
        request: SubjectRequest,
        text: str,
        work: Work[S],
        within_s: float,
        *,
        faultable: bool = True,
    ) -> SubjectRequest:
        """Run `work(subject)` in `request.process`. Nothing is raised: see `request.status`."""
        instance = self._instances.get(request.process)
        if instance is None or not instance.process.alive:
            instance = _Instance(
                self._sim, self.kind, request.process, faultable, dict(self.attributes)
            )
            self._instances[request.process] = instance
        ended = asyncio.get_running_loop().create_future()
        sim_process = instance.process._now

        def end(status: Any, detail: str, error: BaseException | None = None) -> None:
            if request.status == "running":
                request.status, request.detail, request.error = status, detail, error
                if tracer := tracer_of(self._kernel):
                    tracer.surfaced(error)
                self.record(request.process, "end", f"{request.action} {detail}", request)
                # The place is for messages only: a history must not depend on where files are.
                request.detail += sources.raised_at(error) if error else ""
                if not ended.done():
                    ended.set_result(None)

        def on_death() -> None:
            error = instance.process._error
            if error is None:
                end("killed", "is cut short")
            elif isinstance(error, _MISTAKES) and self._is_untried():
                said = self._kernel.describe(error) + sources.raised_at(error)
                said = "\n".join([said, *sources.installed_traceback(error)])
                self._kernel.abort(InputError(f"the subject fails as it starts: {said}"))
            else:
                end("error", f"fails at start-up with {self._kernel.describe(error)}", error)

        async def job(subject: S) -> None:
            cancel_scope.set(asyncio.current_task() if faultable else None)
            try:
                request.result = await work(subject)
            except asyncio.CancelledError:
                end("cancelled", "is cancelled")
            except InputError as error:
                self._kernel.abort(error)
            except (Exception, SystemExit) as error:
                end("error", f"raises {self._kernel.describe(error)}", error)
            else:
                end("ok", f"returns {self._kernel.portable(str(request.result))}")

        request.began_s = self._sim.now
        self.record(request.process, "begin", f"is asked to {text}", request)
        sim_process.on_death.append(on_death)
        instance.submit(job)
        await asyncio.wait([ended], timeout=within_s)
        if not ended.done():
            waits = who_waits(self._kernel, spawned_only=True)
            end("timeout", f"has not returned after {within_s:g} s")
            request.detail = "\n".join([request.detail, *waits])
            self.stop(request.process)
        if not sim_process.dead:
            sim_process.on_death.remove(on_death)
        return request
