"""Threads switch between plain statements wherever CPython can, and nowhere else."""

import asyncio
import collections
import functools
import hashlib
import inspect
import logging
import os
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import simkit
from simkit.engine import token
from tests.outcomes import fails, in_one_process, passes

total = 0
REAL_LOCKS = {"made at import": threading.Lock()}
LOCKS_BY_KEY = collections.defaultdict(threading.Lock)


class Counter:
    def __init__(self):
        self.count = 0
        self.counts = {"count": 0}
        self.lock = threading.Lock()

    def get(self):
        return self.count

    def set(self, count):
        self.count = count


def side_by_side(work, *arguments):
    threads = [threading.Thread(target=work, args=arguments) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def counting_with(add_one):
    async def scenario(sim):
        counter = Counter()
        await sim.spawn(side_by_side, add_one, counter)
        assert counter.count + counter.counts["count"] == 2

    return scenario


def after_a_c_function(counter):
    seen = counter.count
    hashlib.sha256(b"x")
    counter.count = seen + 1


def after_a_c_type(counter):
    counter.count = int(counter.count) + 1


def in_a_loop(counter):
    seen = counter.count
    for _ in (1, 2):
        pass
    counter.count = seen + 1


def in_a_while_loop(counter):
    seen, turns = counter.count, 3
    while turns:
        turns -= 1
    counter.count = seen + 1


def between_methods(counter):
    counter.set(counter.get() + 1)


def in_a_library(counter):
    seen = counter.count
    logging.getLevelName(10)
    counter.count = seen + 1


def in_a_dict(counter):
    counts = counter.counts
    counts["count"] = counts.get("count") + 1


def between_two_locked_parts(counter):
    with counter.lock:
        seen = counter.count
    counter.count = seen + 1


def after_much_work(counter):
    for number in range(300):
        str(number)
    after_a_c_function(counter)


RACY = [
    *(after_a_c_function, after_a_c_type, in_a_loop, in_a_while_loop, between_methods),
    *(in_a_library, in_a_dict, between_two_locked_parts, after_much_work),
]


@in_one_process
def test_a_lost_update_is_found_with_no_hint_and_replays():
    for add_one in RACY:
        finding = fails(counting_with(add_one), runs=20)
        assert len(token.decode(finding.token).switches) == 1, add_one
        (line,) = [line for line in finding.events if "is interrupted" in line.text]
        assert "test_switches.py" in line.where


def in_place(counter):
    len("a point before")
    counter.count += 1


def in_place_in_a_dict(counter):
    counter.counts["count"] += 1


def on_two_lines(counter):
    seen = counter.count
    counter.count = seen + 1


def as_a_method_returns(counter):
    counter.count = counter.get() + 1


def under_a_lock(counter):
    with counter.lock:
        between_methods(counter)


def under_a_real_lock(counter):
    with REAL_LOCKS["made at import"]:
        between_methods(counter)


def under_a_real_lock_made_in_the_run(counter):
    with LOCKS_BY_KEY["key"]:
        between_methods(counter)


def after_reading_its_variables(counter):
    locals()
    under_a_lock(counter)


def for_a_long_time(counter):
    for _ in range(15_000):
        counter.count += 1
        counter.count -= 1
    counter.count += 1
    assert time.time() % 86_400 < 1


CORRECT = [
    *(in_place, in_place_in_a_dict, on_two_lines, as_a_method_returns, under_a_lock),
    *(under_a_real_lock, under_a_real_lock_made_in_the_run, after_reading_its_variables),
    for_a_long_time,
]


@in_one_process
def test_what_is_atomic_in_cpython_is_no_finding():
    for add_one in CORRECT:
        passes(counting_with(add_one), runs=6 if add_one is for_a_long_time else 40)


def claim_twice():
    claimed, made = set(), []

    def deploy():
        if "llm" not in claimed:
            image = hashlib.sha256(b"image").hexdigest()
            claimed.add("llm")
            made.append(image)

    side_by_side(deploy)
    assert len(made) == 1


def add_to_a_global():
    def add():
        global total
        total = max(total, 0) + 1

    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            pool.submit(add)
    assert total == 2


async def add_to_a_closure():
    count = 0

    def add():
        nonlocal count
        count = abs(count) + 1

    other = asyncio.get_running_loop().run_in_executor(None, add)
    add()
    await other
    assert count == 2


@pytest.mark.parametrize(
    ("main", "is_named"), [(claim_twice, False), (add_to_a_global, True), (add_to_a_closure, False)]
)
def test_sets_globals_and_closures_are_watched(main, is_named):
    async def scenario(sim):
        await sim.spawn(f"{__name__}:{main.__name__}" if is_named else main)

    fails(scenario, runs=20)


async def claiming_twice(sim):
    await sim.spawn(claim_twice)


def test_a_stored_token_interrupts_the_same_line():
    stored = (Path(__file__).parents[1] / "samples/switched-token-v1.txt").read_text()
    outcome = simkit.replay(claiming_twice, stored)
    assert (outcome.runs, outcome.failure.invariant) == (1, "assertion")


def test_a_dict_can_change_while_a_loop_goes_over_it():
    def main():
        machines = {"a": 1, "b": 2}
        threading.Thread(target=machines.update, kwargs={"c": 3}).start()
        threading.Thread(target=lambda: machines.pop("a")).start()
        for _ in machines:
            pass

    async def scenario(sim):
        await sim.spawn(main)

    assert "during iteration" in fails(scenario, "unhandled-exception", runs=20).message


def test_a_switch_undoes_no_change_to_a_closure():
    async def scenario(sim):
        count = 0

        def add():
            nonlocal count
            "{count}".format(**locals())
            count += 1
            abs(count)

        side_by_side(add)
        assert count == 2

    passes(scenario)


def test_an_import_is_not_interrupted():
    def use():
        import lazy

        assert lazy.READY

    def main():
        import sys

        sys.path.insert(0, ".")
        with open("lazy.py", "w") as file:
            file.write("def slow():\n    return abs(1)\nREADY = slow()\n")
        side_by_side(use)

    async def scenario(sim):
        await sim.spawn(main)

    passes(scenario)


def test_a_predicate_does_not_see_half_of_a_change():
    async def scenario(sim):
        pools, lock = {"idle": 2, "busy": 0}, threading.Lock()
        sim.always("conserved", lambda: sum(pools.values()) == 2)

        def take():
            sim.note("takes one")
            with lock:
                pools["idle"] = max(0, pools["idle"] - 1)
                pools["busy"] = min(2, pools["busy"] + 1)

        side_by_side(take)

    passes(scenario)


def test_watching_leaves_no_finalizer_for_after_the_run():
    class Lease:
        held = True

        def __del__(self):
            Path(os.environ["HOME"], "returned").touch()

    def use():
        lease = Lease()
        lease.held = abs(False)

    async def scenario(sim):
        side_by_side(use)

    passes(scenario, runs=4)


def test_a_script_is_interrupted_too():
    source = inspect.getsource(side_by_side) + inspect.getsource(claim_twice)

    async def scenario(sim):
        (sim.dir / "app.py").write_text(f"import hashlib, threading\n{source}claim_twice()")
        await sim.spawn(["python", "app.py"])

    fails(scenario, runs=20)


def test_queues_and_cached_functions_work_as_before():
    async def scenario(sim):
        jobs, done = queue.Queue(), []
        square = functools.cache(lambda number: pow(number, 2))
        for number in (1, 2, 3, None, None):
            jobs.put(number)

        def work():
            while (number := jobs.get()) is not None:
                done.append(square(number))

        side_by_side(work)
        assert sorted(done) == [1, 4, 9]

    passes(scenario)


def test_a_search_is_the_same_each_time():
    first, second = (simkit.explore(counting_with(under_a_lock), runs=20) for _ in range(2))
    assert first.digest == second.digest
