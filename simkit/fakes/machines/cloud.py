"""A GPU cloud's machines, as a plain state machine with a clock handed to it."""

import builtins
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from simkit.errors import InputError
from simkit.fakes.indexes import Roll
from simkit.fakes.inventory import Resource, ResourceSource
from simkit.fakes.machines.rental import TROUBLES, Rental
from simkit.fakes.machines.terms import Shutdown, VendorSpec
from simkit.fakes.machines.window import WHOLE, Window
from simkit.fakes.model import Model
from simkit.fakes.sections import GpuType, MachinesModel
from simkit.faults.backend import Backend, Choose, current_vendor
from simkit.faults.kinds import Fault
from simkit.ports import InvalidRequest, NoCapacity, NotFound, Page, QuotaExceeded, Unavailable
from simkit.ports.machines import Machine, MachineCapabilities, MachineSpec

_NAME = re.compile(r"[A-Za-z0-9.-]*[A-Za-z0-9]")
_TAG = re.compile(r"[A-Za-z0-9:_-]{1,255}")
_SHARES_OF_ADDRESS_DELAY = (1.0, 0.5, 0.0)


class FakeMachines(Backend, ResourceSource):
    """The port's methods without `async`, and the truth: `live`, `rentals` and the bill."""

    port_name = "machines"
    server_faults = frozenset(
        {Fault.STALE_READ, Fault.BOOT_FAILURE, Fault.PREEMPTION, Fault.SERVER_DELETE}
        | {Fault.PARTIAL_BATCH, Fault.REPEATED_ROW}
    )

    def __init__(
        self,
        model: MachinesModel,
        now: Callable[[], float],
        choose: Choose = lambda count: 0,
        *,
        stale_read_s: float = 0,
        late_apply_s: float = 0,
        shortage_s: float = 0,
    ) -> None:
        self.capabilities = MachineCapabilities(
            max(model.visibility_delay_s, stale_read_s),
            late_apply_s,
            model.max_name_length,
            model.tags,
            model.idempotency_keys,
        )
        self.rentals: dict[str, Rental] = {}  # Every machine that there has been, by id.
        self.next_trouble: str | None = None
        # If set, a new machine gets the addresses of the one that was destroyed last.
        self.reuses_addresses = False
        # The last refusal of a size or region that the model lacks, and a real cloud may have.
        self.lacked: str | None = None
        self._model = model
        self._vendors_models: dict[str | None, MachinesModel] = {}
        self._now = now
        self._choose = choose
        self._shortage_s = shortage_s
        self._regions: set[str | None] = {None}  # Beside the model's.
        self._sizes = {size.name: size for size in model.sizes}
        self._live: dict[str, Rental] = {}
        self._numbered: dict[int, Rental] = {}
        self._by_key: dict[str, Rental] = {}
        self._roll = Roll()
        self._freed: builtins.list[Rental] = []  # Gone, with addresses that no other has taken.
        self._scarce = (0.0, 0)  # Until then, only this many machines may ever have been made.
        self._in_use: Counter[str] = Counter()  # By size.
        self._rented: Counter[str | None] = Counter()  # By vendor.

    @property
    def model(self) -> MachinesModel:
        """That of the vendor whose route is asking."""
        return self._vendors_models.get(current_vendor.get(), self._model)

    def live(self) -> tuple[Machine, ...]:
        """Every machine that is being billed, oldest first, whether or not reads show it yet."""
        return tuple(rental.seen(self._now()) for rental in self._live.values())

    def resources(self) -> Sequence[Resource]:
        return [rental.as_resource(rental.seen(self._now())) for rental in self._live.values()]

    def offer(self, size: GpuType, region: str | None = None) -> None:
        """Accept a vendor's own size and region too. The model's size of that name comes first."""
        self._sizes.setdefault(size.name, size)
        self._regions.add(region)

    def extend_catalog(self, model: Model) -> None:
        self._model = model.machines
        for size in model.machines.sizes:
            self.offer(size)

    def add_vendor(self, name: str, model: Model) -> None:
        self._vendors_models[name] = model.machines

    def usd_per_hour(self, machine_id: str) -> float:
        return self._live[machine_id].current_usd_per_hour if machine_id in self._live else 0.0

    def bill_usd(self) -> float:
        """Everything owed so far. Time spent booting, failed or powered off counts."""
        return sum(rental.bill_usd(self._now()) for rental in self.rentals.values())

    def check_create(self, spec: MachineSpec, count: int = 1) -> None:
        """Raise what `create` would, if it were called that many times."""
        self._validate(spec)
        vendor = current_vendor.get()
        rented = len(self._live) if vendor is None else self._rented[vendor] + self._rented[None]
        if rented + count > self.model.quota:
            raise QuotaExceeded(f"the account may have {self.model.quota} machines at most")
        if self.stock(spec.size) < count:
            raise NoCapacity(f"no {spec.size} is available")

    def stock(self, size: str) -> float:
        """How many more of that size there is room for."""
        available = self._sizes[size].available
        left = math.inf if available is None else available - self._in_use[size]
        until_s, most = self._scarce
        return min(left, most - len(self.rentals)) if self._now() < until_s else left

    def create(self, spec: MachineSpec) -> Machine:
        key = spec.idempotency_key if self.model.idempotency_keys else ""
        if earlier := self._by_key.get(key):
            if earlier.spec != spec:
                raise InvalidRequest("that idempotency key came with another spec before")
            return earlier.seen(self._now())
        self.check_create(spec)
        size = self._sizes[spec.size]
        share = _SHARES_OF_ADDRESS_DELAY[self._choose(len(_SHARES_OF_ADDRESS_DELAY))]
        number, delay_s = len(self.rentals) + 1, share * self.model.address_delay_s
        rental = Rental(self.model, number, spec, size.usd_per_hour, self._now(), delay_s)
        if rental.terms.usd_per_hour is not None:
            rental.usd_per_hour = rental.terms.usd_per_hour
        if self._freed:
            former = self._freed.pop()
            rental.public_ip, rental.private_ip = former.first_public_ip, former.private_ip
        rental.first_public_ip = rental.public_ip
        rental.trouble, self.next_trouble = self.next_trouble, None
        self.rentals[rental.id] = self._live[rental.id] = self._numbered[number] = rental
        if key:
            self._by_key[key] = rental
        self._roll.add(number)
        self._in_use[spec.size] += 1
        self._rented[rental.vendor] += 1
        return rental.seen(self._now())

    def get(self, machine_id: str) -> Machine:
        at_s = self._now() - self._lag_s
        return self._found(machine_id, at_s).seen(at_s)

    def list(self, cursor: str | None = None) -> Page[Machine]:
        at_s = self._now() - self._lag_s
        if isinstance(cursor, Window):
            return cursor.over([rental.seen(at_s) for rental in self._listed(0, at_s)])
        if cursor is not None and cursor not in self.rentals:
            raise InvalidRequest(f"{cursor!r} is not a cursor from this listing")
        rest = self._listed(self.rentals[cursor].number if cursor else 0, at_s)
        shown = [*itertools.islice(rest, self.model.page_size + 1)]
        items = tuple(rental.seen(at_s) for rental in shown[: self.model.page_size])
        return Page(items, items[-1].id if len(shown) > len(items) else None)

    def power_off(self, machine_id: str) -> None:
        delay_s = machine_id.delay_s if isinstance(machine_id, Shutdown) else 0.0
        self._switch(self._unlocked(machine_id), on=False, delay_s=delay_s)

    def power_on(self, machine_id: str) -> None:
        rental = self._unlocked(machine_id)
        is_taken = self._now() < rental.taken_until_s or self.stock(rental.spec.size) < 1
        if is_taken and not rental.has_hardware:
            raise NoCapacity(f"the host of {machine_id} has no room to start it")
        self._switch(rental, on=True)

    def destroy(self, machine_id: str) -> None:
        self._end(self._unlocked(machine_id))

    def edit(self, rental: Rental, spec: MachineSpec) -> None:
        """For a vendor that can rename or retag a machine."""
        self._validate(spec)
        rental.spec = spec

    def spared(
        self, method: str, arguments: Mapping[str, Any], is_over_http: bool
    ) -> frozenset[Fault]:
        """Only paging by offset repeats a row. The port may stand for a vendor that pages so."""
        if method != "list" or not is_over_http:
            return frozenset()
        if not isinstance(cursor := arguments["cursor"], Window):
            return frozenset({Fault.REPEATED_ROW})
        return frozenset({Fault.REPEATED_ROW, Fault.SHIFTED_PAGE} if cursor.length == WHOLE else ())

    def apply_server_fault(
        self, fault: Fault, choose: Choose, target: str | None
    ) -> tuple[str, object] | None:
        """The target of a boot failure is one of `TROUBLES`; of the others, a machine's id."""
        if fault is Fault.BOOT_FAILURE:
            return self._spoil_a_boot(choose, target)
        if fault is Fault.PARTIAL_BATCH:
            self._scarce = (self._now() + self._shortage_s, len(self.rentals) + 1)
            return f"has room for only one more machine, for {self._shortage_s:g} s", None
        # Newest first: that is the one that a controller is most likely to be working on.
        candidates = [r for r in reversed(self._live.values()) if target in (None, r.id)]
        if fault is Fault.PREEMPTION:
            candidates = [r for r in candidates if r.terms.is_preemptible or not r.has_hardware]
        if not candidates:
            return None
        rental = candidates[choose(len(candidates))]
        if fault is Fault.SERVER_DELETE:
            self._end(rental)
            return f"{rental.id} is destroyed by someone else", rental.id
        if not rental.has_hardware:
            rental.taken_until_s = self._now() + self._shortage_s
            return f"someone else rents the hardware of {rental.id}, which is off", rental.id
        if rental.on_preemption is not None:
            return f"{rental.id} {rental.on_preemption()}", rental.id
        self._switch(rental, on=False)
        billed = ", and still billed" if rental.has_hardware else ""
        return f"{rental.id} is powered off by the cloud{billed}", rental.id

    def _spoil_a_boot(self, choose: Choose, target: str | None) -> tuple[str, object] | None:
        if target is not None and target not in TROUBLES:
            raise InputError(f"the target of a boot failure is one of: {', '.join(TROUBLES)}")
        trouble = target or [*TROUBLES][choose(len(TROUBLES))]
        booting = [r for r in self._live.values() if self._now() < r.booted_s and not r.trouble]
        if booting and target is None:
            booting[-1].trouble = trouble
            return f"{booting[-1].id} {TROUBLES[trouble]}", booting[-1].id
        self.next_trouble = trouble
        return f"the next machine {TROUBLES[trouble]}", None

    def _validate(self, spec: MachineSpec) -> None:
        model = self.model
        is_host_name = _NAME.fullmatch(spec.name) and len(spec.name) <= model.max_name_length
        if not (is_host_name or (isinstance(spec, VendorSpec) and spec.terms.any_name)):
            raise InvalidRequest(
                f"a name has up to {model.max_name_length} letters, digits, dots and dashes, "
                "and ends in a letter or digit"
            )
        if spec.size not in self._sizes:
            self.lacked = f"no size {spec.size!r}; there are {', '.join(self._sizes)}"
            raise InvalidRequest(self.lacked)
        if not spec.image:
            raise InvalidRequest("an image is required")
        if spec.region not in self._regions and spec.region not in model.regions:
            self.lacked = f"no region {spec.region!r}; there are {', '.join(model.regions)}"
            raise InvalidRequest(self.lacked)
        if spec.tags and not model.tags:
            raise InvalidRequest("this cloud has no tags")
        if not all(_TAG.fullmatch(tag) for tag in spec.tags):
            raise InvalidRequest("a tag has 1 to 255 letters, digits, colons, dashes, underscores")
        if len(spec.user_data.encode()) > model.max_user_data_bytes:
            raise InvalidRequest(f"user data may have {model.max_user_data_bytes:,} bytes at most")

    def _end(self, rental: Rental) -> None:
        self._live.pop(rental.id).destroyed_s = self._now()
        self._roll.remove(rental.number, rental.destroyed_s)
        self._in_use[rental.spec.size] -= rental.has_hardware
        self._rented[rental.vendor] -= 1
        if self.reuses_addresses:
            self._freed.append(rental)
        if rental.on_destroy is not None:
            rental.on_destroy()

    def _listed(self, after: int, at_s: float) -> Iterator[Rental]:
        rentals = (self._numbered[number] for number in self._roll.after(after, at_s))
        return (r for r in itertools.takewhile(self._is_indexed, rentals) if _exists(r, at_s))

    def _is_indexed(self, rental: Rental) -> bool:
        return rental.created_s + self.model.visibility_delay_s <= self._now() + 1e-9

    def _found(self, machine_id: str, at_s: float) -> Rental:
        rental = self.rentals.get(machine_id)
        hidden = rental and self.model.hidden_from_get and not self._is_indexed(rental)
        if rental is None or hidden or not _exists(rental, at_s):
            raise NotFound(f"machine {machine_id} was not found")
        return rental

    def _unlocked(self, machine_id: str) -> Rental:
        rental = self._found(machine_id, self._now())
        if self.model.locked_while_booting and self._now() < rental.booted_s:
            raise Unavailable(f"machine {machine_id} has an action under way")
        return rental

    def _switch(self, rental: Rental, *, on: bool, delay_s: float = 0.0) -> None:
        if delay_s == math.inf or on != (rental.status(self._now()) == "off"):
            return
        at_s = self._now() + delay_s
        self._in_use[rental.spec.size] -= rental.has_hardware
        if rental.switched_s and rental.switched_s[-1] > self._now():
            at_s = min(at_s, rental.switched_s.pop())  # A shutdown was under way.
        rental.switched_s.append(at_s)
        self._in_use[rental.spec.size] += rental.has_hardware


def _exists(rental: Rental, at_s: float) -> bool:
    return rental.is_on_account and rental.created_s <= at_s + 1e-9 < rental.destroyed_s
