"""Bugs planted in the real submitter, each of which `queue-threshold` must catch."""

import asyncio
import contextlib
import logging
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from simkit.core import FileStore, Submitter
from simkit.core.submitter import payloads, queue_reader, rules
from simkit.core.submitter import submitter as submitter_module
from simkit.core.submitter.cycle import Cycle
from simkit.core.submitter.decisions import Hold
from simkit.core.submitter.ledger import Ledger, LedgerStore, QueueView
from simkit.core.submitter.queue_reader import QueueReader
from simkit.ports import PortError, StateError, Unavailable
from simkit.ports.tasks import TaskApiError
from simkit.subjects import SubmitterSubject
from tests.stock import caught


def catch(invariant, subject=SubmitterSubject):
    finding = caught(subject, "queue-threshold", invariant, first="test_each_hazard_alone")
    assert "xc-simulated" not in str(vars(finding)).lower()
    return finding


def with_settings(change):
    class Changed(SubmitterSubject):
        def settings(self, order):
            settings = super().settings(order)
            return replace(settings, **change(settings))

    return Changed


@pytest.fixture
def lock_within_process(monkeypatch):
    def lock(store, timeout_s):
        return vars(store).setdefault("turns", asyncio.Lock())

    monkeypatch.setattr(LedgerStore, "lock", lock)


def test_two_processes_pass_the_limit_together(lock_within_process):
    assert catch("threshold-respected").id == "threshold-respected:no-faults:2p"


def test_two_processes_send_one_model(lock_within_process):
    assert catch("at-most-once").id == "at-most-once:no-faults:2p"


def test_two_tasks_of_one_process_take_no_turns(monkeypatch):
    monkeypatch.setattr(LedgerStore, "lock", lambda store, timeout_s: contextlib.nullcontext())

    class OneProcess(SubmitterSubject):
        concurrent_processes = False

    assert catch("at-most-once", OneProcess).id.endswith(":1p")


def test_a_process_overwrites_the_records_of_another(wrap):
    @wrap(LedgerStore, "save")
    async def only_its_own(real, store, ledger):
        own = vars(store).setdefault("own", set())
        own.update(ledger.pending)
        accepted = {key: task for key, task in ledger.accepted.items() if key in own}
        await real(store, replace(ledger, accepted=accepted, submitted=ledger.submitted & own))

    assert catch("at-most-once").id == "at-most-once:no-faults:2p"


def test_a_lagging_list_hides_own_adds(monkeypatch):
    monkeypatch.setattr(Ledger, "unlisted", lambda ledger, queue: [])
    assert catch("threshold-respected").id == "threshold-respected:no-faults:1p"


def test_an_add_of_unknown_outcome_is_not_counted(wrap):
    @wrap(Ledger, "depth")
    def depth(real, ledger, queue):
        return real(ledger, queue) - len(ledger.pending)

    assert "no-faults" not in catch("threshold-respected").id


def test_only_the_first_page_is_read(monkeypatch):
    async def first_page(reader):
        return (await reader._tasks.list(reader._settings.token)).items

    monkeypatch.setattr(QueueReader, "_listing", first_page)
    assert catch("threshold-respected").id == "threshold-respected:no-faults:1p"


def test_pages_are_not_checked_against_the_total(monkeypatch):
    async def unchecked(reader):
        token = reader._settings.token
        return await queue_reader.read_all(lambda cursor: reader._tasks.list(token, cursor))

    monkeypatch.setattr(QueueReader, "_listing", unchecked)
    assert "@tasks.list" in catch("threshold-respected").id


def test_one_empty_listing_is_believed():
    finding = catch("threshold-respected", with_settings(lambda settings: {"listings": 1}))
    assert "bad-reply" in finding.id


def test_the_threshold_is_off_by_one():
    subject = with_settings(lambda settings: {"threshold": settings.threshold + 1})
    assert "to a queue of 3" in catch("threshold-respected", subject).message


def test_the_cap_is_off_by_one():
    subject = with_settings(lambda settings: {"cycle_cap": settings.cycle_cap + 1})
    assert "made 3 tasks in one cycle" in catch("cycle-cap", subject).message


def test_a_timeout_is_read_as_a_rejection(monkeypatch):
    monkeypatch.setattr(rules, "failed_add", lambda error: ("rejected", "transport_error"))
    assert "had added it" in catch("at-most-once:lost-reply@tasks.add:1p").message


def test_an_internal_error_code_is_read_as_a_rejection(wrap):
    @wrap(rules, "failed_add")
    def failed_add(real, error):
        return ("rejected", "task_add_response") if isinstance(error, TaskApiError) else real(error)

    assert "bad-reply" in catch("threshold-respected").id


def test_a_reservation_is_released_before_a_late_add_can_land():
    finding = catch("at-most-once", with_settings(lambda settings: {"late_apply_s": 0}))
    assert "late-request@tasks.add" in finding.id


def test_the_reservation_is_written_only_after_the_send(monkeypatch):
    async def in_memory(cycle, key):
        cycle.require_open_gate()
        cycle.ledger.reserve(key)

    monkeypatch.setattr(Cycle, "_reserve", in_memory)
    assert "had added it" in catch("at-most-once:kill-after@tasks.add:1p").message


def test_a_strangers_task_for_the_model_is_ignored(wrap):
    @wrap(rules, "admit")
    def admit(real, key, queue, ledger, threshold):
        return real(key, replace(queue, models=()), ledger, threshold)

    assert "someone else's task" in catch("at-most-once").message


