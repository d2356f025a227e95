"""One machine's whole life, from which its state at any moment follows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from typing import Any, Literal

from simkit.fakes.inventory import Resource
from simkit.fakes.machines.terms import Terms, VendorSpec
from simkit.fakes.sections import MachinesModel
from simkit.faults.backend import current_caller, current_vendor
from simkit.ports.machines import Machine, MachineSpec

# How a machine can disappoint, in the order in which its owner would find out.
TROUBLES = {
    "failed": "fails to boot",
    "stuck": "never finishes booting",
    "no-address": "never gets a public address",
    "no-ssh": "never answers SSH",
    "bootstrap-fails": "fails in its first-boot script",
    "bootstrap-hangs": "hangs in its first-boot script",
    "training-fails": "fails in training",
}
# Set aside for benchmarks, so no real host has one.
_FIRST_PUBLIC = int(IPv4Address("198.18.0.0"))
_FIRST_PRIVATE = int(IPv4Address("10.0.0.0"))


@dataclass(eq=False)
class Rental:
    model: MachinesModel
    number: int
    spec: MachineSpec
    usd_per_hour: float
    created_s: float
    address_delay_s: float
    trouble: str | None = None
    destroyed_s: float = math.inf
    # When it was switched off, on, off and so on.
    switched_s: list[float] = field(default_factory=list)
    created_by: str | None = field(default_factory=current_caller.get)
    vendor: str | None = field(default_factory=current_vendor.get)
    # Until then, the hardware that it gave up when it went off is someone else's.
    taken_until_s: float = 0.0
    # For its vendor to set. `on_preemption` replaces the power-off, and says what it did instead.
    scope: str = ""
    on_destroy: Callable[[], object] | None = None
    on_preemption: Callable[[], str] | None = None
    other_ips: set[str] = field(default_factory=set)  # Such as a reserved one.
    adjustment_usd: float = 0.0  # For the time that it ran at earlier prices.

    def __post_init__(self) -> None:
        self.terms = self.spec.terms if isinstance(self.spec, VendorSpec) else Terms()
        self.id = f"m-{self.number}"
        # A vendor may give it another later, such as one that the account has reserved.
        self.public_ip = self.first_public_ip = str(IPv4Address(_FIRST_PUBLIC + self.number))
        self.private_ip = str(IPv4Address(_FIRST_PRIVATE + self.number))

    @property
    def details(self) -> dict[str, Any]:
        return self.spec.details if isinstance(self.spec, VendorSpec) else {}

    @property
    def is_on_account(self) -> bool:
        """Of the vendor whose route is asking. One put straight into the fake is every vendor's."""
        return self.vendor is None or current_vendor.get() in (None, self.vendor)

    @property
    def has_hardware(self) -> bool:
        return self.terms.off_usd_per_hour is None or len(self.switched_s) % 2 == 0

    @property
    def current_usd_per_hour(self) -> float:
        return self.usd_per_hour if self.has_hardware else self.terms.off_usd_per_hour or 0.0

    @property
    def booted_s(self) -> float:
        return self.created_s + self.model.boot_s

    @property
    def addressed_s(self) -> float:
        never = self.trouble in ("failed", "stuck", "no-address")
        return math.inf if never else self.booted_s + self.address_delay_s

    @property
    def ssh_s(self) -> float:
        return math.inf if self.trouble == "no-ssh" else self.addressed_s + self.model.ssh_delay_s

    def status(self, at_s: float) -> Literal["booting", "active", "off", "failed"]:
        switched_s = [moment_s for moment_s in self.switched_s if moment_s <= at_s]
        if len(switched_s) % 2:
            return "off"
        if self.trouble == "stuck" or at_s < max([self.created_s, *switched_s]) + self.model.boot_s:
            return "booting"
        return "failed" if self.trouble == "failed" else "active"

    def answers_ssh(self, at_s: float) -> bool:
        return self.ssh_s <= at_s < self.destroyed_s and self.status(at_s) == "active"

    def goes_down_s(self, after_s: float) -> float:
        """When a connection made at this moment breaks, as far as is known yet."""
        return min([self.destroyed_s, *(s for s in self.switched_s if s >= after_s)])

    def seen(self, at_s: float) -> Machine:
        spec, has_booted = self.spec, at_s >= self.booted_s
        return Machine(
            self.id,
            spec.name,
            spec.size,
            spec.region or self.model.regions[0],
            self.status(at_s),
            self.public_ip if at_s >= self.addressed_s else None,
            self.private_ip if has_booted and self.trouble not in ("failed", "stuck") else None,
            spec.tags,
        )

    def as_resource(self, seen: Machine) -> Resource:
        settings = {**vars(self.spec), "power": seen.status != "off"}
        settings.pop("terms", None)
        del settings["idempotency_key"]
        settings |= settings.pop("details", {})
        price, origin = self.current_usd_per_hour, (self.created_s, self.created_by, self.scope)
        return Resource(
            "machine", seen.id, seen.name, price, *origin, settings=settings, value=seen
        )

    def bill_usd(self, at_s: float) -> float:
        end_s, off_s = min(at_s, self.destroyed_s), 0.0
        if self.terms.is_billed_per_start:
            return self._billed_per_start_s(end_s) * self.usd_per_hour / 3600
        if self.terms.off_usd_per_hour is not None:
            moments_s = [min(moment_s, end_s) for moment_s in (*self.switched_s, end_s)]
            off_s = sum(on - off for off, on in zip(moments_s[::2], moments_s[1::2], strict=False))
        if self.terms.boots_at_off_price:
            boot_s = math.inf if self.trouble == "stuck" else self.model.boot_s
            off_s += sum(min(off - on, boot_s) for on, off in self._spells(end_s))
        on_s = max(math.ceil(round(end_s - self.created_s - off_s, 6)), self.model.minimum_billed_s)
        usd = (on_s * self.usd_per_hour + off_s * (self.terms.off_usd_per_hour or 0)) / 3600
        return usd + self.adjustment_usd

    def reprice(self, usd_per_hour: float, now_s: float) -> None:
        owed_usd, self.usd_per_hour = self.bill_usd(now_s), usd_per_hour
        self.adjustment_usd += owed_usd - self.bill_usd(now_s)

    def _spells(self, end_s: float) -> list[tuple[float, float]]:
        """Each time that it went on, with the time that it went off."""
        moments_s = [min(it, end_s) for it in (self.created_s, *self.switched_s, end_s)]
        return list(zip(moments_s[::2], moments_s[1::2], strict=False))

    def _billed_per_start_s(self, end_s: float) -> float:
        spells = self._spells(end_s)
        lengths_s = (math.ceil(round(off - on - self.model.boot_s, 6)) for on, off in spells)
        return sum(max(it, self.model.minimum_billed_s) for it in lengths_s if it > 0)
