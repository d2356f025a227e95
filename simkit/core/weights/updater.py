"""Moves one generator from version to version: stage, apply, release."""

import asyncio
import logging
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

from simkit.core.cancellation import run_uncancellable
from simkit.core.retry import asked_wait_s
from simkit.core.weights import plan
from simkit.core.weights.engine import Engine
from simkit.core.weights.errors import LeaseLost, NoSource, WeightUpdateError
from simkit.core.weights.files import require_digest
from simkit.core.weights.leases import LeaseHolder
from simkit.core.weights.settings import WeightSettings
from simkit.core.weights.sources import Located, Sources
from simkit.ports import PortError, Rejected
from simkit.ports.weights import (
    EnginePort,
    ObjectStoragePort,
    WeightPeer,
    WeightRegistryPort,
    WeightTransferPort,
    WeightVersion,
)

_log = logging.getLogger("simkit.weights")
# The ways out of a coroutine that still allow it to await its cleanup.
_ENDINGS = (Exception, asyncio.CancelledError)


@dataclass(eq=False)
class StagedWeights:
    """A version that is ready to apply. Only the updater changes these fields."""

    version_id: str
    source: str | None = None  # None if the engine had this version already.
    chain: tuple[str, ...] = ()  # The versions leased for it, oldest first.
    direct_from: WeightPeer | None = None
    applied: bool = False
    failed: bool = False
    released: bool = False
    timings_s: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def _timing(self, phase: str) -> Iterator[None]:
        began_s = time.monotonic()
        try:
            yield
        finally:
            self.timings_s[phase] = self.timings_s.get(phase, 0) + time.monotonic() - began_s


