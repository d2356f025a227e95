"""The weight invariants pass correct controllers that are not ours, and have stated limits."""

import asyncio
import contextlib
import hashlib
from dataclasses import replace

import pytest
import safetensors.numpy

import simkit
from simkit.ports import EnginePort, PortError, WeightRegistryPort, WeightTransferPort
from simkit.subjects import UpdaterSubject, WeightDriver, WeightSubject
from tests.outcomes import passes
from tests.stock import scenarios

SUITE = scenarios("lease-cleanup")


class Blocking(WeightSubject):
    """No threads, retries or renewals: it leases again before each use, under an id of its own."""

    modules = ()
    source_orders = (("trainer",),)

    def connect(self, worker_id, sources):
        ports = (WeightRegistryPort, WeightTransferPort, EnginePort)
        self.registry, self.transfer, self.engine = map(self.sim.blocking_port, ports)
        self.me, self.holder, self.live = worker_id, f"holder-{worker_id}", None

    def lease(self, version_id):
        self.registry.register_worker(self.holder, "generator", self.model_name, 600)
        self.registry.lease(version_id, self.holder, 300)

    def stage(self, version_id):
        staged = {"id": version_id, "open": True}
        try:
            slots = self.registry.get_version(version_id).slots
            pages = [self.registry.list_shards(version_id)]
            while pages[-1].next_cursor:
                pages.append(self.registry.list_shards(version_id, pages[-1].next_cursor))
            shards, tensors = {s.slot: s for page in pages for s in page.items}, {}
            for slot in slots:
                self.lease(version_id)
                data = self.transfer.read_shard(shards[slot]).data
                if hashlib.sha256(data).hexdigest() != shards[slot].sha256:
                    raise ValueError("damaged")
                tensors |= safetensors.numpy.load(data)
            self.engine.reserve(self.me, "only", version_id)
            self.engine.fill(self.me, "only", tensors)
        except Exception:
            self.release(staged)
            raise
        return staged

    def apply(self, staged):
        if not staged["open"]:
            raise ValueError("released")
        self.lease(staged["id"])
        self.live = None
        try:
            self.engine.install(self.me, "only")
        except PortError:
            with contextlib.suppress(PortError):
                self.engine.fence(self.me)
            raise
        self.live = staged["id"]

    def release(self, staged):
        staged["open"] = False
        with contextlib.suppress(PortError):
            self.registry.return_lease(staged["id"], self.holder)
        with contextlib.suppress(PortError):
            self.engine.discard(self.me, "only")

    def serving(self):
        return self.live


class CleansUpLater(UpdaterSubject):
    """Its release returns at once, and the work is done in the background."""

    pending = None

    async def release(self, staged):
        async def later():
            await asyncio.sleep(5)
            with contextlib.suppress(Exception):
                await self.updater.release(staged)

        await self.caught_up()
        self.pending = asyncio.create_task(later())

    async def caught_up(self):
        if self.pending is not None:
            await asyncio.shield(self.pending)

    async def stage(self, version_id):
        await self.caught_up()
        return await super().stage(version_id)


@pytest.mark.parametrize("subject", [Blocking, CleansUpLater])
def test_a_correct_controller_written_another_way_passes(subject):
    passes(SUITE["test_every_call_can_fail"], runs=48, subject=subject)


def test_a_pause_longer_than_the_controller_allows_for_outlasts_its_lease():
    async def paused_for(seconds, sim):
        driver = WeightDriver(sim, "a")
        async with driver.rank("a") as rank:
            await rank.stage(driver.version_id())
            sim.inject("pause", at="engine.install", seconds=seconds)
            await rank.apply()

    passes(lambda sim: paused_for(20, sim), runs=5, subject=UpdaterSubject)
    outcome = simkit.explore(lambda sim: paused_for(70, sim), subject=UpdaterSubject)
    assert outcome.failure.id == "lease-covers-use:pause@engine.install:1p"


def test_a_lease_may_be_as_long_as_the_model_allows():
    class Patient(UpdaterSubject):
        def settings(self, worker_id, sources):
            return replace(super().settings(worker_id, sources), lease_ttl_s=2000)

    async def crash(sim):
        driver = WeightDriver(sim, "a")
        async with driver.rank("a") as rank:
            await rank.stage(driver.version_id())
            rank.kill()
        await driver.settle()

    assert simkit.explore(crash, subject=Patient).failure.invariant == "no-lease-leak"
    passes(crash, runs=2, subject=Patient, model={"weights": {"cleanup_s": 2100}})


class AsyncServing(UpdaterSubject):
    async def serving(self):
        return None


class PeersOnly(UpdaterSubject):
    source_orders = (("peer",),)


@pytest.mark.parametrize(
    ("subject", "said"),
    [(AsyncServing, "serving must be a plain def"), (PeersOnly, r"source_orders has \('peer',\)")],
)
def test_a_mistake_in_a_subject_is_explained_and_is_no_finding(subject, said):
    with pytest.raises(simkit.InputError, match=said):
        simkit.explore(SUITE["test_rollouts"], subject=subject)
