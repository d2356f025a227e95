"""A whole run: every clause of every port, the last cleanup, and the certificates."""

from __future__ import annotations

import asyncio
import contextlib
import datetime
import importlib.metadata
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from msgspec import to_builtins

from simkit.adapters import Adapter
from simkit.certify.cleanup import Leftover
from simkit.certify.discovery import opened
from simkit.certify.ledger import RunLedger
from simkit.certify.met import tally
from simkit.certify.plan import NOT_SELECTED, PortPlan
from simkit.certify.session import CertifySession
from simkit.certify.setting import Setting
from simkit.certify.terminal import Terminal
from simkit.report.baseline import Baseline
from simkit.report.certificate import AdapterFacts, Certificate, ClauseResult
from simkit.report.terminal import scenario_line

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_INTERRUPTED = "Interrupted. Cleaning up; a second Ctrl-C abandons that."


class Certification:
    def __init__(
        self,
        setting: Setting,
        adapter: Adapter,
        ledger: RunLedger,
        terminal: Terminal,
        baseline: Baseline | None = None,
        signals: Sequence[signal.Signals] = SIGNALS,
    ) -> None:
        self.session = CertifySession(setting, adapter, ledger)
        self.interrupted = False
        self.left: list[Leftover] = []
        self._setting = setting
        self._adapter = adapter
        self._terminal = terminal
        self._baseline = baseline
        self._signals = signals
        self._cleaning: asyncio.Future[list[list[Leftover]]] | None = None

    async def run(self, plans: Sequence[PortPlan]) -> list[Certificate]:
        """With no plans, it only cleans up."""
        async with opened(self._adapter):
            with _handling_signals(self._signals, self._interrupt):
                try:
                    results = [await self._clauses(plan) for plan in plans]
                finally:
                    await self._clean_up()
        return [self._certificate(*pair) for pair in zip(plans, results, strict=True)]

    def _interrupt(self) -> None:
        """The first signal ends the clauses. Only another one ends the cleanup."""
        if self.interrupted and self._cleaning is not None:
            self._cleaning.cancel()
        elif self._cleaning is not None:
            self._terminal.say(_INTERRUPTED, "bold yellow")
        self.interrupted = True
        self.session.stop("the run was interrupted")

    async def _clauses(self, plan: PortPlan) -> list[ClauseResult]:
        if plan.to_run:
            await self.session.check_access(plan)
        results = []
        for step in plan.steps:
            result = await self.session.attempt(plan, step)
            if (baseline := self._baseline) is not None:
                result = replace(baseline.apply(result), in_baseline=result.name in baseline.ids)
            results.append(result)
            if result.note != NOT_SELECTED:
                self._terminal.say(scenario_line(result))
            if result.in_baseline and result.status == "passed":
                self._terminal.say("      It is in the baseline, and passes now.", "yellow")
        return results

    async def _clean_up(self) -> None:
        if self.interrupted:
            self._terminal.say(_INTERRUPTED, "bold yellow")
        elif self._setting.request.live:
            self._terminal.say("Cleaning up, and waiting out the visibility delay.")
        self._cleaning = self.session.clean_up()
        try:
            self.left = [leftover for left in await self._cleaning for leftover in left]
        except asyncio.CancelledError:
            self.left = self.session.unconfirmed()

    def _certificate(self, plan: PortPlan, results: Sequence[ClauseResult]) -> Certificate:
        adapter, contract, request = self._adapter, plan.contract, self._setting.request
        guard = self.session.guards[contract.protocol]
        stays = contract.tracker.permanent and request.live
        facts = AdapterFacts(
            adapter.name,
            str(adapter.version),
            tuple(sorted(plan.features)),
            adapter.ownership,
            adapter.max_name_length,
            guard.visibility_s,
        )
        return Certificate(
            contract.name,
            "live" if request.live else "simulated",
            self._setting.target.description,
            # To unpickle an enum of the user's, a free process would import their file.
            AdapterFacts(**to_builtins(facts)),
            importlib.metadata.version("fleet-simkit"),
            contract.version,
            datetime.datetime.now(datetime.UTC).date().isoformat(),
            request.command(),
            tuple(results),
            tuple(f"{it.resource}: {it.why}" for it in self.left if it.port == contract.name),
            tuple(str(entry.resource) for entry in guard.entries if stays and entry.may_exist),
            tally(contract, self.session.met),
        )


@contextlib.contextmanager
def _handling_signals(
    numbers: Sequence[signal.Signals], handler: Callable[[], None]
) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    # Under nohup a hang-up is ignored, and stays so.
    before = {n: signal.getsignal(n) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    for number in before:
        loop.add_signal_handler(number, handler)
    try:
        yield
    finally:
        for number, previous in before.items():
            loop.remove_signal_handler(number)
            signal.signal(number, previous)
