"""Bugs planted in the real resource manager. A stock suite must catch each one."""

import asyncio
import contextlib
import os
from dataclasses import replace
from pathlib import Path

import pytest

import simkit
from simkit.core import FileStore, ResourceManager
from simkit.core.consistency import ConsistentReader
from simkit.core.resources import drift
from simkit.core.resources.intent_log import IntentLog, LoggedState
from simkit.core.resources.records import Change, Document
from simkit.ports import OutcomeUnknown, PortError, Rejected
from simkit.subjects import ManagerSubject
from tests.stock import caught, scenarios

LOCKS, DRIFT = "lock-safety", "drift-redeploy"
EVERY_CALL = "test_every_call_can_fail"


def planted(manager=ResourceManager, store=FileStore, **options):
    class Planted(ManagerSubject):
        async def start(self):
            self.manager = manager(self.cloud, store("resources.json"), **options)

    return Planted


def needs(finding, *faults):
    """Whether the finding takes one of these faults, and so is the bug that was planted."""
    return any(fault in finding.id for fault in faults)


def test_no_lock_lets_concurrent_callers_each_create():
    class Unlocked(ResourceManager):
        def lock(self, name, kind="queue"):
            return contextlib.nullcontext()

    finding = caught(planted(Unlocked), LOCKS, "one-live-per-name")
    assert finding.id == "one-live-per-name:no-faults:1p"
    assert finding.usd_per_hour == 2.74


def test_a_lock_that_other_processes_cannot_see():
    class InProcess(ResourceManager):
        def lock(self, name, kind="queue"):
            return vars(self).setdefault(f"lock of {name}", asyncio.Lock())

    assert caught(planted(InProcess), LOCKS, "one-live-per-name").id.endswith(":no-faults:2p")


def test_operations_that_ignore_a_callers_hold_on_the_lock():
    class OtherLock(ManagerSubject):
        def lock(self, config):
            return self.manager.lock(config.name, "another kind")

    finding = caught(OtherLock, LOCKS, "lock-exclusive", first="test_rivals_take_turns")
    assert "held its lock" in finding.message


def test_an_undeploy_that_takes_no_lock():
    class Unlocked(ResourceManager):
        async def undeploy(self, name, kind="queue", *, force=False):
            twin = ResourceManager(self._cloud, self._store)
            twin.lock = lambda *_: contextlib.nullcontext()
            return await twin.undeploy(name, kind)

    caught(planted(Unlocked), LOCKS, "lock-exclusive", first="test_rivals_take_turns")


def test_one_lock_for_all_names():
    class OneLock(ResourceManager):
        def lock(self, name, kind="queue"):
            return super().lock("everything")

    caught(planted(OneLock), LOCKS, "names-do-not-block", first="test_slow_name_holds_up_no_other")


def test_a_lock_that_stays_bound_to_its_first_event_loop():
    class LoopPerCall(ManagerSubject):
        lock_of_all = None

        def deploy(self, config):
            async def locked():
                async with self.lock_of_all:
                    return await ManagerSubject.deploy(self, config)

            async def twice():
                return (await asyncio.gather(locked(), locked()))[0]

            self.lock_of_all = self.lock_of_all or asyncio.Lock()
            return asyncio.run(twice())

    finding = caught(LoopPerCall, DRIFT, "drift-converges", first="test_each_field_changes_once")
    assert "bound to a different event loop" in finding.message


def test_a_blocking_call_that_stalls_the_other_names():
    class Blocking(ManagerSubject):
        async def start(self):
            await super().start()
            blocking_cloud = self.blocking_cloud

            async def create(config):
                return blocking_cloud.create(config)

            self.cloud.create = create

    caught(Blocking, LOCKS, "names-do-not-block", first="test_slow_name_holds_up_no_other")


def test_a_lock_file_that_outlives_its_dead_holder():
    class MarkerFile(ResourceManager):
        @contextlib.asynccontextmanager
        async def lock(self, name, kind="queue"):
            while os.path.exists(name):
                await asyncio.sleep(30)
            os.mkdir(name)
            try:
                yield
            finally:
                os.rmdir(name)

    finding = caught(planted(MarkerFile), DRIFT, "drift-converges", first=EVERY_CALL)
    assert needs(finding, "kill", "power-failure", "disk-error")
    assert "has not returned" in finding.message


class NoIntent(ResourceManager):
    """Sends first and writes down afterwards, and never looks for what it may have made."""

    async def _send(self, before, intent, request):
        return await self._retry.call(request())

    async def _find(self, kind, name):
        return None


@pytest.mark.parametrize("fault", ["lost-reply", "kill-after", "cancel"])
def test_a_create_whose_outcome_is_never_resolved(fault):
    caught(planted(NoIntent), DRIFT, f"one-live-per-name:{fault}@endpoints.create:1p", EVERY_CALL)


