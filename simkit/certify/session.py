"""One adapter, one target and one ledger: tries clauses, and cleans up after them."""

from __future__ import annotations

import asyncio
import time
from dataclasses import replace
from typing import Any

from simkit.adapters import Adapter
from simkit.certify.budget import CapReached, CapTracker
from simkit.certify.clause import Clause
from simkit.certify.cleanup import Cleanup, Leftover
from simkit.certify.context import ClauseContext
from simkit.certify.contracts import contract_of
from simkit.certify.errors import Broken, BrokenRule, Inconclusive, NotApplicable, Skipped
from simkit.certify.guard import Forbidden, Guard
from simkit.certify.ledger import RunLedger
from simkit.certify.limits import RateLimits
from simkit.certify.plan import Planned, PortPlan
from simkit.certify.setting import Setting
from simkit.certify.tap import Tap
from simkit.engine.outcome import Finding
from simkit.errors import InputError, KitError
from simkit.kernel import sources
from simkit.ports import (
    NoCapacity,
    OutcomeUnknown,
    QuotaExceeded,
    RateLimited,
    Unauthorized,
    Unavailable,
)
from simkit.redaction import redact
from simkit.redaction.redactor import map_texts
from simkit.report.certificate import ClauseResult, Status

_WATCH_S = 0.1
_UNWIND_S = 30.0
_FIRST_CALL_ATTEMPTS = 3
_SHOWN_CHARACTERS = 4000


