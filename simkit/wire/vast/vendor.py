"""Vast.ai's routes for instances. Each reaches the machines port."""

import contextlib
import json
from collections.abc import Mapping
from typing import ClassVar

import msgspec

from simkit.fakes.machines.rental import Rental
from simkit.fakes.machines.terms import Terms
from simkit.fakes.model import Model
from simkit.fakes.sections import GpuType
from simkit.ports import (
    InvalidRequest,
    Machine,
    MachineSpec,
    NoCapacity,
    NotFound,
    PortError,
    RateLimited,
)
from simkit.wire.fields import other_fields
from simkit.wire.messages import (
    HttpError,
    Json,
    Request,
    Response,
    Unsupported,
    authorization,
    unknown_route,
)
from simkit.wire.pacing import Pacing
from simkit.wire.vast import DUMMY_KEYS, account
from simkit.wire.vast.account import number_in
from simkit.wire.vast.errors import NamedError, error_response
from simkit.wire.vast.instances import Bid, Change, Contract, Order, instance_json
from simkit.wire.vast.listing import Listing
from simkit.wire.vast.offers import Offer
from simkit.wire.vendor import CertifySetup, Site, route

_NOT_ECHOED = (*Order.__struct_fields__, "image_login", "q")
_DONE = {"success": True}


class _NewBid(msgspec.Struct):
    price: Bid | None = None


class _Instances(msgspec.Struct):
    instance_ids: list[int]


