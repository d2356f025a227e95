"""`sh -c`: lists, pipelines, redirections, variables and the commonest built-in commands."""

from __future__ import annotations

import contextlib
import copy
import functools
import glob
import operator
import os
import re
import sys
from collections.abc import Callable, Iterator

from simkit.errors import InputError
from simkit.fakes.programs import shell_syntax
from simkit.fakes.programs.shell_syntax import (
    Command,
    Job,
    Part,
    Pipeline,
    Script,
    UnsupportedSyntax,
    Word,
)
from simkit.kernel.children import stdio
from simkit.kernel.children.child import Child, Program, Programs
from simkit.kernel.children.popen import which
from simkit.kernel.context import running

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=")
_WRITING = os.O_WRONLY | os.O_CREAT
_OPEN_FLAGS = {"<": os.O_RDONLY, ">>": _WRITING | os.O_APPEND}
_OPTION_LETTERS = {"errexit": "e", "nounset": "u", "noglob": "f", "allexport": "a", "xtrace": "x"}
_OPTION_LETTERS |= {"verbose": "v", "errtrace": "E", "functrace": "T", "monitor": "m"}
# Those after pipefail are about traces, traps, terminals and how the shell was started.
_KNOWN_OPTIONS = {*"eufa", "pipefail", *"xvETmhilc"}
_SET_BY_BASH = re.compile(
    r"BASH(PID|_SOURCE|_VERSION)?|S?RANDOM|(EPOCH)?SECONDS|E?UID|PPID|LINENO|HOSTNAME|OSTYPE|SHLVL"
)
_BLANKS = " \t\n"
Fds = list[int]


def read_command(argv: list[str], cwd: str) -> tuple[Script, Shell]:
    """Raises `UnsupportedSyntax`."""
    shell, words, has_text = Shell(os.path.basename(argv[0]) == "bash"), argv[1:], False
    while words and words[0].startswith("-"):
        flags = words.pop(0)
        if not flags.startswith("--"):
            has_text |= "c" in flags
            shell.set(None, [flags, words.pop(0)] if "o" in flags and words else [flags])
    if not words:
        raise UnsupportedSyntax("commands from standard input")
    shell.arguments = words[1:] or argv[:1] if has_text else words
    if has_text:
        return shell_syntax.parse(words[0]), shell
    with open(os.path.join(cwd, words[0]), errors="surrogateescape") as file:
        return shell_syntax.parse(file.read()), shell


def lone_program(script: Script) -> list[str] | None:
    """The arguments, if the script only runs one program. The shell then becomes that program."""
    match script:
        case [Job([Pipeline(_, False, [Command([_, *_] as words, [], None)])], False)]:
            argv = [text for word in words if (text := shell_syntax.literal(word)) is not None]
            if len(argv) == len(words) and not _ASSIGNMENT.match(argv[0]):
                argv = argv[1:] if argv[0] == "exec" else argv
                return argv if argv and argv[0] not in _BUILT_IN else None
    return None


