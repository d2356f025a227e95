"""Production controllers. They see only ports, and run on any asyncio event loop."""

from simkit.core.cache import *  # noqa: F403
from simkit.core.file_store import FileStore
from simkit.core.pipelines import *  # noqa: F403
from simkit.core.resources.manager import ResourceError, ResourceManager, Undeployed
from simkit.core.resources.records import TrackedResource
from simkit.core.retry import RetryPolicy
from simkit.core.runners import *  # noqa: F403
from simkit.core.submitter import *  # noqa: F403
from simkit.core.weights import *  # noqa: F403

__all__ = [
    "FileStore",
    "ResourceError",
    "ResourceManager",
    "RetryPolicy",
    "TrackedResource",
    "Undeployed",
]
