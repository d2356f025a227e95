"""Mutates the core's conditions with cosmic-ray's operators, and sees what the stock suites catch.

A mutant is killed if a scenario does not pass, with its own seed and budget. Only scenarios that
reach the change are run, and only until one kills it. Any other mutant that changes a history has
survived, unless mutants.toml says why it changes no decision.
"""

import argparse
import functools
import importlib
import pickle
import pkgutil
import time
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from cosmic_ray import ast, mutating, plugins
from reach import CountingSearch, Probes, install

import simkit.core
from simkit.engine.api import declaration_of
from simkit.engine.isolated import Sandbox
from simkit.engine.outcome import Outcome
from simkit.engine.shards import Budget, Tally
from simkit.engine.suites import STOCK_SUITES, scenarios
from simkit.errors import InputError

ROOT = Path(__file__).parent.parent
CORE = ROOT / "simkit" / "core"
RESOURCE_SUITES = ("lock-safety", "drift-redeploy")
# By file, or else by folder.
SUITES = {
    "cache": ("snapshot-cache",),
    "cancellation.py": ("deploy-pipeline", "lease-cleanup"),
    "core": (*RESOURCE_SUITES, "queue-threshold"),
    "pipelines": ("deploy-pipeline",),
    "resources": RESOURCE_SUITES,
    "runners": ("runner-pool",),
    "submitter": ("queue-threshold",),
    "weights": ("lease-cleanup",),
}
# These read people's files or run real programs. Unit tests cover them, and no suite does.
OUT_OF_REACH = ("candidate_files.py", "git_push.py", "subprocesses.py", "sync.py")
# Each comparison gets its opposite and its neighbour, not all seven others.
COMPARISONS = (
    "Eq_NotEq NotEq_Eq Is_IsNot IsNot_Is Lt_GtE Lt_LtE LtE_Gt LtE_Lt Gt_LtE Gt_GtE GtE_Lt GtE_Gt"
)
OPERATORS = (
    *("AddNot", "ReplaceUnaryOperator_Delete_Not", "ReplaceAndWithOr", "ReplaceOrWithAnd"),
    *("ReplaceBreakWithContinue", "ReplaceContinueWithBreak"),
    *(f"ReplaceComparisonOperator_{pair}" for pair in COMPARISONS.split()),
)
# These change nothing unless the two sides are equal.
AT_A_TIE = ("_Lt_LtE", "_LtE_Lt", "_Gt_GtE", "_GtE_Gt")
LABELS = Path(__file__).with_suffix(".toml")


class Mutant(NamedTuple):
    path: Path
    place: tuple[int, int]
    operator: str
    occurrence: int

    def source(self) -> str:
        operator = operator_named(self.operator)
        return str(mutating.mutate_code(self.path.read_text(), operator, self.occurrence))

    def name(self) -> str:
        """Its file, and its line as it has become."""
        line = self.source().splitlines()[self.place[0] - 1]
        return f"{self.path.relative_to(CORE)}: {line.strip()}"


class Baseline(NamedTuple):
    """One scenario's search, with no mutant."""

    scenario: tuple[str, str]  # Its suite and name.
    outcome: Outcome
    seconds: float


@functools.cache
def operator_named(name: str) -> Any:
    return plugins.get_operator(f"core/{name}")()


def mutants(paths: list[Path]) -> Iterator[Mutant]:
    for path in paths:
        nodes = [*ast.ast_nodes(ast.get_ast_from_path(path))]
        for name in OPERATORS:
            spans = chain.from_iterable(map(operator_named(name).mutation_positions, nodes))
            yield from (Mutant(path, span[0], name, at) for at, span in enumerate(spans))


def declared(scenario: tuple[str, str]) -> Any:
    return declaration_of(scenarios(scenario[0])[scenario[1]])


@contextmanager
def sandbox_with(sources: dict[Path, Any], **options: Any) -> Iterator[Sandbox]:
    install(sources)
    try:
        with Sandbox(lambda scenario: declared(scenario).job(), **options) as sandbox:
            yield sandbox
    finally:
        install({path: path.read_text() for path in sources})


