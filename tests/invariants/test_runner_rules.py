"""The runner rules pass a correct controller of another design, and break past the bounds."""

import asyncio
import contextlib
import time
from dataclasses import replace

import pytest

import simkit
from simkit.core import RunnerPool
from simkit.core.runners.leadership import Leadership
from simkit.core.runners.namespace import Namespace
from simkit.ports import NotFound, Pod, PodSpec, PortError, Rejected
from simkit.subjects import RunnerControllerSubject, RunnerDriver, RunnerSubject
from tests.stock import scenarios

POOL = RunnerPool("gpu", "acme", warm=0, max=12, image="example/runner", gpus=1)


class Slots(RunnerSubject):
    """No Lease, watch or listing. It numbers its pods, uses each once, and waits out each write."""

    modules = ()
    concurrent_processes = uses_lease = False

    async def start(self):
        self.pools, self.untold, self.making_room = {}, {}, {}
        self.lock = asyncio.Lock()
        cluster = self.pods.capabilities
        self.visible_s = cluster.visibility_delay_s
        self.unknown_s = cluster.late_apply_s + self.visible_s
        self.quiet_s = time.monotonic() + self.unknown_s

    async def apply(self, pool):
        if len(pool.name) <= 30:
            self.pools[pool.key] = pool
        return pool.key in self.pools

    async def run(self):
        while True:
            for key in list(self.pools):
                with contextlib.suppress(PortError):
                    await self.tidy(key)
            await asyncio.sleep(self.period_s)

    async def tidy(self, key):
        async with self.turn(key) as (pool, pods):
            idle = [pod for pod in pods if not (self.job_of(pod) or pod.terminating)]
            warm = 0 if time.monotonic() < self.making_room.get(key, 0) else pool.warm
            for pod in pods:
                unwanted = (key, self.job_of(pod)) in self.untold or pod in idle[warm:]
                if not pod.terminating and (pod.finished or unwanted):
                    await self.write(self.pods.delete(pod.namespace, pod.name, uid=pod.uid))
            if len(pods) < warm:
                await self.create(pool, pods, pool.workspace_claim, {})

    async def schedule(self, pool, job):
        async with self.turn(pool.key) as (pool, pods):
            alive = [pod for pod in pods if not (pod.finished or pod.terminating)]
            idle = [pod for pod in alive if not self.job_of(pod)]
            labels = {"job": job.name}
            pod = next((pod for pod in alive if self.job_of(pod) == job.name), None)
            if pod is None and len(alive) - len(idle) < pool.max:
                self.untold[pool.key, job.name] = True
                if idle and not job.claim:
                    patch = self.pods.patch(pool.namespace, idle[0].name, labels=labels)
                    pod = await self.write(patch)
                elif len(pods) < pool.max:
                    pod = await self.create(pool, pods, job.claim or pool.workspace_claim, labels)
                else:
                    self.making_room[pool.key] = time.monotonic() + 3 * self.period_s
            self.untold.pop((pool.key, job.name), None)
            return pod and pod.name

    async def finish(self, pool, job):
        async with self.turn(pool.key) as (pool, pods):
            for pod in pods:
                if self.job_of(pod) == job.name:
                    await self.write(self.pods.delete(pod.namespace, pod.name, uid=pod.uid))
            return True

    @staticmethod
    def job_of(pod):
        return pod.labels.get("job")

    @contextlib.asynccontextmanager
    async def turn(self, key):
        async with self.lock:
            await asyncio.sleep(self.quiet_s - time.monotonic())
            pool, pods = self.pools[key], []
            for slot in range(3):
                with contextlib.suppress(NotFound):
                    pods.append(await self.pods.get(pool.namespace, f"{pool.name}-{slot}"))
            yield self.pools[key], pods

    def create(self, pool, pods, claim, labels):
        name = min({f"{pool.name}-{slot}" for slot in range(3)} - {pod.name for pod in pods})
        spec = PodSpec(
            pool.image, pool.service_account, limits={"nvidia.com/gpu": "1"}, claim=claim
        )
        return self.write(self.pods.create(Pod(pool.namespace, name, spec, labels)))

    async def write(self, call):
        wait_s = self.unknown_s
        try:
            result, wait_s = await call, self.visible_s
            return result
        except Rejected:
            wait_s = 0
            raise
        finally:
            self.quiet_s = max(self.quiet_s, time.monotonic() + wait_s)


@pytest.mark.parametrize(("name", "runs"), [("test_tight_corners", None), ("test_working_day", 2)])
def test_a_correct_controller_of_another_design_passes(name, runs):
    outcome = simkit.explore(scenarios("runner-pool")[name], subject=Slots, runs=runs)
    assert outcome.verdict == "pass", outcome.failure


def explore(scenario, subject=RunnerControllerSubject, **options):
    return simkit.explore(scenario, subject=subject, runs=3, shrink=False, **options)


async def two_controllers(sim):
    """With "a" leading, on a Lease of 65 s under which it writes for only the first 5."""
    driver = RunnerDriver(sim, period_s=2)
    await driver.apply(POOL)
    await driver.start("a")
    await asyncio.sleep(3)
    await driver.start("b")
    await asyncio.sleep(3)
    return driver


def last_write_is_held_up(fault, seconds):
    async def scenario(sim):
        driver = await two_controllers(sim)
        sim.inject("lease-expiry")
        sim.inject(fault, at="pods.create", seconds=seconds)
        driver.submit(POOL.key, 1)
        await asyncio.sleep(100)
        await driver.settle()

    return scenario


