"""The kernel of one run, with its processes and threads.

The layers above (disk, event loops, modules and so on) keep their state here through `Attached`,
so a new subsystem changes nothing in this file.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import signal
import sys
from collections.abc import Callable
from random import Random
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from simkit.errors import InputError, KitError
from simkit.kernel import sources
from simkit.kernel.choices import Choices
from simkit.kernel.history import Event, Violation, broken, is_failed_check
from simkit.kernel.loose_ends import LooseEnds
from simkit.kernel.scheduler import Killed, Schedulable, Scheduler, ThreadGroup
from simkit.sandbox.policy import Attempt

# Above any real process id, so that a stray signal to one finds nobody.
FIRST_PID = 5_000_000
# Code that catches BaseException in a loop would never finish unwinding.
_MAX_UNWINDS = 2_000
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")

Owner = TypeVar("Owner", "Kernel", "SimProcess")
T = TypeVar("T")


class Attached(Generic[Owner, T]):
    """Turns `make(owner)` into a function that gives each kernel or process its own one value."""

    def __init__(self, make: Callable[[Owner], T]) -> None:
        self._make: Callable[[Owner], T] = make

    def __call__(self, owner: Owner) -> T:
        if self not in owner.attached:
            self.set(owner, self._make(owner))
        value: T = owner.attached[self]
        return value

    def set(self, owner: Owner, value: T) -> None:
        owner.attached[self] = value


class ImportWatcher(Protocol):
    """Hears what an import does, to learn whether a later process can do without it."""

    def on_seam(self, name: str, seam: Callable[..., Any], args: Any, kwargs: Any) -> None: ...

    def on_disk(self, operation: str, path: str) -> None: ...

    def spoil(self, why: str) -> None: ...


class SimThread(Schedulable):
    process: SimProcess
    # While it runs a module of its own, a lock or a read is no point for a switch or a fault.
    # The run is then the same whether the module's code runs or its result is used again.
    is_importing = False
    events_before_import = 0
    watcher: ImportWatcher | None = None

    def __init__(self, process: SimProcess, *, daemon: bool = False) -> None:
        super().__init__()
        number = len(process.sim_threads)
        self.process = process
        self.kernel = process.kernel
        self.name = f"{process.name} (thread {number})" if number else process.name
        self.daemon = daemon
        self.ident = 0
        self.thread: Any = None  # Its `threading.Thread`, until it ends.
        self.joiners: list[SimThread] = []
        self.unwinds = 0
        self.has_returned = False  # A main thread lives on, to wait for the others.
        process.sim_threads.append(self)

    def unwind(self) -> NoReturn:
        self.unwinds += 1
        if self.unwinds > _MAX_UNWINDS and self is not self.kernel.main:
            self.kernel.abandon(self)
            self.baton.acquire()
        raise Killed


class Parent(Protocol):
    """Whoever spawned a process: it hears of the end, and may start it again."""

    def kill(self) -> None: ...

    def _on_kill(self, returncode: int) -> None: ...


class SimProcess(ThreadGroup):
    """One life of a process, from a start or restart to its death."""

    def __init__(self, kernel: Kernel, name: str, environ: dict[bytes, bytes], cwd: str) -> None:
        self.kernel = kernel
        self.name = name
        self.environ = environ
        self.cwd = cwd
        self.argv = [name]
        self.pid = self.group = self.session = FIRST_PID + len(kernel.sim_processes)
        self.parent: SimProcess | None = None
        self.is_awaited = False  # Its parent has yet to wait for it, so its id stays in use.
        self.is_told_to_stop = False
        self.is_forked = False
        self.place = ""  # The user's line that started a child, which may run none of its own.
        self.dead = kernel.ending
        self.handle: Parent | None = None  # The scenario's own process has none.
        self.faultable = False
        self.clock_offset_s = 0.0
        self.sim_threads: list[SimThread] = []
        self.packages: set[str] = set()  # The installed ones that are under test in it.
        self.on_enter: list[Callable[[], object]] = []
        self.on_leave: list[Callable[[], object]] = []
        self.on_death: list[Callable[[], object]] = []
        self.held_locks: dict[object, Callable[[], object]] = {}  # Each with its unlock.
        self.loose_ends = LooseEnds()
        self.attached: dict[object, Any] = {}
        kernel.sim_processes.append(self)

    def enter(self) -> None:
        os.environ._data = os.environb._data = self.environ  # type: ignore[attr-defined]
        try:  # noqa: SIM105 - this runs at every switch, and suppress() would double its cost.
            os.chdir(self.cwd)
        except FileNotFoundError:
            pass
        sys.argv = self.argv
        sources.focus.packages = self.packages
        for action in self.on_enter:
            action()

    def leave(self) -> None:
        for action in self.on_leave:
            action()
        self.argv = sys.argv
        with contextlib.suppress(FileNotFoundError):
            self.cwd = os.getcwd()

    def pause(self, seconds: float) -> None:
        self.kernel.pause(self, seconds)

    @property
    def exists(self) -> bool:
        return not self.dead or (self.is_awaited and not (self.parent and self.parent.dead))

    def kill(self, number: int = signal.SIGKILL) -> None:
        if self.handle is not None and not self.dead:
            self.handle._on_kill(-number)

    def die(self) -> None:
        """Free what the operating system would. The threads stay parked until the run ends."""
        self.dead = True
        self.kernel.withdraw(self)
        for release in self.kernel.on_process_death:
            release(self)
        for unlock in list(self.held_locks.values()):
            unlock()
        while self.on_death:
            self.on_death.pop(0)()


class Kernel(Scheduler[SimThread]):
    """Adds to the scheduler the history of a run, its processes and its verdict."""

    network: Any  # The vendors and stubs, by URL.
    outside: Any = None  # The hosts that sockets can reach, besides the run's own.
    programs: Any = None  # Those that a process can start.
    trace: Any = None  # What each of its threads gives to `sys.settrace`.
    # Set once a fake has lacked something. The run goes on, and this takes its verdict's place.
    gap_error: InputError | None = None

    def __init__(self, root: str, choices: Choices, entropy: int) -> None:
        super().__init__(choices)
        self.root = root  # The real folder that is the run's disk.
        self.history: list[Event] = []
        # By kind of event; those under "" hear every kind.
        self.listeners: dict[str, list[Callable[[Event], None]]] = {"": []}
        self.final_checks: list[Callable[[], object]] = []
        self.before_end: list[Callable[[], object]] = []  # Each may change the verdict.
        self.sim_processes: list[SimProcess] = []
        self.on_process_death: list[Callable[[SimProcess], object]] = []
        self.on_disk_point: Callable[[SimThread, str, str], None] | None = None
        self.on_failure: Callable[[Violation], object] | None = None
        # The user's file and line. Only the run that explains a finding pays for the look-up.
        self.where: Callable[[], str] = lambda: ""
        self.who_waits: Callable[[Kernel], list[str]] = lambda kernel: []
        self.violation: Violation | None = None
        self.crash: BaseException | None = None
        self.secrets: list[str] = []
        self.offers_sigterm = False  # As a fault, even to a process that has no handler for it.
        self.long_refusals = 0  # Calls that a long fault has turned down. Each excuses a crash.
        self.serial = 0
        self.temporary_files = 0
        self.attached: dict[object, Any] = {}
        self._entropy_seed = entropy

    @functools.cached_property
    def entropy(self) -> Random:
        return Random(self._entropy_seed)

    def record(self, actor: str, kind: str, text: str, data: Any = None, where: str = "") -> None:
        if self.ending:
            return
        event = Event(self.clock.now, actor, kind, text, data, where)
        self.history.append(event)
        self.stalled_steps = 0
        self.tick()
        self.observing += 1
        try:
            for listener in self.listeners.get(kind, ()):
                listener(event)
            for listener in self.listeners[""]:
                listener(event)
        except Exception as error:
            self._observer_failed(error)
        finally:
            self.observing -= 1

    def has_met_fault(self) -> bool:
        return any(event.kind == "fault" for event in self.history)

    def portable(self, text: str) -> str:
        """The text without secrets, and without what differs between two runs of one seed."""
        root = self.root
        for secret in self.secrets:
            text = text.replace(secret, "<secret>")
        return _ADDRESS.sub("", text.replace(root + "/", "").replace(root, "."))

    def describe(self, error: BaseException) -> str:
        text = self.portable(str(error)).strip()
        return f"{type(error).__name__}: {text}" if text else type(error).__name__

    def headline(self, error: BaseException) -> str:
        return self.describe(error).partition("\n")[0]

    def fail(self, violation: Violation) -> None:
        if not self.ending:
            self.violation = violation
            if self.on_failure is not None and self.gap_error is None:
                self.on_failure(violation)
            self.end()

    def fail_with(self, error: BaseException, who: str) -> None:
        """End the run because nothing caught `error`."""
        if isinstance(error, Violation):
            self.fail(error)
        elif isinstance(error, InputError | KitError | KeyboardInterrupt):
            self.abort(error)
        elif not isinstance(error, Killed):
            text = f"{who} raised {self.describe(error)}{sources.raised_at(error)}"
            rule = "assertion" if is_failed_check(error) else "unhandled-exception"
            violation = broken(rule, text)
            violation.__cause__ = error
            self.fail(violation)

    def escape(self, thread: SimThread, kind: str, what: str) -> NoReturn:
        place = sources.called_at() or thread.process.place
        self.fail(broken("escape", Attempt(kind, what, place).message(thread.name)))
        thread.unwind()

    def abort(self, error: BaseException) -> None:
        """End the run with no verdict. `error` is raised to whoever started it."""
        if not self.ending:
            self.crash = error
            self.end()

    def end(self) -> None:
        while self.before_end:
            self.before_end.pop()()
        # Whatever else has gone wrong may only be the effect of a refusal.
        if not self.ending and self._sandbox and (attempt := self._sandbox.take_attempt()):
            self.violation, self.crash = broken("escape", attempt.message(self.current.name)), None
        self.ending = True
        for process in self.sim_processes:
            process.dead = True

    def _observer_failed(self, error: Exception) -> None:
        if isinstance(error, Violation | InputError) or sources.raised_at(error):
            self.fail_with(error, "an invariant or SimPy process")
        else:
            failure = KitError(self.describe(error))
            failure.__cause__ = error
            self.abort(failure)

    def _stuck(self, invariant: str, why: str) -> None:
        self.fail(broken(invariant, "\n".join([f"{why}:", *self.who_waits(self)])))
