"""Which of a trace's rows the what-if file asks for."""

import contextlib
import datetime
import fnmatch
import functools
import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from simkit.core.submitter.keys import folded
from simkit.errors import suggestion
from simkit.files.durations import seconds_of
from simkit.whatif.spec import DAY_S
from simkit.whatif.workloads.gpu_cells import gpu_types
from simkit.whatif.workloads.headings import column_named, stem_and_unit
from simkit.whatif.workloads.jobs import TYPE_SEPARATOR, Flags
from simkit.whatif.workloads.notation import Ambiguous, Notation, epoch_unit_s
from simkit.whatif.workloads.spec import Wanted, Workload

_MAX_CHARACTERS = 1_000
_MAX_EDGE_S = 2.5e11  # From 1970, nearly to the last year that a date can have.
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISON = re.compile(r"(<=?|>=?|)\s*(-?\d+(?:\.\d+)?)")
_WITH_A_UNIT = re.compile(r"(<=?|>=?)\s*(\d.*[^\W\d])")
_LIKE_A_COMPARISON = re.compile(r"[<>]=?\s*-?\.?\d|[!=]=|=\s*[\d.]+$")
# A column, whether a cell in it drops the row, and the reason to give.
Rule = tuple[int, Callable[[str], bool], str]
Test = Callable[[str], bool]


def filter_rules(workload: Workload, header: Sequence[str]) -> list[Rule]:
    return [
        (index, functools.cache(functools.partial(_drops, tests.values(), key)), _reason(key, name))
        for key, name, index, tests in _of_columns(workload, header)
    ]


def idle_filters(
    workload: Workload, header: Sequence[str], seen: Mapping[int, Collection[str]]
) -> Iterator[str]:
    """Warnings, since a mistyped value would change the workload unnoticed."""
    for key, name, index, tests in _of_columns(workload, header):
        for wanted, matches in tests.items():
            with contextlib.suppress(Ambiguous):
                if not any(map(matches, seen[index])):
                    yield f"No row has {wanted!r} for {key}.{name}."


def by_gpu_type(
    workload: Workload, header: Sequence[str], types: Sequence[str]
) -> Iterator[tuple[str, Flags]]:
    """The rows to drop by a type that no column of that name holds, as in gres/gpu:h100=8."""
    for key, name, choices in _filters(workload):
        if not _is_of_types(name, header):
            continue
        patterns = [gpu_types(str(wanted)) or str(wanted) for wanted in choices]
        present = {each for cell in set(types) for each in cell.split(TYPE_SEPARATOR)}
        for pattern in patterns:
            if not fnmatch.filter(present, pattern):
                advice = suggestion(pattern, present - {""}) if any(present) else "None has one."
                raise ValueError(
                    f"workload.{key}.{name}: no job has the type {pattern!r}. {advice}"
                )
        named = {each for pattern in patterns for each in fnmatch.filter(present, pattern)}
        matches = np.array([not named.isdisjoint(cell.split(TYPE_SEPARATOR)) for cell in types])
        yield _reason(key, name), matches == (key == "exclude")


def _is_of_types(name: str, header: Sequence[str]) -> bool:
    return folded(name) == "gputype" and "gputype" not in map(folded, header)


def _reason(key: str, name: str) -> str:
    return f"is left out by {key}.{name}"


def _filters(workload: Workload) -> Iterator[tuple[str, str, Sequence[Wanted]]]:
    for key, table in (("where", workload.where), ("exclude", workload.exclude)):
        for name, wanted in table.items():
            choices = wanted if isinstance(wanted, list) else [wanted]
            if any(len(str(choice)) > _MAX_CHARACTERS for choice in choices):
                raise ValueError(
                    f"workload.{key}.{name}: it may have {_MAX_CHARACTERS:,} characters at most"
                )
            yield key, name, choices


def _of_columns(
    workload: Workload, header: Sequence[str]
) -> Iterator[tuple[str, str, int, dict[Wanted, Test]]]:
    for key, name, choices in _filters(workload):
        if _is_of_types(name, header):
            continue
        index = column_named(name, header, key)
        try:
            tests = {wanted: _test(wanted, header[index], workload) for wanted in choices}
        except ValueError as error:
            raise ValueError(f"workload.{key}.{name}: {error}") from None
        yield key, name, index, tests


def _drops(tests: Collection[Test], key: str, cell: str) -> bool:
    return any(matches(cell) for matches in tests) == (key == "exclude")


def _test(wanted: Wanted, heading: str, workload: Workload) -> Test:
    text = str(wanted).strip().lower()
    if asked := _COMPARISON.fullmatch(text):
        return functools.partial(_compares, asked[1], float(asked[2]), 1.0, workload.decimal)
    if asked := _WITH_A_UNIT.fullmatch(text):
        unit_s = stem_and_unit(heading)[1] or seconds_of(f"1 {workload.duration_unit or 's'}")
        limit_s = seconds_of(asked[2])
        return functools.partial(_compares, asked[1], limit_s, unit_s, workload.decimal)
    if _LIKE_A_COMPARISON.match(text):
        raise ValueError(
            f"{text!r} cannot be compared. Write <, <=, > or >=, and then a plain number "
            'or a length of time such as "5 min"'
        )
    return functools.partial(_reads_as, text)


def _compares(relation: str, limit: float, unit_s: float, decimal: str | None, cell: str) -> bool:
    try:
        number = Notation(decimal=decimal).length_s(cell, unit_s)
    except ValueError:
        return False
    return bool(_COMPARISONS.get(relation, operator.eq)(number, limit))


def _reads_as(text: str, cell: str) -> bool:
    # A cell may be a list of labels, or a Slurm state with who caused it.
    whole = cell.lower()
    parts = (whole, whole.partition(" by ")[0], *whole.split(","))
    return any(part.strip() == text or fnmatch.fnmatchcase(part.strip(), text) for part in parts)


def window_s(workload: Workload, first_s: float) -> tuple[float, float]:
    """The time to simulate. A length of time counts from the trace's own zero or start."""
    is_dated = first_s > 1e8
    edges_s = []
    for key, default_s in (("since", -float("inf")), ("until", float("inf"))):
        if (value := getattr(workload, key)) is None:
            edges_s.append(default_s)
            continue
        text = value.isoformat() if isinstance(value, datetime.date) else str(value).strip()
        try:
            at_s, clock = Notation(date_order=workload.date_order).moment(text)
        except Ambiguous as error:
            raise ValueError(f"workload.{key}: {text!r} {error}") from None
        except ValueError:
            raise ValueError(
                f"workload.{key}: {text!r} is not a date or a length of time"
            ) from None
        if clock != "number" and not is_dated:
            raise ValueError(f"workload.{key}: the trace has no dates; give a time such as '14d'")
        if clock == "number" and is_dated:
            at_s = at_s * unit_s if (unit_s := epoch_unit_s(at_s)) else first_s + at_s
        if clock == "number" and abs(at_s) > _MAX_EDGE_S:
            raise ValueError(f"workload.{key}: {text!r} is thousands of years outside the trace")
        is_whole_day = key == "until" and clock != "number" and ":" not in text
        edges_s.append(at_s + DAY_S * is_whole_day)
    if edges_s[0] >= edges_s[1]:
        raise ValueError("workload.until: it is not after since, so no job is left")
    return edges_s[0], edges_s[1]
