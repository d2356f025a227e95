"""Lambda Cloud's routes for instances. Each reaches the machines port."""

import contextlib
import functools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import msgspec

from simkit.fakes.machines.rental import Rental
from simkit.fakes.machines.terms import Terms
from simkit.fakes.model import Model
from simkit.fakes.sections import GpuType
from simkit.ports import InvalidRequest, Machine, MachineSpec, NotFound, PortError, RateLimited
from simkit.wire.lambda_cloud import DUMMY_KEYS, account, bodies, catalog
from simkit.wire.lambda_cloud.account import id_of
from simkit.wire.lambda_cloud.errors import code_of, error_response
from simkit.wire.messages import HttpError, Json, Request, Response, Unsupported, authorization
from simkit.wire.pacing import Pacing
from simkit.wire.rented import Rented
from simkit.wire.vendor import CertifySetup, Site, route

_LAUNCH = "/api/v1/instance-operations/launch"
_ID = re.compile(r"[0-9a-f]{32}")
# Lambda has no stop, so a machine that is off has lost its host.
_STATUSES = {"booting": "booting", "active": "active", "off": "unhealthy", "failed": "unhealthy"}
_ACTIONS = ("migrate", "rebuild", "restart", "cold_reboot", "terminate")
_OBSTACLES = {"booting": "vm-has-not-launched", "terminating": "vm-is-terminating"}


