"""Firewalls, which are kept and shown. They stop no traffic."""

from typing import Annotated, Any, Literal

import msgspec

from simkit.wire.digitalocean.parsing import Paging, Tag, read_body
from simkit.wire.digitalocean.state import State, Table
from simkit.wire.messages import HttpError, Json, Request, Response, unknown_route
from simkit.wire.vendor import Site, route

_RULES = ("inbound_rules", "outbound_rules")
_PARTS = {"droplets": ("droplet_ids",), "tags": ("tags",), "rules": _RULES}


class _Rule(msgspec.Struct, kw_only=True):
    protocol: Literal["tcp", "udp", "icmp"]
    ports: str | None = None

    def __post_init__(self) -> None:
        self.ports = "0" if self.ports in (None, "", "all") else self.ports


class _Inbound(_Rule):
    sources: dict[str, Any]


class _Outbound(_Rule):
    destinations: dict[str, Any]


class _Lists(msgspec.Struct, kw_only=True):
    inbound_rules: list[_Inbound] | None = None
    outbound_rules: list[_Outbound] | None = None
    droplet_ids: list[int] | None = None
    tags: list[Tag] | None = None


class _Firewall(_Lists):
    name: Annotated[str, msgspec.Meta(pattern=r"^[a-zA-Z0-9][a-zA-Z0-9.-]+$")]


class Firewalls(State):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._firewalls: Table[Json] = Table()

    @route("POST", "/v2/firewalls")
    def create_firewall(self, request: Request) -> Response:
        firewall = self._described(request) | {"id": self.new_uuid(), "created_at": self.today}
        self._firewalls[firewall["id"]] = firewall
        return Response.json({"firewall": self._firewall(firewall)}, 202)

    @route("GET", "/v2/firewalls")
    @route("GET", "/v2/droplets/{droplet}/firewalls")
    def list_firewalls(self, request: Request, droplet: str | None = None) -> Json:
        found = [*self._firewalls.values()]
        if droplet:
            rental = self.rental(droplet)
            tags = set(rental.spec.tags)
            found = [f for f in found if rental.number in f["droplet_ids"] or tags & {*f["tags"]}]
        return Paging.of(request).cut("firewalls", found, self._firewall)

    @route("GET", "/v2/firewalls/{key}")
    def get_firewall(self, request: Request, key: str) -> Json:
        return {"firewall": self._firewall(self._firewalls[key])}

    @route("PUT", "/v2/firewalls/{key}")
    def replace_firewall(self, request: Request, key: str) -> Json:
        kept = {"id": key, "created_at": self._firewalls[key]["created_at"]}
        self._firewalls[key] = self._described(request) | kept
        return self.get_firewall(request, key)

    @route("DELETE", "/v2/firewalls/{key}")
    def delete_firewall(self, request: Request, key: str) -> None:
        del self._firewalls[self._firewalls[key]["id"]]

    @route("POST", "/v2/firewalls/{key}/{part}")
    @route("DELETE", "/v2/firewalls/{key}/{part}")
    def change_firewall(self, request: Request, key: str, part: str) -> None:
        if part not in _PARTS:
            raise unknown_route(request, self.name)
        firewall, adds = self._firewalls[key], request.method == "POST"
        given = self._lists(read_body(request, _Lists)[0], must_exist=adds)
        for name in _PARTS[part]:
            rest = [item for item in firewall[name] if item not in given[name]]
            firewall[name] = rest + given[name] if adds else rest

    def _described(self, request: Request) -> Json:
        new, others = read_body(request, _Firewall)
        return others | self._lists(new, must_exist=True) | {"name": new.name}

    def _lists(self, given: _Lists, *, must_exist: bool) -> Json:
        if must_exist and not all(map(self.live_rental, given.droplet_ids or ())):
            raise HttpError(422, "droplet_ids has a droplet that does not exist")
        return {
            name: msgspec.to_builtins(getattr(given, name) or [])
            for name in _Lists.__struct_fields__
        }

    def _firewall(self, firewall: Json) -> Json:
        live = [*filter(self.live_rental, firewall["droplet_ids"])]
        return firewall | {"droplet_ids": live, "status": "succeeded", "pending_changes": []}
