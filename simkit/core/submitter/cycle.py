"""One pass over the candidates, made under the store's lock.

The ledger is a write-ahead log: a model is pending in it before its add is sent, and until the
outcome is known. So a lost reply, a cancellation and a crash all leave the same record, which the
next cycle resolves by waiting and reading the queue. Nothing depends on the time of day.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from simkit.core.retry import RetryPolicy
from simkit.core.submitter import rules
from simkit.core.submitter.candidates import SubmitCandidate
from simkit.core.submitter.decisions import Hold, SubmitDecision
from simkit.core.submitter.ledger import Ledger, LedgerStore, QueueView
from simkit.core.submitter.payloads import Obstacle, Offer, offer_for
from simkit.core.submitter.queue_reader import QueueReader
from simkit.core.submitter.settings import SubmitterSettings
from simkit.ports import InvalidRequest, NoCapacity, NotFound, RateLimited, StateError
from simkit.ports.tasks import TaskApiError, TaskPort


@dataclass
class Cycle:
    tasks: TaskPort
    settings: SubmitterSettings
    retry: RetryPolicy
    store: LedgerStore
    ledger: Ledger
    attempts_left: int
    require_open_gate: Callable[[], None]
    decide: Callable[[SubmitDecision], None]

    def __post_init__(self) -> None:
        settings, declared = self.settings, self.tasks.capabilities
        self._visibility_delay_s = _either(settings.visibility_delay_s, declared.visibility_delay_s)
        self._late_apply_s = _either(settings.late_apply_s, declared.late_apply_s)
        self._reader = QueueReader(self.tasks, settings, self.retry)
        self._inherited = set(self.ledger.accepted)
        self._latest: QueueView | None = None

    async def run(self, candidates: Iterable[SubmitCandidate]) -> None:
        if self.ledger.pending:
            await self._resolve_pending()
        for candidate in rules.not_found_last(candidates, self.ledger):
            if skip := rules.screen(candidate, self.settings, self.ledger):
                self.decide(skip)
            else:
                await self._try_each_gpu(candidate)

    async def _resolve_pending(self) -> None:
        # Whoever sent those adds did so before letting go of the lock that we now hold.
        await asyncio.sleep(self._late_apply_s + self._visibility_delay_s)
        self.ledger.resolve(await self._reader.read())
        await self._save()

    async def _try_each_gpu(self, candidate: SubmitCandidate) -> None:
        key = candidate.key
        obstacles: list[Obstacle] = []
        tried: list[Offer] = []
        for gpu in candidate.gpus or self.settings.default_gpus or ("",):
            if not self.attempts_left:
                raise Hold("cycle_cap")
            offer = offer_for(candidate, gpu, self.settings)
            if isinstance(offer, Obstacle):
                obstacles.append(offer)
            elif self.ledger.refused and offer.digest in self.ledger.refused:
                obstacles.append(Obstacle("refused", "the platform called this request invalid"))
            elif offer not in tried:
                tried.append(offer)
                if not await self._attempt(key, offer):
                    return
        if not tried:
            self.decide(
                SubmitDecision("skip", obstacles[0].reason, key, detail=obstacles[0].detail)
            )

    async def _attempt(self, key: str, offer: Offer) -> bool:
        """Whether the platform turned it down in a way that another GPU might avoid."""
        queue, threshold = self._latest, self.settings.threshold
        # Only to send, or to hold, needs a fresh listing. An earlier one proves a duplicate.
        if queue is None or not queue.lists(key) or self.ledger.depth(queue) >= threshold:
            queue = self._latest = await self._read_queue()
        depth = rules.admit(key, queue, self.ledger, threshold)
        if isinstance(depth, SubmitDecision):
            self.decide(depth)
            return False
        await self._reserve(key)
        self.attempts_left -= 1
        gpu = offer.request.target_gpu
        sent = SubmitDecision("submitted", "task_add_response", key, gpu, depth, config=offer.meta)
        try:
            task = await self.retry.call(self.tasks.add(self.settings.token, offer.request))
        except Exception as error:
            failure = error
        else:
            self.decide(replace(sent, http=200, code=0, task_id=task.id))
            self.ledger.confirm(key, task.id)
            await self._save()
            return False
        await self._record_failure(key, offer, sent, failure)
        return isinstance(failure, InvalidRequest | NoCapacity)

    async def _read_queue(self) -> QueueView:
        queue = await self._reader.read()
        if self._inherited.intersection(self.ledger.unlisted(queue)):
            # An earlier cycle's task is either very new or gone, and must not count for ever.
            await asyncio.sleep(self._visibility_delay_s)
            self.ledger.retire([*self.ledger.accepted])
            await self._save()
            queue = await self._reader.read()
        self.ledger.retire_finished(queue)
        return queue

    async def _reserve(self, key: str) -> None:
        self.ledger.reserve(key)
        await self._save()
        # Last of all, since the read and the write may have taken a while.
        try:
            self.require_open_gate()
        except Hold:
            self.ledger.release(key)
            with suppress(Hold):
                await self._save()
            raise

    async def _record_failure(
        self, key: str, offer: Offer, sent: SubmitDecision, error: Exception
    ) -> None:
        action, reason = rules.failed_add(error)
        decision = replace(sent, action=action, reason=reason, detail=type(error).__name__)
        if isinstance(error, TaskApiError):
            decision = replace(decision, http=error.http_status, code=error.code)
        self.decide(decision)
        if action == "unknown":
            return
        self.ledger.release(key)
        if isinstance(error, InvalidRequest):
            # Or it would use up an attempt in every cycle, and starve the candidates behind it.
            self.ledger.refuse(key, offer.digest)
        elif isinstance(error, NotFound):
            self.ledger.send_to_back(key)
        await self._save()
        if isinstance(error, RateLimited):
            if error.retry_after_s > self.retry.max_retry_after_s:
                raise Hold("rate_limited", f"the platform asks for {error.retry_after_s:g} s")
            await asyncio.sleep(error.retry_after_s + self.retry.delay_s(1))

    async def _save(self) -> None:
        """A failure ends the cycle, and the ledger in memory goes with it."""
        try:
            await self.store.save(self.ledger)
        except StateError as error:
            raise Hold("state_write_failed", str(error)) from None


def _either(chosen_s: float | None, declared_s: float) -> float:
    return declared_s if chosen_s is None else chosen_s
