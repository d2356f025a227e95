"""The `[tasks]` section of a model file."""

from typing import Annotated, Literal

import msgspec

from simkit.fakes.endpoints import Positive
from simkit.faults.kinds import Seconds

Names = Annotated[list[Annotated[str, msgspec.Meta(min_length=1)]], msgspec.Meta(min_length=1)]


class TasksModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    gpus: Names
    frameworks: Names
    slots: Annotated[int, msgspec.Meta(ge=1, le=100_000)]
    run_s: Annotated[list[Seconds], msgspec.Meta(min_length=1)]
    visibility_delay_s: Seconds
    page_size: Positive
    max_page_size: Positive
    order: Literal["newest-first", "oldest-first", "last-updated-first"]
    queue_limit: Annotated[int, msgspec.Meta(ge=0)]
    rejects_duplicates: bool
    archives_finished: bool
