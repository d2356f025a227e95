"""The `[snapshots]` section of a model."""

import msgspec

from simkit.faults.kinds import Seconds


class SnapshotsModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    fetch_s: Seconds
    hang_s: Seconds

    def __post_init__(self) -> None:
        if self.hang_s < self.fetch_s:
            raise ValueError("hang_s must be at least fetch_s")
