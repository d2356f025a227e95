"""Whether a machine of the fake cloud can be reached over the network."""

import re
from typing import Literal

from simkit.fakes.machines.rental import Rental

_ADDRESS_IN_NAME = re.compile(r"(?:ec2|ip)-(\d+)-(\d+)-(\d+)-(\d+)\..+")


def address_in(name: str) -> str | None:
    """The address that a name such as ec2-198-18-0-1.compute.amazonaws.com stands for."""
    found = _ADDRESS_IN_NAME.fullmatch(name)
    return found and ".".join(found.groups())


def machine_at(rentals: dict[str, Rental], host: str) -> Rental | None:
    """The newest machine with that address or name, whether or not it still exists."""
    address = address_in(host) or host
    if address.rpartition(".")[2].isalpha():
        return None  # A name such as a vendor's, which each of its calls looks up.
    for rental in reversed(rentals.values()):
        if address in (rental.public_ip, rental.private_ip, *rental.other_ips):
            return rental
    return None


def reach(rental: Rental, at_s: float) -> Literal["open", "refused", "silent"]:
    """What a connection to any of its ports meets. It refuses while its services are starting."""
    if at_s >= rental.destroyed_s or at_s < rental.addressed_s or rental.status(at_s) != "active":
        return "silent"
    return "open" if rental.answers_ssh(at_s) else "refused"
