"""Lets other threads run during a busy wait, such as `while not self.ready: pass`.

Such a loop reaches no seam. So when code starts a thread, its files are searched for loops that
change nothing, and only a process that has one is traced.
"""

from __future__ import annotations

import ast
import functools
import re
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from simkit.kernel import sources
from simkit.kernel.context import local, real_world
from simkit.kernel.objects import Attached, SimProcess, SimThread
from simkit.sandbox import user_code

_FIRST_PAUSE_S, _PAUSE_GROWTH = 0.001, 1.1
_LIKELY = re.compile(rb"\bwhile\b[^:]*:(\s|#.*)*+(pass\b|continue\b|if\b|\.\.\.)")
_QUESTIONS = {
    *("all", "any", "bool", "callable", "getattr", "hasattr", "isinstance", "len"),
    *("done", "empty", "is_alive", "is_set", "locked", "qsize", "ready", "running"),
    *("monotonic", "now", "perf_counter", "time", "utcnow"),
}
_IDLE = (ast.While, ast.If, ast.Pass, ast.Continue, ast.Break, ast.Return, ast.Raise, ast.Expr)
_ACTS = (ast.Await, ast.Yield, ast.YieldFrom, ast.NamedExpr)
Trace = Callable[[FrameType, str, Any], Any]


@Attached
def _files_of(process: SimProcess) -> set[str]:
    return set()


def _only_waits(node: ast.AST) -> bool:
    if isinstance(node, ast.Return | ast.Raise):
        return True
    if isinstance(node, ast.Call):
        if getattr(node.func, "attr", getattr(node.func, "id", "")) not in _QUESTIONS:
            return False
    elif isinstance(node, _ACTS) or (isinstance(node, ast.stmt) and not isinstance(node, _IDLE)):
        return False
    return all(map(_only_waits, ast.iter_child_nodes(node)))


@functools.cache
def _busy_waits(file: str) -> dict[int, range]:
    """The lines of each such loop, by the one on which its body begins."""
    try:
        with real_world(), open(file, "rb") as opened:
            source = opened.read()
        nodes = ast.walk(ast.parse(source)) if _LIKELY.search(source) else ()
    except (OSError, SyntaxError, ValueError):
        return {}
    loops = [it for it in nodes if isinstance(it, ast.While) and _only_waits(it)]
    return {it.body[0].lineno: range(it.lineno, (it.end_lineno or 0) + 1) for it in loops}


def _busy_waits_in(file: str) -> dict[int, range]:
    may_change = file.startswith(sources.focus.disk)
    return _busy_waits.__wrapped__(file) if may_change else _busy_waits(file)


def _files_behind(thread: threading.Thread) -> Iterator[str]:
    codes = [frame.f_code for frame in sources.outward(sys._getframe())]
    for function in (getattr(thread, "_target", None), thread.run):
        codes += filter(None, [getattr(function, "__code__", None)])
    for file in {code.co_filename for code in codes}:
        if user_code.is_local(file) or user_code.is_installed(file):
            yield file


def look_around(starter: SimThread, thread: threading.Thread) -> None:
    """Call it on the thread that starts another."""
    _files_of(starter.process).update(filter(_busy_waits_in, _files_behind(thread)))
    watch(starter)


def watch(thread: SimThread) -> None:
    """Call it on that thread."""
    files = _files_of(thread.process)
    if not files:
        return
    usual: Any = sys.gettrace()
    if not isinstance(usual, _Calls):
        sys.settrace(_Calls(files, usual))
    for frame in sources.outward(sys._getframe()):
        if frame.f_code.co_filename in files and not isinstance(frame.f_trace, _Lines):
            frame.f_trace = _Lines(frame, frame.f_trace)


class _Calls:
    def __init__(self, files: set[str], usual: Trace | None) -> None:
        self._files, self._usual = files, usual

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        inner = None
        if self._usual is not None:
            inner = self._usual(frame, event, argument)
            sys.settrace(self)  # coverage.py puts itself back.
        return _Lines(frame, inner) if frame.f_code.co_filename in self._files else inner


class _Lines:
    """Follows one frame, and from a loop's second turn on pauses a little longer each time."""

    def __init__(self, frame: FrameType, usual: Trace | None) -> None:
        self._usual = usual
        self._loops = _busy_waits_in(frame.f_code.co_filename)
        self._inside = range(0)
        self._pause_s = _FIRST_PAUSE_S
        frame.f_trace_lines = True

    def __call__(self, frame: FrameType, event: str, argument: Any) -> _Lines:
        if self._usual is not None:
            self._usual(frame, event, argument)
        line, thread = frame.f_lineno, local.sim_thread
        if event != "line" or thread is None or thread.kernel.observing:
            return self
        if line not in self._inside:
            self._inside, self._pause_s = self._loops.get(line, range(0)), _FIRST_PAUSE_S
        elif line in self._loops:
            thread.kernel.sleep(thread, self._pause_s, "the end of a busy wait")
            self._pause_s *= _PAUSE_GROWTH
        return self
