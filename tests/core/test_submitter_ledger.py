"""What the submitter keeps on a real disk, and how it settles an add of unknown outcome."""

import asyncio
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from simkit.core import FileStore
from simkit.ports import (
    OutcomeUnknown,
    RateLimited,
    StateError,
    TaskApiError,
    Unavailable,
)
from tests.submitter_rig import QUICK, SENT, TOKEN, outcomes

pytestmark = pytest.mark.asyncio
SAMPLES = Path(__file__).parents[1] / "samples" / "submitter"


@pytest.mark.parametrize(
    ("error", "action", "reason"),
    [
        (Unavailable("refused"), "rejected", "transport_error"),
        (RateLimited("slow down", 0.001), "rejected", "task_add_response"),
        (TaskApiError.from_reply(200, 40100, TOKEN), "rejected", "task_add_response"),
        (TaskApiError.from_reply(200, 50001, TOKEN), "unknown", "task_add_response"),
        (OutcomeUnknown("timed out"), "unknown", "transport_error"),
        (KeyError(TOKEN), "unknown", "submit_error"),
    ],
)
async def test_only_a_definite_rejection_releases_at_once(make, platform, error, action, reason):
    submitter, platform.before_add = make(), [error]
    [decision] = await submitter.run_cycle(["a/one"])
    assert (decision.action, decision.reason) == (action, reason)
    assert decision.code == getattr(error, "code", None)
    assert TOKEN not in repr(decision)
    assert await submitter.reservations() == ({"a/one": "pending"} if action == "unknown" else {})
    assert await outcomes(submitter) == [SENT]


async def test_a_reply_that_never_comes_is_resolved_by_the_listing(make, platform):
    platform.after_add = [asyncio.Event().wait]
    impatient = make(retry=replace(QUICK, call_timeout_s=0.25))
    assert await outcomes(impatient) == [("unknown", "transport_error")]
    assert await outcomes(make()) == [("skip", "duplicate")]
    assert await make().reservations() == {"a/one": "submitted"}


async def test_a_cancelled_cycle_leaves_its_reservation_and_frees_the_lock(make, platform):
    async def cancel():
        cycle.cancel()
        await asyncio.sleep(0)

    platform.after_add = [cancel]
    cycle = asyncio.create_task(make().run_cycle(["a/one"]))
    with pytest.raises(asyncio.CancelledError):
        await cycle
    assert await make().reservations() == {"a/one": "pending"}
    assert await outcomes(make(lock_timeout_s=0)) == [("skip", "duplicate")]


async def test_a_failed_write_sends_nothing_and_reserves_nothing(make, platform, state):
    class FailsOnce(FileStore):
        async def write(self, document):
            self.write = super().write
            raise StateError("the disk is full")

    submitter = make(store=FailsOnce(state))
    assert await outcomes(submitter) == [("hold", "state_write_failed")]
    assert platform.requests == []
    assert await outcomes(submitter) == [SENT]


@pytest.mark.parametrize("text", ["", "[1]", '["a/b"', "{}", '{"format": 2}', "null"])
async def test_unreadable_state_holds_and_is_left_alone(make, state, text):
    state.parent.mkdir()
    state.write_text(text)
    [decision] = await make().run_cycle(["a/one"])
    assert (decision.reason, state.read_text()) == ("state_read_failed", text)
    assert str(state) in decision.detail


async def test_the_stored_format_is_read(make):
    stages = {"acme/old": "submitted", "acme/recent": "accepted", "acme/unsure": "pending"}
    assert await make(state_file=SAMPLES / "state-v1.json").reservations() == stages


async def test_a_list_of_keys_is_imported_in_place(make, state):
    state.parent.mkdir()
    shutil.copy(SAMPLES / "state-list-of-keys.json", state)
    assert await outcomes(make(), ["acme/older", "a/one"]) == [("skip", "duplicate"), SENT]
    assert json.loads(state.read_text()) == {
        "format": 1,
        "pending": [],
        "accepted": {"a/one": 1},
        "submitted": ["acme/old", "acme/older"],
        "refused": {},
        "not_found": [],
    }


async def test_a_lock_that_stays_taken_holds(make, platform):
    inside, leave = asyncio.Event(), asyncio.Event()
    platform.before_add = [lambda: inside.set() or leave.wait()]
    first = asyncio.create_task(outcomes(make()))
    await inside.wait()
    assert await outcomes(make(lock_timeout_s=0)) == [("hold", "state_lock_failed")]
    leave.set()
    assert await first == [SENT]


async def test_threads_with_their_own_loops_share_the_limit(make, platform):
    async def dawdle():
        time.sleep(0.002)

    def work(number):
        return asyncio.run(make(threshold=3).run_cycle(["a/shared", f"a/own-{number}"]))

    platform.before_add = [dawdle] * 12
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert len(platform.models) == len(set(platform.models)) == 3


async def test_a_project_that_is_known_by_two_parts_is_not_sent_again(make, platform, state):
    project = ["https://gitlab.example/lab/llm/a"]
    platform.after_add.append(OutcomeUnknown("no reply"))
    assert await outcomes(make(), project) == [("unknown", "transport_error")]
    assert await outcomes(make(), project) == [("skip", "duplicate")]
    assert platform.models == ["lab/llm"]
    state.write_text('{"format": 1, "submitted": ["lab/vision"]}')
    assert await outcomes(make(), ["gitlab.example/lab/vision/a"]) == [("skip", "duplicate")]
