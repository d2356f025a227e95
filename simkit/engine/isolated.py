"""Searches and replays in a confined child process. No user's code runs anywhere else.

A child that crashes or hangs takes its history with it. Runs are deterministic, so a new child
does the same work again, and halts just before that step to tell the story.
"""

from __future__ import annotations

import functools
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

from simkit.engine.explore import ShardSearch
from simkit.engine.job import Job
from simkit.engine.outcome import Outcome
from simkit.engine.search_server import ForPytest, Halted, Replay, Request, Searcher, SearchServer
from simkit.engine.shards import GRACE_S, Budget, Results, Shard, Tally
from simkit.engine.simulated_executor import Halt
from simkit.engine.token import Token
from simkit.errors import InputError
from simkit.kernel.wallclock import Real
from simkit.redaction import environment, redact
from simkit.sandbox import scratch, status
from simkit.sandbox.child import Child, Report, Stopped

_MAX_TRIES = 3
_WHO = "code outside a run"
_ADVICE = {
    "hang": "Look for an endless loop, or for a lock that was made before the run. If the code is "
    "only slow, raise the limit with --watchdog or SIMKIT_WATCHDOG_S.",
    "crash": "The fault is in C code that this line calls, or that ran before it.",
}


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
        searcher: Searcher = ShardSearch,
    ) -> None:
        environment.watch()
        cache = _hypothesis_cache(os.getpid()).name
        self._server = SearchServer(job_for, cache, searcher)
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
        results: Results = self._ask(Request(key, shard), progress, deadline_s)
        return results

    def replay(self, token: Token, *, debug: bool = False, key: object = None) -> Outcome:
        answer = self._ask(Request(key, Replay(token, debug)), lambda news: None, math.inf)
        return answer if isinstance(answer, Outcome) else answer.outcome()

    def so_far(self) -> Results:
        """Of the shard under way."""
        return redact(self._latest.cut_short())

    def _ask(
        self, request: Request, progress: Callable[[Results], object], deadline_s: float
    ) -> Any:
        halted: list[Results | InputError] = []

        def hear(news: Results | Halted) -> None:
            if isinstance(news, Halted):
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

    def _call(self, request: Request, hear: Report, deadline_s: float) -> Any:
        try:
            if status.current is not None:
                return self._server.serve(request, hear)
            self._child = self._child or Child(self._server.serve, self._writable, who=_WHO)
            return self._child.call(request, hear, deadline_s)
        except ForPytest as wish:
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
