"""The source behind a snapshot cache."""

from typing import Any

from simkit.fakes.snapshots.source import FakeSnapshots
from simkit.fakes.world import Builder
from simkit.ports import SnapshotPort

FAKES: dict[Any, Builder] = {SnapshotPort: lambda world: FakeSnapshots(world.model.snapshots)}
