"""How the runner controller keeps a pool's pods as they should be."""

import asyncio
import itertools
from dataclasses import replace

import pytest

from simkit.core import RunnerController, RunnerSettings
from simkit.core.runners import specs
from simkit.ports import InvalidRequest, PodPort, Unauthorized
from tests.outcomes import passes
from tests.runner_rig import (
    KEY,
    POOL,
    Adapter,
    calls,
    controller_for,
    pods,
    reason_of,
    running,
    simulated,
)


@simulated
async def test_only_idle_runners_scale_down_and_only_after_the_timeout(sim):
    controller, _ = running(sim, replace(POOL, max=3, idle_timeout_s=100))
    busy, *_ = [(await controller.schedule_job(KEY, job)).runner.name for job in "abc"]
    await asyncio.sleep(150)
    await controller.finish_job(KEY, "b")
    await controller.finish_job(KEY, "c")
    await asyncio.sleep(95)
    assert not calls(sim, "pods.delete")
    await asyncio.sleep(45)
    assert [pod.name for pod in pods(sim)] == [busy]


@simulated
async def test_a_lowered_maximum_takes_idle_runners_at_once_and_spares_busy_ones(sim):
    controller = controller_for(sim, replace(POOL, warm=3, max=3))
    await controller.reconcile()
    busy = {(await controller.schedule_job(KEY, job)).runner.name for job in "ab"}
    controller.apply_pool(replace(POOL, max=1))
    assert await reason_of(controller.schedule_job(KEY, "c")) == "no-capacity"
    await controller.reconcile()
    assert {pod.name for pod in pods(sim) if not pod.terminating} == busy


@simulated
async def test_a_new_template_replaces_idle_runners_and_busy_ones_when_they_finish(sim):
    controller, _ = running(sim, replace(POOL, warm=2))
    await controller.schedule_job(KEY, "one")
    await asyncio.sleep(30)
    controller.apply_pool(replace(POOL, warm=2, image="new"))
    await asyncio.sleep(60)
    assert sorted(pod.spec.image for pod in pods(sim)) == ["new", POOL.image]
    await controller.finish_job(KEY, "one")
    await asyncio.sleep(60)
    assert [pod.spec.image for pod in pods(sim)] == ["new", "new"]


@simulated(model={"pods": {"boot_failures": 5}})
async def test_failed_pods_are_replaced_with_growing_waits(sim):
    running(sim)
    sim.inject("boot-failure")
    await sim.eventually(lambda: [pod.phase for pod in pods(sim)] == ["Running"])
    times = [event.time_s for event in calls(sim, "pods.create")]
    for failures, (before, after) in enumerate(itertools.pairwise(times)):
        assert after - before >= 21 + 2.5 * 2**failures
    assert len(times) > 1


@simulated(model={"pods": {"gpu_quota": 1}})
async def test_an_exceeded_quota_is_no_capacity_and_is_not_hammered(sim):
    controller, _ = running(sim, replace(POOL, warm=0))
    await controller.schedule_job(KEY, "one")
    assert await reason_of(controller.schedule_job(KEY, "two", wait_s=200)) == "no-capacity"
    assert len(calls(sim, "pods.create")) < 15  # It asks 40 times.


@simulated
async def test_a_pool_that_the_cluster_refuses_does_not_stop_the_others(sim):
    bad = replace(POOL, name="bad", resource_limits={"cpu": "lots"})
    with pytest.raises(InvalidRequest, match="lots"):
        await controller_for(sim, bad, POOL).reconcile()
    assert len(pods(sim)) == 1


@simulated
async def test_a_pod_in_a_newer_format_stops_its_pool_and_is_left_alone(sim):
    pod = specs.new_pod(POOL)
    sim.truth(PodPort).create(replace(pod, annotations={specs.FORMAT_NOTE: "2"}))
    assert await reason_of(controller_for(sim).reconcile()) == "unknown-format"
    assert [(p.name, p.terminating) for p in pods(sim)] == [(pod.name, False)]


@simulated
async def test_retry_after_is_honoured(sim):
    controller = controller_for(sim)
    await controller.reconcile()
    sim.inject("rate-limit", at="pods.watch", seconds=9)
    await controller.schedule_job(KEY, "one")
    assert sum(event.data.error is not None for event in calls(sim, "pods.watch")) == 1


@simulated
async def test_compacted_history_is_listed_again_and_nothing_is_written(sim):
    running(sim)
    await asyncio.sleep(30)
    listings = len(calls(sim, "pods.list"))
    sim.inject("server-change")
    sim.inject("server-defaults")
    await asyncio.sleep(60)
    assert len(calls(sim, "pods.list")) == 2 * listings
    assert (len(calls(sim, "pods.create")), calls(sim, "pods.delete")) == (1, [])


def test_a_removal_that_overtakes_its_pod_strands_nothing():
    async def scenario(sim):
        controller = controller_for(sim, replace(POOL, max=1))
        await controller.reconcile()
        sim.inject("bad-reply")
        sim.inject("server-delete")
        await controller.reconcile()
        assert len(pods(sim)) == 1

    passes(scenario, runs=1, model={"pods": {"reorder_events": True}})


@simulated
async def test_a_forbidden_pool_backs_off_and_does_not_stop_the_others(sim):
    refused = []

    def check(operation, *arguments):
        if operation == "create" and arguments[0].spec.service_account == "missing":
            refused.append(arguments[0])
            raise Unauthorized("no such service account")

    controller = RunnerController(Adapter(sim.port(PodPort), check))
    controller.apply_pool(replace(POOL, name="bad", service_account="missing"))
    controller.apply_pool(POOL)
    with pytest.raises(Unauthorized):
        await controller.reconcile()
    assert len(pods(sim)) == 1
    await controller.reconcile()
    assert len(refused) == 1


@simulated(model={"pods": {"silence_s": 3600}})
async def test_a_runner_that_stays_unknown_is_replaced_once_it_has_no_job(sim):
    controller = RunnerController(sim.port(PodPort), RunnerSettings(stuck_s=200))
    controller.apply_pool(POOL)
    loops = asyncio.create_task(controller.run())
    name = (await controller.schedule_job(KEY, "one", wait_s=60)).runner.name
    await asyncio.sleep(150)
    sim.inject("device-error")
    await asyncio.sleep(250)
    assert [(pod.name, pod.phase) for pod in pods(sim)] == [(name, "Unknown")]
    await controller.finish_job(KEY, "one")
    await asyncio.sleep(150)
    assert [pod.name for pod in pods(sim)] == [name]
    await asyncio.sleep(200)
    assert [(pod.name == name, pod.phase) for pod in pods(sim)] == [(False, "Running")]
    loops.cancel()


@simulated(model={"pods": {"boot_s": 3600}})
async def test_a_warm_runner_that_never_starts_is_replaced(sim):
    controller = RunnerController(sim.port(PodPort), RunnerSettings(stuck_s=100))
    controller.apply_pool(POOL)
    loops = asyncio.create_task(controller.run())
    await asyncio.sleep(90)
    (first,) = pods(sim)
    await asyncio.sleep(90)
    assert [pod.name == first.name for pod in pods(sim)] == [False]
    loops.cancel()


def test_the_default_image_keeps_running_and_any_other_keeps_its_own_command():
    assert specs.new_pod(POOL).spec.command == ("sleep", "infinity")
    assert specs.new_pod(replace(POOL, image="agent:1")).spec.command == ()
