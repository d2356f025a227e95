"""The cache on a real event loop, with a clock and a source that the test moves by hand."""

import asyncio
import gc

import pytest

from simkit.core import RetryPolicy, SnapshotCache
from simkit.ports import OutcomeUnknown, RateLimited

on_a_loop = pytest.mark.asyncio


class Bench:
    def __init__(self, **options):
        self.now_s = 0.0
        self.fetches = []
        self.cache = SnapshotCache(self.fetch, clock=lambda: self.now_s, **options)

    async def fetch(self, org):
        self.fetches.append(asyncio.get_running_loop().create_future())
        return await self.fetches[-1]

    async def read(self, org=None, **limits):
        reader = asyncio.create_task(self.cache.get(org, **limits))
        await settle()
        return reader

    async def reply(self, answer, fetch=-1):
        reply = self.fetches[fetch]
        (reply.set_exception if isinstance(answer, Exception) else reply.set_result)(answer)
        await settle()

    async def refreshing(self):
        self.cache.set("old")
        self.now_s += 31
        assert (await self.read()).result() == "old"
        return self


async def settle():
    for _ in range(8):
        await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("options", "limits", "ttl_s", "stale_s"),
    [
        ({}, {}, 30, 150),
        ({"ttl_s": 10}, {}, 10, 50),
        ({"ttl_s": 10, "stale_s": 20}, {}, 10, 20),
        ({}, {"ttl_s": 2}, 2, 10),
        ({}, {"stale_s": 400}, 30, 400),
        ({}, {"stale_s": 10}, 10, 10),
        ({"stale_s": 60}, {"ttl_s": 5}, 5, 60),
        ({"stale_s": 60}, {"ttl_s": 100}, 100, 100),
        ({}, {"ttl_s": 1, "stale_s": 3}, 1, 3),
    ],
)
def test_limits_come_from_the_call_and_then_from_the_cache(options, limits, ttl_s, stale_s):
    bench = Bench(**options)
    assert bench.cache.freshness(**limits) == "absent"
    bench.cache.set("value")
    for bench.now_s in (0, ttl_s - 0.01, ttl_s, stale_s - 0.01, stale_s, 86_400):
        age_s = bench.now_s
        wanted = "fresh" if age_s < ttl_s else "stale" if age_s < stale_s else "expired"
        assert bench.cache.freshness(**limits) == wanted
        assert bench.cache.peek(**limits) == (None if wanted == "expired" else "value")


@pytest.mark.parametrize(
    ("limits", "error", "words"),
    [
        ({"ttl_s": -1}, ValueError, "ttl_s must be 0 or more"),
        ({"stale_s": float("nan")}, ValueError, "stale_s must be 0 or more"),
        ({"ttl_s": "30"}, TypeError, "ttl_s must be a number"),
        ({"stale_s": True}, TypeError, "stale_s must be a number"),
        ({"ttl_s": 30, "stale_s": 10}, ValueError, "is below ttl_s"),
    ],
)
def test_bad_limits_are_refused(limits, error, words):
    with pytest.raises(error, match=words):
        Bench(**limits)
    with pytest.raises(error, match=words):
        Bench().cache.peek(**limits)


def test_organisations_have_entries_of_their_own():
    cache = Bench().cache
    for org in ("b", None, "", "None"):
        cache.set(repr(org), org)
    assert [cache.peek(org) for org in cache.orgs()] == ["None", "''", "'None'", "'b'"]
    cache.clear()
    cache.clear("b")
    cache.clear("never set")
    assert cache.orgs() == ["", "None"]
    cache.clear_all()
    assert cache.orgs() == []


def test_an_expired_entry_is_not_listed():
    bench = Bench()
    bench.cache.set(1, "early")
    bench.now_s = 150
    bench.cache.set(2, "late")
    assert bench.cache.orgs() == ["late"]


def test_the_oldest_write_is_evicted():
    cache = Bench(max_entries=2).cache
    for org in "abac":
        cache.set(org, org)
    assert cache.orgs() == ["a", "c"]
    with pytest.raises(ValueError, match="max_entries"):
        Bench(max_entries=0)


@on_a_loop
@pytest.mark.parametrize("value", ["value", None, 0])
async def test_fifty_cold_readers_share_one_fetch_and_later_ones_need_none(value):
    bench = Bench()
    readers = [await bench.read() for _ in range(50)]
    await bench.reply(value)
    readers.append(await bench.read())
    assert [reader.result() for reader in readers] == [value] * 51
    assert len(bench.fetches) == 1


@on_a_loop
async def test_one_organisation_does_not_wait_for_another():
    bench = Bench()
    slow, quick = await bench.read("slow"), await bench.read("quick")
    await bench.reply("answer")
    assert (slow.done(), quick.result()) == (False, "answer")
    await bench.reply("at last", 0)
    assert slow.result() == "at last"


@on_a_loop
async def test_stale_readers_are_answered_at_once_and_share_one_refresh():
    bench = await Bench().refreshing()
    assert (await bench.read()).result() == "old"
    await bench.reply("new")
    assert ((await bench.read()).result(), len(bench.fetches)) == ("new", 1)