def test_an_unknown_outcome_read_as_a_failure():
    class Certain(ResourceManager):
        async def _create(self, config):
            try:
                return await super()._create(config)
            except OutcomeUnknown as error:
                await self._records.forget((await self.find_by_name(config.name))[0])
                raise Rejected("it failed") from error

    finding = caught(planted(Certain), DRIFT, "one-live-per-name", first=EVERY_CALL)
    assert needs(finding, "lost-reply", "late-re")


@pytest.mark.parametrize("error", [Exception, asyncio.CancelledError])
def test_a_failed_or_cancelled_deploy_that_drops_its_record(error):
    class Forgetful(ResourceManager):
        async def _wait_until_ready(self, endpoint, within_s):
            try:
                return await super()._wait_until_ready(endpoint, within_s)
            except error:
                await self._records.forget(await self.find_by_id(endpoint.id))
                raise

    finding = caught(planted(Forgetful), DRIFT, "one-live-per-name", first=EVERY_CALL)
    assert ("cancel" in finding.id) == (error is asyncio.CancelledError)


def test_a_failed_read_taken_for_a_deletion(monkeypatch):
    get = ConsistentReader.get

    async def trusting(self, endpoint_id):
        with contextlib.suppress(PortError):
            return await get(self, endpoint_id)

    monkeypatch.setattr(ConsistentReader, "get", trusting)
    caught(ManagerSubject, DRIFT, "one-live-per-name:error@endpoints.get:1p", EVERY_CALL)


def test_not_yet_visible_taken_for_gone():
    finding = caught(planted(visibility_delay_s=0), DRIFT, "one-live-per-name", EVERY_CALL)
    assert needs(finding, "stale-read", "late-request")


def test_one_empty_listing_taken_for_a_deletion(monkeypatch):
    async def from_a_listing(self, endpoint_id):
        await self.let_reads_catch_up()
        return next((seen for seen in await self._list() if seen.id == endpoint_id), None)

    monkeypatch.setattr(ConsistentReader, "get", from_a_listing)
    caught(ManagerSubject, DRIFT, "one-live-per-name:empty-list@endpoints.list:1p", EVERY_CALL)


def test_only_the_first_page_is_read(monkeypatch):
    async def first_page(self):
        return (await self._cloud.list()).items

    monkeypatch.setattr(ConsistentReader, "_list", first_page)
    finding = caught(ManagerSubject, DRIFT, "one-live-per-name", "test_listings_can_mislead")
    assert finding.id == "one-live-per-name:kill-after@endpoints.create:1p"


class InPlace(FileStore):
    async def write(self, document):
        Path(str(self)).write_bytes(document)


def test_state_overwritten_in_place():
    caught(planted(store=InPlace), DRIFT, "state-survives-crash:kill@disk.write:1p", EVERY_CALL)


def test_state_renamed_into_place_but_never_synced():
    class Unsynced(FileStore):
        async def write(self, document):
            Path("aside").write_bytes(document)
            os.replace("aside", str(self))

    caught(planted(store=Unsynced), DRIFT, "state-survives-crash:power-failure:1p", EVERY_CALL)


def test_state_emptied_before_its_lock_is_taken(monkeypatch):
    class Early(InPlace):
        async def read(self):
            return await super().read() or None

    async def save(self, record):
        document = await self.load()
        Path("resources.json").write_bytes(b"")
        async with self._state.change() as latest:
            document.apply([Change(save=record)])
            document.copy_to(latest)
        return record

    monkeypatch.setattr(IntentLog, "save", save)
    finding = caught(planted(store=Early), LOCKS, "no-orphans", "test_names_share_one_state")
    assert finding.id.endswith(":2p")


def test_a_cached_copy_of_the_state_that_overwrites_another_process():
    class Cached(FileStore):
        document = None

        async def read(self):
            return self.document or await super().read()

        async def write(self, document):
            await super().write(document)
            self.document = document

    caught(planted(store=Cached), DRIFT, "no-orphans:no-faults:2p")


def test_an_undeploy_that_looks_under_the_wrong_key():
    class WrongKey(ResourceManager):
        async def undeploy(self, name, kind="queue", *, force=False):
            return await super().undeploy(name.upper(), kind)

    caught(planted(WrongKey), DRIFT, "gone-means-gone:no-faults:1p", EVERY_CALL)


def test_a_failed_delete_reported_as_done():
    class Hopeful(ResourceManager):
        async def _delete(self, record):
            try:
                return await super()._delete(record)
            except PortError:
                await self._records.forget(record)
                return True

    caught(planted(Hopeful), DRIFT, "gone-means-gone:error@endpoints.delete:1p", EVERY_CALL)


