"""What clients send, checked."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import msgspec

from simkit.ports import MachineSpec
from simkit.wire.messages import HttpError, Request, Unsupported

MAX_NAMES = 10
MAX_PER_PAGE = 200
_NUMBER = re.compile(r"[0-9]{1,18}")


class Order(msgspec.Struct, frozen=True):
    """The body of a create. Generated clients send null, or an empty value, for what is unset."""

    size: str
    image: str | int
    name: str | None = None
    names: list[str] | None = None
    region: str | None = None
    ssh_keys: list[str | int] | None = None
    tags: list[str] | None = None
    user_data: str | None = None
    backups: bool | None = None
    ipv6: bool | None = None
    monitoring: bool | None = None
    private_networking: bool | None = None
    public_networking: bool | None = None
    with_droplet_agent: bool | None = None
    vpc_uuid: str | None = None
    volumes: list[Any] | None = None
    backup_policy: dict[str, Any] | None = None

    def specs(self, regions: Sequence[str]) -> list[MachineSpec]:
        names = self.names if self.name is None else [self.name]
        if not names or (self.name is not None and self.names):
            raise HttpError(422, "give either name or names")
        if len(names) > MAX_NAMES:
            raise HttpError(422, f"one request may create {MAX_NAMES} droplets at most")
        region = self.region or None
        if region not in regions:
            # A city, such as "nyc", stands for any of its sites.
            region = next((r for r in regions if r.rstrip("0123456789") == region), region)
        keys, tags = tuple(map(str, self.ssh_keys or ())), tuple(self.tags or ())
        return [
            MachineSpec(name, self.size, str(self.image), region, keys, tags, self.user_data or "")
            for name in names
        ]


def read_order(request: Request) -> Order:
    body = read_body(request, Order.__struct_fields__)
    try:
        order = msgspec.convert(body, Order)
    except msgspec.ValidationError as error:
        raise HttpError(422, str(error)) from None
    for field in ("volumes", "backup_policy"):
        if getattr(order, field):
            raise Unsupported(f"the field {field} of a droplet")
    if order.public_networking is False:
        raise Unsupported("a droplet with public_networking set to false")
    return order


def read_body(request: Request, known: Collection[str]) -> dict[str, Any]:
    body: dict[str, Any] = request.json()
    if unknown := [field for field in body if field not in known]:
        raise Unsupported(f"the field {unknown[0][:100]!r} in {request.method} {request.path}")
    return body


def read_query(request: Request, *known: str) -> dict[str, str]:
    query = request.query
    if unknown := [name for name in query if name not in known]:
        raise Unsupported(f"the parameter {unknown[0][:100]!r} of {request.method} {request.path}")
    return query


def read_id(text: str) -> int:
    if not _NUMBER.fullmatch(text):
        raise HttpError(404, f"{text[:100]!r} is not an id")
    return int(text)


@dataclass(frozen=True)
class Paging:
    request: Request
    page: int
    per_page: int

    @classmethod
    def of(cls, request: Request, *filters: str) -> "Paging":
        query = {"page": "1", "per_page": "20"} | read_query(request, "page", "per_page", *filters)
        for name in ("page", "per_page"):
            if not _NUMBER.fullmatch(query[name]) or not int(query[name]):
                raise HttpError(422, f"{name} must be a whole number, 1 or more")
        return cls(request, int(query["page"]), min(int(query["per_page"]), MAX_PER_PAGE))

    @property
    def start(self) -> int:
        return (self.page - 1) * self.per_page

    def cut(self, key: str, everything: Sequence[object]) -> dict[str, Any]:
        return self.reply(key, everything[self.start : self.start + self.per_page], len(everything))

    def reply(self, key: str, items: Sequence[object], total: int) -> dict[str, Any]:
        last = -(-total // self.per_page)
        numbers = {"first": 1, "prev": self.page - 1} if self.page > 1 else {}
        numbers |= {"next": self.page + 1, "last": last} if self.page < last else {}
        pages = {name: self._link(number) for name, number in numbers.items()}
        return {key: items, "links": {"pages": pages} if pages else {}, "meta": {"total": total}}

    def _link(self, page: int) -> str:
        query = {**self.request.query, "page": page, "per_page": self.per_page}
        return f"{self.request.url}?{urlencode(query)}"
