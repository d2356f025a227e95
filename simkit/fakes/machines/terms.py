"""What a vendor's routes can tell the machines fake through the port, beyond the port's fields."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from simkit.ports.machines import MachineSpec


@dataclass(frozen=True)
class Terms:
    usd_per_hour: float | None = None  # None means the size's price.
    # If given, a machine that is off costs this, and gives up its hardware until it is on again.
    off_usd_per_hour: float | None = None
    is_preemptible: bool = True
    # If True, booting is free, and the model's minimum applies to each start.
    is_billed_per_start: bool = False
    boots_at_off_price: bool = False
    any_name: bool = False  # The vendor has checked the name, which need not be a host name.


@dataclass(frozen=True)
class VendorSpec(MachineSpec):
    """`details` are the vendor's own fields. A listing may need them before the create returns."""

    terms: Terms = field(default_factory=Terms)
    details: dict[str, Any] = field(default_factory=dict, repr=False, hash=False)


class Shutdown(str):
    """A machine's id for `power_off`, which then takes effect after a delay, or never."""

    delay_s: float

    @classmethod
    def of(cls, machine_id: str, delay_s: float) -> Shutdown:
        shutdown = cls(machine_id)
        shutdown.delay_s = delay_s
        return shutdown