class Vast(account.Account):
    """Instance 7 is the machine m-7. Any key is accepted."""

    name = "vast"
    urls = ("https://console.vast.ai", "https://cloud.vast.ai")
    default_model = "vast"
    dummy_keys = DUMMY_KEYS
    dummy_files: ClassVar[Mapping[str, str]] = {".config/vastai/vast_api_key": "simkit-dummy-key"}
    environment: ClassVar[Mapping[str, str]] = {
        "VAST_URL": "{url}/vast",
        "VASTAI_NO_UPDATE_CHECK": "1",
    }

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._pacing = Pacing()
        self._being_rented: set[int] = set()
        self._adopted: dict[str, Contract] = {}

    def assumed(self, invariant: str) -> str | None:
        if invariant == "one-live-per-name" and not self.model.vast.offers_rent_once:
            return "The model lets a Vast.ai offer be accepted twice, which is unconfirmed."
        return super().assumed(invariant)

    async def handle(self, request: Request) -> Response:
        scheme, key = authorization(request)
        has_key = (scheme == "bearer" and key) or request.query.get("api_key")
        # Anyone may search for offers.
        if not has_key and request.path.rstrip("/") != "/api/v0/bundles":
            raise HttpError(401, "there is no API key: send Authorization: Bearer KEY")
        return await super().handle(request)

    @classmethod
    def certify_setup(cls, adapter: str, model: Model) -> CertifySetup:
        gap_s = max(model.vast.gaps_s.values(), default=0)
        return CertifySetup(
            adapter_options={"page_size": 2} if adapter == "vast" else {},
            requests_per_s=1 / gap_s if gap_s else None,
        )

    def failure(self, request: Request, error: PortError) -> Response:
        if isinstance(error, NamedError):
            return error.response
        if isinstance(error, NotFound):
            return error_response(404, str(error), error="no_such_instance")
        if isinstance(error, RateLimited | InvalidRequest):
            # Vast.ai documents that it sends no Retry-After.
            return error_response(429 if isinstance(error, RateLimited) else 400, str(error))
        return super().failure(request, error)

    def refusal(self, request: Request, status: int, message: str) -> Response:
        return error_response(status, message)

    @route("PUT", "/api/v0/asks/{id}")
    async def accept(self, request: Request, id: str) -> Json:
        self._pace("create")
        return await self._rent(request, number_in(id))

    @route("PUT", "/api/v0/launch_instance")
    async def accept_best(self, request: Request) -> Json:
        self._pace("create")
        found = (offer["id"] for offer in self._search(request.json().get("q", {})))
        return await self._rent(request, next((i for i in found if i not in self._being_rented), 0))

    async def _rent(self, request: Request, offer_id: int) -> Json:
        order, offer = _order_in(request), self._market.find(offer_id)
        kept = other_fields(request.json(), "an instance", _NOT_ECHOED, ("create_from",))
        if offer is None or not self._is_free(offer):
            raise _gone(offer_id, order)
        contract = Contract(offer, order, kept)
        if contract.is_outbid and order.cancel_unavail:
            raise _gone(offer_id, order)
        if order.volume_info:
            self._check_volume(order.volume_info)
        image = order.image or f"template:{order.template_hash_id}"
        spec = MachineSpec(
            order.label or "", offer.size.name, image, offer.region, user_data=order.onstart or ""
        )
        disk_usd_per_hour = offer.storage_usd_per_hour(contract.disk_gb)
        terms = Terms(contract.usd_per_hour, disk_usd_per_hour, boots_at_off_price=True)
        self._being_rented.add(offer.id)
        try:
            rental = await self._machines.create(spec, terms, contract)
        except NoCapacity:
            raise _gone(offer_id, order) from None
        finally:
            self._being_rented.discard(offer.id)
        if self.model.vast.offers_rent_once:
            self._market.take(offer)
        if order.volume_info:
            contract.volume_ids.append(self._attach_volume(rental, order.volume_info))
        if contract.is_outbid or order.target_state == "stopped":
            self._switch_now(rental, is_on=False)
        made = {"success": not contract.is_outbid, "new_contract": rental.number}
        return made | ({"msg": "the bid is too low to run"} if contract.is_outbid else {})

    def _is_free(self, offer: Offer) -> bool:
        is_contested = self.model.vast.offers_rent_once and offer.id in self._being_rented
        return self._market.is_listed(offer) and not is_contested

    @route("GET", "/api/v1/instances")
    async def list_page(self, request: Request) -> Json:
        self._pace("list")
        listing = Listing(request)
        return listing.page([*map(self._instance, await self._machines.all())])

    @route("GET", "/api/v0/instances")
    async def list_all(self, request: Request) -> Json:
        """What older clients call."""
        self._pace("list")
        instances = [*map(self._instance, await self._machines.all())]
        return {"instances": instances, "instances_found": len(instances)}

    @route("GET", "/api/v0/instances/{id}")
    async def get(self, request: Request, id: str) -> Json:
        if id == "filters":
            raise unknown_route(request, self.name)
        self._pace("get")
        try:
            return {"instances": self._instance(await self._machines.get(number_in(id)))}
        except NotFound:
            return {"instances": None}

    @route("PUT", "/api/v0/instances")
    @route("PUT", "/api/v0/instances/{id}")
    async def change(self, request: Request, id: str = "") -> Json:
        self._pace("change")
        change: Change = request.json(Change)
        for rental in [*map(self._machines.find, [number_in(id)] if id else change.ids or ())]:
            contract = self._contract(rental)
            if change.state == "stopped":
                await self._stop(rental, contract.order)
            elif change.state == "running" and not contract.is_outbid:
                try:
                    await self._machines.port.power_on(rental.id)
                except NoCapacity:
                    return {"success": False, "msg": "someone else is using its GPU"}
            else:
                await self._machines.get(rental.number)
            contract.order.target_state = change.state or contract.order.target_state
            if change.label is not None:
                contract.order.label = change.label
                self._machines.rename(rental, change.label)
        return _DONE

    async def _stop(self, rental: Rental, order: Order) -> None:
        """The wish comes first, or a reader meanwhile would take the host to be offline."""
        before, order.target_state = order.target_state, "stopped"
        try:
            await self._machines.port.power_off(rental.id)
        except BaseException:
            order.target_state = before
            raise

    @route("PUT", "/api/v0/instances/reboot/{id}")
    @route("PUT", "/api/v0/instances/recycle/{id}")
    async def reboot(self, request: Request, id: str) -> Json:
        self._pace("change")
        try:
            machine = await self._machines.get(number_in(id))
            if machine.status != "off":
                await self._machines.reboot(self._machines.rental(machine))
        except NotFound as error:
            name = "invalid_id" if "/recycle/" in request.path else "invalid_args"
            raise NamedError(400, name, str(error)) from None
        return _DONE

    @route("PUT", "/api/v0/instances/bid_price/{id}")
    async def change_bid(self, request: Request, id: str) -> Json:
        price, rental = request.json(_NewBid).price, await self._live(id)
        contract = self._contract(rental)
        if contract.order.price is None:
            raise HttpError(400, f"instance {id} is on demand, and has no bid")
        contract.order.price = price or contract.offer.min_bid_usd_per_hour
        rental.reprice(contract.usd_per_hour, self.now)
        is_wanted = contract.order.target_state != "stopped"
        self._switch_now(rental, is_on=is_wanted and not contract.is_outbid)
        return _DONE

    @route("DELETE", "/api/v0/instances")
    @route("DELETE", "/api/v0/instances/{id}")
    async def destroy(self, request: Request, id: str = "") -> Json:
        self._pace("destroy")
        numbers = [number_in(id)] if id else request.json(_Instances).instance_ids
        for rental in [*map(self._machines.find, numbers)]:
            with contextlib.nullcontext() if id else contextlib.suppress(NotFound):
                await self._machines.port.destroy(rental.id)
        return _DONE

    @route("GET", "/api/v0/instances/{id}/ssh")
    async def list_instance_keys(self, request: Request, id: str) -> Json:
        keys = self._keys | self._contract(await self._live(id)).keys
        return _DONE | {"ssh_keys": json.dumps([*keys.values()])}

    @route("POST", "/api/v0/instances/{id}/ssh")
    async def attach_key(self, request: Request, id: str) -> Json:
        key = self._key_in(request)
        self._contract(await self._live(id)).keys[key["id"]] = key
        return _DONE

    @route("DELETE", "/api/v0/instances/{id}/ssh/{key_id}")
    async def detach_key(self, request: Request, id: str, key_id: str) -> Json:
        if not (id.isdigit() and key_id.isdigit()):
            raise NamedError(400, "invalid_request", "an id is a whole number")
        keys, number = self._contract(await self._live(id)).keys, number_in(key_id)
        if not keys.pop(number, None) and number not in self._keys:
            raise NamedError(404, "no_such_ssh_key", f"there is no key {number}")
        return _DONE

    def _pace(self, limit: str) -> None:
        model = self.model.vast
        gap_s = next((gap_s for name, gap_s in model.gaps_s.items() if name == limit), 0)
        if not self._pacing.admit(limit, self.now, gap_s, model.burst_s):
            raise RateLimited(f"these requests are limited to one in {gap_s:g} s")

    async def _live(self, id: str) -> Rental:
        return self._machines.rental(await self._machines.get(number_in(id)))

    def _switch_now(self, rental: Rental, *, is_on: bool) -> None:
        """The marketplace's own doing, so it is no call and meets no fault."""
        truth = self._machines.truth
        with contextlib.suppress(PortError):
            (truth.power_on if is_on else truth.power_off)(rental.id)

    def _contract(self, rental: Rental) -> Contract:
        if contract := self._machines.record(rental):
            return contract
        if rental.id not in self._adopted:
            size = GpuType(rental.spec.size, rental.usd_per_hour)
            offer = Offer(rental.number, size, self._machines.regions[0], self.model.vast)
            self._adopted[rental.id] = Contract(offer, Order(label=rental.spec.name))
        return self._adopted[rental.id]

    def _instance(self, machine: Machine) -> Json:
        rental, epoch_s = self._machines.rental(machine), self.date_at(0).timestamp()
        return instance_json(machine, rental, self._contract(rental), self.now, epoch_s)


def _order_in(request: Request) -> Order:
    order: Order = request.json(Order)
    if not (order.image or order.template_hash_id):
        raise HttpError(400, "an image or a template_hash_id is required")
    if order.template_hash_id and not order.disk:
        raise Unsupported("a template with no disk, since the template's own would be billed")
    return order


def _gone(offer_id: int, order: Order) -> NamedError:
    is_urgent = order.price is None and order.target_state != "stopped"
    cancels = is_urgent if order.cancel_unavail is None else order.cancel_unavail
    status, error = (410, "no_such_ask") if cancels else (404, "invalid_args")
    return NamedError(status, error, f"no_such_ask: offer {offer_id} has gone", ask_id=offer_id)
