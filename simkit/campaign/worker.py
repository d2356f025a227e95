"""Starts a worker process, and talks to it.

It reads a `Batch`, answers "collected", then answers each `Task` with "done" or "skipped". It may
send "progress" at any time, and "raise" as its last word.
"""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from simkit.campaign.batch import Batch
from simkit.search.shards import Budget, Shard

Message = tuple[Any, ...]
Scenarios = list[tuple[str, Budget]]
_START = "import sys; sys.path[:] = sys.argv[2:]; from simkit.campaign.servant import main; main()"


@dataclass(frozen=True)
class Task:
    position: int  # Of the scenario, among those collected.
    shard: Shard


class Worker:
    def __init__(self, batch: Batch, cwd: str | None = None) -> None:
        ours, theirs = socket.socketpair()
        environ = os.environ | {"PYTHONHASHSEED": batch.hash_seed}
        with theirs:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-c",
                    _START,
                    str(theirs.fileno()),
                    *map(os.path.abspath, sys.path),
                ],
                cwd=cwd,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # Ctrl-C then arrives once, from the parent, and not from the terminal as well.
                process_group=0,
            )
        self._pipe = Connection(ours.detach())
        self.task: Task | None = None  # The last that it was given.
        self.send(batch)

    def fileno(self) -> int:
        return self._pipe.fileno()

    def send(self, work: Batch | Task | None) -> None:
        """None asks it to tear its fixtures down and end."""
        self.task = work if isinstance(work, Task) else self.task
        with contextlib.suppress(OSError):
            self._pipe.send(work)

    def receive(self) -> Message:
        try:
            message: Message = self._pipe.recv()
        except (EOFError, OSError):
            return ("ended", self.process.wait())
        if message[0] == "raise":
            raise message[1]
        return message

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self._pipe.close()
