"""lock-safety: callers that race, in one process and in several, make one endpoint per name."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st
from resource_steps import (
    FIELDS,
    NAMES,
    Deploy,
    HoldLock,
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


@simkit.scenario(
    runs=80,
    faults=ALL,
    subject=ManagerSubject,
    steps=st.lists(crowds(st.just("a")) | crowds(processes), min_size=1, max_size=2),
)
async def test_callers_share_one_deploy(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


@simkit.scenario(
    runs=80,
    faults="pause@disk",
    subject=ManagerSubject,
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
    subject=ManagerSubject,
    steps=st.lists(races(rivals, most=3) | st.builds(Deploy), min_size=1, max_size=3),
)
async def test_rivals_take_turns(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


@simkit.scenario(runs=16, subject=ManagerSubject)
@given(neighbour=processes)
async def test_slow_name_holds_up_no_other(sim: simkit.Sim, neighbour: str) -> None:
    driver = ResourceDriver(sim, NAMES)
    # Under the 30 s at which clients commonly give up, so that the first deploy really waits.
    sim.inject("late-reply", at="endpoints.create", seconds=25)
    slow = asyncio.create_task(driver.deploy("alpha"))
    while not slow.done() and not driver.live("alpha"):
        await asyncio.sleep(0.5)
    sim.sometimes("a deploy begins while another is stalled", not slow.done())
    await driver.deploy("bravo", neighbour)
    await slow
    await driver.audit()
    await driver.settle()
