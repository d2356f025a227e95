"""Whether the simulator can run a command, and how to say why not."""

import os
import re
import shutil
import sys

from simkit.errors import InputError
from simkit.kernel import commands
from simkit.probe.target import Target

_MAX_FILES, _MAX_BYTES = 2_000, 50 * 2**20
ADVICE = (
    "Answer a URL under [[tool.simkit.probe.answers]], stand in for a program under "
    "[[tool.simkit.probe.programs]], or probe with --real."
)
# From the first sentence that speaks to the author of a scenario, which a probe has none of.
_FOR_A_SCENARIO = re.compile(
    r"(?:(?<=\.) |\n)[A-Z](?:(?!\.\s).)*?\b(?:sim\.[a-z]+\b(?!\.\w)|scenario\b).*", re.DOTALL
)


class CannotSimulate(Exception):
    """Its text is the reason."""


class NotPython(CannotSimulate):
    pass


def without_advice(text: str, instead: str = "") -> str:
    return _FOR_A_SCENARIO.sub(instead, text)


def check_fit(target: Target) -> None:
    """As far as can be told before anything runs."""
    invocation, folder = target.invocation, os.getcwd()
    path = {b"PATH": os.fsencode(target.settings.get("PATH", os.environ.get("PATH", "")))}
    for action in invocation.actions:
        words = invocation.words(action)
        try:
            found = commands.find(words, folder, path)
        except InputError as error:
            raise CannotSimulate(str(error)) from None
        if found is None:
            kind = NotPython if action == "up" else CannotSimulate
            raise kind(f"{words[0]} is no Python program of simkit's environment")
        if found.argv == words and not _is_this_python(words[0], os.fsdecode(path[b"PATH"])):
            raise CannotSimulate(f"{words[0]} is not the Python that simkit is installed in")
    is_pointed = any("{url}" in text for text in target.settings.values())
    for is_given, option in (
        (invocation.until_quiet, "--until-quiet"),
        (invocation.allow, "--allow"),
        (invocation.time_scale != 1, "--time-scale"),
        (is_pointed, "{url} in --env"),
    ):
        if is_given:
            raise CannotSimulate(f"{option} is for real processes")
    files, size_bytes = target.workspace.size
    if files > _MAX_FILES or size_bytes > _MAX_BYTES:
        raise CannotSimulate(f"the folder has over {_MAX_FILES:,} files or {_MAX_BYTES >> 20} MiB")


def _is_this_python(program: str, path: str) -> bool:
    """One that is not on the path can only mean this one."""
    found = shutil.which(program, path=path)
    ours = os.path.dirname(sys.executable)
    return found is None or os.path.samefile(os.path.dirname(os.path.abspath(found)), ours)
