"""CPU seconds until the stock suites report each confirmed defect of a package, or each incident.

Run it with an interpreter that has the package. Each seed is one search in a process of its own,
through the scenarios in order, so a time includes the shrinking of all that was found before.
A package's columns run side by side on one core, so that other load slows them alike.
"""

import argparse
import contextlib
import importlib
import importlib.util
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from unittest import mock

ROOT = Path(__file__).parent.parent
# The subject, and the test's table of the defects that were confirmed with no simulator.
PACKAGES = {
    "tetra-rp": ("tetra_rp_subject.py:TetraSubject", "test_tetra_rp:ROOT_CAUSES_IN_NEW"),
    "runpod-flash": (
        "runpod_flash_subject.py:FlashSubject",
        "runpod.test_flash_findings:CONFIRMED_CAUSES",
    ),
    "modelexpress": ("modelexpress_subject.py:ModelExpressSubject", "test_modelexpress:MECHANISMS"),
}
# What to replace, and with what, to take each part of the search away.
PARTS: dict[str, tuple[str, object]] = {
    "sweep": ("explore.single_faults", lambda *arguments: []),
    "following-up": ("frontier.Frontier.take", lambda self: None),
    "branches": ("frontier.Frontier.wants_branches", False),
    "pairs": ("pairing.Pairing.cases", lambda self: iter(())),
    "longer-plans": ("planner._EXTEND_CHANCE", 0),
    "recurrence": ("planner._RECURRING_CHANCE", 0),
    "priorities": ("schedules._PRIORITY_CHANCE", 0),
    "lockstep": ("schedules._LOCKSTEP_CHANCE", 0),
    "watching": ("schedules.Schedules._is_worth_watching", lambda self, run: False),
}
Cost = dict[str, float]  # In "s" and in "runs", which include those of shrinking.


def search(
    subject: Any, suites: list[str], seed: int, options: Namespace, rules: str = ""
) -> dict[str, Any]:
    """It ends at the first finding for one of `rules`. It must work with the first release too."""
    import simkit

    is_first = importlib.util.find_spec("simkit.engine") is None
    scenarios = importlib.import_module("simkit.suites" if is_first else "simkit.engine.suites")
    kernel = importlib.import_module("simkit.kernel.run")
    simulator = kernel.Machine if is_first else kernel.Simulator
    make, run, made = simkit.Finding.__init__, simulator.run, []
    costs: dict[str, Cost] = {}

    def counted(*arguments: Any, **named: Any) -> Any:
        made.append(True)
        return run(*arguments, **named)

    def timed(finding: Any, *arguments: Any, **named: Any) -> None:
        make(finding, *arguments, **named)
        costs.setdefault(finding.token, {"s": time.process_time() - began_s, "runs": len(made)})

    found: list[tuple[str, Cost]] = []
    began_s, runs = time.process_time(), 0
    with (
        mock.patch.object(simkit.Finding, "__init__", timed),
        mock.patch.object(simulator, "run", counted),
    ):
        named = (it for suite in suites for it in scenarios.scenarios(suite).items())
        for scenario in (it for name, it in named if options.only in name):
            budget: Any = {"runs": options.runs or None, "max_failures": 1 if rules else None}
            outcome = simkit.explore(scenario, subject=subject, seed=seed, **budget)
            runs += outcome.runs
            found += [(f"{it.id} {it.message}", costs[it.token]) for it in outcome.failures]
            if any(finding.invariant in rules.split() for finding in outcome.failures):
                break
    return {"found": found, "runs": runs, "cpu_s": time.process_time() - began_s}


def work(name: str, seed: int, part: str | None, options: Namespace) -> dict[str, Any]:
    def measure() -> dict[str, Any]:
        if part is not None:
            mock.patch(f"simkit.engine.{PARTS[part][0]}", PARTS[part][1]).start()
        if name in PACKAGES:
            suites = (
                ["lease-cleanup"] if name == "modelexpress" else ["lock-safety", "drift-redeploy"]
            )
            return search(f"scenarios/public/{PACKAGES[name][0]}", suites, seed, options)
        return search(subject, ["autoscaler"], seed, options, incidents()[name].rules)

    if not importlib.util.find_spec("simkit.sandbox"):
        return measure()
    with tempfile.TemporaryDirectory() as folder, mock.patch("sys.path", [folder, *sys.path]):
        subject = None if name in PACKAGES else incidents()[name].rebuilt(Path(folder))
        run = importlib.import_module("simkit.sandbox.child").run  # Searches then stay in it.
        told: dict[str, Any] = run(measure, "the search")
    sys.modules.pop("rebuilt", None)
    return told


def incidents() -> dict[str, Any]:
    return dict(importlib.import_module("tests.incidents.reports").INCIDENTS)


