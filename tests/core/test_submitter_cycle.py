"""The submit cycle on a real event loop and a real disk, against the fake platform."""

import asyncio
import json
import logging
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from simkit.core import FileStore, RetryPolicy, SubmitCandidate, Submitter, SubmitterSettings
from simkit.fakes.model import load_model
from simkit.fakes.tasks.queue import FakeTasks
from simkit.ports import (
    MalformedTaskReply,
    NoCapacity,
    OutcomeUnknown,
    QueuedTask,
    RateLimited,
    StateError,
    TaskApiError,
    TaskCapabilities,
    TaskPage,
    Unavailable,
)

pytestmark = pytest.mark.asyncio
SAMPLES = Path(__file__).parents[1] / "samples" / "submitter"
TOKEN = FakeTasks.token
QUICK = RetryPolicy(attempts=2, first_delay_s=0.001)
SENT = ("submitted", "task_add_response")


class Platform:
    """The fake behind an async port. Tasks are listed at once unless `hides_new` is set."""

    capabilities = TaskCapabilities(0, 0)

    def __init__(self):
        self.now_s = 100.0
        self.fake = FakeTasks(load_model().tasks, lambda: self.now_s)
        self.requests, self.calls = [], []
        self.before_add, self.after_add, self.pages = [], [], []
        self.hides_new = False

    async def add(self, token, request):
        self.calls.append("add")
        self.requests.append(request)
        await self._meet(self.before_add)
        task = self.fake.add(token, request)
        await self._meet(self.after_add)
        return task

    async def list(self, token, cursor=None):
        self.calls.append("list")
        self.now_s += 0 if self.hides_new else 2
        return await self._meet(self.pages) or self.fake.list(token, cursor)

    async def _meet(self, script):
        await asyncio.sleep(0)
        if isinstance(next_ := script.pop(0) if script else None, Exception):
            raise next_
        return await next_() if callable(next_) else next_

    @property
    def models(self):
        return [task.model_id for task in self.fake.tasks if not task.by_stranger]


@pytest.fixture
def platform():
    return Platform()


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state" / "submitted.json"


@pytest.fixture
def make(platform, state):
    def make(*, gate=None, store=None, retry=QUICK, **changes):
        settings = SubmitterSettings(
            enabled=True, token=TOKEN, strategy_id="s-1", state_file=state, default_gpus=("c-500",)
        )
        return Submitter(platform, replace(settings, **changes), store, gate=gate, retry=retry)

    return make


async def outcomes(submitter, candidates=("a/one",)):
    return [(d.action, d.reason) for d in await submitter.run_cycle(candidates)]


async def test_an_add_has_six_fields_and_a_decision_on_one_line(make, platform, caplog):
    caplog.set_level(logging.INFO, "simkit.submitter")
    platform.fake.add_as_stranger()
    entries = ["https://models.example/A/One", {"url": "a/two", "skip": "two\nlines"}]
    sent, skipped = await make().run_cycle(entries)
    [request] = platform.requests
    assert list(vars(request).values())[:5] == [
        *(entries[0], "text-generation", "MetaX_c-500", "vllm", "s-1")
    ]
    config = yaml.safe_load(request.config_params)
    assert (config["max_model_len"], config["top_p"], config["api"]) == (4096, 0.9, "completion")
    assert config["sut_config"] == config["ref_config"]
    assert config["sut_config"]["values"]["command"][-2:] == ["-tp", "1"]
    assert caplog.messages == [str(sent), str(skipped)]
    assert str(sent).startswith(
        "action=submitted reason=task_add_response model=a/one gpu=MetaX_c-500 queue_before=1 "
        "http=200 code=0 task_id=2 framework=vllm max_model_len=4096 gpu_num=1 config_digest="
    )
    assert str(skipped) == 'action=skip reason=pending_filter model=a/two detail="two\\nlines"'


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"enabled": False, "cycle_cap": 0}, "disabled"),
        ({"token": " "}, "missing_token"),
        ({"strategy_id": ""}, "missing_strategy_id"),
        ({"stop_file": SAMPLES / "candidates.md"}, "stop_file"),
        ({"gate": lambda: "maintenance"}, "maintenance"),
        ({"gate": lambda: 1 / 0}, "gate_failed"),
        ({"gate": lambda: False}, "gate_failed"),
        *(({"cycle_cap": cap}, "invalid_cycle_cap") for cap in (0, None, True, 1.5)),
        ({"candidate_files": ()}, "no_candidates"),
        ({"candidate_files": SAMPLES / "absent.md"}, "candidate_read_failed"),
    ],
)
async def test_a_cycle_that_may_not_begin_calls_nobody(make, platform, changes, reason):
    assert await outcomes(make(**changes), None) == [("hold", reason)]
    assert platform.calls == []


