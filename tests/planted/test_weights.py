"""Bugs planted in the real weight updater. lease-cleanup must catch each at its default budget."""

import asyncio
import contextlib
import math
from dataclasses import replace

import pytest

from simkit.core import WeightUpdateError, WeightUpdater
from simkit.core.weights import files, sources, updater
from simkit.core.weights.engine import Engine
from simkit.core.weights.leases import LeaseHolder
from simkit.core.weights.sources import Sources
from simkit.ports import EngineError, NotFound, PortError
from simkit.subjects import UpdaterSubject
from tests.stock import caught

MISHAPS, EVERY_CALL = "test_mishaps", "test_every_call_can_fail"
A_YEAR_S = 365 * 86_400.0


def finds(invariant, words, first=MISHAPS, subject=UpdaterSubject):
    finding = caught(subject, "lease-cleanup", invariant, first=first)
    assert words in finding.message
    return finding


@pytest.fixture
def plant(monkeypatch):
    """Decorates a function that takes the place of the one of the same name."""
    return lambda owner: lambda new: monkeypatch.setattr(owner, new.__name__, new)


async def nothing(*_):
    pass


def with_settings(**changes):
    class Planted(UpdaterSubject):
        def settings(self, worker_id, sources):
            return replace(super().settings(worker_id, sources), **changes)

    return Planted


def test_a_dead_holders_claim_never_ends(plant):
    @plant(LeaseHolder)
    async def _return(self, version_id):
        # It never gives up, so only death can leave a lease behind.
        while True:
            with contextlib.suppress(PortError):
                return await self._registry.return_lease(version_id, self._worker_id)

    finds("no-lease-leak", "after it died", subject=with_settings(lease_ttl_s=A_YEAR_S))


def test_a_dropped_return_leaves_the_claim_for_good():
    finding = finds(
        "no-lease-leak:outage@registry.return_lease:1p",
        "after its update ended",
        subject=with_settings(lease_ttl_s=A_YEAR_S),
    )
    assert any("return the lease" in line.text for line in finding.events)


def test_renewal_goes_on_when_the_return_fails(plant):
    @plant(LeaseHolder)
    async def return_all(self):
        while self._held:
            version_id, lease = self._held.popitem()
            with contextlib.suppress(PortError):
                await self._retry.call(self._registry.return_lease(version_id, self._worker_id))
                await self._stop_renewing(lease)

    finds("no-lease-leak", "still has a lease")


def test_one_failed_return_strands_the_rest_of_a_chain(plant):
    @plant(LeaseHolder)
    async def return_all(self):
        held, self._held = self._held, {}
        for version_id, lease in reversed(held.items()):
            await self._stop_renewing(lease)
            await self._return(version_id)

    finds("no-lease-leak", "still has a lease")


def test_a_lease_is_left_to_expire_when_it_could_be_returned(monkeypatch):
    monkeypatch.setattr(LeaseHolder, "_return", nothing)
    assert ":no-faults:" in finds("no-lease-leak", "never returned").id


def test_an_install_goes_ahead_after_renewals_have_failed_past_the_ttl(plant):
    @plant(LeaseHolder)
    def _is_safe(self, version_id):
        return self._held[version_id].refusal is None

    finds("lease-covers-use", "expired")


def test_a_refused_renewal_is_only_logged(plant):
    real = LeaseHolder._renew

    @plant(LeaseHolder)
    async def _renew(self, version_id, lease):
        wait_s = await real(self, version_id, lease)
        lease.refusal = None
        return wait_s or self._period_s

    assert "lease-expiry" in finds("lease-covers-use", "refused renewal").id


def test_a_lease_is_trusted_and_never_renewed(plant):
    @plant(LeaseHolder)
    async def _keep_renewing(self, version_id, lease):
        lease.until_s = math.inf

    finds("lease-covers-use", "expired")


def test_a_second_apply_after_a_failed_one_has_no_lease(plant):
    real = WeightUpdater.apply

    @plant(WeightUpdater)
    async def apply(self, staged):
        if staged.failed:
            staged.failed, staged.chain = False, ()
        await real(self, staged)

    assert "device-error" in finds("lease-covers-use", "had returned its lease").id


def test_only_the_last_link_of_a_chain_is_leased(plant, monkeypatch):
    real = WeightUpdater._prepare
    take = LeaseHolder.take

    @plant(WeightUpdater)
    async def _prepare(self, staged, route, place):
        self._leases.take = lambda v: take(self._leases, v) if v == staged.version_id else nothing()
        await real(self, staged, route, place)

    monkeypatch.setattr(LeaseHolder, "require", nothing)
    finds("lease-covers-use", "has no lease", first=EVERY_CALL)


def test_a_failed_return_leaves_new_weights_under_the_old_name(plant):
    real = WeightUpdater._apply

    @plant(WeightUpdater)
    async def _apply(self, staged):
        before = self.serving
        await real(self, staged)
        if vars(self._leases).pop("unreturned", False):
            self._engine.serving_id = before
            raise WeightUpdateError("the lease could not be returned")

    real_return = LeaseHolder._return

    @plant(LeaseHolder)
    async def _return(self, version_id):
        self.unreturned = True
        await real_return(self, version_id)
        self.unreturned = False

    assert "return_lease" in finds("serving-version-true", "but its engine holds v").id


def test_the_old_version_stays_on_offer_while_the_new_one_is_installed(monkeypatch):
    monkeypatch.setattr(Engine, "withdraw", nothing)
    assert ":no-faults:" in finds("serving-version-true", "offers peers").id


