"""One run of the user's command, under the supervisor."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_KEPT_BYTES = 4096
# Only a process that the supervisor could not end still holds the output open by then.
_DRAIN_S = 2.0


class Process:
    def __init__(self, command: Sequence[str], folder: Path, environ: Mapping[str, str]) -> None:
        self._tail = b""
        self._lock = threading.Lock()
        self._supervisor = subprocess.Popen(
            [sys.executable, "-I", "-S", str(_SUPERVISOR), *command],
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
        return self._tail.decode(errors="replace").strip()

    def _read(self) -> None:
        assert self._supervisor.stdout is not None
        with self._supervisor.stdout as output:
            while data := os.read(output.fileno(), 2**16):
                self._tail = (self._tail + data)[-_KEPT_BYTES:]
