"""The confined child's side of a search or a replay, and the messages that it takes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from hypothesis.configuration import set_hypothesis_home_dir

from simkit.engine import findings
from simkit.engine.executor import RunResult
from simkit.engine.job import Job
from simkit.engine.outcome import Outcome
from simkit.engine.replaying import replay_token
from simkit.engine.shards import Results, Shard
from simkit.engine.simulated_executor import FOR_PYTEST, Halt, SimulatedExecutor
from simkit.engine.token import Token
from simkit.errors import InputError
from simkit.kernel.context import real_world
from simkit.kernel.run import Simulator
from simkit.kernel.wallclock import Real
from simkit.sandbox.child import Report
from simkit.wire import intercept

_REPORT_EVERY_S = 0.1


class _Search(Protocol):
    def run(self) -> Results: ...

    def results(self) -> Results: ...


Searcher = Callable[[SimulatedExecutor, Shard, Callable[[_Search, bool], object]], _Search]


@dataclass(frozen=True)
class Replay:
    token: Token
    debug: bool


@dataclass(frozen=True)
class Request:
    key: object
    work: Shard | Replay
    halt: Halt | None = None


@dataclass(frozen=True)
class Halted:
    results: Results | InputError


class ForPytest(Exception):
    """A skip or an exit, as the name of pytest's function and a reason. Theirs do not pickle."""


class SearchServer:
    """Its seams stay in place from one request to the next."""

    def __init__(
        self, job_for: Callable[[Any], Job], hypothesis_cache: str, searcher: Searcher
    ) -> None:
        self._searcher = searcher
        self._job_for = job_for
        self._hypothesis_cache = hypothesis_cache
        self._jobs: dict[object, Job] = {}
        self._simulator: Simulator | None = None
        self._resources = contextlib.ExitStack()
        self._end = os._exit

    def close(self) -> None:
        self._simulator = None
        self._resources.close()

    def serve(self, request: Request, report: Report) -> Results | Outcome:
        set_hypothesis_home_dir(self._hypothesis_cache)
        if request.key not in self._jobs:
            self._jobs[request.key] = self._job_for(request.key)
        job, work = self._jobs[request.key], request.work
        self._simulator = self._simulator or self._resources.enter_context(
            Simulator(intercept.install)
        )

        def with_finding(run: RunResult) -> Results:
            results = search.results() if search else Results()
            results.runs += 1
            results.extend_digest(run.digest)
            results.findings[run.key] = findings.finding(job, run)
            return results.cut_short()

        def halted(run: RunResult | InputError) -> None:
            with real_world():
                report(Halted(run if isinstance(run, InputError) else with_finding(run)))
                self._end(0)

        executor = SimulatedExecutor(self._simulator, job, request.halt, halted)
        search = (
            self._searcher(executor, work, _throttled(report)) if isinstance(work, Shard) else None
        )
        try:
            if search is not None:
                return search.run()
            assert isinstance(work, Replay)
            return replay_token(executor, work.token, debug=work.debug)
        except BaseException as error:
            if function := FOR_PYTEST.get(type(error).__name__):
                raise ForPytest(function, getattr(error, "msg", "")) from None
            raise


def _throttled(report: Report) -> Callable[[_Search, bool], None]:
    due_s = 0.0

    def on_change(search: _Search, is_urgent: bool) -> None:
        nonlocal due_s
        if is_urgent or Real.monotonic() >= due_s:
            report(search.results())
            due_s = Real.monotonic() + _REPORT_EVERY_S

    return on_change
