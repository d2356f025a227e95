"""How a program that is no Python ends."""

from __future__ import annotations

import os
import subprocess
from typing import NamedTuple

from simkit.errors import InputError


class Result(NamedTuple):
    returncode: int = 0
    stdout: bytes = b""
    stderr: bytes = b""

    @classmethod
    def failure(cls, returncode: int, complaint: str) -> Result:
        return cls(returncode, b"", os.fsencode(f"{complaint}\n"))

    @classmethod
    def of(cls, answer: object, what: str) -> Result:
        """From what a scenario gave, which `what` names."""
        status, outputs = 0, [answer, None]
        if isinstance(answer, subprocess.CompletedProcess):
            status, outputs = answer.returncode, [answer.stdout, answer.stderr]
        if not isinstance(status, int) or not -64 <= status <= 255:
            raise InputError(f"{what} has the return code {status!r}, which no process can have")
        encoded = []
        for output in outputs:
            if not isinstance(output, str | bytes | None):
                raise InputError(
                    f"{what} must be text or a subprocess.CompletedProcess, not {output!r}"
                )
            encoded.append(os.fsencode(output or b""))
        return cls(status, *encoded)
