"""The submitter's write-ahead log, and how a listing of the queue changes it."""

import codecs
import functools
from collections.abc import Collection, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

import msgspec

from simkit.core.state import VersionedState
from simkit.core.submitter.keys import listed_as, model_key
from simkit.ports import StateStore

_REFUSALS_KEPT = 10_000


@dataclass(frozen=True)
class QueueView:
    """One complete listing."""

    models: Collection[str]  # The key of every task, finished or not.
    unfinished: Mapping[int, bool]  # By task id.

    @functools.cached_property
    def depth(self) -> int:
        return sum(self.unfinished.values())

    def lists(self, key: str) -> bool:
        return any(it in self.models for it in listed_as(key))


@dataclass
class Ledger:
    """A model is reserved while its key is in any of the first three."""

    # An add was about to be sent, and its outcome is not known.
    pending: list[str] = field(default_factory=list)
    # The platform gave this task id, which a lagging listing may still lack.
    accepted: dict[str, int] = field(default_factory=dict)
    # Old enough that any listing shows its task, if that still exists.
    submitted: set[str] = field(default_factory=set)
    # Digests of requests that the platform will never accept, each with its model.
    refused: dict[str, str] = field(default_factory=dict)
    # Models that the platform could not find, the one tried longest ago first.
    not_found: list[str] = field(default_factory=list)

    def holds(self, key: str) -> bool:
        stages = (self.submitted, self.accepted, self.pending)
        return any(it in stage for it in listed_as(key) for stage in stages)

    def unlisted(self, queue: QueueView) -> list[str]:
        return [key for key, task_id in self.accepted.items() if task_id not in queue.unfinished]

    def depth(self, queue: QueueView) -> int:
        """The most that the queue can hold, but for what strangers have just added."""
        # A listed task for a pending model may be a stranger's, with ours still on its way.
        return queue.depth + len(self.unlisted(queue)) + len(self.pending)

    def reserve(self, key: str) -> None:
        self.pending.append(key)

    def confirm(self, key: str, task_id: int) -> None:
        self.pending.remove(key)
        self.accepted[key] = task_id
        self.not_found = [other for other in self.not_found if other != key]

    def release(self, key: str) -> None:
        self.pending.remove(key)

    def refuse(self, key: str, digest: str) -> None:
        self.refused = dict([*self.refused.items(), (digest, key)][-_REFUSALS_KEPT:])

    def send_to_back(self, key: str) -> None:
        others = [other for other in self.not_found if other != key]
        self.not_found = [*others, key][-_REFUSALS_KEPT:]

    def retire_finished(self, queue: QueueView) -> None:
        self.retire([k for k, task in self.accepted.items() if queue.unfinished.get(task) is False])

    def retire(self, keys: Collection[str]) -> None:
        self.submitted.update(keys)
        self.accepted = {key: task for key, task in self.accepted.items() if key not in keys}

    def resolve(self, queue: QueueView) -> None:
        """`queue` must have been read once every add so far had had time to land and be listed."""
        self.retire([*self.accepted, *(key for key in self.pending if queue.lists(key))])
        self.pending = []

    def forget(self, key: str) -> bool:
        known = self.holds(key) or key in self.refused.values() or key in self.not_found
        self.not_found = [other for other in self.not_found if other != key]
        for held in listed_as(key):
            self.pending = [other for other in self.pending if other != held]
            self.accepted.pop(held, None)
            self.submitted.discard(held)
        self.refused = {digest: other for digest, other in self.refused.items() if other != key}
        return known


class _Stored(msgspec.Struct, forbid_unknown_fields=True):
    pending: list[str] = []
    accepted: dict[str, int] = {}
    submitted: list[str] = []
    refused: dict[str, str] = {}
    not_found: list[str] = []


class _LedgerState(VersionedState[_Stored]):
    def decode(self, document: bytes) -> _Stored:
        """Other submitters write a bare JSON list of keys."""
        text = document.removeprefix(codecs.BOM_UTF8).lstrip()
        if text.startswith(b"["):
            return _Stored(submitted=msgspec.json.decode(text, type=list[str]))
        return super().decode(document)


class LedgerStore:
    """Nothing is cached: another process may have written since the last cycle."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._state = _LedgerState(store, _Stored)

    def lock(self, timeout_s: float) -> AbstractAsyncContextManager[None]:
        """Hold it from `load` to the last `save`."""
        return self._store.lock("submit-cycle", timeout_s)

    async def load(self) -> Ledger:
        """Keys are computed again, so that ones from another tool or version still match."""
        stored = await self._state.load()
        return Ledger(
            list(dict.fromkeys(map(model_key, stored.pending))),
            {model_key(key): task_id for key, task_id in stored.accepted.items()},
            set(map(model_key, stored.submitted)),
            stored.refused,
            list(map(model_key, stored.not_found)),
        )

    async def save(self, ledger: Ledger) -> None:
        async with self._state.change() as stored:
            stored.pending, stored.accepted = ledger.pending, ledger.accepted
            stored.submitted, stored.refused = sorted(ledger.submitted), ledger.refused
            stored.not_found = ledger.not_found
