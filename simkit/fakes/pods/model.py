"""The [pods] section of a model."""

from typing import Annotated

import msgspec

from simkit.fakes.capacity import Price
from simkit.fakes.endpoints import Positive
from simkit.faults.kinds import Seconds

_Count = Annotated[int, msgspec.Meta(ge=0)]


class PodsModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    has_nodes: bool
    gpus: _Count
    gpu_quota: _Count
    usd_per_gpu_hour: Price
    schedule_s: Seconds
    boot_s: Seconds
    shutdown_s: Seconds
    silence_s: Seconds
    boot_failures: Positive
    page_size: Positive
    history_limit: Positive
    reorder_events: bool
