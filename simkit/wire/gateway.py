"""Routing: which vendor a request is for."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any

from simkit.fakes.inventory import ResourceTable
from simkit.fakes.model import Model
from simkit.fakes.services import Services
from simkit.faults.caller import Caller
from simkit.kernel.wallclock import START
from simkit.wire.flight import InFlightRequest, Receiver
from simkit.wire.messages import Request, Unsupported
from simkit.wire.vendor import Vendor, model_of, paths_by_url


class Gateway:
    """The vendors of one world. It is their `Site`."""

    def __init__(
        self, services: Services, vendors: Iterable[type[Vendor]], began: datetime = START
    ) -> None:
        self.services = services
        self.began = began
        self.on_unsupported: Callable[[Unsupported], object] = lambda error: None
        self.on_route_error: Callable[[Exception], object] = _raise
        # Those whose client has given up, and whose write has yet to land.
        self.late_requests: list[InFlightRequest] = []
        self._classes = {vendor.name: vendor for vendor in vendors}
        self._vendors: dict[str, Vendor] = {}
        self._base_urls: list[tuple[str, str, str]] | None = None

    @property
    def model(self) -> Model:
        return self.services.model

    @property
    def now(self) -> float:
        return self.services.kernel.clock.now

    @property
    def names(self) -> list[str]:
        return list(self._classes)

    @property
    def in_use(self) -> list[Vendor]:
        return list(self._vendors.values())

    def truth(self, protocol: Any) -> Any:
        return self.services.truth(protocol)

    def resources_of(self, vendor: str) -> ResourceTable:
        return self.services.inventory.vendors.setdefault(vendor, ResourceTable(lambda: self.now))

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        self.services.kernel.clock.after(seconds, action)

    def add(self, vendor: type[Vendor]) -> Vendor:
        """Its URLs come before those of the vendors already here, and it replaces its namesake."""
        self._classes.pop(vendor.name, None)
        self._classes = {vendor.name: vendor, **self._classes}
        self._vendors.pop(vendor.name, None)
        self._base_urls = None
        return self.vendor(vendor.name)

    def vendor(self, name: str) -> Vendor:
        if name not in self._vendors:
            if self.model.vendor_models and (own := model_of(self._classes[name])):
                self.services.adopt(name, own.model)
            self._vendors[name] = self._classes[name](self)
        return self._vendors[name]

    def base_urls(self) -> list[tuple[str, str, str]]:
        """Each real base URL, longest first, with its vendor and the routes' path for it."""
        if self._base_urls is None:
            found = [
                (url.rstrip("/"), name, path)
                for name, vendor in self._classes.items()
                for url, path in paths_by_url(vendor).items()
            ]
            self._base_urls = sorted(found, key=lambda entry: -len(entry[0]))
        return self._base_urls

    def by_url(self, request: Request) -> tuple[Vendor, Request] | None:
        """The vendor at the request's real URL, and the request as its routes see it."""
        for url, name, path in self.base_urls():
            if found := _below(url).match(request.url):
                return self.vendor(name), replace(request, path=path + request.url[found.end() :])
        return None

    def by_prefix(self, request: Request) -> tuple[Vendor, Request] | None:
        """Likewise for a path that begins with a vendor's name."""
        name = request.path[1:].partition("/")[0]
        if name not in self._classes:
            return None
        return self.vendor(name), replace(request, path=request.path[len(name) + 1 :])

    def send(
        self, vendor: Vendor, request: Request, caller: Caller, receiver: Receiver
    ) -> InFlightRequest:
        """Call it from the caller's own thread, since a fault may pause or kill that here."""
        caller.offers |= {"connection"}
        for observe in self.services.request_observers:
            observe(request, vendor.fault_place(request)[1])
        flight = InFlightRequest(self, vendor, request, caller, receiver)
        flight.start()
        return flight


@functools.lru_cache(maxsize=1024)
def _below(base_url: str) -> re.Pattern[str]:
    """`*` stands for one part of a host's name, such as a region."""
    return re.compile(re.escape(base_url).replace(r"\*", "[^./]+") + "(?=/|$)")


def _raise(error: Exception) -> None:
    raise error
