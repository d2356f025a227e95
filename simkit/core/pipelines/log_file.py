"""A run's log on disk."""

import contextlib
import io
from pathlib import Path


class LogFile:
    """Only ever appended to, and unbuffered, so that a crash loses no line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: io.FileIO | None = None

    def append(self, line: str) -> None:
        if self._file is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = open(self.path, "ab", buffering=0)  # noqa: SIM115
        data = f"{line}\n".encode(errors="replace")
        while data:
            data = data[self._file.write(data) :]

    def close(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                self._file.close()
