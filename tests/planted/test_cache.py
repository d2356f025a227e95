"""Each bug is one change to the real cache, and `snapshot-cache` must catch it as it stands."""

import asyncio
import math
import time
from dataclasses import replace

import pytest

from simkit.core import RetryPolicy, SnapshotCache
from simkit.core.cache.table import CacheEntry, CacheTable, ReadPlan
from simkit.subjects import SnapshotCacheSubject
from tests.stock import caught

RACES = "test_writes_overtake_fetches"
CROWDS = "test_readers_arrive_together"
AGES = "test_entries_age"
OWN_LIMITS = "test_reads_bring_their_own_limits"


def expect(invariant, first, words, subject=SnapshotCacheSubject):
    finding = caught(subject, "snapshot-cache", invariant, first)
    assert words in finding.message
    return finding


def subject_with(**options):
    class Subject(SnapshotCacheSubject):
        async def start(self):
            self.cache = SnapshotCache(self.source.fetch, **options)

    return Subject


@pytest.fixture
def replan(monkeypatch):
    """Where the cache would make one plan, it makes another."""

    def plant(right, wrong, when=lambda table, org: True):
        real = CacheTable.plan

        def plan(table, org, *rest):
            decided = real(table, org, *rest)
            return wrong if decided is right and when(table, org) else decided

        monkeypatch.setattr(CacheTable, "plan", plan)

    return plant


def test_a_slow_refresh_overwrites_a_later_set(monkeypatch):
    def set_and_leave_the_flight(table, org, value, now_s):
        table.entries[org] = CacheEntry(value, now_s)

    monkeypatch.setattr(CacheTable, "set", set_and_leave_the_flight)
    assert "no-faults" in expect("newer-wins", RACES, "from before the set").id


def test_a_slow_refresh_undoes_a_clear(monkeypatch):
    monkeypatch.setattr(CacheTable, "clear", lambda table, org: table.entries.pop(org, None))
    assert "no-faults" in expect("newer-wins", RACES, "the clear for acme").id


def test_a_slow_refresh_undoes_clearing_everything(monkeypatch):
    monkeypatch.setattr(CacheTable, "clear_all", lambda table: table.entries.clear())
    expect("newer-wins", RACES, "the clear-all")


def test_a_removal_handled_before_the_add_strands_the_entry(monkeypatch):
    real = CacheTable.clear
    # The first fetch has not landed, so there seems to be nothing to remove.
    monkeypatch.setattr(
        CacheTable, "clear", lambda t, org: real(t, org) if org in t.entries else None
    )

    class NeverReadAgain(SnapshotCacheSubject):
        peek = SnapshotCacheSubject.__base__.peek

    expect("newer-wins", RACES, "stranded", NeverReadAgain)


def test_replies_out_of_order_put_the_older_one_on_top(monkeypatch):
    real = CacheTable.succeed

    def succeed(table, flight, value):
        real(table, flight, value)
        # It keeps what is cleared clear, and what is set set, but trusts the order of replies.
        if flight.org in table.entries and table.entries[flight.org].as_of_s - flight.began_s > 2:
            table.entries[flight.org] = CacheEntry(value, flight.began_s)

    monkeypatch.setattr(CacheTable, "succeed", succeed)
    expect("newer-wins", RACES, "from before")


def test_a_reader_after_a_clear_joins_the_fetch_from_before_it(monkeypatch):
    real_succeed, cleared = CacheTable.succeed, set()

    def clear(table, org):
        table.entries.pop(org, None)
        cleared.add(table.in_flight.get(org))

    def succeed(table, flight, value):
        return table.retire(flight) if flight in cleared else real_succeed(table, flight, value)

    monkeypatch.setattr(CacheTable, "clear", clear)
    monkeypatch.setattr(CacheTable, "succeed", succeed)
    expect("newer-wins", RACES, "from before the clear")


def test_a_refresh_is_fetched_and_thrown_away(monkeypatch):
    real = CacheTable.succeed

    def succeed(table, flight, value):
        entry = table.entries.get(flight.org)
        refreshing = entry is not None and flight.began_s - entry.as_of_s < 150
        return table.retire(flight) if refreshing else real(table, flight, value)

    monkeypatch.setattr(CacheTable, "succeed", succeed)
    expect("newer-wins", CROWDS, "from before the fetch")


def test_cold_readers_each_fetch(replan):
    replan(ReadPlan.JOIN, ReadPlan.FETCH)
    assert "no-faults" in expect("single-flight", CROWDS, "still under way").id


def test_stale_readers_each_refresh(replan):
    replan(ReadPlan.SERVE, ReadPlan.SERVE_AND_REFRESH, lambda table, org: org in table.in_flight)
    expect("single-flight", CROWDS, "still under way")


def test_unlocked_lazy_initialisation_lets_two_callers_both_fetch():
    class Lazy(SnapshotCacheSubject):
        """It builds the cache on first use, and yields between the check and the assignment."""

        async def start(self):
            await super().start()
            self.ready = False

        async def get(self, org):
            if not self.ready:
                await asyncio.sleep(0)
                await super().start()
                self.ready = True
            return await self.cache.get(org)

        set = SnapshotCacheSubject.__base__.set

    assert "no-faults" in expect("single-flight", CROWDS, "still under way", Lazy).id


def test_readers_queue_on_a_lock_and_do_not_look_again(replan):
    replan(ReadPlan.JOIN, ReadPlan.QUEUE)
    real = CacheTable.plan

    def plan(table, org, limits, asked_s, now_s):
        if now_s > asked_s:
            return ReadPlan.QUEUE if org in table.in_flight else ReadPlan.FETCH
        return real(table, org, limits, asked_s, now_s)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CacheTable, "plan", plan)
        expect("single-flight", CROWDS, "was sent though")


