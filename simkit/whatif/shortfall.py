"""How far a case is from its goals, as one number that is above 0 for a miss."""

import math
from collections.abc import Sequence

import numpy as np

from simkit.whatif.goals import Goal
from simkit.whatif.kind import CURVE_PERCENTS, WAIT_PERCENTS, WhatIfKind
from simkit.whatif.results import WhatIfCase

_LEAST_MISS = 0.01
_WEIGHT_OF_A_PERCENTILE = 0.1
_NOT_MEASURED = 3.0
_ALL_WORK_DROPPED = 5.0  # Worse than any wait.


def shortfall(
    goals: Sequence[Goal], kind: WhatIfKind, case: WhatIfCase, *, is_final: bool = True
) -> float:
    """A goal is met by a whole interval. Until all replications are in, the mean is used."""
    miss = max(_of_goal(goal, case, is_final) for goal in goals)
    if case.goal == "met" or (case.goal == "unsure" and not is_final):
        return min(miss, 0.0)
    lost = sum(case.metrics[name].value or 0 for name in kind.lost if name in case.metrics)
    loss = math.asinh(math.log1p(lost)) + _ALL_WORK_DROPPED * _share_dropped(case)
    return max(miss, _LEAST_MISS) + loss * (case.goal == "missed")


def _share_dropped(case: WhatIfCase) -> float:
    """One rejected job may be most of the work, and the rest then hardly waits."""
    if "gpu_hours" not in case.metrics:
        return 0.0
    return (case.metrics["gpu_hours_dropped"].value or 0) / (case.metrics["gpu_hours"].value or 1)


def _of_goal(goal: Goal, case: WhatIfCase, is_final: bool) -> float:
    """Waits span orders of magnitude, and only those near the limit need telling apart."""
    estimate = goal.estimate(case.metrics, case.groups)
    if estimate.value is None:
        return _NOT_MEASURED
    bound = estimate.high if goal.is_ceiling else estimate.low
    value = bound if is_final and bound is not None else estimate.value
    miss = _apart(value, goal.limit) * (1 if goal.is_ceiling else -1)
    percent = WAIT_PERCENTS.get(goal.metric, 100)
    if percent == 100 or goal.by or not goal.is_ceiling or np.isnan(case.curve_s).any():
        return miss
    # A percentile leaps from nothing to a whole boot, but the share over the limit moves smoothly.
    curve_s = case.curve_s * (value / estimate.value if estimate.value else 1)
    late = 100 - float(np.interp(goal.limit + 1e-9, curve_s, CURVE_PERCENTS))
    return _apart(late, 100 - percent) + _WEIGHT_OF_A_PERCENTILE * max(miss, 0)


def _apart(value: float, limit: float) -> float:
    floor = 0.3 * limit or 1.0
    return math.asinh(math.log((max(value, 0) + floor) / (limit + floor)))
