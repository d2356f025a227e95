"""Custom resources: their definitions, and the pruning, defaults and checks of their schemas."""

from __future__ import annotations

import operator
import re
from typing import Any, TypedDict

import msgspec

from simkit.fakes.pods.kinds import BUILT_IN
from simkit.fakes.pods.rules import check_shape, require
from simkit.files.json_shapes import SCHEMA_TYPES
from simkit.ports import InvalidRequest
from simkit.ports.pod_documents import Document
from simkit.ports.pods import is_dns_label, is_dns_name

_SIZES: dict[type, str] = {str: "Length", list: "Items", dict: "Properties"}
_OF_ANY_OBJECT = ("apiVersion", "kind", "metadata")


class _Schema(msgspec.Struct, rename="camel"):
    type: str = ""
    properties: dict[str, _Schema] = {}
    additional_properties: _Schema | bool = False
    items: _Schema | None = None
    required: list[str] | None = None
    enum: list[Any] | None = None
    pattern: str = ""
    minimum: float = 0
    maximum: float = 0
    min_length: int = 0
    max_length: int = 0
    min_items: int = 0
    max_items: int = 0
    min_properties: int = 0
    max_properties: int = 0
    map_keys: list[str] = msgspec.field(default=[], name="x-kubernetes-list-map-keys")


class _Column(TypedDict):
    name: str
    jsonPath: str


class _Version(TypedDict, total=False):
    name: str
    storage: bool
    schema: dict[str, _Schema]
    subresources: Document | None
    additionalPrinterColumns: list[_Column]
    selectableFields: list[dict[str, str]]


class _Names(TypedDict, total=False):
    kind: str
    plural: str
    singular: str
    shortNames: list[str]
    categories: list[str]


class _DefinitionSpec(TypedDict, total=False):
    group: str
    scope: str
    names: _Names
    versions: list[_Version]
    conversion: Document


def prepare_definition(definition: Document, old: Document | None) -> None:
    spec = definition.setdefault("spec", {})
    check_shape(spec, _DefinitionSpec, "spec")
    group, names, versions = spec.get("group", ""), spec.get("names", {}), spec.get("versions", ())
    require("." in group and is_dns_name(group), "spec.group", "must be a domain with a dot")
    is_named = is_dns_label(names.get("plural", "")) and is_dns_label(names.get("kind", "").lower())
    require(is_named, "spec.names", "required: a kind and a plural, each a DNS label")
    name = f"{names['plural']}.{group}"
    require(definition["metadata"]["name"] == name, "metadata.name", f"must be {name}")
    require(all(it.group != group for it in BUILT_IN.values()), "spec.group", "is a built-in one")
    require(spec.get("scope") in ("Namespaced", "Cluster"), "spec.scope", "Namespaced or Cluster")
    stored = [version for version in versions if version.get("storage")]
    require(len(stored) == 1, "spec.versions", "exactly one must be the storage version")
    for version in versions:
        require(is_dns_label(version.get("name", "")), "spec.versions.name", "must be a DNS label")
        schema = version.get("schema", {}).get("openAPIV3Schema", {})
        why = "required, with the type object"
        require(schema.get("type") == "object", "spec.versions.schema.openAPIV3Schema", why)
    if old is not None:
        require(spec["scope"] == old["spec"]["scope"], "spec.scope", "field is immutable")
        require(names["kind"] == old["spec"]["names"]["kind"], "spec.names.kind", "immutable")
    names |= {"singular": names["kind"].lower(), "listKind": f"{names['kind']}List"} | names
    spec.setdefault("conversion", {"strategy": "None"})
    definition["status"] = {
        "acceptedNames": names,
        "storedVersions": [stored[0]["name"]],
        "conditions": [
            {"type": "NamesAccepted", "status": "True", "reason": "NoConflicts"},
            {"type": "Established", "status": "True", "reason": "InitialNamesAccepted"},
        ],
    }


def field_schema(schema: Document, key: str) -> Document | None:
    """None for a field that the schema does not describe."""
    found = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    return found if isinstance(found, dict) else None


def conformed(value: Any, schema: Document, is_strict: bool, place: str = "") -> Any:
    """A copy with its defaults and without unknown fields, which `is_strict` refuses instead."""
    if value is None and (schema.get("nullable") or "type" not in schema):
        return None
    wanted = schema.get("type", "")
    if wanted == "integer" and isinstance(value, float) and value.is_integer():
        value = int(value)
    types = (int, str) if schema.get("x-kubernetes-int-or-string") else SCHEMA_TYPES.get(wanted)
    require(
        not types or type(value) in types, place, f"must be of type {wanted or 'int or string'}"
    )
    if isinstance(value, dict):
        value = _conformed_fields(value, schema, is_strict, place)
    elif isinstance(value, list) and (items := schema.get("items")):
        value = [conformed(it, items, is_strict, f"{place}[{n}]") for n, it in enumerate(value)]
    _check_limits(value, schema, place or "body")
    return value


def _conformed_fields(value: Document, schema: Document, is_strict: bool, place: str) -> Document:
    is_object = not place or schema.get("x-kubernetes-embedded-resource")
    is_open = schema.get("x-kubernetes-preserve-unknown-fields") or schema.get(
        "additionalProperties"
    )
    fields, prefix = {}, f"{place}." if place else ""
    for key in {**schema.get("properties", {}), **value}:
        inner = None if is_object and key in _OF_ANY_OBJECT else field_schema(schema, key)
        if inner is not None:
            is_given = value.get(key) is not None or (key in value and inner.get("nullable"))
            if is_given or "default" in inner:
                given = value[key] if is_given else inner["default"]
                fields[key] = conformed(given, inner, is_strict, prefix + key)
        elif is_open or (is_object and key in _OF_ANY_OBJECT):
            fields |= {key: value[key]} if key in value else {}
        elif is_strict:
            raise InvalidRequest(f'strict decoding error: unknown field "{prefix}{key[:100]}"')
    for key in schema.get("required") or ():
        require(key in fields, prefix + key, "required")
    return fields


def _check_limits(value: Any, schema: Document, place: str) -> None:
    if allowed := schema.get("enum"):
        require(value in allowed, place, f"must be one of {allowed}")
    limits = []
    if type(value) in (int, float):
        above = operator.gt if schema.get("exclusiveMinimum") else operator.ge
        below = operator.lt if schema.get("exclusiveMaximum") else operator.le
        limits = [("minimum", value, above), ("maximum", value, below)]
    elif size := _SIZES.get(type(value)):
        limits = [(f"min{size}", len(value), operator.ge), (f"max{size}", len(value), operator.le)]
    for key, amount, holds in limits:
        if key in schema:
            require(holds(amount, schema[key]), place, f"is beyond its {key}, {schema[key]}")
    if isinstance(value, str) and "pattern" in schema:
        try:
            require(re.search(schema["pattern"], value), place, f"must match {schema['pattern']}")
        except re.error:
            return  # Go has syntax that Python lacks, such as \p{L}.