def defects(name: str) -> list[tuple[str, str]]:
    """Each with a pattern for its findings. The first that fits a finding counts."""
    if name not in PACKAGES:
        return [(name, f"({'|'.join(incidents()[name].rules.split())}):")]
    module, _, table = PACKAGES[name][1].partition(":")
    rows = getattr(importlib.import_module(f"tests.public.{module}"), table).items()
    if name == "tetra-rp":
        return [(about[0], key.replace(".*", r"\S*")) for key, about in rows]
    return list(rows)


def search_each(name: str, seed: int, results: dict[str, Path], options: Namespace) -> None:
    """`results` has a file to write for each column."""
    with contextlib.ExitStack() as searches:
        for column, result in results.items():
            part = column if column in PARTS else None
            if name not in PACKAGES:  # To start Python would take longer than most of these.
                result.write_text(json.dumps(work(name, seed, part, options)))
                continue
            tree = options.old if column == "old" else ROOT
            flags = [f"--only={options.only}", f"--runs={options.runs}"]
            flags += ["--without", part] if part else []
            search = subprocess.Popen(
                [sys.executable, __file__, name, *flags, "--work", str(seed), str(result)],
                cwd=tree,
                env=os.environ | {"PYTHONPATH": str(tree), "PYTHONHASHSEED": "0"},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # A package's own log runs to thousands of lines.
            )
            os.sched_setaffinity(search.pid, [min(os.sched_getaffinity(0))])
            searches.enter_context(search)


def costs_in(name: str, result: Path, unit: str) -> dict[str, float]:
    if not result.exists():
        sys.exit(f"The search for {result.stem} failed. For its error, give --work SEED FILE.")
    told, patterns = json.loads(result.read_text()), defects(name)
    costs = dict.fromkeys((defect for defect, _ in patterns), math.inf)
    for text, cost in told["found"]:
        with contextlib.suppress(StopIteration):
            defect = next(defect for defect, pattern in patterns if re.match(pattern, text))
            costs[defect] = min(costs[defect], cost[unit])
    if name in PACKAGES and unit == "s":
        found = filter(math.isfinite, costs.values())
        costs[f"{name}: all that were found"] = max(found, default=math.inf)
        costs[f"{name}: ms for a run, with shrinking"] = 1000 * told["cpu_s"] / told["runs"]
    return costs


def print_row(title: str, cells: Iterable[float], form: str = ".1f") -> None:
    texts = ["missed" if it == math.inf else format(it, form) for it in cells]
    print(f"| {title} | {' | '.join(texts)} |", flush=True)


def compare(options: Namespace, folder: Path) -> None:
    columns = ["now", *["old"] * bool(options.old), *options.without]
    titles = [f"no {column}" if column in PARTS else column for column in columns]
    print(f"| Median, in {options.unit} | {' | '.join(titles)} |\n|---|{'--:|' * len(columns)}")
    # For each column, the first column's cost and its own, by defect and seed.
    pairs: list[list[tuple[float, float]]] = [[] for _ in columns]
    for name in options.names or incidents():
        costs: list[list[dict[str, float]]] = [[] for _ in columns]
        for seed in range(options.seeds):
            results = {
                column: folder / f"{name}.{options.only}{options.runs or ''}.{column}.{seed}.json"
                for column in columns
            }
            missing = {column: it for column, it in results.items() if not it.exists()}
            search_each(name, seed, missing, options)
            for at, result in enumerate(results.values()):
                costs[at].append(costs_in(name, result, options.unit))
                pairs[at] += [(costs[0][-1][it], costs[at][-1][it]) for it in dict(defects(name))]
        for row in costs[0][0]:
            print_row(row, (statistics.median(it[row] for it in seeds) for seeds in costs))
    misses = (sum(own == math.inf for _, own in each) for each in pairs)
    print_row(f"Misses in {len(pairs[0])}", misses, "d")
    ratios = ([own / first for first, own in each if first + own < math.inf] for each in pairs)
    print_row("Geometric mean of the ratios", map(statistics.geometric_mean, ratios), ".2f")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="packages or incidents; with none, every incident")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--old", type=Path, help="a checkout to compare with, for the packages")
    parser.add_argument("--without", nargs="+", choices=PARTS, default=[])
    parser.add_argument("--only", default="", help="the scenarios with this in their names")
    parser.add_argument("--runs", type=int, default=0, help="for each scenario, if not its own")
    parser.add_argument("--unit", choices=("s", "runs"), default="s", help="runs repeat exactly")
    parser.add_argument("--keep", type=Path, help="a folder of results, to go on from")
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        part = next(iter(options.without), None)
        told = work(options.names[0], int(options.work[0]), part, options)
        Path(options.work[1]).write_text(json.dumps(told))
        return
    sys.path.insert(0, str(ROOT))
    with tempfile.TemporaryDirectory() as folder:
        compare(options, (options.keep or Path(folder)).resolve())


if __name__ == "__main__":
    main()
