"""What a submit cycle sends, in what order, and what it skips."""

import logging
import shutil
from pathlib import Path

import pytest
import yaml

from simkit.core import SubmitCandidate
from simkit.ports import (
    NoCapacity,
    QueuedTask,
    RateLimited,
    TaskApiError,
    TaskPage,
)
from tests.submitter_rig import SENT, TOKEN, outcomes

pytestmark = pytest.mark.asyncio
SAMPLES = Path(__file__).parents[1] / "samples" / "submitter"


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


async def test_a_long_retry_after_ends_the_cycle(make, platform):
    platform.before_add = [RateLimited("slow down", 3600)]
    assert (await outcomes(make(), ["a/one", "a/two"]))[1:] == [("hold", "rate_limited")]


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


async def test_projects_in_one_subgroup_are_each_sent_once(make, platform):
    async def list_in_full(token, cursor=None):
        names = [it.model_address.split("/", 3)[3] for it in platform.requests]
        tasks = [QueuedTask(number, it, "g", "success") for number, it in enumerate(names, 1)]
        return TaskPage(tuple(tasks), None, len(tasks))

    platform.list = list_in_full
    projects = ["https://gitlab.example/lab/llm/a", "https://gitlab.example/lab/llm/b"]
    assert await outcomes(make(), projects) == [SENT, SENT]
    assert await outcomes(make(), projects) == [("skip", "duplicate")] * 2
