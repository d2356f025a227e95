"""The operations and schemas of an OpenAPI 3 document."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from simkit.errors import InputError
from simkit.wire.messages import Json

METHODS = ("get", "put", "post", "delete", "patch", "head", "options")
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}
MAX_REFERENCE_HOPS = 32
MAX_PARTS = 200_000  # Of all operations together. References can repeat them past any file size.


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    id: str
    servers: tuple[str, ...]
    parameters: tuple[Json, ...]
    body: Json | None  # The schema of its JSON body.
    replies: dict[str, Json | None]  # By status, "2XX" or "default": the schema of a JSON body.

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def success(self) -> tuple[int, Json | None]:
        key = min((key for key in self.replies if key.startswith("2")), default="default")
        return int(key) if key.isdecimal() else 200, self.replies.get(key)

    def reply_key(self, status: int) -> str | None:
        keys = (str(status), f"{status // 100}XX", "default")
        return next((key for key in keys if key in self.replies), None)


class Description:
    def __init__(self, document: Any) -> None:
        version = document.get("openapi") if isinstance(document, dict) else None
        if not str(version).startswith("3."):
            raise InputError("it is not OpenAPI 3: it needs a key such as `openapi: 3.1.0`")
        self.document: Json = document
        self.version = str(version)
        self._parts = 0
        self.operations = list(self._operations())
        if not self.operations:
            raise InputError("it has no operations under `paths`")

    def resolve(self, node: Any, what: str = "a schema") -> Json:
        """The object that `node` is or refers to. Keys beside a `$ref` win."""
        followed: list[str] = []
        while isinstance(node, dict) and isinstance(reference := node.get("$ref"), str):
            if reference in followed:
                raise InputError(f"the reference {reference[:200]} is part of a cycle")
            if len(followed) == MAX_REFERENCE_HOPS:
                raise InputError(f"{followed[0][:200]} leads through too many other references")
            followed.append(reference)
            beside = {key: value for key, value in node.items() if key != "$ref"}
            node = self._target(reference)
            node = node | beside if beside and isinstance(node, dict) else node
        return {} if isinstance(node, bool) else expect(node, dict, what)

    def _target(self, reference: str) -> Any:
        if not reference.startswith("#/"):
            raise InputError(
                f"the reference {reference[:200]} is outside the file, and simkit fetches "
                "nothing. Bundle the description into one file"
            )
        node: Any = self.document
        for part in unquote(reference).split("/")[1:]:
            key = part.replace("~1", "/").replace("~0", "~")
            try:
                node = node[int(key) if isinstance(node, list) else key]
            except (LookupError, TypeError, ValueError):
                raise InputError(f"the reference {reference[:200]} leads nowhere") from None
        return node

    def _operations(self) -> Iterator[Operation]:
        for path, item in expect(self.document.get("paths"), dict, "`paths`").items():
            if path.startswith("/"):
                item = self.resolve(item, f"the path {path[:200]}")
                yield from (self._operation(it, path, item) for it in METHODS if it in item)

    def _operation(self, method: str, path: str, item: Json) -> Operation:
        of = f"of {method.upper()} {path[:200]}"
        own = self.resolve(item[method], f"the description {of}")
        servers = own.get("servers") or item.get("servers") or self.document.get("servers")
        parameters = [
            self.resolve(parameter, f"a parameter {of}")
            for owner in (item, own)
            for parameter in expect(owner.get("parameters"), list, f"`parameters` {of}")
        ]
        by_name = {expect(it.get("name"), str, f"a parameter's name {of}"): it for it in parameters}
        replies = expect(own.get("responses"), dict, f"`responses` {of}")
        self._parts += 1 + len(parameters) + len(replies) + len(expect(servers, list, "`servers`"))
        if self._parts > MAX_PARTS:
            raise InputError(f"it has over {MAX_PARTS:,} parameters and replies")
        return Operation(
            method.upper(),
            path,
            str(own.get("operationId", "")),
            tuple(_url(server) for server in servers or ()),
            tuple(it for name, it in by_name.items() if name),
            self._json_schema(own.get("requestBody"), f"the body {of}"),
            {
                status.replace("x", "X"): self._json_schema(reply, f"a reply {of}")
                for status, reply in replies.items()
                if re.fullmatch(r"[1-5]([0-9]{2}|XX|xx)|default", status)
            },
        )

    def _json_schema(self, message: Any, what: str) -> Json | None:
        content = expect(self.resolve(message, what).get("content"), dict, f"`content` in {what}")
        for media_type, media in content.items():
            if "json" in media_type or media_type == "*/*":
                return self.resolve(
                    expect(media, dict, what).get("schema"), f"the schema of {what}"
                )
        return None


def expect(value: Any, kind: type, what: str) -> Any:
    """The value, or an empty one of its kind if it is missing."""
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise InputError(f"{what} must be {_KINDS[kind]}")
    return value


def _url(server: Any) -> str:
    url: str = expect(expect(server, dict, "a server").get("url"), str, "a server's `url`")
    variables = expect((server or {}).get("variables"), dict, "a server's `variables`")

    def default(match: re.Match[str]) -> str:
        return str(expect(variables.get(match[1]), dict, "a variable").get("default", ""))[:200]

    return re.sub(r"\{(\w+)\}", default, url[:2000]).rstrip("/")
