"""What clients send, checked."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar
from urllib.parse import urlencode

import msgspec

from simkit.files.numbers import whole_number
from simkit.wire.fields import other_fields
from simkit.wire.messages import HttpError, Request

T = TypeVar("T")
S = TypeVar("S", bound=msgspec.Struct)
Tag = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9:_-]{1,255}$")]
MAX_NAMES = 10
MAX_PER_PAGE = 200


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
    volumes: list[str] | None = None
    project_id: str | None = None

    def all_names(self) -> list[str]:
        names = self.names if self.name is None else [self.name]
        if not names or (self.name is not None and self.names):
            raise HttpError(422, "give either name or names")
        if len(names) > MAX_NAMES:
            raise HttpError(422, f"one request may create {MAX_NAMES} droplets at most")
        return names


def read_body(
    request: Request, shape: type[S], not_modelled: Collection[str] = ()
) -> tuple[S, dict[str, Any]]:
    """The fields that `shape` has, and the others. Clients send numbers as text too."""
    body: dict[str, Any] = request.json()
    try:
        known = msgspec.convert(body, shape, strict=False)
    except msgspec.ValidationError as error:
        raise HttpError(422, str(error)) from None
    return known, other_fields(body, request.path, shape.__struct_fields__, not_modelled)


def read_id(text: str) -> int:
    if (number := whole_number(text)) is None:
        raise HttpError(404, f"{text[:100]!r} is not an id")
    return number


@dataclass(frozen=True)
class Paging:
    request: Request
    page: int
    per_page: int

    @classmethod
    def of(cls, request: Request) -> "Paging":
        query = {"page": "1", "per_page": "20"} | request.query
        for name in ("page", "per_page"):
            if not whole_number(query[name]):
                raise HttpError(422, f"{name} must be a whole number, 1 or more")
        return cls(request, int(query["page"]), min(int(query["per_page"]), MAX_PER_PAGE))

    @property
    def start(self) -> int:
        return (self.page - 1) * self.per_page

    def cut(self, key: str, everything: Sequence[T], shown: Callable[[T], Any]) -> dict[str, Any]:
        items = everything[self.start : self.start + self.per_page]
        return self.reply(key, [*map(shown, items)], len(everything))

    def reply(self, key: str, items: Sequence[object], total: int) -> dict[str, Any]:
        last = -(-total // self.per_page)
        numbers = {"first": 1, "prev": self.page - 1} if self.page > 1 else {}
        numbers |= {"next": self.page + 1, "last": last} if self.page < last else {}
        pages = {name: self._link(number) for name, number in numbers.items()}
        return {key: items, "links": {"pages": pages} if pages else {}, "meta": {"total": total}}

    def _link(self, page: int) -> str:
        query = {**self.request.query, "page": page, "per_page": self.per_page}
        return f"{self.request.url}?{urlencode(query)}"
