"""The scheduler. Exactly one thread runs at a time, and time moves only when none can.

There is no scheduler thread. A thread that stops runs the scheduler itself, and hands the baton
over only if another thread is picked, so a run with one thread never switches threads.
"""

from __future__ import annotations

import _thread
import contextlib
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import Context
from itertools import islice
from typing import Any, Generic, NoReturn, TypeVar

from simkit.errors import InputError
from simkit.kernel.choices import Choices
from simkit.kernel.clock import Clock
from simkit.sandbox import status
from simkit.sandbox.status import ALERT_AT, THREAD, TICKS

MAX_STEPS = 2_000_000
MAX_VIRTUAL_S = 366 * 86_400.0
# Steps with no new task, event or tick of the clock. Past the first figure the code is taken to
# be polling: nobody is starved and time creeps on, as it would on a real machine.
_SPIN_STEPS = 5_000
_LIVELOCK_STEPS = 100_000
_STEPS_PER_CREEP = 500
# How far a task can overtake others in one loop. It keeps a step cheap with 10,000 tasks ready.
_REORDER_WINDOW = 32

# A callback that may run: its task's number, or None for a plain one; whether nothing may overtake
# it; what to call, with what, and in which context; and the task or handle.
Ready = tuple[int | None, bool, Callable[..., object], Any, Context, Any]


class Killed(BaseException):
    """Unwinds code whose process is dead. `except Exception` does not catch it."""


class ThreadGroup:
    """A process as the scheduler sees it: threads that pause, die and switch context together."""

    dead = False
    paused = 0

    def enter(self) -> None:
        """Called before one of its threads runs after another group's."""

    def leave(self) -> None:
        """Called before another group's thread runs."""


class Schedulable:
    """A real thread that runs only while it holds its baton."""

    process: ThreadGroup

    def __init__(self) -> None:
        self.native_id = 0
        self.baton = _thread.allocate_lock()
        self.baton.acquire()
        self.queued = self.finished = self.abandoned = False
        self.waiting_for = ""
        # Its event loop's ready queue, while it is between two callbacks.
        self.idle_in: deque[Ready] | None = None
        self.picked = 0
        # What the scheduler gives a priority to: the running task, or else the thread.
        self.unit: object = self
        # A signal's handler, to be called on this thread when it next waits.
        self.interrupt: Callable[[], object] | None = None

    def unwind(self) -> NoReturn:
        raise Killed


Thread = TypeVar("Thread", bound=Schedulable)


def _may_run_next(ready: deque[Ready]) -> list[object]:
    units: list[object] = []
    for entry in ready if len(ready) <= _REORDER_WINDOW else islice(ready, _REORDER_WINDOW):
        units.append(entry[0])
        if entry[1]:
            break
    return units


