"""The CPU time and memory of a whole `simkit whatif` process, against Ciw's and at scale."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

LOAD = 0.8
CIW_PROGRAM = """
import ciw
network = ciw.create_network(
    arrival_distributions=[ciw.dists.Exponential({rate})],
    service_distributions=[ciw.dists.Exponential(1)],
    number_of_servers=[{runners}],
)
simulation = ciw.Simulation(network)
simulation.simulate_until_max_customers({jobs})
assert len([record.waiting_time for record in simulation.get_all_records()]) == {jobs}
"""
WHATIF = """
kind = "runner-pool"
replications = 1
workload = {{ arrivals_per_hour = {rate}, mean_duration_s = 3600, jobs = {jobs} }}
pool.{key} = {runners}
"""


class Trial(NamedTuple):
    simulator: str
    jobs: int
    runners: int


# With no boot time, runners that come and go make the same queue, by way of many more events.
CIW, FIXED, ELASTIC = (Trial(name, 300_000, 10) for name in ("ciw", "fixed", "elastic"))
WIDE, LONG = Trial("elastic", 300_000, 10_000), Trial("elastic", 1_000_000, 10)


def run(trial: Trial, folder: Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    keys = trial._asdict() | {"rate": LOAD * trial.runners}
    if trial.simulator == "ciw":
        arguments = ["-c", CIW_PROGRAM.format(**keys)]
    else:
        path = folder / "queue.toml"
        path.write_text(WHATIF.format(**keys, key="size" if trial.simulator == "fixed" else "max"))
        arguments = ["-m", "simkit", "whatif", str(path), "--out", str(folder)]
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, trial
    bytes_in_a_unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * bytes_in_a_unit / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    runs = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        # A machine's speed drifts, so the trials take turns.
        for trial in [FIXED, ELASTIC, CIW, FIXED, ELASTIC, WIDE, LONG] * parser.parse_args().rounds:
            runs[trial].append(run(trial, Path(folder)))
    seconds = {trial: statistics.mean(s for s, _ in each) for trial, each in runs.items()}
    megabytes = {trial: max(mb for _, mb in each) for trial, each in runs.items()}
    for trial in runs:
        print(
            f"{trial.simulator:7} {trial.jobs:>9,} jobs {trial.runners:>6,} runners: "
            f"{seconds[trial]:5.2f} s, {seconds[trial] / seconds[CIW]:.2f} of Ciw's, "
            f"{megabytes[trial]:3.0f} MB"
        )
    targets = [
        ("time over Ciw's", seconds[FIXED] / seconds[CIW], 0.2),
        ("time for 3.3 times the jobs", seconds[LONG] / seconds[ELASTIC], 4),
        ("MB for a million jobs", megabytes[LONG], 500),
        ("time with 10,000 runners over 10", seconds[WIDE] / seconds[ELASTIC], 2),
    ]
    for name, value, most in targets:
        print(f"{name}: {value:.2f} {'ok' if value <= most else 'MISSED'}")
    return int(any(value > most for _, value, most in targets))


if __name__ == "__main__":
    sys.exit(main())
