"""What confined code may do, and how its attempts at anything else are worded."""

import os
from typing import NamedTuple

from simkit.errors import InputError

SWITCH = "SIMKIT_UNCONFINED"
HARMLESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty")
# Where a command makes its semaphores and terminals. The supervisor keeps it to its own.
SHARED_MEMORY, TERMINALS, NEW_TERMINAL = "/dev/shm", "/dev/pts", "/dev/ptmx"
ADVICE = {
    "write": "Use a path below sim.dir, which is HOME and the working folder in a run, or below "
    "pytest's tmp_path. If a package chose the path at import, list it in `modules`.",
    "connect": "Answer HTTP calls with sim.stub, and replace any other client with a fake in your "
    "subject or scenario.",
    "listen": "Switch that listener off in your subject or scenario.",
    "program": "Start programs inside a run, with subprocess, and answer them with sim.program. "
    "Replace any other call with a fake.",
    "signal": "Start other processes with sim.spawn, and stop them with their kill().",
    "lock": "Use flock or lockf, which are simulated.",
    "thread": "Use the threading module, whose threads are simulated.",
    "exit": "Start that code with sim.spawn, where an exit ends only its own process.",
    "inherited": 'Make it inside the run: name its module as "module:function" or in `modules`, '
    "and do not import that module from your scenario or subject file.",
}


class Policy(NamedTuple):
    # Real paths of folders. The first is a scratch folder, whose parent is simkit's own too.
    writable: tuple[str, ...]
    reachable: frozenset[tuple[str, int]] = frozenset()  # IP addresses and ports.
    # A whole command may start programs, signal them, and serve and reach ports of its own.
    is_command: bool = False
    hidden: tuple[str, ...] = ()  # Real paths of files and folders that it may not read.

    def may_write(self, real_path: str) -> bool:
        return any(f"{real_path}/".startswith(f"{folder}/") for folder in self.writable)


class Attempt(NamedTuple):
    """Something that was refused. `what` completes the words "tried to"."""

    kind: str  # A key of ADVICE.
    what: str
    where: str = ""

    def message(self, who: str) -> str:
        return f"{who} tried to {self.what}{self.where}, and was stopped.\n{ADVICE[self.kind]}"


def is_switched_off() -> bool:
    return os.environ.get(SWITCH) == "1"


def unavailable(cause: object) -> InputError:
    return InputError(
        f"nothing was run, because this system cannot confine it: {cause}. Confinement needs "
        "Linux 5.19 or later with Landlock and seccomp, or macOS. On a machine with nothing to "
        f"lose, pass --unconfined, or set {SWITCH}=1 for pytest and simkit.explore"
    )
