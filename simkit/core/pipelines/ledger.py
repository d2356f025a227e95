"""A write-ahead log of the machines that are being paid for.

A machine is recorded before its create is sent, under a name that no other machine has. So a lost
reply, an error, a cancellation and a crash all leave a record by which it can be found, on any
cloud. Its run holds the name's lock throughout: a record whose lock is free has no run.
"""

import asyncio
import hashlib
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from simkit.core.cancellation import run_uncancellable
from simkit.core.consistency import ConsistentReader
from simkit.core.pipelines.steps import PipelineError
from simkit.core.retry import RetryPolicy, asked_wait_s, is_transient, overall_error
from simkit.core.state import VersionedState
from simkit.ports import OutcomeUnknown, PortError, Rejected, StateError, StateStore
from simkit.ports.machines import Machine, MachinePort, MachineSpec

_SUFFIX_DIGITS = 8


@dataclass(frozen=True)
class TrackedMachine:
    name: str
    cloud_name: str
    state: Literal["provisioning", "delivered", "kept", "destroying"]
    id: str | None = None  # None while a create is unresolved.
    keep: bool = False  # Whether it is to outlive a run that fails.
    spec_digest: str = ""

    @property
    def is_settled(self) -> bool:
        """Whether it is its owner's to destroy, and no longer a run's."""
        return self.state in ("delivered", "kept")


@dataclass(frozen=True)
class RecoveredMachine:
    """The outcome "unresolved" means that a run still has the machine, or that a call failed."""

    name: str
    id: str | None
    outcome: Literal["destroyed", "kept", "never-created", "unresolved"]
    error: str | None = None


class _Document(msgspec.Struct, forbid_unknown_fields=True):
    machines: list[TrackedMachine] = []


@dataclass
class _Claim:
    """What a run knows of its machine. It is ahead of the log if a write to that failed."""

    record: TrackedMachine | None = None
    in_use_on: asyncio.AbstractEventLoop | None = None


# A store lets a lock's holder take it again, so inside a run the lock does not show the run.
_enclosing: ContextVar[tuple[_Claim, ...]] = ContextVar("enclosing", default=())


