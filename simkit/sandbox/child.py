"""A forked, confined process that answers requests, with its parent as supervisor and watchdog.

A fork has none of its parent's threads, can give up its descriptors, and can be killed.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import io
import math
import os
import pickle
import resource
import select
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import Any, Self, TypeVar

from simkit.errors import InputError, KitError
from simkit.sandbox import (
    descriptors,
    forking,
    libraries,
    mappings,
    measuring,
    policy,
    restarted_threads,
    scratch,
    status,
    threads,
    watchdog,
)
from simkit.sandbox.confine import accept, confine
from simkit.sandbox.policy import Attempt, Policy
from simkit.sandbox.status import RUNS, Status
from simkit.sandbox.supervisor import Supervisor
from simkit.sandbox.watchdog import LOOK_EVERY_S, RealClock, Watchdog

T = TypeVar("T")
Report = Callable[[Any], None]
_OUTPUT_CHUNK = 2**16
_REAL_FILES = (io.BufferedWriter, io.BufferedRandom, io.FileIO)


@dataclass
class Stopped(Exception):
    """The child has gone, and gave no answer."""

    why: str  # "crash", "hang", "deadline", or "killed" if that came from outside.
    what: str  # What the code did, with its line. Empty at a deadline, unless it had stalled.
    attempt: Attempt | None
    position: tuple[int, int] | None  # The run of this request, and the ticks that it had made.

    def message(self, who: str) -> str:
        return self.attempt.message(who) if self.attempt else f"{who} {self.what}"


class Child:
    """`serve(request, report)` runs in the child. What it returns, raises or reports is pickled."""

    def __init__(
        self,
        serve: Callable[[Any, Report], Any],
        writable: Iterable[str | os.PathLike[str]] = (),
        *,
        who: str = "code outside a run",
        reachable: Iterable[tuple[str, int]] = (),
    ) -> None:
        self._who = who
        self._serve = serve
        self._limit_s = watchdog.limit_s()
        self._supervisor: Supervisor | None = None
        self._exit_code: int | None = None
        self._ready = select.poll()
        with contextlib.ExitStack() as stack:
            stack.callback(scratch.remove, folder := scratch.make())
            os.mkdir(own := os.path.join(folder, "child"))
            folders = (own, *map(os.path.realpath, writable))
            self._status = Status(Policy(folders, frozenset(reachable)))
            stack.callback(self._status.close)
            self._start(stack)
            self._resources = stack.pop_all()

    @property
    def pid(self) -> int:
        return self._status.process

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def call(self, request: Any, hear: Report | None = None, deadline_s: float = math.inf) -> Any:
        """After `Stopped`, or an interrupt, the child is of no further use."""
        self._status.slots[RUNS] = 0
        with contextlib.suppress(OSError):
            self._pipe.send(request)
        return self._await_answer(hear, deadline_s)

    def _start(self, stack: contextlib.ExitStack) -> None:
        ours, theirs = socket.socketpair()
        listening, confined = socket.socketpair()
        self._pipe = stack.enter_context(Connection(ours.detach()))
        stack.enter_context(listening)
        own = (theirs, confined, self._status.callers_stack, self._status.current_stack)
        own_descriptors = [it.fileno() for it in (*own, self._pipe, listening)]
        inboxes = threads.find()
        writers = descriptors.python_writers(descriptors.find(self._status.policy, own_descriptors))

        def main() -> None:
            self._pipe.close()
            listening.close()
            child_side = _ChildSide(Connection(theirs.detach()), self._status, self._who)
            child_side.serve(self._serve, confined, own_descriptors, writers, inboxes)

        with theirs, confined:
            self._status.process = forking.fork(main)
            stack.callback(self._end)
        self._ready.register(self._pipe.fileno(), select.POLLIN)
        inherited = self._await_answer(None, math.inf)
        if listener := accept(listening):
            stack.callback(listener.close)
            self._supervisor = Supervisor(
                listener, self._status.policy, self.pid, inherited, self._status
            )
            self._ready.register(listener, select.POLLIN)
        self._await_answer(None, math.inf)

    def _end(self) -> int:
        if self._exit_code is None:
            os.kill(self.pid, signal.SIGKILL)
            self._exit_code = forking.wait(self.pid)
        return self._exit_code

    def _await_answer(self, hear: Report | None, deadline_s: float) -> Any:
        timer, folder = Watchdog(self._status, self._limit_s), os.getcwd()
        while True:
            for descriptor, events in self._ready.poll(LOOK_EVERY_S * 1000):
                if descriptor == self._pipe.fileno():
                    kind, content = self._receive()
                    if kind == "answer":
                        return content
                    if hear is not None and kind == "report":
                        hear(content)
                elif self._supervisor is not None and events & select.POLLIN:
                    self._supervisor.answer()
            if (did := timer.poll()) and self._limit_s < math.inf:
                stop = self._stopped("hang", did + timer.last_stack.where(folder))
                raise replace(stop, position=timer.position)
            if RealClock.now_s() >= deadline_s:
                is_stuck = timer.stalled_s >= 5 * LOOK_EVERY_S and not (
                    self._status.is_copying_state or timer.stack().is_importing
                )
                where = self._status.current_stack.read().where(folder)
                raise self._stopped("deadline", f"had stalled{where}" if is_stuck else "")

    def _receive(self) -> tuple[str, Any]:
        try:
            kind, content, output, measured = self._pipe.recv()
        except (EOFError, OSError):
            code = self._end()
            where = self._status.current_stack.read().where(os.getcwd())
            why = "killed" if code == -signal.SIGKILL else "crash"
            raise self._stopped(why, forking.ending(code) + where) from None
        for name, text in output:
            getattr(sys, name).write(text)
        measuring.merge(measured)
        if kind == "raise":
            raise content
        return kind, content

    def _stopped(self, why: str, what: str) -> Stopped:
        self._end()
        return Stopped(why, what, self._status.take_attempt(), self._status.position)


def run(work: Callable[[], T], who: str, writable: Iterable[str] = ()) -> T:
    """What `work` returns in a child of its own. An attempt, a hang or a crash is bad input."""
    try:
        with Child(lambda request, report: work(), writable, who=who) as child:
            answer: T = child.call(None)
            return answer
    except Stopped as stop:
        raise InputError(stop.message(who)) from None


class _Forwarded(io.TextIOBase):
    """Stands in for a stream that only the parent can write to, such as a notebook's."""

    encoding = "utf-8"

    def __init__(self, name: str, child_side: _ChildSide) -> None:
        self._name, self._child_side = name, child_side

    def write(self, text: str) -> int:
        self._child_side.write(self._name, text)
        return len(text)


