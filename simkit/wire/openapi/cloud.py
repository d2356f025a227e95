"""A vendor whose routes and replies come from its OpenAPI description."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from simkit.errors import InputError
from simkit.fakes.sections import GpuType
from simkit.faults.places import SAFE_METHODS
from simkit.kernel.context import real_world
from simkit.ports import Machine, MachinePort, MachineSpec
from simkit.wire.fields import other_fields
from simkit.wire.messages import (
    WITHOUT_A_BODY,
    HttpError,
    Json,
    Request,
    Response,
    Unsupported,
    timestamp,
)
from simkit.wire.openapi.description import Description, Operation
from simkit.wire.openapi.layout import ORDERED, Layout
from simkit.wire.openapi.reading import read_description
from simkit.wire.openapi.schemas import UNKNOWN, Filler, types_of
from simkit.wire.openapi.shapes import EACH, merged, nested, search, values_at
from simkit.wire.vendor import Site, Vendor, path_beside

_MESSAGE_FIELDS = ("message", "detail", "msg", "error")
# Beside a listing's machines, an example's value would promise another page or a wrong count.
_PAGING_FIELD = re.compile("next|prev|first|last|more|cursor|token|truncated", re.IGNORECASE)
_COUNT_FIELD = re.compile("total|count|found", re.IGNORECASE)


class OpenApiCloud(Vendor):
    """The named operations act on machines. Any other read answers from its schema."""

    description: ClassVar[str | os.PathLike[str]]  # Relative to the file of the class.
    # For create, get, list, delete, power_off and power_on: an operationId, or "METHOD /path".
    operations: ClassVar[Mapping[str, str]] = {}
    fields: ClassVar[Mapping[str, str]] = {}  # Where replies have each part of a machine.
    request_fields: ClassVar[Mapping[str, str]] = {}  # Where requests do, if that differs.
    statuses: ClassVar[Mapping[str, str]] = {}  # The cloud's word for each of the port's.
    not_modelled: ClassVar[Collection[str]] = ()  # Fields of a create that are gaps if set.
    # A listing's parameters, each with a key of `fields`.
    filters: ClassVar[Mapping[str, str]] = {}
    ignored_parameters: ClassVar[Collection[str]] = ()  # Those of a listing that filter nothing.
    # Writes that make and end nothing billed, named as in `operations`. Any other is a gap.
    ignored_writes: ClassVar[Collection[str]] = ()

    _layout: ClassVar[Layout]
    _path: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        """A mistake shows as the class is made, and not in the middle of a run."""
        try:
            if not isinstance(getattr(cls, "description", None), str | os.PathLike):
                raise InputError("set `description` to the path of an OpenAPI file")
            if "description" in vars(cls):
                cls._path = path_beside(cls, cls.description)
            with real_world():
                is_there = os.path.exists(cls._path)
                described = _read(cls._path, os.path.getmtime(cls._path) if is_there else 0)
            cls._layout = Layout(
                described, cls.operations, cls.fields, cls.request_fields, cls.statuses, cls.filters
            )
            servers = (url for it in described.operations for url in it.servers)
            cls.urls = cls.urls or tuple(dict.fromkeys(url for url in servers if "://" in url))
            if not cls.urls:
                raise InputError("the description has no server with a whole URL, so set `urls`")
        except InputError as error:
            raise InputError(f"{cls.__name__}: {error}") from None

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        # By machine: the values of `ORDERED` as they were asked for, and the fields to echo.
        self._orders: dict[str, tuple[Json, Json]] = {}
        self._unmodelled_writes: dict[str, None] = {}
        self._unpriced_sizes: dict[str, None] = {}

    def assumed(self, invariant: str) -> str | None:
        writes = ", ".join(self._unmodelled_writes)
        caveat = writes and f"These were answered from the schema, and changed nothing: {writes}."
        sizes = ", ".join(self._unpriced_sizes)
        guess = sizes and f"The model has no price for {sizes}, so the cost is an example."
        return " ".join(filter(None, [super().assumed(invariant), caveat, guess])) or None

    async def unrouted(self, request: Request) -> Response:
        if (found := self._layout.match(request.method, request.path)) is None:
            return await super().unrouted(request)
        operation, in_path = found
        role = self._layout.roles.get(str(operation))
        try:
            if role is None:
                if request.method not in SAFE_METHODS:
                    # It may rent something, which no rule would then see.
                    if {operation.id, str(operation)}.isdisjoint(self.ignored_writes):
                        advice = "which is not in operations or ignored_writes"
                        raise Unsupported(f"the write {operation}, {advice}")
                    self._unmodelled_writes[str(operation)] = None
                return self._reply(operation, UNKNOWN)
            body = request.json() if request.body else {}
            if role == "list":
                return await self._list(operation, body | request.query)
            given = body | request.query | in_path
            if role == "create":
                return await self._create(operation, body, given)
            ids = [*in_path.values()][-1:] or values_at(given, self._layout.asked["id"])
            return await self._act(operation, role, ids)
        except InputError as error:
            raise Unsupported(f"the schema of {operation}: {error}") from None

    def refusal(self, request: Request, status: int, message: str) -> Response:
        description = self._layout.description
        if found := self._layout.match(request.method, request.path):
            schema = found[0].replies.get(found[0].reply_key(status) or "")
            try:
                for name in _MESSAGE_FIELDS:
                    if place := search(description, schema, functools.partial(_is_text, name)):
                        known = nested(place[0], [message])
                        return Response.json(Filler(description).value(schema, known), status)
                if schema:
                    return Response.json(Filler(description).value(schema), status)
            except InputError:
                pass  # The status matters more than the body's shape.
        return super().refusal(request, status, message)

    async def _create(self, operation: Operation, body: Json, given: Json) -> Response:
        layout, fake = self._layout, self.truth(MachinePort)
        schema = Filler(layout.description).flat(operation.body, body)
        if missing := [name for name in schema["required"] if name not in body]:
            raise HttpError(400, f"the body lacks {', '.join(missing)}")
        others = other_fields(body, str(operation), not_modelled=self.not_modelled)
        found = {it: values_at(given, layout.asked[it]) for it in ORDERED if it in layout.asked}
        order: Json = {name: str(values[0]) for name, values in found.items() if values}
        order["tags"] = [*map(str, found.get("tags", ()))]
        model = self.model.machines
        size = order.get("size") or model.sizes[0].name
        if all(it.name != size for it in model.sizes):
            self._unpriced_sizes[size[:100]] = None
        # A description has no catalogue, and no rules for names but its own.
        fake.offer(GpuType(size, model.sizes[0].usd_per_hour), order.get("region"))
        name = re.sub(r"[^A-Za-z0-9.-]", "-", order.get("name", ""))[: model.max_name_length]
        name = name.rstrip(".-") or f"unnamed-{len(fake.rentals) + 1}"
        spec = MachineSpec(name, size, order.get("image") or "default", order.get("region"))
        machine = await self.port(MachinePort).create(spec)
        self._orders[machine.id] = order, {it: others[it] for it in others if it in layout.echoed}
        known = self._holding("create", [machine])
        if place := layout.places.get("created_id"):
            known = merged(known, nested(place[0], [self._values(machine)["id"]]))
        return self._reply(operation, known)

    async def _list(self, operation: Operation, given: Json) -> Response:
        layout = self._layout
        cursor = given.pop(layout.asked.get("cursor", ""), None)
        is_first_page = str(given.pop(layout.asked.get("page", ""), 1)) in ("", "1")
        given = {name: it for name, it in given.items() if name not in self.ignored_parameters}
        # A filter that did nothing would hand the client other people's machines.
        if unknown := [name for name in given if name not in layout.filters]:
            advice = "which is not in filters or ignored_parameters"
            raise Unsupported(*(f"the parameter {it} of {operation}, {advice}" for it in unknown))
        page = await self.port(MachinePort).list(str(cursor) if cursor else None)
        machines = list(page.items)
        while page.next_cursor and "cursor" not in layout.places:
            page = await self.port(MachinePort).list(page.next_cursor)
            machines += page.items
        for name, wanted in given.items():
            shown = ((it, values_at(self._values(it), layout.filters[name])) for it in machines)
            machines = [it for it, values in shown if str(wanted) in map(str, values)]
        known = merged(
            self._last_page(operation.success[1], len(machines)),
            self._holding("list", machines if is_first_page else []),
        )
        if place := layout.places.get("cursor"):
            known = merged(known, nested(place[0], [page.next_cursor]))
        return self._reply(operation, known)

    async def _act(self, operation: Operation, role: str, ids: list[Any]) -> Response:
        if not ids:
            raise HttpError(400, f"the request lacks {self._layout.asked['id']}")
        port, machines = self.port(MachinePort), []
        for machine_id in (f"m-{self._layout.number_in(str(it))}" for it in ids):
            got = await getattr(port, "destroy" if role == "delete" else role)(machine_id)
            machines.append(got or self.truth(MachinePort).rentals[machine_id].seen(self.now))
        return self._reply(operation, self._holding(role, machines))

    def _values(self, machine: Machine) -> Json:
        rental = self.truth(MachinePort).rentals[machine.id]
        return {
            **vars(machine),
            "id": self._layout.id_of(rental.number),
            "status": self.statuses[machine.status],
            "image": rental.spec.image,
            "tags": list(machine.tags),
            "created_at": timestamp(self.date_at(rental.created_s)),
            **self._orders.get(machine.id, ({}, {}))[0],
        }

    def _holding(self, role: str, machines: list[Machine]) -> Any:
        """What is known of a reply that has these machines."""
        if (path := self._layout.holders.get(role)) is None:
            return UNKNOWN
        return nested(path, [self._machine(machine) for machine in machines])

    def _machine(self, machine: Machine) -> Json:
        known = self._orders.get(machine.id, ({}, {}))[1]
        for name, value in self._values(machine).items():
            if place := self._layout.places.get(name):
                is_absent = value is None and EACH in place[0]
                known = merged(known, nested(place[0], [] if is_absent else [value]))
        return known

    def _last_page(self, schema: Any, count: int, depth: int = 0) -> Json:
        """What a listing's other fields say when no page follows."""
        filler, known = Filler(self._layout.description), Json()
        for name, inner in filler.flat(schema)["properties"].items():
            kinds = types_of(filler.flat(inner))
            if _PAGING_FIELD.search(name):
                known[name] = False if "boolean" in kinds else None
            elif _COUNT_FIELD.search(name) and "integer" in kinds:
                known[name] = 1 if "page" in name.lower() else count
            elif "object" in kinds and depth < 2:
                known[name] = self._last_page(inner, count, depth + 1)
        return known

    def _reply(self, operation: Operation, known: Any) -> Response:
        status, schema = operation.success
        if schema is None or status in WITHOUT_A_BODY:
            return Response(status)
        return Response.json(Filler(self._layout.description).value(schema, known), status)


def _is_text(name: str, path: tuple[str, ...], flat: Json) -> bool:
    return (
        path[-1:] == (name,) and "string" in types_of(flat) and not flat.keys() & {"enum", "const"}
    )


@functools.lru_cache(maxsize=8)
def _read(path: str, modified_s: float) -> Description:
    """Each simulated process may import the class's module anew."""
    return read_description(path)
