"""Counts how often a search evaluates each condition of some modules."""

import ast
import builtins
import gc
import operator
import types
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from simkit.engine.explore import ShardSearch
from simkit.engine.shards import Results

_ORDERS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_counts = Counter[int]()


class CountingSearch(ShardSearch):
    """Its marks have the count of each site that was reached."""

    def run(self) -> Results:
        _counts.clear()
        results = super().run()
        results.marks |= {f"site {at}": count for at, count in _counts.items() if count}
        return results


class Site(NamedTuple):
    path: Path
    start: tuple[int, int]
    end: tuple[int, int]
    is_tie: bool  # It counts only the times when two sides of a comparison were equal.


class Probes(ast.NodeTransformer):
    def __init__(self, paths: Iterable[Path]) -> None:
        self.sites: list[Site] = []
        self.trees = {}
        for self._path in paths:
            tree = self.visit(ast.parse(self._path.read_text()))
            self.trees[self._path] = ast.fix_missing_locations(tree)

        def count(site: int) -> None:
            _counts[site] += 1

        def compare(site: int, orders: str, *sides: Any) -> bool:
            # A comprehension would have code of its own, which the search would see.
            for order, left, right in zip(orders.split(), sides, sides[1:], strict=False):
                _counts[site] += left == right
                if not getattr(operator, order)(left, right):
                    return False
            return True

        for probe in (count, compare):
            # Or the search would take it for the user's code, and steer by it.
            probe.__code__ = probe.__code__.replace(co_filename="<frozen probes>")
            setattr(builtins, f"_probe_{probe.__name__}", probe)

    def mark_at(self, path: Path, place: tuple[int, int], wants_tie: bool) -> str:
        """The innermost, by the name of its mark."""
        around = [
            (it.start, (-it.end[0], -it.end[1]), it.is_tie, at)
            for at, it in enumerate(self.sites)
            if it.path == path and it.start <= place < it.end and (wants_tie or not it.is_tie)
        ]
        return f"site {max(around)[-1]}"

    def visit(self, node: Any) -> Any:
        new = self.generic_visit(node)
        match node:
            case ast.Break() | ast.Continue():
                return [ast.copy_location(ast.Expr(self._call("count", node)), node), node]
            case ast.If() | ast.While() | ast.IfExp() | ast.Assert():
                node.test = self._counted(node.test, node.test)
            case ast.Compare(ops=orders) if all(type(it) in _ORDERS for it in orders):
                names = ast.Constant(" ".join(_ORDERS[type(it)] for it in orders))
                tie = self._call("compare", node, names, node.left, *node.comparators)
                return self._counted(tie, node)
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
                return self._counted(node, node)
        return new

    def _counted(self, value: ast.expr, place: ast.expr) -> ast.expr:
        return ast.copy_location(ast.BoolOp(ast.Or(), [self._call("count", place), value]), place)

    def _call(self, probe: str, place: Any, *arguments: ast.expr) -> ast.expr:
        start, end = (place.lineno, place.col_offset), (place.end_lineno, place.end_col_offset)
        number = ast.Constant(len(self.sites))
        self.sites.append(Site(self._path, start, end, probe == "compare"))
        call = ast.Call(ast.Name(f"_probe_{probe}", ast.Load()), [number, *arguments], [])
        return ast.copy_location(call, place)


def install(sources: dict[Path, Any]) -> None:
    """Give the functions of each imported file the code that they have in its source or tree."""
    codes, left = {}, [compile(source, path, "exec") for path, source in sources.items()]
    while left:
        code = left.pop()
        codes[code.co_filename, code.co_qualname, code.co_firstlineno] = code
        left += [it for it in code.co_consts if isinstance(it, types.CodeType)]
    for function in gc.get_objects():
        if type(function) is types.FunctionType:
            old = function.__code__
            if new := codes.get((old.co_filename, old.co_qualname, old.co_firstlineno)):
                function.__code__ = new
