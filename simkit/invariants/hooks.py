"""Finds the hooks of an invariant, and refuses those that could never do their job."""

import dis
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import CodeType, MethodType
from typing import Any

from simkit.errors import InputError, suggestion
from simkit.faults.places import operations
from simkit.invariants.base import Invariant
from simkit.kernel import sources
from simkit.kernel.history import Event
from simkit.kernel.spelling import code_of, near_miss, words_around, words_in

CALL_KINDS = frozenset({"send", "effect", "reply"})
RUN_KINDS = CALL_KINDS | {"fault", "request", "command", "disk", "start", "process", "note", "calm"}
# Only the drivers of the stock suites record these.
SUITE_KINDS = frozenset(
    {
        *("begin", "end", "stuck", "audit", "billing", "settled", "hold", "release", "gate"),
        *("state", "overdue", "rest", "status", "close", "callback", "logged"),
        *("cancel", "cancelled", "cancel_refused"),
    }
)
_HOOKS = frozenset(f"on_{kind}" for kind in RUN_KINDS | SUITE_KINDS)
_OPERATION = re.compile(r"[a-z_]+\.[a-z_]+")


@dataclass(frozen=True)
class Hooks:
    kinds: tuple[str, ...]
    own_kinds: frozenset[str]  # Those whose hook is the user's code and not simkit's.
    ports: frozenset[str]  # Those that it is about. Empty if it does not say.
    can_fail: bool


def hooks_of(invariant: object) -> Hooks:
    if isinstance(invariant, type):
        raise InputError(f"sim.check takes an instance: write {invariant.__name__}()")
    rule: type = type(invariant)
    if not (hooks := _hooks_of(rule)).kinds:
        raise InputError(f"sim.check takes invariants with on_... methods, not {invariant}")
    return replace(hooks, ports=hooks.ports.union(getattr(invariant, "_ports", ())))


@functools.lru_cache(maxsize=256)
def _hooks_of(rule: type) -> Hooks:
    members = {
        name: member
        for base in reversed(rule.__mro__[:-1])
        for name, member in vars(base).items()
        if not name.startswith("__")
    }
    own = {
        name: code
        for name, member in members.items()
        for code in code_of([member])
        if not _is_stock(member)
    }
    words = {word for code in own.values() for word in words_in(code)}
    for name, code in own.items():
        if name in _HOOKS:
            _check_is_plain(rule, code)
        # A name may also be put together, as in getattr(self, f"on_{method}").
        elif name in words or (name.startswith("on_") and "on_" in words):
            continue
        elif _looks_like_a_hook(rule, name) and name not in words_around(rule):
            advice = suggestion(name, _HOOKS)
            raise InputError(f"nothing calls {_named(rule, code)}: it is no hook. {advice}")
    ports = _ports_named(rule, list(own.values()))
    return Hooks(
        tuple(name.removeprefix("on_") for name in sorted(_HOOKS & members.keys())),
        frozenset(name.removeprefix("on_") for name in _HOOKS & own.keys()),
        frozenset(ports),
        "fail" in words,
    )


def _is_stock(member: object) -> bool:
    return str(getattr(member, "__module__", "")).startswith("simkit.")


def _named(rule: type, code: CodeType) -> str:
    place = sources.place(code.co_filename, code.co_firstlineno)
    return f"{rule.__name__}.{code.co_name} ({place})"


def _looks_like_a_hook(rule: type, name: str) -> bool:
    """It may be meant to replace an inherited hook, but not one that stands beside it."""
    undefined = _HOOKS - next(vars(base) for base in rule.__mro__ if name in vars(base)).keys()
    return name.startswith("on_") or (name[0] != "_" and near_miss(name, undefined) is not None)


def _check_is_plain(rule: type, code: CodeType) -> None:
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_GENERATOR):
        raise InputError(
            f"{_named(rule, code)} would never run: a hook is a plain `def`, with no await or yield"
        )


def _ports_named(rule: type, codes: list[CodeType]) -> set[str]:
    """The ports of the operations that the methods compare `Call.operation` with."""
    known, found = operations(), set()
    ports = {name.partition(".")[0] for name in known}
    for code in codes:
        for word in _compared_with_operation(code):
            if meant := [name for name in known if name.endswith(f".{word}")]:
                raise InputError(
                    f"{_named(rule, code)} looks for the operation {word!r}, without its port. "
                    f"Write {' or '.join(map(repr, meant))}"
                )
        for word in sorted(words_in(code)) if "operation" in words_in(code) else ():
            port = word.partition(".")[0]
            if port in ports and "." in word and any(name.startswith(word) for name in known):
                found.add(port)
            elif _OPERATION.fullmatch(word) and near_miss(word, known):
                raise InputError(
                    f"{_named(rule, code)} looks for the unknown operation {word!r}. "
                    + suggestion(word, known)
                )
    return found - {"disk"}


def _compared_with_operation(code: CodeType) -> Iterator[object]:
    """The constants in `event.data.operation == ...` and in `call.operation in (...)`."""
    steps = list(dis.get_instructions(code)) if "operation" in code.co_names else []
    for owner, member, value, test in zip(steps, steps[1:], steps[2:], steps[3:], strict=False):
        is_operation = owner.argval in ("data", "call") and member.argval == "operation"
        if is_operation and value.opname == "LOAD_CONST":
            if test.opname == "COMPARE_OP":
                yield value.argval
            elif test.opname == "CONTAINS_OP" and isinstance(value.argval, tuple | frozenset):
                yield from sorted(value.argval, key=str)


def listener(invariant: Any, kind: str, hooks: Hooks) -> Callable[[Event], None]:
    hook: Callable[[Event], Any] = getattr(invariant, f"on_{kind}")
    if hooks.can_fail or kind not in hooks.own_kinds or not isinstance(invariant, Invariant):
        return hook

    def hear(rule: Invariant, event: Event) -> None:
        if hook(event) is False:
            name = _named(type(rule), hook.__code__)
            raise InputError(f"{name} returned False, which nothing reads. Call self.fail(message)")

    return MethodType(hear, invariant)
