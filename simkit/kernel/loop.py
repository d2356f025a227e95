"""An asyncio event loop on virtual time, whose next callback the scheduler picks.

A task that resumes may be overtaken, since what it awaited could have taken longer. Everything
that asyncio promises keeps its order: plain callbacks, timers, task starts and cancellations.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import sys
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Any, cast

from simkit.kernel import signals, sources
from simkit.kernel.choices import Move
from simkit.kernel.clock import MONOTONIC_ORIGIN_S, RESOLUTION_S
from simkit.kernel.context import local, running
from simkit.kernel.history import broken, is_failed_check
from simkit.kernel.net.event_loop import SocketLoop
from simkit.kernel.objects import Attached, SimProcess, SimThread
from simkit.kernel.patching import Patches
from simkit.kernel.scheduler import Killed, Ready

_MAX_THROWS = 50


class SimFuture(asyncio.Future[Any]):
    """Hashes by age, not address, so that sets of futures iterate alike in every run."""

    serial = 0

    def __hash__(self) -> int:
        return self.serial

    def set_exception(self, exception: Any, /) -> None:
        super().set_exception(exception)
        if is_failed_check(exception):
            self.get_loop().process.loose_ends.failed_futures.append(self)  # type: ignore[attr-defined]


class SimTask(asyncio.Task[Any]):
    _place: tuple[object, ...] = ()

    def __init__(self, coro: Any, loop: SimLoop, **options: Any) -> None:
        loop.kernel.serial += 1
        self.serial = loop.kernel.serial
        self.started = False
        self._made_by = loop._sim_thread and loop._sim_thread.unit
        super().__init__(coro, loop=loop, **options)

    def __hash__(self) -> int:
        return self.serial

    def cancel(self, msg: Any = None) -> bool:
        if not self.done() and not getattr(self.get_coro(), "cr_suspended", True):
            self.get_loop().process.loose_ends.has_cancelled_unstarted_task = True  # type: ignore[attr-defined]
        return super().cancel(msg)

    @property
    def creator(self) -> asyncio.Task[Any] | None:
        """Found by its number, so that a task does not keep alive the one that made it."""
        tasks = self.get_loop().tasks  # type: ignore[attr-defined]
        return next((it for it in tasks if getattr(it, "serial", 0) == self._made_by), None)

    def move(self) -> Move:
        """Where it waited when this was last asked, and where it waits now."""
        coroutine: Any = self.get_coro()
        before, place = self._place, [getattr(coroutine, "__qualname__", "")]
        while frame := getattr(coroutine, "cr_frame", None):
            place.append(frame.f_lasti)
            coroutine = coroutine.cr_await
        self._place = tuple(place)
        return before, self._place


class _Callback(asyncio.Handle):
    """Cheaper than asyncio's own, which asks about debug mode at each turn."""

    __slots__ = ()
    _source_traceback = _repr = None

    def __init__(self, callback: Any, args: Any, loop: SimLoop, context: Context | None) -> None:
        self._callback = callback
        self._args = args
        self._loop = loop
        self._context = copy_context() if context is None else context
        self._cancelled = False

    def cancel(self) -> None:
        self._cancelled = True
        self._callback = self._args = None  # type: ignore[assignment]


class _Timer(_Callback, asyncio.TimerHandle):
    __slots__ = ()
    _when: float

    def ring(self) -> None:
        if not self._cancelled:
            loop = self._loop
            loop.ready.append((None, True, self._callback, self._args, self._context, self))
            thread = loop._sim_thread
            if thread is not None and not thread.queued and thread.idle_in is loop.ready:
                loop.kernel.wake(thread)


