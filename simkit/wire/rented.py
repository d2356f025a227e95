"""One vendor's share of the machines fake, which all the vendors of a world have in common."""

import re
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from simkit.fakes.machines import FakeMachines
from simkit.fakes.machines.rental import Rental
from simkit.fakes.machines.terms import Terms, VendorSpec
from simkit.fakes.machines.window import WHOLE, Window
from simkit.fakes.model import load_model
from simkit.fakes.sections import GpuType
from simkit.ports import Machine, MachinePort, MachineSpec, NotFound
from simkit.wire.vendor import Vendor, model_of

T = TypeVar("T")


@dataclass(frozen=True)
class _Contract(Terms):
    record: Any = None


class Rented(Generic[T]):
    """Its machines, each with a record of what the port has no field for.

    A machine that was put straight into the fake is every vendor's, and has no record.
    """

    def __init__(
        self, vendor: Vendor, model_name: str, size: re.Pattern[str], region: re.Pattern[str]
    ) -> None:
        self.port = vendor.port(MachinePort)
        self.truth: FakeMachines = vendor.truth(MachinePort)
        # The world's model has other vendors' hardware too, and perhaps none of this one's.
        given, own = vendor.model.machines, load_model(model_name).machines
        sizes = [it for it in given.sizes if size.fullmatch(it.name)] or own.sizes
        self.sizes = {it.name: it for it in sizes}
        # Two vendors' regions can look alike, so a merged list cannot be split again.
        if vendor.model.vendor_models and (unmerged := model_of(type(vendor))):
            given = unmerged.model.machines
        self.regions = [it for it in given.regions if region.fullmatch(it)] or own.regions
        for it in sizes:
            self.truth.offer(it)

    def has_stock(self, size: GpuType) -> bool:
        return self.truth.stock(size.name) > 0

    async def create(self, spec: MachineSpec, terms: Terms, record: T) -> Rental:
        self.truth.offer(self.sizes[spec.size], spec.region)
        given = vars(terms) | {"any_name": True}
        contract = _Contract(**given, record=record)
        spec = replace(spec, name=spec.name or _no_name(len(self.truth.rentals) + 1))
        return self.rental(await self.port.create(VendorSpec(**vars(spec), terms=contract)))

    def find(self, number: int | None) -> Rental:
        """Also one that is gone. It is no call of the port's."""
        rental = self.truth.rentals.get(f"m-{number}")
        if rental is None or not rental.is_on_account:
            raise NotFound("there is no such instance")
        return rental

    async def get(self, number: int | None) -> Machine:
        return await self.port.get(f"m-{number}")

    async def all(self) -> tuple[Machine, ...]:
        return tuple((await self.port.list(Window.of(bool, 0, WHOLE))).items)

    async def reboot(self, rental: Rental) -> None:
        """One call, so that no fault can leave it off half way."""
        await self.port.power_on(rental.id)
        self.truth.power_off(rental.id)
        self.truth.power_on(rental.id)

    def rename(self, rental: Rental, name: str) -> None:
        rental.spec = replace(rental.spec, name=name or _no_name(rental.number))

    def rental(self, machine: Machine) -> Rental:
        return self.truth.rentals[machine.id]

    def record(self, rental: Rental) -> T | None:
        return rental.terms.record if isinstance(rental.terms, _Contract) else None


def _no_name(number: int) -> str:
    """Machines with no name are not duplicates of each other."""
    return f"unnamed-{number}"
