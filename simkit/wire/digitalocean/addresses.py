"""Reserved IPs. The same ones answer under their older name, floating IPs."""

from ipaddress import IPv4Address
from typing import Literal

import msgspec

from simkit.fakes.machines.rental import Rental
from simkit.wire.digitalocean.actions import Action
from simkit.wire.digitalocean.catalog import BILLED_HOURS_PER_MONTH, region_json
from simkit.wire.digitalocean.droplets import action_link
from simkit.wire.digitalocean.parsing import Paging, read_body
from simkit.wire.digitalocean.state import Attachable, State
from simkit.wire.messages import HttpError, Json, Request, Response
from simkit.wire.vendor import Site, route

# The upper half of the range for benchmarks. Machines have the lower.
_FIRST = IPv4Address("198.19.0.0")


class _NewAddress(msgspec.Struct):
    droplet_id: int | None = None
    region: str | None = None
    project_id: str | None = None


class _Change(msgspec.Struct):
    type: Literal["assign", "unassign"]
    droplet_id: int | None = None


class Addresses(State):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._addresses_made = 0

    @route("POST", "/v2/reserved_ips")
    @route("POST", "/v2/floating_ips")
    def reserve(self, request: Request) -> Response:
        (new, others), rules = read_body(request, _NewAddress), self.model.digitalocean
        if not (new.droplet_id or new.region):
            raise HttpError(422, "give droplet_id or region")
        rental = self._without_address(new.droplet_id) if new.droplet_id else None
        region = self.region_of(rental) if rental else self.checked_region(new.region or "")
        project = self.checked_project(new.project_id)
        if len(self.addresses) >= rules.address_quota:
            raise HttpError(422, "this will exceed your reserved IP limit")
        self._addresses_made += 1
        ip = str(_FIRST + self._addresses_made)
        address = self.addresses[ip] = Attachable("address", ip, region, others)
        price = rules.address_usd_per_month / BILLED_HOURS_PER_MONTH
        self.inventory.put("address", ip, ip, usd_per_hour=price)
        self.assign(f"do:floatingip:{ip}", project)
        links = {}
        if rental:
            number = self._reassign(address, rental, request)["id"]
            links = {"actions": [action_link(request, number, "assign_ip")]}
        return Response.json({_noun(request): self._address(address), "links": links}, 202)

    @route("GET", "/v2/reserved_ips")
    @route("GET", "/v2/floating_ips")
    def list_addresses(self, request: Request) -> Json:
        addresses = [*self.addresses.values()]
        return Paging.of(request).cut(f"{_noun(request)}s", addresses, self._address)

    @route("GET", "/v2/reserved_ips/{ip}")
    @route("GET", "/v2/floating_ips/{ip}")
    def get_address(self, request: Request, ip: str) -> Json:
        return {_noun(request): self._address(self.addresses[ip])}

    @route("DELETE", "/v2/reserved_ips/{ip}")
    @route("DELETE", "/v2/floating_ips/{ip}")
    def delete_address(self, request: Request, ip: str) -> None:
        self.release(self.addresses[ip])

    @route("POST", "/v2/reserved_ips/{ip}/actions")
    @route("POST", "/v2/floating_ips/{ip}/actions")
    def change_address(self, request: Request, ip: str) -> Response:
        address, change, rental = self.addresses[ip], read_body(request, _Change)[0], None
        if change.type == "assign":
            rental = self._without_address(change.droplet_id, but=address)
        return Response.json({"action": self._reassign(address, rental, request)}, 201)

    @route("GET", "/v2/reserved_ips/{ip}/actions")
    @route("GET", "/v2/floating_ips/{ip}/actions")
    def list_address_actions(self, request: Request, ip: str) -> Json:
        actions = self.actions.newest_first(self.addresses[ip].id)
        return Paging.of(request).cut("actions", actions, self.actions.shown)

    @route("GET", "/v2/reserved_ips/{ip}/actions/{number}")
    @route("GET", "/v2/floating_ips/{ip}/actions/{number}")
    def get_address_action(self, request: Request, ip: str, number: str) -> Json:
        return {"action": self.actions.shown(self.actions.found(number, ip))}

    def _without_address(self, number: int | None, but: Attachable | None = None) -> Rental:
        rental = self.rental(number)
        if any(other is not but for other in self.attached(rental, "address")):
            raise HttpError(422, "the droplet already has a reserved IP")
        return rental

    def _reassign(self, address: Attachable, rental: Rental | None, request: Request) -> Json:
        self.attach(address, rental)
        kind = "assign_ip" if rental else "unassign_ip"
        return self.actions.begin(Action(kind, _noun(request), address.id, address.region))

    def _address(self, address: Attachable) -> Json:
        holder = self.holder(address)
        return address.fields | {
            "ip": address.id,
            "region": region_json(address.region, self.model.machines),
            "droplet": holder and self.droplet(holder.seen(self.now)),
            "locked": False,
            "project_id": self.project_of[f"do:floatingip:{address.id}"],
        }


def _noun(request: Request) -> str:
    return request.path.split("/")[2].removesuffix("s")
