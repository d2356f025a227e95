"""The [pods] section of a model."""

from typing import Annotated

import msgspec

from simkit.faults.kinds import Seconds

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Positive = Annotated[int, msgspec.Meta(ge=1)]


class PodsModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    has_nodes: bool
    gpus: _Count
    gpu_quota: _Count
    usd_per_gpu_hour: Annotated[float, msgspec.Meta(ge=0, le=1e6)]
    schedule_s: Seconds
    boot_s: Seconds
    shutdown_s: Seconds
    silence_s: Seconds
    boot_failures: _Positive
    page_size: _Positive
    history_limit: _Positive
    reorder_events: bool
