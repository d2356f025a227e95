"""The order of a probe: the clean run, the attempts side by side, and each suspect one alone."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace

from simkit.engine import findings
from simkit.errors import InputError
from simkit.probe import tokens
from simkit.probe.cases import CLEAN, TWICE_AT_ONCE, TWICE_OVER, ProbeCase, sweep
from simkit.probe.checker import DiffChecker
from simkit.probe.executor import CommandExecutor
from simkit.probe.results import CommandResult, Stage, runs_in
from simkit.redaction import redact
from simkit.report.results import ScenarioResult
from simkit.report.terminal import printable

MAX_ATTEMPTS = 200
# A command that mostly sleeps can share a core with this many others.
_MAX_JOBS_PER_CORE = 8
_SHOWN_LINES = 8
_NOT_REPEATABLE = (
    "a second clean run, in a fresh world and a fresh copy of the folder, did not end like the "
    "first, so there is nothing to compare with. Does the command keep state somewhere else?"
)


class Prober:
    """`report` gets each result and its place, and `progress` the runs and findings so far."""

    def __init__(
        self,
        executor: CommandExecutor,
        report: Callable[[ScenarioResult, int], object],
        progress: Callable[[str, int, None, int], object],
    ) -> None:
        self._executor = executor
        self._model = executor.model.model
        self._report = report
        self._progress = progress
        self._runs = 0
        self._found: set[str] = set()  # The ids of the findings that have been reported.
        # Even an attempt that runs alone has a thread, so that Ctrl-C cannot land in its cleanup.
        self._pools = [ThreadPoolExecutor(1)]

    def __enter__(self) -> Prober:
        return self

    def __exit__(self, *error: object) -> None:
        self._executor.stopping.set()
        for pool in self._pools:
            pool.shutdown(cancel_futures=True)

    def probe(self, cores: int, jobs: int | None) -> None:
        spent_s = _children_cpu_s()
        if (clean := self._clean_run()) is None:
            return
        busy_share = max(_children_cpu_s() - spent_s, 1e-3) / clean.seconds
        per_core = min(max(2, math.ceil(1 / busy_share)), _MAX_JOBS_PER_CORE)
        self._pools.append(pool := ThreadPoolExecutor(jobs or cores * per_core))
        run, bounds = self._executor.run, self._model.bounds
        cases = [TWICE_OVER, TWICE_AT_ONCE, *sweep(clean.points, bounds)]
        started = [pool.submit(run, case) for case in cases[:MAX_ATTEMPTS]]
        if (twice := self._await(started[0], TWICE_OVER)).violation:
            self._tell(twice, 1)
            return
        if not DiffChecker(clean, twice, self._model).adds_each_time:
            cases += sweep([point for point in twice.points if point.step], bounds)
            started += [pool.submit(run, case) for case in cases[len(started) : MAX_ATTEMPTS]]
        self._check_all(clean, twice, [*map(self._await, started[1:], cases[1:])])
        if untried := len(cases) - len(started):
            why = f"{untried:,} attempts were left out: a probe makes {MAX_ATTEMPTS} at most"
            self._report(ScenarioResult.of_note("probe/the-rest", why), len(cases) + 1)

    def replay(self, case: ProbeCase) -> None:
        if (clean := self._clean_run()) is None:
            return
        twice = self._alone(TWICE_OVER)
        if (checker := self._checker(clean, twice)) and case != CLEAN:
            self._tell(checker.check(twice if case == TWICE_OVER else self._alone(case)), 1)

    def _checker(self, clean: CommandResult, twice: CommandResult) -> DiffChecker | None:
        """None if there is nothing to compare with, which the report then says."""
        if twice.violation:
            self._tell(twice, 1)
        elif (checker := DiffChecker(clean, twice, self._model)).is_repeatable:
            return checker
        else:
            self._tell(replace(twice, inconclusive=twice.gaps or _NOT_REPEATABLE), 1)
        return None

    def _check_all(
        self, clean: CommandResult, twice: CommandResult, others: Sequence[CommandResult]
    ) -> None:
        """Attempts side by side may share a lock or a file outside the folder, and the CPU."""
        tentative = DiffChecker(clean, twice, self._model)
        first, is_steady = tentative.check(twice), tentative.is_repeatable
        if first.violation or first.inconclusive or not (is_steady and twice.stages[1].succeeded):
            twice = self._alone(TWICE_OVER)
        if checker := self._checker(clean, twice):
            self._tell(checker.check(twice), 1)
        for place, result in enumerate(others, 2):
            if result.violation:
                self._tell(result, place)
            elif checker:
                self._tell(self._confirmed(checker, checker.check(result)), place)

    def _confirmed(self, checker: DiffChecker, first: CommandResult) -> CommandResult:
        is_new = first.violation and first.id not in self._found
        if not (is_new or first.inconclusive or first.is_odd):
            return first
        again = checker.check(self._alone(first.case))
        if first.violation and not (again.violation or again.inconclusive):
            why = f"{first.id} showed once, and not when the attempt ran alone. Try --jobs 1"
            return replace(again, inconclusive=why)
        return again

    def _clean_run(self) -> CommandResult | None:
        """None if nothing can be learned from this command, which the report then says."""
        result = self._alone(CLEAN)
        stage = result.stages[0]
        is_astray = all(it.host in self._executor.vendor_hosts for it in stage.escapes)
        if not stage.run.requests and is_astray:
            raise InputError(_how_to_point(self._executor, stage))
        self._executor.expects_a_loop = stage.run.idle_passes >= 2
        if not result.violation:
            result.inconclusive = result.gaps or _why_unfit(result)
        notes = [] if stage.succeeded else _last_lines(stage)
        if result.refused_hosts:
            notes.append(f"requests to these were refused: {', '.join(result.refused_hosts)}")
        self._tell(replace(result, notes=notes), 0)
        return None if result.violation or result.inconclusive else result

    def _tell(self, result: CommandResult, place: int) -> None:
        invocation, found = self._executor.invocation, None
        if result.violation:
            self._found.add(result.id)
            token = tokens.encode(
                tokens.Replay(invocation, result.case, self._executor.model.source)
            )
            tokens.remember(token)
            found = findings.describe(
                replace(result, model=self._model), token=token, needs=result.needs
            )
            found = replace(found, inputs=(invocation.command_line(),))
        outcome = findings.outcome_of(result, found, runs_in(result.stages), result.notes)
        self._report(redact(ScenarioResult(result.case.name, outcome, result.seconds)), place)

    def _alone(self, case: ProbeCase) -> CommandResult:
        return self._await(self._pools[0].submit(self._executor.run, case), case)

    def _await(self, started: Future[CommandResult], case: ProbeCase) -> CommandResult:
        while not wait([started], timeout=0.2).done:
            self._progress(case.name, self._runs, None, len(self._found))
        self._runs += runs_in(started.result().stages)
        return started.result()


def _why_unfit(result: CommandResult) -> str | None:
    stage = result.stages[0]
    if stage.ending == "timeout":
        return (
            "the command reached the time limit. Raise --timeout; a daemon needs --until-quiet, "
            "and must stop writing"
        )
    if not stage.succeeded:
        return f"the command exits with {stage.exit_code}, even with no fault"
    effects = (event.data for event in stage.history if event.kind == "effect")
    errors = [call.error for call in effects if call.writes]
    if errors and all(errors):
        return f"every write was refused: {errors[0]}"
    return None if result.as_created else "the command made no resource, so nothing could leak"


def _how_to_point(executor: CommandExecutor, stage: Stage) -> str:
    name = executor.vendor.name
    lines = [f"the command never reached the fake of {name}."]
    if hosts := dict.fromkeys(escape.host for escape in stage.escapes):
        lines.append(f"It asked for {', '.join(hosts)}, which was refused.")
    lines += [
        f"Have it use $SIMKIT_URL/{name} as its base URL. If it reads a variable of its own,",
        f"set that: --env 'NAME={{url}}/{name}'.",
    ]
    if executor.vendor_variables:
        lines.append(f"These are set already: {', '.join(executor.vendor_variables)}.")
    if stage.ending == "exit":
        lines.append(f"It exited with {stage.exit_code}.")
    return "\n".join([*lines, *map(printable, _last_lines(stage))])


def _last_lines(stage: Stage) -> list[str]:
    return [f"| {line[:300]}" for line in stage.output.splitlines()[-_SHOWN_LINES:]]


def _children_cpu_s() -> float:
    times = os.times()
    return times.children_user + times.children_system
