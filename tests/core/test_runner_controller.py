"""The runner controller: in virtual time, and then on an ordinary event loop."""

import asyncio
import functools
import itertools
import time
from dataclasses import replace

import pytest
from msgspec.structs import replace as edit

from simkit.core import RunnerController, RunnerError, RunnerJob, RunnerPool, RunnerSettings
from simkit.core.runners import specs
from simkit.fakes.model import load_model
from simkit.fakes.pods import FakePods
from simkit.ports import InvalidRequest, PodPort, Unauthorized
from tests.outcomes import passes

POOL = RunnerPool("gpu", "acme", warm=1, max=2, gpus=1, workspace_claim="shared")
KEY = POOL.key


def simulated(function=None, **options):
    if function is None:
        return functools.partial(simulated, **options)

    def test():
        passes(function, runs=2, **options)

    return test


def controller_for(sim, *pools):
    controller = RunnerController(sim.port(PodPort))
    for pool in pools or [POOL]:
        controller.apply_pool(pool)
    return controller


def running(sim, *pools):
    controller = controller_for(sim, *pools)
    return controller, asyncio.create_task(controller.run())


def pods(sim):
    return sim.truth(PodPort).live()


def calls(sim, operation):
    return [e for e in sim.history if e.kind == "effect" and e.data.operation == operation]


async def reason_of(call):
    with pytest.raises(RunnerError) as refusal:
        await call
    return refusal.value.reason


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


@simulated
async def test_a_job_with_its_own_claim_displaces_a_warm_runner_and_its_pod_is_not_reused(sim):
    controller, _ = running(sim, replace(POOL, max=1))
    await asyncio.sleep(30)
    placement = await controller.schedule_job(KEY, RunnerJob("one", "private"), wait_s=60)
    assert [pod.spec.claim for pod in pods(sim)] == ["private"]
    await controller.finish_job(KEY, "one")
    second = (await controller.schedule_job(KEY, "two", wait_s=60)).runner
    assert second.name != placement.runner.name and second.pod.spec.claim == "shared"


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
async def test_pools_and_jobs_of_one_name_stay_apart(sim):
    pools = [POOL, replace(POOL, namespace="other"), replace(POOL, name="other")]
    controller = controller_for(sim, *pools)
    placed = [await controller.schedule_job(pool.key, "build") for pool in pools]
    assert not any(placement.reused for placement in placed)
    await controller.finish_job(KEY, "build")
    assert [pod.annotations.get(specs.JOB_NOTE) for pod in pods(sim)] == [None, "build", "build"]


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


class Adapter:
    """A port whose calls go through `check` first."""

    def __init__(self, port, check):
        self.port, self.check = port, check

    def __getattr__(self, name):
        async def call(*arguments, **options):
            self.check(name, *arguments)
            return await getattr(self.port, name)(*arguments, **options)

        return self.port.capabilities if name == "capabilities" else call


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


@simulated
async def test_a_job_is_found_and_finished_by_the_object_that_scheduled_it(sim):
    controller, job = controller_for(sim), RunnerJob("one", claim="own")
    placement = await controller.schedule_job(KEY, job)
    assert (await controller.runner_for_job(KEY, job)).name == placement.runner.name
    assert await controller.finish_job(KEY, job)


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
