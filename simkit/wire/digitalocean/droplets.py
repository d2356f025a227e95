"""The routes for droplets. Each reaches the machines port."""

import contextlib
import math
from dataclasses import replace

import msgspec

from simkit.fakes.machines.rental import Rental
from simkit.fakes.machines.terms import Shutdown, Terms, VendorSpec
from simkit.fakes.machines.window import Slice, Window
from simkit.ports import Machine, MachinePort, NotFound, Rejected, Unavailable
from simkit.wire.digitalocean import catalog
from simkit.wire.digitalocean.actions import Action
from simkit.wire.digitalocean.parsing import Order, Paging, read_body, read_id
from simkit.wire.digitalocean.state import Attachable, State
from simkit.wire.messages import HttpError, Json, Request, Response, Unsupported
from simkit.wire.vendor import route

# The port's calls that make up each type of action.
_SWITCHES = {
    "power_on": ("power_on",),
    "power_off": ("power_off",),
    "shutdown": ("power_off",),
    "reboot": ("power_off", "power_on"),
    "power_cycle": ("power_off", "power_on"),
    "rename": (),
    "enable_ipv6": (),
    "password_reset": (),
}
_NOT_BY_TAG = ("reboot", "rename", "password_reset")
# A shutdown only asks the guest, and with one of these troubles it does not listen.
_DEAF = ("failed", "stuck", "no-ssh", "bootstrap-hangs")


class _Asked(msgspec.Struct):
    type: str
    name: str = ""


