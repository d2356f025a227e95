"""Makes a value that fits a schema, around whatever is known of it already."""

from __future__ import annotations

import math
from typing import Any

from simkit.errors import InputError
from simkit.files.json_shapes import SCHEMA_TYPES
from simkit.wire.messages import Json
from simkit.wire.openapi.description import Description, expect

MAX_DEPTH = 24
MAX_STEPS = 100_000  # For one value.
_CHARACTERS_PER_STEP = 100  # A long example, many times over, is too much too.
MAX_LENGTH = 1000  # Of a string or a list that is made up.
# Deeper fields get a value only if they must, which ends a schema that contains itself.
OPTIONAL_DEPTH = 4
_FORMATS = {
    "date-time": "2025-01-01T00:00:00Z",
    "date": "2025-01-01",
    "email": "user@example.com",
    "hostname": "host.example",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/",
    "url": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
UNKNOWN: Any = object()


class Filler:
    """Use one for each value, since it counts its steps."""

    def __init__(self, description: Description) -> None:
        self._description = description
        self._steps = 0

    def pick(self, options: list[Any]) -> Any:
        return options[0]

    def flat(self, schema: Any, known: Any = UNKNOWN, depth: int = 0) -> Json:
        """The schema as one object, with `allOf` merged and one of any alternatives chosen."""
        self._steps += 1
        if depth > MAX_DEPTH:
            raise InputError(f"a schema is in a cycle, or is nested over {MAX_DEPTH} deep")
        if self._steps > MAX_STEPS:
            raise InputError(f"a schema needs over {MAX_STEPS:,} values")
        own = self._description.resolve(schema)
        parts = [self.flat(it, known, depth + 1) for it in _get(own, "allOf", list)]
        for keyword in ("oneOf", "anyOf"):
            if options := [self.flat(it, known, depth + 1) for it in _get(own, keyword, list)]:
                best = max(_fit(it, known) for it in options)
                parts.append(self.pick([it for it in options if _fit(it, known) == best]))
        merged: Json = {}
        properties: Json = {}
        required: list[str] = []
        for part in (*parts, own):
            merged |= part
            for name, inner in _get(part, "properties", dict).items():
                both = {"allOf": [properties[name], inner]} if name in properties else inner
                properties[name] = both
            if isinstance(names := part.get("required"), list):
                required += map(str, names)
            self._steps += len(properties) + len(required)
        for keyword in ("allOf", "oneOf", "anyOf"):
            merged.pop(keyword, None)
        return merged | {"properties": properties, "required": list(dict.fromkeys(required))}

    def value(self, schema: Any, known: Any = UNKNOWN, depth: int = 0) -> Any:
        """What is `known` stays, if its type is right or can be made so."""
        flat = self.flat(schema, known, depth)
        kinds = types_of(flat)
        if isinstance(known, str) and kinds[:1] in (["integer"], ["number"]):
            known = int(known) if known.isdecimal() and len(known) < 20 else known
        elif type(known) is int and kinds[:1] == ["string"]:
            known = str(known)
        if known is None and not has_type(flat, None) and "string" in kinds:
            return ""  # An example would pass for a real address or cursor.
        if "array" in kinds and isinstance(known, str) and not has_type(flat, known):
            return [self.value(flat.get("items"), known, depth + 1)]
        if known is UNKNOWN or not has_type(flat, known) or "const" in flat:
            made = self._made_up(flat, depth)
            self._steps += len(str(made)) // _CHARACTERS_PER_STEP
            return made
        if isinstance(known, dict):
            return self._object(flat, known, depth)
        if isinstance(known, list) and "items" in flat:
            return [self.value(flat.get("items"), item, depth + 1) for item in known]
        return known

    def _object(self, flat: Json, known: Json, depth: int) -> Json:
        properties, others = flat["properties"], flat.get("additionalProperties")
        made = {}
        for name in dict.fromkeys([*properties, *flat["required"], *known]):
            if name not in properties and name in known:
                if others is not False:
                    made[name] = (
                        self.value(others, known[name], depth + 1) if others else known[name]
                    )
                continue
            inner = self._description.resolve(properties.get(name))
            value = known.get(name, UNKNOWN)
            is_optional = name not in flat["required"]
            is_deep = value is UNKNOWN and depth >= OPTIONAL_DEPTH
            if inner.get("writeOnly") or (is_deep and is_optional):
                continue
            if (value is None or is_deep) and has_type(self.flat(inner, None, depth), None):
                made[name] = None
            elif not (value is None and is_optional):
                made[name] = self.value(inner, value, depth + 1)
        return made

    def _made_up(self, flat: Json, depth: int) -> Any:
        kind = (types_of(flat) or ["object"])[0]
        if "const" in flat:
            return flat["const"]
        if kind == "array":
            # An example's items would be resources that nobody made.
            count = min(int(_number(flat, "minItems", 0)), MAX_LENGTH)
            return [self.value(flat.get("items"), UNKNOWN, depth + 1) for _ in range(count)]
        allowed = _get(flat, "enum", list)
        if kind == "object" and not allowed:
            return self._object(flat, {}, depth)
        given = [it for it in examples_of(flat) if not allowed or it in allowed]
        if options := given or allowed:
            return self.pick(options)
        if kind == "string":
            text = _FORMATS.get(str(flat.get("format")), "example")
            text = text.ljust(min(int(_number(flat, "minLength", 0)), MAX_LENGTH), "x")
            return text[: min(int(_number(flat, "maxLength", MAX_LENGTH)), MAX_LENGTH)]
        if kind in ("integer", "number"):
            low = max(_number(flat, "minimum", 0), _number(flat, "exclusiveMinimum", -1) + 1)
            low += flat.get("exclusiveMinimum") is True
            return min(math.ceil(low), _number(flat, "maximum", math.inf))
        return False if kind == "boolean" else None


def types_of(flat: Json) -> list[str]:
    """With "null" last. An empty list allows any."""
    given = flat.get("type")
    kinds = [
        str(it) for it in (given if isinstance(given, list) else [given]) if str(it) in SCHEMA_TYPES
    ]
    if not kinds and (flat["properties"] or "items" in flat):
        kinds = ["object" if flat["properties"] else "array"]
    return sorted(kinds, key="null".__eq__) + ["null"] * bool(kinds and flat.get("nullable"))


def has_type(flat: Json, value: Any) -> bool:
    kinds = types_of(flat)
    if value is None and not kinds:
        return "const" not in flat and None in (_get(flat, "enum", list) or [None])
    return not kinds or any(type(value) in SCHEMA_TYPES[kind] for kind in kinds)


def examples_of(flat: Json) -> list[Any]:
    listed = flat["examples"] if isinstance(flat.get("examples"), list) else []
    given = [flat.get("default"), flat.get("example"), *listed]
    if flat.get("format") == "date-time":
        # Tools that convert YAML leave a space in place of the T.
        given = [it.replace(" ", "T", 1) if isinstance(it, str) else it for it in given]
    return [it for it in given if it is not None and has_type(flat, it)]


def _fit(flat: Json, known: Any) -> tuple[bool, int]:
    """How well one of a schema's alternatives suits what is known."""
    if known is UNKNOWN:
        return types_of(flat) != ["null"], 0
    shared = len(known.keys() & flat["properties"].keys()) if isinstance(known, dict) else 0
    return has_type(flat, known), shared


def _get(schema: Json, keyword: str, kind: type) -> Any:
    return expect(schema.get(keyword), kind, f"a schema's `{keyword}`")


def _number(schema: Json, keyword: str, default: float) -> float:
    value: float = schema.get(keyword, default)
    return value if type(value) in (int, float) else default
