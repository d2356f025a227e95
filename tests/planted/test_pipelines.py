"""Each bug is one change to the real pipelines, and `deploy-pipeline` must catch it."""

import asyncio
import os
from contextlib import nullcontext, suppress
from dataclasses import replace

import pytest

from simkit.core import MachineLedger, PipelineRun, PipelineStep, ProvisionPipeline, RunRegistry
from simkit.core.consistency import ConsistentReader
from simkit.core.pipelines import ledger, provision, run
from simkit.core.pipelines.events import EventStream
from simkit.core.pipelines.log_file import LogFile
from simkit.core.pipelines.output import Lines
from simkit.core.pipelines.steps import PipelineError
from simkit.ports import CommandNotStarted, PortError
from simkit.subjects import RegistrySubject
from tests.stock import caught

ENDINGS = "test_each_ending"
LOSSES = "test_each_way_to_lose_a_machine"


def expect(invariant, words, first=ENDINGS):
    finding = caught(RegistrySubject, "deploy-pipeline", invariant, first)
    assert words in finding.message
    return finding


def abandons_unless(wrap, skipped):
    """The ledger cleans up after every error but those of this type."""

    @wrap(ProvisionPipeline, "_wait_for_address")
    async def wait(real, pipeline, *args):
        try:
            return await real(pipeline, *args)
        except skipped:
            pipeline.ledger.skip = True
            raise

    @wrap(MachineLedger, "_abandon")
    async def abandon(real, self, *args):
        if not vars(self).pop("skip", False):
            await real(self, *args)


def test_a_failed_provision_leaves_its_machine(wrap):
    abandons_unless(wrap, Exception)
    expect("no-billing-leak", "its run ended as failed")


def test_a_cancelled_provision_leaves_its_machine(wrap):
    abandons_unless(wrap, asyncio.CancelledError)
    expect("no-billing-leak", "its run ended as cancelled")


def test_a_failed_machine_is_only_powered_off(monkeypatch):
    monkeypatch.setattr(MachineLedger, "_destroy", lambda self, key: self._cloud.power_off(key))
    expect("no-billing-leak", ", off")


def test_a_failed_build_is_forgotten_without_looking_for_its_machine(monkeypatch):
    async def abandon(self, claim, warn):
        if claim.record is not None:
            await self._forget(claim.record)

    monkeypatch.setattr(MachineLedger, "_abandon", abandon)
    expect("no-billing-leak", "its run ended as failed")


def test_a_create_is_sent_again_after_a_lost_reply(wrap):
    @wrap(MachineLedger, "_find_live")
    async def find_live(real, self, claim):
        return None if vars(self).get("creating") else await real(self, claim)

    @wrap(MachineLedger, "_create")
    async def create(real, self, *args):
        self.creating = True
        try:
            return await real(self, *args)
        finally:
            self.creating = False

    finding = expect("no-billing-leak", "still billed", LOSSES)
    assert "@machines.create" in finding.id


def test_a_machine_is_written_down_only_after_the_create(wrap):
    @wrap(MachineLedger, "_save")
    async def save(real, self, record):
        return await real(self, record) if record.id else record

    assert "machines.create" in expect("no-billing-leak", "still billed", LOSSES).id


def test_a_restarted_run_launches_a_second_machine(wrap):
    @wrap(MachineLedger, "_acquire")
    async def acquire(real, self, claim, spec, keep):
        if (left := await self._load(spec.name)) and left.id is None:
            await self._forget(left)
        return await real(self, claim, spec, keep)

    expect("no-billing-leak", "again made", LOSSES)


def test_a_dead_runs_machine_is_taken_over_whatever_it_was_made_from(wrap):
    @wrap(MachineLedger, "_free_name")
    async def free_name(real, self, left):
        if left.state == "provisioning":
            self.claim.record = left
        else:
            await real(self, left)

    @wrap(MachineLedger, "_acquire")
    def acquire(real, self, claim, spec, keep):
        self.claim = claim
        return real(self, claim, spec, keep)

    expect("status-truthful", "has an earlier run's image", LOSSES)


