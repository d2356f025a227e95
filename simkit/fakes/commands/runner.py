"""A command runner whose programs are scripts of what is printed when."""

import math
import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from simkit.errors import InputError
from simkit.fakes.machines.rental import Rental
from simkit.faults.backend import Backend, Choose
from simkit.faults.kinds import Fault
from simkit.ports import NotFound
from simkit.ports.commands import Command, CommandNotStarted, CommandOutput

CONNECTION_FAILED = 255
NOT_TEXT = b"\xff\xfe caf\xe9 \x80\n"
_KILLED = -9
_SABOTAGE = {
    "fails": "the next command fails",
    "missing": "the next command's program is missing",
    "killed": "the next command is killed by a signal",
    "garbled": "the next command prints bytes that are not UTF-8",
}


@dataclass(frozen=True)
class CommandScript:
    """What one run of a program does. Times count from its start, and may be infinite."""

    exit_code: int = 0
    duration_s: float = 0.0
    output: tuple[tuple[float, bytes], ...] = ()
    ignores_interrupt: bool = False
    machine: Rental | None = None  # The command ends early if this machine goes down.


@dataclass(eq=False)
class ScriptedChild:
    id: str
    command: Command
    script: CommandScript
    started_s: float
    stopped_s: float = math.inf
    chunks_read: int = 0
    forgotten: bool = False

    @property
    def ending(self) -> tuple[float, int]:
        """When it ends and with which code, unless something else happens first."""
        script = self.script
        endings = [(self.started_s + script.duration_s, script.exit_code)]
        if script.machine is not None:
            endings.append((script.machine.goes_down_s(self.started_s), CONNECTION_FAILED))
        endings.append((self.stopped_s, _KILLED if script.ignores_interrupt else -signal.SIGINT))
        return min(endings, key=lambda ending: ending[0])


class FakeCommands(Backend):
    """The port's methods without `async`, and the truth: `children` and `running`."""

    server_faults = frozenset({Fault.COMMAND_FAILURE})
    # No network lies between a process and its children.
    immune_to = frozenset(
        {Fault.ERROR, Fault.REFUSED, Fault.OUTAGE, Fault.RATE_LIMIT}
        | {Fault.LOST_REPLY, Fault.LATE_REPLY, Fault.LATE_REQUEST, Fault.OPERATION_OUTAGE}
    )

    def __init__(self, now: Callable[[], float]) -> None:
        self.children: dict[str, ScriptedChild] = {}
        self.next_sabotage: str | None = None
        self._now = now
        self._programs: dict[str, Callable[[Command], CommandScript]] = {}
        self._idle_s = 0.0

    def script(
        self, program: str, does: CommandScript | Callable[[Command], CommandScript]
    ) -> None:
        """Install a program. One that has no script is missing."""
        self._programs[program] = (lambda _: does) if isinstance(does, CommandScript) else does

    def running(self) -> list[ScriptedChild]:
        return [child for child in self.children.values() if not self._has_come(child.ending[0])]

    def start(self, command: Command) -> str:
        program = PurePath(command.argv[0]).name
        sabotage, self.next_sabotage = self.next_sabotage, None
        if program not in self._programs or sabotage == "missing":
            raise CommandNotStarted(f"cannot run {program}: No such file or directory")
        script = self._programs[program](command)
        if sabotage == "garbled":
            script = replace(script, output=((0, NOT_TEXT), *script.output))
        elif sabotage is not None:
            failure = 1 if script.machine is None else CONNECTION_FAILED
            script = CommandScript(_KILLED if sabotage == "killed" else failure)
        script = replace(script, output=tuple(sorted(script.output, key=lambda chunk: chunk[0])))
        child = ScriptedChild(f"child-{len(self.children) + 1}", command, script, self._now())
        self.children[child.id] = child
        return child.id

    def read(self, child_id: str, wait_s: float) -> CommandOutput:
        child = self.children.get(child_id)
        if child is None or child.forgotten:
            raise NotFound(f"there is no {child_id}")
        end_s, exit_code = child.ending
        data, next_s = b"", end_s
        for after_s, chunk in child.script.output[child.chunks_read :]:
            due_s = child.started_s + after_s
            if due_s > end_s or not self._has_come(due_s):
                next_s = min(due_s, end_s)
                break
            data += chunk
            child.chunks_read += 1
        child.forgotten = self._has_come(end_s)
        self._idle_s = 0 if data or child.forgotten else min(wait_s, next_s - self._now())
        return CommandOutput(data, exit_code if child.forgotten else None)

    def stop(self, child_id: str, grace_s: float) -> None:
        self._idle_s = 0
        if (child := self.children.get(child_id)) is not None:
            lingers_s = grace_s if child.script.ignores_interrupt else 0
            child.stopped_s = min(child.stopped_s, self._now() + lingers_s)
            child.forgotten = True
            self._idle_s = max(0, child.ending[0] - self._now())

    def duration_s(self, method: str, arguments: Mapping[str, Any]) -> float:
        return 0.0 if method == "start" else self._idle_s

    def apply_server_fault(
        self, fault: Fault, choose: Choose, target: str | None
    ) -> tuple[str, object] | None:
        if target is not None and target not in _SABOTAGE:
            raise InputError(f"the target of a command failure is one of: {', '.join(_SABOTAGE)}")
        self.next_sabotage = target or [*_SABOTAGE][choose(len(_SABOTAGE))]
        return _SABOTAGE[self.next_sabotage], None

    def _has_come(self, moment_s: float) -> bool:
        # The clock counts whole microseconds.
        return moment_s <= self._now() + 1e-6
