"""How a search scales: with workers, with its length, and with the size of one run."""

import argparse
import asyncio
import functools
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import simkit
from simkit.core import RunnerPool
from simkit.invariants import OneLivePerName
from simkit.ports import (
    EndpointConfig,
    EndpointPort,
    MachinePort,
    MachineSpec,
    Pod,
    PodPort,
    PodSpec,
    PortError,
    read_all,
)
from simkit.ports.pods import GPU
from simkit.sandbox import child
from simkit.subjects import RunnerControllerSubject, RunnerDriver

ROUNDS = 3
SIZE_ROUNDS = 5
ROOMY = {
    "endpoints": {"workers_quota": 10**6},
    "machines": {"quota": 10**6, "sizes": [{"name": "gpu", "usd_per_hour": 1.0}]},
    "pods": {"gpus": 10**6, "gpu_quota": 10**6},
}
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
    short, _, _ = child.run(lambda: _after(10_000), "the search")
    long, threads, descriptors = child.run(lambda: _after(100_000), "the search")
    left = f"{threads} threads and {descriptors} descriptors left"
    print(f"Peak memory after 100,000 runs against 10,000: {long / short:.3f} x; {left}")


async def endpoints(sim: simkit.Sim, size: int) -> None:
    cloud = sim.port(EndpointPort)
    configs = [EndpointConfig(f"e{number}", "image") for number in range(size)]
    sim.check(OneLivePerName(sim.truth(EndpointPort), [config.name for config in configs]))
    made = await asyncio.gather(*map(cloud.create, configs))
    await asyncio.sleep(60)
    assert len(await read_all(cloud.list)) == size
    await asyncio.gather(*(cloud.delete(endpoint.id) for endpoint in made))


async def machines(sim: simkit.Sim, size: int) -> None:
    cloud = sim.port(MachinePort)
    specs = (MachineSpec(f"m{number}", "gpu", "image") for number in range(size))
    made = await asyncio.gather(*map(cloud.create, specs))
    await asyncio.sleep(600)
    assert len(await read_all(cloud.list)) == size
    await asyncio.gather(*(cloud.destroy(machine.id) for machine in made))


async def pods(sim: simkit.Sim, size: int) -> None:
    cluster, spec = sim.port(PodPort), PodSpec("image", limits={GPU: "1"})
    names = [f"p{number}" for number in range(size)]
    await asyncio.gather(*(cluster.create(Pod("bench", name, spec)) for name in names))
    await asyncio.sleep(60)
    assert len(await read_all(functools.partial(cluster.list, "bench", ""))) == size
    await asyncio.gather(*(cluster.get("bench", name) for name in names))
    await asyncio.gather(*(cluster.delete("bench", name) for name in names))


async def runners(sim: simkit.Sim, size: int) -> None:
    """The real controller under every runner rule. Half of the jobs must wait for a runner."""
    driver = RunnerDriver(sim)
    pool = RunnerPool(
        "main", org="bench", warm=size // 2, max=size, namespace="bench", image="runner"
    )
    await driver.apply(pool)
    await driver.start()
    for _ in range(2 * size):
        driver.submit(pool.key, 300)
    await driver.settle()
    assert driver.was_full and driver.jobs_run == 2 * size


async def events(sim: simkit.Sim, size: int) -> None:
    async def poll() -> None:
        for _ in range(size):
            await sim.port(EndpointPort).list()
            await asyncio.sleep(1)

    await asyncio.gather(sim.spawn(poll), sim.spawn(poll))


def _cpu_s(scenario: Sized, size: int) -> float:
    spent_s = []

    async def timed(sim: simkit.Sim) -> None:
        began_s = time.process_time()
        await scenario(sim, size)
        spent_s.append(time.process_time() - began_s)

    def search() -> float:
        subject = RunnerControllerSubject if scenario is runners else None
        outcome = simkit.explore(timed, runs=1, model=ROOMY, subject=subject)
        assert outcome.verdict == "pass", outcome
        return spent_s[0]

    return child.run(search, "the search")


def sizes() -> None:
    small_sizes = {endpoints: 200, machines: 200, pods: 200, runners: 50, events: 500}
    for scenario, size in small_sizes.items():
        rounds = [(_cpu_s(scenario, size), _cpu_s(scenario, 10 * size)) for _ in range(SIZE_ROUNDS)]
        small_s, large_s = (statistics.median(times) for times in zip(*rounds, strict=True))
        what = f"{10 * size:,} {scenario.__name__} against {size:,}"
        print(f"One run with {what}: {large_s / small_s:.1f} x ({large_s:.2f} s, {small_s:.3f} s)")


def main() -> None:
    parts = {part.__name__: part for part in (sizes, memory, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
