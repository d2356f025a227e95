"""Reads the command lines of ssh, scp and rsync, and ssh's configuration files."""

from __future__ import annotations

import fnmatch
import getopt
import glob
import os
import re
import shlex
from dataclasses import dataclass, field

from simkit.kernel.context import real_world

_SSH_FLAGS = "1246AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
_SCP_FLAGS = "12346ABCOpqRrsTvc:D:F:i:J:l:o:P:S:X:"
# Those of rsync that take the next word, unless they are written with "=".
_RSYNC_VALUED = (
    *("-e", "--rsh", "-f", "--filter", "--exclude", "--include", "--exclude-from", "--timeout"),
    *("--include-from", "--files-from", "--rsync-path", "--chmod", "--chown", "--bwlimit"),
)
_AS_OPTION = {"-p": "port", "-J": "proxyjump", "-S": "controlpath", "-L": "localforward"}
_SETTING = re.compile(r"\s*(\w+)\s*=?\s*(.*?)\s*")
_REMOTE_PATH = re.compile(r"((?:[^/:@]+@)?(?:\[[^]]+\]|[^/:]+)):(.*)", re.DOTALL)
_MAX_INCLUDES = 16


@dataclass
class SshCommand:
    destination: str = ""
    words: list[str] = field(default_factory=list)  # The remote command.
    flags: dict[str, str] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)  # By lower-case name. The first counts.
    forwards: list[str] = field(default_factory=list)

    @property
    def host(self) -> str:
        return self.options.get("hostname", "%h").replace("%h", self._alias)

    @property
    def _alias(self) -> str:
        return self.destination.rpartition("@")[2].strip("[]")

    def number(self, option: str, default: float) -> float:
        found = re.fullmatch(r"(\d+)([sm]?)", self.options.get(option, ""))
        return int(found[1]) * (60 if found[2] == "m" else 1) if found else default

    def set(self, name: str, value: str) -> None:
        if name == "localforward":
            self.forwards.append(":".join(value.split()))
        else:
            self.options.setdefault(name, value)

    def take(self, pairs: list[tuple[str, str]]) -> None:
        for flag, value in pairs:
            self.flags[flag[1]] = value
            if flag in _AS_OPTION:
                self.set(_AS_OPTION[flag], value)
            elif flag == "-o" and (found := _SETTING.fullmatch(value)):
                self.set(found[1].lower(), found[2])

    def aim(self, destination: str) -> None:
        """A URL, or [user@]host[:port] as in ProxyJump."""
        rest = destination.removeprefix("ssh://")
        found = re.fullmatch(r"([^:]+):(\d+)", rest)
        self.destination = found[1] if found else rest
        if found:
            self.set("port", found[2])

    def read_configuration(self) -> None:
        if (path := self.flags.get("F", "~/.ssh/config")) != "none":
            with real_world():
                self._read(os.path.expanduser(path), 0)

    def _read(self, path: str, depth: int) -> None:
        if depth > _MAX_INCLUDES or not os.path.isfile(path):
            return
        with open(path, errors="replace") as file:
            settings = [found for line in file if (found := _SETTING.fullmatch(line))]
        applies = True
        for name, value in ((it[1].lower(), it[2]) for it in settings):
            if name in ("host", "match"):
                met = [it for it in value.split() if fnmatch.fnmatch(self._alias, it.lstrip("!"))]
                applies = name == "host" and bool(met) and not any(it[0] == "!" for it in met)
            elif applies and name == "include":
                for pattern in map(os.path.expanduser, value.replace('"', "").split()):
                    for other in sorted(
                        glob.glob(os.path.join(os.path.expanduser("~/.ssh"), pattern))
                    ):
                        self._read(other, depth + 1)
            elif applies:
                self.set(name, value if name == "proxycommand" else value.strip('"'))

    def previous_hop(self) -> SshCommand | None:
        if (jumps := self.options.get("proxyjump", "none")) != "none":
            earlier, _, last = jumps.rpartition(",")
            hop = SshCommand(flags={it: self.flags[it] for it in "F" if it in self.flags})
            hop.aim(last)
            if earlier:
                hop.set("proxyjump", earlier)
            return hop
        words = shlex.split(self.options.get("proxycommand", "").replace("%%", "%"))
        words = words[1:] if words[:1] == ["exec"] else words
        return parse_ssh(words[1:]) if words and os.path.basename(words[0]) == "ssh" else None


def parse_ssh(words: list[str]) -> SshCommand:
    """Options may also follow the destination. Raises `getopt.GetoptError`."""
    command = SshCommand()
    pairs, rest = getopt.getopt(words, _SSH_FLAGS)
    command.take(pairs)
    if rest:
        command.aim(rest[0])
        pairs, command.words = getopt.getopt(rest[1:], _SSH_FLAGS)
        command.take(pairs)
    return command


def parse_copy(name: str, words: list[str]) -> tuple[SshCommand, list[str]]:
    """How it would connect, and its paths."""
    if name == "scp":
        pairs, paths = getopt.gnu_getopt(words, _SCP_FLAGS)
        command = SshCommand()
        kept = [(flag.replace("P", "p"), it) for flag, it in pairs if flag[1] in "FJoP"]
        command.take(kept)
        return command, paths
    shell, paths, rest = "ssh", [], iter(words)
    for word in rest:
        option, equals, value = word.partition("=")
        is_shell = option == "--rsh" or re.fullmatch(r"-[a-zA-Z]*e", word)
        if (is_shell or word in _RSYNC_VALUED) and not equals:
            value = next(rest, "")
        if is_shell:
            shell = value
        elif not word.startswith("-"):
            paths.append(word)
    return parse_ssh(shlex.split(shell)[1:]), paths


def split_remote(path: str) -> tuple[str, str]:
    """The destination, which is "" for a local path, and the path there."""
    found = _REMOTE_PATH.fullmatch(path)
    return (found[1], found[2]) if found else ("", path)
