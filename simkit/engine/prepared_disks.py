"""`sim.prepare_disk`: a set-up that runs once in a search, and whose files each run starts from.

A run that asks for a disk that is not there yet is given up before its first choice. The set-up
then has a run of its own, and the first one starts again.
"""

from __future__ import annotations

import asyncio
import inspect
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

from simkit.errors import InputError
from simkit.kernel import sources
from simkit.kernel.context import running
from simkit.kernel.objects import Attached, Kernel
from simkit.kernel.run import Simulator
from simkit.kernel.saved_disk import SavedDisk

SetUp = Callable[[Any], Awaitable[object]]
Disks = dict[SetUp, SavedDisk]
# No other run has it, so the ids that a set-up stores are not drawn a second time.
SET_UP_ENTROPY = 2**32 + 1
_kept: weakref.WeakKeyDictionary[Simulator, dict[object, Disks]] = weakref.WeakKeyDictionary()


class NotPrepared(InputError):
    """It reaches the user only if the run that starts again asks for yet another disk."""

    set_up: SetUp

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args


@Attached
def disks_of(kernel: Kernel) -> Disks:
    return {}


def kept_by(simulator: Simulator, key: object) -> Disks:
    return _kept.setdefault(simulator, {}).setdefault(key, {})


async def start_from(set_up: SetUp) -> None:
    kernel, where = running().kernel, sources.called_at()
    if not inspect.iscoroutinefunction(set_up):
        raise InputError(f"sim.prepare_disk{where} takes an async function of `sim`")
    if kernel.history or kernel.steps > 1 or len(kernel.sim_processes) > 1:
        raise InputError(f"sim.prepare_disk{where} must be the first thing that a scenario does")
    if (disk := disks_of(kernel).get(set_up)) is None:
        error = NotPrepared(
            f"sim.prepare_disk{where} needs the same function in every run: define it outside "
            "the scenario. That function cannot itself call sim.prepare_disk"
        )
        error.set_up = set_up
        kernel.abort(error)
        running().unwind()
    disk.put_on(kernel)
    name = getattr(set_up, "__name__", "the set-up")
    kernel.record("scenario", "note", f"starts from the files that {name}() left")
    # Or those files would be from the future.
    await asyncio.sleep(disk.time_s)
