"""`threading.Thread`, thread pools and `time.sleep`, on simulated threads."""

from __future__ import annotations

import _thread
import functools
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from simkit.kernel import sources, spins
from simkit.kernel.context import living, local, real_world, running
from simkit.kernel.locks import SimRLock
from simkit.kernel.loop import unwind_tasks
from simkit.kernel.objects import Attached, SimProcess, SimThread
from simkit.kernel.patching import Patches
from simkit.kernel.scheduler import Killed
from simkit.kernel.tracer import tracer_of

IDLE = "a job"


def start(
    process: SimProcess,
    body: Callable[[], object],
    thread: threading.Thread | None = None,
    *,
    daemon: bool = False,
    delay_s: float = 0,
) -> SimThread:
    kernel, sim_thread = process.kernel, SimThread(process, daemon=daemon)
    with real_world():
        thread = thread or threading.Thread(name=sim_thread.name, daemon=False)
        sim_thread.ident = _thread.start_new_thread(_bootstrap, (sim_thread, body, thread))
    thread._ident = sim_thread.ident  # type: ignore[attr-defined]
    thread._simkit_sim_thread = sim_thread  # type: ignore[attr-defined]
    sim_thread.thread = thread
    if delay_s:
        kernel.clock.after(delay_s, lambda: kernel.wake(sim_thread))
    else:
        kernel.wake(sim_thread)
    return sim_thread


def _bootstrap(sim_thread: SimThread, body: Callable[[], object], thread: threading.Thread) -> None:
    kernel, process = sim_thread.kernel, sim_thread.process
    sim_thread.baton.acquire()
    kernel.adopt(sim_thread)
    local.sim_thread = sim_thread
    active = threading._active  # type: ignore[attr-defined]
    active[sim_thread.ident] = thread
    sys.settrace(kernel.trace or threading.gettrace())
    if tracer_of(kernel):
        sys.set_coroutine_origin_tracking_depth(1)
    spins.watch(sim_thread)
    try:
        living()
        body()
    except SystemExit:
        pass
    except BaseException as error:
        if not process.dead:
            kernel.fail_with(error, sim_thread.name)
    finally:
        if kernel.ending and sim_thread is process.sim_threads[0]:
            unwind_tasks(process, sim_thread)
        del active[sim_thread.ident]
        sim_thread.thread = None
        # Python 3.12 can crash if tracing ends while this thread is still on its way out.
        sys.settrace(None)
        kernel.retire(sim_thread, sim_thread.joiners)


def _start(sim_thread: SimThread, real: Any, thread: Any) -> None:
    if thread._started.is_set():
        raise RuntimeError("threads can only be started once")
    thread._started._flag = True
    sim_thread.is_importing = False
    spins.look_around(sim_thread, thread)
    start(sim_thread.process, lambda: _run(thread), thread, daemon=thread.daemon)
    # Also on the instance, so that they still answer once the seams are gone.
    for name, method in (("join", _join_thread), ("is_alive", _is_alive)):
        if getattr(type(thread), name) is getattr(threading.Thread, name):
            setattr(thread, name, functools.partial(method, sim_thread, None, thread))


def _run(thread: threading.Thread) -> None:
    try:
        thread.run()
    except Exception as error:
        # A hook of the user's own has seen the error. Python's and pytest's only print it.
        hook = threading.excepthook
        if not sources.is_local(
            getattr(getattr(hook, "__code__", None), "co_filename", "<frozen>")
        ):
            raise
        hook(threading.ExceptHookArgs((type(error), error, error.__traceback__, thread)))


def _join_thread(
    sim_thread: SimThread, real: Any, thread: Any, timeout: float | None = None
) -> None:
    if hasattr(thread, "_simkit_sim_thread"):
        join(thread._simkit_sim_thread, timeout)
    else:
        real(thread, timeout)


def _is_alive(sim_thread: SimThread, real: Any, thread: Any) -> bool:
    started = getattr(thread, "_simkit_sim_thread", None)
    return not (_has_ended(started) or started.process.dead) if started else bool(real(thread))


def _has_ended(sim_thread: SimThread) -> bool:
    return sim_thread.finished or sim_thread.has_returned


def _enumerate(sim_thread: SimThread, real: Any) -> list[threading.Thread]:
    return [
        it.thread or threading._active[it.ident]  # type: ignore[attr-defined]
        for it in sim_thread.process.sim_threads
        if not it.finished
    ]


def _main_thread(sim_thread: SimThread, real: Any) -> Any:
    return threading._active.get(sim_thread.process.sim_threads[0].ident) or real()  # type: ignore[attr-defined]


def join(other: SimThread, timeout_s: float | None = None) -> None:
    sim_thread = living()
    if sim_thread is other:
        raise RuntimeError("cannot join current thread")
    if sim_thread is not None and not other.process.dead:
        what = f"{other.name} to end"
        has_ended = functools.partial(_has_ended, other)
        sim_thread.kernel.wait(sim_thread, has_ended, other.joiners, what, timeout_s)


