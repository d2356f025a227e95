"""Which `except` clauses of the user's code the runs reached."""

import ast
from collections.abc import Iterable

from simkit.engine.sites import is_kits
from simkit.kernel import source_text, sources
from simkit.kernel.branches import Branch


@source_text.cache
def _handlers(file: str) -> list[tuple[str, range]]:
    """Those in functions, each with the lines of its body."""
    found = {}
    for function in ast.walk(source_text.tree(file)):
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
            for node in ast.walk(function):
                if isinstance(node, ast.ExceptHandler):
                    caught = f" {ast.unparse(node.type)}" if node.type else ""
                    name = f"{sources.place(file, node.lineno)} except{caught}"
                    found[name] = range(node.body[0].lineno, (node.end_lineno or 0) + 1)
    return list(found.items())


def own_branches(branches: Iterable[Branch]) -> list[Branch]:
    """Without those of simkit's controllers and suites."""
    return [branch for branch in branches if not is_kits(branch[0])]


def reached(branches: Iterable[Branch]) -> dict[str, bool]:
    """Every handler in the files in which some function ran."""
    lines: dict[str, set[int]] = {}
    for file, _, line in own_branches(branches):
        lines.setdefault(file, set()).add(line)
    return {
        name: not ran.isdisjoint(body)
        for file, ran in sorted(lines.items())
        for name, body in _handlers(file)
    }
