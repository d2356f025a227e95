import asyncio
import concurrent.futures
import queue
import threading
import time
from threading import Lock
from types import SimpleNamespace

import pytest

from tests.outcomes import fails, in_one_process, passes

MADE_AT_IMPORT = SimpleNamespace(pool=concurrent.futures.ThreadPoolExecutor(2), jobs=queue.Queue())
LOCK_MADE_AT_IMPORT = threading.Lock()


def in_threads(*targets):
    threads = [threading.Thread(target=target) for target in targets]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not any(thread.is_alive() for thread in threads)


@pytest.mark.parametrize(
    "lock", [None, lambda: Lock(), threading.RLock, lambda: LOCK_MADE_AT_IMPORT]
)
def test_a_lost_update_between_threads_is_found_unless_locked(lock):
    async def scenario(sim):
        counter = sim.watch(SimpleNamespace(value=0))
        guard = threading.Semaphore(9) if lock is None else lock()

        def add():
            with guard:
                counter.value += 1

        in_threads(add, add, add)
        assert counter.value == 3

    fails(scenario) if lock is None else passes(scenario, runs=100)


def test_threads_that_lock_in_opposite_orders_deadlock():
    async def scenario(sim):
        first, second = threading.Lock(), threading.Lock()

        def take(one, other):
            with one, other:
                pass

        in_threads(lambda: take(first, second), lambda: take(second, first))

    assert "waits for a lock held by scenario (thread" in fails(scenario, "deadlock").message


def test_waits_take_virtual_time():
    async def scenario(sim):
        assert not threading.Event().wait(100)
        for empty in (queue.Queue(), queue.SimpleQueue()):
            with pytest.raises(queue.Empty):
                empty.get(timeout=100)
        condition = threading.Condition()
        with condition:
            assert not condition.wait_for(bool, 100)
        fired = threading.Event()
        threading.Timer(100, fired.set).start()
        assert fired.wait()
        assert sim.now == 500

    passes(scenario)


def test_executors_and_queues_made_at_import_are_simulated_too():
    def slow(value):
        time.sleep(10)
        MADE_AT_IMPORT.jobs.put(value)
        return value

    async def scenario(sim):
        results = MADE_AT_IMPORT.pool.map(slow, range(4))
        assert sorted(MADE_AT_IMPORT.jobs.get() for _ in range(4)) == list(results) == [0, 1, 2, 3]
        assert sim.now == 20
        assert await asyncio.gather(*(asyncio.to_thread(time.sleep, 5) for _ in range(3)))
        assert sim.now == 25

    passes(scenario)


def test_thread_locals_and_reentrant_locks_belong_to_their_thread():
    async def scenario(sim):
        mine, lock = threading.local(), threading.RLock()

        def work():
            mine.name = threading.current_thread().name
            with lock, lock:
                time.sleep(1)
            assert mine.name == threading.current_thread().name

        in_threads(work, work)
        assert sim.now == 2

    passes(scenario)


def test_an_exception_in_a_thread_is_a_failure():
    async def scenario(sim):
        in_threads(lambda: 1 / 0)

    assert "ZeroDivisionError" in fails(scenario, "unhandled-exception").message


@in_one_process
def test_the_real_primitives_are_back_after_a_search():
    before = threading.Lock, threading.Thread.start, time.sleep, time.time, open, Lock

    async def scenario(sim):
        assert threading.Lock is not before[0]

    passes(scenario)
    assert (threading.Lock, threading.Thread.start, time.sleep, time.time, open, Lock) == before


def test_a_pools_initializer_runs_in_each_worker():
    async def scenario(sim):
        own = threading.local()
        start = {"initializer": setattr, "initargs": (own, "session", "open")}
        with concurrent.futures.ThreadPoolExecutor(2, **start) as pool:
            assert list(pool.map(lambda _: own.session, range(3))) == ["open"] * 3

    passes(scenario, runs=5)
