"""lock-safety: callers that race, in one process and in several, make one endpoint per name."""

import asyncio
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st
from resource_steps import (
    FIELDS,
    Aimed,
    Deploy,
    HoldLock,
    Restart,
    Step,
    Together,
    Undeploy,
    names,
    play,
    processes,
    ways,
)

import simkit
from simkit.faults import ALL
from simkit.subjects import ManagerSubject, ResourceDriver

# Together, or a round trip or two apart.
staggers = st.sampled_from((60.0, 60.0, 60.05, 60.3))


def races(callers: st.SearchStrategy[Step], most: int) -> st.SearchStrategy[Step]:
    return st.builds(Together, st.lists(callers, min_size=2, max_size=most).map(tuple))


def crowds(process: st.SearchStrategy[str]) -> st.SearchStrategy[Step]:
    return races(st.builds(Deploy, process=process, wait_s=staggers), most=5)


# Each kind of write, from the holder's process and from another. Random rivals seldom meet so.
LATECOMERS = [
    [Deploy(), Together((HoldLock(), replace(write, process=process, wait_s=60.3)))]
    for write in (Deploy(change="image"), Undeploy(way=0), Undeploy(way=1))
    for process in "ab"
]


@simkit.scenario(
    runs=4 * len(LATECOMERS),
    subject=ManagerSubject,
    needs="virtual-time",
    steps=st.sampled_from(LATECOMERS),
)
async def test_a_held_lock_keeps_writers_out(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


@simkit.scenario(
    runs=80,
    faults=ALL,
    subject=ManagerSubject,
    needs=("virtual-time", "kill"),
    steps=st.lists(crowds(st.just("a")) | crowds(processes), min_size=1, max_size=2),
)
async def test_callers_share_one_deploy(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


@simkit.scenario(
    runs=80,
    faults="pause@disk",
    subject=ManagerSubject,
    needs="virtual-time",
    steps=st.lists(races(st.builds(Deploy, names, processes), most=3), min_size=1, max_size=2),
)
async def test_names_share_one_state(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


rivals = st.one_of(
    st.builds(Deploy, names, processes, wait_s=staggers),
    st.builds(Deploy, process=processes, change=st.sampled_from(FIELDS), wait_s=staggers),
    st.builds(Undeploy, process=processes, way=ways, wait_s=staggers),
    st.builds(HoldLock, process=processes, wait_s=staggers),
)


@simkit.scenario(
    runs=160,
    faults=ALL,
    every_pair=True,
    subject=ManagerSubject,
    needs=("virtual-time", "kill"),
    steps=st.lists(races(rivals, most=3) | st.builds(Deploy), min_size=1, max_size=3),
)
async def test_rivals_take_turns(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


# Six pairs, since one deploy that takes longer than its neighbour could be down to jitter.
PAIRS = [(f"slow{pair}x", f"quick{pair}x") for pair in range(6)]


@simkit.scenario(runs=8, subject=ManagerSubject, needs="virtual-time")
@given(neighbour=processes)
async def test_slow_name_holds_up_no_other(sim: simkit.Sim, neighbour: str) -> None:
    driver = ResourceDriver(sim, [name for pair in PAIRS for name in pair])
    for slow, quick in PAIRS:
        # Under the 30 s at which clients commonly give up, so that the first deploy really waits.
        sim.inject("late-reply", at="endpoints.create", seconds=25, optional=True)
        stalled = asyncio.create_task(driver.deploy(slow))
        while not stalled.done() and not driver.live(slow):
            await asyncio.sleep(0.5)
        sim.sometimes("a deploy begins while another is stalled", not stalled.done())
        await driver.deploy(quick, neighbour)
        await stalled
        # Make room, since a model's quota may be small.
        await driver.undeploy(slow)
        await driver.undeploy(quick, neighbour)


# These four wait for nothing but the service, so they also run live, on top of an adapter.
FIRST, SECOND = Deploy(wait_s=0, retry=True), Deploy(process="b", wait_s=0, retry=True)


@simkit.scenario(runs=4, subject=ManagerSubject)
async def test_concurrency(sim: simkit.Sim) -> None:
    """Three callers in two processes deploy one name at once, and make one endpoint."""
    await play(sim, [Together((FIRST, FIRST, SECOND))])


@simkit.scenario(runs=2, subject=ManagerSubject)
async def test_lost_reply(sim: simkit.Sim) -> None:
    """The reply to a create is lost while a rival waits, and no second endpoint is made."""
    await play(sim, [Aimed("lost-reply@endpoints.create", Together((FIRST, SECOND)))])


@simkit.scenario(runs=2, subject=ManagerSubject)
async def test_cancellation(sim: simkit.Sim) -> None:
    """A caller is cancelled during its create, and its rival takes the endpoint over."""
    await play(sim, [Aimed("cancel@endpoints.create", Together((FIRST, SECOND)))])


@simkit.scenario(runs=2, subject=ManagerSubject)
async def test_restart(sim: simkit.Sim) -> None:
    """After a restart, rivals find the endpoint that was made before it."""
    await play(sim, [FIRST, Restart(wait_s=0), Together((FIRST, SECOND))])
