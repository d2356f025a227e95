"""The small classes through which a controller joins a stock suite, and the suites' drivers."""

from simkit.suites.autoscaler import AutoscalerDriver, AutoscalerSubject
from simkit.suites.deploy_pipeline import (
    PipelineDriver,
    PipelineSubject,
    ProvisionJob,
    RegistrySubject,
    ScriptedStep,
    StepsJob,
)
from simkit.suites.launch_teardown import LauncherDriver, LauncherSubject
from simkit.suites.lease_cleanup import UpdaterSubject, WeightDriver, WeightSubject
from simkit.suites.queue_threshold import QueueDriver, QueueOrder, QueueSubject, SubmitterSubject
from simkit.suites.resources.driver import ResourceDriver
from simkit.suites.resources.subject import ManagerSubject, ResourceSubject
from simkit.suites.runner_pool import RunnerControllerSubject, RunnerDriver, RunnerSubject
from simkit.suites.snapshot_cache import CacheDriver, CacheSubject, SnapshotCacheSubject
from simkit.suites.subject import Subject

__all__ = [
    "AutoscalerDriver",
    "AutoscalerSubject",
    "CacheDriver",
    "CacheSubject",
    "LauncherDriver",
    "LauncherSubject",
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
    "Subject",
    "SubmitterSubject",
    "UpdaterSubject",
    "WeightDriver",
    "WeightSubject",
]
