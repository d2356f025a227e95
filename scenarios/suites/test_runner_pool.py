"""runner-pool: every job gets one runner of its own, within the maximum, from one leader."""

import asyncio
import random
from collections.abc import Generator
from dataclasses import replace

import simpy
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from runner_steps import (
    PERIOD_S,
    POOLS,
    AddRunners,
    Aim,
    OnCluster,
    Resize,
    Restart,
    StartRival,
    Step,
    Submit,
    play,
)

import simkit
from simkit.faults import ALL
from simkit.ports import PodPort
from simkit.subjects import RunnerControllerSubject, RunnerDriver

HOUR_S = 3600.0
SHIFT_S = 6 * HOUR_S

pools = st.sampled_from(("main", "main", "namesake", "long-named"))
# At once, while a pod boots, and after it has.
waits = st.sampled_from((0.0, 5.0, 30.0))
durations = st.sampled_from((30.0, 150.0))
mishaps = st.sampled_from(
    ("preemption", "server-delete", "boot-failure", "device-error", "server-change")
)


class Operations(RuleBasedStateMachine):
    """Writes a list of steps. It knows only which controllers it has started."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.processes = ["a"]

    @initialize(jobs=st.integers(1, 2), duration_s=durations, wait_s=waits)
    def first_jobs(self, jobs: int, duration_s: float, wait_s: float) -> None:
        self.steps.append(Submit("main", jobs, duration_s, repeat=True, wait_s=wait_s))

    @rule(pool=pools, duration_s=durations, own_claim=st.booleans(), wait_s=waits)
    def submit(self, pool: str, duration_s: float, own_claim: bool, wait_s: float) -> None:
        self.steps.append(Submit(pool, 1, duration_s, own_claim, wait_s=wait_s))

    @rule(warm=st.integers(0, 2), most=st.integers(1, 3), wait_s=waits)
    def resize(self, warm: int, most: int, wait_s: float) -> None:
        self.steps.append(Resize("main", warm, most, wait_s=wait_s))

    @rule(count=st.integers(1, 2), wait_s=waits)
    def add_runners(self, count: int, wait_s: float) -> None:
        self.steps.append(AddRunners("main", count, wait_s=wait_s))

    @precondition(lambda self: "b" not in self.processes)
    @rule()
    def start_rival(self) -> None:
        self.steps.append(StartRival())
        self.processes.append("b")

    @rule(which=st.integers(0, 1), wait_s=waits)
    def restart(self, which: int, wait_s: float) -> None:
        self.steps.append(Restart(self.processes[which % len(self.processes)], wait_s=wait_s))

    @rule(what=mishaps, wait_s=waits)
    def mishap(self, what: str, wait_s: float) -> None:
        self.steps.append(OnCluster(what, wait_s=wait_s))


# The warm runner has a job, and the pool has room for one more.
BUSY = Submit(duration_s=150, wait_s=5)
# This job is still at work, and asks for its runner again, after a Lease has had time to lapse.
LASTING = Submit(duration_s=1100, repeat=True, wait_s=5)
CORNERS: list[list[Step]] = [
    [Submit("long-named", jobs=2, duration_s=150, wait_s=5), BUSY, Submit("namesake")],
    [Resize(warm=2), Submit(own_claim=True, wait_s=130), Submit(own_claim=True, wait_s=5)],
    [Resize(warm=3, max=3), Resize(warm=0, max=1, wait_s=130), Submit(jobs=2, wait_s=180)],
    [Submit(jobs=2, duration_s=150, wait_s=5), Resize(max=1, wait_s=5)],
    [AddRunners(count=2, wait_s=5), Submit(jobs=3)],
    [BUSY, OnCluster("server-delete", wait_s=30), Resize(max=1)],
    [Resize(max=1), OnCluster("boot-failure"), BUSY],
    [BUSY, OnCluster("device-error", wait_s=100)],
    [BUSY, Submit(wait_s=5), Aim("error", "pods.watch", wait_s=30)],
    [BUSY, Resize(max=3), Aim("late-request", "pods.create", wait_s=5)],
    [BUSY, Aim("cancel", "pods.create", wait_s=5)],
    [BUSY, Submit(wait_s=5), Aim("stale-read", "pods.watch", wait_s=2)],
    [
        Resize(warm=3, max=3),
        Submit(jobs=3, duration_s=300, repeat=True, wait_s=5),
        OnCluster("server-change", wait_s=30),
        Aim("shifted-page", "pods.list", for_s=30),
        OnCluster("server-change"),
        Aim("reordered-list", "pods.list", for_s=30),
    ],
    [LASTING, Restart(wait_s=5), Aim("empty-list", "pods.list", for_s=4 * PERIOD_S)],
    [Resize(warm=2), StartRival(), OnCluster("lease-expiry", wait_s=5), Submit(wait_s=600)],
    [LASTING, StartRival(), Restart(wait_s=5), Submit(jobs=2)],
]


@simkit.scenario(
    runs=8 * len(CORNERS),
    faults=ALL,
    subject=RunnerControllerSubject,
    needs=("virtual-time", "kill", "fake"),
    steps=st.sampled_from(CORNERS),
)
async def test_tight_corners(sim: simkit.Sim, steps: list[Step]) -> None:
    driver = await play(sim, steps)
    sim.sometimes("a pool is full", driver.was_full)
    sim.sometimes("a job starts again after its pod dies", driver.jobs_rerun)
    if driver.subject.uses_lease and driver.subject.concurrent_processes:
        writes = [e for e in sim.history if e.kind == "effect" and e.data.writes]
        writers = {event.actor for event in writes if event.data.error is None}
        sim.sometimes("leadership changes hands", len(writers) > 1)


@simkit.scenario(
    runs=72,
    faults=ALL,
    subject=RunnerControllerSubject,
    needs=("virtual-time", "kill", "fake"),
    steps=Operations,
)
async def test_operations(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


@simkit.scenario(
    runs=176,
    faults=ALL,
    every_pair=True,
    subject=RunnerControllerSubject,
    needs=("virtual-time", "kill"),
)
async def test_every_call_can_fail(sim: simkit.Sim) -> None:
    await play(sim, [Submit(jobs=2, duration_s=130, wait_s=5)])


@simkit.scenario(
    runs=16, faults=ALL, subject=RunnerControllerSubject, needs=("virtual-time", "kill")
)
async def test_working_day(sim: simkit.Sim) -> None:
    """Six hours of Poisson arrivals at two tenants, with two controllers and a restart."""
    driver = RunnerDriver(sim, period_s=0.75 * HOUR_S)
    draw = random.Random(random.getrandbits(32))

    def arrivals(pool: str, per_hour: float) -> Generator[simpy.Event, None, None]:
        while sim.now + (gap_s := draw.expovariate(per_hour / HOUR_S)) < SHIFT_S:
            yield sim.env.timeout(gap_s)
            driver.submit(pool, draw.expovariate(1 / HOUR_S), own_claim=draw.random() < 0.1)

    for name, per_hour in (("main", 1.0), ("namesake", 0.3)):
        await driver.apply(replace(POOLS[name], idle_timeout_s=HOUR_S / 2))
        sim.env.process(arrivals(POOLS[name].key, per_hour))
    await driver.start("a")
    await driver.start("b")
    await asyncio.sleep(restart_s := draw.uniform(0, SHIFT_S))
    driver.restart("a")
    await asyncio.sleep(SHIFT_S - restart_s)
    await driver.settle()
    sim.sometimes("a job runs", driver.jobs_run)


# These four wait for nothing but the service, so they also run live, on top of an adapter.
async def start_briskly(sim: simkit.Sim, *processes: str) -> tuple[RunnerDriver, str, float]:
    """The driver, its one pool, and a period that is as short as the model's pauses allow."""
    period_s = max(1.0, 6 * sim.model.bounds.pause_s)
    driver = RunnerDriver(sim, period_s)
    pool = replace(POOLS["main"], warm=0, idle_timeout_s=period_s)
    await driver.apply(pool)
    for process in processes:
        await driver.start(process)
    return driver, pool.key, period_s


