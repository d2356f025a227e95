"""Child processes on the controller's own host."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Protocol

from simkit.ports.errors import Rejected
from simkit.ports.operations import operation, port

__all__ = ["Command", "CommandNotStarted", "CommandOutput", "CommandPort"]


class CommandNotStarted(Rejected):
    """The program or its working directory is missing, or may not be used."""


@dataclass(frozen=True)
class Command:
    """A program and its arguments. No shell reads them."""

    argv: tuple[str, ...]
    label: str = ""  # Stands for the command in histories, since arguments may be private.
    env: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    inherit_env: bool = True  # Whether `env` adds to the caller's environment or replaces it.
    cwd: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.argv, str) or not self.argv:
            raise ValueError("argv must be a list of a program and its arguments")
        object.__setattr__(self, "argv", tuple(self.argv))

    def __str__(self) -> str:
        return self.label or PurePath(self.argv[0]).name


@dataclass(frozen=True)
class CommandOutput:
    """Standard output and error, merged. It may end in mid-line, and need not be text."""

    data: bytes = field(default=b"", repr=False)
    exit_code: int | None = None  # Comes with the last of the output. Negative for a signal.

    def __str__(self) -> str:
        state = "still running" if self.exit_code is None else f"exit code {self.exit_code}"
        return f"{len(self.data)} bytes, {state}" if self.data else state


@port("commands")
class CommandPort(Protocol):
    """A child is forgotten once `read` has given its exit code, or `stop` has returned."""

    @operation("write", "start {command}")
    async def start(self, command: Command) -> str:
        """The child's id. It leads a process group of its own."""

    @operation("read", "read {child_id}")
    async def read(self, child_id: str, wait_s: float) -> CommandOutput:
        """What is new. With nothing new it waits up to `wait_s`, and may still bring nothing."""

    @operation("write", "stop {child_id}")
    async def stop(self, child_id: str, grace_s: float) -> None:
        """Interrupt the child's whole group, and kill whatever is left after `grace_s`.

        A child that is already forgotten is no error.
        """
