"""Runs each stock suite on simkit's own core for many runs, and counts the faults that fired.

--runs counts only scenarios that have every fault on. The others run in proportion, on top.
Exits 1 unless every run passes, every mark is reached, and every fault that can strike fires.
"""

import argparse
import math
import multiprocessing
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import simkit
from simkit.engine.suites import STOCK_SUITES, scenarios
from simkit.faults import ALL
from simkit.report.terminal import finding_text

RUNS_PER_CHUNK = 1000
# No stock controller uses Redis or handles SIGTERM, so these have nothing to strike.
OUT_OF_REACH = ("redis-restart", "sigterm")


class Chunk(NamedTuple):
    suite: str
    scenario: str
    runs: int
    seed: int
    all_faults: bool


def chunks(suite: str, runs: int, seed: int) -> list[Chunk]:
    declared = {name: test.simkit_scenario for name, test in scenarios(suite).items()}
    scale = runs / sum(d.runs for d in declared.values() if d.faults.is_everything)
    result = []
    for name, declaration in declared.items():
        total = math.ceil(declaration.runs * scale)
        for start in range(0, total, RUNS_PER_CHUNK):
            size = min(RUNS_PER_CHUNK, total - start)
            result.append(Chunk(suite, name, size, seed + start, declaration.faults.is_everything))
    return result


def search(chunk: Chunk) -> simkit.Outcome:
    return simkit.explore(scenarios(chunk.suite)[chunk.scenario], runs=chunk.runs, seed=chunk.seed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=STOCK_SUITES)
    parser.add_argument("--runs", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    work = [
        chunk for suite in options.suites for chunk in chunks(suite, options.runs, options.seed)
    ]
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    marks: Counter[str] = Counter()
    problems = []
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for chunk, outcome in zip(work, pool.map(search, work), strict=True):
            print(outcome.verdict, *chunk[:4], file=sys.stderr, flush=True)
            counts["**runs with all faults on**"][chunk.suite] += outcome.runs * chunk.all_faults
            counts["**other runs**"][chunk.suite] += outcome.runs * (not chunk.all_faults)
            for fault, fired in outcome.faults_fired.items():
                counts[fault][chunk.suite] += fired
            marks.update({f"{chunk.suite}: {mark}": n for mark, n in outcome.marks.items()})
            for finding in outcome.failures:
                print(finding_text(finding).plain, file=sys.stderr, flush=True)
                problems.append(f"{chunk}: {finding.id}")
    print(f"| | {' | '.join(options.suites)} |\n|---|{'--:|' * len(options.suites)}")
    for row in ("**runs with all faults on**", "**other runs**", *ALL):
        cells = (
            f"{counts[row][suite]:,}" if counts[row][suite] else "" for suite in options.suites
        )
        print(f"| {row} | {' | '.join(cells)} |")
    problems += [f"never happened: {mark}" for mark, reached in marks.items() if not reached]
    if set(options.suites) == set(STOCK_SUITES):
        unfired = (it for it in ALL if not counts[it].total() and it not in OUT_OF_REACH)
        problems += [f"never fired: {fault}" for fault in unfired]
    print("", *problems or [f"No run failed, and all {len(marks)} marks were reached."], sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