def search(sandbox: Sandbox, scenario: tuple[str, str]) -> Outcome:
    tally = Tally(Budget(declared(scenario).runs, declared(scenario).seed, shrink=False))
    while tally.has_shard:
        shard = tally.next_shard()
        tally.record(shard.number, sandbox.search(shard, key=scenario))
    return tally.total.outcome()


def baselines(suite: str, probes: Probes) -> list[Baseline]:
    found, names = [], list(scenarios(suite))
    with sandbox_with(probes.trees, searcher=CountingSearch) as sandbox:
        for name in names:
            began_s, outcome = time.monotonic(), search(sandbox, (suite, name))
            assert outcome, f"{name} must pass before anything is mutated: {outcome}"
            assert any(mark.startswith("site ") for mark in outcome.marks), "nothing was counted"
            found.append(Baseline((suite, name), outcome, time.monotonic() - began_s))
    return found


def fate(mutant: Mutant, reaching: list[Baseline]) -> tuple[str, str]:
    """With the scenario and rule that killed it, or the scenarios whose histories it changed."""
    changed, source = [], mutant.source()
    try:
        compile(source, mutant.path, "exec")
    except SyntaxError:
        return "invalid", ""
    with sandbox_with({mutant.path: source}) as sandbox:
        for scenario, original, _ in reaching:
            try:
                outcome = search(sandbox, scenario)
            except InputError as error:
                return "killed", str(error).partition("\n")[0]
            if not outcome:
                why = outcome.failure.invariant if outcome.failure else outcome.verdict
                return "killed", f"{scenario[1]} {why}"
            if outcome.digest != original.digest:
                changed.append(scenario[1])
    return "survived" if changed else "same" if reaching else "unreached", " ".join(changed)


class Notes:
    """What has been worked out already. It holds only while the code stays as it is."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._known = pickle.loads(path.read_bytes()) if path and path.exists() else {}

    def get(self, key: object, work: Callable[..., Any], *arguments: Any) -> Any:
        if key not in self._known:
            self._known[key] = work(*arguments)
            if self._path:
                draft = self._path.with_suffix(".draft")
                draft.write_bytes(pickle.dumps(self._known))
                draft.replace(self._path)
        return self._known[key]


def reaching(mutant: Mutant, probes: Probes, notes: Notes) -> list[Baseline]:
    """First the scenario that reaches it most often for its cost."""
    mark = probes.mark_at(mutant.path, mutant.place, mutant.operator.endswith(AT_A_TIE))
    found = [
        baseline
        for suite in SUITES.get(mutant.path.name) or SUITES[mutant.path.parent.name]
        for baseline in notes.get(suite, baselines, suite, probes)
        if mark in baseline.outcome.marks
    ]
    return sorted(found, key=lambda it: it.seconds / it.outcome.marks[mark])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("places", nargs="*", help="only the sample's mutants at these FILE:LINE")
    parser.add_argument("--sample", type=int, default=100)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--notes", type=Path, help="keeps what has run, to go on from there")
    options = parser.parse_args()
    for module in pkgutil.walk_packages(simkit.core.__path__, "simkit.core."):
        importlib.import_module(module.name)
    for suite in STOCK_SUITES:
        scenarios(suite)  # Imported before the forks, and so only once.
    paths = [it for it in sorted(CORE.rglob("*.py")) if it.name not in OUT_OF_REACH]
    notes, probes = Notes(options.notes), Probes(paths)
    every = list(notes.get("mutants", lambda: list(mutants(paths))))
    Random(options.seed).shuffle(every)
    labels = {it: why for why, all in tomllib.loads(LABELS.read_text()).items() for it in all}
    ends = Counter[str]()
    for mutant in every[: options.sample]:
        place = f"{mutant.path.relative_to(CORE)}:{mutant.place[0]}"
        if place in options.places or not options.places:
            end, detail = notes.get(mutant, fate, mutant, reaching(mutant, probes, notes))
            name = notes.get((mutant, "name"), mutant.name)
            end = labels.get(name, end) if end == "survived" else end
            ends[end] += 1
            print(f"{end:10} line {mutant.place[0]:3} of {name}  [{detail}]", flush=True)
    print(f"\n{ends.total()} of {len(every)} mutants: {dict(ends.most_common())}")
    deciding = ends["killed"] + ends["survived"]
    print(f"{ends['killed']} of the {deciding} that change a decision were killed")


if __name__ == "__main__":
    main()