def test_one_failed_install_stops_updates_for_good(plant):
    real = WeightUpdater._stage

    @plant(WeightUpdater)
    async def _stage(self, staged):
        if self.fenced:
            raise WeightUpdateError("the engine is fenced")
        await real(self, staged)

    finds("serving-version-true", "with no faults left")


def test_only_the_first_page_of_shards_is_read(plant):
    @plant(sources)
    async def read_all(read_page):
        return (await read_page(None)).items

    finding = caught(
        UpdaterSubject,
        "lease-cleanup",
        "serving-version-true",
        first=EVERY_CALL,
        model={"weights": {"page_size": 2}},
    )
    assert "no trainer is listed for slot1" in finding.message


@pytest.mark.parametrize(
    ("overlooked", "fault"), [(EngineError, "device-error"), (asyncio.CancelledError, "cancel")]
)
def test_recovery_is_skipped_for_an_unexpected_kind_of_error(plant, overlooked, fault):
    real = WeightUpdater._prepare

    @plant(WeightUpdater)
    async def _prepare(self, staged, route, place):
        try:
            await real(self, staged, route, place)
        except overlooked:
            self._engine._buffer = None
            raise

    assert fault in finds("staging-released", "never discarded").id


def test_fallback_goes_on_after_a_failed_recovery(plant):
    @plant(WeightUpdater)
    async def _recover(self, version, failures):
        with contextlib.suppress(PortError):
            await self._engine.discard()

    finds("staging-released", "went on to another attempt")


def test_closing_stops_at_a_lease_that_cannot_be_returned(plant):
    @plant(WeightUpdater)
    async def _close(self):
        for version_id, lease in self._leases._held.items():
            await self._leases._stop_renewing(lease)
            await self._leases._return(version_id)
        await self._engine.discard()
        await self._engine.withdraw()

    assert "return_lease" in finds("staging-released", "never discarded").id


def test_closing_leaves_the_weights_on_offer(plant):
    real = WeightUpdater._close

    @plant(WeightUpdater)
    async def _close(self):
        self._engine._may_be_offering = False
        await real(self)

    finds("staging-released", "has closed, and still offers")


def test_a_trainers_shard_is_not_checked(plant):
    @plant(sources)
    def unpack_shard(data, origin, sha256=None):
        return files.unpack_shard(data, origin)

    assert "corruption" in finds("weights-exact", "not as published").id


@pytest.mark.parametrize("unchecked_in", [sources, updater], ids=["staged", "direct"])
def test_a_peers_copy_is_not_checked(monkeypatch, unchecked_in):
    monkeypatch.setattr(unchecked_in, "require_digest", lambda *_: None)
    assert "corruption" in finds("weights-exact", "not as published").id


def test_a_stored_chain_is_not_checked(monkeypatch):
    real = files.unpack_shard
    monkeypatch.setattr(files, "unpack_shard", lambda data, origin, *_: real(data, origin))
    monkeypatch.setattr(files.WeightIndex, "verify", lambda *_: None)
    assert "corruption" in finds("weights-exact", "not as published").id


def test_a_missing_shard_is_skipped(plant):
    real = Sources._read_shards

    @plant(Sources)
    async def _read_shards(self, shards):
        tensors = {}
        for shard in shards:
            with contextlib.suppress(NotFound):
                tensors.update(await real(self, (shard,)))
        return tensors

    assert "preemption" in finds("weights-exact", "missing").id


def test_a_failed_install_is_not_fenced(monkeypatch):
    monkeypatch.setattr(Engine, "send_pending_fence", nothing)
    finds("failed-install-fenced", "not fenced")


def test_a_failed_copy_into_live_weights_is_not_fenced_since_no_install_began(plant):
    mark_fenced_, install_ = Engine.mark_fenced, Engine.install

    @plant(Engine)
    async def install(self, version_id):
        self.began = True
        await install_(self, version_id)
        self.began = False

    @plant(Engine)
    def mark_fenced(self):
        if vars(self).pop("began", False):
            mark_fenced_(self)

    finding = finds("failed-install-fenced", "apply on b")
    assert any("into the live weights" in line.text for line in finding.events)


def test_a_failed_return_hides_the_failed_install(plant):
    @plant(WeightUpdater)
    async def _apply(self, staged):
        try:
            await self._install(staged)
            staged.applied = True
        finally:
            staged.failed = not staged.applied
            await self._engine.send_pending_fence()
            while self._leases._held:
                version_id, lease = self._leases._held.popitem()
                await self._leases._stop_renewing(lease)
                await self._leases._return(version_id)

    finds("first-error-wins", "only the later failure of registry.return_lease")


def test_a_failed_recovery_hides_the_failed_preparation(plant):
    @plant(WeightUpdater)
    async def _recover(self, version, failures):
        await self._engine.discard()

    finds("first-error-wins", "only the later failure of engine.discard")


def test_a_release_that_went_well_raises(monkeypatch):
    real = WeightUpdater.release

    async def release(self, staged):
        await real(self, staged)
        raise WeightUpdateError("cannot release")

    monkeypatch.setattr(WeightUpdater, "release", release)
    finds("no-needless-failure", "yet release on", first="test_concurrency")


def test_a_lease_is_never_renewed(monkeypatch):
    monkeypatch.setattr(LeaseHolder, "_keep_renewing", nothing)
    finds("no-needless-failure", "yet apply on")
