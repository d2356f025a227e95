"""A confined thread's Python stack, written by faulthandler, which needs no GIL."""

import contextlib
import faulthandler
import os
import re
import signal
import sys
import tempfile
from collections import Counter
from typing import NamedTuple

from simkit.sandbox import linux, user_code

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_ESCAPED = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))")
_DEBUGGERS = re.compile(r".*/(bdb\.py|pdb\.py|_?pydevd[^/]*|debugpy)(/|$)")
_HERE = os.path.dirname(__file__) + os.sep
# What lies further out than these started the work, and is no part of it.
_ENTRIES = (_HERE + "child.py", _HERE + "importing.py")
_MAX_BYTES = 2**20


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Stack(tuple[Frame, ...]):
    """Innermost first."""

    @classmethod
    def parse(cls, dump: str) -> "Stack":
        frames = []
        for file, line, function in _FRAME.findall(dump):
            if file in _ENTRIES:
                break
            name = _ESCAPED.sub(lambda it: chr(int(it[it.lastindex or 0], 16)), file)
            frames.append(Frame(name, int(line), function))
        return cls(frames)

    def where(self, folder: str) -> str:
        """The user's line in brackets or, if there is none, a library's."""
        for is_wanted in (user_code.is_under_test, user_code.is_installed):
            for frame in self:
                if is_wanted(frame.file) and not frame.file.startswith("<"):
                    return f" ({user_code.place(frame.file, frame.line, folder)})"
        return ""

    @property
    def is_in_debugger(self) -> bool:
        return any(_DEBUGGERS.match(frame.file) for frame in self)

    @property
    def is_importing(self) -> bool:
        """That includes simkit's own work for an import, in which no module's code may run."""
        calls = Counter(frame.function for frame in self)
        # A script that is run as `__main__` has a module's frame too, for as long as it runs.
        return "_find_and_load" in calls or calls["<module>"] > ("_run_code" in calls)


class StackFile:
    """Where a thread of a forked process writes its stack when it gets the signal."""

    def __init__(self, number: signal.Signals) -> None:
        self._number = number
        self._file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115

    def fileno(self) -> int:
        return self._file.fileno()

    def listen(self) -> None:
        # Only Linux can send a signal to one thread of another process.
        faulthandler.register(self._number, self._file, all_threads=sys.platform != "linux")

    def request(self, process: int, thread: int) -> None:
        self.clear()
        with contextlib.suppress(ProcessLookupError):
            if sys.platform == "linux" and linux.IS_SUPPORTED:
                linux.syscall("tgkill", process, thread, self._number)
            else:
                os.kill(process, self._number)

    def read(self) -> Stack:
        return Stack.parse(os.pread(self.fileno(), _MAX_BYTES, 0).decode(errors="replace"))

    def clear(self) -> None:
        os.ftruncate(self.fileno(), 0)

    def close(self) -> None:
        self._file.close()
