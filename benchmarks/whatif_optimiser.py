"""How often the optimiser picks the best of a full grid, and how long it takes on a real trace."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from simkit.whatif import run_whatif
from simkit.whatif.kind import Sample
from simkit.whatif.running import Replication

SEEDS, LEAST_RIGHT, MOST_SHARE, MOST_S = 20, 19, 0.2, 60
PRICES = {"warm_usd_per_gpu_hour": 1.75, "burst_usd_per_gpu_hour": 2.74}
STREAM = {"arrivals_per_hour": 20, "mean_duration_s": 900, "days": 0.5, "warmup_s": 3000}
# For each, its settings and its grid.
PROBLEMS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "a warm pool": (
        {"goal": "p95 wait at most 100 s", "pool": {"boot_s": 150, "max": 30}, "prices": PRICES},
        {
            "pool.reserved": [0, 2, 4, 6, 8],
            "pool.warm": [0, 3, 6, 9, 12],
            "pool.idle_timeout_s": [60, 600, 1800, 7200],
        },
    ),
    "a fixed pool": ({"goal": "mean wait at most 30 s"}, {"pool.size": [*range(1, 41)]}),
    "three pools": (
        {
            "goal": "mean wait at most 60 s",
            "pools.contract": {"reserved": 0, "usd_per_gpu_hour": 1.75},
            "pools.spot": {"spot": True, "preemptions_per_hour": 0.4, "usd_per_gpu_hour": 1.2},
            "pools.on-demand": {"max": 20},
            "pool": {"boot_s": 120, "max": 0},
        },
        {"pools.contract.reserved": [*range(8)], "pools.spot.max": [*range(6)]},
    ),
}
PODS = {
    "goal": "p95 wait at most 2 min",
    "workload.since": "114d",
    "pool": {"gpus_per_node": 8, "boot_s": 300},
    "prices": PRICES,
    "optimise.pool.reserved": {"from": 0, "to": 16},
    "optimise.pool.warm": {"from": 0, "to": 16},
    "optimise.pool.max": {"from": 4, "to": 32},
    "optimise.pool.idle_timeout_s": {"from": "1 min", "to": "8 h"},
}


def against_the_grid(path: Path, name: str, replications: int) -> bool:
    fixed, keys = PROBLEMS[name]
    known: dict[tuple[str, int], Sample] = {}

    def remembering(work: Callable[[Replication], Sample], tasks: Sequence[Replication]) -> Any:
        for task in tasks:
            if (key := (repr(task.spec), task.replication)) not in known:
                known[key] = work(task)
            yield known[key]

    right, shares = 0, []
    for seed in range(SEEDS):
        known.clear()
        settings = {"workload": STREAM, "seed": seed, "replications": replications, **fixed}
        grid = run_whatif(path, settings | keys, map=remembering)
        found = run_whatif(path, settings | {"optimise": keys, "demand_change": 0}, map=remembering)
        assert grid.best and found.search
        cost = found.best and found.best.metrics["cost_usd"]
        right += cost == grid.best.metrics["cost_usd"]
        shares.append(found.search.runs / (len(grid.cases) * replications))
        if cost != grid.best.metrics["cost_usd"]:
            was_refuted = grid.best.params in found.search.refuted
            why = "failed on fresh replications" if was_refuted else "was not found"
            print(f"seed {seed}: the grid's best {why}")
    share = sum(shares) / SEEDS
    print(
        f"{name}: the grid's best in {right} of {SEEDS} seeds, "
        f"with {share:.0%} of its runs on average and {max(shares):.0%} at most"
    )
    return right >= LEAST_RIGHT and share <= MOST_SHARE


def on_the_trace(path: Path, trace: Path) -> bool:
    began_s = time.process_time()
    result = run_whatif(path, {"workload.trace": trace, **PODS})
    seconds = time.process_time() - began_s
    print(f"Four keys on the pod trace: {seconds:.0f} CPU s; {result.best and result.best.params}")
    return result.best is not None and seconds <= MOST_S


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, help="Alibaba's openb_pod_list_default.csv")
    parser.add_argument("--replications", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pool.toml")
        path.write_text('kind = "runner-pool"')
        passed = [on_the_trace(path, options.trace)] if options.trace else []
        passed += [against_the_grid(path, name, options.replications) for name in PROBLEMS]
        return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
