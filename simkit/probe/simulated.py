"""A probe of a Python program in the simulator: the same stories, searched by the engine."""

from __future__ import annotations

import contextlib
import pickle
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import get_args

from simkit.engine import token
from simkit.engine.isolated import Sandbox
from simkit.engine.job import Job
from simkit.engine.outcome import Finding, Outcome
from simkit.engine.shards import Results, Shard
from simkit.engine.sim import Sim
from simkit.errors import InputError
from simkit.kernel.context import real_world
from simkit.probe import tokens
from simkit.probe.account import Account
from simkit.probe.judge import Judge, Telling, why_unfit
from simkit.probe.pacing import OutOfTime
from simkit.probe.prober import Progress, Report
from simkit.probe.simulated_fit import ADVICE, CannotSimulate, check_fit, without_advice
from simkit.probe.simulated_run import Play
from simkit.probe.simulated_search import DOUBT, NOT_DETERMINISTIC, StorySearch
from simkit.probe.stories import Story
from simkit.probe.target import Target
from simkit.report.results import ScenarioResult
from simkit.wording import listed


class SimulatedProber:
    """With `insists`, what the simulator stops is a finding, and no reason for a real process."""

    def __init__(
        self, target: Target, report: Report, progress: Progress, deadline_s: float, insists: bool
    ) -> None:
        check_fit(target)
        self._target = target
        self._report, self._progress = report, progress
        self._deadline_s, self._insists = deadline_s, insists
        self._cut_short: Story | None = None
        self._runs = self._reported = 0
        self._found: set[str] = set()
        self._stack = contextlib.ExitStack()
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="simkit-"))
        # The child writes it, and so does not lose it if it has to be started again.
        self._memory = Path(folder, "learned")
        self._sandbox = self._stack.enter_context(Sandbox(self._job, [folder], StorySearch))

    def __enter__(self) -> SimulatedProber:
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def probe(self, schedules: int, seed: int) -> None:
        stories: list[Story] = ["twice-at-once", "again"]
        stories += ["down", "abandoned", "up-after-down"] if self._target.has_down else []
        has_learned = self._learn()
        while has_learned and stories and not self._cut_short:
            self._tell(self._search(stories.pop(0), schedules, seed))
        if self._cut_short:
            later = f", and these were not begun: {listed(stories)}" if stories else ""
            raise OutOfTime(f"in {tokens.SIMULATED}{self._cut_short}{later}")

    def replay(self, run: token.Token) -> None:
        story = run.scenario.removeprefix(tokens.SIMULATED)
        known = [it for it in get_args(Story) if it == story]
        if not known:
            raise InputError(f"the token is damaged: a probe has no story called {story!r}")
        self._learn(tells=False)
        began_s = time.monotonic()
        outcome = self._sandbox.replay(run, key=known[0])
        self._tell(ScenarioResult(run.scenario, outcome, time.monotonic() - began_s))

    def _learn(self, *, tells: bool = True) -> bool:
        first = [self._search("clean")]
        if self._memory.exists() and not self._cut_short:
            first.append(self._search("twice-over"))
        for result in first if tells else ():
            self._tell(result)
        return len(first) > 1

    def _search(self, story: Story, schedules: int = 0, seed: int = 0) -> ScenarioResult:
        began_s, name = time.monotonic(), tokens.SIMULATED + story

        def hear(news: Results) -> None:
            found = self._found | news.findings.keys()
            self._progress(name, self._runs + news.runs, None, len(found))

        nothing: frozenset[str] = frozenset()
        shard = Shard(0, seed, schedules, True, nothing, (), story == "clean", None, nothing)
        try:
            results = self._sandbox.search(
                replace(shard, limit_s=self._deadline_s - began_s), hear, story
            )
        except InputError as error:
            raise CannotSimulate(without_advice(str(error))) from None
        except KeyboardInterrupt:
            if (so_far := self._sandbox.so_far()).findings:
                self._tell(ScenarioResult(name, so_far.outcome(), time.monotonic() - began_s))
            raise
        if time.monotonic() >= self._deadline_s:
            self._cut_short = story
            results.unmet["the end of its runs"] = "The time ran out"
        outcome = results.outcome()
        self._runs += outcome.runs
        stopped = [it.message for it in outcome.failures if it.ends_search and not self._insists]
        stopped += [it for it in outcome.notes if it == NOT_DETERMINISTIC]
        if stopped:
            raise CannotSimulate(stopped[0].partition("\n")[0])
        return ScenarioResult(name, outcome, time.monotonic() - began_s)

    def _tell(self, result: ScenarioResult) -> None:
        outcome = _reworded(result.outcome)
        outcome = replace(outcome, failures=tuple(map(self._with_command, outcome.failures)))
        self._found.update(it.key for it in outcome.failures)
        self._reported += 1
        self._report(replace(result, outcome=outcome), self._reported)

    def _with_command(self, found: Finding) -> Finding:
        invocation, run = self._target.invocation, token.decode(found.token, restores_secrets=False)
        text = tokens.encode(tokens.Replay(invocation, run, run.model))
        tokens.remember(text)
        line = self._target.redacted(invocation.command_line())
        message = without_advice(found.message, f"\n{ADVICE}")
        return replace(found, message=message, token=text, inputs=(line,))

    def _job(self, story: Story) -> Job:
        """Called in the child, as is all that follows."""
        target, judge = self._target, None
        if story != "clean" and self._memory.exists():
            judge = pickle.loads(self._memory.read_bytes())

        async def probe(sim: Sim) -> None:
            told, account = await Play(sim, target, story, judge and judge.clean).through()
            its_judge = judge or _first_judge(told, account, target.has_down)
            if story in ("clean", "twice-over") and not sim._kernel.gap_error:
                its_judge.learn(told)
                with real_world():
                    self._memory.write_bytes(pickle.dumps(its_judge))
            _judge(sim, its_judge, told)

        return Job(probe, tokens.SIMULATED + story, target.model)


def _first_judge(told: Telling, account: Account, has_down: bool) -> Judge:
    if why := why_unfit(told, bool(account.as_created)):
        said = next((it.output for it in told.stages if not it.succeeded), "")
        raise InputError(f"{why}: {said}" if said else why)
    return Judge(told.stages[0].world, account.as_created, has_down, judges_waits=True).portable()


def _judge(sim: Sim, judge: Judge, told: Telling) -> None:
    verdict = judge.verdict(told)
    if verdict.violation:
        raise verdict.violation
    if verdict.inconclusive:
        faults = "+".join(str(it.data) for it in sim.history if it.kind == "fault")
        sim.sometimes(f"{DOUBT}after {faults or 'no fault'}, {verdict.inconclusive}", False)


def _reworded(outcome: Outcome) -> Outcome:
    """Of the runs in doubt, the simplest few are enough to tell."""
    doubts = [it.removeprefix(DOUBT) for it in outcome.marks]
    shown = sorted(doubts, key=lambda it: it.partition(",")[0].count("+"))[:3]
    notes = [it for it in outcome.notes if DOUBT not in it] + shown
    reasons = [it for it in outcome.inconclusive_reasons if DOUBT not in it] + shown
    return replace(outcome, notes=tuple(notes), inconclusive_reasons=tuple(reasons), marks={})
