"""What is probed: the command line and settings, as far as they bear on a result."""

from __future__ import annotations

import json
import re
import shlex
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec

from simkit.errors import InputError
from simkit.wire.messages import DEFAULT_PORTS, Response, origin_of

MAX_SECONDS = 86_400
QUIET_FOR_S = 3.0
Text = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z")]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=MAX_SECONDS)]
Action = Literal["up", "down"]
THIS_MACHINE = ("127.0.0.1", "localhost", "::1")
_ASSIGNMENT = re.compile(r"\w+=")


class Answer(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The reply to requests for a URL, in which `*` matches anything."""

    url: Text
    method: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z]+\Z")] | None = None  # None is any.
    status: Annotated[int, msgspec.Meta(ge=200, le=599)] = 200
    json: Any = None
    text: str = ""

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.scheme not in DEFAULT_PORTS or not parts.hostname or parts.query:
            raise ValueError("url must start with http:// or https://, and have no query")
        if parts.hostname in THIS_MACHINE:
            raise ValueError("a service on this machine cannot be answered. List it under allow")
        try:
            json.dumps(self.json, allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError("json cannot hold a date, nan or inf. Put it in quotes") from None
        _ = parts.port

    @property
    def pattern(self) -> str:
        """As requests spell it. A bare host stands for all of its paths."""
        parts = urlsplit(self.url)
        origin = origin_of(parts.scheme, parts.hostname or "", parts.port)
        return origin + (parts.path.rstrip("/") if parts.path else "/*")

    def response(self) -> Response:
        if self.json is None:
            return Response(self.status, self.text.encode(), {"content-type": "text/plain"})
        return Response.json(self.json, self.status)


class StandIn(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What takes the place of a program."""

    name: Annotated[str, msgspec.Meta(pattern=r"\A\w[\w.+-]{0,99}\Z")]
    output: Text = ""
    exit_code: Annotated[int, msgspec.Meta(ge=0, le=255)] = 0


class HomeFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A file in the command's HOME, such as a tool's settings."""

    path: Text
    text: str

    def __post_init__(self) -> None:
        first, *parts = self.path.split("/")
        if first != "~" or not parts or not {"", ".", ".."}.isdisjoint(parts):
            raise ValueError("path must name a file below ~, as in ~/.config/tool.toml")


class Invocation(msgspec.Struct, frozen=True, omit_defaults=True):
    vendor: Text | None
    command: Annotated[tuple[Text, ...], msgspec.Meta(min_length=1)]
    env: tuple[Text, ...] = ()  # NAME=VALUE, or a bare NAME whose value is passed on.
    until_quiet: bool = False
    quiet_for: Seconds = QUIET_FOR_S
    timeout: Seconds | None = None
    time_scale: Seconds = 1.0
    allow: tuple[Text, ...] = ()  # HOST:PORT.
    down: Text | None = None  # A line, as a shell takes it.
    answers: tuple[Answer, ...] = ()
    programs: tuple[StandIn, ...] = ()
    files: tuple[HomeFile, ...] = ()

    def words(self, action: Action) -> tuple[str, ...]:
        if action == "up":
            return self.command
        line = self.down or ""
        try:
            words = shlex.split(line)
        except ValueError as error:
            raise InputError(f"--down cannot be read as a command: {str(error).lower()}") from None
        if not words:
            raise InputError("--down needs a command")
        needs_shell = re.search(r"[|&;<>()$`*?~\n]", line) or _ASSIGNMENT.match(words[0])
        return ("sh", "-c", line) if needs_shell else tuple(words)

    @property
    def actions(self) -> tuple[Action, ...]:
        return ("up",) if self.down is None else ("up", "down")

    def command_line(self, *more_options: str) -> str:
        words = ["simkit", "probe"]
        words += ["--vendor", self.vendor] if self.vendor else []
        words += ["--down", self.down] if self.down else []
        words += [word for setting in self.env for word in ("--env", setting)]
        words += [word for place in self.allow for word in ("--allow", place)]
        words += ["--until-quiet"] if self.until_quiet else []
        for field in msgspec.structs.fields(self):
            value = getattr(self, field.name)
            if type(value) in (int, float) and value != field.default:
                words += [f"--{field.name.replace('_', '-')}", f"{value:g}"]
        return shlex.join([*words, *more_options, "--", *self.command])
