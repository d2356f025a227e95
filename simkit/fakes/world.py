"""What a fake is built from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from simkit.faults.backend import Backend, Choose

if TYPE_CHECKING:
    from simkit.fakes.model import Model


@dataclass(frozen=True)
class World:
    model: Model
    now: Callable[[], float]
    choose: Choose
    fake_of: Callable[[Any], Any]  # The same run's fake for another port.

    @property
    def late_apply_s(self) -> float:
        # An ordinary request is in flight for a while too.
        return max(self.model.bounds.late_apply_s, self.model.latency.slowest_s)


Builder = Callable[[World], Backend]