class Droplets(State):
    @route("POST", "/v2/droplets")
    async def create(self, request: Request) -> Response:
        order, others = read_body(request, Order)
        specs, project = self._specs(order, others), self.checked_project(order.project_id)
        volumes = self._free_volumes(order.volumes or [], specs)
        droplets: list[Json] = []
        links = []
        # A client takes a 4xx to mean that none of its droplets was made.
        for spec in specs if len(specs) > 1 else ():
            self.cloud.check_create(spec, len(specs))
        for spec in specs:
            try:
                machine = await self.port(MachinePort).create(spec)
            except Rejected as error:
                if not droplets:
                    raise
                raise HttpError(500, f"only some of the droplets were made: {error}") from None
            rental = self.cloud.rentals[machine.id]
            self.assign(f"do:droplet:{rental.number}", project)
            for volume in volumes:
                if volume.id in self.volumes and not self.holder(volume):
                    self.attach(volume, rental)
            droplets.append(self.droplet(machine))
            action = Action("create", "droplet", rental.number, machine.region, boots=rental)
            links.append(action_link(request, self.actions.begin(action)["id"], "create"))
        made = {"droplets": droplets} if order.name is None else {"droplet": droplets[0]}
        return Response.json({**made, "links": {"actions": links}}, 202)

    @route("GET", "/v2/droplets")
    async def list_droplets(self, request: Request) -> Json:
        paging, query = Paging.of(request), request.query
        kind, tag, name = query.get("type"), query.get("tag_name"), query.get("name")
        if kind not in (None, "droplets", "gpus"):
            raise HttpError(422, "type must be droplets or gpus")
        if tag and (kind or name):
            raise HttpError(422, "tag_name cannot be combined with name or type")

        def wanted(machine: Machine) -> bool:
            # The documents do not say that a search by tag or name leaves GPU droplets out.
            if tag:
                return tag in machine.tags
            if name and machine.name.lower() != name.lower():
                return False
            return bool(name and not kind) or catalog.is_gpu(machine.size) == (kind == "gpus")

        page = await self.port(MachinePort).list(Window.of(wanted, paging.start, paging.per_page))
        assert isinstance(page, Slice)
        return paging.reply("droplets", [self.droplet(m) for m in page.items], page.total)

    @route("GET", "/v2/droplets/{droplet}")
    async def get(self, request: Request, droplet: str) -> Json:
        return {"droplet": self.droplet(await self.port(MachinePort).get(machine_id(droplet)))}

    @route("DELETE", "/v2/droplets/{droplet}")
    async def destroy(self, request: Request, droplet: str) -> None:
        await self.port(MachinePort).destroy(machine_id(droplet))

    @route("DELETE", "/v2/droplets")
    async def destroy_by_tag(self, request: Request) -> None:
        for machine in self._tagged(request):
            with contextlib.suppress(NotFound):
                await self.port(MachinePort).destroy(machine.id)

    @route("POST", "/v2/droplets/{droplet}/actions")
    async def act(self, request: Request, droplet: str) -> Response:
        action = await self._perform(_asked(request), machine_id(droplet))
        return Response.json({"action": action}, 201)

    @route("POST", "/v2/droplets/actions")
    async def act_by_tag(self, request: Request) -> Response:
        if (asked := _asked(request)).type in _NOT_BY_TAG:
            raise HttpError(422, f"{asked.type} cannot be asked for by tag")
        actions = [await self._perform(asked, machine.id) for machine in self._tagged(request)]
        return Response.json({"actions": actions}, 201)

    @route("GET", "/v2/droplets/{droplet}/actions")
    @route("GET", "/v2/actions")
    async def list_actions(self, request: Request, droplet: str | None = None) -> Json:
        paging = Paging.of(request)
        if droplet:
            await self.port(MachinePort).get(machine_id(droplet))
        actions = self.actions.newest_first(droplet and read_id(droplet))
        return paging.cut("actions", actions, self.actions.shown)

    @route("GET", "/v2/droplets/{droplet}/actions/{number}")
    @route("GET", "/v2/actions/{number}")
    async def get_action(self, request: Request, number: str, droplet: str | None = None) -> Json:
        action = self.actions.found(number, droplet and read_id(droplet))
        if action.resource_type == "droplet":
            # An action outlives its droplet.
            with contextlib.suppress(NotFound):
                await self.port(MachinePort).get(f"m-{action.resource}")
        return {"action": self.actions.shown(action)}

    def _specs(self, order: Order, others: Json) -> list[VendorSpec]:
        if order.public_networking is False:
            raise Unsupported("a droplet with public_networking set to false")
        regions, region = self.model.machines.regions, order.region or None
        if region not in regions:
            # A city, such as "nyc", stands for any of its sites.
            region = next((r for r in regions if r.rstrip("0123456789") == region), region)
        known = (size for size in self.model.machines.sizes if size.name == order.size)
        terms = Terms()
        if size := next(known, None) or catalog.estimated_size(order.size, self.model):
            self.cloud.offer(size, region if catalog.REGION_SLUG.fullmatch(region or "") else None)
            if order.backups:
                terms = Terms(size.usd_per_hour * (1 + self.model.digitalocean.backups_share))
        features = [name for name in ("backups", "ipv6", "monitoring") if getattr(order, name)]
        details = {"features": features, "vpc_uuid": order.vpc_uuid, "other_fields": others}
        keys, tags = tuple(map(str, order.ssh_keys or ())), tuple(order.tags or ())
        shared = (order.size, str(order.image), region, keys, tags, order.user_data or "", terms)
        return [VendorSpec(name, *shared, dict(details)) for name in order.all_names()]

    def _free_volumes(self, ids: list[str], specs: list[VendorSpec]) -> list[Attachable]:
        region = specs[0].region or self.model.machines.regions[0]
        if ids and len(specs) > 1:
            raise HttpError(422, "a volume can be attached to one droplet only")
        for key in ids:
            volume = self.volumes.get(key)
            if volume is None or volume.region != region or self.holder(volume):
                raise HttpError(422, f"{key[:100]!r} is not a free volume in {region}")
        return [self.volumes[key] for key in ids]

    def _tagged(self, request: Request) -> list[Machine]:
        if not (tag := request.query.get("tag_name")):
            raise HttpError(422, "tag_name is required")
        return [machine for machine in self.live_machines() if tag in machine.tags]

    async def _perform(self, asked: _Asked, key: str) -> Json:
        rules, calls = self.model.digitalocean, _SWITCHES[asked.type]
        target = self.live_rental(key.removeprefix("m-"))
        if target and rules.refuses_actions_while_creating and self.now < target.booted_s:
            raise Unavailable("the create is still under way")
        takes_s, fails = 0.0, False
        if target and asked.type == "shutdown":
            takes_s, fails = rules.shutdown_s, target.trouble in _DEAF
            key = Shutdown.of(key, math.inf if fails else takes_s)
        for method in calls:
            await getattr(self.port(MachinePort), method)(key)
        if not calls:
            self._edit(self.rental(key.removeprefix("m-")), asked)
        rental = self.cloud.rentals[key]
        boots = rental if "power_on" in calls else None
        region = self.region_of(rental)
        return self.actions.begin(
            Action(asked.type, "droplet", rental.number, region, takes_s, fails, boots)
        )

    def _edit(self, rental: Rental, asked: _Asked) -> None:
        if asked.type == "rename":
            self.cloud.edit(rental, replace(rental.spec, name=asked.name))
        if asked.type == "enable_ipv6":
            rental.details["features"] = sorted({*rental.details.get("features", ()), "ipv6"})


def action_link(request: Request, number: int, rel: str) -> Json:
    root = request.url.removesuffix(request.path)
    return {"id": number, "rel": rel, "href": f"{root}/v2/actions/{number}"}


def machine_id(droplet: str) -> str:
    if droplet in ("autoscale", "backups"):
        raise Unsupported(f"the routes below /v2/droplets/{droplet} of digitalocean")
    return f"m-{read_id(droplet)}"


def _asked(request: Request) -> _Asked:
    asked = read_body(request, _Asked)[0]
    if asked.type not in _SWITCHES:
        raise Unsupported(f"the droplet action {asked.type[:100]!r}")
    return asked
