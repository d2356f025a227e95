"""Takes a request to its action, and carries that out once for each client token."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from urllib.parse import parse_qsl, unquote

from simkit.faults.pages import SizedPage
from simkit.ports import (
    InvalidRequest,
    MachinePort,
    MachineSpec,
    NoCapacity,
    NotFound,
    Page,
    PortError,
    QuotaExceeded,
    RateLimited,
    Rejected,
    Unauthorized,
    Unavailable,
)
from simkit.wire.ec2 import network
from simkit.wire.ec2.account import Account, Region
from simkit.wire.ec2.actions import ACTIONS, Call
from simkit.wire.ec2.kinds import INSTANCE
from simkit.wire.ec2.launch import adopt_strangers
from simkit.wire.ec2.protocol import AwsError, Record, Reply, error_reply, invalid, service
from simkit.wire.messages import Request, Response, Unsupported
from simkit.wire.steps import PortCall
from simkit.wire.vendor import Vendor

# Each registers its actions as it is imported.
for _name in ("addresses", "fleets", "identity", "instances", "tags", "vpcs"):
    importlib.import_module(f"{__package__}.{_name}")

# A signature's scope names the region and the service, wherever the request was sent.
_SCOPE = re.compile(r"Credential=[^/]+/\d{8}/([a-z]{2,4}(?:-[a-z]+)+-\d+)/([\w-]{1,40})/")
_ZONE_FIELDS = ("SubnetId", "AvailabilityZone", "AvailabilityZoneId")
_LONGEST_TOKEN = 64
# The codes of throttling, of a service that is down, and of an internal error.
_CODES = {
    "ec2": ("RequestLimitExceeded", "Unavailable", "InternalError"),
    "iam": ("Throttling", "ServiceUnavailable", "ServiceFailure"),
    "sts": ("Throttling", "ServiceUnavailable", "InternalFailure"),
    "servicequotas": ("TooManyRequestsException", "ServiceUnavailable", "ServiceException"),
}


def _scope(request: Request) -> tuple[str, str] | None:
    signature = request.headers.get("authorization") or unquote(request.query_string)
    return (found[1], found[2]) if (found := _SCOPE.search(signature)) else None


class Api:
    def __init__(self, vendor: Vendor) -> None:
        self.account = Account(vendor)

    async def answer(self, request: Request, name: str) -> Response:
        """`name` is the request's action."""
        if (scope := _scope(request)) is None:
            message = "AWS was not able to validate the credentials: sign with any key, by SigV4"
            raise AwsError("AuthFailure", message, 401)
        region, owner, described = self._region(scope[0]), scope[1], service(scope[1])
        if name not in described.operations:
            raise AwsError("InvalidAction", f"The action {name} is not valid for this web service.")
        if (owner, name) not in ACTIONS:
            raise Unsupported(f"the action {name} of {owner}")
        form = request.query | dict(parse_qsl(request.body.decode(errors="replace"), True))
        given = request.json() if described.protocol == "json" else described.read_form(name, form)
        if owner == "ec2":
            region.throttle(name)
            adopt_strangers(region)
            if given.pop("DryRun", False):
                message = "Request would have succeeded, but DryRun flag is set."
                raise AwsError("DryRunOperation", message, 412)
        handler, method = ACTIONS[owner, name]
        work = _Work(Call(region, name, given), handler, form if owner == "ec2" else {})
        # A retry of what has succeeded makes nothing, so it cannot run out of capacity.
        if method is None or work.earlier_reply() is not None:
            work.carry_out()
        else:
            await work.as_port_call(method)
        reply = work.reply() if callable(work.reply) else work.reply
        return described.reply(name, reply or {}, self._request_id())

    def failure(self, request: Request, error: PortError) -> Response:
        _, owner = _scope(request) or ("", "ec2")
        throttled, down, internal = _CODES.get(owner, _CODES["ec2"])
        if isinstance(error, AwsError):
            told = error
        elif isinstance(error, RateLimited):
            told = AwsError(throttled, "Request limit exceeded.", 503 if owner == "ec2" else 400)
        elif isinstance(error, Unavailable):
            told = AwsError(down, "The service is unavailable. Please try again shortly.", 503)
        elif isinstance(error, Unauthorized):
            code = "RequestExpired" if owner == "ec2" else "ExpiredToken"
            told = AwsError(code, "The security token included in the request is expired")
        elif isinstance(error, QuotaExceeded):
            told = AwsError("InstanceLimitExceeded", str(error))
        elif isinstance(error, InvalidRequest):
            told = invalid(str(error))
        elif isinstance(error, NotFound):
            told = AwsError(INSTANCE.not_found, str(error))
        else:
            told = AwsError(internal, "An internal error has occurred", 500)
        return error_reply(owner, told, self._request_id())

    def _region(self, name: str) -> Region:
        if name not in self.account.regions:
            self.account.regions[name] = Region(self.account, name)
            network.add_default_vpc(self.account.regions[name])
        return self.account.regions[name]

    def _request_id(self) -> str:
        return f"00000000-0000-4000-8000-{next(self.account.serials['request']):012x}"


