"""What a what-if found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from simkit.whatif.goals import Goal, GoalStatus
from simkit.whatif.kind import Timeline, WhatIfKind
from simkit.whatif.spec import Spec
from simkit.whatif.statistics import Estimate, Floats


@dataclass(frozen=True)
class WhatIfCase:
    params: dict[str, Any]
    metrics: dict[str, Estimate]
    # This case less the baseline, replication by replication.
    differences: dict[str, Estimate]
    goal: GoalStatus | None
    unstable: bool
    warmup_s: float
    # By "team", "gpu_type", "priority" or "pool", then by its name, some of the metrics.
    groups: dict[str, dict[str, dict[str, Estimate]]]
    # For the reports, and no part of the public API.
    curve_s: Floats = field(repr=False, compare=False)
    timeline: Timeline | None = field(repr=False, compare=False)
    spec: Spec = field(repr=False, compare=False)
    cautions: list[str] = field(repr=False, compare=False)


@dataclass(frozen=True)
class WhatIfTrace:
    """How a trace was read."""

    file: str
    format: str
    rows: int
    jobs: int
    columns: dict[str, str]  # By role.
    dropped: dict[str, int]  # By reason.
    recorded: dict[str, float]  # The waits that it records, as metrics. Empty if it has none.
    gpu_hours: float  # Of the jobs that are simulated.
    dropped_gpu_hours: dict[str, float]  # By reason.
    began: str | None  # The date of time 0, if it has dates.
    # For the reports, and no part of the public API.
    curve_s: Floats | None = field(repr=False, compare=False)


@dataclass(frozen=True)
class WhatIfDemand:
    """How the answer moves with more or less work."""

    scale: float
    kept: WhatIfCase  # The best setting, unchanged.
    best: WhatIfCase | None  # The cheapest that then meets the goals.


@dataclass(frozen=True)
class WhatIfSearch:
    """What the optimiser did."""

    ranges: dict[str, list[Any]]  # The values of each key.
    screened: list[WhatIfCase]  # Given up after a few replications, and so not among the cases.
    runs: int  # Replications, to find the best and confirm it.
    confirmation: WhatIfCase | None  # The best on fresh replications. None if nothing is random.
    confirmation_runs: int
    refuted: list[dict[str, Any]]  # Settings that seemed best until their fresh replications.
    demand: list[WhatIfDemand]
    demand_runs: int


@dataclass(frozen=True)
class Comparison:
    """All the cases of one what-if, and which is best."""

    title: str
    kind: str
    seed: int
    replications: int
    cases: list[WhatIfCase]
    goals: list[str]
    minimise: str
    best: WhatIfCase | None  # The cheapest case that meets the goals.
    baseline: WhatIfCase  # The best, or else the case as written, or else the first.
    traces: list[WhatIfTrace]
    warnings: list[str]
    # For the reports, and no part of the public API.
    definition: WhatIfKind = field(repr=False, compare=False)
    parsed_goals: list[Goal] = field(repr=False, compare=False)
    search: WhatIfSearch | None = None
