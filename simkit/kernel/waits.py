"""Says who waits on what, for a deadlock or a missed deadline."""

from __future__ import annotations

import sys
from types import FrameType

from simkit.kernel import sources
from simkit.kernel.loop import loops_of
from simkit.kernel.objects import Kernel
from simkit.kernel.threads import IDLE

_MAX_LINES = 12


def who_waits(kernel: Kernel, *, spawned_only: bool = False) -> list[str]:
    thread_frames = sys._current_frames()
    lines, own_packages = [], sources.focus.packages
    for process in kernel.sim_processes:
        if process.dead or (spawned_only and process.handle is None):
            continue
        sources.focus.packages = process.packages
        for thread in process.sim_threads:
            if not thread.finished and thread.idle_in is None and thread.waiting_for != IDLE:
                doing = f"waits for {thread.waiting_for}" if thread.waiting_for else "is running"
                place = sources.first_user_line(sources.outward(thread_frames.get(thread.ident)))
                lines.append(f"  {thread.name} {doing}{place}")
        for loop in loops_of(process):
            for task in loop.tasks:
                frames = [] if task.done() else sources.await_chain(task.get_coro())
                if place := sources.first_user_line(reversed(frames)):
                    name = sources.task_name(task)
                    lines.append(f"  {process.name}: {name} waits in {_what(frames[-1])}{place}")
    sources.focus.packages = own_packages
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"  and {len(lines) - _MAX_LINES} more"]
    return lines


def _what(frame: FrameType) -> str:
    return "an await" if sources.is_users(frame) else f"{frame.f_code.co_qualname}()"
