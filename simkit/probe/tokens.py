"""A probe's replay tokens, and the user's agreement to run the command that one holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import msgspec

from simkit.engine import token, trust
from simkit.errors import InputError
from simkit.probe.cases import PREFIX, ProbeCase
from simkit.probe.invocation import Invocation
from simkit.redaction.redactor import MASK, REFERENCE, Redactor, map_texts, restored

SIMULATED = f"{PREFIX}simulated/"
_GIVE_YOUR_OWN = "Give your own: simkit probe --replay TOKEN -- COMMAND"


@dataclass(frozen=True)
class Replay:
    invocation: Invocation
    case: ProbeCase | token.Token  # The second is a run in the simulator.
    model: str | dict[str, Any]


def encode(replay: Replay) -> str:
    redactor = Redactor([replay.invocation.command_line()])
    invocation = map_texts(replay.invocation, redactor.with_references)
    inputs = {"invocation": msgspec.to_builtins(invocation)}
    if isinstance(replay.case, token.Token):
        return token.encode(msgspec.structs.replace(replay.case, inputs=inputs))
    return token.encode(
        token.Token(replay.case.name, None, replay.model, None, inputs, (), (), 0, "")
    )


def decode(text: str) -> Replay:
    decoded = token.decode(text, restores_secrets=False)
    if not decoded.scenario.startswith(PREFIX):
        raise InputError("that token is not from simkit probe. Give it to simkit replay")
    try:
        invocation = msgspec.convert(decoded.inputs.get("invocation"), Invocation)
    except msgspec.ValidationError as error:
        raise InputError(f"the token is damaged: {error}") from None
    model = restored(decoded.model)
    if decoded.scenario.startswith(SIMULATED):
        return Replay(invocation, msgspec.structs.replace(decoded, inputs={}), model)
    return Replay(invocation, ProbeCase.named(decoded.scenario), model)


def remember(text: str) -> None:
    """Note that the user has typed, in this folder, the command that this token holds."""
    _mark(decode(text).invocation).remember()


def agreed_command(invocation: Invocation) -> Invocation:
    """A token's command, with its credentials put back, once the user has agreed to it."""
    command = restored(invocation)
    line = command.command_line()
    if missing := REFERENCE.search(line):
        raise InputError(f"the token's command needs the variable {missing[1]}, which is not set")
    if MASK in line:
        raise InputError(f"a credential was left out of the token's command. {_GIVE_YOUR_OWN}")
    if not (mark := _mark(invocation)).is_agreed():
        shown = trust.visible(invocation.command_line("--replay", "TOKEN"))
        shown += "".join(f"\n  # with {trust.visible(it)}" for it in _settings(invocation))
        unknown = "the token holds a command that you have not probed from this folder"
        if len(shown) > trust.MAX_SHOWN:
            raise InputError(f"{unknown}, and it is too long to show. {_GIVE_YOUR_OWN}")
        trust.ask(
            [mark], unknown, shown, f"If you trust it, run this, with the token:\n\n  {shown}\n"
        )
    return command


def _mark(invocation: Invocation) -> trust.Mark:
    # A vendor's module and a variable such as BASH_ENV run code as surely as the command does.
    agreed = (invocation.vendor, invocation.env, invocation.command, *invocation.allow)
    down = () if invocation.down is None else (("down", invocation.down),)
    return trust.Mark("probed-1", (*agreed, *down, *_settings(invocation)))


def _settings(invocation: Invocation) -> list[str]:
    """The command may run what it is answered."""
    given = (*invocation.answers, *invocation.programs, *invocation.files)
    return [msgspec.json.encode(it).decode() for it in given]