class Lambda(account.Account):
    """The instance whose id is 7 in hexadecimal is the machine m-7. Any key is accepted."""

    name = "lambda"
    urls = ("https://cloud.lambda.ai", "https://cloud.lambdalabs.com")
    default_model = "lambda"
    dummy_keys = DUMMY_KEYS
    dummy_files: ClassVar[Mapping[str, str]] = {
        ".lambda_cloud/lambda_keys": "api_key = simkit-dummy-key\n"
    }

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._pacing = Pacing()
        self._asked_to_end: dict[int, Rental] = {}

    @classmethod
    def certify_setup(cls, adapter: str, model: Model) -> CertifySetup:
        keys = {"ssh_keys": ["certify"]}
        gaps_s = model.lambda_cloud.request_gap_s, model.lambda_cloud.launch_gap_s
        requests, launches = (1 / gap_s if gap_s else None for gap_s in gaps_s)
        return CertifySetup(
            image=catalog.DEFAULT_IMAGE,
            path="/api/v1",
            resource_options=keys,
            requests_per_s=requests,
            creates_per_s=launches,
        )

    @functools.cached_property
    def _machines(self) -> Rented[Json]:
        return Rented(self, "lambda", catalog.SIZE, catalog.REGION)

    async def handle(self, request: Request) -> Response:
        scheme, key = authorization(request)
        if scheme not in ("bearer", "basic") or not key:
            raise HttpError(401, "there is no API key: send Authorization: Bearer KEY")
        model = self.model.lambda_cloud
        gaps_s = {"requests": model.request_gap_s}
        if request.path.rstrip("/") == _LAUNCH:
            gaps_s["launches"] = model.launch_gap_s
        for limit, gap_s in gaps_s.items():
            if not self._pacing.admit(limit, self.now, gap_s, model.burst_s):
                raise RateLimited(f"{limit} are limited to one in {gap_s:g} s")
        return await super().handle(request)

    def failure(self, request: Request, error: PortError) -> Response:
        if isinstance(error, RateLimited):
            return error_response(429, str(error))  # Lambda documents no Retry-After.
        if code_of(error) or isinstance(error, InvalidRequest):
            return error_response(400, str(error), code_of(error))
        return super().failure(request, error)

    def refusal(self, request: Request, status: int, message: str) -> Response:
        return error_response(status, message)

    @route("GET", "/api/v1/instance-types")
    def list_types(self, request: Request) -> Json:
        regions = [catalog.region_json(name) for name in self._machines.regions]
        types = {
            name: {
                "instance_type": catalog.type_json(size),
                "regions_with_capacity_available": regions * self._machines.has_stock(size),
            }
            for name, size in self._machines.sizes.items()
        }
        return {"data": types}

    @route("GET", "/api/v1/images")
    def list_images(self, request: Request) -> Json:
        return {"data": catalog.images_json(self._machines.regions)}

    @route("POST", _LAUNCH)
    async def launch(self, request: Request) -> Json:
        launch: bodies.Launch = request.json(bodies.Launch)
        size, image = launch.instance_type_name, launch.image or bodies.Image()
        self._region(launch.region_name)
        if not catalog.SIZE.fullmatch(size):
            raise HttpError(400, f"{size[:100]!r} is not an instance type, such as gpu_1x_a10")
        if size not in self._machines.sizes:
            raise Unsupported(f"the instance type {size[:100]}, which has no price in the model")
        spec = MachineSpec(
            launch.name or "",
            size,
            image.id or image.family or catalog.DEFAULT_IMAGE,
            launch.region_name,
            tuple(launch.ssh_key_names),
            user_data=launch.user_data or "",
        )
        fields = self._attachments(launch) | {
            "name": launch.name,
            "hostname": launch.hostname,
            "tags": msgspec.to_builtins(launch.tags or []),
        }
        rental = await self._machines.create(spec, Terms(), fields)
        # The fake's rule for tags is not Lambda's, so they are set afterwards.
        tags = (f"{it.key}:{it.value}" if it.value else it.key for it in launch.tags or ())
        rental.spec = replace(rental.spec, tags=tuple(tags))
        self._attach(rental, fields)
        return {"data": {"instance_ids": [id_of(rental.number)]}}

    @route("GET", "/api/v1/instances")
    async def list_instances(self, request: Request) -> Json:
        listed = {it["id"]: it for it in map(self._instance, await self._machines.all())}
        # The API cannot make a 1-Click Cluster, so nothing is in one.
        shown = {} if request.query.get("cluster_id") else listed | self._terminating()
        return {"data": [*shown.values()]}

    @route("GET", "/api/v1/instances/{id}")
    async def get_instance(self, request: Request, id: str) -> Json:
        try:
            return {"data": self._instance(await self._machines.get(_number(id)))}
        except NotFound:
            if ending := self._terminating().get(id):
                return {"data": ending}
            raise

    @route("POST", "/api/v1/instances/{id}")
    async def rename(self, request: Request, id: str) -> Json:
        name = request.json(bodies.Rename).name
        rental = self._machines.rental(await self._machines.get(_number(id)))
        if name is not None:
            self._machines.rename(rental, name)
            if (fields := self._machines.record(rental)) is not None:
                fields["name"] = name
        return {"data": self._instance(rental.seen(self.now))}

    @route("POST", "/api/v1/instance-operations/restart")
    async def restart(self, request: Request) -> Json:
        restarted = []
        for rental in self._named_in(request):
            with contextlib.suppress(NotFound):
                await self._machines.reboot(rental)
                restarted.append(self._instance(rental.seen(self.now)))
        return {"data": {"restarted_instances": restarted}}

    @route("POST", "/api/v1/instance-operations/terminate")
    async def terminate(self, request: Request) -> Json:
        terminated = []
        for rental in self._named_in(request):
            self._asked_to_end[rental.number] = rental
            # The reply may leave out some that were asked for.
            with contextlib.suppress(NotFound):
                await self._machines.port.destroy(rental.id)
                terminated.append(self._instance(rental.seen(self.now), "terminating"))
        return {"data": {"terminated_instances": terminated}}

    def _terminating(self) -> dict[str, Json]:
        """Those that are still shown, and no longer billed."""
        since_s, asked = self.now - self.model.lambda_cloud.terminating_s, self._asked_to_end
        self._asked_to_end = {key: it for key, it in asked.items() if it.destroyed_s > since_s}
        return {
            id_of(number): self._instance(rental.seen(self.now), "terminating")
            for number, rental in self._asked_to_end.items()
            if rental.destroyed_s <= self.now
        }

    def _named_in(self, request: Request) -> list[Rental]:
        ids = dict.fromkeys(request.json(bodies.Instances).instance_ids)
        return [self._machines.find(_number(id)) for id in ids]

    def _instance(self, machine: Machine, status: str = "") -> Json:
        rental, status = self._machines.rental(machine), status or _STATUSES[machine.status]
        fields = self._machines.record(rental) or {"name": machine.name, "file_system_names": []}
        # Clients read the address of any instance that has left `booting`.
        has_address = status != "booting" and rental.trouble != "no-address"
        address = machine.public_ip or (rental.public_ip if has_address else None)
        instance = fields | {
            "id": id_of(rental.number),
            "status": status,
            "ip": address,
            "private_ip": address and rental.private_ip,
            "hostname": fields.get("hostname") or (address and address.replace(".", "-")),
            "ssh_key_names": rental.spec.ssh_keys,
            "region": catalog.region_json(machine.region),
            "instance_type": catalog.type_json(GpuType(machine.size, rental.usd_per_hour)),
            "actions": {action: _availability(action, status) for action in _ACTIONS},
        }
        # The description allows no null.
        return {key: value for key, value in instance.items() if value is not None}


def _number(id: str) -> int | None:
    return int(id, 16) if _ID.fullmatch(id) else None


def _availability(action: str, status: str) -> dict[str, Any]:
    if status not in _OBSTACLES or (action, status) == ("terminate", "booting"):
        return {"available": True}
    return {"available": False, "reason_code": _OBSTACLES[status], "reason_description": status}
