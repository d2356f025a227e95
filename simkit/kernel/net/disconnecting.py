"""`sim.disconnect`: a scenario's own trouble on the way to an address."""

from __future__ import annotations

import math
from numbers import Real
from urllib.parse import urlsplit

from simkit.errors import InputError
from simkit.kernel.net.cuts import WAYS, How
from simkit.kernel.net.network import network_of
from simkit.kernel.objects import Kernel

_STORIES = {
    "partition": "nothing gets through to {}",
    "refuse": "connections to {} are refused",
    "reset": "the connections to {} are reset",
    "silence": "the connections to {} go silent for good",
}


def disconnect(kernel: Kernel, address: str, how: How, seconds: float | None) -> None:
    if how not in WAYS:
        raise InputError(f"sim.disconnect takes one of {', '.join(WAYS)} as `how`, not {how!r}")
    if seconds is not None and how in ("reset", "silence"):
        raise InputError(f"{how!r} acts once, on the open connections, so it takes no seconds")
    if seconds is not None and not (isinstance(seconds, Real) and seconds > 0):
        raise InputError(f"sim.disconnect takes seconds above 0, not {seconds!r}")
    host, port = _host_and_port(address)
    network = network_of(kernel)
    story = _STORIES[how].format(address) + (f" for {seconds:g} s" if seconds else "")
    kernel.record("network", "note", story, None, kernel.where())
    network.cuts.cut(network.address_for(host), port, how, seconds or math.inf)


def _host_and_port(address: str) -> tuple[str, int | None]:
    try:
        parts = urlsplit(address if "//" in address else "//" + address)
        if parts.hostname and "*" not in parts.hostname and not parts.path.strip("/"):
            return parts.hostname, parts.port
    except (TypeError, ValueError):
        pass
    raise InputError(f"sim.disconnect takes one 'HOST' or 'HOST:PORT', not {address!r}")