class WeightUpdater:
    """One for each generator process. It has at most one version staged at a time."""

    def __init__(
        self,
        settings: WeightSettings,
        registry: WeightRegistryPort,
        engine: EnginePort,
        *,
        transfer: WeightTransferPort | None = None,
        storage: ObjectStoragePort | None = None,
        worker_id: str | None = None,
        serving: str | None = None,
    ) -> None:
        """`worker_id` must be new for each process. `serving` is what the engine started with."""
        for source in settings.sources:
            name, given = ("storage", storage) if source == "storage" else ("transfer", transfer)
            if given is None:
                raise ValueError(f"the source {source!r} needs {name}=, or leave it out of sources")
        self.worker_id = worker_id or uuid.uuid4().hex
        self._settings = settings
        self._modes = engine.install_modes - (set() if settings.direct_from_peers else {"direct"})
        self._engine = Engine(engine, self.worker_id, settings)
        self._engine.serving_id = serving
        self._leases = LeaseHolder(registry, self.worker_id, settings)
        self._sources = Sources(
            registry, engine, transfer, storage, self.worker_id, settings, self._leases
        )
        self._lock = asyncio.Lock()
        self._updating = asyncio.Lock()
        self._staged: StagedWeights | None = None
        self._closed = False

    @property
    def serving(self) -> str | None:
        """The version in the engine. None before the first, during an install, or if fenced."""
        return self._engine.serving_id

    @property
    def fenced(self) -> bool:
        """An install has failed, and none has succeeded since."""
        return self._engine.fenced

    async def update(self, version_id: str) -> StagedWeights:
        """Stage, apply and release, for an engine that may be interrupted at any time."""
        # Only one version can be staged at a time, so calls that overlap take turns.
        async with self._updating:
            staged = await self.stage(version_id)
            try:
                await self.apply(staged)
            except _ENDINGS:
                await run_uncancellable(_clean_up(lambda: self.release(staged)))
                raise
            await self.release(staged)
            return staged

    async def stage(self, version_id: str) -> StagedWeights:
        """Lease, fetch and verify a version. The live weights are not touched."""
        async with self._lock:
            if self._closed:
                raise WeightUpdateError(f"cannot stage {version_id}: the updater is closed")
            if (staged := self._staged) is not None:
                if staged.version_id == version_id and not staged.failed:
                    return staged
                raise WeightUpdateError(f"release {staged.version_id} before staging {version_id}")
            staged = StagedWeights(version_id)
            try:
                with _reported(f"cannot stage {version_id}"):
                    await self._stage(staged)
            except _ENDINGS:
                await run_uncancellable(_clean_up(self._engine.discard, self._leases.return_all))
                raise
            self._staged = staged
            return staged

    async def apply(self, staged: StagedWeights) -> None:
        """Install at the engine's safe point. Once begun, it finishes even if cancelled."""
        async with self._lock:
            if staged is not self._staged:
                raise WeightUpdateError(f"{staged.version_id} was released, or staged elsewhere")
            if staged.failed:
                raise WeightUpdateError(f"{staged.version_id} failed; release it and stage again")
            if not staged.applied:
                await run_uncancellable(self._apply(staged))

    async def release(self, staged: StagedWeights) -> None:
        """Free the staging memory and the leases. Safe to repeat."""
        await run_uncancellable(self._release(staged))

    async def aclose(self) -> None:
        """Release whatever is staged, and stop offering weights to peers."""
        await run_uncancellable(self._close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        await (self.aclose() if error is None else _clean_up(self.aclose))

    async def _stage(self, staged: StagedWeights) -> None:
        await self._engine.finish_cleanup()
        with staged._timing("resolve"):
            version = await self._sources.version(staged.version_id)
        if version.id == self.serving:
            staged.applied = True
            return
        failures: list[tuple[str, Exception]] = []
        for route in plan.routes(version, self._settings.sources, self._modes):
            if await self._try_route(staged, version, route, failures):
                return
        raise _gave_up(version, failures)

    async def _try_route(
        self,
        staged: StagedWeights,
        version: WeightVersion,
        route: plan.Route,
        failures: list[tuple[str, Exception]],
    ) -> bool:
        tried: list[Located] = []
        retry, asked_s = self._settings.retry, 0.0
        for attempt in range(self._settings.attempts_per_source):
            if attempt:
                await asyncio.sleep(asked_s + retry.delay_s(attempt))
            try:
                with staged._timing("resolve"):
                    place = await self._sources.locate(route.source, version, self.serving, tried)
                tried.append(place)
                await self._prepare(staged, route, place)
                return True
            except (PortError, WeightUpdateError, OSError) as error:
                failures.append((route.source, error))
                await self._recover(version, failures)
                asked_s = asked_wait_s(error)
                if isinstance(error, NoSource | LeaseLost) or asked_s > retry.max_retry_after_s:
                    break
        return False

    async def _prepare(self, staged: StagedWeights, route: plan.Route, place: Located) -> None:
        with staged._timing("lease"):
            for link in place.chain:
                await self._leases.take(link.id)
        with staged._timing("load"):
            await self._engine.reserve(staged.version_id)
        if route.mode == "direct":
            staged.direct_from = place.peer
        else:
            with staged._timing("transfer"):
                tensors = await self._sources.read(place)
            with staged._timing("load"):
                await self._engine.fill(tensors)
        staged.source, staged.chain = route.source, tuple(link.id for link in place.chain)

    async def _recover(self, version: WeightVersion, failures: list[tuple[str, Exception]]) -> None:
        try:
            await run_uncancellable(self._engine.discard())
        except Exception as error:
            # The engine's memory is in an unknown state, so no other source is safe to try.
            raise _gave_up(version, [*failures, ("recovery", error)]) from _first(failures)

    async def _apply(self, staged: StagedWeights) -> None:
        try:
            with staged._timing("install"), _reported(f"cannot apply {staged.version_id}"):
                await self._install(staged)
        except _ENDINGS:
            staged.failed = True
            await self._after_install(staged)
            raise
        staged.applied = True
        await self._after_install(staged)

    async def _after_install(self, staged: StagedWeights) -> None:
        """Whatever goes wrong here, the outcome of the install stands."""
        with staged._timing("release"):
            await _clean_up(
                self._engine.send_pending_fence, self._engine.offer, self._leases.return_all
            )

    async def _install(self, staged: StagedWeights) -> None:
        engine, peer = self._engine, staged.direct_from
        await engine.withdraw()
        await self._leases.require(*staged.chain)
        before, engine.serving_id = engine.serving_id, None
        changed = False
        try:
            if peer is not None:
                digest = await engine.pull(peer)
                changed = True
                require_digest(digest, peer.digest, peer)
                await self._leases.require(*staged.chain)
            await engine.install(staged.version_id)
        except BaseException as error:
            if isinstance(error, Rejected) and not changed:
                engine.serving_id = before
            else:
                engine.mark_fenced()
            raise

    async def _release(self, staged: StagedWeights) -> None:
        async with self._lock:
            if staged is not self._staged:
                return
            self._staged, staged.released = None, True
            with staged._timing("release"):
                error = await _clean_up(self._engine.discard, self._leases.return_all)
        if error is not None:
            raise WeightUpdateError(f"cannot release {staged.version_id}: {error}") from error

    async def _close(self) -> None:
        engine = self._engine
        async with self._lock:
            if self._staged is not None:
                self._staged.released = True
            self._staged, self._closed = None, True
            steps = (
                engine.send_pending_fence,
                engine.withdraw,
                engine.discard,
                self._leases.return_all,
            )
            if error := await _clean_up(*steps):
                raise WeightUpdateError(f"cannot finish closing: {error}") from error


async def _clean_up(*steps: Callable[[], Awaitable[None]]) -> Exception | None:
    """Take every step of a cleanup, whatever the others do. Returns the first error."""
    first = None
    for step in steps:
        try:
            await step()
        except Exception as error:
            _log.warning("a step of cleaning up failed: %s", error)
            first = first or error
    return first


@contextmanager
def _reported(what: str) -> Iterator[None]:
    try:
        yield
    except PortError as error:
        raise WeightUpdateError(f"{what}: {error}") from error


def _first(failures: list[tuple[str, Exception]]) -> Exception:
    """That a source does not have the version is the cause only if nothing else went wrong."""
    errors = [error for _, error in failures]
    return next((error for error in errors if not isinstance(error, NoSource)), errors[0])


def _gave_up(version: WeightVersion, failures: list[tuple[str, Exception]]) -> WeightUpdateError:
    reasons = dict.fromkeys(f"{where}: {error}" for where, error in failures)
    failure = WeightUpdateError(f"cannot stage {version.id}. {'; '.join(reasons)}")
    failure.__cause__ = _first(failures)
    return failure
