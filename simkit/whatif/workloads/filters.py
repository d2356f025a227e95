"""Which of a trace's rows the what-if file asks for."""

import contextlib
import datetime
import fnmatch
import functools
import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from simkit.whatif.spec import DAY_S
from simkit.whatif.workloads.formats import column_named
from simkit.whatif.workloads.notation import Ambiguous, Notation
from simkit.whatif.workloads.spec import Wanted, Workload

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISON = re.compile(r"(<=?|>=?|)\s*(-?\d+(?:\.\d+)?)")
_LIKE_A_COMPARISON = re.compile(r"[<>]=?\s*-?\.?\d|[!=]=|=\s*[\d.]+$")
# A column, whether a cell in it drops the row, and the reason to give.
Rule = tuple[int, Callable[[str], bool], str]


def filter_rules(workload: Workload, header: Sequence[str]) -> list[Rule]:
    rules = []
    for key, name, choices in _filters(workload):
        for text in (str(wanted).strip() for wanted in choices):
            if _LIKE_A_COMPARISON.match(text) and not _COMPARISON.fullmatch(text):
                raise ValueError(
                    f"workload.{key}.{name}: {text!r} cannot be compared. Write <, <=, > or >= "
                    "and a plain number, in the column's own unit or else in seconds"
                )
        drops = functools.partial(_drops, choices, key == "exclude", workload.decimal)
        reason = f"is left out by {key}.{name}"
        rules.append((column_named(name, header, key), functools.cache(drops), reason))
    return rules  # type: ignore[return-value]


def idle_filters(
    workload: Workload, header: Sequence[str], seen: Mapping[int, Collection[str]]
) -> Iterator[str]:
    """Warnings, since a mistyped value would change the workload unnoticed."""
    for key, name, choices in _filters(workload):
        cells = seen[column_named(name, header, key)]
        for wanted in choices:
            with contextlib.suppress(Ambiguous):
                if not any(_matches(cell, wanted, workload.decimal) for cell in cells):
                    yield f"No row has {wanted!r} for {key}.{name}."


def _filters(workload: Workload) -> Iterator[tuple[str, str, Sequence[Wanted]]]:
    for key, table in (("where", workload.where), ("exclude", workload.exclude)):
        for name, wanted in table.items():
            yield key, name, wanted if isinstance(wanted, list) else [wanted]


def _drops(choices: Sequence[Wanted], on_match: bool, decimal: str | None, cell: str) -> bool:
    return any(_matches(cell, wanted, decimal) for wanted in choices) == on_match


def _matches(cell: str, wanted: Wanted, decimal: str | None) -> bool:
    text = str(wanted).strip().lower()
    if asked := _COMPARISON.fullmatch(text):
        try:
            number = Notation(decimal=decimal).length_s(cell)
        except ValueError:
            return False
        return bool(_COMPARISONS.get(asked[1], operator.eq)(number, float(asked[2])))
    # A cell may be a list of labels, or a Slurm state with who caused it.
    whole = cell.lower()
    parts = (whole, whole.partition(" by ")[0], *whole.split(","))
    return any(part.strip() == text or fnmatch.fnmatchcase(part.strip(), text) for part in parts)


def window_s(workload: Workload, first_s: float) -> tuple[float, float]:
    """The arrival times to keep. A length of time counts from the trace's own zero or start."""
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
        if clock == "number" and is_dated and at_s < 1e8:
            at_s += first_s
        is_whole_day = key == "until" and clock != "number" and ":" not in text
        edges_s.append(at_s + DAY_S * is_whole_day)
    return edges_s[0], edges_s[1]
