"""What a finding says: its harm, the resource to blame, and what a listing left out."""

import asyncio
import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

import simkit
from simkit.invariants import OneLivePerName
from simkit.invariants.inventory import BillingAudit, NoBillingLeak, Surplus
from simkit.ports import MachinePort, MachineSpec, PortError, read_all
from simkit.report.causes import cost_of

SPEC = MachineSpec("worker", "gpu-h100x1-80gb", "ubuntu")


async def stateless(cloud, removes_extras):
    while True:
        machines = await read_all(cloud.list)
        if not machines:
            await cloud.create(SPEC)
        for machine in machines[1:] if removes_extras else ():
            await cloud.destroy(machine.id)
        await asyncio.sleep(600)


def restarting(removes_extras):
    async def scenario(sim):
        sim.check(OneLivePerName(sim.inventory))
        sim.spawn(stateless, sim.port(MachinePort), removes_extras, daemon=True, restart=True)
        await asyncio.sleep(2000)

    return scenario


def test_an_overshoot_costs_what_is_billed_until_the_program_repairs_it():
    finding = simkit.explore(restarting(True), faults="kill-after@create").failure
    assert finding.harm == "overshoot" and not finding.left_behind
    assert finding.repaired_after_s == pytest.approx(600, abs=1)
    assert finding.usd_until_repaired == pytest.approx(finding.usd_per_hour / 6, rel=0.01)
    assert (
        cost_of(finding) == "The overshoot repairs itself after 10 min, and costs $0.57 each time."
    )
    assert simkit.replay(restarting(True), finding.token).failure == finding


def test_what_nothing_removes_is_a_leak():
    finding = simkit.explore(restarting(False), faults="kill-after@create").failure
    assert (finding.harm, finding.repaired_after_s) == ("leak", None)
    assert cost_of(finding) == "The leak costs $3.39 an hour ($2,475 a month)."


def test_a_listing_says_what_it_left_out_and_is_the_one_cause_whatever_the_reason():
    causes = set()
    for fault, why in (
        ("kill-after@create", "listings lag by 5 s"),
        ("empty-list", "wrongly empty"),
    ):
        finding = simkit.explore(restarting(False), faults=fault).failure
        (line,) = [it.text for it in finding.events if "leaves out" in it.text]
        assert line.startswith("list machines: [] (leaves out m-1: ") and why in line
        causes.add(finding.cause)
    (cause,) = causes
    assert cause.startswith("stateless() trusts that machines.list shows everything")


def test_a_lagging_listing_that_the_program_ignores_is_not_blamed():
    async def deaf(cloud):
        await read_all(cloud.list)
        await cloud.create(SPEC)

    async def scenario(sim):
        sim.check(OneLivePerName(sim.inventory))
        await sim.spawn(deaf, sim.port(MachinePort), restart=True)

    finding = simkit.explore(scenario, faults="kill-after@create").failure
    assert "machines.create when its outcome is unknown" in finding.cause
    assert not any("leaves out" in it.text for it in finding.events)


async def forgetful(cloud):
    """It keeps its record in SQLite, and drops it if the look after a create fails."""
    database = sqlite3.connect("state.db", isolation_level=None)
    database.execute("CREATE TABLE machines (id)")
    with contextlib.suppress(FileNotFoundError):
        Path("settings.json").read_text()
    with contextlib.suppress(ValueError):
        json.loads("not set")
    while not database.execute("SELECT id FROM machines").fetchall():
        machine = await cloud.create(SPEC)
        database.execute("INSERT INTO machines VALUES (?)", (machine.id,))
        try:
            await cloud.get(machine.id)
        except PortError:
            database.execute("DELETE FROM machines")
    database.close()


@pytest.fixture(scope="module")
def forgotten():
    async def scenario(sim):
        def unwanted(resource, audit):
            return Surplus("one is enough") if resource in sim.inventory()[1:] else None

        sim.check(NoBillingLeak(sim.inventory, unwanted))
        await sim.spawn(forgetful, sim.port(MachinePort))
        await asyncio.sleep(600)
        sim._kernel.record("scenario", "billing", "looks at the bill", BillingAudit())

    return simkit.explore(scenario, faults="error@get").failure


def test_of_two_alike_the_forgotten_one_is_blamed(forgotten):
    assert forgotten.message.startswith("m-1 ") and "m-2" not in forgotten.message
    (line,) = forgotten.left_behind
    assert line.startswith("m-1 (worker), made at 0.050 s by tests/causes/test_stories.py:")


def test_database_chatter_and_expected_errors_are_left_out(forgotten):
    assert any("state.db" in it.text for it in forgotten.history)
    assert not any("state.db" in it.text for it in forgotten.events)
    assert [line.partition(":")[0] for line in forgotten.swallowed] == ["OutcomeUnknown"]


def test_two_assertions_with_no_fault_are_two_causes():
    async def scenario(sim):
        first = asyncio.create_task(sim.port(MachinePort).create(SPEC))
        second = asyncio.create_task(sim.port(MachinePort).create(SPEC))
        assert (await first).id == "m-1"
        assert (await second).id == "m-1"

    failures = simkit.explore(scenario, runs=40, max_failures=None).failures
    assert len(failures) == len({it.cause for it in failures}) == 2


@pytest.mark.parametrize(("waits", "remedy"), [(True, "an earlier run"), (False, "Hold a lock")])
def test_only_processes_that_overlap_get_the_remedy_for_a_race(waits, remedy):
    async def launch(cloud):
        await cloud.create(SPEC)
        await asyncio.sleep(60)

    async def scenario(sim):
        sim.check(OneLivePerName(sim.inventory))
        first = sim.spawn(launch, sim.port(MachinePort))
        await (first if waits else asyncio.sleep(30))
        await sim.spawn(launch, sim.port(MachinePort))

    assert remedy in simkit.explore(scenario, runs=1).failure.remedy


def test_a_full_disk_that_wipes_a_file_gets_the_remedy_for_a_torn_one():
    def save():
        Path("state.json").write_text("[1, 2]")

    async def scenario(sim):
        Path("state.json").write_text("[1]")
        with contextlib.suppress(OSError):
            await sim.spawn(save)
        assert Path("state.json").read_text()

    finding = simkit.explore(scenario, runs=10, faults="disk-full@disk.write").failure
    assert finding.remedy.startswith("Write a temporary file")
