"""What a command was refused, and what its owner can do instead."""

import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

_SHOWN_AT_MOST, _COMMAND_CHARACTERS = 5, 100
_ADVICE = {
    "write": "Write below the working folder, $HOME or $TMPDIR, which are scratch copies. A link "
    "that leads out of the folder, node_modules and a virtual environment can only be read: "
    "put a real file in the link's place, and install packages before the probe.",
    "connect": "No fake has that address. Answer it under [[tool.simkit.probe.answers]], stand in "
    "for the program under [[tool.simkit.probe.programs]], or switch the call off with --env. If "
    "every attempt may really reach that address, add --allow HOST:PORT.",
    "listen": "Keep the socket below $TMPDIR.",
    "signal": "Signal only processes that the command has started.",
    "program": "Leave that step out of the command that you probe.",
}


class Escape(NamedTuple):
    kind: str  # A key of _ADVICE.
    what: str  # It completes the words "tried to".
    who: str  # The command line of the process, if that is known.
    host: str = ""

    @property
    def is_to_a_named_host(self) -> bool:
        """A command may well do without one of those, as it does without an update check."""
        return self.host != "localhost" and bool(re.search(r"^[^:]*[a-z][^:]*$", self.host))


def message(escapes: Sequence[Escape]) -> str:
    shown = escapes[:_SHOWN_AT_MOST]
    lines = [f"{_name(it.who)} tried to {it.what}, and was stopped." for it in shown]
    return "\n".join([*lines, *dict.fromkeys(_ADVICE[it.kind] for it in shown)])


def as_gap(escape: Escape) -> str:
    """For an attempt on a machine that the command has rented, which is no fault of its own."""
    return (
        f"{_name(escape.who)} tried to {escape.what}. That is a fake machine, on which nothing "
        "runs. Stand in for the program under [[tool.simkit.probe.programs]], answer its URL under "
        "[[tool.simkit.probe.answers]], or leave that step out"
    )


def _name(who: str) -> str:
    short = textwrap.shorten(who, _COMMAND_CHARACTERS, placeholder=" ...")
    return f"`{short}`" if who else "The command"