@pytest.mark.parametrize("remembers", [False, True], ids=["everywhere", "on disk"])
def test_a_create_in_doubt_is_struck_off_when_the_retries_run_out(wrap, remembers):
    @wrap(MachineLedger, "_create")
    async def create(real, self, claim, intent, spec):
        try:
            return await real(self, claim, intent, spec)
        except PipelineError:
            await self._forget(intent)
            # If the run remembers it, the machine is lost only if the process then dies.
            claim.record = claim.record if remembers else None
            raise

    assert "outage@machines.list" in expect("no-billing-leak", "still billed", LOSSES).id


def test_a_record_is_dropped_while_its_machine_is_not_yet_listed(monkeypatch):
    monkeypatch.setattr(ConsistentReader, "find_created", ConsistentReader.find)
    expect("no-billing-leak:kill-after@machines.create:1p", "still billed", LOSSES)


def test_an_empty_listing_is_taken_for_no_machine(monkeypatch):
    async def find(self, matches):
        await self.let_requests_land()
        return next(filter(matches, await self._list()), None)

    monkeypatch.setattr(ConsistentReader, "find_created", find)
    assert "@machines.list" in expect("no-billing-leak", "still billed", LOSSES).id


def test_only_the_first_page_is_read(monkeypatch):
    async def first_page(read_page):
        return (await read_page(None)).items

    monkeypatch.setattr("simkit.core.consistency.read_all", first_page)
    expect("no-billing-leak", "still billed", LOSSES)


def test_a_machine_is_recorded_as_gone_although_the_destroy_failed(wrap):
    @wrap(MachineLedger, "_destroy")
    async def destroy(real, self, machine_id):
        with suppress(PortError):
            await real(self, machine_id)

    assert "@machines.destroy" in expect("no-billing-leak", "still billed", LOSSES).id


def test_a_create_that_is_cancelled_is_taken_not_to_have_happened(wrap):
    @wrap(MachineLedger, "_abandon")
    async def abandon(real, self, claim, warn):
        if claim.record is not None and claim.record.id is None:
            await self._forget(claim.record)
        else:
            await real(self, claim, warn)

    expect("no-billing-leak", "its run ended as cancelled")


def test_a_cancel_is_ignored_while_no_child_is_running(wrap):
    @wrap(RunRegistry, "cancel")
    async def cancel(real, self, run_id):
        return vars(self._entry(run_id).run).get("busy", False) and await real(self, run_id)

    @wrap(PipelineRun, "_execute")
    async def execute(real, self, *args):
        self.busy = True
        try:
            return await real(self, *args)
        finally:
            self.busy = False

    expect("no-step-after-stop", "went on to start")


def test_a_cancel_is_ignored_while_polling(wrap):
    @wrap(ProvisionPipeline, "_wait_for_address")
    async def wait(real, *args):
        with suppress(asyncio.CancelledError):
            return await real(*args)
        return await real(*args)

    expect("no-step-after-stop", "went on to start bootstrap")


def test_a_cancel_is_ignored_between_steps(monkeypatch):
    async def steps(self, steps):
        for step in steps:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(1)
            await self.step(step)

    monkeypatch.setattr(PipelineRun, "steps", steps)
    expect("no-step-after-stop", "went on to start step-")


def test_a_cancelled_step_that_may_fail_is_taken_to_have_failed(wrap):
    @wrap(PipelineRun, "_execute")
    async def execute(real, self, step, keep):
        with suppress(asyncio.CancelledError) if step.allow_failure else nullcontext():
            return await real(self, step, keep)
        return 130

    expect("no-step-after-stop", "went on to start")


def test_a_stopped_step_leaves_its_child_running(monkeypatch):
    async def end_child(self, starting):
        await asyncio.wait([starting])
        starting.exception()

    monkeypatch.setattr(PipelineRun, "_end_child", end_child)
    expect("no-step-after-stop", "still runs")


