"""The cache rules pass correct caches that are built quite unlike ours, and refuse bad subjects."""

import asyncio
import contextlib
import threading
import time
from collections import defaultdict
from concurrent.futures import Future

import pytest

import simkit
from simkit.ports import PortError, Snapshot
from simkit.subjects import CacheDriver, CacheSubject, SnapshotCacheSubject
from tests.stock import scenarios


class LockAndLookAgain(CacheSubject):
    """A plain TTL on the wall clock, counted from the reply. The reader itself fetches."""

    ttl_s = stale_s = 60

    async def start(self):
        self.entries, self.locks = {}, defaultdict(asyncio.Lock)

    async def get(self, org):
        async with self.locks[org]:
            if org not in self.entries or time.time() - self.entries[org][1] >= self.ttl_s:
                self.entries[org] = (await self.source.fetch(org), time.time())
            return self.entries[org][0]

    async def clear(self, org):
        async with self.locks[org]:
            self.entries.pop(org, None)


class OneEpoch(CacheSubject):
    """Any write discards every fetch under way. No timeout or backoff; expired entries go."""

    backoff_s = 0

    async def start(self):
        self.entries, self.tasks, self.epoch = {}, {}, 0

    async def load(self, org, epoch):
        try:
            snapshot = await self.source.fetch(org)
        except PortError as error:
            return error
        finally:
            if self.tasks.get(org) is asyncio.current_task():
                del self.tasks[org]
        if epoch == self.epoch:
            self.entries[org] = (snapshot, time.monotonic())
        return snapshot

    async def get(self, org):
        held = await self.peek(org)
        if held is not None and time.monotonic() - self.entries[org][1] < self.ttl_s:
            return held
        if org not in self.tasks:
            self.tasks[org] = asyncio.create_task(self.load(org, self.epoch))
        answer = held or await asyncio.shield(self.tasks[org])
        if isinstance(answer, PortError):
            raise answer
        return answer

    async def peek(self, org):
        if org in self.entries and time.monotonic() - self.entries[org][1] >= self.stale_s:
            del self.entries[org]
        return self.entries.get(org, (None,))[0]

    async def set(self, snapshot, org):
        await self.clear(org)
        self.entries[org] = (snapshot, time.monotonic())

    async def clear(self, org):
        self.epoch += 1
        self.entries.pop(org, None)
        self.tasks.pop(org, None)

    async def orgs(self):
        return {*self.entries, *self.tasks}


class Threads(CacheSubject):
    """Blocking calls, with a thread for each fetch."""

    ttl_s, stale_s = 20, 400

    def start(self):
        self.entries, self.flights, self.lock = {}, {}, threading.Lock()

    def load(self, org, flight):
        snapshot = None
        with contextlib.suppress(PortError):
            snapshot = self.blocking_source.fetch(org)
        with self.lock:
            if self.flights.get(org) is flight:
                del self.flights[org]
                if snapshot is not None:
                    self.entries[org] = (snapshot, time.monotonic())
        flight.set_result(snapshot)

    def get(self, org):
        with self.lock:
            snapshot, at_s = self.entries.get(org, (None, -1e9))
            age_s = time.monotonic() - at_s
            if age_s >= self.ttl_s and org not in self.flights:
                self.flights[org] = Future()
                threading.Thread(target=self.load, args=(org, self.flights[org])).start()
            flight = self.flights.get(org)
        if age_s >= self.stale_s and (snapshot := flight.result()) is None:
            raise ConnectionError("the fetch failed")
        return snapshot

    def clear_all(self):
        with self.lock:
            self.entries.clear()
            self.flights.clear()


class ShortLived(SnapshotCacheSubject):
    ttl_s, stale_s = 5, 25


@pytest.mark.parametrize("subject", [LockAndLookAgain, OneEpoch, Threads, ShortLived])
def test_a_correct_cache_passes(subject):
    for name, scenario in scenarios("snapshot-cache").items():
        outcome = simkit.explore(scenario, subject=subject, runs=16)
        assert (name, outcome.verdict, outcome.failures) == (name, "pass", ())


def one_run(subject, script):
    async def scenario(sim):
        await script(sim, CacheDriver(sim))

    return simkit.explore(scenario, subject=subject, runs=1, shrink=False)


async def read(sim, driver):
    await driver.get("acme")
    await driver.orgs()


def test_a_wall_clock_is_a_finding_only_for_a_cache_that_claims_not_to_use_one():
    async def script(sim, driver):
        await driver.get("acme")
        sim.inject("clock-step", at="snapshots.fetch", seconds=-60)
        await driver.get("other")
        await asyncio.sleep(90)
        await driver.get("acme")

    class Claims(LockAndLookAgain):
        monotonic = True

    assert one_run(LockAndLookAgain, script).verdict == "pass"
    assert one_run(Claims, script).failure.invariant == "staleness-bounded"


def test_a_fetch_that_meets_a_set_may_answer_its_reader_and_be_discarded():
    async def scenario(sim):
        driver = CacheDriver(sim)
        await driver.orgs()
        first, _ = await asyncio.gather(driver.get("acme"), driver.set("acme"))
        second = await driver.get("acme")
        sim.sometimes("the set is kept", second.result.revision < first.result.revision)

    assert simkit.explore(scenario, subject=OneEpoch, runs=100).verdict == "pass"


def test_a_clock_step_past_the_bound_breaks_a_wall_clock_cache():
    async def script(sim, driver):
        await driver.get("acme")
        sim.inject("clock-step", at="snapshots.fetch", seconds=-3600)
        await driver.get("other")
        await asyncio.sleep(1800)
        await driver.get("acme")

    assert one_run(LockAndLookAgain, script).failure.invariant == "staleness-bounded"
    assert one_run(SnapshotCacheSubject, script).verdict == "pass"


@pytest.mark.parametrize(
    ("answer", "invariant", "words"),
    [
        (lambda: None, "staleness-bounded", "returned no snapshot"),
        (lambda: 1 / 0, "staleness-bounded", "with no fault at all"),
        (lambda: Snapshot("acme", 99), "org-isolation", "never fetched or set"),
    ],
)
def test_a_cache_that_does_no_work_fails(answer, invariant, words):
    class Idle(CacheSubject):
        async def get(self, org):
            return answer()

    failure = one_run(Idle, read).failure
    assert failure.invariant == invariant
    assert words in failure.message


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"ttl_s": 0}, r"Bad\.ttl_s must be a positive number"),
        ({"ttl_s": "30"}, r"Bad\.ttl_s must be a positive number"),
        ({"stale_s": float("inf")}, "30 days at most"),
        ({"stale_s": 10}, "at least its ttl_s"),
        ({"fetch_timeout_s": float("nan")}, r"Bad\.fetch_timeout_s"),
        ({"get": lambda self, org: {"org": org}}, r"Bad\.get must return a Snapshot.* dict"),
        ({"orgs": lambda self: "acme"}, r"Bad\.orgs must return a list of names"),
    ],
)
def test_a_badly_written_subject_is_an_input_error(members, words):
    bad = type("Bad", (SnapshotCacheSubject,), members | {"__qualname__": "<locals>.Bad"})
    with pytest.raises(simkit.InputError, match=words):
        one_run(bad, read)
