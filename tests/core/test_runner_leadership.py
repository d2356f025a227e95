"""How the Lease passes from one runner controller to the next."""

import asyncio
import time
from dataclasses import replace

import pytest
from msgspec.structs import replace as edit

from simkit.core import RunnerController, RunnerSettings
from simkit.fakes.model import load_model
from simkit.fakes.pods import FakePods
from simkit.ports import PodPort
from tests.outcomes import passes
from tests.runner_rig import (
    KEY,
    POOL,
    Adapter,
    calls,
    controller_for,
    reason_of,
    running,
    simulated,
)


@simulated
async def test_a_successor_waits_out_the_lease_and_rebuilds_from_the_pods(sim):
    first = await controller_for(sim).schedule_job(KEY, "one")
    successor, _ = running(sim)
    second = await successor.schedule_job(KEY, "one", wait_s=200)
    assert (second.runner.name, second.reused) == (first.runner.name, True)
    assert sim.now > calls(sim, "pods.create_lease")[0].data.result.duration_s
    assert calls(sim, "pods.update_lease")[0].data.result.transitions == 1


@simulated
async def test_shutdown_hands_the_lease_back_only_after_a_doubtful_write_has_settled(sim):
    controller, task = running(sim, replace(POOL, warm=0))
    sim.inject("late-request", at="pods.create")
    asking = asyncio.create_task(reason_of(controller.schedule_job(KEY, "one")))
    await asyncio.sleep(8)
    task.cancel()
    await asyncio.wait([task])
    assert await asking == "not-leader"
    released = calls(sim, "pods.update_lease")[-1]
    assert released.data.result.holder == ""
    assert released.time_s >= calls(sim, "pods.create")[0].time_s + 10
    assert (await controller_for(sim).schedule_job(KEY, "one")).reused


@simulated
async def test_shutdown_in_the_middle_of_a_renewal_still_hands_the_lease_back(sim):
    _, task = running(sim)
    sim.inject("late-reply", at="pods.update_lease")
    await asyncio.sleep(15)
    task.cancel()
    await asyncio.wait([task])
    assert sim.truth(PodPort).get_lease("default", "simkit-runners").holder == ""


@simulated
async def test_a_standby_shuts_down_without_touching_the_lease(sim):
    leader, standby = controller_for(sim), controller_for(sim)
    await leader.reconcile()
    assert await reason_of(standby.reconcile()) == "not-leader"
    held = sim.truth(PodPort).get_lease("default", "simkit-runners")
    await standby.aclose()
    assert held.holder and sim.truth(PodPort).get_lease("default", "simkit-runners") == held


class RealTimePods:
    def __init__(self):
        model = edit(load_model().pods, schedule_s=0, boot_s=0, shutdown_s=0)
        self.fake = FakePods(model, time.monotonic)
        self.capabilities = self.fake.capabilities

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            await asyncio.sleep(0)
            return getattr(self.fake, name)(*args, **kwargs)

        return call


def test_on_a_real_loop_jobs_run_and_leadership_passes_on():
    async def main():
        cluster = RealTimePods()
        settings = RunnerSettings(renew_s=0.01, reconcile_s=0.01)
        first, second = (RunnerController(cluster, settings) for _ in "ab")
        first.apply_pool(POOL)
        second.apply_pool(POOL)
        leading = asyncio.create_task(first.run())
        kept = await first.schedule_job(KEY, "kept", wait_s=30)
        following = asyncio.create_task(second.run())

        async def job(name):
            placement = await first.schedule_job(KEY, name, wait_s=30)
            await first.finish_job(KEY, name)
            return placement.runner.name

        assert len(set(await asyncio.gather(*map(job, "abcd")))) == 1
        leading.cancel()
        found = await second.schedule_job(KEY, "kept", wait_s=30)
        assert (found.runner.name, found.reused) == (kept.runner.name, True)
        assert (first.is_leader, (await second.status(KEY)).used) == (False, 1)
        following.cancel()
        await asyncio.wait([leading, following])
        assert cluster.fake.get_lease("default", "simkit-runners").holder == ""
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


@pytest.mark.parametrize("broken", ["watch", "update_lease"])
def test_an_adapters_own_error_ends_the_loops_as_a_cancel_does(broken):
    async def scenario(sim):
        errors = [KeyError("metadata")]

        def check(operation, *_):
            if operation == broken and errors:
                raise errors.pop()

        controller = RunnerController(Adapter(sim.port(PodPort), check))
        controller.apply_pool(POOL)
        with pytest.raises(KeyError, match="metadata"):
            await controller.run()
        assert not controller.is_leader
        await controller_for(sim).schedule_job(KEY, "at once")
        with pytest.raises(RuntimeError, match="closed"):
            await asyncio.wait_for(controller.run(), 60)

    passes(scenario, runs=2)
