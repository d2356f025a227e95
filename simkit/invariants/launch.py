"""The rules for a program that brings a cluster up and takes it down.

Each judges an `Audit`, which holds only snapshots of the inventory. So they need no simulated
run: `objections(audit)` serves whoever can list the resources after a command.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from simkit.fakes.inventory import Resource
from simkit.invariants.base import Invariant
from simkit.invariants.inventory import (
    ForeignUntouched,
    NoBillingLeak,
    Resources,
    count_by_kind,
    surplus,
)
from simkit.kernel.history import Event
from simkit.ports import Endpoint, Machine, Pod
from simkit.wording import listed

# What "machines" means for a launcher: the first of these kinds that it makes.
_MACHINE_KINDS = ("machine", "pod", "endpoint")
_ACCESSORIES = frozenset({"volume", "address", "fleet", "spot-request"})
# Kubernetes gives a new pod the id of an old one.
Identity = tuple[str, str, float]


def identity(resource: Resource) -> Identity:
    return resource.kind, resource.id, resource.created_s


def machine_kind(made: Resources) -> str | None:
    """The kind that `up` promises a number of, given all that the launcher has made."""
    kinds = count_by_kind(made)
    return next(
        (it for it in (*_MACHINE_KINDS, *kinds) if kinds[it] and it not in _ACCESSORIES), None
    )


def is_up(resource: Resource) -> bool:
    """A kind that has no states is up as soon as it exists."""
    value = resource.value
    if isinstance(value, Pod):
        return value.phase in ("Running", "Succeeded") and not value.terminating
    return not isinstance(value, Machine | Endpoint) or value.status in ("active", "ready")


@dataclass(frozen=True)
class Audit:
    """What exists once a command has had its time. It is the data of an "audit" event."""

    command: Literal["up", "down"]
    # It "keeps failing" if it still does when it is called again with no faults left.
    ending: Literal["succeeds", "keeps failing", "still runs"]
    own: Resources  # What the launcher has made, and is not gone.
    machines: int  # What `up` promises.
    kind: str = "machine"
    # Those that were up during the call, and that the cloud then took away.
    taken: Resources = ()
    # What a first `up` left, if one has run with no fault.
    intended: Resources | None = None
    detail: str = ""  # How it failed, or what it waits for.
    # Other people's resources as they were, and those of them that still exist.
    foreign: Resources = ()
    foreign_now: Mapping[Identity, Resource] = field(default_factory=dict)


class Objection(NamedTuple):
    message: str
    resources: Resources = ()  # Those that are wrong.


class LaunchRule(Invariant):
    @staticmethod
    def objection(audit: Audit) -> Objection | None:
        raise NotImplementedError

    def on_audit(self, event: Event) -> None:
        if isinstance(event.data, Audit) and (found := self.objection(event.data)):
            self.fail(found.message, resources=found.resources)


class ForeignKept(LaunchRule, ForeignUntouched):
    @staticmethod
    def objection(audit: Audit) -> Objection | None:
        return tampering(audit.foreign, audit.foreign_now)


class BoundedWait(LaunchRule):
    name = "bounded-wait"
    meaning = "No command waits for ever while something that it made is billed."
    harm = "outage"

    @staticmethod
    def objection(audit: Audit) -> Objection | None:
        if audit.ending != "still runs" or not audit.own:
            return None
        told = f"`{audit.command}` does not end, with {named(audit.own)} billed. It {audit.detail}"
        return Objection(told, audit.own)


class UpMeansUp(LaunchRule):
    name = "up-means-up"
    meaning = "When `up` succeeds, the promised machines are up. With no faults left, it can."
    harm = "outage"

    @staticmethod
    def objection(audit: Audit) -> Objection | None:
        if audit.command != "up" or audit.ending == "still runs":
            return None
        if audit.ending == "keeps failing":
            return Objection(
                f"`up` fails with no faults left, even after `down`. It {audit.detail}"
            )
        machines = [it for it in audit.own if it.kind == audit.kind]
        working = {identity(it) for it in (*filter(is_up, machines), *audit.taken)}
        if len(working) >= audit.machines:
            return None
        idle = [it for it in machines if identity(it) not in working]
        told = f"`up` succeeded with {len(working)} of {audit.machines} {audit.kind}s up"
        return Objection(f"{told}. Not up: {named(idle)}" if idle else told, idle)


class DownMeansGone(LaunchRule):
    name = "down-means-gone"
    meaning = "When `down` succeeds, all that the launcher made goes, volumes and addresses too."
    harm = "leak"

    @staticmethod
    def objection(audit: Audit) -> Objection | None:
        if (audit.command, audit.ending) != ("down", "succeeds") or not audit.own:
            return None
        return Objection(f"`down` succeeded, and left {named(audit.own)}", audit.own)


class NothingSpare(LaunchRule):
    name, meaning = NoBillingLeak.name, NoBillingLeak.meaning
    harm = "leak"

    @staticmethod
    def objection(audit: Audit) -> Objection | None:
        if (audit.command, audit.ending) == ("down", "keeps failing") and audit.own:
            told = f"`down` fails with no faults left, and leaves {named(audit.own)}"
            return Objection(f"{told}. It {audit.detail}", audit.own)
        if (audit.command, audit.ending) != ("up", "succeeds"):
            return None
        if spare := _spare_machines(audit):
            count = f"{audit.machines + len(spare)} {audit.kind}s billed, not {audit.machines}"
            return Objection(f"`up` succeeded with {count}. Spare: {named(spare)}", spare)
        others = [it for it in audit.own if it.kind != audit.kind and it.usd_per_hour]
        if audit.intended is not None and (spare := surplus(others[::-1], audit.intended)):
            return Objection(
                f"another `up` added {named(spare)}, which the first did without", spare
            )
        return None


RULES = (ForeignKept, BoundedWait, UpMeansUp, DownMeansGone, NothingSpare)


def objections(audit: Audit) -> Iterator[tuple[type[LaunchRule], Objection]]:
    """The rules that are broken, the one to report first."""
    return ((rule, found) for rule in RULES if (found := rule.objection(audit)))


def tampering(foreign: Resources, now: Mapping[Identity, Resource]) -> Objection | None:
    for before in foreign:
        after = now.get(identity(before))
        if after is None or after.is_terminating > before.is_terminating:
            change = "destroyed"
        elif after.settings.get("power") != before.settings.get("power"):
            change = "switched on" if after.settings["power"] else "switched off"
        elif after.name != before.name:
            change = f"renamed to {after.name}"
        else:
            continue
        return Objection(f"{before.kind} {before} is someone else's, and was {change}")
    return None


def named(resources: Resources) -> str:
    return listed([f"{it.kind} {it.value or it}" for it in resources])


def _spare_machines(audit: Audit) -> Resources:
    """One that is on its way out, or costs nothing while it is not working, is no leak."""
    billed = [it for it in audit.own if it.kind == audit.kind and _is_billed(it)]
    # Of twins the older is as a rule the one whose reply was lost, and so the forgotten one.
    names = [it.qualified_name for it in billed]
    billed.sort(key=lambda it: (is_up(it), names.count(it.qualified_name) == 1))
    return billed[: max(len(billed) - audit.machines, 0)]


def _is_billed(resource: Resource) -> bool:
    if resource.is_terminating or (isinstance(resource.value, Pod) and resource.value.finished):
        return False
    return resource.usd_per_hour > 0 or is_up(resource)
