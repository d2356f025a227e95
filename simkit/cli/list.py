"""`simkit list`: for each topic, names and what they mean."""

import ast
import importlib
import json
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

import simkit.invariants
import simkit.suites
from simkit import plugins
from simkit.certify.discovery import ENTRY_POINT_GROUP, builtin_adapters, find_adapter
from simkit.cli.exit_codes import ExitCode
from simkit.cli.options import WIDTH_OF_A_FILE, Json, finish
from simkit.engine.suites import suite_file, suite_names
from simkit.errors import InputError
from simkit.faults import ALL, kinds
from simkit.files.shipped import MODELS, WHATIFS
from simkit.files.toml import read_toml
from simkit.invariants import Invariant
from simkit.kernel.history import KERNEL_RULES
from simkit.ports.operations import PORT_NAMES
from simkit.probe.judge import NoNeedlessWrites
from simkit.report.terminal import printable
from simkit.whatif.loading import shipped_names


class Topic(StrEnum):
    SUITES = "suites"
    INVARIANTS = "invariants"
    FAULTS = "faults"
    MODELS = "models"
    ADAPTERS = "adapters"
    WHATIFS = "whatifs"


def list(
    topic: Annotated[Topic | None, typer.Argument(help="With none, all of them.")] = None,
    as_json: Json = False,
) -> None:
    """Show the suites, invariants, faults, models, adapters and what-ifs that there are."""
    finish(lambda: _show([topic] if topic else [*Topic], as_json))


FORMAT = 1
Entries = Iterator[tuple[str, str]]


def _suites() -> Entries:
    for suite in suite_names():
        summary = ast.get_docstring(ast.parse(suite_file(suite).read_bytes())) or ""
        meaning = summary.partition("\n")[0].removeprefix(f"{suite}: ")
        yield suite, meaning[:1].upper() + meaning[1:]


def _invariants() -> Entries:
    rules = {*KERNEL_RULES.items(), (NoNeedlessWrites.name, NoNeedlessWrites.meaning)}
    packages = (simkit.invariants, simkit.suites)
    for found in (
        it for p in packages for it in pkgutil.walk_packages(p.__path__, f"{p.__name__}.")
    ):
        for rule in vars(importlib.import_module(found.name)).values():
            if isinstance(rule, type) and issubclass(rule, Invariant) and hasattr(rule, "name"):
                rules.add((rule.name, rule.meaning))
    yield from sorted(rules)


def _faults() -> Entries:
    yield from ((fault.value, fault.meaning) for fault in ALL)
    for name, entry in plugins.entry_points(kinds.ENTRY_POINT_GROUP).items():
        yield name, f"Installed: {entry.value}"


def _models() -> Entries:
    """A file with no description holds one section of the default model."""
    for path in sorted(MODELS.glob("*.toml")):
        if description := read_toml(path).get("description"):
            yield path.stem, description


def _adapters() -> Entries:
    for name in builtin_adapters():
        try:
            yield name, "Ports: " + ", ".join(PORT_NAMES[it] for it in find_adapter(name).ports)
        except InputError as error:
            yield name, str(error)
    # Listing a stranger's adapter is no reason to run its code.
    for name, entry in plugins.entry_points(ENTRY_POINT_GROUP).items():
        yield name, f"Installed: {entry.value}"


def _whatifs() -> Entries:
    for name in shipped_names():
        yield name, read_toml(WHATIFS / f"{name}.toml")["title"]


_TOPICS: dict[str, Callable[[], Entries]] = {
    "suites": _suites,
    "invariants": _invariants,
    "faults": _faults,
    "models": _models,
    "adapters": _adapters,
    "whatifs": _whatifs,
}


def _show(topics: Sequence[str], as_json: bool) -> ExitCode:
    if as_json:
        found = {it: [{"name": n, "meaning": m} for n, m in _TOPICS[it]()] for it in topics}
        print(json.dumps({"format": FORMAT, **found}, indent=2))
        return ExitCode.PASS
    console = Console()
    console.width = console.width if console.is_terminal else WIDTH_OF_A_FILE
    for topic in topics:
        table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
        table.add_column(style="bold", no_wrap=True)
        for entry in _TOPICS[topic]():
            table.add_row(*(Text(printable(cell)) for cell in entry))
        console.print(topic.capitalize(), table, "")
    return ExitCode.PASS
