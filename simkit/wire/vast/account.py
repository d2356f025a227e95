"""The routes for offers, and for what an account has besides instances: volumes and keys."""

import functools
import itertools
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from simkit.fakes.machines.rental import Rental
from simkit.files.numbers import whole_number
from simkit.wire.messages import HttpError, Json, Request, timestamp
from simkit.wire.rented import Rented
from simkit.wire.vast import offers, queries
from simkit.wire.vast.errors import NamedError
from simkit.wire.vast.instances import DEFAULT_DISK_GB, Contract, SizeGb, VolumeInfo
from simkit.wire.vast.offers import Market, Offer
from simkit.wire.vendor import Site, Vendor, route

_USER_ID = 1
# Between the instances' ids and the offers'.
_FIRST_ID = 5_000_000
_DEFAULT_VOLUME_GB = 15


class _Search(Struct):
    """The keys of a search that are not filters."""

    limit: Annotated[int, Meta(ge=0)] | None = None
    order: list[list[str]] | None = None
    type: str | None = None
    allocated_storage: SizeGb | None = None
    disable_bundling: bool | None = None


class _NewVolume(Struct):
    id: int
    size: SizeGb | None = None
    name: str | None = None


class _NewKey(Struct):
    ssh_key: str = ""


def number_in(text: str) -> int:
    if (number := whole_number(text)) is None:
        raise HttpError(400, f"{text[:100]!r} is not an id")
    return number


