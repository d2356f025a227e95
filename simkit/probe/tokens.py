"""A probe's replay tokens, and the user's agreement to run the command that one holds."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from simkit.errors import InputError
from simkit.probe.plans import Invocation, Plan
from simkit.search import token

PREFIX = "probe/"
# What would scroll off a terminal cannot be agreed to.
_MAX_SHOWN = 1000


@dataclass(frozen=True)
class Replay:
    invocation: Invocation
    plan: Plan
    model: str | dict[str, Any]


def encode(replay: Replay) -> str:
    inputs = msgspec.to_builtins({"invocation": replay.invocation, "plan": replay.plan})
    return token.encode(
        token.Token(replay.plan.name, None, replay.model, None, inputs, (), (), 0, "")
    )


def decode(text: str) -> Replay:
    decoded = token.decode(text)
    if not decoded.scenario.startswith(PREFIX):
        raise InputError("that token is not from simkit probe. Give it to simkit replay")
    try:
        return msgspec.convert({**decoded.inputs, "model": decoded.model}, Replay)
    except msgspec.ValidationError as error:
        raise InputError(f"the token is damaged: {error}") from None


def remember(invocation: Invocation) -> None:
    """Note that the user has typed this command, or agreed to it, in this folder."""
    with contextlib.suppress(OSError, RuntimeError):
        mark = _mark(invocation)
        mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        mark.touch()


def require_agreement(invocation: Invocation) -> None:
    """A token may come from anyone. There is no flag to skip this: it could be pasted with one."""
    with contextlib.suppress(OSError, RuntimeError):
        if _mark(invocation).exists():
            return
    shown = _visible(invocation.command_line("--replay", "TOKEN"))
    unknown = "the token holds a command that you have not probed from this folder"
    if len(shown) > _MAX_SHOWN:
        raise InputError(
            f"{unknown}, and it is too long to show. Give your own: "
            "simkit probe --vendor V --replay TOKEN -- COMMAND"
        )
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise InputError(f"{unknown}. If you trust it, run this, with the token:\n\n  {shown}\n")
    print(f"simkit: {unknown}. It would run as you:\n\n  {shown}\n", file=sys.stderr)
    print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("nothing was run")
    remember(invocation)


def _visible(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _mark(invocation: Invocation) -> Path:
    """Outside the working folder, which a stranger may have supplied together with the token."""
    # A vendor's module and a variable such as BASH_ENV run code as surely as the command does.
    agreed = ascii([os.getcwd(), invocation.vendor, invocation.env, invocation.command])
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    state = state if state.is_absolute() else Path.home() / ".local/state"
    return state / "simkit/probed-1" / hashlib.sha256(agreed.encode()).hexdigest()
