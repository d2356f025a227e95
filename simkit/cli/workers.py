"""Shares a batch's scenarios among worker processes. Results do not depend on how many."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import traceback
from multiprocessing.connection import Connection, wait
from typing import Any

from simkit.cli.pytest_session import Batch, Listener, run_batch
from simkit.errors import InputError, KitError
from simkit.kernel.wallclock import Real
from simkit.report.results import ScenarioResult

_PROGRESS_EVERY_S = 0.1


class _Relay:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._sent_s = 0.0

    def progress(self, name: str, done: int, total: int | None, findings: int) -> None:
        # This also ends a worker whose parent has gone, since the pipe is then broken.
        if Real.monotonic() - self._sent_s > _PROGRESS_EVERY_S:
            self._sent_s = Real.monotonic()
            self._pipe.send(("progress", name, done, total, findings))

    def add(self, result: ScenarioResult, position: int) -> None:
        self._pipe.send(("add", result, position))


def _work(batch: Batch, claimed: Any, pipe: Connection) -> None:
    def claim() -> int:
        with claimed.get_lock():
            claimed.value += 1
            return int(claimed.value) - 1

    # Ctrl-C then arrives once, from the parent, and not from the terminal as well.
    os.setpgrp()
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        try:
            run_batch(batch, _Relay(pipe), claim)
        except (InputError, KitError) as error:
            pipe.send(("raise", error))
        except Exception:
            pipe.send(("raise", KitError(traceback.format_exc())))


def run_in_workers(batch: Batch, listener: Listener) -> None:
    context = multiprocessing.get_context("spawn")
    claimed = context.Value("i", 0)
    workers: dict[Any, Any] = {}
    try:
        for _ in range(batch.jobs):
            ours, theirs = context.Pipe(duplex=False)
            worker = context.Process(target=_work, args=(batch, claimed, theirs), daemon=True)
            worker.start()
            workers[ours] = worker
            theirs.close()
        _listen(workers, listener)
    except KeyboardInterrupt:
        for worker in workers.values():
            os.kill(worker.pid, signal.SIGINT)
        with contextlib.suppress(KitError):
            _listen(workers, listener)
        raise
    finally:
        for worker in workers.values():
            worker.kill()
            worker.join()


def _listen(workers: dict[Any, Any], listener: Listener) -> None:
    while workers:
        pipe: Any = wait(list(workers))[0]
        try:
            message, *arguments = pipe.recv()
        except EOFError:
            worker = workers.pop(pipe)
            worker.join()
            if worker.exitcode:
                raise KitError(f"a worker ended with status {worker.exitcode}") from None
            continue
        if message == "raise":
            raise arguments[0]
        getattr(listener, message)(*arguments)
