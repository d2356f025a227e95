"""Machines as the EC2 instances of one region."""

from __future__ import annotations

import asyncio
import base64
import builtins
import re
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any, TypeVar
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import httpx
import msgspec

from simkit.adapters.aws import AwsOptions, diverted_settings, keys_of
from simkit.adapters.base import Adapter, AdapterError, AdapterSettings
from simkit.adapters.extras import missing_extra
from simkit.adapters.http import HttpAdapter
from simkit.adapters.options import Delay, read_options
from simkit.adapters.tags import joined_tag, split_tag
from simkit.ports import (
    InvalidRequest,
    Machine,
    MachineCapabilities,
    MachinePort,
    MachineSpec,
    NoCapacity,
    NotFound,
    Page,
    PortError,
    QuotaExceeded,
    RateLimited,
    Unauthorized,
    Unavailable,
)
from simkit.ports.machines import MachineStatus

try:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session
except ImportError:
    raise AdapterError(missing_extra("the ec2 adapter", "ec2")) from None

T = TypeVar("T")
# An instance in any other state has ended, though EC2 lists it for an hour more.
_STATUSES: dict[str, MachineStatus] = {
    "pending": "booting",
    "running": "active",
    "stopping": "off",
    "stopped": "off",
}
_ENDED = ("shutting-down", "terminated")
_ID = re.compile(r"i-[0-9a-f]{8,17}")
_REGION = re.compile(r"[a-z]{2,4}(-[a-z]+)+-[0-9]+")
_THROTTLED_WAIT_S = 1.0
# The status says little: a shortage is a 500, and throttling is a 503.
_BY_CODE: dict[str, type[PortError]] = {
    "AuthFailure": Unauthorized,
    "Blocked": Unauthorized,
    "OptInRequired": Unauthorized,
    "RequestExpired": Unauthorized,
    "UnauthorizedOperation": Unauthorized,
    "InsufficientInstanceCapacity": NoCapacity,
    "InsufficientHostCapacity": NoCapacity,
    "InsufficientCapacity": NoCapacity,
    "InstanceLimitExceeded": QuotaExceeded,
    "VcpuLimitExceeded": QuotaExceeded,
    "VolumeLimitExceeded": QuotaExceeded,
    "InvalidInstanceID.NotFound": NotFound,
    "InvalidInstanceID.Malformed": NotFound,
    "IncorrectInstanceState": Unavailable,
}


class _Options(AwsOptions, frozen=True):
    subnet_id: str = ""
    security_group_ids: tuple[str, ...] = ()
    page_size: Annotated[int, msgspec.Meta(ge=5, le=1000)] = 1000
    # AWS gives no bound, and advises that a reader allow up to five minutes.
    visibility_delay_s: Delay = 300.0
    late_apply_s: Delay = 60.0


class Ec2Adapter(HttpAdapter):
    """The token is the secret access key. A spec's region is the adapter's, or a zone in it."""

    name = "ec2"
    ports = (MachinePort,)
    features = frozenset({"power"})
    simulated_by = "ec2"
    ownership = "name-prefix"
    max_name_length = 256
    token_variable = "AWS_SECRET_ACCESS_KEY"

    def __init__(self, settings: AdapterSettings | None = None) -> None:
        settings = settings or AdapterSettings()
        self._options = options = read_options(self.name, settings, _Options)
        if not _REGION.fullmatch(options.region):
            raise AdapterError(f"{options.region!r} is not a region of AWS, such as us-east-1")
        domain = "amazonaws.com.cn" if options.region.startswith("cn-") else "amazonaws.com"
        own_url = f"https://ec2.{options.region}.{domain}"
        super().__init__(replace(settings, url=settings.url or own_url))
        self.visibility_delay_s = options.visibility_delay_s
        self._keys = keys_of(self, options)
        self.secrets.update(self._keys.values())

    def diverted(self, url: str, token: str) -> Adapter:
        return type(self)(diverted_settings(self.settings, url, token))

    def make_client(self) -> httpx.AsyncClient:
        client = super().make_client()
        client.headers.pop("authorization", None)
        client.auth = _Signer(self._options.region, self._keys, self.secrets)
        return client

    @property
    def capabilities(self) -> MachineCapabilities:
        bounds = (self.visibility_delay_s, self._options.late_apply_s)
        return MachineCapabilities(*bounds, self.max_name_length, idempotency_keys=True)

    async def create(self, spec: MachineSpec) -> Machine:
        options, tags = self._options, [*map(split_tag, spec.tags)]
        if len(spec.ssh_keys) > 1:
            raise InvalidRequest("an instance takes one key pair at most")
        if any(key == "Name" for key, _ in tags):
            raise InvalidRequest("the tag Name holds the machine's name")
        fields = {
            "ImageId": spec.image,
            "InstanceType": spec.size,
            "KeyName": "".join(spec.ssh_keys),
            "UserData": base64.b64encode(spec.user_data.encode()).decode(),
            "ClientToken": spec.idempotency_key,
            "Placement.AvailabilityZone": self._zone_of(spec),
            "SubnetId": options.subnet_id,
            **_numbered("SecurityGroupId", options.security_group_ids),
        }
        form = {name: value for name, value in fields.items() if value}
        form |= {"MinCount": "1", "MaxCount": "1", "TagSpecification.1.ResourceType": "instance"}
        for number, (key, value) in enumerate([("Name", spec.name), *tags], 1):
            place = f"TagSpecification.1.Tag.{number}"
            form |= {f"{place}.Key": key, f"{place}.Value": value}
        return await self._call("RunInstances", form, _launched)

    async def get(self, machine_id: str) -> Machine:
        page = await self._call("DescribeInstances", _naming(machine_id), _page)
        if not page.items:
            raise NotFound(f"instance {machine_id} has ended")
        return page.items[0]

    async def list(self, cursor: str | None = None) -> Page[Machine]:
        form = {"MaxResults": str(self._options.page_size)}
        return await self._call("DescribeInstances", form | _after(cursor), _page)

    async def power_off(self, machine_id: str) -> None:
        await self._switch("StopInstances", machine_id)

    async def power_on(self, machine_id: str) -> None:
        await self._switch("StartInstances", machine_id)

    async def destroy(self, machine_id: str) -> None:
        await self._call("TerminateInstances", _naming(machine_id), _changed)

    def failure(self, response: httpx.Response, text: str) -> PortError:
        found = re.search(r"<Code>([\w.]+)</Code>", response.text)
        code = found[1] if found else ""
        if code in ("RequestLimitExceeded", "RequestResourceCountExceeded"):
            return RateLimited(text, _THROTTLED_WAIT_S)
        if code in _BY_CODE:
            return _BY_CODE[code](text)
        error = super().failure(response, text)
        # EC2 has a code for every absence. A bare 404 means that the address is wrong.
        return InvalidRequest(text) if isinstance(error, NotFound) else error

    def _zone_of(self, spec: MachineSpec) -> str:
        region = self._options.region
        if spec.region in (None, region):
            return ""
        if not re.fullmatch(rf"{region}([a-z]|-[a-z0-9-]+)", zone := spec.region or ""):
            raise InvalidRequest(f"this adapter's option region is {region}, not {spec.region}")
        return zone

    async def _switch(self, action: str, machine_id: str) -> None:
        try:
            await self._call(action, _naming(machine_id), _changed)
        except Unavailable as error:
            # An instance that has ended is in the wrong state too, and will stay so.
            if "IncorrectInstanceState" in str(error):
                await self.get(machine_id)
            raise

    async def _call(self, action: str, form: Mapping[str, str], read: Callable[[Element], T]) -> T:
        def convert(content: bytes) -> T:
            try:
                root = ElementTree.fromstring(content)
            except ElementTree.ParseError as error:
                raise ValueError(f"it is not XML: {error}") from None
            if not root.tag.endswith(f"{action}Response"):
                raise ValueError(f"it is no answer to {action}")
            return read(root)

        whole = {"Action": action, "Version": "2016-11-15", **form}
        return self.parsed(await self.request("POST", "/", form=whole), convert, as_json=False)


