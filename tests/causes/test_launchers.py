"""What the findings of `launch-teardown` point at."""

import asyncio

import httpx
from port_launcher import PortLauncher

import simkit
from simkit.engine.suites import scenarios
from simkit.ports import MachinePort, MachineSpec, OutcomeUnknown, read_all

PLAYS = scenarios("launch-teardown")


async def list_machines(cloud):
    return [it for it in await read_all(cloud.list) if it.name == "job"]


async def launch(cloud):
    """It counts only what is up, and forgets a head that is there when it counts workers."""
    up = [it for it in await list_machines(cloud) if it.status == "active"]
    for _ in range(0 if up else 2):
        await cloud.create(MachineSpec("job", "gpu-h100x1-80gb", "image"))
    while sum(it.status == "active" for it in await list_machines(cloud)) < 2:
        await asyncio.sleep(20)


async def terminate(cloud):
    for machine in await list_machines(cloud):
        await cloud.destroy(machine.id)


class Careless(PortLauncher):
    timeout_s = 600

    async def up(self):
        await launch(self.sim.port(MachinePort))

    async def down(self):
        await terminate(self.sim.port(MachinePort))


def found(play, subject=Careless, **options):
    return simkit.explore(
        PLAYS[play], subject=subject, **{"faults": (), "runs": 1} | options
    ).failure


def test_an_endless_wait_names_its_loop_and_two_reasons_for_it_stay_apart():
    stuck = found("test_bad_boot")
    killed, deleted = found("test_interrupted"), found("test_up_again", runs=12)
    assert stuck.cause.startswith("launch() waits for ever for a machine that is stuck or lost")
    assert killed.cause.startswith("launch() waits for ever, with no fault in that command")
    assert killed.cause == deleted.cause and "deadline" in stuck.remedy
    assert stuck.code[0] == killed.code[0] and stuck.code[0].endswith("test_launchers.py:24")


def test_a_listing_is_blamed_on_the_function_that_believed_it_and_shows_no_bystanders():
    class Tidy(Careless):
        async def up(self):
            for _ in range(2):
                await self.create("job")

    finding = found("test_up", Tidy, faults="empty-list", runs=4)
    assert finding.cause.startswith("terminate() trusts that machines.list shows everything")
    listings = [it.text for it in found("test_bad_boot").events if it.text.startswith("list")]
    assert listings[0] == "list machines: [2 others]"
    assert all("colleague" not in it for it in listings) and "m-4 (job" in listings[-1]


def test_a_request_that_lands_late_says_when_it_was_sent():
    async def scenario(sim):
        sim.inject("late-request", at="machines.create")
        try:
            await sim.port(MachinePort).create(MachineSpec("job", "gpu-h100x1-80gb", "image"))
        except OutcomeUnknown:
            await asyncio.sleep(60)
        assert not sim.inventory()

    events = simkit.explore(scenario, runs=1).failure.events
    assert "create machine job: m-1 (job, booting) (sent at 0.000 s)" in [it.text for it in events]


def add_volume(name):
    api = httpx.Client(base_url="https://api.digitalocean.com/v2")
    api.headers["authorization"] = "Bearer dummy"
    order = {"name": name, "size_gigabytes": 100, "region": "nyc2"}
    volume = api.post("/volumes", json=order).json()["volume"]["id"]
    api.get(f"/volumes/{volume}")


def test_a_forgotten_volume_is_shown_where_it_was_made():
    class WithDisk(PortLauncher):
        async def up(self):
            await super().up()
            add_volume("data")

    finding = found("test_up", WithDisk)
    (line,) = finding.left_behind
    assert "(data), made at " in line and "test_launchers.py:" in line and "last named" in line
    assert any(it.text == "POST /v2/volumes: 201" for it in finding.events)
