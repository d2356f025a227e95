"""Parses the shell commands that programs pass to `sh -c`. Loops and conditionals are left out."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

_MAX_DEPTH = 32
_KEYWORDS = ("if", "for", "while", "until", "case", "function", "select", "[[")
_BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#.*)?")
_REDIRECTION = re.compile(r"(\d?)(<<|>>|>&|<&|>\||<|>)|(&)(>>|>)")
_PLAIN = re.compile(r"""[^\s|&;()<>'"\\$`]+""")
_IN_QUOTES = re.compile(r'[^"\\$`]+')
_VARIABLE = re.compile(
    r"\$(?P<bare>[A-Za-z_]\w*|[\d?!$#@*])"
    r"|\$\{(?P<name>\w+|[?!$#@*]|PIPESTATUS\[\d+\])(?::-(?P<default>[^}$`'\"\\]*))?\}"
)


class UnsupportedSyntax(Exception):
    """Its text names the construct."""


@dataclass(frozen=True)
class Part:
    """A piece of a word: plain text, a variable with `text` as its default, or `$(script)`."""

    text: str
    is_quoted: bool
    variable: str = ""
    script: Script | None = None
    has_default: bool = False


Word = list[Part]


@dataclass
class Command:
    """It has either `words` or a `group`. A redirection is a descriptor, an operator and a word."""

    words: list[Word] = field(default_factory=list)
    redirections: list[tuple[int, str, Word]] = field(default_factory=list)
    group: Script | None = None
    is_subshell: bool = False


@dataclass
class Pipeline:
    condition: str  # "&&", "||", or "" for the first.
    is_negated: bool
    commands: list[Command]


@dataclass
class Job:
    pipelines: list[Pipeline]
    in_background: bool


Script = list[Job]


def literal(word: Word) -> str | None:
    """The word's text, if the shell would expand nothing in it."""
    for part in word:
        is_pattern = not part.is_quoted and re.search(r"^~|[*?[]", part.text)
        if part.variable or part.script is not None or is_pattern:
            return None
    return "".join(part.text for part in word)


def parse(text: str) -> Script:
    return _Parser(text).script("")


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = self._depth = 0

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _take(self, *symbols: str) -> str:
        self._match(_BLANKS)
        found = next((it for it in symbols if self._text.startswith(it, self._at)), "")
        self._at += len(found)
        return found

    def _skip_lines(self) -> None:
        while self._take("\n"):
            pass

    def script(self, closer: str) -> Script:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise UnsupportedSyntax(f"more than {_MAX_DEPTH} levels of brackets")
        jobs: Script = []
        while True:
            self._skip_lines()
            if self._take(closer) if closer else self._at == len(self._text):
                self._depth -= 1
                return jobs
            pipelines = [self._pipeline("")]
            while condition := self._take("&&", "||"):
                pipelines.append(self._pipeline(condition))
            jobs.append(Job(pipelines, self._take(";", "&") == "&"))

    def _pipeline(self, condition: str) -> Pipeline:
        self._skip_lines()
        pipeline = Pipeline(condition, bool(self._take("! ")), [self._command()])
        while not self._text.startswith("||", self._at) and self._take("|"):
            self._skip_lines()
            pipeline.commands.append(self._command())
        return pipeline

    def _command(self) -> Command:
        command = Command()
        if opener := self._take("(", "{ ", "{\n"):
            command.is_subshell = opener == "("
            command.group = self.script(")" if command.is_subshell else "}")
        while True:
            self._match(_BLANKS)
            if found := self._match(_REDIRECTION):
                command.redirections += self._redirections(found)
            elif command.group is None and (word := self._word()):
                if not command.words and not word[0].is_quoted and word[0].text in _KEYWORDS:
                    raise UnsupportedSyntax(f"`{word[0].text}`")
                command.words.append(word)
            elif command.words or command.redirections or command.group is not None:
                if self._text.startswith("(", self._at):
                    raise UnsupportedSyntax("a function or an array")
                return command
            else:
                rest = self._text[self._at : self._at + 20]
                raise UnsupportedSyntax(f"`{rest}`" if rest else "an unfinished command")

    def _redirections(self, found: re.Match[str]) -> list[tuple[int, str, Word]]:
        source, operator = found[1] or found[3], found[2] or found[4]
        self._match(_BLANKS)
        if operator == "<<" or source not in (None, "0", "1", "2", "&") or not (to := self._word()):
            raise UnsupportedSyntax(f"the redirection `{found[0]}`")
        if source == "&":
            return [(1, operator, to), (2, ">&", [Part("1", True)])]
        return [(int(source or operator[0] == ">"), operator, to)]

    def _word(self) -> Word:
        word: Word = []
        while True:
            next_two = self._text[self._at : self._at + 2]
            if found := self._match(_PLAIN):
                word.append(Part(found[0], False))
            elif next_two[:1] == "'":
                if (end := self._text.find("'", self._at + 1)) < 0:
                    raise UnsupportedSyntax("a quote that is never closed")
                word.append(Part(self._text[self._at + 1 : end], True))
                self._at = end + 1
            elif next_two[:1] == '"':
                self._at += 1
                word += self._quoted()
            elif next_two[:1] == "\\":
                self._at += len(next_two)
                word.append(Part(next_two[1:].strip("\n"), True))
            elif next_two[:1] in ("$", "`"):
                word.append(self._expansion(is_quoted=False))
            else:
                return word

    def _quoted(self) -> Word:
        word = []
        while (next_two := self._text[self._at : self._at + 2])[:1] != '"':
            if not next_two:
                raise UnsupportedSyntax("a quote that is never closed")
            if found := self._match(_IN_QUOTES):
                word.append(Part(found[0], True))
            elif next_two[0] == "\\":
                self._at += len(next_two)
                is_escape = next_two[1:] in ('"', "\\", "$", "`", "\n")
                word.append(Part(next_two[1].strip("\n") if is_escape else next_two, True))
            else:
                word.append(self._expansion(is_quoted=True))
        self._at += 1
        return word or [Part("", True)]

    def _expansion(self, *, is_quoted: bool) -> Part:
        if found := self._match(_VARIABLE):
            name, default = found["bare"] or found["name"], found["default"]
            return Part(default or "", is_quoted, name, has_default=default is not None)
        start = self._text[self._at : self._at + 3]
        if start.startswith(("`", "$((", "${")) or (start.startswith("$'") and not is_quoted):
            raise UnsupportedSyntax(f"the expansion that starts with {start}")
        if start.startswith("$("):
            self._at += 2
            return Part("", is_quoted, script=self.script(")"))
        self._at += 1
        return Part("$", True)
