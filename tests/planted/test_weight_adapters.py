"""Task, registry and storage adapters with one bug each, which must fail its own clause."""

import contextlib
from dataclasses import replace
from urllib.parse import unquote

import pytest

from simkit.adapters import FolderAdapter, ModelExpressAdapter, S3Adapter, TaskAddAdapter
from simkit.certify.discovery import simulated_target
from simkit.certify.plan import clauses_of
from simkit.ports import NotFound, OutcomeUnknown, Page, Unauthorized, WeightBytes
from simkit.ports.tasks import TaskPage
from simkit.ports.weights import WeightConflict, WeightStateError
from tests.certify.rig import certify, ended

SEQUENCES = "sequences.match-the-fake"
BUGS = {}


def fails(*clauses, perhaps=()):
    def add(adapter):
        BUGS[adapter.__name__] = (adapter, set(clauses), set(perhaps))
        return adapter

    return add


@fails("list.all-pages", "list.adds-up")
class ReadsTheFirstPageOnly(TaskAddAdapter):
    async def list(self, *args, **filters):
        return replace(await super().list(*args, **filters), next_cursor=None)


@fails("list.filters")
class DropsTheStatusFilter(TaskAddAdapter):
    async def list(self, *args, status=None, **filters):
        return await super().list(*args, **filters)


@fails("list.wrong-token", "http.bad-token-is-unauthorized", "http.refusal-is-definite")
class ReadsABadTokenAsAnEmptyQueue(TaskAddAdapter):
    async def list(self, *args, **filters):
        try:
            return await super().list(*args, **filters)
        except Unauthorized:
            return TaskPage(())


@fails("http.create-is-sent-once")
class ResendsAnAdd(TaskAddAdapter):
    async def add(self, token, request):
        with contextlib.suppress(OutcomeUnknown):
            return await super().add(token, request)
        return await super().add(token, request)


@fails("version.round-trip", "version.delta-needs-ready-base", "version.malformed")
class StoresADeltaAsACheckpoint(ModelExpressAdapter):
    async def create_version(self, version):
        if version.payload == "delta":
            version = replace(version, payload="checkpoint", base_id=None)
        return await super().create_version(version)


@fails("lease.renewal-moves-expiry")
class GivesExpiryInMilliseconds(ModelExpressAdapter):
    async def lease(self, *args):
        lease = await super().lease(*args)
        return replace(lease, expires_s=lease.expires_s * 1000)


@fails("lease.expires")
class AsksForADayAtLeast(ModelExpressAdapter):
    async def lease(self, version_id, worker_id, ttl_s):
        return await super().lease(version_id, worker_id, 86_400 if 0 < ttl_s < 60 else ttl_s)


@fails("lease.return-after-restart")
class ReturnsOnlyLeasesThatItRemembers(ModelExpressAdapter):
    has_leased = False

    async def lease(self, *args):
        self.has_leased = True
        return await super().lease(*args)

    async def return_lease(self, *args):
        return self.has_leased and await super().return_lease(*args)


@fails("shard.all-pages")
class ListsFiveShardsAtMost(ModelExpressAdapter):
    async def list_shards(self, *args):
        return Page((await super().list_shards(*args)).items[:5])


@fails("shard.delete-needs-retirement", "lease.protects-shards", perhaps=["lease.expires"])
class HidesARefusedDelete(ModelExpressAdapter):
    async def delete_shard(self, shard):
        with contextlib.suppress(WeightStateError):
            await super().delete_shard(shard)


@fails("trouble.failed-create-is-unknown")
class ResendsACreate(ModelExpressAdapter):
    async def create_version(self, version):
        with contextlib.suppress(OutcomeUnknown):
            return await super().create_version(version)
        return await super().create_version(version)


@fails("trouble.failed-read-is-not-absence")
class ReadsAnErrorAsNotFound(ModelExpressAdapter):
    async def get_version(self, version_id):
        try:
            return await super().get_version(version_id)
        except OutcomeUnknown as error:
            raise NotFound(str(error)) from None


@fails("put.write-once", "put.one-rival-wins")
class Overwrites(S3Adapter):
    def __init__(self, settings):
        super().__init__(settings)
        self._client.meta.events.register(
            "before-parameter-build.s3.PutObject", lambda params, **_: params.pop("IfNoneMatch")
        )


@fails("put.repeat-is-harmless", "put.clashing-keys")
class TakesARepeatForAConflict(FolderAdapter):
    def _require_same(self, path, data):
        raise WeightConflict("it exists")


@fails("get.large")
class ReadsOnePartOnly(FolderAdapter):
    async def get(self, uri):
        return WeightBytes((await super().get(uri)).data[: 8 * 2**20])


@fails("uri.keys-are-literal")
class UnescapesKeys(FolderAdapter):
    def _path(self, uri):
        return super()._path(unquote(uri))


@fails("delete.removes-only-that-key")
class DeletesByPrefix(FolderAdapter):
    async def delete(self, uri):
        path = self._path(uri)
        for alike in list(path.parent.glob(f"{path.name}*")):
            await super().delete(uri + alike.name.removeprefix(path.name))


def contract(adapter, folder, *only):
    with simulated_target(adapter, folder) as target:
        return certify(adapter, folder, *only, target=target)


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_fails_its_own_clause_and_no_other(name, tmp_path):
    adapter, clauses, perhaps = BUGS[name]
    # Generated steps meet most of these bugs too, and shrinking them takes a while.
    groups = {clause.partition(".")[0] for clause in clauses} & {"http"}
    groups |= {"add", "list", "get", "put", "uri", "delete"}
    groups |= {"version", "state", "shard", "worker", "lease", "trouble"}
    ids = [c.id for c in clauses_of(adapter.ports[0], suites=False) if c.id.split(".")[1] in groups]
    certificate = contract(adapter, tmp_path, *ids)
    assert clauses <= ended(certificate, "failed") <= clauses | perhaps
    assert (certificate.standing, certificate.left) == ("failed", ())


@pytest.mark.parametrize("adapter", [ReadsTheFirstPageOnly, HidesARefusedDelete, Overwrites])
def test_generated_steps_find_a_bug_by_themselves(adapter, tmp_path):
    assert ended(contract(adapter, tmp_path, "*.sequences.*"), "failed") == {SEQUENCES}
