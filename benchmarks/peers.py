"""Compares simkit with whichever of its peers are installed: speed, strength and false alarms.

Each tool has an interpreter of its own. Rounds are interleaved; figures are medians of CPU time.
"""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import math
import multiprocessing
import platform
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from contestants import SETTINGS, Entry, search
from workloads import BUGGY, CORRECT

Search = Callable[[Entry, str, int, int], tuple[int | None, float]]
SECONDS_PER_ROUND = 2.0  # A search's start-up is counted, and must not be most of it.
MOST_RUNS = 1500
# A tool stops being tried on a workload once the median is certain, or this much CPU has gone.
MOST_SECONDS_PER_CELL = 20.0


def rates(run: Search, entries: list[Entry], name: str, rounds: int) -> dict[Entry, float]:
    sizes = {}
    for entry in entries:
        run(entry, name, runs := 2, 0)
        while (result := run(entry, name, runs, 0))[1] < SECONDS_PER_ROUND / 4 and not result[0]:
            runs *= 4
        sizes[entry] = math.ceil(runs * SECONDS_PER_ROUND / max(result[1], SECONDS_PER_ROUND / 4))
    measured: dict[Entry, list[float]] = {entry: [] for entry in entries}
    for seed in range(rounds):
        for entry, runs in sizes.items():
            failed_at, cpu_s = run(entry, name, runs, seed)
            measured[entry].append((failed_at or runs) / cpu_s)
    return {entry: statistics.median(values) for entry, values in measured.items()}


def median_runs_to_failure(run: Search, entry: Entry, name: str, seeds: int) -> float:
    found: list[float] = []
    spent_s = 0.0
    while len(found) < seeds and found.count(math.inf) <= seeds // 2:
        failed_at, cpu_s = run(entry, name, MOST_RUNS, len(found))
        found.append(failed_at or math.inf)
        if (spent_s := spent_s + cpu_s) > MOST_SECONDS_PER_CELL and len(found) >= 3:
            break
    return statistics.median(found)


def row(title: str, values: dict[Entry, float], best: Callable[..., Entry]) -> None:
    cells = []
    for column in dict.fromkeys(entry.tool for entry in values):
        entry = best([entry for entry in values if entry.tool == column], key=values.get)
        value = values[entry]
        setting = f" ({entry.setting})" * (entry.tool not in ("simkit", "seedloop"))
        cells.append(f"over {MOST_RUNS:,}" if value == math.inf else f"{value:,.0f}{setting}")
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def compare(run: Search, entries: list[Entry], rounds: int, seeds: int) -> None:
    columns = list(dict.fromkeys(entry.tool for entry in entries))
    print(f"| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in ("LONG", "SHORT"):
        row(f"{name}, runs a CPU second", rates(run, entries, name, rounds), max)
    for name in BUGGY if seeds else ():
        medians = {entry: median_runs_to_failure(run, entry, name, seeds) for entry in entries}
        row(f"{name}, runs to failure", medians, min)
    alarms: dict[str, set[str]] = {column: set() for column in columns}
    for entry in entries:
        for name in CORRECT:
            if run(entry, name, 5 if name == "LONG" else 100, 0)[0]:
                alarms[entry.tool].add(name)
    cells = (", ".join(sorted(names)) or "none" for names in alarms.values())
    print(f"| False alarms | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", nargs="*", default=list(SETTINGS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=31)
    options = parser.parse_args()
    tools = [tool for tool in options.tools if importlib.util.find_spec(tool)]
    peers = [f"{tool} {importlib.metadata.version(tool)}" for tool in tools if tool != "simkit"]
    print(", ".join([f"Python {platform.python_version()}", *peers]), end="\n\n")
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        pools = {tool: stack.enter_context(ProcessPoolExecutor(1, context)) for tool in tools}

        def run(entry: Entry, name: str, runs: int, seed: int) -> tuple[int | None, float]:
            return pools[entry.tool].submit(search, entry, name, runs, seed).result()

        entries = [Entry(tool, setting) for tool in tools for setting in SETTINGS[tool]]
        compare(run, entries, options.rounds, options.seeds)


if __name__ == "__main__":
    main()