async def finish(sim: simkit.Sim, driver: RunnerDriver, period_s: float) -> None:
    await driver.drain(8 * period_s)
    await driver.settle()
    sim.sometimes("a job runs", driver.jobs_run)


@simkit.scenario(runs=2, subject=RunnerControllerSubject)
async def test_concurrency(sim: simkit.Sim) -> None:
    """Three jobs compete for two runners under two controllers, of which one leads."""
    driver, pool, period_s = await start_briskly(sim, "a", "b")
    for _ in range(3):
        driver.submit(pool, period_s / 2)
    await finish(sim, driver, period_s)


@simkit.scenario(runs=2, subject=RunnerControllerSubject)
async def test_lost_reply(sim: simkit.Sim) -> None:
    """The replies to a create and a patch are lost, and the job has one runner all the same."""
    driver, pool, period_s = await start_briskly(sim, "a")
    sim.inject("lost-reply", at="pods.create", optional=True)
    sim.inject("lost-reply", at="pods.patch", optional=True)
    driver.submit(pool, period_s / 2)
    await finish(sim, driver, period_s)


@simkit.scenario(runs=2, subject=RunnerControllerSubject)
async def test_cancellation(sim: simkit.Sim) -> None:
    """One of two requests is cancelled as its pod is made, and no runner is kept for it."""
    driver, pool, period_s = await start_briskly(sim, "a")
    sim.inject("cancel", at="pods.create", optional=True)
    for _ in range(2):
        driver.submit(pool, period_s / 2)
    await finish(sim, driver, period_s)


@simkit.scenario(runs=2, subject=RunnerControllerSubject)
async def test_restart(sim: simkit.Sim) -> None:
    """The controller restarts during a job, waits out its old Lease and spares the runner."""
    driver, pool, period_s = await start_briskly(sim, "a")
    # Halfway through, once the Lease has had time to lapse, the job asks for its runner again.
    lapse_s = 5 * period_s + sim.truth(PodPort).capabilities.visibility_delay_s + 2
    driver.submit(pool, 2 * lapse_s, repeat=True)
    given_up_s = sim.now + sim.model.bounds.calm_s
    while sim.now < given_up_s and not any(pod.phase == "Running" for pod in driver.busy_pods()):
        await asyncio.sleep(period_s / 4)
    driver.restart("a")
    await finish(sim, driver, period_s)
