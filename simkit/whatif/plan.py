"""The cases that a what-if file asks for, ready to simulate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from simkit.whatif.goals import Goal
from simkit.whatif.kind import WhatIfKind
from simkit.whatif.ranges import Point, Range
from simkit.whatif.spec import Spec
from simkit.whatif.workloads.spec import Workload
from simkit.whatif.workloads.trace import Trace


@dataclass(frozen=True)
class PlannedCase:
    params: dict[str, Any]
    spec: Spec
    trace: Trace | None
    is_as_written: bool  # Its varied keys have the values that the file's own sections give.

    @property
    def workload(self) -> Workload | None:
        return getattr(self.spec, "workload", None)


@dataclass(frozen=True)
class Space:
    """The settings among which the optimiser chooses."""

    ranges: list[Range]
    case_at: Callable[[Point], PlannedCase | None]  # None for one that cannot be.
    first: Point  # One that can.


@dataclass(frozen=True)
class WhatIfPlan:
    title: str
    kind: WhatIfKind
    cases: list[PlannedCase]
    replications: int
    goals: list[Goal]
    minimise: str
    warnings: list[str]
    space: Space | None = None  # With it, the cases are only those that were checked.
