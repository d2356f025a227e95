"""Starts, streams and cancels runs."""

import asyncio
import inspect
import logging
import os
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from simkit.core.pipelines.events import EventStream, PipelineEvent
from simkit.core.pipelines.log_file import LogFile
from simkit.core.pipelines.run import PipelineReport, PipelineRun
from simkit.core.pipelines.steps import PipelineStep, check_order
from simkit.ports.commands import CommandPort

Pipeline = Callable[[PipelineRun], Awaitable[object]]
OnDone = Callable[[PipelineReport], object]
log = logging.getLogger("simkit.pipelines")
_CALLBACK_TIMEOUT_S = 300.0


@dataclass
class _Entry:
    run: PipelineRun
    events: EventStream
    task: asyncio.Task[None]
    ended: asyncio.Event


class RunRegistry:
    """Runs live in memory, on one event loop. Leaving `async with` cancels those still going."""

    def __init__(
        self,
        commands: CommandPort,
        *,
        grace_s: float = 5.0,
        events_kept: int = 1000,
        ended_runs_kept: int = 100,
    ) -> None:
        if events_kept < 1 or ended_runs_kept < 1:
            raise ValueError("events_kept and ended_runs_kept must be at least 1")
        self._commands = commands
        self._grace_s = grace_s
        self._events_kept = events_kept
        self._ended_runs_kept = ended_runs_kept
        self._entries: dict[str, _Entry] = {}
        self._ended_ids: list[str] = []
        self._callbacks: set[asyncio.Task[None]] = set()
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self._closed = True
        entries = list(self._entries.values())
        for entry in entries:
            self._interrupt(entry)
        for entry in entries:
            await entry.ended.wait()
        if self._callbacks:
            await asyncio.wait(self._callbacks)

    def start(
        self,
        pipeline: Pipeline | Sequence[PipelineStep],
        *,
        name: str = "",
        log_path: str | os.PathLike[str] | None = None,
        on_done: OnDone | None = None,
    ) -> str:
        """The new run's id. `on_done`, sync or async, is called once, after the final status."""
        if self._closed:
            raise RuntimeError("the registry is closed, and nothing would stop a new run")
        work = pipeline if callable(pipeline) else _in_order(tuple(pipeline))
        run_id = uuid.uuid4().hex[:12]
        events = EventStream(run_id, self._events_kept)
        log_file = None if log_path is None else LogFile(Path(log_path).absolute())
        run = PipelineRun(run_id, name, self._commands, events, log_file, self._grace_s)

        async def main() -> None:
            run._begin()
            await work(run)

        task = asyncio.get_running_loop().create_task(main())
        entry = self._entries[run_id] = _Entry(run, events, task, asyncio.Event())
        # The one place where a run ends. It is reached even by a task that never got to start.
        task.add_done_callback(lambda _: self._finish(entry, on_done))
        return run_id

    def get(self, run_id: str) -> PipelineReport | None:
        entry = self._entries.get(run_id)
        return entry.run.report() if entry else None

    def runs(self) -> list[PipelineReport]:
        """Newest first."""
        return [entry.run.report() for entry in reversed(self._entries.values())]

    def subscribe(
        self, run_id: str, kinds: Collection[str] | None = None, *, after: int = 0
    ) -> AsyncIterator[PipelineEvent]:
        """The events kept so far, then new ones, ending with the final status.

        `after` is the number of the last event already seen, as in `Last-Event-ID`.
        """
        return self._entry(run_id).events.follow(kinds, max(after, 0))

    async def wait(self, run_id: str) -> PipelineReport:
        entry = self._entry(run_id)
        await entry.ended.wait()
        return entry.run.report()

    async def cancel(self, run_id: str) -> bool:
        """Stop the run and wait for its clean-up. False if it had ended or ends some other way."""
        entry = self._entries.get(run_id)
        if entry is None or entry.ended.is_set():
            return False
        self._interrupt(entry)
        await entry.ended.wait()
        return entry.run.report().status == "cancelled"

    def _entry(self, run_id: str) -> _Entry:
        if run_id not in self._entries:
            raise LookupError(f"there is no run {run_id!r}, or it ended too long ago")
        return self._entries[run_id]

    def _interrupt(self, entry: _Entry) -> None:
        if entry.run.cancellable:
            entry.task.cancel()

    def _finish(self, entry: _Entry, on_done: OnDone | None) -> None:
        task = entry.task
        entry.run._end(asyncio.CancelledError() if task.cancelled() else task.exception())
        if on_done is not None:
            callback = asyncio.create_task(_call_back(on_done, entry.run.report()))
            self._callbacks.add(callback)
            callback.add_done_callback(self._callbacks.discard)
        entry.ended.set()
        self._ended_ids.append(entry.run.id)
        if len(self._ended_ids) > self._ended_runs_kept:
            del self._entries[self._ended_ids.pop(0)]


def _in_order(steps: Sequence[PipelineStep]) -> Pipeline:
    check_order(steps)
    return lambda run: run.steps(steps)


async def _call_back(on_done: OnDone, report: PipelineReport) -> None:
    try:
        if inspect.isawaitable(result := on_done(report)):
            await asyncio.wait_for(result, _CALLBACK_TIMEOUT_S)
    except Exception:
        log.exception("the completion callback of run %s failed", report.id)
