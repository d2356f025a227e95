"""queue-threshold: every eligible model is added once, and never to a queue that is full."""

import asyncio
import itertools
import random
from collections.abc import Callable, Generator

import simpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from queue_steps import (
    BAD_REPLIES,
    Cycle,
    DamagedCycle,
    GatedCycle,
    Propose,
    Restart,
    Step,
    Strangers,
    Together,
    play,
    run_cycle,
)

import simkit
from simkit.faults import ALL
from simkit.ports import TaskPort
from simkit.subjects import QueueDriver, SubmitterSubject

HOUR_S = 3600.0
AT_ADD = ("lost-reply", "late-request", "refused", "kill", "kill-after", *BAD_REPLIES)
AT_LIST = ("outage", "empty-list", "shifted-page", "no-tasks", "signed-out", "bad-data")
WRITE_TROUBLES = (*(f"{fault}@tasks.add" for fault in AT_ADD), "disk-error@disk.write")
READ_TROUBLES = tuple(f"{fault}@tasks.list" for fault in AT_LIST)
troubles = st.sampled_from(WRITE_TROUBLES + READ_TROUBLES)
processes = st.sampled_from(("a", "b"))
# In a hurry, once everything is listed, and once some tasks have finished.
waits = st.sampled_from((0.0, 60.0, HOUR_S))
# Together, or a round trip or two apart.
staggers = st.sampled_from((60.0, 60.05, 60.3))


