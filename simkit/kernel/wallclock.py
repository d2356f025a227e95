"""`time` and `datetime` inside a run, through freezegun.

freezegun asks a function for the time, and ours answers per thread: the process's own wall clock
in a run, the real one elsewhere. The monotonic clock is kept apart so that it never steps.
"""

from __future__ import annotations

import datetime
import threading
import time
from typing import TYPE_CHECKING, Any

import freezegun
from freezegun import api

from simkit.kernel.clock import MONOTONIC_ORIGIN_S
from simkit.kernel.context import local
from simkit.kernel.patching import Patches

if TYPE_CHECKING:
    from simkit.kernel.strand import Strand

START = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
_START_S = START.timestamp()
_UNIX_EPOCH = datetime.datetime(1970, 1, 1)


class Real:
    """freezegun replaces these wherever they are module globals, but not on a class."""

    monotonic = time.monotonic
    time = time.time


def wall_time_s(strand: Strand) -> float:
    return _START_S + strand.kernel.clock.now + strand.process.clock_offset_s


def _now() -> datetime.datetime:
    strand = local.strand
    seconds = Real.time() if strand is None else wall_time_s(strand)
    return _UNIX_EPOCH + datetime.timedelta(seconds=seconds)


def _monotonic() -> float:
    strand = local.strand
    return Real.monotonic() if strand is None else MONOTONIC_ORIGIN_S + strand.kernel.clock.now


def _pydantic_schema(kind: str) -> Any:
    return classmethod(lambda cls, source, handler: {"type": kind})


def install(patches: Patches) -> None:
    freezer = freezegun.freeze_time(START)
    # The default list would give real time to anything called from threading or queue.
    freezer.ignore = ()
    freezer.start()
    patches.on_undo(freezer.stop)
    api.freeze_factories[-1] = _now  # type: ignore[call-overload]
    patches.set(api, "_get_fake_monotonic", _monotonic)
    patches.set(api, "_get_fake_monotonic_ns", lambda: round(_monotonic() * 1e9))
    patches.set(threading, "_time", _monotonic)
    for fake, kind in ((api.FakeDatetime, "datetime"), (api.FakeDate, "date")):
        # Without this, a model with a datetime field cannot be defined during a run.
        patches.set(fake, "__get_pydantic_core_schema__", _pydantic_schema(kind))
