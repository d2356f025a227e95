"""Which fake stands behind which port."""

from collections.abc import Callable
from typing import Any

from simkit.fakes.endpoints import FakeEndpoints
from simkit.fakes.model import Model
from simkit.faults.proxy import Backend
from simkit.ports import EndpointPort


def _endpoints(model: Model, now: Callable[[], float]) -> Backend:
    # An ordinary request is in flight for a while too.
    late_apply_s = max(model.bounds.late_apply_s, model.latency.slowest_s)
    return FakeEndpoints(
        model.endpoints, now, stale_read_s=model.bounds.stale_read_s, late_apply_s=late_apply_s
    )


FAKES: dict[Any, Callable[[Model, Callable[[], float]], Backend]] = {EndpointPort: _endpoints}
