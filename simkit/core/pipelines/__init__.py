"""Deploy pipelines: steps, a registry of runs, and provision, sync and git push on top."""

from simkit.core.pipelines.events import PipelineEvent
from simkit.core.pipelines.git_push import GitPushPipeline
from simkit.core.pipelines.ledger import MachineLedger, RecoveredMachine, TrackedMachine
from simkit.core.pipelines.provision import ProvisionPipeline
from simkit.core.pipelines.registry import RunRegistry
from simkit.core.pipelines.remote import MachineWorkload, SshAccess
from simkit.core.pipelines.run import PipelineReport, PipelineRun
from simkit.core.pipelines.steps import PipelineError, PipelineStep
from simkit.core.pipelines.subprocesses import SubprocessRunner
from simkit.core.pipelines.sync import SyncPipeline

__all__ = [
    "GitPushPipeline",
    "MachineLedger",
    "MachineWorkload",
    "PipelineError",
    "PipelineEvent",
    "PipelineReport",
    "PipelineRun",
    "PipelineStep",
    "ProvisionPipeline",
    "RecoveredMachine",
    "RunRegistry",
    "SshAccess",
    "SubprocessRunner",
    "SyncPipeline",
    "TrackedMachine",
]
