"""Destroying a droplet together with its volumes and addresses."""

from collections.abc import Callable

from simkit.ports import MachinePort
from simkit.wire.digitalocean.droplets import machine_id
from simkit.wire.digitalocean.state import Attachable, State, Table
from simkit.wire.messages import HttpError, Json, Request, Response
from simkit.wire.vendor import Site, route

_PATH = "/v2/droplets/{droplet}/destroy_with_associated_resources"
_KINDS = {"volumes": "volume", "reserved_ips": "address", "floating_ips": "address"}


class Associated(State):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._destructions: Table[Json] = Table()

    @route("GET", _PATH)
    def list_associated(self, request: Request, droplet: str) -> Json:
        rental, prices = self.rental(droplet), self.model.digitalocean

        def cost(item: Attachable) -> Json:
            if item.kind == "address":
                return {"cost": f"{prices.address_usd_per_month:.2f}"}
            return {"cost": f"{item.fields['size_gigabytes'] * prices.volume_usd_per_gb_month:.2f}"}

        return _by_kind([*self.attached(rental, "volume"), *self.attached(rental, "address")], cost)

    @route("DELETE", f"{_PATH}/dangerous")
    async def destroy_with_all(self, request: Request, droplet: str) -> Response:
        if request.headers.get("x-dangerous", "").lower() != "true":
            raise HttpError(400, "the header X-Dangerous must be true")
        return await self._destroy_with(droplet, lambda item: True)

    @route("DELETE", f"{_PATH}/selective")
    async def destroy_with_some(self, request: Request, droplet: str) -> Response:
        asked = request.json(dict[str, list[str] | None]) if request.body else {}
        ids = {key for name in _KINDS for key in asked.get(name) or ()}
        return await self._destroy_with(droplet, lambda item: item.id in ids)

    @route("GET", f"{_PATH}/status")
    def destruction(self, request: Request, droplet: str) -> Json:
        return self._destructions[droplet]

    @route("POST", f"{_PATH}/retry")
    def retry_destruction(self, request: Request, droplet: str) -> Response:
        """No part of one fails, so nothing is left to try."""
        self.destruction(request, droplet)
        return Response(202)

    async def _destroy_with(self, droplet: str, wanted: Callable[[Attachable], bool]) -> Response:
        await self.port(MachinePort).destroy(machine_id(droplet))
        rental, when = self.cloud.rentals[machine_id(droplet)], {"destroyed_at": self.today}
        items = [*self.attached(rental, "volume"), *self.attached(rental, "address")]
        items = [*filter(wanted, items)]
        for item in items:
            self.release(item)
        self._destructions[droplet] = {
            "droplet": {"id": droplet, "name": rental.spec.name, **when},
            "resources": _by_kind(items, lambda item: when),
            "completed_at": self.today,
            "failures": 0,
        }
        return Response(202)


def _by_kind(items: list[Attachable], more: Callable[[Attachable], Json]) -> Json:
    return {"snapshots": [], "volume_snapshots": []} | {
        key: [
            {"id": item.id, "name": item.fields.get("name", item.id), **more(item)}
            for item in items
            if item.kind == kind
        ]
        for key, kind in _KINDS.items()
    }
