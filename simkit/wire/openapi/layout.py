"""Where a cloud's description has each part of a machine, checked against what the user named."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from simkit.errors import InputError, suggestion
from simkit.wire.messages import Json
from simkit.wire.openapi.description import Description, Operation
from simkit.wire.openapi.schemas import Filler, types_of
from simkit.wire.openapi.shapes import EACH, Path, locate, search

ROLES = ("create", "get", "list", "delete", "power_off", "power_on")
STATUSES = ("booting", "active", "off", "failed")
ORDERED = ("name", "size", "image", "region", "tags")  # What a create request may give.
_MACHINE_FIELDS = ("id", "status", *ORDERED, "public_ip", "private_ip", "created_at")
_REPLY_FIELDS = (*_MACHINE_FIELDS, "created_id", "cursor")
_REQUEST_FIELDS = (*ORDERED, "id", "cursor", "page")


class Layout:
    def __init__(
        self,
        description: Description,
        operations: Mapping[str, str],
        fields: Mapping[str, str],
        request_fields: Mapping[str, str],
        statuses: Mapping[str, str],
        filters: Mapping[str, str],
    ) -> None:
        _check_keys("operations", operations, ROLES, ("create", "list", "delete"))
        _check_keys("fields", fields, _REPLY_FIELDS, ("id", "status"))
        _check_keys("request_fields", request_fields, _REQUEST_FIELDS, ())
        _check_keys("statuses", statuses, STATUSES, STATUSES)
        _check_keys("filters", filters, filters, ())
        _check_keys("filters", dict.fromkeys(filters.values(), ""), _MACHINE_FIELDS, ())
        self.filters = {fields[it]: it for it in _MACHINE_FIELDS if it in fields} | dict(filters)
        if ("cursor" in fields) != ("cursor" in request_fields):
            raise InputError("give `cursor` in both fields and request_fields, or in neither")
        self.description = description
        self.operations = {role: self._named(role, name) for role, name in operations.items()}
        self.roles = {str(operation): role for role, operation in self.operations.items()}
        if len(self.roles) < len(operations):
            raise InputError("operations: each must be a different one")
        self.asked = {it: fields[it] for it in ORDERED if it in fields} | dict(request_fields)
        self._own_names = {fields[it].partition(".")[0] for it in ("id", "status")}
        # Where each reply has its machines, if it has any.
        self.holders: dict[str, Path] = {}
        # The path and schema of each field: in a machine, or for the last two in their replies.
        self.places: dict[str, tuple[Path, Json]] = {}
        self._find_machines(fields)
        self._check_requests()
        allowed = self.places["status"][1].get("enum")
        if isinstance(allowed, list) and all(isinstance(it, str) for it in allowed):
            for status in (it for it in statuses.values() if it not in allowed):
                raise InputError(f"statuses: unknown {status!r}. {suggestion(status, allowed)}")
        # Literal paths come before those with parameters.
        self._routes = sorted(description.operations, key=lambda it: it.path.count("{"))

    def match(self, method: str, path: str) -> tuple[Operation, dict[str, str]] | None:
        parts = path.strip("/").split("/")
        for operation in self._routes:
            if operation.method == method and (found := _match(operation.path, parts)) is not None:
                return operation, found
        return None

    def _named(self, role: str, name: str) -> Operation:
        known = {key: it for it in self.description.operations for key in (it.id, str(it)) if key}
        if name not in known:
            hint = suggestion(name, known)[:500]
            raise InputError(f"operations[{role!r}]: there is no operation {name!r}. {hint}")
        return known[name]

    def _find_machines(self, fields: Mapping[str, str]) -> None:
        schemas = {role: operation.success[1] for role, operation in self.operations.items()}
        machines = {}
        for role, schema in schemas.items():
            with _about(f"the reply of {self.operations[role]}"):
                Filler(self.description).value(schema)
                if found := search(self.description, schema, self._is_machine):
                    self.holders[role], machines[role] = found
                    Filler(self.description).value(found[1])
                elif role in ("get", "list") or (role == "create" and "created_id" not in fields):
                    names = " and ".join(map(repr, sorted(self._own_names)))
                    advice = ". Say where its id is, in fields['created_id']" * (role == "create")
                    raise InputError(f"no object in it has the fields {names}{advice}")
        if EACH not in self.holders["list"]:
            raise InputError(f"the reply of {self.operations['list']} has no list of machines")
        self.machine = machines.get("get", machines["list"])
        self.echoed = {name for machine in machines.values() for name in machine["properties"]}
        owners = {"created_id": schemas["create"], "cursor": schemas["list"]}
        for name, dotted in fields.items():
            with _about(f"fields[{name!r}]"):
                self.places[name] = locate(self.description, owners.get(name, self.machine), dotted)

    def _is_machine(self, path: Path, flat: Json) -> bool:
        return self._own_names.issubset(flat["properties"])

    def _check_requests(self) -> None:
        for name in ("name", "size"):
            if name not in self.asked:
                raise InputError(f"give {name!r} in fields or in request_fields")
        for role, operation in self.operations.items():
            needed = {"create": ("name", "size"), "list": ("cursor", "page")}.get(role, ("id",))
            if needed == ("id",) and "{" in operation.path:
                continue
            if needed == ("id",) and "id" not in self.asked:
                raise InputError(f"{operation} has no id in its path: give request_fields['id']")
            known = {it["name"] for it in operation.parameters} | self._body_fields(operation.body)
            for name in (it for it in needed if it in self.asked):
                if known and (first := self.asked[name].partition(".")[0]) not in known:
                    raise InputError(
                        f"{operation} takes no {first!r}: set request_fields[{name!r}]. "
                        f"{suggestion(first, known)}"
                    )

    def _body_fields(self, schema: Any) -> set[str]:
        """Of any of its alternatives."""
        own, filler = self.description.resolve(schema), Filler(self.description)
        filler.flat(own)
        options = [own, *own.get("oneOf", ()), *own.get("anyOf", ())]
        return {name for option in options for name in filler.flat(option)["properties"]}

    def id_of(self, number: int) -> str:
        """In the form that the schema asks for."""
        schema = self.places["id"][1]
        if types_of(schema)[:1] in (["integer"], ["number"]):
            return str(number)
        is_uuid = schema.get("format") == "uuid"
        return f"00000000-0000-4000-8000-{number:012}" if is_uuid else f"m-{number}"

    def number_in(self, machine_id: str) -> int:
        """0, which no machine has, unless `id_of` gives that id."""
        digits = re.search(r"[0-9]{1,12}\Z", machine_id[-12:])
        return int(digits[0]) if digits and self.id_of(int(digits[0])) == machine_id else 0


@contextlib.contextmanager
def _about(what: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{what}: {error}") from None


def _check_keys(what: str, given: object, known: Collection[str], needed: Collection[str]) -> None:
    if not isinstance(given, Mapping) or not all(isinstance(it, str) for it in given.values()):
        raise InputError(f"{what} must be a dict of strings")
    for key in (it for it in given if it not in known):
        raise InputError(f"{what}: unknown key {key!r}. {suggestion(str(key), known)}")
    if missing := [key for key in needed if key not in given]:
        raise InputError(f"{what} must have {', '.join(map(repr, missing))}")


def _match(template: str, parts: list[str]) -> dict[str, str] | None:
    """The path's parameters, in order."""
    wanted, found = template.strip("/").split("/"), {}
    if len(wanted) != len(parts):
        return None
    for pattern, part in zip(wanted, parts, strict=True):
        before, brace, rest = pattern.partition("{")
        name, _, after = rest.rpartition("}")
        value = part[len(before) : len(part) - len(after)]
        if part != before + (value if brace else "") + after or (brace and not value):
            return None
        if brace:
            found[name] = unquote(value)
    return found