class _Signer(httpx.Auth):
    def __init__(self, region: str, keys: Mapping[str, str], secrets: set[str]) -> None:
        self._region, self._secrets = region, secrets
        self._credentials: Any = Credentials(*keys.values()) if keys else None

    async def async_auth_flow(
        self, request: httpx.Request
    ) -> AsyncGenerator[httpx.Request, httpx.Response]:
        # The default chain may read files, run a program or renew a role.
        is_fixed = type(self._credentials) is Credentials
        keys = self._current_keys() if is_fixed else await asyncio.to_thread(self._current_keys)
        self._secrets.update(filter(None, (keys.access_key, keys.secret_key, keys.token)))
        headers = {"content-type": request.headers["content-type"]}
        signed = AWSRequest("POST", str(request.url), headers, request.content)
        SigV4Auth(keys, "ec2", self._region).add_auth(signed)
        request.headers.update(dict(signed.headers))
        yield request

    def _current_keys(self) -> Any:
        try:
            self._credentials = self._credentials or Session().get_credentials()
            if self._credentials is None:
                raise Unauthorized("botocore's default chain found no credentials")
            return self._credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            # Its message may quote what a credential process printed.
            raise Unauthorized(f"the default chain failed: {type(error).__name__}") from None


def _numbered(name: str, values: Iterable[str]) -> dict[str, str]:
    return {f"{name}.{number}": value for number, value in enumerate(values, 1)}


def _naming(machine_id: str) -> dict[str, str]:
    # An empty id would describe every instance.
    if not _ID.fullmatch(machine_id):
        raise NotFound(f"{machine_id!r} is not an instance's id")
    return {"InstanceId.1": machine_id}


def _after(cursor: str | None) -> dict[str, str]:
    return {} if cursor is None else {"NextToken": cursor}


def _text(element: Element, *names: str) -> str:
    return element.findtext("/".join(f"{{*}}{name}" for name in names)) or ""


def _items(element: Element, name: str) -> builtins.list[Element]:
    return element.findall(f"{{*}}{name}/{{*}}item")


def _machine(instance: Element) -> Machine:
    tags = {_text(tag, "key"): _text(tag, "value") for tag in _items(instance, "tagSet")}
    if not (machine_id := _text(instance, "instanceId")):
        raise ValueError("an instance has no id")
    return Machine(
        machine_id,
        tags.pop("Name", ""),
        _text(instance, "instanceType"),
        _text(instance, "placement", "availabilityZone"),
        _STATUSES.get(_text(instance, "instanceState", "name"), "failed"),
        _text(instance, "ipAddress") or None,
        _text(instance, "privateIpAddress") or None,
        tuple(joined_tag(key, value) for key, value in tags.items()),
    )


def _launched(reply: Element) -> Machine:
    return _machine(_items(reply, "instancesSet")[0])


def _changed(reply: Element) -> Element:
    return _items(reply, "instancesSet")[0]


def _page(reply: Element) -> Page[Machine]:
    groups = _items(reply, "reservationSet")
    instances = (it for group in groups for it in _items(group, "instancesSet"))
    live = (it for it in instances if _text(it, "instanceState", "name") not in _ENDED)
    return Page(tuple(map(_machine, live)), _text(reply, "nextToken") or None)
