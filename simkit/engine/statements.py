"""Names a line of source in a way that outlasts edits elsewhere, reformatting and a move."""

import ast
import copy
import functools
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from simkit.files.shipped import portable_path
from simkit.kernel import source_text

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
# Versions of Python write these differently.
_PUNCTUATION = re.compile(r"""[\s()'"\\]""")
_INSTALLED = re.compile(r".*/(site|dist)-packages/")


@dataclass(frozen=True)
class Statement:
    function: str  # With its file, such as "fleet/deploy.py:Deployer.create".
    text: str = ""  # Numbered, since a function may say the same thing twice.
    place: str = ""  # The file and line.
    is_last: bool = False  # In its function, and in no loop or branch.


def statement_at(filename: str, line: int) -> Statement:
    return _statements(filename).get(line) or Statement(file_name(filename))


@functools.cache
def file_name(filename: str) -> str:
    """From the current folder if the file is in it, and otherwise from its package's."""
    path = Path(portable_path(_INSTALLED.sub("", filename)))
    if not path.is_absolute():
        return str(path)
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    return str(path.relative_to(root))


@source_text.cache
def _statements(filename: str) -> dict[int, Statement]:
    by_line: dict[int, Statement] = {}
    said: Counter[tuple[str, str]] = Counter()

    def visit(parent: ast.AST, scope: tuple[str, ...]) -> None:
        function = f"{file_name(filename)}:{'.'.join(scope) or '<module>'}"
        for node in (node for block in _BLOCKS for node in getattr(parent, block, ())):
            if isinstance(node, ast.stmt):
                text = _text(node)
                said[function, text] += 1
                is_last = isinstance(parent, _SCOPES) and node is parent.body[-1]
                is_last &= not any(hasattr(node, block) for block in _BLOCKS)
                place = f"{file_name(filename)}:{node.lineno}"
                statement = Statement(function, f"{text} {said[function, text]}", place, is_last)
                lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
                by_line.update(dict.fromkeys(lines, statement))
            visit(node, (*scope, node.name) if isinstance(node, _SCOPES) else scope)

    try:
        visit(source_text.tree(filename), ())
    except RecursionError:
        return {}
    return by_line


def _text(node: ast.stmt) -> str:
    """Without the statements inside it, or the message of an assertion."""
    head = copy.copy(node)
    vars(head).update({block: [] for block in _BLOCKS if hasattr(node, block)}, msg=None)
    return _PUNCTUATION.sub("", ast.unparse(head))
