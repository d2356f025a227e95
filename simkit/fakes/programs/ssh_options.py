"""Reads the command lines of ssh, scp and rsync, and ssh's configuration files."""

from __future__ import annotations

import fnmatch
import getopt
import glob
import itertools
import os
import re
import shlex
from dataclasses import dataclass, field

from simkit.fakes.programs.ssh_keywords import KEYWORDS
from simkit.files.numbers import whole_number
from simkit.kernel.context import real_world

_SSH_FLAGS = "1246AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
_SCP_FLAGS = "12346ABCOpqRrsTvc:D:F:i:J:l:o:P:S:X:"
# Those of rsync that take the next word, unless they are written with "=".
_RSYNC_VALUED = (
    *("-e", "--rsh", "-f", "--filter", "--exclude", "--include", "--exclude-from", "--timeout"),
    *("--include-from", "--files-from", "--rsync-path", "--chmod", "--chown", "--bwlimit"),
    *("--log-file", "--partial-dir", "--temp-dir", "--backup-dir", "--link-dest", "--info"),
    *("--max-size", "--min-size", "--out-format", "--compress-level", "--suffix", "-T", "-B"),
)
_AS_OPTION = {"-p": "port", "-J": "proxyjump", "-S": "controlpath", "-L": "localforward"}
_SETTING = re.compile(r"(\w+)\s*=?\s*(.*)", re.DOTALL)
_WORD = re.compile(r'(?:"[^"]*"|\S)+')
_DURATION = re.compile(r"([0-9]{1,9}+)([smhdw]?)")
_UNITS_S = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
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

    @property
    def port(self) -> int:
        return int(self.options.get("port", 22))

    @property
    def connect_timeout_s(self) -> int:
        """Zero if there is none."""
        parts = _DURATION.findall(self.options.get("connecttimeout", "").lower())
        return sum(int(count) * _UNITS_S[unit] for count, unit in parts)

    @property
    def control_path(self) -> str | None:
        if (path := self.options.get("controlpath", "none")) == "none":
            return None
        return os.path.abspath(os.path.expanduser(self._with_tokens(path)))

    def _with_tokens(self, text: str) -> str:
        user = self.destination.rpartition("@")[0] or self.options.get("user", "")
        tokens = {"h": self.host, "n": self._alias, "p": str(self.port), "r": user, "%": "%"}
        tokens["C"] = f"{user}@{self.host}:{self.port}"
        return re.sub(r"%(.)", lambda it: tokens.get(it[1], it[0]), text)

    def _check_keyword(self, name: str) -> None:
        ignored = self.options.get("ignoreunknown", "").lower().split(",")
        if not (name in KEYWORDS or _matches(name, ignored)):
            raise ValueError(f"Bad configuration option: {name}")

    def set(self, name: str, value: str) -> None:
        self._check_keyword(name)
        if name == "localforward":
            self.forwards.append(":".join(value.split()))
        elif name == "port" and not is_port(value):
            raise ValueError(f"Bad port '{value}'")
        elif name == "connecttimeout" and _DURATION.sub("", value.lower()) not in ("", "none"):
            raise ValueError(f"invalid time value '{value}'")
        else:
            self.options.setdefault(name, value)

    def take(self, pairs: list[tuple[str, str]]) -> None:
        for flag, value in pairs:
            self.flags[flag[1]] = value
            if flag in _AS_OPTION:
                self.set(_AS_OPTION[flag], value)
            elif flag == "-o" and (setting := _setting(value)):
                if not setting[1]:
                    raise ValueError(f'no argument after keyword "{setting[0]}"')
                self.set(setting[0], " ".join(setting[1]))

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
                if "F" in self.flags and not os.path.exists(os.path.expanduser(path)):
                    raise ValueError(f"Can't open user config file {path}: No such file")
                self._read(os.path.expanduser(path), 0)

    def _read(self, path: str, depth: int) -> None:
        if depth > _MAX_INCLUDES:
            raise ValueError("Too many recursive configuration includes")
        if not os.path.isfile(path):
            return
        with open(path, errors="replace") as file:
            settings = list(filter(None, map(_setting, file)))
        applies = True
        for name, words in settings:
            if name == "host":
                applies = _matches(self._alias, words)
            elif name == "match":
                applies = self._meets(words)
            elif applies and name == "include":
                for word in words:
                    pattern = os.path.join(os.path.expanduser("~/.ssh"), os.path.expanduser(word))
                    for other in sorted(glob.glob(pattern)):
                        self._read(other, depth + 1)
            elif applies:
                self.set(name, " ".join(words))
            elif name != "include":
                self._check_keyword(name)

    def _meets(self, criteria: list[str]) -> bool:
        """Those of a `Match`. Only the ones about the host can be met."""
        names = {"host": self.host, "originalhost": self._alias}
        return criteria == ["all"] or all(
            kind.lower() in names and _matches(names[kind.lower()], patterns.split(","))
            for kind, patterns in itertools.zip_longest(criteria[::2], criteria[1::2], fillvalue="")
        )

    def previous_hop(self) -> SshCommand | None:
        if (jumps := self.options.get("proxyjump", "none")) != "none":
            earlier, _, last = jumps.rpartition(",")
            hop = SshCommand(flags={it: self.flags[it] for it in "F" if it in self.flags})
            hop.aim(last)
            if earlier:
                hop.set("proxyjump", earlier)
            return hop
        words = shlex.split(self._with_tokens(self.options.get("proxycommand", "")))
        words = words[1:] if words[:1] == ["exec"] else words
        return parse_ssh(words[1:]) if words and os.path.basename(words[0]) == "ssh" else None


def parse_ssh(words: list[str]) -> SshCommand:
    """Options may also follow the destination. Raises `getopt.GetoptError`."""
    command = SshCommand()
    pairs, rest = getopt.getopt(words, _SSH_FLAGS)
    command.take(pairs)
    if rest:
        # Only a URL can have a port. ssh takes "host:22" for a name.
        command.destination = rest[0]
        if rest[0].startswith("ssh://"):
            command.aim(rest[0])
        pairs, command.words = getopt.getopt(rest[1:], _SSH_FLAGS)
        command.take(pairs)
    return command


def parse_copy(name: str, words: list[str]) -> tuple[SshCommand, list[str]]:
    """How it would connect, and its paths."""
    if name == "scp":
        pairs, paths = getopt.gnu_getopt(words, _SCP_FLAGS)
        if len(paths) < 2:
            raise ValueError("usage: scp [options] source ... target")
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


def is_port(text: str) -> bool:
    return 0 < (whole_number(text) or 0) < 2**16


def _setting(line: str) -> tuple[str, list[str]] | None:
    """Its name in lower case, and its words up to any comment. A command is one word."""
    if (found := _SETTING.fullmatch(line.strip())) is None:
        return None
    if (name := found[1].lower()) == "proxycommand":
        return name, [found[2]]
    words = itertools.takewhile(lambda word: word[0] != "#", _WORD.findall(found[2]))
    return name, [word.replace('"', "") for word in words]


def _matches(host: str, patterns: list[str]) -> bool:
    met = [it for it in patterns if fnmatch.fnmatch(host, it.lstrip("!"))]
    return bool(met) and not any(it.startswith("!") for it in met)
