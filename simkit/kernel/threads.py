"""`threading.Thread`, thread pools and `time.sleep`, on strands."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from simkit.kernel.context import Killed, living
from simkit.kernel.patching import Patches
from simkit.kernel.strand import Strand


def _start(strand: Strand, real: Any, thread: Any) -> None:
    if thread._started.is_set():
        raise RuntimeError("threads can only be started once")
    thread._started._flag = True
    started = strand.process.start_strand(thread.run, thread, daemon=thread.daemon)
    # Kept on the instance, so that they still answer once the seams are gone.
    thread.is_alive = lambda: not (started.finished or started.process.dead)
    thread.join = lambda timeout=None: join(started, timeout)


def join(other: Strand, timeout_s: float | None = None) -> None:
    strand = living()
    if strand is other:
        raise RuntimeError("cannot join current thread")
    if strand is not None and not other.process.dead:
        what = f"{other.name} to end"
        strand.kernel.wait(strand, lambda: other.finished, other.joiners, what, timeout_s)


class _Job(Future[Any]):
    serial = 0

    def __hash__(self) -> int:
        return self.serial


class Pool:
    """What one process has asked of one executor.

    The executor's own queue and workers are left alone: one made at import has real ones.
    """

    def __init__(self, executor: Any) -> None:
        self._executor = executor
        self._jobs: deque[tuple[_Job, Callable[[], Any]]] = deque()
        self._workers: list[Strand] = []
        self._closed = False

    def submit(self, strand: Strand, call: Callable[[], Any]) -> Future[Any]:
        if self._closed:
            raise RuntimeError("cannot schedule new futures after shutdown")
        job = _Job()
        strand.kernel.serial += 1
        job.serial = strand.kernel.serial
        self._jobs.append((job, call))
        self._workers = [worker for worker in self._workers if not worker.finished]
        if len(self._workers) < self._executor._max_workers:
            self._workers.append(strand.process.start_strand(self._work))
        return job

    def shutdown(self, wait: bool, cancel_futures: bool) -> None:
        self._closed = True
        while cancel_futures and self._jobs:
            self._jobs.popleft()[0].cancel()
        for worker in self._workers if wait else ():
            join(worker)

    def _work(self) -> None:
        if initializer := getattr(self._executor, "_initializer", None):
            initializer(*self._executor._initargs)
        while self._jobs:
            job, call = self._jobs.popleft()
            if job.set_running_or_notify_cancel():
                try:
                    result = call()
                except Killed:
                    raise
                except BaseException as error:
                    job.set_exception(error)
                else:
                    job.set_result(result)


def _pool(strand: Strand, executor: ThreadPoolExecutor) -> Pool:
    pools = strand.process.pools
    if executor not in pools:
        pools[executor] = Pool(executor)
    return pools[executor]


def _submit(
    strand: Strand, real: Any, executor: Any, call: Any, /, *args: Any, **kwargs: Any
) -> Future[Any]:
    return _pool(strand, executor).submit(strand, lambda: call(*args, **kwargs))


def _shutdown(
    strand: Strand, real: Any, executor: Any, wait: bool = True, *, cancel_futures: bool = False
) -> None:
    _pool(strand, executor).shutdown(wait, cancel_futures)


def _sleep(strand: Strand, real: Any, seconds: float) -> None:
    if seconds < 0:
        raise ValueError("sleep length must be non-negative")
    if seconds:
        strand.kernel.sleep(strand, seconds)
    else:
        strand.kernel.preempt(strand)


def install(patches: Patches) -> None:
    patches.seam(threading.Thread, "start", _start)
    patches.seam(ThreadPoolExecutor, "submit", _submit)
    patches.seam(ThreadPoolExecutor, "shutdown", _shutdown)
    patches.seam(time, "sleep", _sleep)
