"""The small classes through which a controller joins a stock suite, and the suites' drivers."""

from simkit.subjects.autoscaler import AutoscalerDriver, AutoscalerSubject
from simkit.subjects.cache import CacheDriver, CacheSubject, SnapshotCacheSubject
from simkit.subjects.pipelines import (
    PipelineDriver,
    PipelineSubject,
    ProvisionJob,
    RegistrySubject,
    ScriptedStep,
    StepsJob,
)
from simkit.subjects.resource_driver import ResourceDriver
from simkit.subjects.resources import ManagerSubject, ResourceSubject
from simkit.subjects.runners import RunnerControllerSubject, RunnerDriver, RunnerSubject
from simkit.subjects.submitter import QueueDriver, QueueOrder, QueueSubject, SubmitterSubject
from simkit.subjects.weights import UpdaterSubject, WeightDriver, WeightSubject

__all__ = [
    "AutoscalerDriver",
    "AutoscalerSubject",
    "CacheDriver",
    "CacheSubject",
    "ManagerSubject",
    "PipelineDriver",
    "PipelineSubject",
    "ProvisionJob",
    "QueueDriver",
    "QueueOrder",
    "QueueSubject",
    "RegistrySubject",
    "ResourceDriver",
    "ResourceSubject",
    "RunnerControllerSubject",
    "RunnerDriver",
    "RunnerSubject",
    "ScriptedStep",
    "SnapshotCacheSubject",
    "StepsJob",
    "SubmitterSubject",
    "UpdaterSubject",
    "WeightDriver",
    "WeightSubject",
]