class CertifySession:
    def __init__(self, setting: Setting, adapter: Adapter, ledger: RunLedger) -> None:
        request, target = setting.request, setting.target
        self._limits = RateLimits(target.config, target.pace)
        self._limits.apply_to(adapter)
        self.tap = Tap(adapter)
        self.met: dict[str, set[str]] = {}  # By each clause that has passed.
        self.doing = ""  # The id of the clause under way.
        self.budget = CapTracker(target.config, ledger.entries)
        self.guards = {
            protocol: Guard(
                adapter,
                protocol,
                contract_of(protocol).tracker,
                ledger,
                self.budget,
                target.config.deadlines,
                limits=self._limits,
                pace=target.pace,
                allow_permanent=request.allow_permanent or not request.live,
            )
            for protocol in adapter.ports
        }
        self.stopped = ""  # Why no further clause will be tried.
        self.cleanups: list[Cleanup] = []
        self._adapter = adapter
        self._target = target
        self._request = request
        self._pace = target.pace

    def stop(self, why: str) -> None:
        self.stopped = self.stopped or why
        self._limits.is_stopping = True
        for guard in self.guards.values():
            guard.closed = True

    async def check_access(self, plan: PortPlan) -> None:
        """A wrong address or token is the user's to put right, and no failure of the adapter."""
        context = self._context(plan)
        for attempts_left in reversed(range(_FIRST_CALL_ATTEMPTS)):
            try:
                await self._watched(plan.contract.read(context, context.guard.port))
            except (Unauthorized, Unavailable) as error:
                if attempts_left and isinstance(error, Unavailable):
                    await self._pace.sleep(self._target.config.deadlines.poll_s / 4)
                    continue
                if not isinstance(error, RateLimited):
                    text = redact(self._adapter.redacted(f"{type(error).__name__}: {error}"))
                    raise InputError(f"cannot use {self._target.description}: {text}") from None
            except Exception:
                pass  # The clauses will say what is wrong.
            return

    async def attempt(self, plan: PortPlan, step: Planned) -> ClauseResult:
        clause, context = step.clause, self._context(plan)
        if step.instead is not None or self.stopped:
            return _result(clause, step.instead or "skipped", step.why or self.stopped)
        guard, began_s = context.guard, time.monotonic()
        earlier = len(guard.entries)
        guard.calls.clear()
        guard.cap_reached = None
        self._adapter.exchanges.clear()
        guard.met.clear()
        self.doing = clause.id
        status, why = await self._outcome(clause, context)
        if status == "passed":
            self.met[clause.id] = guard.met.union(clause.fields)
        self.doing = ""
        await self._sweep(guard, earlier)
        return _result(clause, status, why, round(time.monotonic() - began_s, 3))

    def clean_up(self) -> asyncio.Future[list[list[Leftover]]]:
        """What is left on each port."""
        self.stop("the run is over")
        config = self._target.config
        self.cleanups = [
            Cleanup(guard, guard.entries, config, self._pace, final=True)
            for guard in self.guards.values()
        ]
        return asyncio.gather(*(cleanup.run() for cleanup in self.cleanups))

    def unconfirmed(self) -> list[Leftover]:
        """What may be left by a cleanup that was cut short."""
        return [leftover for cleanup in self.cleanups for leftover in cleanup.leftovers()]

    def _context(self, plan: PortPlan) -> ClauseContext:
        guard, request = self.guards[plan.contract.protocol], self._request
        return ClauseContext(
            self._adapter, guard, self._target, request.live, self.tap, request.seed, plan.features
        )

    async def _outcome(
        self, clause: Clause, context: ClauseContext
    ) -> tuple[Status, str | Finding]:
        try:
            return "passed", self._shown(await self._watched(clause.check(context)) or "")
        except KitError:
            raise
        except Exception as error:
            if cut_short := self.stopped or context.guard.cap_reached:
                return "inconclusive", self._shown(str(cut_short))
            status, note = _classified(error, clause)
            if status != "failed":
                return status, self._shown(note)
            found = Finding(clause.id, clause.id, note, "", clause.text)
            if isinstance(error, BrokenRule):
                found = map_texts(error.finding, self._adapter.redacted)
            # A baseline knows a clause by its id alone.
            return status, replace(
                found,
                id=clause.id,
                fingerprint="",
                message=self._shown(found.message),
                command=self._request.command([clause.id]),
                exchange=self._exchange(context.guard),
            )

    async def _watched(self, work: Any) -> Any:
        """The result of `work`, unless a cap or a signal ends the run first."""
        task = asyncio.ensure_future(work)
        try:
            while not task.done():
                try:
                    self.budget.check()
                except CapReached as error:
                    self.stop(str(error))
                if self.stopped:
                    raise Inconclusive(self.stopped)
                await asyncio.wait([task], timeout=_WATCH_S)
            return task.result()
        finally:
            if task.cancel():
                task.add_done_callback(lambda done: done.cancelled() or done.exception())
                await asyncio.wait([task], timeout=_UNWIND_S)

    async def _sweep(self, guard: Guard, earlier: int) -> None:
        cleanup = Cleanup(
            guard, guard.entries[earlier:], self._target.config, self._pace, final=False
        )
        try:
            if await self._watched(cleanup.run()):
                self.stop("what an earlier clause made could not be removed")
        except Inconclusive:
            pass  # The last cleanup takes over.

    def _exchange(self, guard: Guard) -> tuple[str, ...]:
        """Polling repeats itself, so a run of equal lines is shown once."""
        lines = [*guard.calls, *(f"> {line}" for line in self._adapter.exchanges)]
        kept = [line for line, before in zip(lines, ["", *lines], strict=False) if line != before]
        return tuple(map(self._shown, kept))

    def _shown(self, text: str) -> str:
        return redact(self._adapter.redacted(text))[:_SHOWN_CHARACTERS]


def _classified(error: Exception, clause: Clause) -> tuple[Status, str]:
    described = f"{type(error).__name__}: {error}"
    if isinstance(error, Skipped | NotApplicable) and clause.feature is not None:
        return "failed", f"the adapter declares {clause.feature}, so this must run, but {error}"
    if isinstance(error, Skipped):
        return "skipped", str(error)
    if isinstance(error, NotApplicable):
        return "not-applicable", str(error)
    if isinstance(error, Inconclusive | CapReached):
        return "inconclusive", str(error)
    # A shortage, an outage or a lost reply at the service says nothing about the adapter.
    if isinstance(error, NoCapacity | QuotaExceeded | Unavailable | OutcomeUnknown):
        return "inconclusive", described
    if isinstance(error, Broken | Forbidden):
        return "failed", str(error)
    return "failed", described + sources.raised_at(error)


def _result(clause: Clause, status: Status, why: str | Finding, seconds: float = 0) -> ClauseResult:
    facts = {"about": clause.text, "kind": clause.kind, "feature": clause.feature}
    return ClauseResult.of(clause.id, status, why, seconds=float(seconds), **facts)