@pytest.mark.parametrize(("fault", "bound_s"), [("pause", 20), ("late-request", 30)])
def test_one_leader_writes_within_the_bound_and_two_past_it(fault, bound_s):
    assert explore(last_write_is_held_up(fault, bound_s)).verdict == "pass"
    failure = explore(last_write_is_held_up(fault, 90)).failure
    assert failure.invariant == "single-leader-writes"
    assert "after it lost its Lease; b leads" in failure.message


def test_declaring_the_longer_pause_restores_the_rule():
    scenario = last_write_is_held_up("pause", 90)
    assert explore(scenario, model={"bounds": {"pause_s": 90}}).verdict == "pass"


def test_without_its_margin_the_lease_does_not_survive_a_pause_within_the_bound(monkeypatch):
    build = Leadership.__init__

    def without_margin(self, *args):
        build(self, *args)
        self._duration_s, self._margin_s = 10, 0

    monkeypatch.setattr(Leadership, "__init__", without_margin)
    assert explore(last_write_is_held_up("pause", 20)).failure.invariant == "single-leader-writes"


def rivals_clock_steps(seconds):
    async def scenario(sim):
        driver = await two_controllers(sim)
        # Only the rival reads the Lease, and only the leader renews it.
        sim.inject("clock-step", at="pods.get_lease", seconds=seconds)
        sim.inject("clock-step", at="pods.update_lease", seconds=-seconds / 100)
        for _ in range(5):
            await asyncio.sleep(0.6)
            driver.submit(POOL.key, 1)
        await asyncio.sleep(5)
        await driver.settle()

    return scenario


@pytest.mark.parametrize("seconds", [86_400, -86_400])
def test_a_clock_step_far_past_the_bound_changes_nothing(seconds):
    assert explore(rivals_clock_steps(seconds)).verdict == "pass"


def test_a_rival_that_trusts_the_wall_clock_breaks_the_rule_past_the_bound(monkeypatch):
    def is_free(self, lease):
        return lease.holder == self.identity or time.time() > lease.renewed_at + lease.duration_s

    monkeypatch.setattr(Leadership, "_is_free", is_free)
    assert explore(rivals_clock_steps(60)).verdict == "pass"
    assert explore(rivals_clock_steps(600)).failure.invariant == "single-leader-writes"


async def one_job(sim):
    driver = RunnerDriver(sim)
    await driver.apply(POOL)
    await driver.start()
    driver.submit(POOL.key, 10)
    await driver.settle()


def test_a_controller_that_refuses_everything_fails():
    class Refuses(Slots):
        async def apply(self, pool):
            return False

    failure = explore(one_job, Refuses).failure
    assert failure.invariant == "jobs-eventually-run"
    assert "KeyError" in failure.message


def test_a_controller_that_cannot_start_fails_with_its_error():
    class Broken(Slots):
        async def start(self):
            raise OSError("no kubeconfig")

    assert "no kubeconfig" in explore(one_job, Broken).failure.message


def test_writing_without_a_lease_fails_unless_the_subject_says_that_it_has_none():
    class Undeclared(Slots):
        uses_lease = True

    assert "with no Lease" in explore(one_job, Undeclared).failure.message


def test_a_pod_in_another_namespace_breaks_isolation():
    class Strays(Slots):
        def create(self, pool, *args):
            return super().create(replace(pool, namespace="default"), *args)

    assert "is in namespace default" in explore(one_job, Strays).failure.message


def test_a_blocking_subject_works():
    class Blocking(RunnerSubject):
        modules = ()
        uses_lease = False
        job_of = staticmethod(Slots.job_of)

        def apply(self, pool):
            return True

        def run(self):
            time.sleep(1e6)

        def schedule(self, pool, job):
            spec = PodSpec(pool.image, pool.service_account, limits={"nvidia.com/gpu": "1"})
            return self.blocking_pods.create(Pod(pool.namespace, "p", spec, {"job": job.name})).name

        def finish(self, pool, job):
            return self.blocking_pods.delete(pool.namespace, "p").terminating

    assert explore(one_job, Blocking).verdict == "pass"


def test_a_wrong_return_type_is_an_input_error():
    class ReturnsPod(Slots):
        async def schedule(self, pool, job):
            return 7

    with pytest.raises(simkit.InputError, match="schedule must return a pod's name or None"):
        explore(one_job, ReturnsPod)


def test_a_model_with_no_room_for_a_job_is_an_input_error():
    with pytest.raises(simkit.InputError, match=r"pods\.gpu_quota is 0"):
        explore(one_job, model={"pods": {"gpu_quota": 0}})


def test_pools_that_share_an_image_are_an_input_error():
    async def scenario(sim):
        driver = RunnerDriver(sim)
        await driver.apply(POOL)
        await driver.apply(replace(POOL, name="other"))

    with pytest.raises(simkit.InputError, match="needs an image of its own"):
        explore(scenario)


def test_a_note_on_an_idle_runner_does_not_start_its_timeout_again(monkeypatch):
    delete = Namespace.delete

    async def drain_first(self, pod):
        await delete(self, await self.annotate(pod, {"draining": "true"}))

    monkeypatch.setattr(Namespace, "delete", drain_first)
    outcome = simkit.explore(scenarios("runner-pool")["test_working_day"], runs=1)
    assert outcome.failure is None
