"""How the submitter reads the queue, and counts what is in it."""

from dataclasses import replace

import pytest

from simkit.ports import (
    MalformedTaskReply,
    OutcomeUnknown,
    QueuedTask,
    TaskApiError,
    TaskPage,
    Unavailable,
)
from tests.submitter_rig import QUICK, SENT, TOKEN, outcomes

pytestmark = pytest.mark.asyncio


async def test_every_page_is_read_before_each_add(make, platform):
    for _ in range(3):
        platform.fake.add_as_stranger()
    decisions = await make().run_cycle(["a/one", "a/two", "a/three"])
    assert [(d.reason, d.queue_before) for d in decisions][1:] == [(SENT[1], 4), ("queue>=5", 5)]
    assert platform.calls == ["list", "list", "add"] * 2 + ["list"] * 3


async def test_own_adds_count_before_they_are_listed(make, platform):
    platform.hides_new = True
    found = await outcomes(make(threshold=2), ["a/one", "a/two", "a/three"])
    assert found == [SENT, SENT, ("hold", "queue>=2")]


async def test_a_task_that_has_left_the_listing_stops_counting_and_stays_reserved(make, platform):
    await make().run_cycle(["a/one"])
    platform.now_s = platform.fake.drained_at_s()
    platform.fake.archive()
    assert await outcomes(make(threshold=1), ["a/one", "a/two"]) == [("skip", "duplicate"), SENT]


async def test_an_unknown_status_counts_as_queued(make, platform):
    tasks = [QueuedTask(n, f"x/{n}", "g", s) for n, s in enumerate(["paused", "FAILED", "success"])]
    platform.pages = [TaskPage(tuple(tasks), None, 3)]
    assert (await make().run_cycle(["a/one"]))[0].queue_before == 1


ONE, TWO = (QueuedTask(n, f"x/{n}", "g", "waiting") for n in (1, 2))


@pytest.mark.parametrize(
    ("pages", "why"),
    [
        ([TaskApiError.from_reply(401, None, TOKEN)], "missing/invalid_token"),
        ([TaskApiError.from_reply(502, None, TOKEN)], "http_error"),
        ([TaskApiError.from_reply(200, 50000, TOKEN)], "platform_error"),
        ([OutcomeUnknown(TOKEN)], "transport/http_error"),
        *(([MalformedTaskReply(p)], f"malformed_{p}") for p in ("json", "data", "records")),
        ([TaskPage((ONE,), "2", 2), TaskPage((TWO,), None, 3)], "pagination_total_changed"),
        ([TaskPage((ONE,), "2", 2), TaskPage((ONE,), None, 2)], "pagination_inconsistent"),
        ([TaskPage((), "2", 2)], "pagination_inconsistent"),
        ([TaskPage((ONE,), None, 2)], "incomplete_pagination"),
        *(([TaskPage((), None, total)], "invalid_count") for total in (-1, "0", False)),
        ([KeyError(TOKEN)], "reader_error"),
    ],
)
async def test_a_failed_read_holds_with_a_fixed_word(make, platform, pages, why):
    platform.pages = pages * QUICK.attempts
    [decision] = await make().run_cycle(["a/one", "a/two"])
    assert (decision.action, decision.reason) == ("hold", f"queue_read_failed:{why}")
    assert TOKEN not in repr(decision)
    assert platform.requests == []


async def test_a_passing_read_error_and_two_empty_listings_are_seen_through(make, platform):
    platform.fake.add_as_stranger()
    platform.pages = [Unavailable("refused"), TaskPage(()), TaskPage(())]
    assert await outcomes(make(threshold=1)) == [("hold", "queue>=1")]


async def test_listed_duplicates_cost_one_listing_between_them(make, platform):
    await make().run_cycle(["a/one"])
    for number in range(30):
        platform.now_s += 1e4
        platform.fake.add(TOKEN, replace(platform.requests[0], model_address=f"old/m{number}"))
    platform.now_s += 1e6
    platform.calls.clear()
    await make().run_cycle(["old/m0"])
    one_listing = len(platform.calls)
    platform.calls.clear()
    candidates = [*(f"old/m{number}" for number in range(30)), "a/new"]
    assert await outcomes(make(), candidates) == [*[("skip", "duplicate")] * 30, SENT]
    assert platform.calls == ["list"] * 2 * one_listing + ["add"]
