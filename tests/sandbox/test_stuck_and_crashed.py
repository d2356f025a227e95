"""A search ends with a report, whatever the code under test does to its interpreter."""

import asyncio
import ctypes
import json
import multiprocessing
import re
import signal
import sys

import pytest

import simkit
from simkit.errors import InputError
from simkit.kernel.children.forking import Copier
from simkit.kernel.modules import PrivateModules
from simkit.kernel.snapshot import Snapshot
from tests.cli.running import HEADER, scenarios_of
from tests.outcomes import fails, passes

LIBC = ctypes.CDLL(None)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv("SIMKIT_WATCHDOG_S", "0.5")


def spin():
    while True:
        pass


def spin_in_c():
    re.match(r"(a+)+$", "a" * 99 + "b")


def block():
    LIBC.sleep(1000)


def segfault():
    ctypes.string_at(8)


def abort():
    LIBC.abort()


def exit_in_c():
    LIBC._exit(0)


@pytest.mark.parametrize(
    ("main", "invariant", "did"),
    [
        (spin, "hang", "of CPU time with no pause"),
        (spin_in_c, "hang", "of CPU time with no pause"),
        (block, "hang", "was blocked"),
        (segfault, "crash", "crashed with SIGSEGV"),
        (abort, "crash", "crashed with SIGABRT"),
        (exit_in_c, "crash", "ended the interpreter with status 0"),
    ],
)
def test_it_is_a_finding_with_a_story_and_a_token(impatient, main, invariant, did):
    async def scenario(sim):
        sim.note("before it")
        await sim.spawn(main, name="worker")

    outcome = simkit.explore(scenario)
    failure = outcome.failure
    assert failure.invariant == invariant
    assert did in failure.message and "worker" in failure.message
    assert main is exit_in_c or "test_stuck_and_crashed.py:" in failure.message
    assert any("before it" in str(event) for event in failure.events)
    assert simkit.replay(scenario, failure.token).failure.id == failure.id


def test_a_crash_on_a_later_run_keeps_its_schedule():
    async def scenario(sim):
        order = []
        await asyncio.gather(*(sim.spawn(order.append, number) for number in range(3)))
        if order == [2, 1, 0]:
            segfault()

    outcome = simkit.explore(scenario)
    assert outcome.runs > 1
    assert simkit.replay(scenario, outcome.failure.token).failure.invariant == "crash"


def test_a_slow_import_is_no_hang(impatient, tmp_path, monkeypatch):
    (tmp_path / "slow_to_load.py").write_text("import ctypes; ctypes.CDLL(None).usleep(1_200_000)")
    monkeypatch.syspath_prepend(tmp_path)

    async def scenario(sim):
        await sim.spawn(__import__, "slow_to_load")

    passes(scenario, runs=1)


def slow_down(monkeypatch, owner, method, is_wanted):
    usual = getattr(owner, method)

    def slowly(*arguments, **options):
        if is_wanted(*arguments):
            LIBC.usleep(1_000_000)
        return usual(*arguments, **options)

    monkeypatch.setattr(owner, method, slowly)


