"""Finishes a search with each pair of fault and operation that it has reached and not yet tried.

An operation that only recovery calls is reached by repeating the faults that led to it.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from msgspec.structs import replace as edit

from simkit.engine.executor import Case, RunResult
from simkit.engine.inputs import Example
from simkit.engine.planner import injections_at
from simkit.fakes.machines.rental import TROUBLES
from simkit.faults.kinds import Bounds, Fault, Injection, Point, Selection
from simkit.wire.flight import SILENCES

_MAX_RUNS = 2_000
_WITNESSES = 3
# A fault may find nothing to act on, as an empty listing does on an empty account.
_TRIES = 4


class _Pair(NamedTuple):
    fault: Fault
    operation: str
    is_later: bool = False  # Than the operation's first call, when little is at stake yet.
    variant: int = 0


@dataclass(frozen=True)
class _Witness:
    """A run that made such calls, each with the number of its faults that came first."""

    example: Example
    case: Case
    calls: list[tuple[Point, int]]


class Pairing:
    """With `is_thorough`, a pair is tried alone, early and late, and in each of its forms."""

    def __init__(self, selection: Selection, bounds: Bounds, is_thorough: bool) -> None:
        self._selection = selection
        self._bounds = bounds
        self._is_thorough = is_thorough
        self._witnesses: dict[tuple[str, frozenset[Fault]], list[_Witness]] = {}
        self._struck: set[_Pair] = set()
        self._tries: Counter[_Pair] = Counter()
        self._aimed: Injection | None = None

    def learn(self, example: Example, run: RunResult) -> None:
        faults = run.case.faults
        for it in faults:
            is_alone = len(faults) == 1 and it.seconds == self._bounds.longest_s(it.fault)
            if is_alone or it == self._aimed or not self._is_thorough:
                self._struck.add(self._pair(it))
        if run.violation or run.discarded:
            return
        struck_at = {it.place for it in faults}
        calls: dict[tuple[str, frozenset[Fault]], list[tuple[Point, int]]] = {}
        earlier = 0
        for point in run.points:
            if point.place in struck_at:
                earlier += 1
            else:
                calls.setdefault((point.operation, point.possible), []).append((point, earlier))
        for kind, of_kind in calls.items():
            known = self._witnesses.setdefault(kind, [])
            if all(it.calls != of_kind for it in known):
                known.append(_Witness(example, run.case, of_kind))
                known.sort(key=lambda it: (len(it.case.faults), -len(it.calls)))
                del known[_WITNESSES:]

    def cases(self) -> Iterator[tuple[Example, Case]]:
        """Give `learn` each run before taking the next: it may have reached other operations."""
        before = None
        while before != (before := self._tries.total()):
            for witnesses in list(self._witnesses.values()):
                for example, case in self._cases_for(list(witnesses)):
                    if self._tries.total() > _MAX_RUNS:
                        return
                    yield example, case

    def _cases_for(self, witnesses: list[_Witness]) -> Iterator[tuple[Example, Case]]:
        # The middle call first, and then those at either end.
        places = [
            (witness, *witness.calls[int(share * (len(witness.calls) - 1) + 0.5)])
            for witness in witnesses
            for share in (0.5, 1, 0)
        ]
        seen = set()
        for witness, point, earlier in places:
            if (id(witness), point) in seen:
                continue
            seen.add((id(witness), point))
            for injection in self._injections_at(point):
                pair = self._pair(injection)
                if pair not in self._struck and self._tries[pair] < _TRIES:
                    self._tries[pair] += 1
                    self._aimed, case = injection, witness.case
                    yield witness.example, replace(case, faults=(*case.faults[:earlier], injection))

    def _injections_at(self, point: Point) -> Iterator[Injection]:
        is_create = self._is_thorough and Fault.NO_CAPACITY in point.possible
        forms = {
            Fault.LOST_REPLY: len(SILENCES) if Fault.NO_ANSWER in point.possible else 1,
            Fault.BOOT_FAILURE: len(TROUBLES),
            Fault.OPERATION_OUTAGE: 2,
        }
        for injection in injections_at(point, self._selection, self._bounds):
            for variant in range(forms.get(injection.fault, 1) if is_create else 1):
                yield edit(injection, variant=variant)

    def _pair(self, it: Injection) -> _Pair:
        is_of_a_call = it.fault.has_place and not it.operation.startswith("disk.")
        is_later = self._is_thorough and is_of_a_call and not it.variant and it.nth > 0
        return _Pair(it.fault, it.operation, is_later, it.variant)
