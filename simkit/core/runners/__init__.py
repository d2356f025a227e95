"""Pools of pods that run jobs."""

from simkit.core.runners.controller import RunnerController, RunnerPlacement
from simkit.core.runners.decisions import PoolCensus, PoolLimits, PoolStatus
from simkit.core.runners.pool import RunnerError, RunnerJob, RunnerPool
from simkit.core.runners.runner import Runner
from simkit.core.runners.settings import RunnerSettings

__all__ = [
    "PoolCensus",
    "PoolLimits",
    "PoolStatus",
    "Runner",
    "RunnerController",
    "RunnerError",
    "RunnerJob",
    "RunnerPlacement",
    "RunnerPool",
    "RunnerSettings",
]
