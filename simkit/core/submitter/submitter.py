"""The queue-gated submitter: adds tasks while the queue has room, and each model at most once."""

import logging
import os
import re
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from simkit.core.file_store import FileStore
from simkit.core.retry import RetryPolicy
from simkit.core.submitter import rules
from simkit.core.submitter.candidate_files import CandidateFileError, load_candidates
from simkit.core.submitter.candidates import SubmitCandidate, candidate_from
from simkit.core.submitter.cycle import Cycle
from simkit.core.submitter.decisions import Hold, SubmitDecision
from simkit.core.submitter.keys import model_key
from simkit.core.submitter.ledger import LedgerStore
from simkit.core.submitter.settings import DEFAULT_LISTS, SubmitterSettings
from simkit.ports import StateError, StateStore
from simkit.ports.tasks import TaskPort

log = logging.getLogger("simkit.submitter")


class Submitter:
    """Safe to share between tasks, threads and event loops, and to run in several processes.

    Submitters that share a store take turns, and so share the threshold. `gate` is a further
    condition on sending: it returns the reason to stop, or None to go on.
    """

    def __init__(
        self,
        tasks: TaskPort,
        settings: SubmitterSettings,
        store: StateStore | None = None,
        *,
        gate: Callable[[], str | None] | None = None,
        retry: RetryPolicy | None = None,
    ) -> None:
        self._tasks = tasks
        self._settings = settings
        self._store = LedgerStore(FileStore(settings.state_file) if store is None else store)
        self._gate = gate
        self._retry = retry or RetryPolicy(attempts=3)

    async def run_cycle(self, candidates: Iterable[object] | None = None) -> list[SubmitDecision]:
        """Every decision made, in order. Trouble ends the cycle with a "hold", and is not raised.

        A candidate is a `SubmitCandidate`, a mapping of its fields, or an address. With none
        given, they are read from the settings' files.
        """
        decisions: list[SubmitDecision] = []

        def decide(decision: SubmitDecision) -> None:
            decisions.append(self._without_token(decision))
            log.info("%s", decisions[-1])

        try:
            self._require_open_gate()
            cap = rules.cycle_cap(self._settings)
            await self._run(self._ordered(candidates), cap, decide)
        except Hold as hold:
            decide(hold.decision)
        return decisions

    async def reservations(self) -> dict[str, str]:
        """Each reserved model's key, with "pending", "accepted" or "submitted"."""
        ledger = await self._store.load()
        stages = ("submitted", "accepted", "pending")
        return {key: stage for stage in stages for key in sorted(getattr(ledger, stage))}

    async def forget(self, address: str) -> bool:
        """Let a model be sent again, unless the queue lists it. False if it was not on record."""
        async with self._store.lock(self._settings.lock_timeout_s):
            ledger = await self._store.load()
            if known := ledger.forget(model_key(address)):
                await self._store.save(ledger)
            return known

    async def _run(
        self, candidates: list[SubmitCandidate], cap: int, decide: Callable[[SubmitDecision], None]
    ) -> None:
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(self._store.lock(self._settings.lock_timeout_s))
            except StateError as error:
                raise Hold("state_lock_failed", str(error)) from None
            try:
                ledger = await self._store.load()
            except StateError as error:
                raise Hold("state_read_failed", str(error)) from None
            shared = (self._tasks, self._settings, self._retry, self._store)
            await Cycle(*shared, ledger, cap, self._require_open_gate, decide).run(candidates)

    def _require_open_gate(self) -> None:
        try:
            reason = rules.closed_because(self._settings) or self._stopped()
            answer = reason or (self._gate() if self._gate else None)
        except Exception as error:
            raise Hold("gate_failed", type(error).__name__) from None
        if isinstance(answer, str):
            raise Hold(answer or "gate_closed")
        if answer is not None:
            # False could mean "not closed" or "not allowed".
            raise Hold("gate_failed", "the gate must return a reason or None")

    def _stopped(self) -> str | None:
        if self._settings.stop_file is None:
            return None
        try:
            os.lstat(self._settings.stop_file)
        except FileNotFoundError:
            return None
        return "stop_file"

    def _ordered(self, given: Iterable[object] | None) -> list[SubmitCandidate]:
        try:
            entries = self._from_files() if given is None else given
            entries = [entries] if isinstance(entries, str | dict) else entries
            candidates = [candidate_from(e, f"candidate {n}") for n, e in enumerate(entries, 1)]
        except CandidateFileError as error:
            raise Hold("candidate_read_failed", str(error)) from None
        except Exception as error:
            raise Hold("candidate_read_failed", type(error).__name__) from None
        if not candidates:
            raise Hold("no_candidates")
        return rules.in_priority_order(candidates)

    def _from_files(self) -> list[SubmitCandidate]:
        """A default list may be absent if there is another. One that was asked for may not."""
        paths = [Path(path) for path in self._settings.candidate_files]
        wanted = [path for path in paths if path not in DEFAULT_LISTS.values() or path.exists()]
        return [candidate for path in wanted or paths for candidate in load_candidates(path)]

    def _without_token(self, decision: SubmitDecision) -> SubmitDecision:
        """A gate's reason, a path or a list's own text could hold it."""
        if not (token := self._settings.token.strip()):
            return decision
        changes: dict[str, Any] = {
            name: re.sub(re.escape(token), "<token>", text, flags=re.IGNORECASE)
            for name in ("reason", "model", "detail")
            if token.lower() in (text := getattr(decision, name) or "").lower()
        }
        return replace(decision, **changes) if changes else decision
