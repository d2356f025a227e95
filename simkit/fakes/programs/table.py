"""Which program a command names, and the faults that a run of it meets."""

from __future__ import annotations

import asyncio
import errno
import functools
import inspect
import os
import re
import shlex
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from simkit.errors import InputError
from simkit.fakes.commands.runner import CONNECTION_FAILED
from simkit.fakes.programs.result import Result
from simkit.fakes.services import Services
from simkit.faults.local import CommandExchange
from simkit.kernel import commands, sources
from simkit.kernel.children import stdio
from simkit.kernel.children.child import Environ, Program
from simkit.kernel.context import real_world, running
from simkit.kernel.disk import disk_of
from simkit.kernel.history import is_failed_check
from simkit.kernel.objects import SimThread

if TYPE_CHECKING:
    from simkit.fakes.programs.ssh import Ssh

_REMOTE = ("ssh", "scp", "rsync")
_SHELLS = ("sh", "bash", "dash")
_VERSION_FLAGS = (["--version"], ["-V"], ["version"])
_VERSIONED_PYTHON = re.compile(r"^python[\d.]+$")
_MAX_SHOWN = 160
_MAX_NESTING = 100


class ProgramTable:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._kernel = services.kernel
        self._answers: dict[str, tuple[object, bool]] = {}

    @functools.cached_property
    def _ssh(self) -> Ssh:
        from simkit.fakes.programs.ssh import Ssh  # Most searches run no program.

        return Ssh(self._services)

    def add(self, name: object, answer: object, faults: bool) -> None:
        place = sources.called_at()
        text = os.fspath(name) if isinstance(name, os.PathLike) else name
        if not isinstance(text, str) or not re.fullmatch(r"\S+", os.path.basename(text)):
            raise InputError(
                f"sim.program{place} takes a program's name, such as 'git', and not {name!r}. "
                "To tell its commands apart, answer with a function of argv"
            )
        if not callable(answer):
            Result.of(answer, f"the answer of sim.program{place}")
        self._answers[os.path.basename(text)] = answer, faults

    def is_missing(self, name: str) -> bool:
        return name in self._answers and self._answers[name][0] is None

    def path_of(self, name: str) -> str | None:
        return f"/usr/bin/{name}" if name in (*self._answers, *_REMOTE, *_SHELLS) else None

    def prepare(self, thread: SimThread, argv: list[str], cwd: str, environ: Environ) -> Program:
        name = os.path.basename(argv[0])
        if self.is_missing(name) or not name:
            raise _not_found(argv[0])
        if name in self._answers:
            answer, faults = self._answers[name]
            has_faults = faults and argv[1:] not in _VERSION_FLAGS
            exchange = self._begin(thread, argv, _faults_of(name) if has_faults else ())
            return self._program(exchange, functools.partial(_call_answer, answer, argv))
        if name in _SHELLS:
            return self._shell(thread, argv, cwd, environ)
        if name in _REMOTE and (stock := self._ssh.program(name, argv)):
            faults_at = _faults_of(name) if stock.has_effect else ("error", "refused", "outage")
            exchange = self._begin(thread, argv, faults_at if stock.connects else ())
            return self._program(exchange, stock.run, is_faultable=stock.forwards)
        try:
            command = commands.find(argv, cwd, environ) or self._refuse(thread, argv, cwd)
        except InputError as error:
            self._stop(thread, error)
        self._begin(thread, argv, ())
        return Program(
            _VERSIONED_PYTHON.sub("python", name),
            command.run,
            command.modules,
            is_under_test=True,
            is_faultable=True,
            is_buffered="u" not in command.flags and not environ.get(b"PYTHONUNBUFFERED"),
        )

    def _shell(self, thread: SimThread, argv: list[str], cwd: str, environ: Environ) -> Program:
        from simkit.fakes.programs import shell, shell_syntax

        if _nesting(thread) > _MAX_NESTING:
            self._stop(thread, InputError(f"shells start shells {_MAX_NESTING} deep{_at(thread)}"))
        try:
            script, state = shell.read_command(argv, cwd)
        except shell_syntax.UnsupportedSyntax as error:
            self._stop(thread, shell.unsupported(str(error), _at(thread)))
        except OSError as error:
            result = Result.failure(127, f"{argv[0]}: {error.filename}: {error.strerror}")
            return self._program(self._begin(thread, argv, ()), lambda: result)
        if (lone := shell.lone_program(script)) and os.path.basename(lone[0]) not in _SHELLS:
            try:
                return self.prepare(thread, lone, cwd, environ)
            except FileNotFoundError:
                pass
        self._begin(thread, argv, ())
        return Program("sh", functools.partial(state.main, script))

    def _refuse(self, thread: SimThread, argv: list[str], cwd: str) -> NoReturn:
        path, name = os.path.normpath(os.path.join(cwd, argv[0])), os.path.basename(argv[0])
        with real_world():
            is_absent = os.sep in argv[0] and not os.path.exists(path)
        if is_absent and disk_of(self._kernel).holds(path):
            raise _not_found(argv[0])
        message = (
            f"{thread.process.name} tried to run `{self._shown(argv)}`{_at(thread)}, and was "
            "stopped: no real program runs in a simulation. Add this line to the scenario, with "
            "what the program prints, a function of argv, or None if it is not installed:\n"
            f'    sim.program("{name}", "")'
        )
        self._stop(thread, InputError(message))

    def _stop(self, thread: SimThread, error: InputError) -> NoReturn:
        """Raised, it could be swallowed."""
        self._kernel.abort(error)
        thread.unwind()

    def _shown(self, argv: list[str]) -> str:
        text = shlex.join([_VERSIONED_PYTHON.sub("python", os.path.basename(argv[0])), *argv[1:]])
        text = " ".join(self._kernel.portable(text.replace(sys.executable, "python")).split())
        # Cut between words: half a credential would not be recognised as one.
        return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN].rpartition(' ')[0]} ..."

    def _begin(
        self, thread: SimThread, argv: list[str], faults: tuple[str, ...]
    ) -> CommandExchange:
        exchange = CommandExchange(self._services.injector, thread, argv, self._shown(argv), faults)
        exchange.send()
        return exchange

    def _program(
        self, exchange: CommandExchange, work: Callable[[], Result], *, is_faultable: bool = False
    ) -> Program:
        main = functools.partial(_run, exchange, work)
        return Program(exchange.name, main, is_faultable=is_faultable)


