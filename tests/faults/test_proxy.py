import asyncio
import time

import pytest

import simkit
from simkit import ports
from simkit.ports import EndpointConfig, EndpointPort
from tests.outcomes import passes

API = EndpointConfig("api", "image:1", workers_min=1)


def live(sim):
    return len(sim.truth(EndpointPort).live())


@pytest.mark.parametrize("blocking", [False, True])
@pytest.mark.parametrize(
    ("fault", "error", "at_once", "in_the_end"),
    [
        ("error", ports.OutcomeUnknown, 0, 0),
        ("refused", ports.Unavailable, 0, 0),
        ("outage", ports.Unavailable, 0, 0),
        ("rate-limit", ports.RateLimited, 0, 0),
        ("no-capacity", ports.NoCapacity, 0, 0),
        ("lost-reply", ports.OutcomeUnknown, 1, 1),
        ("late-request", ports.OutcomeUnknown, 0, 1),
    ],
)
def test_what_the_caller_sees_and_what_is_so(blocking, fault, error, at_once, in_the_end):
    async def scenario(sim):
        sim.inject(fault, at="endpoints.create")
        with pytest.raises(error):
            if blocking:
                sim.blocking_port(EndpointPort).create(API)
            else:
                await sim.port(EndpointPort).create(API)
        assert live(sim) == at_once
        await asyncio.sleep(sim.model.bounds.late_apply_s - sim.now)
        assert live(sim) == in_the_end

    assert passes(scenario).faults_fired == {fault: 30}


def test_spells_last_their_time_and_end_with_the_calm():
    async def scenario(sim):
        cloud = sim.port(EndpointPort)
        sim.inject("rate-limit", at="endpoints.list", seconds=10)
        with pytest.raises(ports.RateLimited):
            await cloud.list()
        with pytest.raises(ports.RateLimited) as limited:
            await cloud.create(API)
        await asyncio.sleep(limited.value.retry_after_s)
        sim.inject("no-capacity", at="endpoints.create")
        for _ in range(2):
            with pytest.raises(ports.NoCapacity):
                await cloud.create(API)
            await cloud.list()
        sim.calm()
        await cloud.create(API)

    passes(scenario)


@pytest.mark.parametrize(
    ("fault", "first_page"),
    [
        ("empty-list", []),
        ("reordered-list", ["ep-2", "ep-1"]),
        ("shifted-page", ["ep-1"]),
        ("stale-read", []),
        ("late-reply", ["ep-1", "ep-2"]),
    ],
)
def test_wrong_listings(fault, first_page):
    async def scenario(sim):
        cloud = sim.port(EndpointPort)
        await asyncio.gather(*(cloud.create(API) for _ in range(3)))
        await asyncio.sleep(3)
        sim.inject(fault, at="endpoints.list")
        assert [endpoint.id for endpoint in (await cloud.list()).items] == first_page
        assert (sim.now > 45) == (fault == "late-reply")
        await asyncio.sleep(11)
        assert len(await ports.read_all(cloud.list)) == 3

    passes(scenario)


@pytest.mark.parametrize(("fault", "made"), [("kill", 0), ("kill-after", 1), ("cancel", 1)])
def test_a_caller_can_end_on_either_side_of_the_effect(fault, made):
    async def scenario(sim):
        sim.inject(fault, at="endpoints.create")
        with pytest.raises(simkit.ProcessKilled):
            await sim.spawn(sim.port(EndpointPort).create, API)
        await asyncio.sleep(5)
        assert live(sim) == made

    passes(scenario)


def test_a_pause_stops_every_task_of_the_process():
    async def main(cloud, began_s):
        ticker = asyncio.create_task(asyncio.sleep(1))
        ticker.add_done_callback(lambda _: began_s.append(time.monotonic()))
        await cloud.list()

    async def scenario(sim):
        times = [time.monotonic()]
        sim.inject("pause", at="endpoints.list", seconds=20)
        await sim.spawn(main, sim.port(EndpointPort), times)
        assert times[1] - times[0] >= 20

    passes(scenario)


def test_a_clock_step_moves_one_wall_clock_and_no_monotonic_one():
    def skew():
        return time.time() - time.monotonic()

    async def scenario(sim):
        sim.inject("clock-step", at="endpoints.list", seconds=-60)
        stepped = await sim.spawn(lambda: (sim.blocking_port(EndpointPort).list(), skew())[1])
        assert stepped - skew() == pytest.approx(-60, abs=1e-3)

    passes(scenario)


@pytest.mark.parametrize("fault", ["server-change", "server-delete", "preemption"])
def test_changes_behind_the_controllers_back(fault):
    async def scenario(sim):
        await sim.port(EndpointPort).create(API)
        await asyncio.sleep(10)
        before = sim.truth(EndpointPort).live()
        sim.inject(fault)
        assert sim.truth(EndpointPort).live() != before

    passes(scenario)


def test_faults_are_opt_in_and_can_be_confined():
    async def scenario(sim):
        cloud = sim.port(EndpointPort)
        await cloud.list()
        await asyncio.gather(cloud.create(API), return_exceptions=True)

    assert passes(scenario).faults_fired == {}
    assert set(passes(scenario, faults="error@create").faults_fired) == {"error"}
    with pytest.raises(simkit.InputError, match="Did you mean 'lost-reply'"):
        simkit.explore(scenario, faults=["lost-repy"])
