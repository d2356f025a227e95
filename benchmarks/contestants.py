"""Each tool behind one call: search a workload, and say which run first failed, if any."""

import importlib
import resource
from collections.abc import Callable
from typing import Any, NamedTuple

from workloads import BUGGY, CORRECT, Fleet, Workload


class Entry(NamedTuple):
    tool: str
    setting: str


# Every randomised setting that a tool documents. The tables show the best for each workload.
SETTINGS = {
    "simkit": ("plain",),
    "detangle": ("auto", "random", "pct:2", "pct:3", "pct:4"),
    "simloom": ("random", "pct:auto,d=2", "pct:auto,d=3", "pct:auto,d=4"),
    "simloop": ("random", "pct:2", "pct:3", "pct:4"),
    "seedloop": ("default",),
}
_SEEDS_APART = 1_000_000


def _simkit(tool: Any, setting: str, workload: Workload, runs: int, seed: int) -> int | None:
    async def scenario(sim: Any) -> None:
        await workload(Fleet())

    outcome = tool.explore(scenario, runs=runs, seed=seed, shrink=False)
    return outcome.runs if outcome.failures else None


def _without_arguments(workload: Workload) -> Callable[[], Any]:
    async def main() -> None:
        await workload(Fleet())

    return main


def _detangle(tool: Any, setting: str, workload: Workload, runs: int, seed: int) -> int | None:
    main = _without_arguments(workload)
    try:
        tool.explore(main, runs=runs, strategy=setting, seed=seed, shrink=False, database=False)
    except tool.BugFound as found:
        return int(found.report.runs)
    return None


def _simloom(tool: Any, setting: str, workload: Workload, runs: int, seed: int) -> int | None:
    scheduler = None if setting == "random" else setting
    main, first = _without_arguments(workload), seed * _SEEDS_APART
    result = tool.explore(main, runs=runs, start_seed=first, scheduler=scheduler)
    return result.failures[0].seed - first + 1 if result.failures else None


def _simloop(tool: Any, setting: str, workload: Workload, runs: int, seed: int) -> int | None:
    policy, _, depth = setting.partition(":")
    seeds = range(seed * _SEEDS_APART, seed * _SEEDS_APART + runs)
    options = {"pct_depth": int(depth)} if depth else {}
    report = tool.explore(_without_arguments(workload), seeds, policy=policy, **options)
    return None if report is None else report.seeds_passed + 1


def _seedloop(tool: Any, setting: str, workload: Workload, runs: int, seed: int) -> int | None:
    async def scenario(world: Any) -> None:
        await workload(Fleet())

    seeds = range(seed * _SEEDS_APART, seed * _SEEDS_APART + runs)
    result = tool.check(scenario, seeds=seeds, on_failure="return")
    return None if result.failing_seed is None else int(result.checked)


_SEARCHES = {
    "simkit": _simkit,
    "detangle": _detangle,
    "simloom": _simloom,
    "simloop": _simloop,
    "seedloop": _seedloop,
}


def _cpu_s() -> float:
    """With that of children, since simkit searches in one."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def search(entry: Entry, name: str, runs: int, seed: int) -> tuple[int | None, float]:
    """The number of the first run that failed, and the CPU seconds that the search took."""
    tool, workload = importlib.import_module(entry.tool), (CORRECT | BUGGY)[name]
    began_s = _cpu_s()
    failed_at = _SEARCHES[entry.tool](tool, entry.setting, workload, runs, seed)
    return failed_at, _cpu_s() - began_s
