"""Steps and the registry, on a real event loop with real child processes."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest

from simkit.core import PipelineStep, RunRegistry, SubprocessRunner
from simkit.core.pipelines import run as run_module
from simkit.ports import Command, NotFound

pytestmark = [pytest.mark.asyncio, pytest.mark.skipif(os.name != "posix", reason="uses sh")]


def sh(label, script, **options):
    return PipelineStep(label, ("sh", "-c", script), **options)


def registry(**options):
    return RunRegistry(SubprocessRunner(), **{"grace_s": 0.2, **options})


async def finished(pipeline, **options):
    async with registry() as runs:
        run_id = runs.start(pipeline, **options)
        events = [event async for event in runs.subscribe(run_id)]
        return await runs.wait(run_id), events


def lines(events):
    return [event.data["line"] for event in events if event.kind == "log"]


def statuses(events):
    return [event.data["status"] for event in events if event.kind == "status"]


async def line_starting(runs, run_id, prefix):
    async for event in runs.subscribe(run_id, ["log"]):
        if event.data["line"].startswith(prefix):
            return event.data["line"]
    raise AssertionError(f"no line starts with {prefix}")


async def ends(pid):
    """A zombie counts: it is dead, and only waits for init."""
    async with asyncio.timeout(20):
        while True:
            try:
                os.kill(pid, 0)
                if sys.platform == "linux" and ") Z" in Path(f"/proc/{pid}/stat").read_text():
                    return True
            except (ProcessLookupError, FileNotFoundError):
                return True
            await asyncio.sleep(0.01)


async def test_predicates_allowed_failures_and_capture():
    report, events = await finished(
        [
            sh("probe", "echo out; echo err >&2; exit 3", allow_failure=True, capture=True),
            sh("if-3", "true", only_if="probe", only_if_codes=(1, 3)),
            sh("if-0", "true", only_if="probe"),
            sh("after-skipped", "true", only_if="if-0"),
        ]
    )
    assert (report.status, report.exit_code) == ("succeeded", 0)
    assert report.exit_codes == {"probe": 3, "if-3": 0}
    assert report.outputs == {"probe": "out\nerr"}
    assert statuses(events) == ["running", "succeeded"]
    assert events[-1].kind == "status"


@pytest.mark.parametrize(
    ("step", "exit_code", "words"),
    [
        (sh("bad", "exit 7"), 7, "step bad exited with 7"),
        (sh("bad", "kill -9 $$"), -9, "exited with -9"),
        (sh("bad", "sleep 600", timeout_s=0.05), 124, "took more than 0.05 s"),
        (PipelineStep("bad", ["no-such-program"], allow_failure=True), 127, "no-such-program"),
        (sh("bad", "true", cwd="/no/such/folder"), 127, "in /no/such/folder"),
        (sh("bad", "echo \0"), 127, "null byte"),
    ],
)
async def test_a_failure_stops_the_run_and_reaches_the_callback(step, exit_code, words):
    told = []
    report, events = await finished([step, sh("later", "true")], on_done=told.append)
    assert (report.status, report.exit_code) == ("failed", exit_code)
    assert words in report.message
    assert "later" not in report.exit_codes
    assert statuses(events) == ["running", "failed"]
    assert told == [report]


async def test_a_step_that_may_fail_may_time_out():
    slow = sh("slow", "sleep 600", timeout_s=0.05, allow_failure=True)
    report, _ = await finished([slow, sh("next", "true")])
    assert report.exit_codes == {"slow": 124, "next": 0}


async def test_each_step_has_its_own_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("OUTER", "outer")
    show = ("/bin/sh", "-c", 'echo "$OUTER/$OWN/$1"', "sh", "$(text) *")
    report, _ = await finished(
        [
            PipelineStep("added", show, env={"OWN": "a"}, capture=True),
            PipelineStep("alone", show, env={"OWN": "b"}, inherit_env=False, capture=True),
            sh("where", "pwd -P", cwd=str(tmp_path), capture=True),
        ]
    )
    assert report.outputs == {
        "added": "outer/a/$(text) *",
        "alone": "/b/$(text) *",
        "where": str(tmp_path.resolve()),
    }


async def test_secrets_reach_the_child_and_nothing_else(tmp_path):
    step = sh("leaky", 'echo "is $KEY."; exit 1', secrets={"KEY": "hunter2"}, capture=True)
    report, events = await finished([step], log_path=tmp_path / "log")
    assert report.outputs["leaky"] == "is ***."
    assert "hunter2" not in f"{step}{report}{events}{(tmp_path / 'log').read_text()}"


async def test_the_log_is_appended_to_across_steps_and_runs(tmp_path):
    path = tmp_path / "logs" / "run.log"
    await finished([sh("a", "echo one"), sh("b", r"printf 'caf\351'")], log_path=path)
    await finished([sh("c", "echo three")], log_path=path)
    assert path.read_text("utf-8").splitlines() == [
        *("[a] starts", "one", "[b] starts", "caf\ufffd", "succeeded"),
        *("[c] starts", "three", "succeeded"),
    ]


async def test_a_log_that_cannot_be_written_is_mentioned_once(tmp_path):
    report, events = await finished([sh("a", "echo one; echo two")], log_path=tmp_path)
    assert report.status == "succeeded"
    assert report.message.count("is incomplete") == 1
    assert lines(events)[-2:] == ["one", "two"]


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_callbacks_error_is_contained(is_async, caplog):
    def broken(report):
        raise RuntimeError("oops")

    async def broken_later(report):
        await asyncio.sleep(0)
        broken(report)

    report, _ = await finished([], on_done=broken_later if is_async else broken)
    assert report.status == "succeeded"
    assert "oops" in caplog.text


async def test_a_pipeline_that_raises_fails_its_run():
    async def pipeline(run):
        run.measure("energy", watts=300, gpu_index=0)
        raise KeyError("typo")

    report, events = await finished(pipeline)
    assert (report.status, report.exit_code, report.message) == ("failed", 1, "KeyError: 'typo'")
    assert events[1].data == {"watts": 300, "gpu_index": 0}


@pytest.mark.parametrize("allow_failure", [False, True])
@pytest.mark.parametrize("traps", ["", "trap '' INT TERM;"], ids=["willing", "stubborn"])
async def test_cancel_ends_the_whole_process_group(allow_failure, traps):
    script = f"{traps} sleep 600 & echo pids $$ $!; wait"
    async with registry() as runs:
        run_id = runs.start([sh("tree", script, allow_failure=allow_failure), sh("next", "true")])
        pids = (await line_starting(runs, run_id, "pids")).split()[1:]
        assert await asyncio.gather(runs.cancel(run_id), runs.cancel(run_id)) == [True, True]
        assert [await ends(int(pid)) for pid in pids] == [True, True]
        events = [event async for event in runs.subscribe(run_id)]
        assert statuses(events) == ["running", "cancelled"]
        assert "[next] starts" not in lines(events)
        assert not await runs.cancel(run_id)


async def test_a_cancelled_child_gets_to_tidy_up(tmp_path):
    script = "trap 'touch tidied; exit' INT; echo ready; while :; do sleep 0.02; done"
    async with registry(grace_s=60) as runs:
        run_id = runs.start([sh("tidy", script, cwd=str(tmp_path))])
        await line_starting(runs, run_id, "ready")
        assert await runs.cancel(run_id)
    assert (tmp_path / "tidied").exists()


@pytest.mark.parametrize("turns", range(8))
async def test_cancel_at_each_turn_of_the_loop_leaves_no_child(turns):
    runner = SubprocessRunner()
    runs = RunRegistry(runner, grace_s=0.2)
    run_id = runs.start([PipelineStep("sleep", ["sleep", "600"])])
    for _ in range(turns):
        await asyncio.sleep(0)
    assert await runs.cancel(run_id)
    assert statuses([event async for event in runs.subscribe(run_id)])[-1] == "cancelled"
    assert not runner._children


async def test_a_cancel_while_a_timed_out_child_is_being_stopped_is_not_lost():
    script = "trap '' INT TERM; sleep 600"
    stopping = asyncio.Event()

    class Runner(SubprocessRunner):
        async def stop(self, child_id, grace_s):
            stopping.set()
            await super().stop(child_id, grace_s)

    runs = RunRegistry(Runner(), grace_s=0.1)
    run_id = runs.start([sh("a", script, timeout_s=0.05, allow_failure=True), sh("b", "true")])
    await stopping.wait()
    assert await runs.cancel(run_id)
    assert runs.get(run_id).exit_codes == {}


async def test_leaving_the_registry_cancels_its_runs():
    async with registry() as runs:
        run_id = runs.start([sh("long", "echo pid $$; exec sleep 600")])
        pid = int((await line_starting(runs, run_id, "pid")).split()[1])
    assert runs.get(run_id).status == "cancelled"
    assert await ends(pid)


async def test_a_background_job_neither_holds_up_nor_outlives_its_step():
    report, _ = await finished([sh("daemon", "sleep 600 & echo $!", capture=True)])
    assert report.status == "succeeded"
    assert await ends(int(report.outputs["daemon"]))


async def test_a_flood_of_output_is_read_whole_in_bounded_pieces():
    runner = SubprocessRunner()
    child = await runner.start(Command(("head", "-c", "6000000", "/dev/zero")))
    await asyncio.sleep(0.1)
    pieces = [await runner.read(child, 60)]
    while pieces[-1].exit_code is None:
        pieces.append(await runner.read(child, 60))
    assert sum(len(piece.data) for piece in pieces) == 6_000_000
    assert max(len(piece.data) for piece in pieces) < 2 * 2**20
    with pytest.raises(NotFound):
        await runner.read(child, 0)


async def test_memory_is_bounded_and_only_a_late_subscriber_misses_events(monkeypatch):
    monkeypatch.setattr(run_module, "MAX_CAPTURED_CHARS", 10)
    async with registry(events_kept=200) as runs:
        run_id = runs.start([sh("count", "seq 3000", capture=True)])
        early = [event async for event in runs.subscribe(run_id)]
        late = [event async for event in runs.subscribe(run_id)]
        resumed = [event async for event in runs.subscribe(run_id, after=early[-3].number)]
    assert lines(early)[1:] == [str(number) for number in range(1, 3001)]
    assert late[0].data["line"] == "2803 earlier events are no longer kept"
    assert late[1:] == early[-200:]
    assert resumed == early[-2:]
    assert runs.get(run_id).outputs["count"] == "2999\n3000"


async def test_only_the_latest_ended_runs_are_kept():
    async with registry(ended_runs_kept=2) as runs:
        going = runs.start(lambda run: asyncio.Event().wait(), name="going")
        ids = [(await runs.wait(runs.start([], name=name))).id for name in "abc"]
        assert [report.name for report in runs.runs()] == ["c", "b", "going"]
        assert runs.get(going).status == "running"
        assert runs.get(ids[0]) is None
        assert not await runs.cancel(ids[0])
        with pytest.raises(LookupError, match=ids[0]):
            runs.subscribe(ids[0])


async def test_a_line_cannot_break_out_of_its_sse_frame():
    async def pipeline(run):
        run.log("one\n\nevent: status\u2028")

    report, events = await finished(pipeline)
    number, kind, data, blank = events[1].sse().splitlines()
    assert (number, kind, blank) == ("id: 2", "event: log", "")
    assert json.loads(data.removeprefix("data: ")) == {
        "kind": "log",
        "run_id": report.id,
        "level": "info",
        "line": "one\n\nevent: status\u2028",
    }


async def test_mistakes_in_steps_are_refused_before_anything_runs():
    with pytest.raises(ValueError, match="only_if names 'b', no earlier step"):
        registry().start([sh("a", "true", only_if="b"), sh("b", "true")])
    with pytest.raises(ValueError, match="two steps have the label 'a'"):
        registry().start([sh("a", "true"), sh("a", "true")])
    with pytest.raises(ValueError, match="argv must list"):
        PipelineStep("a", "ls -l")
    for timeout_s in (float("nan"), float("inf"), 0):
        with pytest.raises(ValueError, match="timeout_s"):
            sh("a", "true", timeout_s=timeout_s)


@pytest.mark.parametrize("limit", ["events_kept", "ended_runs_kept"])
async def test_a_registry_must_keep_at_least_one_of_each(limit):
    async with registry(**{limit: 1}) as runs:
        assert (await runs.wait(runs.start([]))).status == "succeeded"
    with pytest.raises(ValueError, match="at least 1"):
        registry(**{limit: 0})


async def test_a_callback_cannot_start_a_run_that_outlives_the_registry(caplog):
    steps = [sh("work", "sleep 60")]
    async with registry() as runs:
        runs.start(steps, on_done=lambda _: runs.start(steps))
    assert [report.status for report in runs.runs()] == ["cancelled"]
    assert "the registry is closed" in caplog.text


EXITS_WHILE_STARTING = """
import asyncio
from simkit.core import PipelineStep, RunRegistry, SubprocessRunner

async def main(turns):
    runs = RunRegistry(SubprocessRunner(), grace_s=0.2)
    runs.start([PipelineStep("work", ("sleep", "60"))])
    for _ in range(turns):
        await asyncio.sleep(0)
    return runs

print(*{asyncio.run(main(turns)).runs()[0].status for turns in range(9)})
"""


async def test_a_program_that_ends_while_a_child_is_starting_does_not_hang():
    argv = (sys.executable, "-c", EXITS_WHILE_STARTING)
    report, _ = await finished([PipelineStep("program", argv, capture=True, timeout_s=40)])
    assert report.status == "succeeded"
    assert "cancelled" in report.outputs["program"].splitlines()
