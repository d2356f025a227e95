"""The slow source that a snapshot cache stands in front of."""

from dataclasses import dataclass
from typing import Protocol

from simkit.ports.operations import operation, port

__all__ = ["Snapshot", "SnapshotPort"]


@dataclass(frozen=True)
class Snapshot:
    """An organisation's state at one moment. A later moment has a higher revision."""

    org: str | None
    revision: int

    def __str__(self) -> str:
        return f"revision {self.revision} of {self.org}"


@port("snapshots")
class SnapshotPort(Protocol):
    @operation("read", "fetch the snapshot of {org}")
    async def fetch(self, org: str | None = None) -> Snapshot:
        """The state at some moment between the call and its reply."""
