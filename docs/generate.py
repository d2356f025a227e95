"""Rewrites the manual's tables from the code. Each stands between <!--NAME--> and <!--end-->."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer.main
from typer.testing import CliRunner

from simkit.certify.plan import clauses_of
from simkit.certify.suites import stagings
from simkit.cli.app import make_app
from simkit.engine import suites
from simkit.faults import ALL
from simkit.ports.operations import OPERATIONS, PORT_NAMES
from simkit.wire.ec2 import api  # noqa: F401  It registers every action.
from simkit.wire.ec2.actions import ACTIONS
from simkit.wire.registry import builtin_vendors
from simkit.wire.runpod.execution import _SCHEMA
from simkit.wire.vendor import _routes

PAGES = sorted(Path(__file__).parent.rglob("*.md"))
MARKED = re.compile(r"(<!--([a-z]+)(?::(\S+))?-->\n).*?(<!--end-->)", re.DOTALL)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join("|" + "|".join(it.replace("|", r"\|") for it in line) + "|\n" for line in lines)


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def grouped(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for key, value in dict.fromkeys(pairs):
        groups[key].append(value)
    return groups


def faults() -> str:
    rows = (
        (f"`{it}`", it.meaning, f"`{it.bound}`" if isinstance(it.bound, str) else "") for it in ALL
    )
    return table(("Fault", "What happens", "Bound"), rows)


def listed(topic: str, *headings: str) -> str:
    entries = json.loads(CliRunner().invoke(make_app(), ["list", topic, "--json"]).stdout)[topic]
    return table(headings, ((f"`{it['name']}`", it["meaning"]) for it in entries))


def rules() -> str:
    return listed("invariants", "Rule", "What must hold")


def whatifs() -> str:
    return listed("whatifs", "Shipped file", "Question")


def options() -> str:
    """An option that three commands or more describe alike is given once."""
    commands = typer.main.get_command(make_app()).commands  # type: ignore[attr-defined]
    rows = {name: [*map(_option_row, command.params)] for name, command in commands.items()}
    users = grouped((row, name) for name in rows for row in rows[name])
    shared = {row: names for row, names in users.items() if len(names) > 2}
    parts = [table(("Option", "Meaning", "In"), ((*it, code(shared[it])) for it in shared))]
    for name, command in commands.items():
        own = table(("Option", "Meaning"), (row for row in rows[name] if row not in shared))
        parts.append(f"### simkit {name}\n\n{command.help}\n\n{own}")
    return "\n".join(parts)


def _option_row(option: Any) -> tuple[str, str]:
    if option.param_type_name == "argument":
        return f"`{option.metavar or option.name.upper()}`", option.help
    flags = (f"{flag} {option.metavar or ''}".strip() for flag in option.opts)
    default = f" The default is {option.default}." if option.default else ""
    return code([*flags, *option.secondary_opts]), option.help + default


def clauses() -> str:
    """A clause that several ports have word for word is given once."""
    ports = grouped(
        (_clause_row(clause), PORT_NAMES[protocol])
        for protocol in sorted(stagings(), key=PORT_NAMES.__getitem__)
        for clause in clauses_of(protocol, suites=False)
    )
    sections = grouped((tuple(names), row) for row, names in ports.items())
    return "\n".join(
        f"## {', '.join(names).capitalize()}\n\n{table(('Clause', 'What must hold'), rows)}"
        for names, rows in sorted(sections.items(), key=lambda section: -len(section[0]))
    )


def _clause_row(clause: Any) -> tuple[str, str]:
    marks = ", ".join(filter(None, (clause.feature, "staged" * clause.staged)))
    return f"`{clause.id.partition('.')[2]}`" + f" ({marks})" * bool(marks), clause.text


def operations() -> str:
    def row(port: Any) -> tuple[str, ...]:
        names = (it.__name__ for it in OPERATIONS if it in vars(port).values())
        return f"`{port.__name__}`", f"`{PORT_NAMES[port]}`", code(names)

    ports = (it for it in PORT_NAMES if it.__module__.startswith("simkit."))
    return table(("Port", "Name", "Operations"), sorted(map(row, ports)))


def scenarios() -> str:
    rows = (
        (
            f"`{suite}`",
            code(suites.stock_name(suite, it).partition("/")[2] for it in suites.scenarios(suite)),
        )
        for suite in suites.STOCK_SUITES
    )
    return table(("Suite", "Scenarios"), rows)


def vendors() -> str:
    def row(vendor: Any) -> tuple[str, ...]:
        hosts = (url.removeprefix("https://").removesuffix(":443") for url in vendor.urls)
        variables = (f"{key}={it}" for key, it in vendor.environment.items() if "{url}" in it)
        return f"`{vendor.name}`", code(dict.fromkeys(hosts)), code(variables)

    return table(("Name", "Hosts", "Variables"), map(row, builtin_vendors()))


def routes(name: str) -> str:
    vendor: type = next(it for it in builtin_vendors() if it.name == name)
    found = sorted((*_resource_and_rest(it.pattern), method) for method, it, _ in _routes(vendor))

    def row(resource: str) -> tuple[str, str]:
        paths = grouped((method, f"/{rest}") for it, rest, method in found if it == resource)
        return f"`{resource}`", "; ".join(f"{it} {code(paths[it])}" for it in sorted(paths))

    return table(("Resource", "Routes"), map(row, dict.fromkeys(it[0] for it in found)))


def _resource_and_rest(pattern: str) -> tuple[str, ...]:
    path = re.sub(r"\(.*?\)", "*", pattern).replace("\\", "")
    return tuple(re.findall(r"((?:/api)?(?:/v\d)?/[^/]+)/?(.*)", path)[0])


def actions() -> str:
    """EC2's actions by their verb."""
    nouns = grouped(re.findall("([A-Z][a-z]+)(.*)", action)[0] for _, action in ACTIONS)
    rows = ((f"`{verb}`", code(sorted(nouns[verb]))) for verb in sorted(nouns))
    return table(("An action begins with", "And ends with"), rows)


def graphql() -> str:
    roots = (it for it in (_SCHEMA.query_type, _SCHEMA.mutation_type) if it)
    return table(("GraphQL", "Fields"), ((it.name, code(it.fields)) for it in roots))


TABLES: dict[str, Callable[..., str]] = {
    it.__name__: it
    for it in (
        faults,
        operations,
        rules,
        scenarios,
        whatifs,
        options,
        clauses,
        vendors,
        routes,
        actions,
        graphql,
    )
}


def stale_pages(pages: Iterable[Path] = PAGES) -> Iterator[tuple[Path, str]]:
    """Each page whose tables are out of date, with the text that it should have."""

    def filled(match: re.Match[str]) -> str:
        return f"{match[1]}\n{TABLES[match[2]](*filter(None, [match[3]]))}\n{match[4]}"

    for page in pages:
        text = page.read_text("utf-8")
        if (fresh := MARKED.sub(filled, text)) != text:
            yield page, fresh


if __name__ == "__main__":
    for page, text in stale_pages():
        page.write_text(text, "utf-8")
