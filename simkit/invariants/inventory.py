"""The rules over the inventory. Suites, scenarios and `probe` share their names and meanings."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from simkit.errors import InputError
from simkit.fakes.inventory import Resource, ResourceSource
from simkit.invariants.base import Invariant
from simkit.kernel.history import Event

Resources = Sequence[Resource]  # Oldest first.


def count_by_kind(resources: Resources) -> Counter[str]:
    return Counter(resource.kind for resource in resources)


def duplicates(resources: Resources, intended: Resources = ()) -> list[Resource]:
    """Those beyond one for each name, or as many as `intended` has. The oldest is the original."""
    allowed = Counter(resource.qualified_name for resource in intended)
    # A name that `intended` does not have may be drawn afresh in each run.
    allowed_otherwise = max(allowed.values(), default=1)
    seen: Counter[tuple[str, ...]] = Counter()
    found = []
    for resource in resources:
        name = resource.qualified_name
        seen[name] += 1
        if seen[name] > allowed.get(name, allowed_otherwise):
            found.append(resource)
    return found


def surplus(resources: Resources, intended: Resources) -> list[Resource]:
    """Those beyond the intended number of their kind. Names may differ from run to run."""
    names = {resource.qualified_name for resource in intended}
    found: list[Resource] = []
    for kind, count in (count_by_kind(resources) - count_by_kind(intended)).items():
        of_kind = [resource for resource in resources if resource.kind == kind]
        found += sorted(of_kind, key=lambda resource: resource.qualified_name in names)[:count]
    return found


class _Listed(ResourceSource):
    def __init__(self, inventory: Callable[[], Resources]) -> None:
        self._inventory = inventory

    def resources(self) -> Resources:
        return self._inventory()


class InventoryRule(Invariant):
    """Watches the resources of one built-in port, or with `sim.inventory` those of every kind."""

    def __init__(
        self, cloud: ResourceSource | Callable[[], Resources], names: Iterable[str] = ()
    ) -> None:
        """A resource whose name contains one of `names` counts as that name's."""
        if not (isinstance(cloud, ResourceSource) or callable(cloud)):
            raise InputError(
                f"{type(self).__name__} takes sim.truth(EndpointPort), or sim.inventory with no "
                f"brackets, not this {type(cloud).__name__}"
            )
        self._source = cloud if isinstance(cloud, ResourceSource) else _Listed(cloud)
        self._ports = (self._source.port_name,) if self._source.port_name else ()
        names = [names] if isinstance(names, str) else names
        self._ranks = {name: rank for rank, name in enumerate(dict.fromkeys(names))}
        self._lengths = sorted(set(map(len, self._ranks)), reverse=True)
        self._owners: dict[str, str] = {}

    def _owner(self, cloud_name: str | None) -> str | None:
        if cloud_name and cloud_name not in self._owners:
            self._owners[cloud_name] = self._longest_name_in(cloud_name)
        return cloud_name and self._owners[cloud_name]

    def _longest_name_in(self, cloud_name: str) -> str:
        """Of equally long ones, the first that was given. With none, the cloud's name itself."""
        for length in self._lengths:
            starts = range(len(cloud_name) - length + 1)
            if found := self._ranks.keys() & {cloud_name[at : at + length] for at in starts}:
                return min(found, key=self._ranks.__getitem__)
        return cloud_name

    @functools.cached_property
    def _live(self) -> Callable[[str], Resources]:
        """Gives the resources that count as a name's, oldest first."""
        return self._source.by_owner(self._owner)


class OneLivePerName(InventoryRule):
    name = "one-live-per-name"
    harm = "leak"
    meaning = "No name has more live resources of one kind than intended, which as a rule is one."

    def on_effect(self, event: Event) -> None:
        call = event.data
        port = call.operation.partition(".")[0]
        if call.error or not call.writes or self._source.port_name not in ("", port):
            return
        if port != "endpoints":
            self._judge(self._source.resources())
        elif call.result is not None:
            # An account may hold thousands, and only this name can have gained one.
            self._judge(self._live(self._owner(call.result.config.name) or ""))

    def on_request(self, event: Event) -> None:
        """A route that calls no port may have entered a resource of its own."""
        if not self._source.port_name:
            self._judge(self._source.resources())

    def _judge(self, resources: Resources) -> None:
        if len(resources) < 2:
            return
        owned = [replace(it, name=self._owner(it.name) or "") for it in resources]
        for extra in duplicates(owned):
            twins = [it for it in owned if it.qualified_name == extra.qualified_name]
            ids = " and ".join(twin.id for twin in twins)
            message = f"{len(twins)} {extra.kind}s named {extra.name} are live: {ids}"
            self.fail(message, resources=twins[:-1])


@dataclass(frozen=True)
class BillingAudit:
    """The data of a "billing" event, which a suite records when the controller has had its time."""

    # The ids that a newly started process says it knows of. None if it was not asked.
    tracked: Collection[str] | None = None
    # The controller has been restarted with no faults left, so nothing is excused any more.
    final: bool = False


class Surplus(str):
    """A reason that would hold as well for any other resource of that kind and status."""


class NoBillingLeak(InventoryRule):
    """`unwanted(resource, audit)` gives the reason why a resource should be gone by now, or None.

    Resources that exist when the rule is made are someone else's.
    """

    name = "no-billing-leak"
    harm = "leak"
    meaning = "Every resource that is being billed is still wanted, and the controller knows of it."

    def __init__(
        self,
        cloud: ResourceSource | Callable[[], Resources],
        unwanted: Callable[[Resource, BillingAudit], str | None],
    ) -> None:
        InventoryRule.__init__(self, cloud)
        self._unwanted = unwanted
        self._strangers = {resource.key for resource in self._source.resources()}

    def on_billing(self, event: Event) -> None:
        audit: BillingAudit = event.data
        leaks, is_surplus = {}, True
        for resource in self._source.resources():
            if resource.key in self._strangers:
                continue
            reason = self._unwanted(resource, audit)
            if reason is None and audit.tracked is not None and resource.id not in audit.tracked:
                reason = "the controller does not know of it"
            if reason is not None:
                leaks[resource] = f"{resource.value or resource} is still billed, but {reason}"
                is_surplus &= isinstance(reason, Surplus)
        if leaks:
            self.fail("; ".join(leaks.values()), resources=leaks, is_surplus=is_surplus)


# What is intended differs for each of these, so a suite or `probe` supplies the test.


class NoOrphans(Invariant):
    name = "no-orphans"
    harm = "leak"
    meaning = "Every live resource is accounted for, by the controller's records or a clean run."


class Converges(Invariant):
    name = "converges"
    harm = "outage"
    meaning = "Once the faults stop, the live resources come to be what was asked for, and stay so."


class WithinMax(Invariant):
    name = "within-max"
    harm = "leak"
    meaning = "A controller never has more machines, pods or jobs than its maximum, in any state."


class ForeignUntouched(Invariant):
    name = "foreign-untouched"
    meaning = "What is someone else's is never destroyed, renamed, or switched on or off."
    harm = "damage"
