"""What the runner controller's callers get."""

import asyncio
from dataclasses import replace

import pytest

from simkit.core import RunnerJob
from simkit.core.runners import specs
from tests.outcomes import passes
from tests.runner_rig import (
    KEY,
    POOL,
    calls,
    controller_for,
    pods,
    reason_of,
    running,
    simulated,
)


@simulated
async def test_an_idle_runner_first_then_a_new_one_then_no_capacity(sim):
    controller = controller_for(sim)
    await controller.reconcile()
    (warm,) = pods(sim)
    first = await controller.schedule_job(KEY, "Build #1")
    assert (first.runner.name, first.runner.state, first.reused) == (warm.name, "Running", False)
    assert first.runner.pod.annotations["simkit/directory"].startswith("build-1--")
    again = await controller.schedule_job(KEY, "Build #1")
    assert (again.runner.name, again.reused) == (warm.name, True)
    assert (await controller.schedule_job(KEY, "two")).runner.name != warm.name
    assert await reason_of(controller.schedule_job(KEY, "three")) == "no-capacity"
    assert await reason_of(controller.create_runner(KEY)) == "no-capacity"
    assert await reason_of(controller.schedule_job(KEY, "")) == "missing-job-ref"
    assert await reason_of(controller.schedule_job("gpu", "one")) == "missing-pool"


@simulated
async def test_many_callers_share_the_maximum_and_wait_their_turn(sim):
    controller, _ = running(sim)
    sim.always("within-max", lambda: len(pods(sim)) <= 2)

    async def job(name):
        placement = await controller.schedule_job(KEY, name, wait_s=300)
        await asyncio.sleep(10)
        assert await controller.finish_job(KEY, name)
        return placement.runner.name

    assert len(set(await asyncio.gather(*map(job, "abcde")))) == 2
    assert not await controller.finish_job(KEY, "a")


@simulated
async def test_a_wait_ends_at_its_deadline(sim):
    controller, _ = running(sim, replace(POOL, max=1))
    await controller.schedule_job(KEY, "one")
    began_s = sim.now
    assert await reason_of(controller.schedule_job(KEY, "two", wait_s=30)) == "no-capacity"
    assert 30 <= sim.now - began_s < 33


@simulated
async def test_any_replica_lists_gets_and_finds_runners(sim):
    leader, follower = (controller_for(sim, replace(POOL, max=3)) for _ in "ab")
    made = [await leader.create_runner(KEY) for _ in range(3)]
    busy = (await leader.schedule_job(KEY, "one")).runner
    assert [r.name for r in await follower.list_runners(KEY)] == sorted(r.name for r in made)
    assert (await follower.get_runner(KEY, busy.name)).job == "one"
    assert (await follower.runner_for_job(KEY, "one")).name == busy.name
    assert await follower.get_runner(KEY, "other") is None
    assert await follower.runner_for_job(KEY, "other") is None
    assert await reason_of(follower.schedule_job(KEY, "two")) == "not-leader"


@simulated
async def test_terminating_needs_force_for_a_busy_runner_and_keeps_its_place(sim):
    controller, _ = running(sim, replace(POOL, warm=0, max=1))
    name = (await controller.schedule_job(KEY, "one")).runner.name
    await asyncio.sleep(30)
    assert await reason_of(controller.terminate_runner(KEY, name)) == "busy"
    assert await controller.terminate_runner(KEY, name, force=True)
    assert await controller.terminate_runner(KEY, name)
    assert (await controller.status(KEY)).terminating == 1
    assert await reason_of(controller.schedule_job(KEY, "two")) == "no-capacity"
    await asyncio.sleep(30)
    assert not await controller.terminate_runner(KEY, name)
    assert (await controller.schedule_job(KEY, "two")).runner.name != name


@simulated
async def test_status_is_cached_until_it_is_old_or_this_controller_writes(sim):
    controller = controller_for(sim)
    assert (await controller.status(KEY)).phase == "Empty"
    listings = len(calls(sim, "pods.list"))
    await asyncio.gather(*(controller.status(KEY) for _ in range(20)))
    assert len(calls(sim, "pods.list")) == listings
    await controller.schedule_job(KEY, "one")
    assert (await controller.status(KEY)).utilisation_percent == 50
    sim.inject("server-delete")
    assert (await controller.status(KEY)).phase == "Active"
    await asyncio.sleep(200)
    assert (await controller.status(KEY)).phase == "Empty"


@simulated
async def test_a_job_with_its_own_claim_displaces_a_warm_runner_and_its_pod_is_not_reused(sim):
    controller, _ = running(sim, replace(POOL, max=1))
    await asyncio.sleep(30)
    placement = await controller.schedule_job(KEY, RunnerJob("one", "private"), wait_s=60)
    assert [pod.spec.claim for pod in pods(sim)] == ["private"]
    await controller.finish_job(KEY, "one")
    second = (await controller.schedule_job(KEY, "two", wait_s=60)).runner
    assert second.name != placement.runner.name and second.pod.spec.claim == "shared"


@simulated
async def test_pools_and_jobs_of_one_name_stay_apart(sim):
    pools = [POOL, replace(POOL, namespace="other"), replace(POOL, name="other")]
    controller = controller_for(sim, *pools)
    placed = [await controller.schedule_job(pool.key, "build") for pool in pools]
    assert not any(placement.reused for placement in placed)
    await controller.finish_job(KEY, "build")
    assert [pod.annotations.get(specs.JOB_NOTE) for pod in pods(sim)] == [None, "build", "build"]


@pytest.mark.parametrize("fault", ["lost-reply", "late-request", "late-reply", "error", "refused"])
@pytest.mark.parametrize("warm", [0, 2])
def test_a_failed_write_gives_the_job_one_runner(fault, warm):
    async def scenario(sim):
        controller, _ = running(sim, replace(POOL, warm=warm))
        await asyncio.sleep(30)
        sim.inject(fault, at="pods.patch" if warm else "pods.create")
        runner = (await controller.schedule_job(KEY, "one")).runner
        await asyncio.sleep(60)
        assert [pod.name for pod in pods(sim) if specs.JOB_NOTE in pod.annotations] == [runner.name]

    passes(scenario, runs=2)


@simulated
async def test_a_cancelled_schedule_gives_its_runner_back(sim):
    controller, _ = running(sim)
    await asyncio.sleep(30)
    sim.inject("late-reply", at="pods.patch")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(controller.schedule_job(KEY, "one"), 5)
    assert pods(sim)[0].annotations[specs.JOB_NOTE] == "one"
    await sim.eventually(lambda: specs.JOB_NOTE not in pods(sim)[0].annotations, within_s=10)


@simulated
async def test_a_job_is_found_and_finished_by_the_object_that_scheduled_it(sim):
    controller, job = controller_for(sim), RunnerJob("one", claim="own")
    placement = await controller.schedule_job(KEY, job)
    assert (await controller.runner_for_job(KEY, job)).name == placement.runner.name
    assert await controller.finish_job(KEY, job)