def test_a_stale_reader_waits_for_the_refresh(replan):
    replan(ReadPlan.SERVE_AND_REFRESH, ReadPlan.FETCH)
    expect("single-flight", CROWDS, "waited")


def test_one_cancelled_reader_cancels_the_others(monkeypatch):
    real = SnapshotCache.get

    async def get(cache, org=None, **limits):
        try:
            return await real(cache, org, **limits)
        except asyncio.CancelledError:
            if flight := cache._table.in_flight.pop(org, None):
                cache._answers.pop(flight).cancel()
            raise

    monkeypatch.setattr(SnapshotCache, "get", get)
    expect("single-flight", CROWDS, "not by its own caller")


def test_a_failed_refresh_drops_the_old_value(monkeypatch):
    real = CacheTable.fail

    def fail(table, flight, error, now_s):
        table.entries.pop(flight.org, None)
        real(table, flight, error, now_s)

    monkeypatch.setattr(CacheTable, "fail", fail)
    expect("single-flight", AGES, "s old")


def test_an_expired_entry_is_served(replan):
    replan(ReadPlan.FETCH, ReadPlan.SERVE_AND_REFRESH, lambda table, org: org in table.entries)
    assert "no-faults" in expect("staleness-bounded", AGES, "The stale limit is").id


def test_a_peek_returns_an_expired_entry(monkeypatch):
    def peek(cache, org):
        entry = cache._table.entries.get(org)
        return entry and entry.value

    monkeypatch.setattr(SnapshotCache, "peek", peek)
    expect("staleness-bounded", AGES, "the peek for")


def test_a_failed_refresh_stamps_the_old_value_fresh(monkeypatch):
    real = CacheTable.fail

    def fail(table, flight, error, now_s):
        if flight.org in table.entries:
            table.entries[flight.org] = replace(table.entries[flight.org], as_of_s=now_s)
        real(table, flight, error, now_s)

    monkeypatch.setattr(CacheTable, "fail", fail)
    expect("staleness-bounded", AGES, "the ")


def test_the_limits_of_one_call_are_ignored():
    class Deaf(SnapshotCacheSubject):
        async def get_within(self, org, ttl_s, stale_s):
            return await self.cache.get(org)

    expect("staleness-bounded", AGES, "The stale limit is", Deaf)


def test_a_calls_ttl_is_heeded_and_its_stale_limit_is_not():
    class HalfDeaf(SnapshotCacheSubject):
        async def get_within(self, org, ttl_s, stale_s):
            return await self.cache.get(org, ttl_s=ttl_s)

    expect("staleness-bounded", OWN_LIMITS, "The stale limit is 15 s", HalfDeaf)


def test_a_read_that_will_take_nothing_cached_is_refused():
    class Fussy(SnapshotCacheSubject):
        async def get_within(self, org, ttl_s, stale_s):
            if not ttl_s:
                raise ValueError("the TTL must be positive")
            return await super().get_within(org, ttl_s, stale_s)

    expect("staleness-bounded", OWN_LIMITS, "with no fault at all", Fussy)


def test_a_hung_refresh_blocks_the_next():
    patient = subject_with(retry=RetryPolicy(call_timeout_s=math.inf))
    expect("staleness-bounded", AGES, "no refresh had been sent", patient)


def test_a_failed_refresh_is_never_tried_again(replan):
    replan(ReadPlan.SERVE_AND_REFRESH, ReadPlan.SERVE, lambda table, org: org in table.backoffs)
    expect("staleness-bounded", AGES, "no refresh had been sent")


def test_an_error_is_cached_for_good(replan):
    replan(ReadPlan.FETCH, ReadPlan.REFUSE, lambda table, org: org in table.backoffs)
    expect("staleness-bounded", AGES, "long after the last fault")


def test_a_set_leaves_the_waiting_readers_hanging(monkeypatch):
    def set_and_forget(cache, value, org):
        cache._answers.pop(cache._table.set(org, value, cache._clock()), None)

    monkeypatch.setattr(SnapshotCache, "set", set_and_forget)
    expect("staleness-bounded", RACES, "has not returned")


def test_age_on_the_wall_clock_survives_a_step_back():
    finding = expect("staleness-bounded", AGES, "s old", subject_with(clock=lambda: time.time()))
    assert "clock-step" in finding.id


def test_no_organisation_shares_the_entry_of_one_named_default():
    class Folded(SnapshotCacheSubject):
        async def start(self):
            self.cache = SnapshotCache(lambda org: self.source.fetch(self.asked))

        async def get(self, org):
            self.asked = org
            return await self.cache.get(org or "default")

    expect("org-isolation", CROWDS, "returned revision", Folded)


def test_organisations_share_one_fetch(monkeypatch):
    real = SnapshotCache.get

    async def get(cache, org=None, **limits):
        if cache._answers and org not in cache._table.entries:
            return await asyncio.shield(next(iter(cache._answers.values())))
        return await real(cache, org, **limits)

    monkeypatch.setattr(SnapshotCache, "get", get)
    expect("org-isolation", CROWDS, "returned revision")


def test_clearing_no_organisation_clears_them_all(monkeypatch):
    real = CacheTable.clear
    monkeypatch.setattr(CacheTable, "clear", lambda t, org: real(t, org) if org else t.clear_all())
    expect("org-isolation", CROWDS, "after the clear for None")


def test_a_set_fails_unless_it_overtakes_a_fetch(monkeypatch):
    def set_(self, value, org=None):
        self._answers.pop(self._table.set(org, value, self._clock())).set_result(value)

    monkeypatch.setattr(SnapshotCache, "set", set_)
    expect("staleness-bounded", OWN_LIMITS, "with no fault at all, the set")
