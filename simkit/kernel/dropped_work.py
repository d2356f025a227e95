"""Notices coroutines that never ran and failed futures, and notes them in `LooseEnds`."""

from __future__ import annotations

import asyncio
import concurrent.futures
import dis
import itertools
import sys
import traceback
import warnings
from types import FrameType
from typing import Any

from simkit.errors import InputError
from simkit.kernel import sources, threads
from simkit.kernel.context import local
from simkit.kernel.history import is_failed_check
from simkit.kernel.objects import SimProcess, SimThread
from simkit.kernel.patching import Patches

_PUBLIC = ("simkit.engine.sim", "simkit.faults.proxy", "simkit.suites.", "simkit.core.")
_LISTS = (list, tuple)


def note_return(process: SimProcess, frame: FrameType | None, result: object) -> None:
    """Look at what the scenario returned, and at the variables that it left in `frame`."""
    if frame is None:
        return
    if result is False:
        where = sources.first_user_line([frame])
        raise InputError(f"the scenario{where} returned False, which nothing reads. Use `assert`")
    for value in frame.f_locals.values():
        kind = type(value)
        for item in value.values() if kind is dict else value if kind in _LISTS else [value]:
            process.loose_ends.track_coroutine(item)


def _dropped(thread: SimThread, coroutine: Any, dropper: FrameType | None) -> bool:
    """Note a coroutine that never ran. False if that is a library's own business."""
    process, frame = thread.process, coroutine.cr_frame
    by_user = dropper is not None and sources.is_users(dropper)
    is_ours = str(frame.f_globals.get("__name__")).startswith(_PUBLIC)
    if not (by_user or is_ours or sources.is_users(frame)):
        return False
    # After an error or a cancellation, correct code drops the calls that it had lined up.
    has_excuse = process.loose_ends.has_cancelled_unstarted_task or process.kernel.has_met_fault()
    if not has_excuse or (by_user and dropper is not None and _follows_a_call(dropper)):
        origin = coroutine.cr_origin
        if origin and sources.is_local(origin[0][0]):
            where = f" ({sources.place(*origin[0][:2])})"
        else:
            where = sources.called_at() or sources.first_user_line([frame])
        process.loose_ends.unawaited.append(f"{_name(coroutine)}(){where}")
    return True


def _name(coroutine: Any) -> str:
    frame = coroutine.cr_frame
    if frame.f_globals.get("__name__") == "simkit.faults.proxy":
        return f"{frame.f_locals['self']._link.name}.{frame.f_locals['method']}"
    return str(coroutine.__qualname__.rpartition("<locals>.")[2])


def _follows_a_call(frame: FrameType) -> bool:
    """Whether the frame is throwing away, or testing the truth of, what a call just returned."""
    return any(
        now.offset == frame.f_lasti and before.opname.startswith("CALL")
        for before, now in itertools.pairwise(dis.get_instructions(frame.f_code))
    )


def _is_scenarios_check(thread: SimThread, error: BaseException) -> bool:
    """A program may put up with its own failed assertions, but those of the test must be heard."""
    if not is_failed_check(error):
        return False
    frames = [it for it, _ in traceback.walk_tb(error.__traceback__) if sources.is_users(it)]
    scenario_file = thread.kernel.main.process.loose_ends.scenario_file
    return bool(frames) and frames[-1].f_code.co_filename == scenario_file


def install(patches: Patches) -> None:
    # Python calls this as the last reference goes, which is at the same step in every run.
    warn = warnings._warn_unawaited_coroutine  # type: ignore[attr-defined]
    gathering = asyncio.tasks._GatheringFuture  # type: ignore[attr-defined]

    def never_awaited(coroutine: Any) -> None:
        thread = local.sim_thread
        if thread is None or not (
            thread.process.dead or _dropped(thread, coroutine, sys._getframe().f_back)
        ):
            warn(coroutine)

    def fail_gathering(future: asyncio.Future[Any], error: BaseException) -> None:
        asyncio.Future.set_exception(future, error)
        if (
            local.sim_thread is not None
            and isinstance(error, Exception)
            and sources.raised_at(error)
        ):
            local.sim_thread.process.loose_ends.failed_futures.append(future)

    def end_gathering(future: asyncio.Future[Any], results: list[object]) -> None:
        asyncio.Future.set_result(future, results)
        if (thread := local.sim_thread) is not None:
            for error in results:
                if isinstance(error, BaseException) and _is_scenarios_check(thread, error):
                    thread.kernel.fail_with(error, f"a task that {thread.process.name} gathered")

    def fail_job(thread: SimThread, real: Any, job: Any, exception: BaseException) -> None:
        has_callbacks = bool(job._done_callbacks)
        if is_failed_check(exception) or (isinstance(job, threads.PoolJob) and not has_callbacks):
            thread.process.loose_ends.failed_jobs[job] = False
        real(job, exception)

    def look_at_job(thread: SimThread, real: Any, job: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return real(job, *args, **kwargs)
        finally:
            if job in thread.process.loose_ends.failed_jobs:
                thread.process.loose_ends.failed_jobs[job] = True

    patches.set(warnings, "_warn_unawaited_coroutine", never_awaited)
    patches.set(gathering, "set_exception", fail_gathering)
    patches.set(gathering, "set_result", end_gathering)
    patches.seam(concurrent.futures.Future, "set_exception", fail_job, when_dead=True)
    for name in ("result", "exception"):
        patches.seam(concurrent.futures.Future, name, look_at_job, when_dead=True)