def wait_for_others(main: SimThread) -> None:
    """As Python does before it exits."""
    main.has_returned = True
    main.kernel.wake_all(main.joiners)
    for other in main.process.sim_threads:
        if not other.daemon and other is not main:
            join(other)
    for pool in list(pools_of(main.process).values()):
        pool.shutdown(wait=True, cancel_futures=False)


class PoolJob(Future[Any]):
    def __init__(self, serial: int) -> None:
        super().__init__()
        self.serial = serial
        # wait() takes these in the order of their addresses, so none may be a point to switch at.
        self._condition = threading.Condition(SimRLock(preempts=False))  # type: ignore[arg-type]

    def __hash__(self) -> int:
        return self.serial


class SimThreadPool:
    """What one process has asked of one executor.

    The executor's own queue and workers are left alone: one made at import has real ones.
    """

    def __init__(self, executor: Any) -> None:
        self._executor = executor
        self._jobs: deque[tuple[PoolJob, Callable[[], Any]]] = deque()
        self._workers: list[SimThread] = []
        self._idle: list[SimThread] = []
        self._closed = False

    @property
    def has_unstarted_job(self) -> bool:
        return any(not job.cancelled() for job, _ in self._jobs)

    def submit(self, sim_thread: SimThread, call: Callable[[], Any]) -> Future[Any]:
        if self._closed:
            raise RuntimeError("cannot schedule new futures after shutdown")
        sim_thread.kernel.serial += 1
        job = PoolJob(sim_thread.kernel.serial)
        self._jobs.append((job, call))
        if len(self._jobs) <= len(self._idle):
            sim_thread.kernel.wake(self._idle[len(self._jobs) - 1])
        elif len(self._workers) < self._executor._max_workers:
            self._workers.append(start(sim_thread.process, self._work, daemon=True))
        return job

    def shutdown(self, wait: bool, cancel_futures: bool) -> None:
        self._closed = True
        running().kernel.wake_all(self._idle)
        while cancel_futures and self._jobs:
            self._jobs.popleft()[0].cancel()
        for worker in self._workers if wait else ():
            join(worker)

    def _work(self) -> None:
        if initializer := getattr(self._executor, "_initializer", None):
            initializer(*self._executor._initargs)
        elif make_context := getattr(self._executor, "_create_worker_context", None):
            make_context().initialize()  # From Python 3.14.
        sim_thread = running()
        while True:
            sim_thread.kernel.wait(
                sim_thread, lambda: bool(self._jobs or self._closed), self._idle, IDLE
            )
            if not self._jobs:
                return
            job, call = self._jobs.popleft()
            if self._jobs:
                sim_thread.kernel.wake_all(self._idle)
            if job.set_running_or_notify_cancel():
                try:
                    result = call()
                except Killed:
                    raise
                except BaseException as error:
                    job.set_exception(error)
                else:
                    sim_thread.process.loose_ends.track_coroutine(result)
                    job.set_result(result)
                    del result
            # As a real worker, an idle one keeps nothing alive.
            del job, call


@Attached
def pools_of(process: SimProcess) -> dict[ThreadPoolExecutor, SimThreadPool]:
    return {}


def _pool(sim_thread: SimThread, executor: ThreadPoolExecutor) -> SimThreadPool:
    pools = pools_of(sim_thread.process)
    if executor not in pools:
        pools[executor] = SimThreadPool(executor)
    return pools[executor]


def _submit(
    sim_thread: SimThread, real: Any, executor: Any, call: Any, /, *args: Any, **kwargs: Any
) -> Future[Any]:
    return _pool(sim_thread, executor).submit(sim_thread, lambda: call(*args, **kwargs))


def _shutdown(
    sim_thread: SimThread,
    real: Any,
    executor: Any,
    wait: bool = True,
    *,
    cancel_futures: bool = False,
) -> None:
    _pool(sim_thread, executor).shutdown(wait, cancel_futures)


def _sleep(sim_thread: SimThread, real: Any, seconds: float) -> None:
    if seconds < 0:
        raise ValueError("sleep length must be non-negative")
    if seconds:
        sim_thread.kernel.sleep(sim_thread, seconds)
    else:
        sim_thread.kernel.preempt(sim_thread)
        sim_thread.kernel.take_interrupts(sim_thread)


def install(patches: Patches) -> None:
    patches.seam(threading.Thread, "start", _start)
    patches.seam(threading.Thread, "join", _join_thread)
    patches.seam(threading.Thread, "is_alive", _is_alive)
    patches.seam(threading, "main_thread", _main_thread)
    patches.seam(threading, "enumerate", _enumerate)
    patches.seam(threading, "active_count", lambda thread, real: len(_enumerate(thread, real)))
    patches.seam(ThreadPoolExecutor, "submit", _submit)
    patches.seam(ThreadPoolExecutor, "shutdown", _shutdown)
    patches.seam(time, "sleep", _sleep)