class Scheduler(Generic[Thread]):
    main: Thread
    current: Thread

    def __init__(self, choices: Choices) -> None:
        self.clock = Clock()
        self.choices = choices
        self.ending = False
        # Called, and not to return, at the tick after which an earlier try crashed or hung.
        self.on_halt: Callable[[Thread], object] | None = None
        self.steps = 0
        self.stalled_steps = 0
        self.touched = False
        self.interrupted: list[Thread] = []
        # Above zero while timers and invariants run. They see the world and are not part of it.
        self.observing = 0
        self._sandbox = status.current
        self._slots = status.UNWATCHED if self._sandbox is None else self._sandbox.slots
        self._runnable: list[Thread] = []
        self._held_back: dict[ThreadGroup, list[Thread]] = {}

    def end(self) -> None:
        """End the run, and mark every process dead."""
        raise NotImplementedError

    def _observer_failed(self, error: Exception) -> None:
        raise NotImplementedError

    def _stuck(self, invariant: str, why: str) -> None:
        raise NotImplementedError

    @contextlib.contextmanager
    def observed(self) -> Iterator[None]:
        """What runs in here lets no other thread run, and meets no fault."""
        self.observing += 1
        try:
            yield
        finally:
            self.observing -= 1

    def wake(self, thread: Thread) -> None:
        if thread.queued or thread.process.dead or thread.finished:
            return
        thread.queued = True
        process = thread.process
        (self._held_back[process] if process.paused else self._runnable).append(thread)

    def wake_all(self, waiters: list[Thread]) -> None:
        for thread in waiters:
            self.wake(thread)

    def pause(self, process: ThreadGroup, seconds: float) -> None:
        """As SIGSTOP, then SIGCONT."""
        self.stop(process)
        self.clock.after(seconds, lambda: self.resume(process))

    def stop(self, process: ThreadGroup) -> None:
        process.paused += 1
        self._held_back.setdefault(process, []).extend(self.withdraw(process))

    def resume(self, process: ThreadGroup) -> None:
        process.paused -= 1
        waiting, self._held_back[process] = self._held_back[process], []
        for thread in waiting:
            thread.queued = False
            self.wake(thread)

    def withdraw(self, process: ThreadGroup) -> list[Thread]:
        """Take a process's threads out of the running, and return those that could have run."""
        if not self._runnable:
            return []
        taken = [thread for thread in self._runnable if thread.process is process]
        self._runnable[:] = [thread for thread in self._runnable if thread.process is not process]
        return taken

    def preempt(self, thread: Thread) -> None:
        """Let any other thread run here."""
        if not self.observing:
            self._requeue(thread)
            self.suspend(thread)
            # One that polls never waits.
            if self.stalled_steps > _SPIN_STEPS:
                self.take_interrupts(thread)

    def has_rival(self, thread: Thread) -> bool:
        return any(other.process is thread.process for other in self._runnable)

    def give_way(self, thread: Thread) -> None:
        """Put `thread`, which is between two statements, behind all others that can run."""
        self.choices.demote(thread.unit)
        self.interrupted.append(thread)
        self.wake(thread)
        try:
            self.suspend(thread)
        finally:
            self.interrupted.remove(thread)

    def interrupt(self, thread: Thread, action: Callable[[], object]) -> None:
        """Have `thread` call `action` in the wait that it is in, or else in its next one."""
        thread.interrupt = action
        if thread.waiting_for or thread.idle_in is not None:
            thread.idle_in = None
            self.wake(thread)

    def take_interrupts(self, thread: Thread) -> None:
        while (action := thread.interrupt) is not None:
            thread.interrupt = None
            action()

    def wait(
        self,
        thread: Thread,
        ready: Callable[[], bool],
        waiters: list[Thread],
        what: str,
        timeout_s: float | None = None,
    ) -> bool:
        """Block until `ready()`, checking it whenever `waiters` are woken. False on a timeout."""
        if ready():
            return True
        if self.observing:
            raise InputError(f"an invariant or SimPy process tried to wait for {what}")
        expired: list[bool] = []
        is_interrupted = False

        def expire() -> None:
            expired.append(True)
            if not is_interrupted:
                self.wake(thread)

        timer = self.clock.after(math.inf if timeout_s is None else timeout_s, expire)
        waiters.append(thread)
        thread.waiting_for = what
        try:
            while not expired:
                if thread.interrupt is None:
                    self.suspend(thread)
                    if ready():
                        return True
                    if thread.interrupt is None:
                        continue
                # A handler may wait for something else, and this wait must not wake it.
                waiters.remove(thread)
                is_interrupted, thread.waiting_for = True, ""
                try:
                    self.take_interrupts(thread)
                finally:
                    waiters.append(thread)
                    is_interrupted, thread.waiting_for = False, what
                if ready():
                    return True
            return False
        finally:
            timer.cancel()
            waiters.remove(thread)
            thread.waiting_for = ""

    def sleep(self, thread: Thread, seconds: float, what: str = "") -> None:
        self.wait(thread, lambda: False, [], what or f"a sleep of {seconds:g} s", seconds)

    def step_alone(self, thread: Thread, ready: deque[Ready]) -> int:
        """The next callback for a loop that has no rival, or -1. It picks just as `_next` would."""
        process, slots = thread.process, self._slots
        ticks = slots[TICKS] + 1
        if (
            self._runnable
            or process.dead
            or process.paused
            or thread.interrupt
            or ticks >= slots[ALERT_AT]
            or self.stalled_steps >= _SPIN_STEPS
            or self.steps >= MAX_STEPS
        ):
            return -1
        if self.touched:
            self.touched = False
            self.choices.touched(thread.unit)
        slots[TICKS] = ticks
        self.steps += 1
        self.stalled_steps += 1
        if ready[0][1] or len(ready) == 1:
            return 0
        return self.choices.pick(_may_run_next(ready))

    def await_callback(self, thread: Thread, has_ready: bool) -> None:
        """Return when the thread's loop may run the callback at `thread.picked`."""
        ready = thread.idle_in
        while True:
            if thread.interrupt is not None:
                thread.idle_in = None
                self.take_interrupts(thread)
                thread.idle_in, has_ready = ready, bool(ready)
            if has_ready:
                self._requeue(thread)
            self.suspend(thread)
            if thread.interrupt is None:
                return

    def suspend(self, thread: Thread) -> None:
        """Run others until `thread` is picked."""
        successor = self._next()
        if successor is not thread:
            self._hand_to(successor)
            thread.baton.acquire()
        if thread.process.dead:
            thread.unwind()

    def retire(self, thread: Thread, joiners: list[Thread]) -> None:
        """The last call that a thread makes."""
        thread.finished = True
        if not thread.abandoned:
            self.wake_all(joiners)
            self._hand_to(self._next())

    def abandon(self, thread: Thread) -> None:
        """Leave behind a thread that will not stop, and end the run without it."""
        thread.abandoned = thread.finished = True
        self.end()
        self._hand_to(self.main)

    def adopt(self, thread: Thread) -> None:
        """Tell the watchdog that the calling thread is `thread`, whose turn it is."""
        self._slots[THREAD] = thread.native_id = _thread.get_native_id()

    def unwind_parked(self, thread: Thread) -> None:
        self.tick(thread)
        self._hand_to(thread)
        self.main.baton.acquire()

    def tick(self, successor: Thread | None = None) -> None:
        """Show the watchdog that the run is alive, and hear what the sandbox has to say."""
        slots = self._slots
        slots[TICKS] += 1
        if slots[TICKS] >= slots[ALERT_AT]:
            if self._sandbox is not None and self._sandbox.has_attempt:
                self.end()
            elif self.on_halt is not None:
                self.on_halt(successor or self.current)

    def _requeue(self, thread: Thread) -> None:
        if thread.process.paused or self.stalled_steps > _SPIN_STEPS:
            self.wake(thread)
        elif not thread.queued and not thread.process.dead:
            thread.queued = True
            self._runnable.insert(0, thread)

    def _hand_to(self, thread: Thread) -> None:
        if thread.process is not self.current.process:
            self.current.process.leave()
            thread.process.enter()
        self.current = thread
        self._slots[THREAD] = thread.native_id
        thread.baton.release()

    def _next(self) -> Thread:
        if self.touched:
            self.touched = False
            self.choices.touched(self.current.unit)
        while not self.ending:
            self.steps += 1
            self.stalled_steps += 1
            successor = None
            if self.steps > MAX_STEPS:
                self._stuck("livelock", f"the run took more than {MAX_STEPS:,} steps")
            elif not self._runnable:
                self._idle()
            elif self.stalled_steps <= _SPIN_STEPS:
                successor = self._pick()
            elif self.stalled_steps % _STEPS_PER_CREEP:
                successor = self._take(self._runnable[0], 0)
            else:
                self._creep()
            self.tick(successor)
            if successor is not None and not self.ending:
                return successor
        return self.main

    def _pick(self) -> Thread:
        options: list[tuple[Thread, int]] = []
        units: list[object] = []
        for thread in self._runnable:
            if thread.idle_in is None:
                options.append((thread, 0))
                units.append(thread.unit)
                continue
            for index, unit in enumerate(_may_run_next(thread.idle_in)):
                options.append((thread, index))
                units.append(unit)
        return self._take(*options[self.choices.pick(units) if len(options) > 1 else 0])

    def _take(self, thread: Thread, index: int) -> Thread:
        self._runnable.remove(thread)
        thread.queued = False
        thread.picked = index
        return thread

    def _idle(self) -> None:
        due_s = self.clock.next_due_s()
        if due_s == math.inf:
            self._stuck("deadlock", "nothing can run again")
        elif due_s > MAX_VIRTUAL_S:
            self._stuck("livelock", "the run is still going after a virtual year")
        else:
            if due_s > self.clock.now:
                self.stalled_steps = 0
            elif self.stalled_steps > _SPIN_STEPS:
                self._creep()
            self._fire_timers()

    def _creep(self) -> None:
        if self.stalled_steps > _LIVELOCK_STEPS:
            self._stuck("livelock", f"{_LIVELOCK_STEPS:,} steps in a row changed nothing")
            return
        doublings = (self.stalled_steps - _SPIN_STEPS) // _STEPS_PER_CREEP
        self.clock.after(min(0.001 * 2**doublings, 3600), lambda: None)
        self._fire_timers()

    def _fire_timers(self) -> None:
        self.observing += 1
        try:
            self.clock.advance()
        except Killed:
            pass
        except Exception as error:
            self._observer_failed(error)
        finally:
            self.observing -= 1
