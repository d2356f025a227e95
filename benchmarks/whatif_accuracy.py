"""Compares the runner-pool what-if with queueing theory, and with a recursion on a real trace."""

import argparse
import csv
import heapq
import math
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from simkit.whatif import WhatIfResult, run_whatif

SERVERS, PLACES, LOAD = 10, 15, 8
TRIALS, LEAST_COVERED = 100, 88
POOL_SIZES = (32, 40, 48, 50, 51)


def simulate(settings: dict[str, Any]) -> WhatIfResult:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pool.toml")
        path.write_text('kind = "runner-pool"')
        return run_whatif(path, settings)


def queue(**settings: Any) -> dict[str, Any]:
    workload = {"arrivals_per_hour": LOAD, "mean_duration_s": 3600, "jobs": settings.pop("jobs")}
    return {"workload": workload, "pool.size": SERVERS, **settings}


def state_weights(places: int) -> list[float]:
    """In proportion to the chance of finding 0, 1, 2, ... jobs in the system."""
    weights = [1.0]
    for count in range(1, places + 1):
        weights.append(weights[-1] * LOAD / min(count, SERVERS))
    return weights


def check_coverage(jobs: int) -> bool:
    weights = state_weights(1000)
    wait_s = 3600 * sum(weights[SERVERS:]) / sum(weights) / (SERVERS - LOAD)
    covered = 0
    for seed in range(TRIALS):
        mean = simulate(queue(jobs=jobs, seed=seed)).cases[0].metrics["wait_mean_s"]
        covered += (mean.low or 0) <= wait_s <= (mean.high or 0)
    print(f"M/M/10: {covered} of {TRIALS} intervals cover the Erlang C mean wait, {wait_s:.1f} s")
    return covered >= LEAST_COVERED


def check_blocking() -> bool:
    weights = state_weights(PLACES)
    blocking = weights[-1] / sum(weights)
    settings = queue(jobs=100_000) | {"pool.queue_limit": PLACES - SERVERS}
    share = simulate(settings).cases[0].metrics["rejected_share"]
    print(f"M/M/10/15: blocking is {blocking:.6f}; simulated {share}")
    return (share.low or 0) <= blocking <= (share.high or 0)


def recursion(pods: Sequence[tuple[int, int]], size: int) -> list[int]:
    free_s, waits_s = [0] * size, []
    for arrival_s, duration_s in pods:
        waits_s.append(max(0, free_s[0] - arrival_s))
        heapq.heapreplace(free_s, arrival_s + waits_s[-1] + duration_s)
    return sorted(waits_s)


def check_trace(path: Path) -> bool:
    with path.open() as file:
        pods = [
            (int(row["creation_time"]), int(row["deletion_time"]) - int(row["scheduled_time"]))
            for row in csv.DictReader(file)
            if int(row["num_gpu"]) and row["scheduled_time"]
        ]
    result = simulate({"workload.trace": path, "pool.size": POOL_SIZES})
    agreed = []
    for size, case in zip(POOL_SIZES, result.cases, strict=True):
        waits_s = recursion(pods, size)
        expected = {
            "jobs": len(pods),
            "wait_total_s": sum(waits_s),
            "wait_mean_s": sum(waits_s) / len(pods),
            "wait_p95_s": waits_s[math.ceil(0.95 * len(pods)) - 1],
            "waited": sum(map(bool, waits_s)),
        }
        simulated = {name: case.metrics[name].value for name in expected}
        agreed.append(simulated == expected)
        print(
            f"{size} runners: {simulated} {'equal' if agreed[-1] else f'but expected {expected}'}"
        )
    return all(agreed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, help="Alibaba's openb_pod_list_default.csv")
    parser.add_argument("--jobs", type=int, default=10_000, help="in each replication of a trial")
    options = parser.parse_args()
    passed = [check_trace(options.trace)] if options.trace else []
    return int(not all([*passed, check_blocking(), check_coverage(options.jobs)]))


if __name__ == "__main__":
    sys.exit(main())