class _ChildSide:
    """Cuts the fork off from its parent's things, confines it, and answers requests."""

    def __init__(self, pipe: Connection, shared: Status, who: str) -> None:
        self._pipe = pipe
        self._who = who
        self._status = shared
        self._output: list[tuple[str, str]] = []
        self._output_size = 0

    def serve(
        self,
        serve: Callable[[Any, Report], Any],
        supervisor: socket.socket,
        own_descriptors: list[int],
        writers: list[Any],
        inboxes: list[threads.Inbox],
    ) -> None:
        # The parent's garbage is not the run's, and its finalizers could act on real things.
        gc.freeze()
        restarted_threads.park()
        shared = status.current = self._status
        inherited = descriptors.replace(descriptors.find(shared.policy, own_descriptors), writers)
        self._send("answer", inherited)
        self._prepare(inboxes)
        if not self._answer(lambda: self._confine(supervisor, inherited)):
            return
        with contextlib.suppress(EOFError):
            while True:
                request = self._pipe.recv()
                self._answer(lambda: serve(request, self._report))  # noqa: B023

    def write(self, stream: str, text: str) -> None:
        self._output.append((stream, text))
        self._output_size += len(text)
        if self._output_size > _OUTPUT_CHUNK:
            self._send("output", None)

    def _prepare(self, inboxes: list[threads.Inbox]) -> None:
        shared = self._status
        shared.adopt()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        faulthandler.disable()
        faulthandler.enable(shared.current_stack.fileno(), all_threads=False)
        mappings.detach(shared)
        watched = threads.Inboxes(inboxes, shared)
        shared.late_checks.append(watched.check)
        shared.after_run += watched.recount, mappings.protect_again
        scratch.parent = tempfile.tempdir = os.environ["TMPDIR"] = shared.policy.writable[0]
        libraries.tolerate(shared, undo=contextlib.ExitStack())
        for name in ("stdout", "stderr"):
            if not isinstance(getattr(getattr(sys, name), "buffer", None), _REAL_FILES):
                setattr(sys, name, _Forwarded(name, self))

    def _confine(self, supervisor: socket.socket, inherited: Iterable[int]) -> None:
        if policy.is_switched_off():
            supervisor.close()
        else:
            confine(self._status.policy, supervisor, list(inherited))
            self._status.is_confined = True

    def _report(self, content: Any) -> None:
        self._send("report", content)

    def _answer(self, work: Callable[[], Any]) -> bool:
        try:
            try:
                answer = work()
            finally:
                if attempt := self._status.take_attempt():
                    raise InputError(attempt.message(self._who))
            self._send("answer", answer)
        except BaseException as error:
            self._send("raise", _portable(error))
            return False
        return True

    def _send(self, kind: str, content: Any) -> None:
        forking.flush_output()
        output, self._output, self._output_size = self._output, [], 0
        measured = measuring.collect() if kind in ("answer", "raise") else {}
        self._pipe.send((kind, content, output, measured))


def _portable(error: BaseException) -> BaseException:
    """The error with its traceback as a note, or its text if it cannot be pickled."""
    text = "".join(traceback.format_exception(error))
    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        return KitError(text)
    if not isinstance(copy, InputError):
        copy.add_note(text)
    return copy
