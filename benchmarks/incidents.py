"""Which rebuilt public bug reports `autoscaler` catches at its default budget, seed by seed.

A search stops at its first finding, and does not shrink it. Exits 1 on a miss or a false alarm.
"""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

import simkit
from simkit.engine.suites import scenarios

sys.path.insert(0, str(Path(__file__).parent.parent))
INCIDENTS = importlib.import_module("tests.incidents.reports").INCIDENTS


def first_finding(subject: type, seed: int) -> tuple[simkit.Finding | None, int]:
    """With the number of runs that it took."""
    runs = 0
    for scenario in scenarios("autoscaler").values():
        outcome = simkit.explore(scenario, subject=subject, seed=seed, shrink=False)
        runs += outcome.runs
        if outcome.failure:
            return outcome.failure, runs
    return None, runs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(INCIDENTS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--fixed", action="store_true", help="run the forms without the bug")
    options = parser.parse_args()
    wrong = 0
    for name in options.names:
        incident = INCIDENTS[name]
        with tempfile.TemporaryDirectory() as folder:
            sys.path.insert(0, folder)
            subject = incident.rebuilt(Path(folder), options.fixed)
            for seed in range(options.seeds):
                found, runs = first_finding(subject, seed)
                is_caught = found is not None and found.invariant in incident.rules.split()
                wrong += found is not None if options.fixed else not is_caught
                print(
                    f"{name} seed {seed}: {found.id if found else 'pass'}, {runs} runs", flush=True
                )
            sys.path.remove(folder)
            sys.modules.pop("rebuilt", None)
    print(f"{wrong} of {len(options.names) * options.seeds} searches gave the wrong verdict")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
