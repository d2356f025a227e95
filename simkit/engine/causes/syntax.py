"""What the source says of a line: whether it only passes a call on, and what it catches."""

import ast
import re
from collections.abc import Iterator

from simkit.kernel import source_text

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
# Parameters through which a caller says which request is to be made.
_REQUEST_PARAMETER = re.compile(
    r"(\w+_)?(method|verb|path|url|uri|route|query|request|req|action|operation|op|suffix)"
)
_OWN_ROUTE = re.compile(r"/(?!(v\d\w*|api|graphql)\b)[a-z]")
# A host, or a media type.
_NO_ROUTE = re.compile(r"\w+://[^/]*|(?<![\w/])(application|text|multipart)/[\w.+-]+")
_BROAD = ("Exception", "BaseException")


def _around(filename: str, line: int) -> Iterator[ast.stmt | ast.ExceptHandler]:
    """The statements that enclose the line, outermost first."""
    parent: ast.AST | None = source_text.tree(filename)
    while parent is not None:
        cases = [it for case in getattr(parent, "cases", ()) for it in case.body]
        children, parent = [*ast.iter_child_nodes(parent), *cases], None
        for node in children:
            if isinstance(node, ast.stmt | ast.ExceptHandler) and _holds(node, line):
                yield (parent := node)
                break


def _holds(node: ast.stmt | ast.ExceptHandler, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


@source_text.cache
def only_forwards(filename: str, line: int) -> bool:
    """Whether its function's caller chose the call, as with an HTTP helper or a decorator."""
    nodes = list(_around(filename, line))
    functions = [node for node in nodes if isinstance(node, _Function)]
    if not functions:
        return False
    head = _head(nodes[-1])
    parameters = {name for function in functions for name in _parameters(function)}
    starred = {it.arg for f in functions for it in (f.args.vararg, f.args.kwarg) if it}
    used = _with_sources(head, functions[-1])
    names = {node.id for node in used if isinstance(node, ast.Name)}
    texts = (it.value for it in used if isinstance(it, ast.Constant) and isinstance(it.value, str))
    if any(_OWN_ROUTE.search(_NO_ROUTE.sub("", text)) for text in texts):
        return False
    called = {getattr(node.func, "id", "") for node in head if isinstance(node, ast.Call)}
    # `self.api.post(path)` names its own method, and `getattr(self.api, verb)` does not.
    looked_up = {
        getattr(node.args[-1], "id", "")
        for node in used
        if isinstance(node, ast.Call) and node.args and getattr(node.func, "id", "") == "getattr"
    }
    return bool(
        parameters & (called | looked_up)
        or starred & names
        or any(map(_REQUEST_PARAMETER.fullmatch, parameters & names))
    )


def _parameters(function: _Function) -> Iterator[str]:
    given = function.args
    return (it.arg for it in (*given.posonlyargs, *given.args, *given.kwonlyargs))


def _head(statement: ast.AST) -> list[ast.AST]:
    """Its expressions, without those of the statements inside it."""
    parts = ast.iter_child_nodes(statement)
    return [it for part in parts if not isinstance(part, ast.stmt) for it in ast.walk(part)]


def _with_sources(head: list[ast.AST], function: ast.AST) -> list[ast.AST]:
    """With what is assigned to the local variables that it uses, and so on."""
    assigned: dict[str, list[ast.AST]] = {}
    for node in ast.walk(function):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            assigned.setdefault(node.targets[0].id, []).extend(ast.walk(node.value))
    used = list(head)
    for node in used:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            used += assigned.pop(node.id, ())
    return used


def except_clause(filename: str, line: int, error: BaseException) -> tuple[int, bool] | None:
    """The line of the clause that catches `error` there, and whether it catches everything."""
    kinds = {kind.__name__ for kind in type(error).__mro__}
    nearest = None
    for node in reversed(list(_around(filename, line))):
        if isinstance(node, _Function):
            break
        if isinstance(node, ast.Try | ast.TryStar) and any(_holds(it, line) for it in node.body):
            for clause in node.handlers:
                names = set(re.findall(r"\w+", ast.unparse(clause.type))) if clause.type else None
                if matching := kinds.intersection(names or _BROAD):
                    return clause.lineno, matching.issubset(_BROAD)
                # A name may stand for a tuple of classes, or be another name for one.
                nearest = nearest or (clause.lineno, False)
    return nearest
