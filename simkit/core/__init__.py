"""Production controllers. They see only ports, and run on any asyncio event loop."""

from simkit.core.cache import SnapshotCache
from simkit.core.file_store import FileStore
from simkit.core.pipelines import (
    GitPushPipeline,
    MachineLedger,
    MachineWorkload,
    PipelineError,
    PipelineEvent,
    PipelineReport,
    PipelineRun,
    PipelineStep,
    ProvisionPipeline,
    RecoveredMachine,
    RunRegistry,
    SshAccess,
    SubprocessRunner,
    SyncPipeline,
    TrackedMachine,
)
from simkit.core.resources.manager import ResourceError, ResourceManager, Undeployed
from simkit.core.resources.records import TrackedResource
from simkit.core.retry import RetryPolicy
from simkit.core.runners import *  # noqa: F403
from simkit.core.submitter import (
    CandidateFileError,
    SubmitCandidate,
    SubmitDecision,
    Submitter,
    SubmitterSettings,
    load_candidates,
    model_key,
)
from simkit.core.weights import (
    StagedWeights,
    WeightIndex,
    WeightSettings,
    WeightUpdateError,
    WeightUpdater,
    pack_weights,
    weights_digest,
)

__all__ = [
    "CandidateFileError",
    "FileStore",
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
    "ResourceError",
    "ResourceManager",
    "RetryPolicy",
    "RunRegistry",
    "SnapshotCache",
    "SshAccess",
    "StagedWeights",
    "SubmitCandidate",
    "SubmitDecision",
    "Submitter",
    "SubmitterSettings",
    "SubprocessRunner",
    "SyncPipeline",
    "TrackedMachine",
    "TrackedResource",
    "Undeployed",
    "WeightIndex",
    "WeightSettings",
    "WeightUpdateError",
    "WeightUpdater",
    "load_candidates",
    "model_key",
    "pack_weights",
    "weights_digest",
]