class MachineLedger:
    """Safe to use from several tasks and processes. Give it a store of its own.

    `visibility_delay_s` and `late_apply_s` default to what the adapter declares. Of `listings`
    listings in a row, at least one must be complete.
    """

    def __init__(
        self,
        cloud: MachinePort,
        store: StateStore,
        *,
        retry: RetryPolicy | None = None,
        visibility_delay_s: float | None = None,
        late_apply_s: float | None = None,
        listings: int = 3,
        cleanup_within_s: float = 600.0,
        lock_timeout_s: float = 120.0,
    ) -> None:
        self._cloud = cloud
        self._store = store
        self._state = VersionedState(store, _Document)
        self._retry = retry or RetryPolicy()
        self._cleanup_within_s = cleanup_within_s
        self._lock_timeout_s = lock_timeout_s
        self.reader = ConsistentReader(
            cloud, self._retry, visibility_delay_s, late_apply_s, listings
        )

    async def tracked(self) -> list[TrackedMachine]:
        return sorted((await self._state.load()).machines, key=lambda record: record.name)

    @asynccontextmanager
    async def renting(
        self, spec: MachineSpec, *, keep: bool, warn: Callable[[str], None]
    ) -> AsyncIterator[TrackedMachine]:
        """A machine that is delivered if the block ends well, and destroyed if it does not.

        One that a dead run left behind is taken over if it was made from the same spec.
        """
        longest = self._cloud.capabilities.max_name_length - _SUFFIX_DIGITS - 1
        if not 0 < len(spec.name) <= longest:
            raise PipelineError(f"a machine's name must have 1 to {longest} characters")
        async with self._lock(spec.name, self._lock_timeout_s):
            claim = _Claim()
            try:
                record = await self._acquire(claim, spec, keep)
                claim.record, claim.in_use_on = record, asyncio.get_running_loop()
                _enclosing.set((*(other for other in _enclosing.get() if other.in_use_on), claim))
                yield record
                await self._save(replace(record, state="delivered"))
            except (Exception, asyncio.CancelledError):
                # Whatever went wrong first is what the caller hears of.
                with suppress(asyncio.CancelledError):
                    await run_uncancellable(self._abandon(claim, warn))
                raise
            finally:
                claim.in_use_on = None

    async def recover(self) -> list[RecoveredMachine]:
        """Deal with what dead runs left behind. Call it at each start, and now and then."""
        names = [record.name for record in await self.tracked() if not record.is_settled]
        return [found for found in await asyncio.gather(*map(self._recover, names)) if found]

    async def destroy(self, name: str) -> bool:
        """True once it is gone, and False if it was not tracked. After an error it still is."""
        async with self._lock(name, self._lock_timeout_s):
            if (record := await self._load(name)) is None:
                return False
            _require_unused(record)
            await self._dispose(replace(record, keep=False))
            return True

    def _lock(self, name: str, timeout_s: float) -> AbstractAsyncContextManager[None]:
        return self._store.lock(f"machine/{name}", timeout_s)

    async def _acquire(self, claim: _Claim, spec: MachineSpec, keep: bool) -> TrackedMachine:
        digest = _digest_of(spec)
        if (left := await self._load(spec.name)) is not None:
            _require_unused(left)
            if left.state == "provisioning" and left.spec_digest == digest:
                claim.record = replace(left, keep=keep or left.keep)
            else:
                await self._free_name(left)
        if claim.record is not None:
            record = await self._retry.run(lambda: self._find_live(claim), read_only=True)
            if record is not None:
                return await self._save(record)
        cloud_name = f"{spec.name}-{uuid.uuid4().hex[:_SUFFIX_DIGITS]}"
        intent = TrackedMachine(spec.name, cloud_name, "provisioning", None, keep, digest)
        cloud = self._cloud.capabilities
        key = uuid.uuid4().hex if cloud.idempotency_keys else ""
        spec = replace(spec, name=cloud_name, idempotency_key=key)
        return await self._create(claim, intent, spec if cloud.tags else replace(spec, tags=()))

    async def _free_name(self, left: TrackedMachine) -> None:
        if not left.is_settled and (await self._dispose(left)).outcome != "kept":
            return
        if await self._retry.run(lambda: self._find_live(_Claim(left)), read_only=True):
            raise PipelineError(f"there is already a machine named {left.name}; destroy it first")

    async def _find_live(self, claim: _Claim) -> TrackedMachine | None:
        record = claim.record
        assert record is not None
        machine = await (self.reader.get(record.id) if record.id else self._find(record))
        if machine is not None:
            claim.record = replace(record, id=machine.id)
        return claim.record if machine else None

    async def _create(
        self, claim: _Claim, intent: TrackedMachine, spec: MachineSpec
    ) -> TrackedMachine:
        is_outcome_unknown = False

        async def attempt() -> TrackedMachine:
            nonlocal is_outcome_unknown
            # With a key it is safe to ask again at once, and nothing need be waited for.
            is_repeat = is_outcome_unknown and bool(spec.idempotency_key)
            if is_outcome_unknown and not is_repeat and (found := await self._find_live(claim)):
                return found
            is_outcome_unknown, claim.record = True, intent
            try:
                machine = await self._retry.call(self._cloud.create(spec))
            except Rejected:
                if not is_repeat:  # A repeat's refusal says nothing of the first request.
                    is_outcome_unknown, claim.record = False, None
                raise
            claim.record = replace(intent, id=machine.id)
            return claim.record

        claim.record = None
        await self._save(intent)
        try:
            return await self._save(await self._retry.run(attempt))
        except PortError as error:
            if claim.record is None:
                with suppress(StateError):
                    await self._forget(intent)
            raise PipelineError(f"cannot create machine {intent.name}: {error}") from error

    async def _abandon(self, claim: _Claim, warn: Callable[[str], None]) -> None:
        if (record := claim.record) is None:
            return
        try:
            disposed = await self._dispose(record)
        except PortError as error:
            warn(f"machine {record.cloud_name} may still be billing, and stays tracked: {error}")
        except StateError as error:
            warn(f"the record of machine {record.cloud_name} is out of date: {error}")
        else:
            if disposed.outcome == "kept":
                warn(f"machine {disposed.id} was kept, and is still billing")

    async def _recover(self, name: str) -> RecoveredMachine | None:
        record = None
        try:
            async with self._lock(name, 0):
                record = await self._load(name)
                if record is None or record.is_settled:
                    return None
                _require_unused(record)
                return await self._dispose(record)
        except (PortError, StateError) as error:
            return RecoveredMachine(name, record.id if record else None, "unresolved", str(error))

    async def _dispose(self, record: TrackedMachine) -> RecoveredMachine:
        if not record.keep:
            record = replace(record, state="destroying")
            # Stops a later run from taking it over. The bill matters more, so go on regardless.
            with suppress(StateError):
                await self._save(record)
        deadline = time.monotonic() + self._cleanup_within_s
        errors: list[PortError] = []
        while True:
            try:
                return await self._retry.run(lambda: self._dispose_once(record))
            except (OutcomeUnknown, Rejected) as error:
                errors.append(error)
            wait_s = asked_wait_s(errors[-1]) + self._retry.max_delay_s
            if not is_transient(errors[-1]) or time.monotonic() + wait_s >= deadline:
                raise overall_error(errors)
            await asyncio.sleep(wait_s)

    async def _dispose_once(self, record: TrackedMachine) -> RecoveredMachine:
        machine_id = record.id
        if machine_id is None and (machine := await self._find(record)):
            machine_id = machine.id
        if machine_id is not None and record.keep:
            await self._save(replace(record, id=machine_id, state="kept"))
            return RecoveredMachine(record.name, machine_id, "kept")
        if machine_id is not None:
            await self._destroy(machine_id)
        await self._forget(record)
        outcome: Literal["destroyed", "never-created"]
        outcome = "destroyed" if machine_id else "never-created"
        return RecoveredMachine(record.name, machine_id, outcome)

    async def _find(self, record: TrackedMachine) -> Machine | None:
        return await self.reader.find_created(lambda machine: machine.name == record.cloud_name)

    async def _destroy(self, machine_id: str) -> None:
        await self.reader.unless_gone(lambda: self._cloud.destroy(machine_id))

    async def _load(self, name: str) -> TrackedMachine | None:
        return next((record for record in await self.tracked() if record.name == name), None)

    async def _save(self, record: TrackedMachine) -> TrackedMachine:
        async with self._state.change() as document:
            document.machines = [*(m for m in document.machines if m.name != record.name), record]
        return record

    async def _forget(self, record: TrackedMachine) -> None:
        async with self._state.change() as document:
            document.machines = [m for m in document.machines if m.name != record.name]


def _digest_of(spec: MachineSpec) -> str:
    """Of what is ordered. The ledger makes the idempotency key itself."""
    fields = {name: value for name, value in vars(spec).items() if name != "idempotency_key"}
    return hashlib.sha256(msgspec.json.encode(fields)).hexdigest()[:16]


def _require_unused(record: TrackedMachine) -> None:
    for claim in _enclosing.get():
        is_it = claim.record is not None and claim.record.cloud_name == record.cloud_name
        if is_it and claim.in_use_on is asyncio.get_running_loop():
            raise StateError(f"machine {record.name} is in use by the run that this call is inside")
