"""CPU time to catch a bug, and to shrink it: each planted one.

A search goes through its suite's scenarios in order, as `simkit check --jobs 1` does. Its time
includes shrinking whatever it met on the way, and is taken inside the confined process.
"""

import argparse
import contextlib
import importlib
import inspect
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import pytest

import simkit
from simkit.engine.explore import ShardSearch
from simkit.sandbox import child

ROOT = Path(__file__).parent.parent


@dataclass
class Catch:
    finding: simkit.Finding
    at_s: float  # On the CPU clock, when the failing run ended.
    shrink_s: float

    @property
    def events(self) -> int:
        return len(self.finding.events) + self.finding.events_omitted


def caught() -> list[Catch]:
    """The list hangs on a class of simkit's, since each run puts this module's state back."""
    found: list[Catch] = vars(ShardSearch)["caught"]
    return found


@contextlib.contextmanager
def catches() -> Iterator[None]:
    investigate = ShardSearch._investigate

    def timed(search: ShardSearch, *arguments: Any) -> None:
        findings, began_s = search._results.findings, time.process_time()
        before = len(findings)
        try:
            investigate(search, *arguments)
        finally:  # A caller that has its finding stops the search from in there.
            for finding in list(findings.values())[before:]:
                caught().append(Catch(finding, began_s, time.process_time() - began_s))

    with mock.patch.multiple(ShardSearch, create=True, _investigate=timed, caught=[]):
        yield


def in_planted_bugs(selection: str) -> list[tuple[str, float, Catch]]:
    sys.path.insert(0, str(ROOT))
    stock = importlib.import_module("tests.stock")
    original = stock.caught
    rows: list[tuple[str, float, Catch]] = []
    names: list[str] = []

    def unaided(*arguments: Any, **options: Any) -> Any:
        """Without the test's hint of which scenario to try first."""
        given = inspect.signature(original).bind(*arguments, **options).arguments

        def search() -> tuple[float, Catch]:
            began_s = time.process_time()
            finding = original(**given | {"first": None})
            catch = next(it for it in reversed(caught()) if it.finding.token == finding.token)
            return catch.at_s - began_s, catch

        rows.append((names[-1], *child.run(search, "the search")))
        # The rest of the test is about the finding that the hint leads to.
        pytest.skip("measured")

    class Names:
        def pytest_runtest_setup(self, item: pytest.Item) -> None:
            names.append(f"{item.path.stem.removeprefix('test_')}: {item.name}")

    files = [
        path for path in (ROOT / "tests/planted").glob("test_*.py") if "caught(" in path.read_text()
    ]
    with (
        catches(),
        mock.patch.object(stock, "caught", unaided),
        contextlib.redirect_stdout(sys.stderr),
    ):
        if pytest.main([*map(str, sorted(files)), "-q", "-k", selection], plugins=[Names()]):
            sys.exit("No figures: a bug was missed, or no test was chosen.")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="as pytest's, to choose among the planted bugs")
    options = parser.parse_args()
    rows = in_planted_bugs(options.k)
    print("| Bug | CPU s to catch | CPU s to shrink | Events |\n|---|--:|--:|--:|")
    for name, catch_s, catch in sorted(rows, key=lambda row: row[1]):
        print(f"| {name} | {catch_s:.2f} | {catch.shrink_s:.2f} | {catch.events} |")
    print(f"\n{len(rows)} bugs")
    for what, values, limit in (
        ("s to catch", [row[1] for row in rows], 5),
        ("s to shrink", [row[2].shrink_s for row in rows], 10),
        ("events", [row[2].events for row in rows], 15),
    ):
        within = sum(value <= limit for value in values)
        middle, most = statistics.median(values), max(values)
        print(f"{what}: median {middle:.2f}, most {most:.2f}; {within} within {limit}")


if __name__ == "__main__":
    main()
