"""Searches and replays in a confined child process. No user's code runs anywhere else.

A child that crashes or hangs takes its history with it. Runs are deterministic, so a new child
does the same work again, and halts just before that step to tell the story.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from hypothesis.configuration import set_hypothesis_home_dir

from simkit.engine import findings
from simkit.engine.executor import RunResult
from simkit.engine.explore import ShardSearch
from simkit.engine.job import Job
from simkit.engine.outcome import Outcome
from simkit.engine.replaying import replay_token
from simkit.engine.shards import GRACE_S, Budget, Results, Shard, Tally
from simkit.engine.simulated_executor import FOR_PYTEST, Halt, SimulatedExecutor
from simkit.engine.token import Token
from simkit.errors import InputError
from simkit.kernel.context import real_world
from simkit.kernel.run import Simulator
from simkit.kernel.wallclock import Real
from simkit.redaction import environment, redact
from simkit.sandbox import scratch, status
from simkit.sandbox.child import Child, Report, Stopped
from simkit.wire import intercept

_REPORT_EVERY_S = 0.1
_MAX_TRIES = 3
_WHO = "code outside a run"
_ADVICE = {
    "hang": "Look for an endless loop, or for a lock that was made before the run. If the code is "
    "only slow, raise the limit with --watchdog or SIMKIT_WATCHDOG_S.",
    "crash": "The fault is in C code that this line calls, or that ran before it.",
}


class _Search(Protocol):
    def run(self) -> Results: ...

    def results(self) -> Results: ...


_Searcher = Callable[[SimulatedExecutor, Shard, Callable[[_Search, bool], object]], _Search]


@dataclass(frozen=True)
class _Replay:
    token: Token
    debug: bool


@dataclass(frozen=True)
class _Request:
    key: object
    work: Shard | _Replay
    halt: Halt | None = None


@dataclass(frozen=True)
class _Halted:
    results: Results | InputError


class _ForPytest(Exception):
    """A skip or an exit, as the name of pytest's function and a reason. Theirs do not pickle."""


@functools.cache
def _hypothesis_cache(process: int) -> tempfile.TemporaryDirectory[str]:
    """Its Unicode tables take a second to make, so all children of a process share them."""
    return tempfile.TemporaryDirectory(prefix="simkit-", dir=scratch.parent)


class Sandbox:
    """`job_for(key)` is called in the child, which is forked when it is first needed."""

    def __init__(
        self,
        job_for: Callable[[Any], Job],
        writable: Iterable[str | os.PathLike[str]] = (),
        searcher: _Searcher = ShardSearch,
    ) -> None:
        environment.watch()
        cache = _hypothesis_cache(os.getpid()).name
        self._server = _SearchServer(job_for, cache, searcher)
        self._writable = (*writable, cache)
        self._child: Child | None = None
        self._latest = Results()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.close()
        self._server.close()

    def search(
        self,
        shard: Shard,
        progress: Callable[[Results], object] = lambda news: None,
        key: object = None,
    ) -> Results:
        deadline_s = Real.monotonic() + shard.limit_s + GRACE_S
        results: Results = self._ask(_Request(key, shard), progress, deadline_s)
        return results

    def replay(self, token: Token, *, debug: bool = False, key: object = None) -> Outcome:
        answer = self._ask(_Request(key, _Replay(token, debug)), lambda news: None, math.inf)
        return answer if isinstance(answer, Outcome) else answer.outcome()

    def so_far(self) -> Results:
        """Of the shard under way."""
        return redact(self._latest.cut_short())

    def _ask(
        self, request: _Request, progress: Callable[[Results], object], deadline_s: float
    ) -> Any:
        halted: list[Results | InputError] = []

        def hear(news: Results | _Halted) -> None:
            if isinstance(news, _Halted):
                halted.append(news.results)
            elif request.halt is None:
                self._latest = news
                progress(news)

        self._latest, cause = Results(), None
        for _ in range(_MAX_TRIES):
            try:
                answer = self._call(request, hear, deadline_s)
            except Stopped as stop:
                self.close()
                if halted and isinstance(halted[0], InputError):
                    raise redact(halted[0]) from None
                if halted:
                    return redact(halted[0])
                if stop.why == "deadline":
                    return self._out_of_time(cause or stop)
                cause = stop
                if stop.why == "killed" and stop.attempt is None:
                    continue
                if stop.position is None:
                    break
                request = replace(request, halt=_halt_for(stop, *stop.position))
            else:
                if request.halt is None:
                    return redact(answer)
                raise _error(cause, "a run", ". It did not do so again on the same choices")
        raise _error(cause, _WHO if cause and cause.position is None else "a run")

    def _call(self, request: _Request, hear: Report, deadline_s: float) -> Any:
        try:
            if status.current is not None:
                return self._server.serve(request, hear)
            self._child = self._child or Child(self._server.serve, self._writable, who=_WHO)
            return self._child.call(request, hear, deadline_s)
        except _ForPytest as wish:
            getattr(sys.modules["pytest"], wish.args[0])(wish.args[1])
        except Stopped:
            raise
        except Exception as error:
            hidden = redact(error)
            raise hidden from (error.__cause__ if hidden is error else None)

    def _out_of_time(self, stop: Stopped) -> Results:
        results = self.so_far()
        if stop.what or stop.attempt:
            results.unmet["the end of a run"] = redact(f"Time ran out, and {stop.message('it')}")
        return results