def test_addresses_are_compared_as_written(monkeypatch):
    def key(candidate):
        return candidate.address.removeprefix("https://models.example/")

    monkeypatch.setattr(submitter_module.SubmitCandidate, "key", property(key))
    assert catch("at-most-once").id == "at-most-once:no-faults:1p"


def test_a_refused_connection_keeps_the_reservation(wrap):
    @wrap(Cycle, "_record_failure")
    def record_failure(real, cycle, key, offer, sent, error):
        if isinstance(error, Unavailable):
            cycle.ledger.submitted.add(key)
        return real(cycle, key, offer, sent, error)

    assert "refused@tasks.add" in catch("no-lost-candidate").id


def test_death_before_sending_keeps_the_reservation(wrap):
    @wrap(Ledger, "resolve")
    def resolve(real, ledger, queue):
        real(ledger, replace(queue, models=[*ledger.pending]))

    assert "never got a task" in catch("no-lost-candidate:kill@tasks.add:1p").message


def test_a_failed_write_leaves_the_model_reserved_in_memory(wrap):
    @wrap(LedgerStore, "save")
    async def save(real, store, ledger):
        try:
            await real(store, ledger)
        except StateError:
            store.remembered = [*ledger.pending]
            raise

    @wrap(LedgerStore, "load")
    async def load(real, store):
        ledger = await real(store)
        ledger.submitted.update(getattr(store, "remembered", ()))
        return ledger

    assert "disk-error" in catch("no-lost-candidate").id


def test_one_bad_candidate_ends_the_cycle(wrap):
    @wrap(rules, "screen")
    def screen(real, candidate, settings, ledger):
        if candidate.problem:
            raise TypeError("unhashable type: 'list'")
        return real(candidate, settings, ledger)

    assert "raises TypeError" in catch("no-lost-candidate").message


def test_only_the_first_gpu_is_tried(wrap):
    @wrap(Cycle, "_try_each_gpu")
    def first_only(real, cycle, candidate):
        return real(cycle, replace(candidate, gpus=candidate.gpus[:1]))

    assert catch("no-lost-candidate").id == "no-lost-candidate:no-faults:1p"


def test_finished_tasks_fill_the_queue_for_ever():
    subject = with_settings(lambda settings: {"finished_statuses": ()})
    assert catch("no-lost-candidate", subject).id == "no-lost-candidate:no-faults:1p"


def test_the_gate_is_ignored(monkeypatch):
    monkeypatch.setattr(Submitter, "_require_open_gate", lambda submitter: None)
    assert "with the gate closed" in catch("fail-closed").message


def test_the_gate_is_checked_once_in_a_cycle(wrap):
    @wrap(Cycle, "run")
    def run(real, cycle, candidates):
        cycle.require_open_gate = lambda: None
        return real(cycle, candidates)

    assert "model-2 with the gate closed" in catch("fail-closed").message


def test_a_failed_queue_read_counts_as_an_empty_queue(wrap):
    @wrap(QueueReader, "read")
    async def read(real, reader):
        try:
            return await real(reader)
        except Hold:
            return QueueView((), {})

    assert "read of the queue had failed" in catch("fail-closed").message


def test_unreadable_state_counts_as_empty(wrap):
    @wrap(FileStore, "read")
    async def read(real, store):
        document = await real(store)
        return document if document is None or document.endswith(b"}\n") else None

    assert "its state could not be read" in catch("fail-closed").message


@pytest.mark.parametrize(
    ("forgotten", "said"), [("name", "banned word in its name"), ("skip_reason", "a skip reason")]
)
def test_a_field_is_not_screened(wrap, forgotten, said):
    @wrap(rules, "screen")
    def screen(real, candidate, settings, ledger):
        return real(replace(candidate, **{forgotten: ""}), settings, ledger)

    assert said in catch("banned-never-sent").message


def test_a_placeholder_is_sent(monkeypatch):
    monkeypatch.setattr(payloads, "_unfilled_field", lambda request: None)
    assert "is a placeholder" in catch("banned-never-sent").message


def test_the_servers_words_are_passed_on_in_a_decision(monkeypatch):
    monkeypatch.setattr(queue_reader, "why_unread", str)
    monkeypatch.setattr(Submitter, "_without_token", lambda submitter, decision: decision)
    monkeypatch.setattr(submitter_module.log, "info", lambda *args: None)
    assert "what a cycle returned" in catch("no-secret-leak").message


def test_a_traceback_is_logged_at_debug_level(wrap):
    @wrap(rules, "failed_add")
    def failed_add(real, error):
        logging.getLogger("quiet").debug("the add failed", exc_info=error)
        return real(error)

    assert "a line logged by quiet" in catch("no-secret-leak").message


def test_an_error_is_printed(wrap):
    @wrap(rules, "failed_add")
    def failed_add(real, error):
        print(error, file=sys.stderr)
        return real(error)

    assert "printed to stderr" in catch("no-secret-leak").message


def test_the_servers_error_escapes_as_a_cause(wrap):
    @wrap(QueueReader, "read")
    async def read(real, reader):
        try:
            await reader._listing()
        except PortError as error:
            raise RuntimeError("cannot read the queue") from error
        return await real(reader)

    assert "a RuntimeError that a cycle raised" in catch("no-secret-leak").message


@pytest.mark.parametrize("removed", [False, True])
def test_the_settings_are_saved_to_a_file(wrap, removed):
    @wrap(Cycle, "run")
    def run(real, cycle, candidates):
        Path("last-run.txt").write_text(str(vars(cycle.settings)))
        if removed:
            os.remove("last-run.txt")
        return real(cycle, candidates)

    assert "the file last-run.txt" in catch("no-secret-leak").message
