"""The order of a probe of a real process: the clean run, its attempts, and what those lead to."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from simkit.engine import findings
from simkit.errors import InputError
from simkit.invariants.inventory import count_by_kind
from simkit.probe import planning, tokens
from simkit.probe.cases import CLEAN, TWICE_AT_ONCE, TWICE_OVER, UP_AFTER_DOWN, ProbeCase
from simkit.probe.executor import CommandExecutor
from simkit.probe.judge import Judge, why_unfit
from simkit.probe.pacing import MAX_JOBS, OutOfTime, PacedPool
from simkit.probe.results import CommandResult
from simkit.probe.stories import Stage, runs_in
from simkit.probe.target import Target
from simkit.redaction import redact
from simkit.report.results import ScenarioResult
from simkit.report.terminal import printable
from simkit.sandbox.policy import is_switched_off

MAX_ATTEMPTS = 400
THE_REST = "probe/the-rest"
# A command that mostly sleeps can share a core with this many others.
_JOBS_PER_CORE = 24
_SHOWN_LINES = 8
_NOT_REPEATABLE = (
    "a second clean run, in a fresh world and a fresh copy of the folder, did not end like the "
    "first, so there is nothing to compare with. Does the command keep state somewhere else?"
)
_STARTS_BARE = (
    "It has a new HOME and none of your variables. If it needs a file there, give that under "
    "[[tool.simkit.probe.files]]."
)
Report = Callable[[ScenarioResult, int], object]  # It gets each result and its place.
Progress = Callable[[str, int, None, int], object]  # It gets the runs and findings so far.


class Prober:
    def __init__(
        self, target: Target, report: Report, progress: Progress, deadline_s: float = math.inf
    ) -> None:
        self._target = target
        self._executor = CommandExecutor(target)
        self._report = report
        self._runs = 0
        self._found: set[str] = set()  # The ids of the findings that have been reported.
        self._places: dict[ProbeCase, int] = {CLEAN: 0}
        self._left_out = 0
        self._has_told_clean = False
        self._pool: PacedPool[CommandResult] = PacedPool(
            lambda: progress("probe", self._runs, None, len(self._found)), deadline_s
        )

    def __enter__(self) -> Prober:
        return self

    def __exit__(self, *error: object) -> None:
        self._executor.stopping.set()
        self._pool.close()

    def probe(self, cores: int, jobs: int | None) -> None:
        spent_s = _cpu_s()
        clean = self._first_run()
        # An attempt has a run more than the clean one, which as a rule does less.
        attempt_s = (_cpu_s() - spent_s) * (1.1 if self._target.has_down else 1.5)
        self._pool.gap_s = 0 if jobs else attempt_s / cores
        self._pool.jobs = jobs or min(cores * _JOBS_PER_CORE, MAX_JOBS)
        if not jobs and clean.serves_a_fixed_port:
            self._pool.jobs = 1
        try:
            if control := self._search(clean):
                self._search(clean := control)
        except OutOfTime:
            # A run that skipped a boot may be wrong in all but its escapes.
            if not self._has_told_clean and (clean.violation or not _has_skipped(clean)):
                self._tell_clean(clean)
            raise
        if self._left_out:
            why = f"{self._left_out:,} attempts were left out: a probe makes {MAX_ATTEMPTS} at most"
            self._report(ScenarioResult.of_note(THE_REST, why), len(self._places))

    def replay(self, case: ProbeCase) -> None:
        if case.story in ("down", "abandoned", "up-after-down") and not self._target.has_down:
            raise InputError(f"the token is for {case.name}, which needs --down")
        clean = self._first_run()
        if _has_skipped(clean) and not _are_alike(clean, control := self._alone(CLEAN, False)):
            clean = self._as_clean(control)
        if (judge := self._tell_clean(clean)) is None:
            return
        twice = self._alone(TWICE_OVER)
        if self._learn(judge, twice) and case != CLEAN:
            self._tell(self._checked(judge, twice if case == TWICE_OVER else self._alone(case)))

    def _first_run(self) -> CommandResult:
        """It skips boots on trust. If that may be why it fails, it is made again without."""
        clean = self._alone(CLEAN)
        if _has_skipped(clean) and _why_unfit(clean):
            clean = self._alone(CLEAN, False)
        if not (clean.runs[0].requests or clean.escapes or clean.gaps):
            raise InputError(_never_called(self._target, clean.stages[0]))
        self._executor.clean = clean
        return clean

    def _as_clean(self, control: CommandResult) -> CommandResult:
        """From now on no boot is skipped, since this run skipped none."""
        first = self._executor.clean
        if first and first.escapes and not control.violation:
            # It was spared the escapes that the first is to be reported for.
            control = replace(control, escapes=first.escapes).with_any_escape()
        self._executor.clean = control
        return control

    def _search(self, clean: CommandResult) -> CommandResult | None:
        """Returns the control, with nothing reported, if it shows that no boot may be skipped."""
        pool, target = self._pool, self._target
        if _why_unfit(clean):
            self._tell_clean(clean)
            return None
        awaited = {TWICE_OVER, CLEAN} if _has_skipped(clean) else {TWICE_OVER}
        early: dict[ProbeCase, CommandResult] = {}
        self._places, self._left_out = {CLEAN: 0, TWICE_OVER: 1}, 0
        # Attempts that may share something outside their folders can disturb each other.
        is_shared = bool(target.invocation.allow) or is_switched_off()
        for case in sorted(awaited, key=self._places.__getitem__):
            pool.add(functools.partial(self._executor.run, case, case != CLEAN))
            if is_shared:
                early |= {it.case: it for it in pool.results()}
        plans = [[TWICE_AT_ONCE, *planning.of_first_runs(clean.points)]]
        if target.has_down:
            plans.append([UP_AFTER_DOWN, *planning.of_teardowns(clean.points)])
        # In turns, so that the long attempts of neither kind are left until last.
        self._plan(filter(None, itertools.chain(*itertools.zip_longest(*plans))))
        self._plan(planning.of_abandoned_runs(clean.points) if target.has_down else ())
        results = pool.results()
        while not awaited <= early.keys():
            result = next(results)
            early[result.case] = result
        if (control := early.pop(CLEAN, None)) and not _are_alike(clean, control):
            pool.drain()
            return self._as_clean(control)
        judge, twice = self._tell_clean(clean), early.pop(TWICE_OVER)
        if judge is None or not self._learn(judge, twice):
            return None
        self._executor.adds_each_time = judge.adds_each_time
        if not judge.adds_each_time:
            self._plan(planning.of_second_runs(twice.points))
        self._follow(judge, clean, (twice, *early.values()), results, is_shared)
        return None

    def _follow(
        self,
        judge: Judge,
        clean: CommandResult,
        early: Iterable[CommandResult],
        later: Iterable[CommandResult],
        is_shared: bool,
    ) -> None:
        """Each finding must show twice, and each pass leads to faults in its recovery."""
        recoveries = planning.Recoveries(clean.points)
        suspects: dict[ProbeCase, CommandResult] = {}
        pairs: list[CommandResult] = []

        def settle(result: CommandResult) -> None:
            # Whether a pair is news is known only when each single fault has been tried.
            is_pair = result.violation and len(result.case.faults) > 1
            (pairs.append if is_pair else self._tell)(result)

        def take(result: CommandResult) -> None:
            self._runs += runs_in(result.stages)
            checked, case = self._checked(judge, result), result.case
            if checked.violation:
                recoveries.note_failure(case)
            if case in suspects:
                settle(_confirmed(suspects.pop(case), checked))
            elif checked.violation and recoveries.is_needless(case):
                return
            elif self._is_in_doubt(checked, is_shared):
                suspects[case] = checked
                if not is_shared:
                    self._pool.add(functools.partial(self._executor.run, case), is_urgent=True)
            else:
                settle(checked)
                if not (checked.violation or checked.inconclusive or judge.adds_each_time):
                    further = recoveries.after(case, checked.points)
                    self._plan(it for it in further if not recoveries.is_needless(it))

        try:
            for result in itertools.chain(early, later):
                take(result)
            for case in list(suspects):
                again = self._checked(judge, self._alone(case))
                settle(_confirmed(suspects.pop(case), again))
        finally:
            # A probe that is cut short still tells all that it has seen.
            for result in pairs:
                if not recoveries.is_needless(result.case):
                    self._tell(result)
            for result in suspects.values():
                self._tell(_unconfirmed(result))

    def _is_in_doubt(self, result: CommandResult, is_shared: bool) -> bool:
        if result.violation is None:
            is_odd = not (result.stages[-1].succeeded or result.stages[-1].was_struck)
            return is_shared and bool(result.inconclusive or is_odd)
        return not result.escapes and result.id not in self._found

    def _plan(self, cases: Iterable[ProbeCase]) -> None:
        for case in cases:
            if len(self._places) < MAX_ATTEMPTS:
                self._places[case] = len(self._places)
                self._pool.add(functools.partial(self._executor.run, case))
            else:
                self._left_out += 1

    def _tell_clean(self, clean: CommandResult) -> Judge | None:
        """None if nothing can be learned from this command, which the report then says."""
        failed = next((stage for stage in clean.stages if not stage.succeeded), None)
        notes, self._has_told_clean = _last_lines(failed) if failed else [], True
        if hosts := dict.fromkeys(it.host for it in clean.escapes if it.is_to_a_named_host):
            notes.append(f"requests to these were refused: {', '.join(hosts)}")
        clean, judge = replace(clean, notes=notes), None
        if (why := _why_unfit(clean)) is None:
            judge = Judge(clean.stages[0].world, clean.as_created, self._target.has_down)
            judge.learn(clean.telling)
            clean = self._checked(judge, clean)
        self._tell(clean if clean.violation or not why else replace(clean, inconclusive=why))
        return judge

    def _learn(self, judge: Judge, twice: CommandResult) -> bool:
        """False if there is nothing to compare with, which the report then says."""
        first = twice.stages[0]
        if twice.violation:
            self._tell(twice)
        elif first.succeeded and judge.is_clean(first.world):
            judge.learn(twice.telling)
            return True
        else:
            self._tell(replace(twice, inconclusive=twice.gaps or _NOT_REPEATABLE))
        return False

    def _checked(self, judge: Judge, result: CommandResult) -> CommandResult:
        """With its verdict. An escape needs nothing to compare with."""
        faults, first = result.case.faults, result.stages[0]
        if result.violation:
            return result
        if result.gaps:
            return replace(result, inconclusive=result.gaps)
        if faults and faults[0].step and not judge.is_clean(first.world):
            why = "its first run, with no fault, was not like the clean one"
            return replace(result, inconclusive=why)
        if faults and not result.fired_faults:
            return replace(result, inconclusive="the command did not make that call this time")
        return result.judged(judge.verdict(result.telling))

    def _tell(self, result: CommandResult) -> None:
        invocation, found = self._target.invocation, None
        if result.violation:
            self._found.add(result.id)
            token = tokens.encode(tokens.Replay(invocation, result.case, self._target.model.source))
            tokens.remember(token)
            found = findings.describe(result, token=token, needs=result.needs)
            found = replace(found, inputs=(invocation.command_line(),))
        outcome = findings.outcome_of(result, found, runs_in(result.stages), result.notes)
        told = redact(ScenarioResult(result.case.name, outcome, result.seconds))
        self._report(told, self._places.get(result.case, 1))

    def _alone(self, case: ProbeCase, skips_boots: bool = True) -> CommandResult:
        result = self._pool.alone(functools.partial(self._executor.run, case, skips_boots))
        self._runs += runs_in(result.stages)
        return result


def _confirmed(first: CommandResult, again: CommandResult) -> CommandResult:
    if first.violation and not (again.violation or again.inconclusive):
        why = f"{first.id} showed once, and not when the attempt was made again. Try --jobs 1"
        return replace(again, inconclusive=why)
    return again


def _unconfirmed(first: CommandResult) -> CommandResult:
    what = f"{first.id} showed once" if first.violation else first.inconclusive or "a run failed"
    why = f"{what}, and the probe ended before the attempt could be made again"
    return replace(first, violation=None, inconclusive=why)


def _has_skipped(clean: CommandResult) -> bool:
    return any(run.has_skipped for run in clean.runs)


def _are_alike(clean: CommandResult, control: CommandResult) -> bool:
    def course(result: CommandResult) -> list[object]:
        return [
            (stage.succeeded, count_by_kind(stage.world), Counter(run.operations))
            for stage, run in zip(result.stages, result.runs, strict=True)
        ]

    return course(clean) == course(control)


def _why_unfit(clean: CommandResult) -> str | None:
    return clean.gaps or why_unfit(clean.telling, bool(clean.as_created))


def _never_called(target: Target, stage: Stage) -> str:
    names = ", ".join(sorted({vendor.name for vendor in target.vendors}))
    name = target.vendor.name if target.vendor else "VENDOR"
    lines = [
        f"the command never reached a fake. These vendors have one: {names}.",
        f"Have it use the real URL, or else $SIMKIT_URL/{name}: --env 'NAME={{url}}/{name}'.",
    ]
    if stage.ending == "exit":
        if stage.exit_code:
            lines.append(_STARTS_BARE)
        lines.append(f"It exited with {stage.exit_code}.")
    return "\n".join([*lines, *map(printable, _last_lines(stage))])


def _last_lines(stage: Stage) -> list[str]:
    return [f"| {line[:300]}" for line in stage.output.splitlines()[-_SHOWN_LINES:]]


def _cpu_s() -> float:
    times = os.times()
    return times.children_user + times.children_system
