"""A what-if and the full controller, run in the kernel against a fake, must tell one story."""

import asyncio
import contextlib
import math
import random

import pytest
from pytest import approx

from simkit.core import (
    RunnerController,
    RunnerError,
    RunnerPool,
    RunnerSettings,
    SubmitCandidate,
    Submitter,
    SubmitterSettings,
    WeightSettings,
    WeightUpdateError,
    WeightUpdater,
)
from simkit.fakes.tasks.queue import FakeTasks
from simkit.ports import PodPort, TaskPort, Unavailable
from simkit.whatif.loading import load_plan
from simkit.whatif.pool.simulation import PoolSimulation
from simkit.whatif.rollout.ranks import RolloutSimulation
from simkit.whatif.streams import Streams
from simkit.whatif.submit.submitters import SubmitSimulation
from tests.outcomes import passes
from tests.weights_rig import Rig

INSTANT = "[latency]\ntypical_s = 0\nfastest_s = 0\nslowest_s = 0\n[bounds]\nstale_read_s = 0\n"
BOOT_S, IDLE_TIMEOUT_S = 40, 105
# Time for the controller to win its Lease and boot the warm runners.
LEAD_S = 200


def what_if(tmp_path, engine, text, jobs):
    rows = "".join(f"{arrival_s},{duration_s}\n" for arrival_s, duration_s in jobs)
    (tmp_path / "jobs.csv").write_text(f"arrival,duration\n{rows}")
    (tmp_path / "test.toml").write_text(f'{text}\n[workload]\ntrace = "jobs.csv"')
    (case,) = load_plan(tmp_path / "test.toml").cases
    simulation = engine(case.spec, case.trace.jobs, Streams(0, 0))
    simulation.run()
    return simulation


def workload():
    """Three crowds, with lulls in which some runners time out and some do not."""
    rng = random.Random(5)
    arrivals_s = sorted(base + 10 * rng.randrange(12) for base in (0, 450, 1100) for _ in range(8))
    return [(at_s - arrivals_s[0], 10 * rng.randrange(2, 14) + 0.25) for at_s in arrivals_s]


async def play(sim, pool, single_use, starts_s):
    controller = RunnerController(sim.port(PodPort), RunnerSettings(renew_s=10))
    controller.apply_pool(pool)
    running = asyncio.create_task(controller.run())
    freed = asyncio.Event()

    async def work(name, pod, duration_s):
        while sim.truth(PodPort).find(pool.namespace, pod).phase != "Running":
            await asyncio.sleep(0.25)
        starts_s[name] = sim.now - LEAD_S
        await asyncio.sleep(duration_s)
        if single_use:
            await controller.terminate_runner(pool.key, pod, force=True)
            await controller.reconcile()
        else:
            await controller.finish_job(pool.key, name)
        freed.set()

    async def place(name):
        while True:
            freed.clear()
            try:
                return (await controller.schedule_job(pool.key, name)).runner.name
            except RunnerError as error:
                assert error.reason == "no-capacity"
                await freed.wait()

    async with asyncio.TaskGroup() as group:
        for number, (arrival_s, duration_s) in enumerate(workload()):
            await asyncio.sleep(LEAD_S + arrival_s - sim.now)
            group.create_task(work(f"job-{number}", await place(f"job-{number}"), duration_s))
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)


@pytest.mark.parametrize(("warm", "most", "single_use"), [(1, 4, False), (3, 3, True)])
def test_the_runner_controller_gives_the_same_waits(tmp_path, warm, most, single_use):
    keys = f"warm = {warm}\nmax = {most}\nboot_s = {BOOT_S}\nidle_timeout_s = {IDLE_TIMEOUT_S}"
    text = f'kind = "runner-pool"\n[pool]\n{keys}\nsingle_use = {str(single_use).lower()}'
    expected_s = list(what_if(tmp_path, PoolSimulation, text, workload()).log.start_s)
    model = tmp_path / "model.toml"
    model.write_text(f"{INSTANT}[pods]\nschedule_s = 0\nboot_s = {BOOT_S}\nshutdown_s = 0")
    pool = RunnerPool("ci", "acme", warm, most, idle_timeout_s=IDLE_TIMEOUT_S)

    async def scenario(sim):
        starts_s = {}
        await play(sim, pool, single_use, starts_s)
        assert [starts_s[f"job-{n}"] for n in range(24)] == approx(expected_s, abs=0.6)

    passes(scenario, runs=1, model=model)
    waits_s = {round(start_s - job[0]) for start_s, job in zip(expected_s, workload(), strict=True)}
    assert 0 in waits_s and max(waits_s) > BOOT_S and len(waits_s) > 8