class Operations(RuleBasedStateMachine):
    """Writes a list of steps. It knows only which processes it has started."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.started: set[str] = set()

    @initialize(kind=st.sampled_from(QueueDriver.candidate_kinds))
    def first_list(self, kind: str) -> None:
        self.steps.append(Propose(("plain", "plain", kind)))

    @rule(process=processes, new=st.integers(0, 2), wait_s=waits)
    def cycle(self, process: str, new: int, wait_s: float) -> None:
        self.steps.append(Cycle(process, new, wait_s=wait_s))
        self.started.add(process)

    @rule(process=processes, trouble=troubles, wait_s=waits)
    def troubled_cycle(self, process: str, trouble: str, wait_s: float) -> None:
        self.steps.append(Cycle(process, 1, trouble, wait_s=wait_s))
        self.started.add(process)

    @rule(step=st.sampled_from((GatedCycle(), GatedCycle(midway=True), DamagedCycle())))
    def hindered_cycle(self, step: Step) -> None:
        self.steps.append(step)

    @rule(count=st.integers(1, 3), ours=st.booleans(), wait_s=waits)
    def strangers(self, count: int, ours: bool, wait_s: float) -> None:
        self.steps.append(Strangers(count, ours, wait_s=wait_s))

    @precondition(lambda self: self.started)
    @rule(wait_s=waits)
    def restart(self, wait_s: float) -> None:
        self.started.remove(process := min(self.started))
        self.steps.append(Restart(process, wait_s=wait_s))


@simkit.scenario(
    runs=88,
    faults=ALL,
    every_pair=True,
    subject=SubmitterSubject,
    needs=("virtual-time", "kill", "fake"),
    steps=Operations,
)
async def test_operations(sim: simkit.Sim, steps: list[Step]) -> None:
    # A list may have no cycle in it, and then no fault would have a call to strike.
    await play(sim, itertools.chain(steps, [Cycle()]))


def race(strangers: int, own_lists: bool, rival: str, wait_s: float) -> list[Step]:
    rivals = (Cycle(new=1, own_list=own_lists), Cycle(rival, 1, own_list=own_lists, wait_s=wait_s))
    return [Strangers(strangers), Together(rivals)]


# Few enough that Hypothesis tries them all, and so no hazard is left to chance.
HAZARDS: list[list[Step]] = [
    [Propose(QueueDriver.candidate_kinds), Cycle()],
    [Cycle(new=4), Cycle(wait_s=0)],
    [Strangers(3), Cycle(new=1)],
    [Strangers(2), Cycle(new=2)],
    [Strangers(ours=True), Cycle()],
    [Propose(), GatedCycle()],
    [Propose(("plain", "plain")), GatedCycle(midway=True)],
    [Propose(), DamagedCycle()],
    race(2, own_lists=True, rival="b", wait_s=60),
    race(0, own_lists=True, rival="b", wait_s=60),
    race(0, own_lists=False, rival="b", wait_s=60),
    race(0, own_lists=False, rival="a", wait_s=60),
    *([Strangers(3), Cycle(new=1, trouble=trouble)] for trouble in READ_TROUBLES),
    *([Strangers(2), Cycle(new=2, trouble=each), Cycle(wait_s=0)] for each in WRITE_TROUBLES),
    [Cycle(new=1, trouble="lost-reply@tasks.add"), Cycle(wait_s=0)],
    [Cycle(new=1, trouble="late-request@tasks.add"), Cycle(wait_s=0)],
]


@simkit.scenario(
    runs=4 * len(HAZARDS),
    subject=SubmitterSubject,
    needs=("virtual-time", "kill", "fake"),
    steps=st.sampled_from(HAZARDS),
)
async def test_each_hazard_alone(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


races = st.builds(race, st.sampled_from((2, 0)), st.booleans(), st.sampled_from("bba"), staggers)


@simkit.scenario(
    runs=56, faults=ALL, subject=SubmitterSubject, needs=("virtual-time", "kill"), steps=races
)
async def test_rivals_share_the_limit(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


def arrivals(
    env: simpy.Environment, draws: random.Random, mean_gap_s: float, arrive: Callable[[], object]
) -> Generator[simpy.Event, None, None]:
    while (due_s := env.now + draws.expovariate(1 / mean_gap_s)) < 12 * HOUR_S:
        yield env.timeout(due_s - env.now)
        arrive()


@simkit.scenario(runs=16, faults=ALL, subject=SubmitterSubject, needs=("virtual-time", "kill"))
@given(workload=st.integers(0, 2**16), threshold=st.integers(1, 3), cycle_cap=st.integers(1, 3))
async def test_half_a_day_on_two_timers(
    sim: simkit.Sim, workload: int, threshold: int, cycle_cap: int
) -> None:
    driver = QueueDriver(sim, threshold=threshold, cycle_cap=cycle_cap)
    draws = random.Random(workload)
    for _ in range(threshold + 1):
        driver.propose()
    kinds = QueueDriver.candidate_kinds
    sim.env.process(
        arrivals(sim.env, draws, 2 * HOUR_S, lambda: driver.propose(draws.choice(kinds)))
    )
    sim.env.process(arrivals(sim.env, draws, 4 * HOUR_S, driver.stranger_adds))

    async def on_timer(process: str, every_s: float) -> None:
        for tick in range(int(12 * HOUR_S / every_s) + 1):
            await asyncio.sleep(max(0, tick * every_s - sim.now))
            await run_cycle(sim, driver, process)

    await asyncio.gather(on_timer("a", 4 * HOUR_S), on_timer("b", 6 * HOUR_S))
    await driver.settle()


# These four wait for nothing but the service, so they also run live, on top of an adapter.
def with_room(sim: simkit.Sim, room: int, candidates: int) -> QueueDriver:
    """A real account may have tasks already, and they may take hours."""
    driver = QueueDriver(sim, threshold=sim.truth(TaskPort).depth() + room)
    for _ in range(candidates):
        driver.propose()
    return driver


async def cycle_again(sim: simkit.Sim, driver: QueueDriver) -> None:
    """Once every add so far is listed, a cycle must repeat none of them."""
    platform = sim.truth(TaskPort).capabilities
    await asyncio.sleep(platform.late_apply_s + platform.visibility_delay_s + 1)
    await driver.cycle()
    driver.depth()


async def troubled(sim: simkit.Sim, at_add: str, at_listing: str) -> None:
    """No fault may come near a real add: there it strikes the listing, and the gate closes."""
    driver = with_room(sim, room=2, candidates=1)
    if driver.adds_are_real:
        sim.inject(at_listing, at="tasks.list", optional=True)
        driver.at_next_listing(lambda: driver.set_gate(is_open=False))
    else:
        sim.inject(at_add, at="tasks.add", optional=True)
    await driver.cycle()
    await cycle_again(sim, driver)


@simkit.scenario(runs=4, subject=SubmitterSubject)
async def test_concurrency(sim: simkit.Sim) -> None:
    """Two processes have three candidates and room for two, and add each at most once."""
    driver = with_room(sim, room=2, candidates=3)
    added = await asyncio.gather(driver.cycle("a"), driver.cycle("b"))
    sim.sometimes("a task is added", any(added))


@simkit.scenario(runs=2, subject=SubmitterSubject)
async def test_lost_reply(sim: simkit.Sim) -> None:
    """A call's outcome is unknown, and no task is added twice or blindly."""
    await troubled(sim, "lost-reply", "error")


@simkit.scenario(runs=2, subject=SubmitterSubject)
async def test_cancellation(sim: simkit.Sim) -> None:
    """A cycle is cancelled during a call, and no task is added twice or blindly."""
    await troubled(sim, "cancel", "cancel")


@simkit.scenario(runs=2, subject=SubmitterSubject)
async def test_restart(sim: simkit.Sim) -> None:
    """A restarted process does not add again what it added before."""
    driver = with_room(sim, room=2, candidates=1)
    sim.sometimes("a task is added", await driver.cycle())
    driver.restart()
    await cycle_again(sim, driver)