class SimLoop(SocketLoop):
    _stopping: bool

    def __init__(self, process: SimProcess) -> None:
        super().__init__()
        self._debug = False
        self.process = process
        self.kernel = process.kernel
        self.ready: deque[Ready] = deque()
        self.tasks: list[asyncio.Task[Any]] = []
        self._prune_at = 64
        self._sim_thread: SimThread | None = None
        self._catching_up = False
        loops_of(process).append(self)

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
            if task in self.tasks:
                return task
        return self.keep(task)

    def keep(self, task: asyncio.Task[Any]) -> asyncio.Task[Any]:
        if len(self.tasks) >= self._prune_at:
            self.tasks = [old for old in self.tasks if not old.done() or _unseen_error(old)]
            self._prune_at = 64 + 2 * len(self.tasks)
        self.tasks.append(task)
        self.kernel.stalled_steps = 0
        return task

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        task = getattr(callback, "__self__", None)
        handle: Any = None
        # A task's step has no name, and its wake-up has this one; task.cancel is a plain callback.
        if (
            type(task) is SimTask
            and context is not None
            and getattr(callback, "__name__", "task_wakeup") == "task_wakeup"
        ):
            # Only asyncio itself schedules these, and it has no use for a handle.
            in_order = not task.started or self._catching_up or task.cancelling() > 0
            task.started = True
            self.ready.append((task.serial, in_order, callback, args, context, task))
        else:
            handle = _Callback(callback, args, self, context)
            self.ready.append((None, True, callback, args, handle._context, handle))
        thread = self._sim_thread
        if thread is not None and thread.idle_in is self.ready:
            self.kernel.wake(thread)
        return handle  # type: ignore[no-any-return]

    def call_soon_threadsafe(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        if self.process.dead or local.sim_thread is not None:
            if self.is_closed() and not self.process.dead:
                raise RuntimeError("Event loop is closed")
            return self.call_soon(callback, *args, context=context)
        what = f"a thread from outside the run called into the event loop of {self.process.name}"
        self.kernel.fail(broken("escape", what))
        return asyncio.Handle(callback, args, self, context)

    def call_later(  # type: ignore[override]
        self, delay: float, callback: Any, *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        if self.process.dead or local.sim_thread is None:
            running()
        clock = self.kernel.clock
        timer = _Timer(callback, args, self, context)
        timer._when = MONOTONIC_ORIGIN_S + clock.now + delay
        clock.set_alarm(delay, timer)
        return timer

    def call_at(  # type: ignore[override]
        self, when: float, callback: Any, *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        timer: Any = self.call_later(when - self.time(), callback, *args, context=context)
        timer._when = when
        return timer  # type: ignore[no-any-return]

    def _run_once(self) -> None:
        thread = self._sim_thread = running()
        kernel, choices, ready = self.kernel, self.kernel.choices, self.ready
        left = None  # Once the loop is stopping: a real one finishes its batch first.
        while True:
            if self._stopping:
                left = len(ready) if left is None else left - 1
                if not left:
                    break
                index = 0
                running()
            elif not ready or (index := kernel.step_alone(thread, ready)) < 0:
                thread.idle_in = ready
                kernel.await_callback(thread, bool(ready))
                thread.idle_in = None
                index = thread.picked
            thread.unit, _, callback, args, context, owner = ready[index]
            del ready[index]
            if thread.unit is None:
                if owner._cancelled:
                    continue
                # Timers that piled up during a stall wake their tasks in deadline order.
                if type(owner) is _Timer:
                    now_s = MONOTONIC_ORIGIN_S + kernel.clock.now
                    self._catching_up = owner._when < now_s - RESOLUTION_S
            try:
                context.run(callback, *args)
            except (SystemExit, KeyboardInterrupt):
                raise
            except BaseException as error:
                message = f"Exception in callback {callback!r}"
                self.call_exception_handler(
                    {"message": message, "exception": error, "handle": owner}
                )
            self._catching_up = False
            if choices.on_move is not None and thread.unit is not None:
                choices.on_move(owner)
        thread.unit = thread

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        # Reports made by the garbage collector come at no fixed time; see report_unseen_errors.
        if error is None or self.process.dead:
            return
        if "handle" in context:
            # asyncio's own servers stumble over a handler that is cancelled as the loop closes.
            home = getattr(getattr(context["handle"], "_callback", None), "__module__", None)
            if not (home == "asyncio.streams" and isinstance(error, asyncio.CancelledError)):
                self.kernel.fail_with(error, f"a callback in {self.process.name}")
        # A server expects to lose clients, and goes on.
        elif "transport" in context and not isinstance(error, OSError | EOFError):
            self.kernel.fail_with(error, f"a connection's handler in {self.process.name}")

    def report_unseen_errors(self, *, only_checks: bool = False) -> None:
        """A handler of the user's excuses an error, as does a kill, but never a failed check."""
        only_checks |= self.get_exception_handler() is not None
        for task in self.tasks:
            if not (task.done() and _unseen_error(task)) or (error := task._exception) is None:
                continue
            is_excused = only_checks or task is self.process.loose_ends.restarted_task
            if not is_excused or is_failed_check(error):
                task._log_traceback = False
                who = f"{sources.task_name(task)} in {self.process.name}, never awaited,"
                self.kernel.fail_with(error, who)
        if not only_checks:
            _report_unseen_futures(self.process)

    def unwind_tasks(self, thread: SimThread) -> None:
        """Run the `finally` blocks of a dead process now, while the seams can still stop them."""
        for task in self.tasks:
            task._log_destroy_pending = False  # type: ignore[attr-defined]
            task._log_traceback = False
            if not task.done():
                thread.unwinds = 0
                with contextlib.suppress(BaseException):
                    for _ in range(_MAX_THROWS):
                        task.get_coro().throw(Killed())
        self.tasks.clear()
        self.ready.clear()
        self._closed = True

    def add_signal_handler(self, sig: Any, callback: Any, *args: Any) -> None:  # type: ignore[override]
        signals.add_loop_handler(self, sig, callback, args)

    def remove_signal_handler(self, sig: Any) -> bool:
        return signals.remove_loop_handlers(self, [sig])

    def close(self) -> None:
        super().close()
        signals.remove_loop_handlers(self)

    def _write_to_self(self) -> None:
        pass


@Attached
def loops_of(process: SimProcess) -> list[SimLoop]:
    return []


def unwind_tasks(process: SimProcess, thread: SimThread) -> None:
    for loop in loops_of(process):
        loop.unwind_tasks(thread)


def _report_unseen_futures(process: SimProcess) -> None:
    """Code may well leave a future's error unread, once it has dealt with the cause another way."""
    ends, kernel = process.loose_ends, process.kernel
    for future in ends.failed_futures:
        if future._log_traceback and (error := future.exception()):
            kernel.fail_with(error, f"a future in {process.name}, never awaited,")
    if ends.failed_jobs:
        is_excused = any(ends.failed_jobs.values()) or kernel.has_met_fault()
        for job, is_seen in ends.failed_jobs.items():
            if not is_seen and (is_failed_check(job._exception) or not is_excused):
                who = f"a thread pool's job in {process.name}, whose result nobody asked for,"
                kernel.fail_with(job._exception, who)


def _unseen_error(task: asyncio.Task[Any]) -> bool:
    return task._log_traceback


class _AnyTask(type):
    """aiohttp makes its tasks with no help from the loop, which must still know of them."""

    def __instancecheck__(cls, instance: object) -> bool:
        return type.__instancecheck__(_TASK if cls is _Task else cls, instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return type.__subclasscheck__(_TASK if cls is _Task else cls, subclass)

    def __call__(cls, *args: Any, **options: Any) -> Any:
        if cls is not _Task:
            return super().__call__(*args, **options)
        loop = options.pop("loop", None) or asyncio.get_event_loop()
        if isinstance(loop, SimLoop):
            return loop.keep(SimTask(*args, loop=loop, **options))  # type: ignore[misc]
        return _TASK(*args, loop=loop, **options)


_TASK = asyncio.Task
_Task = _AnyTask("Task", (_TASK,), {})


def _replace_uvloop(patches: Patches) -> None:
    uvloop = sys.modules["uvloop"]
    real = uvloop.Loop

    class Either(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, SimLoop | real)

        def __call__(cls) -> Any:
            return real() if local.sim_thread is None else SimLoop(running().process)

    patches.replace(uvloop, "Loop", Either("Loop", (), {}))


def _call_behind(thread: SimThread, awaitable: object) -> str:
    """What tells apart the coroutines in a set, other than their addresses."""
    frame = getattr(awaitable, "cr_frame", None)
    with thread.kernel.observed(), contextlib.suppress(Exception):
        return thread.kernel.portable(f"{awaitable} {frame.f_locals}") if frame else ""
    return ""


def install(patches: Patches) -> None:
    def new_event_loop(thread: SimThread, real: Any, *policy: object) -> SimLoop:
        return SimLoop(thread.process)

    def all_tasks(thread: SimThread, real: Any, loop: Any = None) -> Any:
        loop = loop or asyncio.get_running_loop()
        return {task for task in loop.tasks if not task.done()}

    def as_completed(thread: SimThread, real: Any, fs: Any, **options: Any) -> Any:
        # asyncio would start the coroutines in the order of their addresses.
        if isinstance(fs, set | frozenset):
            fs = sorted(fs, key=functools.partial(_call_behind, thread))
        if not asyncio.isfuture(fs) and not asyncio.iscoroutine(fs):
            fs = [asyncio.ensure_future(each) for each in dict.fromkeys(fs)]
        return real(fs, **options)

    def become_simulated(thread: SimThread, real: Any, loop: Any, *args: Any, **named: Any) -> None:
        if type(loop) is asyncio.SelectorEventLoop:
            loop.__class__ = SimLoop
            SimLoop.__init__(cast(SimLoop, loop), thread.process)
        else:
            thread.kernel.escape(thread, "thread", f"run a real {type(loop).__name__}")

    patches.seam(asyncio.SelectorEventLoop, "__init__", become_simulated)
    patches.set(asyncio, "Task", _Task)
    patches.when_imported("uvloop", lambda: _replace_uvloop(patches))
    # Python 3.14 deprecates policies, and only the private getter is silent. 3.16 is to drop both.
    getters = vars(asyncio.events)
    if get_policy := getters.get("_get_event_loop_policy", getters.get("get_event_loop_policy")):
        patches.seam(type(get_policy()), "new_event_loop", new_event_loop)
        patches.set(asyncio.events, "_event_loop_policy", get_policy())  # A run may set its own.
    for module in (asyncio, asyncio.events):
        patches.seam(module, "new_event_loop", new_event_loop)
    for module in (asyncio, asyncio.tasks):
        patches.seam(module, "all_tasks", all_tasks)
        patches.seam(module, "as_completed", as_completed)