def test_a_change_that_leaves_the_old_endpoint_beside_the_new():
    class Additive(ResourceManager):
        async def _reconcile(self, record, config):
            if drift.edited_fields(config, record.config):
                return await self._create(config)
            return await super()._reconcile(record, config)

    first = "test_each_field_changes_once"
    caught(planted(Additive), DRIFT, "one-live-per-name:no-faults:1p", first)


@pytest.mark.parametrize("field", ManagerSubject.fields)
def test_a_field_left_out_of_the_comparison(monkeypatch, field):
    monkeypatch.setattr(drift, "_FIELDS", tuple(set(drift._FIELDS) - {field}))
    finding = caught(ManagerSubject, DRIFT, "drift-converges", "test_each_field_changes_once")
    assert field in finding.message


def test_only_what_the_config_still_sets_is_compared(monkeypatch):
    monkeypatch.setattr(drift, "edited_fields", lambda wanted, applied: ())
    finding = caught(ManagerSubject, DRIFT, "drift-converges", "test_a_dropped_variable_goes")
    assert "TRACE was taken out of the env of kiwi" in finding.message


def test_changes_on_the_server_never_looked_for(monkeypatch):
    drifted = drift.drifted_fields
    monkeypatch.setattr(drift, "drifted_fields", lambda *both: {*drifted(*both)} & {"region"})
    monkeypatch.setattr(
        drift, "edited_fields", lambda *both, real=drift.edited_fields: {*real(*both)}
    )
    caught(ManagerSubject, DRIFT, "drift-converges:server-change:1p")


def test_a_stored_config_that_loses_a_field_on_update(monkeypatch):
    save = IntentLog.save

    async def lossy(self, record):
        old = (await self.load()).find(record.kind, record.name)
        if old and old.pending == "update" and record.config and not record.pending:
            record = replace(record, config=replace(record.config, image=""))
        return await save(self, record)

    monkeypatch.setattr(IntentLog, "save", lossy)
    caught(ManagerSubject, DRIFT, "no-false-drift:no-faults:1p", "test_each_field_changes_once")


def test_server_defaults_taken_for_drift(monkeypatch):
    satisfied = drift._satisfied
    monkeypatch.setattr(
        drift, "_satisfied", lambda a, b: a == b if isinstance(a, dict) else satisfied(a, b)
    )
    caught(ManagerSubject, DRIFT, "no-false-drift:server-defaults:1p", EVERY_CALL)


def test_the_order_of_a_list_taken_for_drift(monkeypatch):
    canonical = drift.canonical
    monkeypatch.setattr(drift, "canonical", lambda c: canonical(c) | {"gpus": list(c.gpus)})
    caught(ManagerSubject, DRIFT, "no-false-drift:server-defaults:1p", EVERY_CALL)


def test_a_fingerprint_that_differs_from_one_process_to_the_next(monkeypatch):
    """What a hash seed does to a set, shown with the one thing that each process has of its own."""
    digest = drift._digest
    monkeypatch.setattr(drift, "_digest", lambda value: digest((value, os.getpid())))
    caught(ManagerSubject, DRIFT, "no-false-drift:no-faults:1p", "test_each_field_changes_once")


UPGRADE = "test_an_upgrade_changes_nothing"


def upgrading(migrate, path="resources.json"):
    """A next release, whose state is in format 3."""

    class Upgrading(ManagerSubject):
        async def start(self):
            await super().start()
            if self.upgraded:
                self.manager._records._state = LoggedState(
                    FileStore(path), Document, [dict, migrate]
                )

    return Upgrading


def test_an_upgrade_with_a_sound_migration_passes():
    outcome = simkit.explore(scenarios(DRIFT)[UPGRADE], subject=upgrading(dict))
    assert outcome.verdict == "pass"


@pytest.mark.parametrize(
    "subject",
    [
        upgrading(dict, path="elsewhere.json"),
        upgrading(lambda old: {}),
        upgrading(
            lambda old: {"resources": list({r["kind"]: r for r in old["resources"]}.values())}
        ),
    ],
    ids=["the state moves", "the migration is skipped", "two records get one key"],
)
def test_an_upgrade_that_loses_records(subject):
    assert "Upgrade()" in caught(subject, DRIFT, "no-orphans:no-faults:1p", UPGRADE).inputs[0]


def test_an_upgrade_that_changes_what_is_compared():
    def with_a_new_field(old):
        for record in old["resources"]:
            record["config"]["options"] = {"added in this release": ""}
        return old

    finding = caught(upgrading(with_a_new_field), DRIFT, "no-false-drift:no-faults:1p", UPGRADE)
    assert "Upgrade()" in finding.inputs[0]


def test_every_change_replaces_the_endpoint(monkeypatch):
    decide = drift.decide
    monkeypatch.setattr(drift, "decide", lambda *args: decide(*args).replace("update", "replace"))
    finding = caught(ManagerSubject, DRIFT, "updates-in-place", "test_each_field_changes_once")
    assert "no-faults" in finding.id
