"""`sim.prepare_disk`."""

import asyncio
import contextlib
import os
import sqlite3
import time
import uuid

import pytest

import simkit
from simkit.ports import MachinePort, MachineSpec
from tests.outcomes import complaint, fails, passes


def migrate():
    database = sqlite3.connect("state.db")
    database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE ids (id PRIMARY KEY)")
    add_row(database)
    time.sleep(3600)


def add_row(database=None):
    with database or sqlite3.connect("state.db") as database:
        database.execute("INSERT INTO ids VALUES (?)", [uuid.uuid4().hex])
        return database.execute("SELECT count(*) FROM ids").fetchone()[0]


async def install(sim):
    sim.spawn(migrate, daemon=True)
    await asyncio.sleep(10)
    os.makedirs("keys/old")
    (sim.dir / "keys/id").write_text("secret")
    os.chmod("keys/id", 0o400)
    os.symlink("keys/id", "link")
    os.link("keys/id", "twin")
    await asyncio.sleep(5)


def test_each_run_starts_from_what_the_set_up_left():
    async def counted(sim):
        vars(uuid).setdefault("set_ups", []).append(1)  # A library's state outlasts a run.
        await install(sim)

    async def scenario(sim):
        await sim.prepare_disk(counted)
        assert sim.now == 15 and uuid.set_ups == [1]
        assert (sim.dir / "link").read_text() == "secret" and os.path.islink("link")
        assert os.path.samefile("twin", "keys/id") and os.path.isdir("keys/old")
        assert os.stat("keys/id").st_mode & 0o777 == 0o400
        assert time.time() - os.path.getmtime("keys/id") == pytest.approx(5)
        assert await sim.spawn(add_row) == 2
        os.remove("link")

    passes(scenario, runs=210)


def test_a_failure_after_it_shrinks_and_replays():
    async def scenario(sim):
        await sim.prepare_disk(install)
        with contextlib.suppress(simkit.ProcessKilled):
            await sim.spawn(add_row)
        assert add_row() == 3

    assert fails(scenario, faults=["kill"]).id.startswith("assertion:kill@disk.")


def test_a_hang_after_it_is_told(monkeypatch):
    monkeypatch.setenv("SIMKIT_WATCHDOG_S", "1")

    async def scenario(sim):
        await sim.prepare_disk(install)
        while sim.dir:
            pass

    failure = simkit.explore(scenario, runs=1).failure
    assert failure.invariant == "hang"
    assert any("install() left" in str(event) for event in failure.events)


async def fail(sim):
    raise ValueError("no such table")


async def rent(sim):
    await sim.port(MachinePort).create(MachineSpec("w", "gpu-h100x1-80gb", "ubuntu"))


async def nest(sim):
    await sim.prepare_disk(install)


@pytest.mark.parametrize(
    ("set_up", "cause"),
    [
        (fail, "fail() failed, with no faults: the scenario raised ValueError: no such table"),
        (rent, "only files can be kept"),
        (nest, "cannot itself call"),
        (migrate, "takes an async function"),
    ],
)
def test_a_wrong_set_up_is_refused(set_up, cause):
    async def scenario(sim):
        await sim.prepare_disk(set_up)

    told = complaint(scenario)
    assert told.startswith("refused") and cause in told


def test_a_wrong_call_is_refused():
    async def late(sim):
        await asyncio.sleep(1)
        await sim.prepare_disk(install)

    async def inside(sim):
        async def set_up(sim):
            pass

        await sim.prepare_disk(set_up)

    assert "must be the first thing" in complaint(late)
    assert "define it outside the scenario" in complaint(inside)