def test_a_cancelled_run_is_first_reported_as_failed(wrap):
    @wrap(PipelineRun, "_end")
    def end(real, self, error):
        if isinstance(error, asyncio.CancelledError):
            self._events.publish("status", {"status": "failed", "message": ""})
        real(self, error)

    expect("one-terminal-status", "as failed, and then as cancelled")


def test_a_missing_program_ends_the_run_with_no_status(wrap):
    @wrap(PipelineRun, "_end")
    def end(real, self, error):
        if not isinstance(error and error.__cause__, CommandNotStarted):
            real(self, error)

    @wrap(RunRegistry, "start")
    def start(real, self, *args, **options):
        return real(self, *args, **options | {"on_done": None})

    expect("one-terminal-status", "no final status")


def test_a_step_has_no_deadline(wrap):
    @wrap(PipelineRun, "_execute")
    def execute(real, self, step, keep):
        return real(self, replace(step, timeout_s=1e9), keep)

    expect("one-terminal-status", "no final status")


def test_output_that_is_not_text_gives_the_callback_code_zero(wrap):
    @wrap(Lines, "feed")
    def feed(real, self, data, *, last):
        data.decode()
        return real(self, data, last=last)

    @wrap(run, "verdict")
    def verdict(real, error):
        status, exit_code, cause = real(error)
        return status, 0 if isinstance(error, UnicodeError) else exit_code, cause

    expect("status-truthful", "failed, but its callback was given 0")


def test_the_stream_closes_ahead_of_a_status_that_is_still_queued(wrap):
    @wrap(EventStream, "publish")
    def publish(real, self, *event):
        asyncio.get_running_loop().call_soon(real, self, *event)

    expect("status-before-close", "before any final status")


def test_the_stream_is_never_closed(monkeypatch):
    monkeypatch.setattr(EventStream, "close", lambda self: None)
    expect("status-before-close", "never ended")


def test_the_log_is_truncated_when_a_later_phase_opens_it(wrap):
    @wrap(LogFile, "append")
    def append(real, self, line):
        if line == "[train] starts":
            os.truncate(self.path, 0)
        real(self, line)

    expect("status-truthful", "lacks what it streamed")


def test_a_failed_step_does_not_stop_the_run(monkeypatch):
    monkeypatch.setattr(PipelineStep, "failure", lambda *args, **options: None)
    expect("status-truthful", "although step step-1 failed")


def test_a_predicate_is_ignored(monkeypatch):
    monkeypatch.setattr(PipelineStep, "is_due", lambda self, codes: True)
    expect("status-truthful", "did not give 1")


def test_a_failed_first_boot_looks_like_success(wrap):
    @wrap(PipelineRun, "step")
    async def step(real, self, step, **options):
        exit_code = await real(self, step, **options)
        return 0 if step.label in ("bootstrap", "train") and exit_code == 1 else exit_code

    expect("status-truthful", "ended as succeeded, but m-3 fails in")


def test_a_private_address_stands_in_for_a_late_public_one(wrap):
    @wrap(provision, "public_address")
    def address(real, machine_id, machine):
        return real(machine_id, machine) or machine.private_ip

    expect("status-truthful", "job1x ended as")


def test_recovery_destroys_the_machine_of_a_run_in_another_process(monkeypatch):
    monkeypatch.setattr(MachineLedger, "_lock", lambda *args: nullcontext())
    expect("status-truthful", "nothing had gone wrong")


def test_recovery_destroys_delivered_machines(monkeypatch):
    monkeypatch.setattr(ledger.TrackedMachine, "is_settled", False)
    expect("status-truthful", "destroyed unasked")


def test_a_machine_that_was_to_be_kept_is_destroyed(wrap):
    wrap(MachineLedger, "_dispose")(lambda real, self, it: real(self, replace(it, keep=False)))
    expect("kept-stays", "was to keep its machine")