async def test_the_gate_is_checked_again_before_each_send(make, platform):
    submitter = make(gate=lambda: "closed" if platform.calls[-2:] == ["add", "list"] else None)
    assert await outcomes(submitter, ["a/one", "a/two"]) == [SENT, ("hold", "closed")]
    assert await submitter.reservations() == {"a/one": "accepted"}


async def test_one_default_list_is_enough(make, platform, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert await outcomes(make(), None) == [("hold", "candidate_read_failed")]
    (tmp_path / "data").mkdir()
    shutil.copy(SAMPLES / "candidates.md", "data/pending-submit.md")
    assert await outcomes(make(), None) == [SENT, SENT, ("skip", "pending_filter")]
    assert [request.framework for request in platform.requests] == ["vllm", "llamacpp"]


async def test_priority_is_section_then_foothold_and_otherwise_stable(make, platform):
    candidates = [
        SubmitCandidate("a/four"),
        SubmitCandidate("a/five"),
        SubmitCandidate("a/three", foothold_class="verified_reuse"),
        SubmitCandidate("a/two", section="a"),
        SubmitCandidate("a/one", section="A", foothold_class="verified_reuse"),
    ]
    await make(cycle_cap=5).run_cycle(candidates)
    assert platform.models == ["a/one", "a/two", "a/three", "a/four", "a/five"]


async def test_each_skip_has_its_reason_and_spares_the_rest(make, platform):
    platform.fake.add_as_stranger("https://models.example/A/Theirs")
    expected = [
        ({"url": "a/one"}, "task_add_response"),
        ({"url": "a/one", "name": "An 8-bit GPTQ"}, "banned:quantised"),
        ({"url": "a/two-%47ptq"}, "banned:quantised"),
        ({"url": "https://mirror.example/A/ONE/", "skip": "x"}, "duplicate"),
        ({"url": "a/two", "skip_reason": "too large", "gpu": "abacus"}, "pending_filter"),
        ({"url": "a/two", "gpu": "abacus"}, "gpu_unmapped"),
        ({"url": "a/two", "framework": "other"}, "config_failed"),
        ({"url": "<org>/two"}, "placeholder"),
        ({"url": "a/theirs"}, "duplicate"),
        ({"url": "a/two", "targetGpu": ["c-500"]}, "bad_candidate"),
        (None, "bad_candidate"),
        ({"url": "a/two"}, "task_add_response"),
        ({"url": "a/three", "gpu": "abacus"}, "cycle_cap"),
    ]
    submitter = make(banned={"quantised": "gptq|awq"}, cycle_cap=2)
    decisions = await submitter.run_cycle(entry for entry, _ in expected)
    assert [decision.reason for decision in decisions] == [reason for _, reason in expected]
    assert platform.models == ["a/one", "a/two"]


async def test_the_config_differs_by_gpu_and_framework(make, platform):
    command = {"values": {"command": ["sh", "-c", "serve > log"]}}
    configs = {
        "vllm": {"max_model_len": 8192},
        "Vastai_va16/vllm": {"sut_config": {"gpu_num": 2}, "ref_config": command},
        "hygon_k100-ai/vllm": {"lang": "<language>"},
    }
    submitter = make(configs=configs, gpu_aliases={"big": "Vastai_va16"})
    entry = {"url": "a/one", "try_next_gpus": ["abacus", "HYGON K100 AI", "big"]}
    assert await outcomes(submitter, [entry, "a/two"]) == [SENT, SENT]
    special, usual = (yaml.safe_load(request.config_params) for request in platform.requests)
    assert platform.requests[0].target_gpu == "Vastai_va16"
    assert special["sut_config"]["values"]["command"][-3:] == ["8192", "-tp", "2"]
    assert special["ref_config"] == {"gpu_num": 1, **command}
    assert usual["sut_config"]["values"]["command"][-3:] == ["8192", "-tp", "1"]


async def test_a_gpu_that_is_turned_down_falls_back_to_the_next(make, platform):
    platform.before_add = [NoCapacity("full")]
    entry = {"url": "a/one", "try_next_gpus": ["va16", "Biren_166m"], "targetGpu": "c-500"}
    decisions = await make().run_cycle([entry])
    assert [(d.action, d.gpu) for d in decisions] == [
        ("rejected", "Vastai_va16"),
        ("rejected", "Biren_166m"),
        ("submitted", "MetaX_c-500"),
    ]


async def test_an_invalid_request_does_not_starve_those_behind_it(make, platform):
    submitter, entries = make(cycle_cap=1), [{"url": "a/one", "gpu": "Biren_166m"}, "a/two"]
    rejected = ("rejected", "task_add_response")
    assert await outcomes(submitter, entries) == [rejected, ("hold", "cycle_cap")]
    assert await outcomes(submitter, entries) == [("skip", "refused"), SENT]
    assert (await submitter.forget("A/One"), await submitter.forget("a/one")) == (True, False)
    assert (await outcomes(submitter, entries))[0] == rejected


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


async def test_a_long_retry_after_ends_the_cycle(make, platform):
    platform.before_add = [RateLimited("slow down", 3600)]
    assert (await outcomes(make(), ["a/one", "a/two"]))[1:] == [("hold", "rate_limited")]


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


async def test_the_token_is_removed_from_text_that_others_wrote(make):
    entries = [{"url": f"a/{TOKEN.upper()}", "skip": f"see {TOKEN}"}]
    [decision] = await make().run_cycle(entries)
    assert (decision.model, decision.detail) == ("a/<token>", "see <token>")


async def test_models_that_the_platform_cannot_find_do_not_starve_the_rest(make, platform):
    listed = ["a/typo", "a/late", "a/good"]
    platform.before_add = [TaskApiError.from_reply(200, 40400, "no such model")] * 2
    await make(cycle_cap=2).run_cycle(listed)
    await make(cycle_cap=1).run_cycle(listed)
    assert platform.models == ["a/good"]
    platform.before_add = [TaskApiError.from_reply(200, 40400, "no such model")]
    await make(cycle_cap=1).run_cycle(listed)
    await make(cycle_cap=1).run_cycle(listed)
    assert platform.models == ["a/good", "a/late"]


async def test_a_forgotten_model_has_its_priority_back(make, platform):
    platform.before_add = [TaskApiError.from_reply(200, 40400, "no such model")]
    await make().run_cycle(["a/late"])
    assert await make().forget("a/late")
    await make(cycle_cap=1).run_cycle(["a/late", "a/good"])
    assert platform.models == ["a/late"]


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


async def test_projects_in_one_subgroup_are_each_sent_once(make, platform):
    async def list_in_full(token, cursor=None):
        names = [it.model_address.split("/", 3)[3] for it in platform.requests]
        tasks = [QueuedTask(number, it, "g", "success") for number, it in enumerate(names, 1)]
        return TaskPage(tuple(tasks), None, len(tasks))

    platform.list = list_in_full
    projects = ["https://gitlab.example/lab/llm/a", "https://gitlab.example/lab/llm/b"]
    assert await outcomes(make(), projects) == [SENT, SENT]
    assert await outcomes(make(), projects) == [("skip", "duplicate")] * 2


async def test_a_project_that_is_known_by_two_parts_is_not_sent_again(make, platform, state):
    project = ["https://gitlab.example/lab/llm/a"]
    platform.after_add.append(OutcomeUnknown("no reply"))
    assert await outcomes(make(), project) == [("unknown", "transport_error")]
    assert await outcomes(make(), project) == [("skip", "duplicate")]
    assert platform.models == ["lab/llm"]
    state.write_text('{"format": 1, "submitted": ["lab/vision"]}')
    assert await outcomes(make(), ["gitlab.example/lab/vision/a"]) == [("skip", "duplicate")]
