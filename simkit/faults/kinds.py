"""What a fault is, the bounds on faults, and a fault aimed at one point of one run."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

import msgspec

from simkit import plugins
from simkit.errors import InputError, suggestion

Seconds = Annotated[float, msgspec.Meta(ge=0, le=30 * 86_400)]
Moment = Literal["send", "arrival", "result", "reply"]
Need = Literal["connection", "fake", "kill", "process", "signal", "task"]
ENTRY_POINT_GROUP = "simkit.faults"
READS, WRITES = ("read", "list"), ("write", "create")
CALLS = (*READS, *WRITES)
DISK_OPERATIONS = tuple(
    f"disk.{name}"
    for name in (
        *("create", "write", "mkdir", "commit", "open", "read", "truncate", "fsync", "rename"),
        *("remove", "link", "list", "lock", "unlock", "committed", "stat"),
    )
)
_FAULTS: dict[str, Fault] = {}


class _FaultType(type):
    def __getattr__(cls, constant: str) -> Fault:
        """`define_fault` sets constants such as `Fault.KILL`, so only a wrong one comes here."""
        raise AttributeError(f"Fault has no attribute {constant!r}")

    def __iter__(cls) -> Iterator[Fault]:
        return (fault for fault in _FAULTS.values() if fault.is_builtin)


class Fault(str, metaclass=_FaultType):
    """A fault's name, with what `define_fault` was told about it. Each name has one object.

    A token is read before the module that defines its fault, so the name can come first.
    """

    meaning = ""
    is_builtin = False
    at: frozenset[str] = frozenset()
    when: Moment
    needs: Need | None
    bound: str | float
    simpler: Fault | None
    moves: Literal["earlier", "first"] | None
    has_place: bool
    action: Callable[[Any], object]

    def __new__(cls, name: str) -> Fault:
        return _FAULTS.setdefault(str(name), super().__new__(cls, name))

    def __reduce__(self) -> tuple[Any, ...]:
        return Fault, (self.value,)

    @property
    def value(self) -> str:
        return str(self)


def define_fault(
    name: str,
    meaning: str,
    *,
    at: Iterable[str] | str,
    when: Moment = "send",
    needs: Need | None = None,
    bound: str | float = 0,
    simpler: str | None = None,
    moves: Literal["earlier", "first"] | None = None,
    has_place: bool = True,
) -> Callable[[Callable[[Any], object]], Fault]:
    """Make a fault of a function that takes the `Exchange`, or the file operation, that it hits.

    `at`: any of "read", "list", "write", "create", "http" and operations such as "disk.write".
    `when`: as the call is sent, as it arrives, once it has a result, or before the reply leaves.
    `needs`: a "fake" that lists it in `server_faults`, or a caller that has what is named.
    `bound`: its longest length in seconds, or the key of the model's `[bounds]` that limits it.
    `simpler`, `moves`: the fault that the shrinker tries in its place, and where it moves it to.
    `has_place`: False if it changes the world and not the call, so ids leave the call out.
    """
    places = frozenset([at] if isinstance(at, str) else at)
    if not re.fullmatch(r"[a-z][a-z0-9-]*", name) or name == "all" or Fault(name).is_builtin:
        raise InputError(f"a fault needs a new name in lower case and dashes, not {name!r}")
    for option, given, known in (
        ("at", places or [""], (*CALLS, "http", *DISK_OPERATIONS)),
        ("when", [when], get_args(Moment)),
        ("needs", [needs] if needs else [], get_args(Need)),
        ("moves", [moves] if moves else [], ("earlier", "first")),
        ("bound", [bound] if isinstance(bound, str) else [], Bounds.__struct_fields__),
    ):
        for wrong in sorted(set(given).difference(known)):
            raise InputError(f"{name} cannot have {option}={wrong!r}. {suggestion(wrong, known)}")
    # It must be defined already, so that no two faults shrink into each other for ever.
    simpler_fault = parse_fault(simpler) if simpler else None

    def define(action: Callable[[Any], object]) -> Fault:
        fault = Fault(name)
        fault.meaning, fault.action = meaning or name, action
        fault.at, fault.when, fault.needs, fault.bound = places, when, needs, bound
        fault.simpler, fault.moves, fault.has_place = simpler_fault, moves, has_place
        if getattr(action, "__module__", "").startswith("simkit.faults.builtin."):
            fault.is_builtin = True
            setattr(Fault, name.upper().replace("-", "_"), fault)
        possible_faults.cache_clear()
        return fault

    return define


def parse_fault(name: str) -> Fault:
    """The fault of that name. An installed package's is loaded only when it is asked for."""
    fault = Fault(name)
    if not fault.meaning and (entry := plugins.entry_points(ENTRY_POINT_GROUP).get(fault)):
        plugins.load(entry)
    if not fault.meaning:
        known = [it for it in _FAULTS.values() if it.meaning]
        known += map(Fault, plugins.entry_points(ENTRY_POINT_GROUP))
        raise InputError(f"unknown fault {name!r}. {suggestion(fault, known)}")
    return fault


