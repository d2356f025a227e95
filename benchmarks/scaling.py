"""How a search scales: with workers, with its length, and with the size of one run."""

import argparse
import asyncio
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import simkit
from simkit.core import RunnerPool
from simkit.invariants import OneLivePerName
from simkit.ports import EndpointConfig, EndpointPort, PortError
from simkit.subjects import RunnerControllerSubject, RunnerDriver

ROUNDS = 3
Sized = Callable[[simkit.Sim, int], Awaitable[None]]


def workers() -> None:
    def wall_s(jobs: int) -> float:
        with tempfile.TemporaryDirectory() as out:
            scenario = f"{__file__}::test_small_deploy"
            options = ["--runs", "12000", "--jobs", str(jobs), "--out", out]
            began_s = time.monotonic()
            command = [sys.executable, "-m", "simkit", "check", scenario, *options]
            subprocess.run(command, check=True, capture_output=True)
            return time.monotonic() - began_s

    rounds = [(wall_s(1), wall_s(2)) for _ in range(ROUNDS)]
    one, two = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"Two workers against one, on one scenario: {one / two:.2f} x ({one:.1f} s, {two:.1f} s)")


@simkit.scenario(faults=["lost-reply", "error", "kill"])
async def test_small_deploy(sim: simkit.Sim) -> None:
    """Two processes, a thread, a file and a port: a little of everything that could leak."""

    async def deploy(name: str) -> None:
        try:
            endpoint = await sim.port(EndpointPort).create(EndpointConfig(name, "image"))
        except PortError:
            return
        await asyncio.to_thread(Path(name).write_text, endpoint.id)

    for name in ("a", "b"):
        sim.spawn(deploy, name)


def _after(runs: int) -> tuple[int, int, int]:
    """The peak memory, and how many threads and descriptors the search left."""
    before = threading.active_count(), len(os.listdir("/dev/fd"))
    assert simkit.explore(test_small_deploy, runs=runs).verdict == "pass"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    time.sleep(0.1)
    return peak, len(sys._current_frames()) - before[0], len(os.listdir("/dev/fd")) - before[1]


def memory() -> None:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, context, max_tasks_per_child=1) as pool:
        (short, _, _), (long, threads, descriptors) = pool.map(_after, (10_000, 100_000))
    left = f"{threads} threads and {descriptors} descriptors left"
    print(f"Peak memory after 100,000 runs against 10,000: {long / short:.3f} x; {left}")


async def resources(sim: simkit.Sim, size: int) -> None:
    cloud = sim.port(EndpointPort)
    sim.check(OneLivePerName(sim.truth(EndpointPort)))
    configs = (EndpointConfig(f"e{number}", "image") for number in range(size))
    made = await asyncio.gather(*map(cloud.create, configs))
    await asyncio.sleep(60)
    await asyncio.gather(*(cloud.delete(endpoint.id) for endpoint in made))


async def runners(sim: simkit.Sim, size: int) -> None:
    driver = RunnerDriver(sim)
    pool = RunnerPool(
        "main", org="bench", warm=size // 2, max=size, namespace="bench", image="runner"
    )
    await driver.apply(pool)
    await driver.start()
    for _ in range(size):
        driver.submit(pool.key, 300)
    await driver.settle()


async def events(sim: simkit.Sim, size: int) -> None:
    async def poll() -> None:
        for _ in range(size):
            await sim.port(EndpointPort).list()
            await asyncio.sleep(1)

    await asyncio.gather(sim.spawn(poll), sim.spawn(poll))


def sizes() -> None:
    model = {
        "endpoints": {"workers_quota": 10**6},
        "pods": {"gpus": 10**6, "gpu_quota": 10**6, "page_size": 500},
    }

    def cpu_s(scenario: Sized, size: int) -> float:
        spent = []

        async def timed(sim: simkit.Sim) -> None:
            began_s = time.process_time()
            await scenario(sim, size)
            spent.append(time.process_time() - began_s)

        outcome = simkit.explore(timed, runs=ROUNDS, model=model, subject=RunnerControllerSubject)
        assert outcome.verdict == "pass", outcome
        return statistics.median(spent)

    for scenario, size in ((resources, 200), (runners, 20), (events, 500)):
        small, large = cpu_s(scenario, size), cpu_s(scenario, 10 * size)
        what = f"{10 * size:,} {scenario.__name__} against {size:,}"
        print(f"One run with {what}: {large / small:.1f} x")


def main() -> None:
    parts = {part.__name__: part for part in (sizes, memory, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
