"""A controller that is correct within each bound breaks its rule just past it."""

import asyncio
import fcntl
import time
from pathlib import Path

import pytest

from simkit.core import FileStore, ResourceManager
from simkit.invariants import OneLivePerName
from simkit.ports import EndpointConfig, EndpointPort
from tests.outcomes import fails, passes

API = EndpointConfig("api", "image:1")


def within_and_past(scenario_for, within, past):
    passes(scenario_for(within))
    fails(scenario_for(past), "one-live-per-name")


def manager_for(sim):
    sim.check(OneLivePerName(sim.truth(EndpointPort)))
    return ResourceManager(sim.port(EndpointPort), FileStore("state.json"))


def test_a_request_applied_too_late():
    def scenario_for(seconds):
        async def scenario(sim):
            sim.inject("late-request", at="endpoints.create", seconds=seconds)
            await manager_for(sim).get_or_deploy(API)
            await asyncio.sleep(seconds)

        return scenario

    within_and_past(scenario_for, 30, 60)


def test_a_resource_that_stays_invisible_too_long():
    def scenario_for(seconds):
        async def scenario(sim):
            manager = manager_for(sim)
            await manager.get_or_deploy(API)
            sim.inject("stale-read", at="endpoints.get", seconds=seconds)
            await manager.get_or_deploy(API)

        return scenario

    within_and_past(scenario_for, 10, 30)


def test_too_many_wrong_listings():
    def scenario_for(count):
        async def scenario(sim):
            cloud, manager = sim.port(EndpointPort), manager_for(sim)
            await cloud.create(API)
            await asyncio.sleep(10)
            deploy = asyncio.create_task(manager.get_or_deploy(API))
            for sent in range(count):
                sim.inject("empty-list", at="endpoints.list")
                while not deploy.done() and sum(e.kind == "send" for e in sim.history) < sent + 2:
                    await asyncio.sleep(0.005)
            await deploy

        return scenario

    within_and_past(scenario_for, 2, 3)


def deploy_under_a_lease(cloud):
    """The manager's lock needs no clock, so these two bounds are shown on a 100 s lease."""
    while True:
        cloud.list()
        with open("lease", "a+") as lease:
            fcntl.flock(lease, fcntl.LOCK_EX)
            lease.seek(0)
            if Path("done").exists():
                return
            if time.time() > float(lease.read() or 0):
                lease.truncate(0)
                lease.write(str(time.time() + 100))
                break
        time.sleep(5)
    time.sleep(10)
    cloud.create(API)
    Path("done").touch()


@pytest.mark.parametrize(
    ("fault", "at", "within"),
    [("pause", "endpoints.create", 20), ("clock-step", "endpoints.list", -60)],
)
def test_a_pause_or_a_clock_step_that_outlasts_a_lease(fault, at, within):
    def scenario_for(seconds):
        async def scenario(sim):
            sim.check(OneLivePerName(sim.truth(EndpointPort)))
            sim.inject(fault, at=at, seconds=seconds)
            for _ in range(2):
                sim.spawn(deploy_under_a_lease, sim.blocking_port(EndpointPort))
                await asyncio.sleep(2)

        return scenario

    within_and_past(scenario_for, within, 10 * within)
