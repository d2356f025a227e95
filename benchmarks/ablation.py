"""What each way of aiming faults is worth: runs to failure with it, and with it turned off."""

import argparse
import asyncio
import contextlib
import math
import statistics
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from unittest import mock

import simkit
from simkit.engine import explore, frontier
from simkit.faults import ALL
from simkit.ports import EndpointConfig, EndpointPort, OutcomeUnknown, PortError, RateLimited

MOST_RUNS = 1000
CONFIG = EndpointConfig("llm", "image")
Program = Callable[[EndpointPort, int], Awaitable[None]]
WITHOUT: dict[str, Callable[[], contextlib.AbstractContextManager[Any]]] = {
    "Everything": contextlib.nullcontext,
    "No sweep": lambda: mock.patch.object(explore, "single_faults", return_value=[]),
    "No branches": lambda: mock.patch.object(frontier.Frontier, "wants_branches", False),
    "No following up": lambda: mock.patch.object(frontier.Frontier, "take", return_value=None),
}


async def one_call_in_twenty(cloud: EndpointPort, seed: int) -> None:
    """One of the calls does not expect a rate limit."""
    for number in range(20):
        try:
            await cloud.list()
        except PortError as error:
            assert number != seed * 7 % 20 or not isinstance(error, RateLimited)


def fallbacks(depth: int) -> Program:
    """Each step is what the one before does when in doubt. The last does not expect any."""

    async def program(cloud: EndpointPort, seed: int) -> None:
        steps: list[Callable[[], Awaitable[object]]] = [
            lambda: cloud.update("ep-0", CONFIG),
            cloud.list,
            lambda: cloud.create(CONFIG),
            lambda: cloud.delete("ep-0"),
        ]
        for number in range(3):
            Path(f"{number}.log").write_text("begun")
            with contextlib.suppress(PortError):
                await cloud.get("ep-0")
        for number, step in enumerate(steps[:depth], 1):
            try:
                await step()
            except OutcomeUnknown:
                assert number < depth
                continue
            except PortError:
                pass
            return

    return program


async def retries(cloud: EndpointPort, seed: int) -> None:
    """Each try is the same call, and only the code knows how many have failed, and how."""
    for _ in range(3):
        with contextlib.suppress(PortError):
            await cloud.list()
    for _ in range(8):
        try:
            await cloud.list()
        except RateLimited:
            await asyncio.sleep(600)
            try:
                await cloud.list()
            except OutcomeUnknown:
                try:
                    await cloud.list()
                except OutcomeUnknown:
                    raise AssertionError from None
            except PortError:
                pass
        except PortError:
            pass


PROGRAMS: dict[str, Program] = {
    "One fault, at one call in 20": one_call_in_twenty,
    **{f"{depth} faults, each in the last one's recovery": fallbacks(depth) for depth in (2, 3, 4)},
    "3 faults, at retries of one call": retries,
}


def runs_to_failure(program: Program, seed: int) -> float:
    async def main(cloud: EndpointPort) -> None:
        with contextlib.suppress(OSError):
            await program(cloud, seed)

    async def scenario(sim: simkit.Sim) -> None:
        with contextlib.suppress(simkit.ProcessKilled):
            await sim.spawn(main, sim.port(EndpointPort))

    outcome = simkit.explore(scenario, runs=MOST_RUNS, seed=seed, faults=ALL, shrink=False)
    assert all(finding.invariant == "assertion" for finding in outcome.failures), outcome
    return outcome.runs if outcome.failures else math.inf


def median_runs(program: Program, seeds: int) -> float:
    found: list[float] = []
    while len(found) < seeds and found.count(math.inf) <= seeds // 2:
        found.append(runs_to_failure(program, len(found)))
    return statistics.median(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=11)
    seeds = parser.parse_args().seeds
    print(f"| Median runs to failure | {' | '.join(WITHOUT)} |\n|---|{'--:|' * len(WITHOUT)}")
    for name, program in PROGRAMS.items():
        cells = []
        for turned_off in WITHOUT.values():
            with turned_off():
                median = median_runs(program, seeds)
            cells.append(f"over {MOST_RUNS:,}" if median == math.inf else f"{median:,.0f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