class _Work:
    """One action. It takes effect at one moment, however many instances it concerns."""

    def __init__(self, call: Call, handler: Callable[[Call], Reply], form: dict[str, str]) -> None:
        self.reply: Reply = None
        self._call, self._handler = call, handler
        self._token = form.get("ClientToken", "")
        if len(self._token) > _LONGEST_TOKEN or not self._token.isascii():
            raise invalid(f"A client token has up to {_LONGEST_TOKEN} ASCII characters")
        fields = {name: text for name, text in form.items() if not name.startswith("X-Amz-")}
        names = [it for it in fields if call.action == "RunInstances" and it.endswith(_ZONE_FIELDS)]
        zones = frozenset(fields.pop(name) for name in names)
        self._zones = zones if call.region.account.model.zonal_client_tokens else None
        self._fields = fields
        self._escaped: Exception | None = None

    def earlier_reply(self) -> Reply:
        earlier = self._call.region.tokens.get((self._call.action, self._token), {})
        if self._zones not in earlier:
            return None
        fields, reply = earlier[self._zones]
        if fields != self._fields:
            message = "The client token has been used before, with other parameters."
            raise AwsError("IdempotentParameterMismatch", message)
        return reply

    def carry_out(self) -> None:
        call = self._call
        if (earlier := self.earlier_reply()) is not None:
            self.reply = earlier
            return
        self.reply = self._handler(call)
        if self._token:
            uses = call.region.tokens[call.action, self._token]
            if uses:
                call.region.account.assumed["a client token counts apart in each zone"] = None
            uses[self._zones] = self._fields, self.reply

    async def as_port_call(self, method: str) -> None:
        """It then meets that call's faults, and the suites' rules see it."""
        call, ids = self._call, self._call.given.get("InstanceIds", ())
        method = "get" if method == "list" and ids else method
        arguments: tuple[object, ...] = ()
        if method == "create":
            arguments = (_spec(call),)
        elif method != "list":
            machines = (f"m-{id.removeprefix('i-').lstrip('0')}" for id in ids)
            arguments = (", ".join(machines) or "the machines' status",)
        try:
            result = await PortCall(
                MachinePort, method, arguments, {}, lambda: self._effect(method)
            )
        except NoCapacity:
            # Each action has its own way to say so: a fleet does in a reply of 200.
            call.has_capacity = False
            self.carry_out()
        except Rejected as error:
            raise self._escaped or error from None
        else:
            if isinstance(result, Page):
                call.instances = list(result.items)

    def _effect(self, method: str) -> object:
        try:
            self.carry_out()
        except PortError:
            raise
        except Exception as error:
            # A gap, say. It is the route's to raise, and this runs on the world's clock.
            self._escaped = error
            raise Rejected(str(error)) from None
        instances, account = self._call.instances, self._call.region.account
        page = SizedPage(tuple(instances), "more" if self._has_more() else None)
        # Faults alter only a `Page`. EC2 says that new instances may be missing, and no others.
        oldest_s = account.vendor.now - account.model.consistent_after_s
        if method == "list" and all(it.rental.created_s > oldest_s for it in instances):
            return page
        return str(page) if instances else None

    def _has_more(self) -> bool:
        return len(self._call.instances) == self._call.given.get("MaxResults")


def _spec(call: Call) -> MachineSpec:
    """What the history shows of a launch."""
    given: Record = call.given.get("LaunchSpecification", call.given)
    specs = (
        it for it in given.get("TagSpecifications", ()) if it.get("ResourceType") == "instance"
    )
    tags = {tag.get("Key"): tag.get("Value") for spec in specs for tag in spec.get("Tags", ())}
    name = tags.get("Name") or f"by {call.action}"
    return MachineSpec(name, given.get("InstanceType", ""), given.get("ImageId", ""))