class Account(Vendor):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._ids = itertools.count(_FIRST_ID)
        self._keys: dict[int, Json] = {}
        self._volumes: dict[int, Json] = {}
        self._users: dict[int, list[Rental]] = {}  # Of each volume.

    @functools.cached_property
    def _machines(self) -> Rented[Contract]:
        return Rented(self, "vast", offers.SIZE, offers.REGION)

    @functools.cached_property
    def _market(self) -> Market:
        return Market([*self._machines.sizes.values()], self._machines.regions, self.model.vast)

    @route("POST", "/api/v0/bundles")
    @route("POST", "/api/v0/volumes/search")
    def search_offers(self, request: Request) -> Json:
        """Each host offers a volume too, under the same id."""
        return {"offers": self._search(request.json() if request.body else {})}

    @route("PUT", "/api/v0/search/asks")
    def search_asks(self, request: Request) -> Json:
        return {"offers": self._search(request.json().get("q", {}))}

    def _search(self, query: object) -> list[Json]:
        try:
            filters = msgspec.convert(query, Json)
            search = msgspec.convert(filters, _Search)
        except msgspec.ValidationError as error:
            raise HttpError(400, f"the search is not as expected: {error}") from None
        filters = {key: it for key, it in filters.items() if key not in _Search.__struct_fields__}
        # These two widen a search when they are false or true, and match no column.
        for scope, is_wider in (("datacenter", False), ("external", True)):
            if filters.get(scope) == {"eq": is_wider}:
                del filters[scope]
        disk_gb, is_bid = search.allocated_storage or DEFAULT_DISK_GB, search.type == "bid"
        rows = (
            offer.priced(disk_gb, offer.min_bid_usd_per_hour if is_bid else None)
            for offer in self._market
            if self._machines.has_stock(offer.size)
        )
        order = [(it[0], it[-1]) for it in search.order or [["score", "desc"]] if it]
        return queries.search(rows, filters, order, search.limit or 64)

    @route("PUT", "/api/v0/volumes")
    def create_volume(self, request: Request) -> Json:
        new = request.json(_NewVolume)
        volume = self._rent_volume(self._volume_offer(new.id), new.size, new.name)
        return {"success": True, "volume_name": volume["label"]}

    @route("GET", "/api/v0/volumes")
    def list_volumes(self, request: Request) -> Json:
        shown = () if request.query.get("type") == "network_volume" else self._volumes
        users = {id: [{"id": it.number} for it in self._live_users(id)] for id in shown}
        return {"volumes": [self._volumes[id] | {"instances": users[id]} for id in shown]}

    @route("DELETE", "/api/v0/volumes")
    def delete_volume(self, request: Request) -> Json:
        # The description has the id in the body, and the vendor's client sends it in the query.
        id = number_in(request.query.get("id") or str(request.json().get("id")))
        if id not in self._volumes:
            raise NamedError(404, "no_such_volume", f"there is no volume {id}")
        if self._live_users(id):
            raise HttpError(400, f"destroy the instances that use volume {id} first")
        del self._volumes[id], self._users[id]
        self.inventory.remove("volume", id)
        return {"success": True}

    def _volume_offer(self, id: int) -> Offer:
        if (offer := self._market.find(id)) is None:
            raise HttpError(400, f"there is no volume offer {id}")
        return offer

    def _rent_volume(self, offer: Offer, size_gb: float | None, name: str | None) -> Json:
        id, size_gb = next(self._ids), size_gb or _DEFAULT_VOLUME_GB
        name, price = name or f"V.{id}", offer.storage_usd_per_hour(size_gb)
        self.inventory.put("volume", id, name, usd_per_hour=price, scope=self.name)
        self._users[id] = []
        self._volumes[id] = offer.host | {
            "id": id,
            "label": name,
            "status": "created",
            "disk_space": size_gb,
            "storage_total_cost": price,
            "start_date": self.date_at(self.now).timestamp(),
        }
        return self._volumes[id]

    def _check_volume(self, info: VolumeInfo) -> None:
        if info.create_new:
            self._volume_offer(info.volume_id)

    def _attach_volume(self, rental: Rental, info: VolumeInfo) -> int:
        """An unknown one is taken to be on the real account."""
        id = info.volume_id
        if info.create_new:
            id = self._rent_volume(self._volume_offer(id), info.size, info.name)["id"]
        if id in self._users:
            self._users[id].append(rental)
        return id

    def _live_users(self, volume_id: int) -> list[Rental]:
        users = self._users[volume_id]
        users[:] = [rental for rental in users if self.now < rental.destroyed_s]
        return users

    @route("GET", "/api/v0/users/current")
    def user(self, request: Request) -> Json:
        key = next(iter(self._keys.values()), {}).get("key", "")
        owner = {"id": _USER_ID, "key_id": 1, "sid": "1", "email": "owner@example.com"}
        return owner | {"balance": 0.0, "credit": 1000.0, "ssh_key": key}

    @route("GET", "/api/v0/ssh")
    def list_keys(self, request: Request) -> list[Json]:
        return list(self._keys.values())

    @route("POST", "/api/v0/ssh")
    def add_key(self, request: Request) -> Json:
        key = self._key_in(request)
        self._keys[key["id"]] = key
        return {"success": True, "key": key}

    @route("PUT", "/api/v0/ssh/{id}")
    def change_key(self, request: Request, id: str) -> Json:
        known = self._key_id(id)
        self._keys[known] = self._key_in(request) | {"id": known}
        return {"success": True, "key": self._keys[known]}

    @route("DELETE", "/api/v0/ssh/{id}")
    def delete_key(self, request: Request, id: str) -> Json:
        del self._keys[self._key_id(id)]
        return {"success": True}

    def _key_id(self, id: str) -> int:
        if number_in(id) not in self._keys:
            raise NamedError(400, "no_ssh_key", f"there is no key {id}")
        return int(id)

    def _key_in(self, request: Request) -> Json:
        if not (text := request.json(_NewKey).ssh_key):
            raise NamedError(400, "no_ssh_key", "ssh_key is required")
        return {
            "id": next(self._ids),
            "user_id": _USER_ID,
            # The description has the first name in listings, where SkyPilot reads the second.
            **dict.fromkeys(("key", "public_key"), text),
            "created_at": timestamp(self.date_at(self.now)),
            "deleted_at": None,
        }
