"""Makes requests from an OpenAPI description, with the ids and names that earlier replies gave."""

import json
import random
import re
from collections import defaultdict
from typing import Any
from urllib.parse import quote, urlencode

from simkit.wire import Request
from simkit.wire.messages import Json
from simkit.wire.openapi.description import Description, Operation
from simkit.wire.openapi.schemas import Filler, examples_of, has_type, types_of

IDENTIFIERS = ("id", "slug", "name", "ip")
RECENT_VALUES = 12


def stem(name: str) -> str:
    """The same for `ssh_key_ids` and `sshKeyId`."""
    words = re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+", name)
    return "".join(word.lower().removesuffix("s") for word in words)


class _RandomFiller(Filler):
    def __init__(self, description: Description, chance: random.Random) -> None:
        super().__init__(description)
        self._chance = chance

    def pick(self, options: list[Any]) -> Any:
        return self._chance.choice(options)


class Generator:
    """It learns which fields an operation accepts, and where their values come from."""

    def __init__(self, description: Description, given: Json, chance: random.Random) -> None:
        self._description = description
        self._given = given
        self._chance = chance
        self.seen: defaultdict[str, list[Any]] = defaultdict(list)  # By the stem of their field.
        # For each operation, the source of each field in requests that succeeded.
        self._recipes: defaultdict[str, list[dict[str, str]]] = defaultdict(list)

    def request(self, operation: Operation) -> Request:
        chance, recipes = self._chance, self._recipes[str(operation)]
        self._filler = _RandomFiller(self._description, chance)
        self._followed = chance.choice(recipes) if recipes and chance.random() < 0.8 else {}
        self._recipe: dict[str, str] = {}
        self._optional_share = chance.choice((0, 0.1) if self._followed else (0, 0.1, 0.3, 0.6))
        path, query = operation.path, {}
        for parameter in operation.parameters:
            name, schema = parameter["name"], self._description.resolve(parameter.get("schema"))
            schema = {"example": parameter.get("example")} | schema
            if parameter.get("in") == "path":
                owner = _last_word(operation.path.partition(f"{{{name}}}")[0])
                text = _as_text(self._value(schema, f"path.{name}", owner))
                path = path.replace(f"{{{name}}}", quote(text, safe=""))
            elif parameter.get("in") == "query" and self._includes(
                f"query.{name}", bool(parameter.get("required"))
            ):
                query[name] = _as_text(self._value(schema, f"query.{name}", ""))
        body = b""
        if operation.body is not None:
            body = json.dumps(self._value(operation.body, "body", _last_word(path))).encode()
        url = "".join(operation.servers[:1]) + path
        return Request(operation.method, path, urlencode(query), {}, body, url)

    def succeeded(self, operation: Operation, reply: Any) -> None:
        """Call it with the reply to the latest request."""
        self._recipes[str(operation)].append(self._recipe)
        self._learn(reply, _last_word(operation.path), "")

    def _learn(self, value: Any, owner: str, name: str) -> None:
        if isinstance(value, dict):
            for key, inner in value.items():
                self._learn(inner, owner if name in ("", "data", "items") else name, key)
        elif isinstance(value, list):
            for item in value:
                self._learn(item, owner, name)
        elif type(value) in (str, int) and value != "":
            for key in {stem(owner) + stem(name), stem(name)}:
                others = [it for it in self.seen[key] if it != value]
                self.seen[key] = [*others[-RECENT_VALUES:], value]

    def _includes(self, place: str, is_required: bool) -> bool:
        is_given = place.rpartition(".")[2] in self._given and place.startswith("body")
        is_wanted = is_required or is_given or place in self._followed
        return is_wanted or self._chance.random() < self._optional_share

    def _value(self, schema: Any, place: str, owner: str) -> Any:
        chance, name = self._chance, place.rpartition(".")[2]
        flat = self._filler.flat(schema, depth=place.count("."))
        kind = (types_of(flat) or ["string"])[0]
        self._recipe[place] = ""
        if name in self._given and has_type(flat, self._given[name]):
            return self._given[name]
        if kind == "object" and (flat["properties"] or not examples_of(flat)):
            owner = owner if place == "body" else name
            return {
                key: self._value(inner, f"{place}.{key}", owner)
                for key, inner in flat["properties"].items()
                if not self._description.resolve(inner).get("readOnly")
                and self._includes(f"{place}.{key}", key in flat["required"])
            }
        if kind == "array":
            return [self._value(flat.get("items"), place, owner)]
        if kind == "object":
            return chance.choice(examples_of(flat))
        if kind in ("string", "integer") and (source := self._source(place, owner)):
            self._recipe[place] = source
            value = self._filler.value(flat, chance.choice(self.seen[source]))
            if value in flat.get("enum", [value]):
                return value
        if flat.get("enum"):
            return chance.choice(flat["enum"])
        if kind == "boolean":
            return chance.random() < 0.5
        value = self._filler.value(flat)
        # Many vendors refuse a name that is taken.
        return f"name-{chance.randrange(1000)}" if name == "name" and kind == "string" else value

    def _source(self, place: str, owner: str) -> str:
        """The field of earlier replies to take a value from, if any."""
        chance, name = self._chance, stem(place.rpartition(".")[2])
        if place in self._followed and chance.random() < 0.95:
            return self._followed[place] if self._followed[place] in self.seen else ""
        keys = [stem(owner) + name, *(name + it for it in IDENTIFIERS)]
        keys += [] if name in IDENTIFIERS else [name]
        is_in_path = place.startswith("path.")
        keys += [stem(owner) + it for it in IDENTIFIERS if is_in_path]
        likely = [key for key in keys if key in self.seen]
        if not likely and (is_in_path or name.endswith("id")):
            likely = sorted(key for key in self.seen if key.endswith("id"))
        return chance.choice(likely) if likely and chance.random() < 0.85 else ""


def _last_word(path: str) -> str:
    return next((it for it in reversed(path.split("/")) if it and "{" not in it), "")


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_as_text, value))
    return value if isinstance(value, str) else json.dumps(value)