def _faults_of(name: str) -> tuple[str, ...]:
    anywhere = ("command-failure", "error", "lost-reply", "late-reply")
    return (*anywhere, "refused", "outage") if name in _REMOTE else anywhere


def _at(thread: SimThread) -> str:
    return sources.called_at() or thread.process.place


def _nesting(thread: SimThread) -> int:
    process, depth = thread.process, 0
    while process.parent is not None:
        process, depth = process.parent, depth + 1
    return depth


def _not_found(program: str) -> OSError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), program)


def _call_answer(answer: Any, argv: list[str]) -> Result:
    what = f"the answer for {os.path.basename(argv[0])}"
    sys.argv = list(argv)
    try:
        given = answer(list(argv)) if callable(answer) else answer
        if inspect.isawaitable(given):
            given = asyncio.get_event_loop().run_until_complete(given)
    except Exception as error:
        if isinstance(error, InputError | BrokenPipeError) or is_failed_check(error):
            raise
        said = running().kernel.describe(error) + sources.raised_at(error)
        raise InputError(f"{what} raised {said}") from error
    return Result.of(given, what)


def _run(exchange: CommandExchange, work: Callable[[], Result]) -> None:
    """The main function of the program's process."""
    thread, name = running(), exchange.name
    process = thread.process
    status = CONNECTION_FAILED if name in _REMOTE else 1
    try:
        if not exchange.arrive():
            cause = "Connection refused" if exchange.broken_by else "an error occurred"
            result = Result.failure(status, f"{name}: {cause}")
        elif exchange.is_killed:
            result = Result(-9)
        else:
            result = work()
            exchange.act("reply")
            time.sleep(exchange.reply_delay_s)
            if exchange.broken_by:
                result = Result.failure(status, f"{name}: Connection reset by peer")
        exchange.note(f"sees {name} exit with {result.returncode}")
        stdio.write(process, 1, result.stdout)
        stdio.write(process, 2, result.stderr)
    except BrokenPipeError:
        result = Result(-13)
    if result.returncode < 0:
        process.kill(-result.returncode)
        process.kernel.suspend(thread)
    sys.exit(result.returncode)
