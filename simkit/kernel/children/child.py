"""A process that another one started, and whose end only that parent hears of."""

from __future__ import annotations

import contextlib
import os
import signal
import stat
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from simkit.errors import InputError
from simkit.kernel import exits, sources
from simkit.kernel.children import stdio
from simkit.kernel.context import living, running
from simkit.kernel.modules import PrivateModules
from simkit.kernel.net.descriptors import table_of
from simkit.kernel.objects import Attached, SimProcess, SimThread
from simkit.kernel.process import Process, exit_status, handles_of
from simkit.kernel.scheduler import Killed
from simkit.kernel.signals import handles, signals_of
from simkit.kernel.tracer import tracer_of

# A start takes time, or a loop that runs a command until something happens would never end.
_START_S = 0.005
Environ = dict[bytes, bytes]


@dataclass(frozen=True)
class Program:
    """`main` ends as a script does: it returns, exits or raises."""

    name: str
    main: Callable[[], object]
    modules: Callable[[], PrivateModules] = PrivateModules
    is_under_test: bool = False  # The user's Python code, whose errors are its own business.
    is_faultable: bool = False
    is_buffered: bool = False


class Programs(Protocol):
    """Those that a run has. A higher layer keeps them."""

    def prepare(self, thread: SimThread, argv: list[str], cwd: str, environ: Environ) -> Program:
        """Raises FileNotFoundError for one that is not installed."""

    def path_of(self, name: str) -> str | None:
        """Of an installed program that is no real file."""

    def is_missing(self, name: str) -> bool: ...


class Family:
    def __init__(self, process: SimProcess) -> None:
        self.children: dict[int, Child] = {}  # By id, until they have been waited for.
        self.waiters: list[SimThread] = []


family_of = Attached(Family)


def meets_faults(process: SimProcess) -> bool:
    """Whether what it starts does. A shell meets none itself, and passes this on."""
    while isinstance(process.handle, Child) and process.parent is not None:
        process = process.parent
    return process.handle is None or process.faultable


class Child(Process):
    """The run does not wait for one, and its errors are its exit status."""

    def __init__(
        self,
        program: Program,
        fds: Sequence[int] = (0, 1, 2),
        environ: Environ | None = None,
        cwd: str | None = None,
    ) -> None:
        parent = self._parent = running().process
        self.program = program
        self.on_exit: list[Callable[[], object]] = []
        self._given_environ = environ
        super().__init__(
            program.main,
            (),
            name=f"{parent.name.partition('/')[0]}/{program.name}",
            env={},
            cwd=cwd or os.getcwd(),
            daemon=True,
            restart=False,
            modules=program.modules,
            faultable=program.is_faultable and meets_faults(parent),
        )
        handles_of(parent.kernel).remove(self)
        process = self.process = self._now
        self.pid = process.pid
        process.parent, process.is_awaited = parent, True
        process.group, process.session = parent.group, parent.session
        process.place = sources.called_at() or parent.place
        family_of(parent).children[self.pid] = self
        stdio.connect(process, parent, fds)
        ignored = signals_of(parent).handlers.items()
        signals_of(process).handlers.update(it for it in ignored if it[1] is signal.SIG_IGN)

    def _start(self, delay_s: float) -> None:
        if self._given_environ is not None:
            self._environ = self._given_environ
        super()._start(_START_S + delay_s)

    def _run(self) -> None:
        process = self.process
        stdio.open_streams(process, is_buffered=self.program.is_buffered)
        status = self._status_of_main()
        living()
        exits.shut_down(process.sim_threads[0])
        for stream in (sys.stdout, sys.__stdout__):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()  # type: ignore[union-attr]
        self._report_unseen_tasks()
        if not (status or self.program.is_under_test):
            self._drain_input()
        self.returncode = status
        self._finish(None, None)

    def _status_of_main(self) -> int:
        kernel = self._kernel
        try:
            self._call_main(self.process)
        except Killed:
            raise
        except SystemExit as exit_:
            if not isinstance(exit_.code, int | None):
                self._complain(f"{exit_.code}\n")
            return exit_status(exit_.code)
        except KeyboardInterrupt:
            return -signal.SIGINT
        except BaseException as error:
            if isinstance(error, InputError) or not self.program.is_under_test:
                kernel.fail_with(error, self.name)
            living()
            kernel.record(self.name, "process", f"exits with {kernel.headline(error)}")
            if tracer := tracer_of(kernel):
                tracer.surfaced(error)
            self._complain(_traceback(error))
            return 1
        return 0

    def _complain(self, text: str) -> None:
        if 2 in stdio.descriptors_of(self.process):
            with contextlib.suppress(OSError, ValueError):
                sys.stderr.write(text)

    def _drain_input(self) -> None:
        """An answer seldom reads its input, as the program would, and the writer must not fail."""
        table = table_of(self._kernel)
        end: Any = table.open.get(stdio.descriptors_of(self.process).get(0, -1))
        if end is not None and end.file_type == stat.S_IFIFO and end.holders == 1:
            end.holders += 1
            end.on_data = lambda data: None
            end.unread.clear()
            end.peer.changed()

    def _finish(self, result: Any, error: BaseException | None) -> None:
        super()._finish(result, error)
        for action in self.on_exit:
            action()
        self._kernel.wake_all(family_of(self._parent).waiters)
        if handles(self._parent, signal.SIGCHLD):
            signals_of(self._parent).receive(signal.SIGCHLD)

    def reap(self) -> int:
        assert self.returncode is not None
        self.process.is_awaited = False
        family_of(self._parent).children.pop(self.pid, None)
        return self.returncode

    def wait(self, timeout_s: float | None = None) -> int | None:
        """Its exit status, as `Popen.returncode`, or None if the time runs out."""
        thread = running()
        waiters, what = family_of(self._parent).waiters, f"{self.program.name} to exit"
        if timeout_s is not None and timeout_s <= 0:
            thread.kernel.preempt(thread)
        else:
            thread.kernel.wait(thread, lambda: self.process.dead, waiters, what, timeout_s)
        if not thread.kernel.observing:
            thread.kernel.take_interrupts(thread)
        return self.reap() if self.process.dead else None


def _traceback(error: BaseException) -> str:
    """Without the frames that started the process."""
    frames = error.__traceback__
    while frames and str(frames.tb_frame.f_globals.get("__name__")).startswith(
        ("simkit.", "runpy")
    ):
        frames = frames.tb_next
    thread = running()
    # Python reads source files the first time only, so that must be no step of the run.
    with thread.kernel.observed():
        return "".join(traceback.format_exception(type(error), error, frames))
