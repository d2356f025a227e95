"""Correct, everyday Python must pass, and must give the same digest twice."""

import asyncio
import concurrent.futures
import datetime
import functools
import logging
import os
import platform
import random
import sched
import shutil
import sys
import threading
import time
import types
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import pytest

from tests.outcomes import passes


@dataclass
class Record:
    made_s: float = field(default_factory=time.time)
    made: datetime.datetime = field(default_factory=datetime.datetime.now)
    lock: object = field(default_factory=threading.Lock)

    @functools.cached_property
    def slow(self):
        return time.sleep(1)


def wait(seconds, sleep=time.sleep, *, clock=time.monotonic):
    began_s = clock()
    sleep(seconds)
    return clock() - began_s


def captured_at_import(sim):
    record = Record()
    assert (record.made_s, record.made) == (time.time(), datetime.datetime.now())
    assert wait(100) == pytest.approx(100)
    scheduler = sched.scheduler()
    scheduler.enter(100, 0, int)
    scheduler.run()

    def use(_):
        with record.lock:
            time.sleep(1)
        return record.slow

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(use, range(2)))


def timestamps_are_real_values(sim):
    now = datetime.datetime.now(datetime.UTC)
    assert msgspec.json.encode(now.date()) == b'"2026-01-01"' and msgspec.json.encode(now)
    assert isinstance(now, datetime.datetime)
    assert datetime.datetime.now().timestamp() == pytest.approx(time.time(), abs=1e-3)
    assert time.clock_gettime(time.CLOCK_REALTIME) == time.time()


def locks_that_expire_by_age(sim):
    os.mkdir("folder")
    os.symlink("folder", "link")
    Path("file").write_text("x")
    shutil.copyfile("file", "copy")
    time.sleep(60)
    for name in ("folder", "link", "copy"):
        assert time.time() - os.lstat(name).st_mtime == pytest.approx(60, abs=1e-3)


def a_pool_keeps_its_thread(sim):
    mine = threading.local()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(setattr, mine, "value", 1).result()
        time.sleep(1)
        assert pool.submit(getattr, mine, "value").result() == 1


def futures_in_order_of_completion(sim):
    pool = concurrent.futures.ThreadPoolExecutor(3)
    futures = {pool.submit(time.sleep, 1): index for index in range(5)}
    sim.note(str([futures[done] for done in concurrent.futures.as_completed(futures)]))


async def coroutines_in_order_of_completion(sim):
    for done in asyncio.as_completed([asyncio.sleep(0, index) for index in range(9)]):
        sim.note(str(await done))


def questions_about_the_machine(sim):
    assert platform.platform() and uuid.uuid1()
    assert threading.current_thread() is threading.main_thread()
    random.seed(a=1)
    assert random.random() == random.Random(1).random()
    asyncio.get_event_loop_policy().new_event_loop().run_until_complete(asyncio.sleep(100))


def a_threads_own_join_and_exception_hook(sim):
    seen = []

    class Worker(threading.Thread):
        def join(self, timeout=None):
            super().join(timeout)
            seen.append("joined")

    usual, threading.excepthook = threading.excepthook, lambda lost: seen.append(lost.exc_type)
    try:
        worker = Worker(target=lambda: 1 / 0)
        worker.start()
        worker.join()
    finally:
        threading.excepthook = usual
    assert seen == [ZeroDivisionError, "joined"]


@pytest.mark.parametrize(
    "main",
    [
        captured_at_import,
        timestamps_are_real_values,
        locks_that_expire_by_age,
        a_pool_keeps_its_thread,
        futures_in_order_of_completion,
        coroutines_in_order_of_completion,
        questions_about_the_machine,
        a_threads_own_join_and_exception_hook,
    ],
)
def test_it_passes_alike_twice(main):
    async def scenario(sim):
        await sim.spawn(main, sim)

    assert passes(scenario, runs=15).digest == passes(scenario, runs=15).digest


def test_a_clean_exit_flushes_files_left_open():
    def main(kept):
        kept.append(Path("out").open("w"))  # noqa: SIM115
        kept[0].write("buffered")

    async def scenario(sim):
        await sim.spawn(main, [])
        assert (sim.dir / "out").read_text() == "buffered"

    passes(scenario)


def test_each_process_configures_logging_and_a_real_log_file_stays_clean(tmp_path):
    def main(name):
        logging.basicConfig(filename=f"{name}.log", format="%(message)s")
        time.sleep(1)
        logging.error(name)

    async def scenario(sim):
        await asyncio.gather(sim.spawn(main, "a"), sim.spawn(main, "b"))
        assert [(sim.dir / f"{name}.log").read_text() for name in "ab"] == ["a\n", "b\n"]

    real = logging.FileHandler(tmp_path / "real.log")
    logging.root.addHandler(real)
    try:
        passes(scenario)
        assert real in logging.root.handlers
    finally:
        logging.root.removeHandler(real)
        real.close()
    assert (tmp_path / "real.log").read_text() == ""


def test_a_package_that_loads_lazily_is_left_unloaded(monkeypatch):
    asked, lazy = [], types.ModuleType("lazy_package")
    vars(lazy).update(__dir__=lambda: ["Heavy"], __getattr__=asked.append, __file__=None)
    monkeypatch.setitem(sys.modules, "lazy_package", lazy)

    async def scenario(sim):
        await asyncio.sleep(1)

    passes(scenario)
    assert "Heavy" not in asked
