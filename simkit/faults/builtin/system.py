"""Faults of the caller's own machine: its clock, its processes and its disk."""

import errno
import os
import signal
from typing import cast

from simkit.faults.caller import SimulatedCaller
from simkit.faults.exchange import Exchange
from simkit.faults.injector import FaultTarget
from simkit.faults.kinds import CALLS, DISK_OPERATIONS, WRITES, define_fault
from simkit.kernel.disk import disk_of

_ANYWHERE = (*CALLS, *DISK_OPERATIONS)
_TAKES_SPACE = ("disk.create", "disk.write", "disk.mkdir", "disk.commit")
_NEVER_FAILS = ("disk.list", "disk.lock", "disk.unlock", "disk.committed", "disk.stat")


@define_fault(
    "clock-step",
    "One process's wall clock steps.",
    at=(*CALLS, "disk.stat"),
    needs="process",
    bound="clock_step_s",
    moves="first",
    has_place=False,
)
def clock_step(target: FaultTarget) -> None:
    _record_here(target, f"sees its wall clock step by {target.seconds:+g} s")
    cast(SimulatedCaller, target.caller).sim_thread.process.clock_offset_s = target.seconds


@define_fault(
    "pause",
    "A process stops for a while, as with SIGSTOP.",
    at=_ANYWHERE,
    needs="process",
    bound="pause_s",
    moves="earlier",
)
def pause(target: FaultTarget) -> None:
    _record_here(target, f"is paused for {target.seconds:g} s before {target.clause}")
    sim_thread = cast(SimulatedCaller, target.caller).sim_thread
    sim_thread.process.pause(target.seconds)
    target.kernel.preempt(sim_thread)


@define_fault(
    "cancel",
    "The caller's task is cancelled before the reply.",
    at=CALLS,
    when="reply",
    needs="task",
)
def cancel(exchange: Exchange) -> None:
    if (task := cast(SimulatedCaller, exchange.caller).task) and not task.done():
        exchange.record("is cancelled before the reply comes", where="")
        task.cancel()


@define_fault(
    "kill",
    "A process is killed before a call or file operation.",
    at=_ANYWHERE,
    needs="kill",
    moves="earlier",
)
def kill(target: FaultTarget) -> None:
    _record_here(target, f"is killed before {target.clause}")
    target.caller.kill()


@define_fault(
    "kill-after",
    "A process is killed after its write takes effect.",
    at=WRITES,
    when="reply",
    needs="kill",
)
def kill_after(exchange: Exchange) -> None:
    exchange.record("is killed before the reply comes")
    exchange.caller.kill()


@define_fault(
    "sigterm",
    "A process gets SIGTERM as it makes a call, and is killed if it outlasts the grace period.",
    at=CALLS,
    needs="signal",
    moves="earlier",
)
def sigterm(exchange: Exchange) -> None:
    # The fault has no length for the search to vary: a shorter grace would be a false alarm.
    grace_s = exchange.seconds or exchange.injector.bounds.grace_s
    _record_here(exchange, f"gets SIGTERM as it tries to {exchange.text}")
    exchange.caller.tell_to_stop(signal.SIGTERM, grace_s)


@define_fault(
    "power-failure",
    "Every process dies, and writes that were not synced are lost.",
    at=_ANYWHERE,
    needs="process",
    simpler="kill",
    moves="earlier",
    has_place=False,
)
def power_failure(target: FaultTarget) -> None:
    _record_here(target, f"loses power before {target.clause}; unsynced writes are lost")
    for process in list(target.kernel.sim_processes):
        if process.handle is not None and not process.dead:
            process.kill()
    disk_of(target.kernel).lose_power()


@define_fault(
    "disk-error",
    "One file operation fails.",
    at=set(DISK_OPERATIONS).difference(_NEVER_FAILS),
    moves="earlier",
)
def disk_error(target: FaultTarget) -> None:
    target.record(f"gets an I/O error as {target.clause}")
    target.error = OSError(errno.EIO, os.strerror(errno.EIO))


@define_fault(
    "disk-full",
    "The disk is full for a while.",
    at=_TAKES_SPACE,
    bound="outage_s",
    simpler="disk-error",
    moves="earlier",
)
def disk_full(target: FaultTarget) -> None:
    target.record(f"finds the disk full, for {target.seconds:g} s, as {target.clause}")
    target.open_window(lambda left_s: OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))


def _record_here(target: FaultTarget, text: str) -> None:
    target.record(text, where=target.kernel.where())