def _halt_for(stop: Stopped, run: int, ticks: int) -> Halt:
    if stop.attempt is not None:
        return Halt(run, ticks, "escape", stop.message("").lstrip())
    return Halt(run, ticks, stop.why, f"{stop.what}.\n{_ADVICE[stop.why]}")


def _error(stop: Stopped | None, who: str, more: str = "") -> InputError:
    assert stop is not None
    return InputError(redact(stop.message(who) + more))


class _SearchServer:
    """The child's side. Its seams stay in place from one request to the next."""

    def __init__(
        self, job_for: Callable[[Any], Job], hypothesis_cache: str, searcher: _Searcher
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

    def serve(self, request: _Request, report: Report) -> Results | Outcome:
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
                report(_Halted(run if isinstance(run, InputError) else with_finding(run)))
                self._end(0)

        executor = SimulatedExecutor(self._simulator, job, request.halt, halted)
        search = (
            self._searcher(executor, work, _throttled(report)) if isinstance(work, Shard) else None
        )
        try:
            if search is not None:
                return search.run()
            assert isinstance(work, _Replay)
            return replay_token(executor, work.token, debug=work.debug)
        except BaseException as error:
            if function := FOR_PYTEST.get(type(error).__name__):
                raise _ForPytest(function, getattr(error, "msg", "")) from None
            raise


def _throttled(report: Report) -> Callable[[_Search, bool], None]:
    due_s = 0.0

    def on_change(search: _Search, is_urgent: bool) -> None:
        nonlocal due_s
        if is_urgent or Real.monotonic() >= due_s:
            report(search.results())
            due_s = Real.monotonic() + _REPORT_EVERY_S

    return on_change


class Search:
    """Every shard of one scenario in turn."""

    def __init__(
        self,
        job: Job,
        budget: Budget,
        progress: Callable[[int, int], None] | None = None,
        writable: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        self._sandbox = Sandbox(lambda key: job, writable)
        self._progress = progress
        self._tally = Tally(budget)
        self._current = Results()

    def run(self) -> Outcome:
        tally = self._tally
        with self._sandbox as sandbox:
            while tally.has_shard:
                shard = tally.next_shard()
                tally.record(shard.number, sandbox.search(shard, self._hear))
                self._hear(Results())
        return tally.total.outcome()

    def outcome(self) -> Outcome:
        """So far."""
        return self._tally.so_far(self._current).outcome()

    def _hear(self, current: Results) -> None:
        self._current, total = current, self._tally.total
        if self._progress is not None:
            self._progress(total.runs + current.runs, len(total.findings | current.findings))


def replay(
    job: Job, token: Token, writable: Iterable[str | os.PathLike[str]] = (), *, debug: bool = False
) -> Outcome:
    with Sandbox(lambda key: job, writable) as sandbox:
        return sandbox.replay(token, debug=debug)