class Shell:
    """What a subshell gets a copy of. Exported variables are the process's environment."""

    def __init__(self, is_bash: bool) -> None:
        self.arguments: list[str] = []
        self._is_bash = is_bash
        self._variables = {"IFS": _BLANKS}
        self._options: set[str] = set()
        self._status = 0
        self._statuses = [0]
        self._is_tested = False  # By `&&`, `||` or `!`, so that `set -e` does not apply.
        self._jobs: list[Child] = []

    def main(self, script: Script) -> None:
        try:
            sys.exit(self._run(script, [0, 1, 2]))
        except UnsupportedSyntax as error:
            raise unsupported(str(error), running().process.place) from None

    def _run(self, script: Script, fds: Fds) -> int:
        for job in script:
            if job.in_background:
                with _opened(os.devnull, os.O_RDONLY) as nothing:
                    self._jobs.append(self._fork([Job(job.pipelines, False)], [nothing, *fds[1:]]))
                self._variables["!"], self._status = str(self._jobs[-1].pid), 0
                continue
            for pipeline in job.pipelines:
                if pipeline.condition != ("&&" if self._status else "||"):
                    self._step(pipeline, fds, is_last=pipeline is job.pipelines[-1])
        return self._status

    def _step(self, pipeline: Pipeline, fds: Fds, *, is_last: bool) -> None:
        was_tested, (first, *others) = self._is_tested, pipeline.commands
        self._is_tested |= pipeline.is_negated or not is_last
        self._status = self._pipeline(pipeline, fds)
        # Within braces, each command has had its own chance to end the shell.
        is_in_braces = not (first.group is None or first.is_subshell or others)
        if self._status and "e" in self._options and not (self._is_tested or is_in_braces):
            sys.exit(self._status)
        self._is_tested = was_tested

    def _fork(self, script: Script, fds: Fds) -> Child:
        if argv := lone_program(script):
            with contextlib.suppress(FileNotFoundError):
                return _start(argv, fds, {})
        subshell = copy.copy(self)
        subshell._variables, subshell._options = dict(self._variables), set(self._options)
        subshell._jobs = []
        return Child(Program("sh", functools.partial(subshell.main, script)), fds)

    def _pipeline(self, pipeline: Pipeline, fds: Fds) -> int:
        if len(pipeline.commands) == 1:
            self._statuses = [self._command(pipeline.commands[0], fds)]
        else:
            children, source = [], fds[0]
            for command in pipeline.commands:
                following, sink = (-1, fds[1]) if command is pipeline.commands[-1] else os.pipe()
                children.append(self._fork(_alone(command), [source, sink, fds[2]]))
                for fd in sorted({source, sink}.difference(fds)):
                    os.close(fd)
                source = following
            self._statuses = list(map(_status_of, children))
        failures = [it for it in self._statuses if it and "pipefail" in self._options]
        status = (failures or self._statuses)[-1]
        return int(not status) if pipeline.is_negated else status

    def _command(self, command: Command, fds: Fds) -> int:
        with contextlib.ExitStack() as opened:
            own = list(fds)
            for number, sign, word in command.redirections:
                target = self._text(word, fds)
                if sign in (">&", "<&") and target in ("0", "1", "2"):
                    own[number] = own[int(target)]
                elif target in ("/dev/stdout", "/dev/stderr"):
                    own[number] = own[1 if target == "/dev/stdout" else 2]
                else:
                    path = os.devnull if sign[-1] == "&" and target == "-" else target
                    flags = _OPEN_FLAGS.get(sign, _WRITING | os.O_TRUNC)
                    try:
                        own[number] = opened.enter_context(_opened(path, flags))
                    except OSError as error:
                        return _complain(own, f"cannot open {path}: {error.strerror}", 2)
            if command.words == [[Part("exec", False)]]:
                fds[:] = [fd if fd in fds else os.dup(fd) for fd in own]
            if command.group is None:
                return self._simple(command.words, own)
            if command.is_subshell:
                return _status_of(self._fork(command.group, own))
            return self._run(command.group, own)

    def _simple(self, words: list[Word], fds: Fds) -> int:
        assigned: dict[str, str] = {}
        words = list(words)
        self._substituted_status = 0
        only_assigns = all(map(_is_assignment, words))
        variables = self._variables
        while words and _is_assignment(words[0]):
            # An assignment sees those before it, and the command's words do not.
            self._variables = variables | assigned
            name, _, value = self._text(words.pop(0), fds).partition("=")
            self._variables, assigned[name] = variables, value
            if only_assigns:
                self._variables.pop(name, None)
                is_exported = name in os.environ or "a" in self._options
                (os.environ if is_exported else self._variables)[name] = value
        argv: list[str] = []
        for word in words:
            is_whole = argv[:1] == ["export"] and _is_assignment(word)
            argv += [self._text(word, fds)] if is_whole else self._fields(word, fds)
        if not argv:
            return self._substituted_status
        return self._execute(argv, fds, assigned)

    def _execute(self, argv: list[str], fds: Fds, assigned: dict[str, str]) -> int:
        if argv[0] in _BUILT_IN:
            return _BUILT_IN[argv[0]](self, fds, argv[1:])
        try:
            return _status_of(_start(argv, fds, assigned))
        except FileNotFoundError:
            return _complain(fds, f"{argv[0]}: not found", 127)

    def _value(self, part: Part, fds: Fds) -> str:
        if part.script is not None:
            reader, writer = os.pipe()
            child = self._fork(part.script, [fds[0], writer, fds[2]])
            os.close(writer)
            with open(reader, "rb") as output:
                text = os.fsdecode(output.read())
            self._substituted_status = _status_of(child)
            return text.rstrip("\n")
        if not (name := part.variable):
            return part.text
        known = {
            **{str(place): it for place, it in enumerate(self.arguments)},
            **{f"PIPESTATUS[{place}]": str(it) for place, it in enumerate(self._statuses)},
            **dict.fromkeys("@*", " ".join(self.arguments[1:])),
            "PIPESTATUS": str(self._statuses[0]),
            "PWD": os.getcwd(),
            "?": str(self._status),
            "$": str(running().process.pid),
            "#": str(len(self.arguments[1:])),
        }
        value = (known | self._variables).get(name, os.environ.get(name))
        if value is None and self._is_bash and _SET_BY_BASH.fullmatch(name):
            raise UnsupportedSyntax(f"`${name}`")
        if value is None and "u" in self._options and not part.has_default:
            sys.exit(_complain(fds, f"{name}: parameter not set", 2))
        return value or part.text

    def _text(self, word: Word, fds: Fds, *, splits: bool = False) -> str:
        """With `splits`, a null character stands between its fields."""
        text, ends = "", dict.fromkeys(map(ord, self._variables.get("IFS", _BLANKS)), "\0")
        for part in word:
            value = self._value(part, fds)
            is_split = splits and not part.is_quoted and (part.variable or part.script is not None)
            text += value.translate(ends) if is_split else value
        has_tilde = word[0].text.startswith("~") and not word[0].is_quoted
        return os.path.expanduser(text) if has_tilde else text

    def _fields(self, word: Word, fds: Fds) -> list[str]:
        if word == [Part("", True, "@")]:
            return self.arguments[1:]
        fields = list(filter(None, self._text(word, fds, splits=True).split("\0")))
        is_pattern = any(glob.has_magic(part.text) for part in word if not part.is_quoted)
        if is_pattern and "f" not in self._options:
            return [path for it in fields for path in sorted(glob.glob(it)) or [it]]
        return fields or [""] * any(part.is_quoted for part in word)

    def echo(self, fds: Fds, words: list[str]) -> int:
        ending, words = ("", words[1:]) if words[:1] == ["-n"] else ("\n", words)
        return _say(fds[1], " ".join(words) + ending)

    def exit(self, fds: Fds, words: list[str]) -> int:
        if words and not words[0].isdecimal():
            sys.exit(_complain(fds, f"exit: Illegal number: {words[0]}", 2))
        sys.exit(int(words[0]) if words else self._status)

    def cd(self, fds: Fds, words: list[str]) -> int:
        with contextlib.suppress(FileNotFoundError):  # A folder that has gone can still be left.
            self._variables["OLDPWD"] = os.getcwd()
        try:
            os.chdir(words[0] if words else os.path.expanduser("~"))
        except OSError:
            return _complain(fds, f"cd: can't cd to {words[0]}", 2)
        return 0

    def export(self, fds: Fds, words: list[str]) -> int:
        for name, equals, value in (word.partition("=") for word in words):
            before = self._variables.pop(name, os.environ.get(name, ""))
            os.environ[name] = value if equals else before
        return 0

    def unset(self, fds: Fds, words: list[str]) -> int:
        for name in words:
            self._variables.pop(name, None)
            os.environ.pop(name, None)
        return 0

    def set(self, fds: Fds | None, words: list[str]) -> int:
        rest = list(words)
        while rest and rest[0].startswith(("-", "+")) and (word := rest.pop(0)) != "--":
            named = {rest.pop(0) if it == "o" and rest else it for it in word[1:]}
            named = {_OPTION_LETTERS.get(it, it) for it in named}
            if word[0] == "-" and (unknown := named - _KNOWN_OPTIONS):
                raise UnsupportedSyntax(f"the option `{min(unknown)}`")
            self._options = self._options - named if word[0] == "+" else self._options | named
        if rest or "--" in words:
            self.arguments = [*self.arguments[:1], *rest]
        return 0

    def command(self, fds: Fds, words: list[str]) -> int:
        if words[:1] != ["-v"]:
            return self._execute(words, fds, {}) if words else 0
        path = words[-1] if words[-1] in _BUILT_IN else which(running(), words[-1])
        return _say(fds[1], f"{path}\n") if path else 127

    def wait(self, fds: Fds, words: list[str]) -> int:
        statuses = [_status_of(job) for job in self._jobs if not words or str(job.pid) in words]
        return statuses[-1] if words and statuses else 0

    def test(self, fds: Fds, words: list[str]) -> int:
        match words:
            case ["!", *rest] if rest:
                return int(not self.test(fds, rest))
            case [] | [_]:
                return int(not any(words))
            case [sign, operand] if sign in _TESTS:
                return int(not _TESTS[sign](operand))
            case [left, "=" | "==" | "!=" as sign, right]:
                return int((left == right) == (sign == "!="))
            case [left, "-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge" as sign, right]:
                try:
                    return int(not getattr(operator, sign[1:])(int(left), int(right)))
                except ValueError:
                    return _complain(fds, "test: Illegal number", 2)
        raise UnsupportedSyntax(f"`test {' '.join(words)}`")


