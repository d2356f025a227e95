"""Joins a pipeline controller to `deploy-pipeline`."""

from simkit.invariants.pipeline_jobs import ProvisionJob, StepsJob
from simkit.subjects.pipelines.driver import PipelineDriver, ScriptedStep
from simkit.subjects.pipelines.subject import PipelineSubject, RegistrySubject

__all__ = [
    "PipelineDriver",
    "PipelineSubject",
    "ProvisionJob",
    "RegistrySubject",
    "ScriptedStep",
    "StepsJob",
]
