"""One run of the user's command, under the supervisor."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from simkit.errors import InputError
from simkit.probe.escapes import Escape
from simkit.sandbox.commands import FIXED_PORT
from simkit.sandbox.policy import Policy

# With no site-packages, it starts in a fraction of the time.
_START = (
    f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
    "from simkit.probe.supervisor import main; main()"
)
_KEPT_BYTES = 4096
_STYLING = re.compile(r"\x1b\[[\d;]*m|[\u2500-\u257f]")  # Colours, and the lines of boxes.
# Only a process that the supervisor could not end still holds the output open by then.
_DRAIN_S = 2.0


class SupervisedProcess:
    """With no policy it is unconfined. `addresses` answers its look-ups of those host names.

    Its connections to any other name go through the proxy at `proxy_port`.
    """

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        environ: Mapping[str, str],
        policy: Policy | None,
        addresses: Mapping[str, Sequence[str]],
        proxy_port: int = 0,
    ) -> None:
        # The orders are its first line. The supervisor adds one for each thing that it has to tell.
        self._notes = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._told = b""
        orders = json.dumps([policy, addresses, proxy_port], default=sorted).encode() + b"\n"
        self._notes.write(orders)
        self._told_at = len(orders)
        self._tail = b""
        self._lock = threading.Lock()
        self._supervisor = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _START, str(self._notes.fileno()), *command],
            pass_fds=[self._notes.fileno()],
            cwd=folder,
            env=environ,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # Ctrl-C must not reach the supervisor, which has to outlive the command.
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def pid(self) -> int:
        """The supervisor's, which is an ancestor of all that the command starts."""
        return self._supervisor.pid

    @property
    def exit_code(self) -> int | None:
        return self._supervisor.poll()

    def escapes(self) -> list[Escape]:
        """So far. It raises if the command was not run, for want of confinement."""
        self._read_notes()
        notes = [json.loads(line) for line in self._told.split(b"\n")[:-1]]
        if notes and isinstance(notes[0], str):
            raise InputError(notes[0])
        return [Escape(*note) for note in notes if note[0] != FIXED_PORT]

    @property
    def serves_a_fixed_port(self) -> bool:
        return f'["{FIXED_PORT}"'.encode() in self._told

    def send_signal(self, number: signal.Signals) -> None:
        """SIGINT goes to its process group, as from a terminal, and SIGTERM to it alone."""
        assert self._supervisor.stdin is not None
        with self._lock, contextlib.suppress(OSError, ValueError):
            os.write(self._supervisor.stdin.fileno(), bytes([number]))

    def kill(self) -> None:
        """It does not wait, and any thread may call it."""
        assert self._supervisor.stdin is not None
        with self._lock:
            self._supervisor.stdin.close()

    def close(self) -> str:
        """End it and all that it started. Returns the last of its output."""
        self.kill()
        self._supervisor.wait()
        self._reader.join(_DRAIN_S)
        self._read_notes()
        self._notes.close()
        return _STYLING.sub("", self._tail.decode(errors="replace")).strip()

    def _read_notes(self) -> None:
        if not self._notes.closed:
            descriptor = self._notes.fileno()
            self._told = os.pread(descriptor, os.fstat(descriptor).st_size, self._told_at)

    def _read(self) -> None:
        assert self._supervisor.stdout is not None
        with self._supervisor.stdout as output:
            while data := os.read(output.fileno(), 2**16):
                self._tail = (self._tail + data)[-_KEPT_BYTES:]
