"""The `[commands]` section of a model file."""

from typing import Annotated

import msgspec

from simkit.faults.kinds import Seconds

Markers = list[Annotated[str, msgspec.Meta(min_length=1)]]


class CommandsModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    connect_timeout_s: Seconds
    bootstrap_s: Seconds
    training_s: Seconds
    training_lines: Annotated[int, msgspec.Meta(ge=1, le=10_000)]
    bootstrap_markers: Markers
    training_markers: Markers
