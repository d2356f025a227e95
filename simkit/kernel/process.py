"""Spawned processes. A `Process` is the handle; each start or restart is a `SimProcess`."""

from __future__ import annotations

import asyncio
import inspect
import os
import signal
from collections.abc import Awaitable, Callable, Generator, Sequence
from contextvars import ContextVar
from typing import Any

from simkit.errors import InputError
from simkit.kernel import exits, pids, signals, sources, threads
from simkit.kernel.commands import CannotStart
from simkit.kernel.context import living, running
from simkit.kernel.history import is_failed_check
from simkit.kernel.loop import SimLoop, loops_of
from simkit.kernel.modules import PrivateModules, modules_of
from simkit.kernel.objects import Attached, Kernel, SimProcess
from simkit.kernel.scheduler import Killed
from simkit.kernel.tracer import tracer_of

_START_OFFSETS_S = (0, 0, 0.001, 0.05)
_RESTART_DELAY_S = 1.0
_MAX_CRASHES = 100
# A process has got past its crashes once it has lived this many times as long as before any.
_RECOVERY_FACTOR = 1.5

# The task to cancel when a fault says that the caller gave up.
cancel_scope: ContextVar[asyncio.Task[Any] | None] = ContextVar("cancel_scope", default=None)


class ProcessKilled(Exception):
    """Raised by awaiting a process that was killed or cancelled before it had a result."""


class _StoppedWithStatus(ProcessKilled, ChildProcessError):
    """It was told to stop, so a status such as 143 is no crash."""


def exit_status(code: object) -> int:
    """That of `sys.exit(code)`."""
    return code & 0xFF if isinstance(code, int) else int(code is not None)


def _run_to_completion(loop: SimLoop, work: Awaitable[Any], *, restarts: bool) -> Any:
    """As asyncio.run: the tasks that are left get cancelled, and may clean up."""

    async def main() -> Any:
        cancel_scope.set(asyncio.current_task())
        return await work

    whole = loop.create_task(main())
    if restarts:
        loop.process.loose_ends.restarted_task = whole
    handlers, interrupts = signals.signals_of(loop.process).handlers, []

    def interrupt(number: int, frame: object) -> None:
        interrupts.append(number)
        if len(interrupts) > 1 or not whole.cancel():
            raise KeyboardInterrupt

    if handlers[signal.SIGINT] is signal.default_int_handler:
        handlers[signal.SIGINT] = interrupt
    try:
        return loop.run_until_complete(whole)
    except asyncio.CancelledError:
        if interrupts:
            raise KeyboardInterrupt from None
        raise
    finally:
        living()
        if handlers[signal.SIGINT] is interrupt:
            handlers[signal.SIGINT] = signal.default_int_handler
        if left := [task for task in loop.tasks if not task.done()]:
            for task in left:
                task.cancel()
            loop.run_until_complete(asyncio.wait(left))


