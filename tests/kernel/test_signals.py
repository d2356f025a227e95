import asyncio
import atexit
import contextlib
import os
import signal
import sys
import threading
import time
import weakref
from pathlib import Path

import pytest

import simkit
from simkit.ports import MachinePort, MachineSpec
from tests.outcomes import fails, passes

SPEC = MachineSpec("worker", "gpu-h100x1-80gb", "ubuntu")


def log(text):
    with open("log", "a") as file:
        file.write(f"{text} ")


def tidy_sleeper(*handlers):
    for number, handler in handlers:
        signal.signal(number, handler)
    atexit.register(log, "atexit")
    try:
        time.sleep(100)
    finally:
        log("finally")


@pytest.mark.parametrize(
    ("number", "handler", "returncode", "logged"),
    [
        (signal.SIGTERM, None, -15, ""),
        (signal.SIGHUP, None, -1, ""),
        (signal.SIGINT, None, -2, "finally atexit "),
        (signal.SIGTERM, signal.SIG_IGN, 0, "finally atexit "),
        (signal.SIGTERM, lambda *_: sys.exit(), 0, "finally atexit "),
        (signal.SIGTERM, lambda *_: sys.exit(143), 143, "finally atexit "),
        (signal.SIGTERM, lambda *_: os._exit(0), 0, ""),
    ],
)
def test_how_a_signal_ends_a_process(number, handler, returncode, logged):
    async def scenario(sim):
        Path("log").touch()
        process = sim.spawn(tidy_sleeper, *([(number, handler)] if handler else []))
        await asyncio.sleep(1)
        process.terminate() if number == signal.SIGTERM else process.send_signal(number)
        with pytest.raises(simkit.ProcessKilled) if returncode else contextlib.nullcontext():
            await process
        assert (process.returncode, Path("log").read_text()) == (returncode, logged)
        assert (sim.now > 99) == (handler is signal.SIG_IGN)

    passes(scenario, runs=4)


def test_an_async_main_is_cancelled_by_sigint_and_may_exit_from_a_handler():
    async def main():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, sys.exit, 0)
        signal.signal(signal.SIGHUP, lambda *_: sys.exit(0))
        try:
            await asyncio.sleep(10)
            time.sleep(100)
        finally:
            log(await asyncio.sleep(1, "tidied"))

    async def scenario(sim):
        first, second, third = (sim.spawn(main) for _ in range(3))
        await asyncio.sleep(1)
        first.send_signal(signal.SIGINT)
        second.terminate()
        await asyncio.sleep(20)
        third.send_signal(signal.SIGHUP)
        await asyncio.sleep(2)
        assert [it.returncode for it in (first, second, third)] == [-2, 0, 0]
        assert Path("log").read_text() == "tidied " * 3

    passes(scenario, runs=10)


def test_a_stopped_process_waits_for_sigcont():
    async def scenario(sim):
        process = sim.spawn(time.sleep, 5)
        await asyncio.sleep(1)
        process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(50)
        assert process.alive
        process.send_signal(signal.SIGCONT)
        await process
        assert sim.now == 51

    passes(scenario, runs=4)


def test_the_order_of_an_exit():
    def outlive_main():
        threading.main_thread().join()
        time.sleep(5)
        log("thread")

    def main():
        threading.Thread(target=outlive_main).start()
        threading.Thread(target=time.sleep, args=(1000,), daemon=True).start()
        weakref.finalize(main, log, "finalizer")
        atexit.register(log, "first")
        atexit.register(lambda: 1 / 0)
        atexit.register(log, text="second")
        atexit.unregister(atexit.register(lambda: log("withdrawn")))
        raise LookupError

    async def scenario(sim):
        with pytest.raises(LookupError):
            await sim.spawn(main)
        assert Path("log").read_text() == "thread second first finalizer " and sim.now < 6

    passes(scenario, runs=4)


def test_a_failed_check_at_exit_is_a_finding():
    def check():
        assert not "checked"

    async def scenario(sim):
        await sim.spawn(atexit.register, check)

    assert "an exit function" in fails(scenario).message


def batch_job(cloud, bug):
    """Rents a machine for each of two jobs. Told to stop, it gives back what it has."""
    stop = threading.Event()
    if bug != "no handler":
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143) if bug == "exits" else stop.set())
    while not stop.is_set() and time.monotonic() < 100_100:
        machine = cloud.create(SPEC)
        try:
            time.sleep(60) if bug == "slow" else stop.wait(60)
        finally:
            cloud.destroy(machine.id)


def rents_and_returns(bug, **options):
    async def scenario(sim):
        with contextlib.suppress(simkit.ProcessKilled):
            await sim.spawn(batch_job, sim.blocking_port(MachinePort), bug, **options)
        await asyncio.sleep(5)
        assert not sim.inventory()

    return scenario


@pytest.mark.parametrize("bug", ["no handler", "exits", "slow"])
def test_the_fault_finds_a_machine_left_by_a_shutdown(bug):
    passes(rents_and_returns(bug), runs=3)
    failure = fails(rents_and_returns(bug), faults=["sigterm"])
    assert "sigterm@machines." in failure.id


@pytest.mark.parametrize("restart", [False, True])
def test_a_correct_shutdown_survives_the_fault(restart):
    outcome = passes(rents_and_returns(None, restart=restart), runs=60, faults=["sigterm"])
    assert outcome.faults_fired["sigterm"] > 20


def test_the_grace_period_is_the_models():
    passes(rents_and_returns("slow"), faults=["sigterm"], model={"bounds": {"grace_s": 90}})


def test_a_process_that_the_fault_stops_is_restarted_even_after_a_clean_exit():
    async def scenario(sim):
        sim.inject("sigterm", at="machines.create")
        process = sim.spawn(batch_job, sim.blocking_port(MachinePort), None, restart=True)
        await process
        assert process.restarts == 1 and sim.now > 100

    passes(scenario, runs=3)


@pytest.mark.parametrize("handles", [False, True])
def test_beside_kill_the_fault_strikes_only_where_it_differs(handles):
    def main(cloud):
        if handles:
            signal.signal(signal.SIGTERM, print)
        cloud.create(SPEC)

    async def scenario(sim):
        with contextlib.suppress(Exception):
            await sim.spawn(main, sim.blocking_port(MachinePort))

    assert ("sigterm" in passes(scenario, runs=80, faults="all").faults_fired) == handles
