"""The operations that a fault can be aimed at, and which faults can strike each."""

import re
from collections.abc import Collection, Iterable

from simkit import plugins
from simkit.errors import InputError, suggestion
from simkit.faults.caller import OF_A_PROCESS
from simkit.faults.kinds import DISK_OPERATIONS, Fault, Selection, is_at, possible_faults
from simkit.faults.link import operations_of
from simkit.faults.local import FAMILIES, possible_among
from simkit.ports.operations import PORT_NAMES

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_LOCAL = re.compile(r"program\.[^\s/]+|redis\.[a-z_.]+")
_REQUEST = re.compile(r"([A-Z]+ )?[\w.:-]+((?:/[^/ ]+)*)/?")
# One name for the addresses that the fakes give out, since those differ between machines.
A_MACHINE = "machine"
_MACHINE = re.compile(r"^(198\.1[89]|10\.\d+)\.\d+\.\d+(?=:|$)")
# Any other part of a path may be an id, which differs between runs, or a credential.
_WORD = re.compile(r"v\d{1,2}|(?=.{1,32}$)[a-z]{1,21}(?:[A-Z_.-][a-z]{1,21})*")


def request_name(method: str, address: str) -> str:
    """Such as "GET example.com/jobs/*". `address` is a host or a vendor's name, and a path."""
    host, *parts = filter(None, address.split("/"))
    host = _MACHINE.sub(A_MACHINE, host)
    for part in parts:
        # What follows "hook" is a webhook's secret, whatever it looks like.
        host += f"/{part}" if _WORD.fullmatch(part) and "hook" not in host.lower() else "/*"
    return f"{method} {host}"


def request_kinds(writes: bool) -> tuple[str, ...]:
    return ("http", "write" if writes else "read")


def request_faults(place: str, offers: frozenset[str]) -> frozenset[Fault]:
    """The most that can strike a request, those below an address, or "http" for any."""
    method, _, address = place.rpartition(" ")
    if not _REQUEST.fullmatch(place):
        raise InputError(f"{place!r} is no request. Write one as in 'GET example.com/jobs/*'")
    if (name := request_name(method, address).strip()) != place.rstrip("/"):
        raise InputError(f"faults know {place!r} as {name!r}. Write that")
    return possible_faults(request_kinds(method not in SAFE_METHODS), offers | {"connection"})


def operations() -> dict[str, tuple[str, ...]]:
    """Those of the ports and the disk, each with the kinds of point that it is."""
    plugins.load_all("simkit.ports")
    table: dict[str, tuple[str, ...]] = {name: (name,) for name in DISK_OPERATIONS}
    for protocol, port in PORT_NAMES.items():
        for method, (operation, _) in operations_of(protocol).items():
            table[f"{port}.{method}"] = (operation.effect,)
    return table


def check_operation(name: str) -> None:
    if " " in str(name):
        request_faults(name, OF_A_PROCESS)
    elif name not in operations() and not _LOCAL.fullmatch(str(name)):
        raise InputError(f"unknown operation {name!r}. {suggestion(str(name), operations())}")


def check_can_strike(faults: Collection[Fault], place: str) -> None:
    """`place` is an operation, the name of a port or of a method, or one or more requests."""
    offers, of_fake = OF_A_PROCESS | {"task", "signal"}, frozenset([*Fault, *faults])
    offers |= {"connection"}
    if place == "http" or " " in place or "/" in place:
        at_place = [request_faults(place, offers)]
    elif place in FAMILIES or _LOCAL.fullmatch(place):
        at_place = [possible_among(FAMILIES[place.partition(".")[0]], "write", offers)]
    else:
        kinds = (kinds for name, kinds in operations().items() if is_at(name, place))
        at_place = [possible_faults(it, offers, of_fake) for it in kinds]
    if not at_place:
        words = {word for name in operations() for word in name.split(".")}
        known = operations() if "." in place else words
        raise InputError(f"unknown port or operation {place!r}. {suggestion(place, known)}")
    if all(able.isdisjoint(faults) for able in at_place):
        others = ", ".join(sorted(frozenset().union(*at_place)))
        raise InputError(f"{' or '.join(faults)} cannot strike {place}. These can: {others}")


def checked_selection(names: Iterable[str] | str) -> Selection:
    selection = Selection(names)
    for faults, place in selection.entries.values():
        if place:
            check_can_strike(faults, place)
    return selection
