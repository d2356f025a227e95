"""Small mechanical changes to a module's source, each of which can be applied in this process."""

import ast
import copy
import gc
import importlib
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parent.parent
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_PAIRS = ((ast.Eq, ast.NotEq), (ast.Is, ast.IsNot), (ast.In, ast.NotIn), (ast.Lt, ast.GtE))
_OPPOSITES: dict[Any, Any] = {ast.Gt: ast.LtE, ast.LtE: ast.Gt}
_OPPOSITES |= {a: b for pair in _PAIRS for a, b in (pair, pair[::-1])}
_REFUSALS = "InvalidRequest NotFound NoCapacity QuotaExceeded Unauthorized Unavailable Rejected"
_ERRORS = {*_REFUSALS.split(), "NameTaken", "VersionConflict", "VersionExpired", "WeightConflict"}
_ERRORS |= {"WeightStateError", "OutcomeUnknown"}
# The words of a message are no behaviour of a port.
_WITH_WORDS = {*_ERRORS, "HttpError", "Unsupported", "ValueError", "redacted", "TypeVar"}


class Mutant(NamedTuple):
    path: str
    owner: str  # The function's qualified name, or the name of the module's constant.
    lines: range  # The mutant can matter only where one of these runs.
    position: int  # Of the node in the module.
    variant: int
    change: str

    def __str__(self) -> str:
        return f"{self.path.removeprefix('simkit/')} {self.owner}: {self.change}"


def mutants(path: str) -> Iterator[Mutant]:
    tree = ast.parse((ROOT / path).read_text())
    positions = {id(node): number for number, node in enumerate(ast.walk(tree))}
    for owner, roots in _owners(tree.body, ""):
        for node, statement in (pair for root in roots for pair in _inside(root, root)):
            for variant, new in enumerate(_variants(node)):
                change = f"{_brief(node, new)} -> {_brief(new, node)}"
                is_branch = isinstance(statement, ast.If | ast.While)
                head: Any = statement.test if is_branch else statement  # type: ignore[attr-defined]
                lines = range(head.lineno, head.end_lineno + 1)
                if node is not statement:
                    change += f" in {_brief(head, None)}"
                yield Mutant(path, owner, lines, positions[id(node)], variant, change)


def apply(mutant: Mutant) -> None:
    """For good, so call it in a fork."""
    tree = ast.parse((ROOT / mutant.path).read_text())
    old = [*ast.walk(tree)][mutant.position]
    new = [*_variants(old)][mutant.variant]

    class Replace(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            return ast.copy_location(new, old) if node is old else self.generic_visit(node)

    tree = ast.fix_missing_locations(Replace().visit(tree))
    module = importlib.import_module(mutant.path.removesuffix(".py").replace("/", "."))
    for statement in tree.body:
        if _assigned(statement) == mutant.owner:
            exec(compile(ast.Module([statement], []), mutant.path, "exec"), vars(module))
            return
    code = compile(tree, str(module.__file__), "exec")
    for name in mutant.owner.split("."):
        code = next(it for it in code.co_consts if getattr(it, "co_name", None) == name)
    for found in gc.get_objects():
        is_here = isinstance(found, types.FunctionType) and found.__globals__ is vars(module)
        if is_here and found.__code__.co_qualname == mutant.owner:
            found.__code__ = code.replace(co_freevars=found.__code__.co_freevars)


def _owners(body: list[ast.stmt], scope: str) -> Iterator[tuple[str, list[Any]]]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from _owners(node.body, f"{scope}{node.name}.")
        elif isinstance(node, _FUNCTIONS):
            yield scope + node.name, node.body[ast.get_docstring(node) is not None :]
        elif not scope and (name := _assigned(node)).isupper():
            yield name, [node]


def _assigned(node: ast.stmt) -> str:
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    return target.id if isinstance(target, ast.Name) else ""


def _inside(node: ast.AST, statement: ast.stmt) -> Iterator[tuple[ast.AST, ast.stmt]]:
    statement = node if isinstance(node, ast.stmt) else statement
    if isinstance(node, ast.Expr) and "exchanges.append" in ast.unparse(node):
        return
    yield node, statement
    for field, value in ast.iter_fields(node):
        is_words = field == "args" and isinstance(node, ast.Call) and _called(node) in _WITH_WORDS
        if not is_words and field not in ("annotation", "returns"):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from _inside(child, statement)


def _called(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _with(node: Any, **fields: Any) -> Any:
    new = copy.copy(node)
    vars(new).update(fields)
    return new


def _variants(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.If() | ast.IfExp():
            yield _with(node, test=ast.UnaryOp(ast.Not(), node.test))
        case ast.BoolOp():
            yield _with(node, op=ast.Or() if isinstance(node.op, ast.And) else ast.And())
        case ast.Compare(ops=[first, *rest]) if type(first) in _OPPOSITES:
            yield _with(node, ops=[_OPPOSITES[type(first)](), *rest])
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value)):
            yield ast.Constant(value + 1)
        case ast.Constant(value=str(value)) if value:
            yield ast.Constant(f"{value}x")
        case ast.Name(id=name, ctx=ast.Load()) if name in _ERRORS:
            other = "Unavailable" if name == "OutcomeUnknown" else "OutcomeUnknown"
            yield ast.parse(f"__import__('simkit.ports').ports.{other}", mode="eval").body
        case ast.Expr(value=ast.Call() | ast.Await()):
            yield ast.Pass()
        case ast.Dict(keys=keys, values=values):
            for at in range(len(keys)):
                yield ast.Dict(keys[:at] + keys[at + 1 :], values[:at] + values[at + 1 :])
        case ast.Call(args=args, keywords=keywords):
            for at in range(len(keywords)):
                yield _with(node, keywords=keywords[:at] + keywords[at + 1 :])
            for at in range(len(args) - 1):
                yield _with(node, args=[*args[:at], args[at + 1], args[at], *args[at + 2 :]])


def _brief(node: Any, other: Any) -> str:
    """Its source, from shortly before it differs from the other's."""
    one, two = (
        ast.unparse(it.test if isinstance(it, ast.If) else it) if it else "" for it in (node, other)
    )
    one = " ".join(one.replace("__import__('simkit.ports').ports.", "").split())
    alike = next((at for at, (a, b) in enumerate(zip(one, two, strict=False)) if a != b), 0)
    return one[max(0, alike - 15) :][:60]