@functools.cache
def possible_faults(
    kinds: tuple[str, ...], offers: frozenset[str], of_fake: frozenset[Fault] = frozenset()
) -> frozenset[Fault]:
    """What can strike a point of these `kinds`, given what its caller and its fake offer."""

    def is_offered(fault: Fault) -> bool:
        if fault.needs == "fake":
            return fault in of_fake
        is_in_time = fault.when != "send" or "sending" in offers
        return fault.needs is None or (fault.needs in offers and is_in_time)

    return frozenset(it for it in _FAULTS.values() if it.at.intersection(kinds) and is_offered(it))


class Bounds(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How bad a fault can be. No controller survives an unbounded one."""

    outage_s: Seconds
    rate_limit_s: Seconds
    late_reply_s: Seconds
    late_apply_s: Seconds
    stale_read_s: Seconds
    pause_s: Seconds
    clock_step_s: Seconds
    wrong_listings: Annotated[int, msgspec.Meta(ge=0)]
    calm_s: Annotated[float, msgspec.Meta(gt=0, le=30 * 86_400)]
    grace_s: Seconds = 30
    operation_outage_s: Seconds = 10_800
    refusals: Annotated[int, msgspec.Meta(ge=1)] = 1000
    no_answer_s: Seconds = 86_400
    stale_demand_s: Seconds = 600
    recurrences: Annotated[int, msgspec.Meta(ge=0)] = 30

    def longest_s(self, fault: Fault) -> float:
        """Zero for a fault that has no duration."""
        if not isinstance(fault.bound, str):
            return float(fault.bound)
        return getattr(self, fault.bound) if fault.bound.endswith("_s") else 0.0


@dataclass(frozen=True, slots=True)
class Point:
    """The `nth` call of `operation` in a step of the scenario, and what can go wrong there."""

    step: int
    operation: str
    nth: int
    possible: frozenset[Fault]

    @property
    def place(self) -> tuple[int, str, int]:
        return self.step, self.operation, self.nth


class Injection(msgspec.Struct, frozen=True, array_like=True):
    fault: Fault
    step: int
    operation: str
    nth: int
    seconds: Annotated[float, msgspec.Meta(ge=-30 * 86_400, le=30 * 86_400)] = 0.0
    # How often it comes back, in this step or later ones, with one good call in between.
    recurrences: Annotated[int, msgspec.Meta(ge=0)] = 0
    # Added to what the fault chooses, such as how a boot fails, so that a plan can ask for each.
    variant: Annotated[int, msgspec.Meta(ge=0)] = 0

    @property
    def place(self) -> tuple[int, str, int]:
        return self.step, self.operation, self.nth


@dataclass(frozen=True)
class FiredFault:
    """The data of a "fault" event. `target` is the resource that a server-side fault changed."""

    fault: Fault
    operation: str
    target: Any = None

    def __str__(self) -> str:
        return f"{self.fault}@{self.operation}" if self.fault.has_place else self.fault.value


def is_at(operation: str, place: str) -> bool:
    """Whether `place` names a port's operation, or a request such as "GET example.com/jobs"."""
    if " " in operation:
        is_below = "/" in place and f"{operation.partition(' ')[2]}/".startswith(
            f"{place.rstrip('/')}/"
        )
        return is_below or place in ("", "http", operation)
    return place in ("", operation, *operation.split("."))


class Selection:
    """The faults that a scenario asks for: "lost-reply", "kill@disk", "error|refused@get"."""

    def __init__(self, names: Iterable[str] | str) -> None:
        # "all" leaves out other people's faults, so that installing a package changes no result.
        builtin = tuple(Fault)
        self._places: dict[Fault, list[str]] = {}
        # By name as given: the faults, and their place.
        self.entries: dict[str, tuple[tuple[Fault, ...], str]] = {}
        for name in [names] if isinstance(names, str) else names:
            kinds, _, place = name.partition("@")
            faults = builtin if kinds == "all" else tuple(map(parse_fault, kinds.split("|")))
            self.entries[str(name)] = (faults, place)
            for fault in faults:
                self._places.setdefault(fault, []).append(place)
        # The built-in faults and the others that are named, in the order that a search takes them.
        self.candidates = tuple(dict.fromkeys([*builtin, *self._places]))
        # A list of most of the faults means whichever of them can strike.
        is_blanket = len({faults for faults, _ in self.entries.values()}) > len(builtin) / 2
        self.required = {} if is_blanket else self.entries

    def __bool__(self) -> bool:
        return bool(self._places)

    @property
    def is_everything(self) -> bool:
        return all("" in self._places.get(fault, ()) for fault in Fault)

    @property
    def wants_any_sigterm(self) -> bool:
        """To a process with no handler it is one more kill, which is wasted if those are on."""
        asked, killing = (self._places.get(it, []) for it in (Fault.SIGTERM, Fault.KILL))
        return any(place not in killing for place in asked)

    def allows(self, fault: Fault, operation: str) -> bool:
        return any(is_at(operation, place) for place in self._places.get(fault, ()))

    def met_by(self, fired: FiredFault) -> list[str]:
        """The names in `required` that ask for this."""
        return [
            name
            for name, (faults, place) in self.required.items()
            if fired.fault in faults and is_at(fired.operation, place)
        ]