def test_the_submitter_adds_each_task_at_the_same_time(tmp_path):
    jobs = [(at_s, 250) for at_s in [0] * 7 + [130, 130, 900, 1500, 1500, 1500]]
    keys = "threshold = 4\ncycle_cap = 3\ninterval_s = 100\n[queue]\nslots = 2\nlist_lag_s = 120"
    simulation = what_if(
        tmp_path, SubmitSimulation, f'kind = "submit-queue"\n[submitter]\n{keys}', jobs
    )
    model = tmp_path / "model.toml"
    model.write_text(f"{INSTANT}[tasks]\nslots = 2\nrun_s = [250]\nvisibility_delay_s = 120")
    gate = {"enabled": True, "token": FakeTasks.token, "strategy_id": "s"}
    settings = SubmitterSettings(**gate, threshold=4, cycle_cap=3, default_gpus=("MetaX_c-500",))
    expected_s = [task.added_s for task in simulation.platform.tasks]

    async def scenario(sim):
        submitter, began_s = Submitter(sim.port(TaskPort), settings), sim.now
        for tick_s in range(0, 2500, 100):
            if sim.now - began_s <= tick_s + 0.01:
                await asyncio.sleep(began_s + tick_s - sim.now)
                arrived = [n for n, job in enumerate(jobs) if job[0] <= tick_s]
                await submitter.run_cycle([SubmitCandidate(f"org/model-{n}") for n in arrived])
        added_s = [task.added_s - began_s for task in sim.truth(TaskPort).tasks]
        assert added_s == approx(expected_s, abs=0.01)

    passes(scenario, runs=1, model=model)
    assert len(expected_s) == len(jobs)


class Timed:
    """A fake as an async port. `before` may take time, or fail the call."""

    def __init__(self, fake, before):
        self._fake, self._before = fake, before

    def __getattr__(self, name):
        async def call(*args):
            await self._before(name, *args)
            return getattr(self._fake, name)(*args)

        return call if callable(getattr(self._fake, name)) else getattr(self._fake, name)


@pytest.mark.parametrize(
    ("ttl_s", "outage_s", "shards_read", "ready_s"),
    [
        (600, 15, 2, 12),  # The lease outlasts the outage.
        (6, 1.5, 2, 12),  # A renewal fails, and its retry is in time.
        (12, 6, 2, 12),
        (6, 15, 1, math.inf),  # The lease is lost between two shards.
        (9, 15, 1, math.inf),  # It has not run out by then, but would not outlast a pause.
        (12, 15, 2, math.inf),  # It is lost before the install.
        (6, 5.5, 1, math.inf),
    ],
)
def test_the_weight_updater_keeps_or_loses_its_lease_alike(
    tmp_path, ttl_s, outage_s, shards_read, ready_s
):
    """One rank reads two shards of 5 s each, while the registry is out from 1 s on."""
    (tmp_path / "test.toml").write_text('kind = "weight-rollout"')
    rollout = {"ranks": 1, "model_gb": 2, "shards": 2, "install_s": 2, "sources": ["storage"]}
    settings = {
        "rollout": rollout | {"lease_ttl_s": ttl_s, "max_updates": 1},
        "bandwidth.rank_gbps": 1.6,
        "faults.outages": [{"start_s": 1, "duration_s": outage_s}],
    }
    (case,) = load_plan(tmp_path / "test.toml", settings).cases
    simulation = RolloutSimulation(case.spec, Streams(0, 0))
    simulation.run()
    assert (simulation.sent_gb["storage"], simulation.ranks[0].ready_s) == approx(
        (shards_read, ready_s)
    )

    async def scenario(sim):
        rig, began_s, reads, installed_s = Rig(), sim.now, [], [math.inf]
        rig.store("v1")
        rig.engines.boot("a")

        async def in_outage(*_):
            if 1 <= sim.now - began_s < 1 + outage_s:
                raise Unavailable("the registry is out")

        async def take_time(name, *args):
            if name == "get" and not args[0].endswith("index.json"):
                reads.append(args[0])
                await asyncio.sleep(5)
            elif name == "install":
                await asyncio.sleep(2)
                installed_s[0] = sim.now - began_s

        own = WeightSettings("m", ("storage",), lease_ttl_s=ttl_s, pause_s=min(20, ttl_s / 2))
        ports = Timed(rig.registry, in_outage), Timed(rig.engines, take_time)
        updater = WeightUpdater(own, *ports, storage=Timed(rig.storage, take_time), worker_id="a")
        with contextlib.suppress(WeightUpdateError):
            await updater.update("v1")
        assert (len(reads), installed_s[0]) == approx((shards_read, ready_s), abs=0.01)

    passes(scenario, runs=1)