@on_a_loop
async def test_an_expired_entry_is_not_served_even_when_the_fetch_fails():
    bench, error = Bench(), ConnectionError("down")
    bench.cache.set("old")
    bench.now_s = 150
    readers = [await bench.read(), await bench.read()]
    await bench.reply(error)
    assert [reader.exception() for reader in readers] == [error, error]
    again = await bench.read()
    await bench.reply("new")
    assert again.result() == "new"


@on_a_loop
async def test_age_counts_from_the_start_of_the_fetch():
    bench = Bench()
    await bench.read()
    bench.now_s = 29
    await bench.reply("slow")
    bench.now_s = 30
    assert bench.cache.freshness() == "stale"


@on_a_loop
async def test_a_strict_reader_sits_out_a_fetch_that_is_too_old_for_it():
    bench = Bench()
    await bench.read()
    bench.now_s = 10
    strict = await bench.read(stale_s=5)
    assert len(bench.fetches) == 1
    await bench.reply("ten seconds old")
    await bench.reply("new")
    assert strict.result() == "new"


@on_a_loop
async def test_a_failed_refresh_keeps_the_value_and_is_tried_again_after_a_backoff():
    bench, error = await Bench().refreshing(), ConnectionError("down")
    await bench.reply(error)
    assert ((await bench.read()).result(), len(bench.fetches)) == ("old", 1)
    assert bench.cache.last_error() is error
    bench.now_s += RetryPolicy.first_delay_s
    await bench.read()
    await bench.reply("new")
    assert (bench.cache.peek(), bench.cache.last_error()) == ("new", None)


@on_a_loop
async def test_a_failed_refresh_is_not_reported_to_the_loop():
    reports = []
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: reports.append(context))
    bench = await Bench().refreshing()
    await bench.reply(ConnectionError("down"))
    del bench
    gc.collect()
    assert reports == []


@on_a_loop
@pytest.mark.parametrize("overtake", [lambda cache: None, SnapshotCache.clear])
@pytest.mark.parametrize(("asked_s", "wait_s"), [(20, 20), (86_400, 300)])
async def test_retry_after_holds_up_every_fetch(overtake, asked_s, wait_s):
    bench = Bench()
    first = await bench.read()
    overtake(bench.cache)
    await bench.reply(RateLimited("429", asked_s))
    assert first.exception().retry_after_s == asked_s
    bench.now_s = 5
    assert (await bench.read()).exception().retry_after_s == wait_s - 5
    assert len(bench.fetches) == 1
    bench.now_s = wait_s
    reader = await bench.read()
    await bench.reply("value")
    assert reader.result() == "value"


@on_a_loop
async def test_a_hung_fetch_times_out_even_if_it_ignores_the_cancel_and_its_answer_is_dropped():
    release = asyncio.Event()

    async def stubborn(org):
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await release.wait()
        return "too late"

    cache = SnapshotCache(stubborn, retry=RetryPolicy(call_timeout_s=0.01))
    cache.set("old")
    with pytest.raises(OutcomeUnknown, match=r"no reply within 0\.01 s"):
        await cache.get(stale_s=0)
    release.set()
    await settle()
    assert cache.peek() == "old"


@on_a_loop
async def test_a_slow_refresh_does_not_undo_a_set():
    bench = await Bench().refreshing()
    bench.cache.set("set")
    await bench.reply("slow")
    assert bench.cache.peek() == "set"


@on_a_loop
async def test_a_set_answers_the_readers_who_wait():
    bench = Bench()
    reader = await bench.read()
    bench.cache.set("set")
    await bench.reply(ConnectionError("nobody needs this fetch now"))
    assert (reader.result(), bench.cache.peek()) == ("set", "set")


@on_a_loop
@pytest.mark.parametrize("clear", [SnapshotCache.clear, SnapshotCache.clear_all])
async def test_a_fetch_from_before_a_clear_answers_only_the_readers_from_before_it(clear):
    bench = Bench()
    before = await bench.read()
    clear(bench.cache)
    after = await bench.read()
    await bench.reply("before", 0)
    assert (before.result(), after.done(), bench.cache.orgs()) == ("before", False, [])
    await bench.reply("after", 1)
    assert (after.result(), bench.cache.peek()) == ("after", "after")


@on_a_loop
async def test_a_cancelled_reader_leaves_the_fetch_to_the_rest():
    bench = Bench()
    first, second = await bench.read(), await bench.read()
    first.cancel()
    await settle()
    await bench.reply("value")
    assert (first.cancelled(), second.result()) == (True, "value")


@on_a_loop
async def test_closing_ends_the_fetches_and_tells_their_readers():
    bench = await Bench().refreshing()
    reader = await bench.read("cold")
    await bench.cache.aclose()
    with pytest.raises(OutcomeUnknown, match="cancelled"):
        await reader
    assert all(fetch.cancelled() for fetch in bench.fetches)
    assert (asyncio.all_tasks(), bench.cache.peek()) == ({asyncio.current_task()}, "old")


def test_a_refresh_cut_off_with_its_loop_does_not_block_the_next_loop():
    bench = Bench()
    asyncio.run(bench.refreshing())
    bench.now_s += 200

    async def again():
        reader = await bench.read()
        await bench.reply("new")
        return reader.result()

    assert asyncio.run(again()) == "new"
