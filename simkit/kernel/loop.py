"""An asyncio event loop on virtual time, whose next callback the scheduler picks.

A task that resumes may be overtaken, since what it awaited could have taken longer. Everything
that asyncio promises keeps its order: plain callbacks, timers, task starts and cancellations.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any, NoReturn

from simkit.kernel import sources
from simkit.kernel.clock import MONOTONIC_ORIGIN_S, RESOLUTION_S
from simkit.kernel.context import Killed, local, running
from simkit.kernel.history import broken
from simkit.kernel.patching import Patches

if TYPE_CHECKING:
    from simkit.kernel.process import Incarnation
    from simkit.kernel.strand import Strand

_MAX_THROWS = 50


class SimFuture(asyncio.Future[Any]):
    """Hashes by age, not address, so that sets of futures iterate alike in every run."""

    serial = 0

    def __hash__(self) -> int:
        return self.serial


class SimTask(asyncio.Task[Any]):
    def __init__(self, coro: Any, loop: SimLoop, **options: Any) -> None:
        loop.kernel.serial += 1
        self.serial = loop.kernel.serial
        self.started = False
        super().__init__(coro, loop=loop, **options)

    def __hash__(self) -> int:
        return self.serial


class SimLoop(asyncio.BaseEventLoop):
    _stopping: bool

    def __init__(self, process: Incarnation) -> None:
        super().__init__()
        self.set_debug(False)
        self.process = process
        self.kernel = process.kernel
        self.ready: deque[tuple[asyncio.Handle, SimTask | None, bool]] = deque()
        self.tasks: list[asyncio.Task[Any]] = []
        self._prune_at = 64
        self._strand: Strand | None = None
        self._catching_up = False
        process.loops.append(self)

    def time(self) -> float:
        return MONOTONIC_ORIGIN_S + self.kernel.clock.now

    def create_future(self) -> asyncio.Future[Any]:
        future = SimFuture(loop=self)
        self.kernel.serial += 1
        future.serial = self.kernel.serial
        return future

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        if self.get_task_factory() is None:
            task: asyncio.Task[Any] = SimTask(coro, self, **options)
        else:
            task = super().create_task(coro, **options)
        if len(self.tasks) >= self._prune_at:
            self.tasks = [old for old in self.tasks if not old.done() or _unseen_error(old)]
            self._prune_at = 64 + 2 * len(self.tasks)
        self.tasks.append(task)
        self.kernel.stalled_steps = 0
        return task

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        task = getattr(callback, "__self__", None)
        # A task's step has no name, and its wake-up has this one; task.cancel is a plain callback.
        if type(task) is SimTask and getattr(callback, "__name__", "task_wakeup") == "task_wakeup":
            in_order = not task.started or self._catching_up or task.cancelling() > 0
            task.started = True
            self._enqueue(handle, task, in_order)
        else:
            self._enqueue(handle, None, True)
        return handle

    def call_soon_threadsafe(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        if self.process.dead or local.strand is not None:
            if self.is_closed() and not self.process.dead:
                raise RuntimeError("Event loop is closed")
            return self.call_soon(callback, *args, context=context)
        what = f"a thread from outside the run called into the event loop of {self.process.name}"
        self.kernel.fail(broken("escape", what))
        return asyncio.Handle(callback, args, self, context)

    def call_later(  # type: ignore[override]
        self, delay: float, callback: Any, *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_at(  # type: ignore[override]
        self, when: float, callback: Any, *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        running()
        handle = asyncio.TimerHandle(when, callback, args, self, context)

        def fire() -> None:
            if not handle.cancelled():
                self._enqueue(handle, None, True)

        self.kernel.clock.after(when - self.time(), fire)
        return handle

    def _enqueue(self, handle: asyncio.Handle, task: SimTask | None, in_order: bool) -> None:
        self.ready.append((handle, task, in_order))
        strand = self._strand
        if strand is not None and strand.idle_in is self:
            self.kernel.wake(strand)

    def _run_once(self) -> None:
        strand = self._strand = running()
        if not self._stopping:
            strand.idle_in = self
            self.kernel.await_callback(strand, bool(self.ready))
            strand.idle_in = None
            self._run(strand, strand.picked)
        if self._stopping:
            # A real loop finishes its batch before it stops.
            for _ in range(len(self.ready)):
                self._run(running(), 0)
            strand.unit = strand

    def _run(self, strand: Strand, index: int) -> None:
        handle, strand.unit, _ = self.ready[index]
        del self.ready[index]
        if handle.cancelled():
            return
        # Timers that piled up during a stall wake their tasks in deadline order.
        self._catching_up = (
            type(handle) is asyncio.TimerHandle and handle.when() < self.time() - RESOLUTION_S
        )
        handle._run()
        self._catching_up = False

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        # Reports made by the garbage collector come at no fixed time; see report_unseen_errors.
        if error is not None and "handle" in context and not self.process.dead:
            self.kernel.fail_with(error, f"a callback in {self.process.name}")

    def report_unseen_errors(self) -> None:
        if self.get_exception_handler() is None:
            for task in self.tasks:
                if task.done() and _unseen_error(task) and (error := task.exception()):
                    who = f"{sources.task_name(task)} in {self.process.name}, never awaited,"
                    self.kernel.fail_with(error, who)

    def unwind_tasks(self, strand: Strand) -> None:
        """Run the `finally` blocks of a dead process now, while the seams can still stop them."""
        for task in self.tasks:
            task._log_destroy_pending = False  # type: ignore[attr-defined]
            task._log_traceback = False
            if not task.done():
                strand.forgive_unwinds()
                with contextlib.suppress(BaseException):
                    for _ in range(_MAX_THROWS):
                        task.get_coro().throw(Killed())
        self.tasks.clear()
        self.ready.clear()
        self._closed = True

    def add_signal_handler(self, sig: Any, callback: Any, *args: Any) -> None:  # type: ignore[override]
        """Accepted and never called: the only signal in a run is the one that cannot be caught."""

    def remove_signal_handler(self, sig: Any) -> bool:
        return True

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        pass

    def _write_to_self(self) -> None:
        pass


def _unseen_error(task: asyncio.Task[Any]) -> bool:
    return task._log_traceback


def _refusal(method: str) -> Callable[..., NoReturn]:
    def refuse(loop: SimLoop, *args: Any, **kwargs: Any) -> NoReturn:
        loop.kernel.escape(running(), f"use a real socket, pipe or subprocess (loop.{method})")

    return refuse


for _method in [
    *("getaddrinfo", "getnameinfo", "create_connection", "create_server"),
    *("create_unix_connection", "create_unix_server", "create_datagram_endpoint"),
    *("subprocess_exec", "subprocess_shell", "connect_read_pipe", "connect_write_pipe"),
    *("add_reader", "add_writer", "sock_connect", "sock_accept", "sock_recv", "sock_sendall"),
]:
    setattr(SimLoop, _method, _refusal(_method))


def install(patches: Patches) -> None:
    def new_event_loop(strand: Strand, real: Any, *policy: object) -> SimLoop:
        return SimLoop(strand.process)

    def all_tasks(strand: Strand, real: Any, loop: Any = None) -> Any:
        loop = loop or asyncio.get_running_loop()
        return {task for task in loop.tasks if not task.done()}

    def as_completed(strand: Strand, real: Any, fs: Any, **options: Any) -> Any:
        # asyncio would start the coroutines in the order of their addresses.
        if not asyncio.isfuture(fs) and not asyncio.iscoroutine(fs):
            fs = [asyncio.ensure_future(each) for each in dict.fromkeys(fs)]
        return real(fs, **options)

    patches.seam(type(asyncio.get_event_loop_policy()), "new_event_loop", new_event_loop)
    for module in (asyncio, asyncio.events):
        patches.seam(module, "new_event_loop", new_event_loop)
    for module in (asyncio, asyncio.tasks):
        patches.seam(module, "all_tasks", all_tasks)
        patches.seam(module, "as_completed", as_completed)
