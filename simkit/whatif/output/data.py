"""A result for programs and spreadsheets."""

import csv
import io
import json
import math
import re
from collections.abc import Collection, Iterable
from dataclasses import asdict
from typing import Any

from simkit.whatif.output import advice
from simkit.whatif.output.formatting import setting
from simkit.whatif.results import Comparison, WhatIfCase, WhatIfSearch, WhatIfTrace
from simkit.whatif.spec import FORMAT
from simkit.whatif.statistics import Estimate

_Row = tuple[list[Any], dict[str, Estimate]]  # Its labels, and its figures.
_BOUNDS = {"value": "", "low": "_low", "high": "_high"}
# Some spreadsheets also start a cell after a semicolon, a tab or a line break.
_BEFORE_A_FORMULA = re.compile(r"""(^|[;\t\n])(?=[ "]*[-=+@])""")


def to_json(result: Comparison) -> str:
    def index(wanted: WhatIfCase | None) -> int | None:
        return next((at for at, case in enumerate(result.cases) if case is wanted), None)

    document = {
        "format": FORMAT,
        "kind": result.kind,
        "title": result.title,
        "seed": result.seed,
        "replications": result.replications,
        "goals": result.goals,
        "minimise": result.minimise,
        "best": index(result.best),
        "baseline": index(result.baseline),
        "nearest": index(advice.nearest(result)),
        "cause": advice.cause(result),
        "period": advice.period(result),
        "assumptions": advice.assumptions(result),
        "search": result.search and _search(result.search),
        "warnings": result.warnings,
        "traces": [_trace(trace) for trace in result.traces],
        "cases": [_case(case) for case in result.cases],
    }
    return json.dumps(document, indent=2, allow_nan=False, default=str) + "\n"


def _trace(trace: WhatIfTrace) -> dict[str, Any]:
    return {key: value for key, value in vars(trace).items() if key != "curve_s"}


def _case(case: WhatIfCase) -> dict[str, Any]:
    return {
        "params": case.params,
        "goal": case.goal,
        "unstable": case.unstable,
        "warmup_s": case.warmup_s,
        "metrics": {name: asdict(each) for name, each in case.metrics.items()},
        "differences": {name: asdict(each) for name, each in case.differences.items()},
        "groups": {
            by: {
                group: {name: asdict(each) for name, each in metrics.items()}
                for group, metrics in named.items()
            }
            for by, named in case.groups.items()
        },
    }


def _search(search: WhatIfSearch) -> dict[str, Any]:
    return {
        "settings": math.prod(map(len, search.ranges.values())),
        "runs": search.runs,
        "screened": [case.params for case in search.screened],
        "confirmation": search.confirmation and _case(search.confirmation),
        "confirmation_runs": search.confirmation_runs,
        "refuted": search.refuted,
        "demand": [
            {"scale": each.scale, "kept": _case(each.kept), "best": each.best and _case(each.best)}
            for each in search.demand
        ],
        "demand_runs": search.demand_runs,
    }


def to_csv(result: Comparison) -> str:
    rows = (
        ([*case.params.values(), case.goal or "", case is result.best, case.unstable], case.metrics)
        for case in result.cases
    )
    return _csv(
        [*result.baseline.params, "goal", "best", "unstable"], result.baseline.metrics, rows
    )


def groups_to_csv(result: Comparison) -> str:
    """A row for each team, GPU type, priority and pool of each case."""
    rows = [
        ([*case.params.values(), case is result.best, by, group], metrics)
        for case in result.cases
        for by, named in case.groups.items()
        for group, metrics in named.items()
    ]
    measured = {name for _, metrics in rows for name in metrics}
    names = [name for name in result.definition.metrics if name in measured]
    return _csv([*result.baseline.params, "best", "by", "group"], names, rows)


def _csv(headings: list[str], names: Collection[str], rows: Iterable[_Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    bounds = [name + ending for name in names for ending in _BOUNDS.values()]
    writer.writerow([*map(_as_text, headings), *bounds])
    for labels, metrics in rows:
        figures = [getattr(metrics.get(name), bound, None) for name in names for bound in _BOUNDS]
        writer.writerow([*map(_as_text, labels), *figures])
    return text.getvalue()


def _as_text(value: Any) -> str:
    """A spreadsheet runs text that starts like a formula."""
    text = setting(value)
    if isinstance(value, int | float):
        return text
    return _BEFORE_A_FORMULA.sub(r"\1'", text.strip().replace("\r", "\n"))
