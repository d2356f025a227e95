"""Production controllers. They see only ports, and run on any asyncio event loop."""

from simkit.core.file_store import FileStore
from simkit.core.resources.manager import ResourceError, ResourceManager, Undeployed
from simkit.core.resources.records import TrackedResource
from simkit.core.retry import RetryPolicy

__all__ = [
    "FileStore",
    "ResourceError",
    "ResourceManager",
    "RetryPolicy",
    "TrackedResource",
    "Undeployed",
]