_TESTS: dict[str, Callable[[str], object]] = {
    "-e": lambda path: os.path.exists(path),
    "-f": lambda path: os.path.isfile(path),
    "-d": lambda path: os.path.isdir(path),
    "-n": bool,
    "-z": lambda text: not text,
}
_BUILT_IN: dict[str, Callable[[Shell, Fds, list[str]], int]] = {
    **{it.__name__: it for it in (Shell.echo, Shell.exit, Shell.cd, Shell.export, Shell.unset)},
    **{it.__name__: it for it in (Shell.set, Shell.command, Shell.wait, Shell.test)},
    **dict.fromkeys((":", "true"), lambda shell, fds, words: 0),
    "false": lambda shell, fds, words: 1,
    "[": lambda shell, fds, words: shell.test(fds, words[:-1]),
    "pwd": lambda shell, fds, words: _say(fds[1], f"{os.getcwd()}\n"),
    "exec": lambda shell, fds, words: sys.exit(shell.command(fds, words)) if words else 0,
}


def unsupported(what: str, place: str) -> InputError:
    return InputError(
        f"a shell command{place} has {what}, which the simulated shell lacks. Answer for the "
        'shell itself: sim.program("sh", ANSWER), or "bash"'
    )


def _is_assignment(word: Word) -> bool:
    return not word[0].is_quoted and _ASSIGNMENT.match(word[0].text) is not None


def _alone(command: Command) -> Script:
    return [Job([Pipeline("", False, [command])], False)]


def _start(argv: list[str], fds: Fds, assigned: dict[str, str]) -> Child:
    thread, cwd = running(), os.getcwd()
    added = {os.fsencode(name): os.fsencode(value) for name, value in assigned.items()}
    environ = thread.process.environ | added
    programs: Programs = thread.kernel.programs
    return Child(programs.prepare(thread, argv, cwd, environ), fds, environ, cwd)


def _status_of(child: Child) -> int:
    returncode = child.wait() or 0
    return 128 - returncode if returncode < 0 else returncode


@contextlib.contextmanager
def _opened(path: str, flags: int) -> Iterator[int]:
    fd = os.open(path, flags, 0o666)
    try:
        yield fd
    finally:
        os.close(fd)


def _say(fd: int, text: str) -> int:
    try:
        stdio.write(running().process, fd, os.fsencode(text))
    except OSError:
        return 1
    return 0


def _complain(fds: Fds, text: str, status: int) -> int:
    _say(fds[2], f"sh: {text}\n")
    return status