def test_simkits_own_work_for_an_import_is_no_hang(impatient, tmp_path, monkeypatch):
    (tmp_path / "slow_to_adopt.py").write_text("def main(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    slow_down(monkeypatch, PrivateModules, "adopt", lambda *arguments: True)

    async def scenario(sim):
        await sim.spawn("slow_to_adopt:main")

    passes(scenario, runs=1)


def test_saving_the_state_of_a_large_package_is_no_hang(impatient, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "price_list.py").write_text("OFFERS = ['many']\ndef main(): pass")
    monkeypatch.syspath_prepend(folder)

    def is_the_price_list(snapshot, value):
        return type(value) is list and value == ["many"]

    slow_down(monkeypatch, Snapshot, "_is_foreign", is_the_price_list)

    async def scenario(sim):
        await sim.spawn(__import__("price_list").main)

    passes(scenario, runs=1)


def test_copying_a_large_program_for_a_fork_is_no_hang(impatient, monkeypatch):
    table = ["many rows"]
    slow_down(monkeypatch, Copier, "_new", lambda copier, value: value is table)

    def main():
        child = multiprocessing.get_context("fork").Process(target=len, args=[table])
        child.start()
        child.join()

    async def scenario(sim):
        await sim.spawn(main)

    passes(scenario, runs=1)


def test_a_library_of_many_modules_is_no_hang(tmp_path, monkeypatch):
    """In all it takes longer than one import may."""
    monkeypatch.setenv("SIMKIT_WATCHDOG_S", "0.25")
    (folder := tmp_path / "site-packages").mkdir()
    for number in range(10):
        pause = "import ctypes; ctypes.CDLL(None).usleep(200_000)"
        (folder / f"part_{number}.py").write_text(pause)
    (folder / "whole.py").write_text("\n".join(f"import part_{it}" for it in range(10)))
    monkeypatch.syspath_prepend(folder)

    async def scenario(sim):
        await sim.spawn(__import__, "whole")

    passes(scenario, runs=1)


def test_an_alarm_stays_inside_the_run():
    async def cancelled(sim):
        signal.alarm(5)
        await asyncio.sleep(2)
        assert signal.alarm(0) == 3
        await asyncio.sleep(10)

    async def due(sim):
        signal.alarm(1)
        await asyncio.sleep(2)

    passes(cancelled, runs=2)
    with pytest.raises(InputError, match="the scenario gets SIGALRM and has no handler"):
        simkit.explore(due)


def test_a_search_leaves_its_caller_as_it_was():
    async def scenario(sim):
        sys.setrecursionlimit(123)
        raise KeyError

    before = sys.getrecursionlimit()
    fails(scenario, "unhandled-exception")
    assert sys.getrecursionlimit() == before


def check(cli, folder, text, *options):
    (folder / "test_mine.py").write_text(HEADER + "import ctypes\n" + text)
    return cli("check", "test_mine.py", "--jobs=1", "--out=out", *options)


def test_check_goes_on_after_a_crash(cli, tmp_path):
    text = """
@simkit.scenario(runs=500)
async def test_crashes(sim):
    ctypes.string_at(8)

@simkit.scenario(runs=2)
async def test_fine(sim):
    await sim.spawn(int)
"""
    crashes, fine = scenarios_of(check(cli, tmp_path, text, "--json"))
    assert ([it["invariant"] for it in crashes["failures"]], fine["verdict"]) == (["crash"], "pass")
    replayed = cli("replay", crashes["failures"][0]["token"])
    assert replayed.returncode == 1 and "SIGSEGV (test_mine.py:7" in replayed.stdout


@pytest.mark.parametrize(
    ("line", "did"), [("while True: pass", "CPU time"), ("ctypes.string_at(8)", "SIGSEGV")]
)
def test_an_import_that_never_returns_is_bad_input(cli, tmp_path, line, did):
    result = check(cli, tmp_path, line, "--watchdog=0.2s")
    assert result.returncode == 2
    assert did in result.stderr and "test_mine.py:4" in result.stderr


def test_the_time_limit_ends_a_run_that_would_not_end(cli, tmp_path):
    text = """
@simkit.scenario
async def test_stuck(sim):
    ctypes.CDLL(None).sleep(10**6)
"""
    result = check(cli, tmp_path, text, "--time=1s", "--watchdog=100h")
    assert result.returncode == 3
    assert "test_mine.py:7" in result.stdout


def test_the_time_limit_ends_shrinking_and_keeps_the_finding(cli, tmp_path):
    text = """
from hypothesis import strategies as st

@simkit.scenario(steps=st.lists(st.integers(), min_size=3))
async def test_stuck_once_shrunk(sim, steps):
    if len(steps) < 3:
        ctypes.CDLL(None).sleep(10**6)
    assert sim.now < 0
"""
    result = check(cli, tmp_path, text, "--time=3s", "--watchdog=100h")
    assert result.returncode == 1
    (scenario,) = json.loads((tmp_path / "out/report.json").read_text())["scenarios"]
    assert cli("replay", scenario["failures"][0]["token"]).returncode == 1
