"""Inside a worker process: one pytest session that runs the shards it is sent, of any scenario."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import traceback
from multiprocessing.connection import Connection

import pytest

from simkit.campaign.batch import Batch
from simkit.campaign.session import Collector, run_session
from simkit.campaign.worker import Task
from simkit.errors import InputError, KitError
from simkit.kernel.wallclock import Real
from simkit.pytest_runner import budget_for, scenario_name
from simkit.report.results import ScenarioResult
from simkit.search.explore import ShardSearch
from simkit.search.runner import Job, runner_for

_PROGRESS_EVERY_S = 0.1
# A cluster's worker outlives its client, and would otherwise keep this process for ever.
_IDLE_S = 900.0


class _Servant(Collector):
    def __init__(self, batch: Batch, pipe: Connection) -> None:
        super().__init__(batch)
        self.campaign.serve = self._serve
        self._pipe = pipe
        self._task: Task | None = None
        self._is_answered = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = session.items
        if self.problem is None and items:
            self._pipe.send(("collected", [(scenario_name(it), budget_for(it)) for it in items]))
            self._await_task()
        while self.problem is None and self._task is not None:
            item = items[self._task.position]
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
            if self._is_answered:
                self._await_task()
        return True

    def add(self, result: ScenarioResult) -> None:
        if result.outcome.notes:
            self._answer("skipped", result.outcome.notes[0])

    def _answer(self, *message: object) -> None:
        self._pipe.send(message)
        self._is_answered = True

    def _await_task(self) -> None:
        self._task = self._pipe.recv() if self._pipe.poll(_IDLE_S) else None
        self._is_answered = False

    def _serve(self, job: Job) -> None:
        """Fixtures and seams stay in place for as long as the tasks are for one scenario."""
        assert self._task is not None
        position = self._task.position
        with runner_for(job) as runner:
            while self._task is not None and self._task.position == position:
                self._run(ShardSearch(runner, self._task.shard))
                self._await_task()

    def _run(self, search: ShardSearch) -> None:
        began_s = sent_s = Real.monotonic()
        try:
            for results in search.steps():
                # This also ends a worker whose parent has gone, since the pipe is then broken.
                if (now_s := Real.monotonic()) - sent_s > _PROGRESS_EVERY_S:
                    sent_s = now_s
                    self._pipe.send(("progress", results.runs, set(results.findings)))
        except KeyboardInterrupt:
            self._pipe.send(("unfinished", search.results(), Real.monotonic() - began_s))
            raise
        self._answer("done", search.results(), Real.monotonic() - began_s)


def main() -> None:
    pipe = Connection(int(sys.argv[1]))
    os.set_inheritable(pipe.fileno(), False)
    del sys.argv[1:]
    # The parent stops it with this signal, which a shell's background job would ignore.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt, EOFError, OSError):
        batch = pipe.recv()
        try:
            run_session(batch, _Servant(batch, pipe))
        except (InputError, KitError) as error:
            pipe.send(("raise", error))
        except Exception:
            pipe.send(("raise", KitError(traceback.format_exc())))