class Process:
    """A simulated process. Await it for its result; it raises what its main function raised."""

    def __init__(
        self,
        main: Callable[..., Any] | str,
        args: Sequence[Any],
        *,
        name: str,
        env: dict[str, str],
        cwd: str,
        daemon: bool,
        restart: bool,
        modules: Callable[[], PrivateModules],
        faultable: bool = True,
        arguments: Sequence[str] = (),
        where: str = "",
    ) -> None:
        parent = running().process
        self.name = name
        self.restarts = 0
        # As `Popen.returncode`: None while it runs, and below zero if a signal ended it.
        self.returncode: int | None = None
        self._kernel = parent.kernel
        self._main, self._args, self._arguments = main, args, arguments
        self._environ = parent.environ | {os.fsencode(k): os.fsencode(v) for k, v in env.items()}
        self._cwd, self._modules = cwd, modules
        self._daemon, self._restart, self._faultable = daemon, restart, faultable
        self._outcome: tuple[Any, BaseException | None] | None = None
        self._outcome_seen = False
        self._where = where  # The user's line that spawned it.
        self._has_started = False
        self._crashes = 0
        self._longest_crashed_s = 0.0
        self._longest_killed_s = -1.0
        self._error: BaseException | None = None
        self._waiters: list[asyncio.Future[None]] = []
        handles_of(self._kernel).append(self)
        self._start(_START_OFFSETS_S[self._kernel.choices.delay(len(_START_OFFSETS_S))])

    @property
    def alive(self) -> bool:
        return not self._now.dead

    def kill(self) -> None:
        """As SIGKILL: no `finally` block runs, buffers are lost, and file locks are released."""
        thread = running()
        if self.alive:
            self._kernel.record(self.name, "process", "is killed")
            self._now.kill()
        if thread.process.dead and not self._kernel.observing:
            self._kernel.suspend(thread)

    def terminate(self) -> None:
        """Send SIGTERM. Its handler runs; with none, it dies as from `kill`."""
        self.send_signal(signal.SIGTERM)

    def send_signal(self, number: int) -> None:
        thread = running()
        if not isinstance(number, int) or number not in signal.valid_signals():
            raise InputError(f"send_signal{sources.called_at()} takes a signal, not {number!r}")
        if self.alive:
            pids.send(thread, [self._now], number)

    def _stop_within(self, grace_s: float, number: signal.Signals = signal.SIGTERM) -> None:
        """As a supervisor does for a restart: SIGTERM, and SIGKILL if that is not enough."""
        process = self._now

        def kill() -> None:
            if not process.dead:
                text = f"is killed, {grace_s:g} s after {number.name}"
                self._kernel.record(self.name, "process", text)
                process.kill()

        self._is_due_restart = process.is_told_to_stop = True
        self._kernel.clock.after(grace_s, kill)
        signals.signals_of(process).receive(number)

    def __await__(self) -> Generator[Any, None, Any]:
        yield from self._ended().__await__()
        assert self._outcome is not None
        self._outcome_seen = True
        result, error = self._outcome
        if error is not None:
            raise error
        return result

    async def _ended(self) -> None:
        if self._outcome is None:
            self._waiters.append(asyncio.get_running_loop().create_future())
            await self._waiters[-1]

    def _start(self, delay_s: float) -> None:
        process = self._now = SimProcess(self._kernel, self.name, dict(self._environ), self._cwd)
        process.handle, process.faultable = self, self._faultable
        process.argv += self._arguments
        self._modules().attach(process)
        self._started_s: float | None = None
        self._is_due_restart = False  # Even if it ends well.
        self.returncode = None
        threads.start(process, self._run, delay_s=delay_s)

    def _on_kill(self, returncode: int) -> None:
        for loop in loops_of(self._now):
            loop.report_unseen_errors(only_checks=True)
        self._is_due_restart, self.returncode = True, returncode
        error: ProcessKilled | None = None
        if returncode > 0:
            error = _StoppedWithStatus(f"process {self.name} exited with {returncode}")
        elif returncode:
            how = "" if returncode == -signal.SIGKILL else f" by {signals.name(-returncode)}"
            error = ProcessKilled(f"process {self.name} was killed{how}")
        self._finish(None, error)

    def _run(self) -> None:
        process = running().process
        self._has_started, self._started_s = True, self._kernel.clock.now
        self._kernel.record(
            self.name, "start", "restarts" if self.restarts else "starts", process.faultable
        )
        result, status = None, 0
        error: BaseException | None = None
        try:
            result = self._call_main(process)
            modules_of(process).lend(result)
        except Killed:
            raise
        except InputError as problem:
            self._kernel.abort(problem)
        except asyncio.CancelledError:
            error = ProcessKilled(f"process {self.name} was cancelled")
        except SystemExit as exit_:
            if status := exit_status(exit_.code):
                kind = _StoppedWithStatus if process.is_told_to_stop else ChildProcessError
                why = f": {exit_}" if isinstance(exit_, CannotStart) else ""
                error = kind(f"process {self.name} exited with {exit_.code!r}{why}")
        except KeyboardInterrupt:
            error, status = ProcessKilled(f"process {self.name} was interrupted"), -signal.SIGINT
        except BaseException as failure:
            error = failure
        living()
        exits.shut_down(process.sim_threads[0])
        self._report_unseen_tasks()
        self.returncode = status or int(error is not None)
        if process.is_told_to_stop and (error is None or isinstance(error, ProcessKilled)):
            self._kernel.record(self.name, "process", f"exits with status {self.returncode}")
        elif error is not None:
            self._crashes += 1
            self._error = error
            self._longest_crashed_s = max(self._longest_crashed_s, self._age_s())
            self._kernel.record(self.name, "process", f"exits with {self._kernel.headline(error)}")
            if tracer := tracer_of(self._kernel):
                tracer.surfaced(error)
            if is_failed_check(error) and self._restart:
                self._kernel.fail_with(error, f"process {self.name}")
        self._finish(result, error)

    def _report_unseen_tasks(self) -> None:
        for loop in loops_of(self._now):
            for task in loop.tasks:
                # These two went on up through the loop, so they have been seen.
                if isinstance(task._exception, SystemExit | KeyboardInterrupt):
                    task._log_traceback = False
            loop.report_unseen_errors()

    def _call_main(self, process: SimProcess) -> Any:
        loop = SimLoop(process)
        asyncio.set_event_loop(loop)
        modules_of(process).load_listed()
        main = modules_of(process).resolve(self._main)
        modules_of(process).lend(self._args)
        result = main(*self._args)
        if inspect.isawaitable(result):
            return _run_to_completion(loop, result, restarts=self._restart)
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            code = result.gi_code if inspect.isgenerator(result) else result.ag_code
            if code.co_name != "<genexpr>" and sources.is_local(code.co_filename):
                raise InputError(
                    f"process {self.name}{self._where} would run nothing: "
                    f"{code.co_name}() has a `yield`, so calling it only makes a generator"
                )
        return result

    def _finish(self, result: Any, error: BaseException | None) -> None:
        self._now.die()
        if error is not self._error or (error is None and self._is_due_restart):
            self._longest_killed_s = max(self._longest_killed_s, self._age_s())
        is_due = error is not None or self._is_due_restart
        if is_due and self._restart and self._crashes < _MAX_CRASHES + self._kernel.long_refusals:
            self.restarts += 1
            self._start(_RESTART_DELAY_S)
            return
        self._outcome = (result, error)
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def _age_s(self) -> float:
        """Below zero until the latest restart begins."""
        started_s = self._started_s
        return -1.0 if started_s is None else self._kernel.clock.now - started_s

    def _lasting_error(self) -> BaseException | None:
        """What it crashed with, unless it has since shown that it can get further."""
        if self._outcome is not None:
            return None
        age_s = max(self._age_s(), self._longest_killed_s)
        if self._crashes == 1:
            return self._error if age_s < 0 else None
        is_waiting = age_s >= 0 and not any(thread.queued for thread in self._now.sim_threads)
        if self._longest_crashed_s == 0 and is_waiting:
            return None
        return None if age_s > _RECOVERY_FACTOR * self._longest_crashed_s else self._error

    def _report_unseen_error(self) -> None:
        error = self._outcome[1] if self._outcome and not self._outcome_seen else None
        if error is not None and not isinstance(error, ProcessKilled):
            self._kernel.fail_with(error, f"process {self.name}, never awaited,")


@Attached
def handles_of(kernel: Kernel) -> list[Process]:
    return []
