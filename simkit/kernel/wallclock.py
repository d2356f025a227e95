"""`time` and `datetime` inside a run: the first through freezegun, the second changed in place.

freezegun asks a function for the time, and ours answers per thread: the process's own wall clock
in a run, the real one elsewhere. The monotonic clock is kept apart so that it never steps.
"""

from __future__ import annotations

import datetime
import functools
import os
import sys
import time
from types import FunctionType, ModuleType
from typing import Any

import freezegun
from freezegun import api

from simkit.kernel.clock import MONOTONIC_ORIGIN_S
from simkit.kernel.context import local
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches

START = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
_CLOCKS = ("time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns")
_CALENDARS = ("gmtime", "localtime", "strftime")
_START_S = START.timestamp()
_UNIX_EPOCH = datetime.datetime(1970, 1, 1)


class Real:
    """These are replaced wherever they are module globals, but not on a class."""

    monotonic = time.monotonic
    process_time = time.process_time
    time = time.time


def wall_time_s(thread: SimThread) -> float:
    return _START_S + thread.kernel.clock.now + thread.process.clock_offset_s


def _wall_s() -> float:
    thread = local.sim_thread
    if thread is None:
        return Real.time()
    if thread.watcher is not None:
        thread.watcher.spoil("reads the clock")
    return wall_time_s(thread)


def _now() -> datetime.datetime:
    return _UNIX_EPOCH + datetime.timedelta(seconds=_wall_s())


def _monotonic() -> float:
    thread = local.sim_thread
    if thread is None:
        return Real.monotonic()
    if thread.watcher is not None:
        thread.watcher.spoil("reads the clock")
    return MONOTONIC_ORIGIN_S + thread.kernel.clock.now


def _datetime_now(cls: type[datetime.datetime], tz: Any = None) -> datetime.datetime:
    return cls.fromtimestamp(_wall_s(), tz)


def _datetime_utcnow(cls: type[datetime.datetime]) -> datetime.datetime:
    return _datetime_now(cls, datetime.UTC).replace(tzinfo=None)


def _date_today(cls: type[datetime.date]) -> datetime.date:
    return cls.fromtimestamp(_wall_s())


def _keep_the_date_classes(patches: Patches) -> None:
    """freezegun's own have a metaclass, and are other keys in a table of types."""
    patches.set(api, "FakeDatetime", datetime.datetime)
    patches.set(api, "FakeDate", datetime.date)
    for reducer in ("pickle_fake_datetime", "pickle_fake_date"):
        patches.set(api, reducer, lambda value: value.__reduce_ex__(4))
    readers: list[tuple[type, str, Any]] = [
        (datetime.datetime, "now", _datetime_now),
        (datetime.datetime, "utcnow", _datetime_utcnow),
        (datetime.date, "today", _date_today),
    ]
    for kind, name, reader in readers:
        real = getattr(kind, name)
        reader.__name__ = name  # A bound method is pickled by its name.
        patches.set_on_builtin(kind, name, classmethod(reader))
        patches.captured[real] = getattr(kind, name)


def _stop(freezer: Any) -> None:
    """freezegun would ask each new module for every name in dir(), and wake what is lazy."""
    for name in sys.modules.keys() - freezer.modules_at_start:
        if issubclass(type(module := sys.modules[name]), ModuleType):
            names = object.__getattribute__(module, "__dict__")
            fakes = [(key, it) for key, it in names.items() if type(it) is FunctionType]
            names.update({key: freezer.reals.get(id(it), it) for key, it in fakes})
    freezer.modules_at_start = set(sys.modules)
    freezer.stop()


def _clock_gettime(thread: SimThread, real: Any, clock: int) -> float:
    return wall_time_s(thread) if clock == time.CLOCK_REALTIME else _monotonic()


def _use_utc(patches: Patches) -> None:
    zone = os.environ.get("TZ")
    patches.on_undo(time.tzset)
    patches.on_undo(lambda: os.environ.pop("TZ") if zone is None else os.environ.update(TZ=zone))
    os.environ["TZ"] = "UTC"
    time.tzset()


def install(patches: Patches) -> None:
    _use_utc(patches)
    real = {name: getattr(time, name) for name in (*_CLOCKS, *_CALENDARS)}
    freezer = freezegun.freeze_time(START)
    # It is to look in no module for aliases, since `follow_aliases` looks in all of them.
    freezer.ignore = ("",)
    # Before the start and until after the stop, or another thread could see the frozen time.
    patches.set(api, "get_current_time", _now)
    patches.set(api, "_get_fake_monotonic", _monotonic)
    patches.set(api, "_get_fake_monotonic_ns", lambda: round(_monotonic() * 1e9))
    _keep_the_date_classes(patches)
    freezer.start()
    patches.on_undo(functools.partial(_stop, freezer))
    api.ignore_lists[-1] = ()  # Or the modules that it ignores would get the real time.
    api.freeze_factories[-1] = _now  # type: ignore[call-overload]
    patches.seam(time, "clock_gettime", _clock_gettime)
    patches.seam(time, "clock_gettime_ns", lambda *call: round(_clock_gettime(*call) * 1e9))
    for name, function in real.items():
        patches.replace_everywhere(function, getattr(time, name))
    patches.captured |= {real[name]: getattr(time, name) for name in _CLOCKS}
