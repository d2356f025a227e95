"""CPU time of a scenario's first run and of each further one, beside another checkout's.

    python benchmarks/further_runs.py FILE:SCENARIO [--against TREE FILE:SCENARIO]

Each scenario is searched with no faults. Time is that of the process that makes the runs, from the
start of one run to the start of the next, so it includes whatever is done between them.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.parent
# Only public names, since it must also work with an older simkit.
SEARCH = """
import importlib, os, pathlib, resource, sys
import simkit

file, _, name = sys.argv[1].rpartition(":")
sys.path.insert(0, str(pathlib.Path(file).parent))
scenario = getattr(importlib.import_module(pathlib.Path(file).stem), name)

async def timed(sim):
    used = resource.getrusage(resource.RUSAGE_SELF)
    os.write(2, f"\\ncpu_s {used.ru_utime + used.ru_stime}\\n".encode())
    await getattr(scenario, "__wrapped__", scenario)(sim)

outcome = simkit.explore(timed, runs=int(sys.argv[2]))
sys.exit(outcome.verdict != "pass" and f"{outcome.failure} {outcome.notes}")
"""


def run_times_s(tree: Path, scenario: str, runs: int) -> list[float]:
    done = subprocess.run(
        [sys.executable, "-P", "-c", SEARCH, scenario, str(runs)],
        env=os.environ | {"PYTHONPATH": str(tree), "PYTHONHASHSEED": "0"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{scenario} did not pass:\n{done.stderr[-2000:]}")
    starts_s = [float(it.split()[1]) for it in done.stderr.splitlines() if it.startswith("cpu_s ")]
    return [later - start for start, later in itertools.pairwise(starts_s)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario")
    parser.add_argument("--against", nargs=2, metavar=("TREE", "SCENARIO"))
    parser.add_argument("--runs", type=int, default=6, help="how many further runs to time")
    options = parser.parse_args()
    sides = [(ROOT, options.scenario), *filter(None, [options.against])]
    with ThreadPoolExecutor() as pool:  # At once, so that both meet the same load.
        jobs = [
            pool.submit(run_times_s, Path(tree).resolve(), scenario, options.runs + 2)
            for tree, scenario in sides
        ]
    means_s = []
    for (_, scenario), job in zip(sides, jobs, strict=True):
        times_s = job.result()
        further_s = times_s[-options.runs :]
        means_s.append(statistics.mean(further_s))
        print(f"{scenario}: {sum(times_s) - sum(further_s):.1f} s to begin with,", end=" ")
        print(f"then {means_s[-1]:.2f} s a run ({min(further_s):.2f} to {max(further_s):.2f})")
    if options.against:
        print(f"CPU of a further run: {means_s[0] / means_s[1]:.2f} x")


if __name__ == "__main__":
    main()
