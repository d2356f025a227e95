"""The resource manager.

Every request that changes the cloud first goes in a write-ahead log, as `pending`, and is cleared
only when the outcome is known. So a lost reply, an error, a cancellation and a crash all leave the
same record, and whoever takes the name's lock next resolves it by waiting and reading the cloud.
The waits are on the monotonic clock; nothing depends on the time of day.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from simkit.core.consistency import ConsistentReader
from simkit.core.resources import drift
from simkit.core.resources.intent_log import IntentLog
from simkit.core.resources.names import NameFinder
from simkit.core.resources.records import TrackedResource
from simkit.core.retry import RetryPolicy
from simkit.core.task_waits import counting_any_wait
from simkit.ports import (
    Endpoint,
    EndpointConfig,
    EndpointPort,
    NotFound,
    PortError,
    Rejected,
    StateError,
    StateStore,
    Unavailable,
)

T = TypeVar("T")
log = logging.getLogger("simkit.resources")
# One pass is the rule. Each further one means that the endpoint went while we were at work.
_MAX_PASSES = 6
_KEEPS_BEING_DELETED = "something else keeps deleting the endpoint"


class ResourceError(Exception):
    """An operation failed. The message names the resource, and `__cause__` is the error."""


@dataclass(frozen=True)
class Undeployed:
    name: str
    id: str | None
    status: Literal["deleted", "already-gone", "not-tracked", "failed", "forgotten"]
    error: str | None = None

    @property
    def gone(self) -> bool:
        """Whether the endpoint is known to have stopped existing."""
        return self.status in ("deleted", "already-gone")


@contextmanager
def _as_resource_error(action: str) -> Iterator[None]:
    try:
        yield
    except (PortError, StateError, TimeoutError) as error:
        raise ResourceError(f"cannot {action}: {error}") from error


class ResourceManager:
    """Safe to share between tasks, threads and event loops, and to run in several processes.

    Its promises rest on three bounds. `visibility_delay_s` and `late_apply_s` default to what the
    adapter declares. Of `listings` listings in a row, at least one must be complete.
    """

    def __init__(
        self,
        cloud: EndpointPort,
        store: StateStore,
        *,
        retry: RetryPolicy | None = None,
        visibility_delay_s: float | None = None,
        late_apply_s: float | None = None,
        listings: int = 3,
        lock_timeout_s: float = 600.0,
    ) -> None:
        self._cloud = cloud
        self._store = store
        self._retry = retry or RetryPolicy()
        self._records = IntentLog(store)
        self._reader = ConsistentReader(
            cloud, self._retry, visibility_delay_s, late_apply_s, listings
        )
        self._names = NameFinder(self._reader)
        self._lock_timeout_s = lock_timeout_s

    def lock(self, name: str, kind: str = "queue") -> AbstractAsyncContextManager[None]:
        """The lock that every operation on this name takes. Its holder may call the manager."""
        return self._store.lock(f"{kind}/{name}", self._lock_timeout_s)

    async def get_or_deploy(
        self, config: EndpointConfig, *, ready_within_s: float | None = None
    ) -> Endpoint:
        """Create, adopt, reuse, update or replace, whichever makes the cloud match `config`.

        With `ready_within_s`, also wait for it to boot. One that does not stays tracked.
        """
        with _as_resource_error(f"deploy {config.kind} endpoint {config.name!r}"):
            deadline = None
            for _ in range(_MAX_PASSES):
                async with self._exclusive(config.name, config.kind):
                    endpoint = await self._retry.run(lambda: self._deploy(config))
                if ready_within_s is None:
                    return endpoint
                # A boot can outlast any lock timeout, so it is waited for outside the lock.
                deadline = deadline or time.monotonic() + ready_within_s
                if ready := await self._wait_until_ready(endpoint, deadline):
                    return ready
                if await self.find_by_id(endpoint.id) is None:
                    raise NotFound(f"another caller removed {endpoint.id} while it was booting")
            raise Unavailable(_KEEPS_BEING_DELETED)

    async def undeploy(self, name: str, kind: str = "queue", *, force: bool = False) -> Undeployed:
        """Delete the endpoint. If that fails it stays tracked, unless `force` says to forget it."""
        with _as_resource_error(f"undeploy {kind} endpoint {name!r}"):
            async with self._exclusive(name, kind):
                record = (await self._records.load()).find(kind, name)
                if record is None:
                    return Undeployed(name, None, "not-tracked")
                known_id = record.id
                try:
                    return await self._retry.run(lambda: self._undeploy(kind, name, known_id))
                except PortError as error:
                    # The id of an unresolved create may have been learned meanwhile.
                    record = (await self._records.load()).find(kind, name) or record
                    if force:
                        await self._records.forget(record, gone=False)
                    return Undeployed(
                        name, record.id, "forgotten" if force else "failed", str(error)
                    )

    async def drift(self, config: EndpointConfig) -> tuple[str, ...] | None:
        """The fields that a deploy would change, or None if no tracked endpoint is live."""
        with _as_resource_error(f"check {config.kind} endpoint {config.name!r} for drift"):
            record = (await self._records.load()).find(config.kind, config.name)
            if record is None or (live := await self._fetch(record.id)) is None:
                return None
        edited = drift.edited_fields(config, record.config)
        return tuple(dict.fromkeys(edited + drift.drifted_fields(config, live.config)))

    async def register(self, endpoint_id: str) -> TrackedResource:
        """Track an endpoint that was made some other way."""
        with _as_resource_error(f"register endpoint {endpoint_id}"):
            if (live := await self._fetch(endpoint_id)) is None:
                raise NotFound("the cloud does not have it")
            kind, name = live.config.kind, live.config.name
            async with self._exclusive(name, kind):
                record = await self._retry.run(lambda: self._resolved(kind, name), read_only=True)
                if record is not None and record.id == endpoint_id:
                    return record
                if record is not None and await self._fetch(record.id):
                    raise Rejected(f"{name!r} is already tracked as {record.id}, which is live")
                return await self._records.save(TrackedResource(kind, name, endpoint_id))

    async def adopt(self, name: str, kind: str = "queue") -> TrackedResource | None:
        """Track the live endpoint of this name, if there is one. `get_or_deploy` does so too."""
        with _as_resource_error(f"adopt {kind} endpoint {name!r}"):
            async with self._exclusive(name, kind):
                await self._reader.let_reads_catch_up()
                return await self._retry.run(
                    lambda: self._tracked_or_adopted(kind, name, afresh=True), read_only=True
                )

    async def tracked(self) -> list[TrackedResource]:
        with _as_resource_error("list tracked endpoints"):
            return sorted((await self._records.load()).resources, key=lambda r: (r.name, r.kind))

    async def find_by_name(self, name: str) -> list[TrackedResource]:
        return [record for record in await self.tracked() if record.name == name]

    async def find_by_id(self, endpoint_id: str) -> TrackedResource | None:
        return next((record for record in await self.tracked() if record.id == endpoint_id), None)

    async def orphans(self) -> list[Endpoint]:
        """Live endpoints on the account that no record accounts for. Nothing is deleted."""
        with _as_resource_error("look for orphans"):
            listed = await self._retry.run(self._reader.list_all, read_only=True)
            live = {endpoint.id: endpoint for endpoint in listed}.values()
            # Read second, so that an endpoint deployed meanwhile has its record.
            document = await self._records.load()
        known = {record.id for record in document.resources}.union(document.retired)
        awaited = {(record.kind, record.name) for record in document.resources if not record.id}
        return [
            e for e in live if e.id not in known and (e.config.kind, e.config.name) not in awaited
        ]

    @asynccontextmanager
    async def _exclusive(self, name: str, kind: str) -> AsyncIterator[None]:
        # A holder may give up on its own call, as on any request: its next one waits for it.
        with counting_any_wait():
            async with self.lock(name, kind):
                yield

    async def _fetch(self, endpoint_id: str | None) -> Endpoint | None:
        if endpoint_id is None:
            return None
        return await self._retry.run(lambda: self._reader.get(endpoint_id), read_only=True)

    async def _deploy(self, config: EndpointConfig) -> Endpoint:
        for _ in range(_MAX_PASSES):
            record = await self._tracked_or_adopted(config.kind, config.name)
            endpoint = await (self._reconcile(record, config) if record else self._create(config))
            if endpoint is not None:
                return endpoint
        raise Unavailable(_KEEPS_BEING_DELETED)

    async def _tracked_or_adopted(
        self, kind: str, name: str, *, afresh: bool = False
    ) -> TrackedResource | None:
        if record := await self._resolved(kind, name):
            return record
        find = self._names.find if afresh else self._names.find_untracked
        found = await find((kind, name), await self._records.load())
        if found is None:
            return None
        log.info("adopting %s", found)
        return await self._records.save(TrackedResource(kind, name, found.id))

    async def _find(self, kind: str, name: str) -> Endpoint | None:
        return await self._names.find((kind, name), await self._records.load())

    async def _resolved(self, kind: str, name: str) -> TrackedResource | None:
        """The record, once nothing is pending on it. Any sender held the lock before we did."""
        record = (await self._records.load()).find(kind, name)
        if record is None or record.pending is None:
            return record
        if record.id is not None:
            await self._reader.let_requests_land()
            # Nobody can tell whether an update that only unset a field landed, so it is sent again.
            resend = record.resend or record.pending == "update"
            return await self._records.save(replace(record, pending=None, resend=resend))
        found = await self._find(kind, name)
        if found is None:
            await self._reader.let_requests_land()
            found = await self._find(kind, name)
        if found is None:
            await self._records.forget(record)
            return None
        return await self._records.save(replace(record, id=found.id, pending=None))

    async def _reconcile(self, record: TrackedResource, config: EndpointConfig) -> Endpoint | None:
        """The endpoint as wanted, or None if it is gone and must be made again."""
        assert record.id is not None
        edited = drift.edited_fields(config, record.config)
        live = await self._reader.get(record.id)
        if live is not None and not edited and drift.drifted_fields(config, live.config):
            # The read may just be older than our own last update.
            await self._reader.let_reads_catch_up()
            live = await self._reader.get(record.id)
        if live is None:
            await self._records.forget(record)
            return None
        drifted = drift.drifted_fields(config, live.config)
        stale = bool(edited) or record.resend
        action = drift.decide(config.kind, stale, drifted, self._cloud.capabilities)
        applied = replace(record, config=drift.without_secrets(config), resend=False)
        if action == "reuse":
            if record.config is None:
                await self._records.save(applied)
            return live
        log.info("%s %s; differing: %s", action, live, sorted({*edited, *drifted}))
        if action == "replace":
            await self._delete(record)
            return None
        with suppress(NotFound):
            intent = replace(record, pending="update")
            updated = await self._send(record, intent, lambda: self._cloud.update(live.id, config))
            await self._records.save(applied)
            return updated
        await self._reader.let_reads_catch_up()
        return None

    async def _create(self, config: EndpointConfig) -> Endpoint:
        stored = drift.without_secrets(config)
        intent = TrackedResource(config.kind, config.name, None, stored, "create")
        created = await self._send(None, intent, lambda: self._cloud.create(config))
        await self._records.save(replace(intent, id=created.id, pending=None))
        log.info("created %s", created)
        return created

    async def _undeploy(self, kind: str, name: str, known_id: str | None) -> Undeployed:
        record = await self._resolved(kind, name)
        if record is not None and await self._delete(record):
            return Undeployed(record.name, record.id, "deleted")
        return Undeployed(name, record.id if record else known_id, "already-gone")

    async def _delete(self, record: TrackedResource) -> bool:
        """Whether this call was the one that deleted it. Either way it is gone and forgotten."""
        endpoint_id = record.id
        assert endpoint_id is not None
        intent = replace(record, pending="delete")
        for last_try in (False, True):
            with suppress(NotFound):
                await self._send(record, intent, lambda: self._cloud.delete(endpoint_id))
                await self._records.forget(record)
                log.info("deleted %s (%s)", endpoint_id, record.name)
                return True
            if not last_try:
                await self._reader.let_reads_catch_up()
        await self._records.forget(record)
        return False

    async def _send(
        self,
        before: TrackedResource | None,
        intent: TrackedResource,
        request: Callable[[], Awaitable[T]],
    ) -> T:
        await self._records.save(intent)
        try:
            return await self._retry.call(request())
        except Rejected:
            # If the intent cannot be cleared, the next caller resolves it.
            with suppress(StateError):
                await (self._records.save(before) if before else self._records.forget(intent))
            raise

    async def _wait_until_ready(self, endpoint: Endpoint, deadline: float) -> Endpoint | None:
        polls = 1
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                while endpoint.status != "ready":
                    polls += 1
                    left_s = deadline - time.monotonic()
                    # Polls close in on the deadline, so that a late boot is still seen.
                    await asyncio.sleep(min(self._retry.delay_s(polls), max(left_s / 2, 0.5)))
                    if (seen := await self._fetch(endpoint.id)) is None:
                        return None
                    endpoint = replace(endpoint, status=seen.status)
        except TimeoutError:
            raise TimeoutError(f"{endpoint.id} was not ready in time") from None
        return endpoint
