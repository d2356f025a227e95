"""Leases that renew in the background, and know when they can no longer be relied on."""

import asyncio
import logging
import math
import time
from dataclasses import replace

from simkit.core.retry import asked_wait_s
from simkit.core.weights.errors import LeaseLost
from simkit.core.weights.settings import WeightSettings
from simkit.ports import OutcomeUnknown, Unavailable
from simkit.ports.weights import WeightRegistryPort

_log = logging.getLogger("simkit.weights")
RENEWALS_PER_TTL = 3
# A renewal needs a live registration, so that must outlast any lease.
_REGISTRATION_TTLS = 3


class _Lease:
    def __init__(self) -> None:
        # Counted from when the request was sent, so never later than the registry's own expiry.
        self.until_s = -math.inf
        self.refusal: Exception | None = None
        self.renewing = asyncio.Lock()
        self.renewer: asyncio.Task[None] | None = None


class LeaseHolder:
    """The leases of one worker."""

    def __init__(
        self, registry: WeightRegistryPort, worker_id: str, settings: WeightSettings
    ) -> None:
        self._registry = registry
        self._worker_id = worker_id
        self._settings = settings
        self._period_s = settings.lease_ttl_s / RENEWALS_PER_TTL
        # A reply that never comes must not use up the time there is for another try.
        timeout_s = min(settings.retry.call_timeout_s, self._period_s)
        self._retry = replace(settings.retry, call_timeout_s=timeout_s)
        self._held: dict[str, _Lease] = {}
        self._registered_s = -math.inf
        self._return_lands_by_s: dict[str, float] = {}

    async def take(self, version_id: str) -> None:
        """Hold a lease until `return_all`, which is due even if this fails."""
        lease = self._held.setdefault(version_id, _Lease())
        if lease.renewer is not None:
            return
        # Leases are not counted, so an earlier return that is still on its way would end this one.
        if (wait_s := self._return_lands_by_s.get(version_id, 0) - time.monotonic()) > 0:
            await asyncio.sleep(wait_s)
        lease.until_s = await self._retry.run(lambda: self._request(version_id))
        lease.renewer = asyncio.create_task(self._keep_renewing(version_id, lease))

    async def require(self, *version_ids: str) -> None:
        """Return only while these leases will outlast a pause. Use them with no await between."""
        for version_id in version_ids:
            if not self._is_safe(version_id):
                await self._renew(version_id, self._held[version_id])
        for version_id in version_ids:
            if not self._is_safe(version_id):
                refusal = self._held[version_id].refusal
                why = f"was refused renewal: {refusal}" if refusal else "was not renewed in time"
                raise LeaseLost(f"the lease on {version_id} {why}") from refusal

    async def return_all(self) -> None:
        """Newest first, and past any error: a lease that cannot be returned expires by itself."""
        now_s = time.monotonic()
        self._return_lands_by_s = {v: s for v, s in self._return_lands_by_s.items() if s > now_s}
        while self._held:
            version_id, lease = self._held.popitem()
            await self._stop_renewing(lease)
            try:
                await self._return(version_id)
            except Exception as error:
                _log.warning("the lease on %s is left to expire: %s", version_id, error)

    def _is_safe(self, version_id: str) -> bool:
        lease = self._held[version_id]
        return lease.refusal is None and time.monotonic() + self._settings.pause_s < lease.until_s

    async def _stop_renewing(self, lease: _Lease) -> None:
        if lease.renewer is not None:
            # A renewal in flight could overtake the return, and bring the lease back.
            async with lease.renewing:
                lease.renewer.cancel()

    async def _return(self, version_id: str) -> None:
        async def attempt() -> None:
            try:
                await self._retry.call(self._registry.return_lease(version_id, self._worker_id))
            except OutcomeUnknown:
                self._return_lands_by_s[version_id] = time.monotonic() + self._settings.late_apply_s
                raise

        await self._retry.run(attempt)

    async def _request(self, version_id: str) -> float:
        """Returns the time until which the lease is certain."""
        ttl_s, worker_id, sent_s = self._settings.lease_ttl_s, self._worker_id, time.monotonic()
        if sent_s - self._registered_s > ttl_s:
            model, life_s = self._settings.model, _REGISTRATION_TTLS * ttl_s
            await self._retry.call(
                self._registry.register_worker(worker_id, "generator", model, life_s)
            )
            self._registered_s, sent_s = sent_s, time.monotonic()
        await self._retry.call(self._registry.lease(version_id, worker_id, ttl_s))
        return sent_s + ttl_s

    async def _keep_renewing(self, version_id: str, lease: _Lease) -> None:
        wait_s = self._period_s
        while _is_renewable(lease):
            await asyncio.sleep(wait_s)
            wait_s = await self._renew(version_id, lease)

    async def _renew(self, version_id: str, lease: _Lease) -> float:
        """One try. Returns how long to wait before the next."""
        async with lease.renewing:
            if not _is_renewable(lease):
                return 0
            try:
                until_s = await self._request(version_id)
            except (OutcomeUnknown, Unavailable) as error:
                return asked_wait_s(error) + min(self._retry.delay_s(3), self._period_s / 2)
            except Exception as error:
                lease.refusal = error
                return 0
            # After a lapse the registry grants a new lease, and says nothing of the gap.
            if _is_renewable(lease):
                lease.until_s = until_s
            return self._period_s


def _is_renewable(lease: _Lease) -> bool:
    return lease.refusal is None and time.monotonic() < lease.until_s
