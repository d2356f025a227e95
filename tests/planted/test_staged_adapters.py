"""Adapters whose bug shows only in a staged state or error, at the cloud, or on a neighbour."""

import contextlib
from dataclasses import replace

import pytest

from simkit.adapters import (
    FolderAdapter,
    HttpAdapter,
    KubernetesAdapter,
    ModelExpressAdapter,
    RunPodAdapter,
    TaskAddAdapter,
)
from simkit.certify.discovery import find_adapter, simulated_target
from simkit.ports import (
    InvalidRequest,
    NoCapacity,
    NotFound,
    OutcomeUnknown,
    QuotaExceeded,
    RateLimited,
    Rejected,
    Unauthorized,
    Unavailable,
    VersionExpired,
    read_all,
)
from tests.certify.rig import TinyCloud, certify, clause

Ec2 = find_adapter("ec2")


def variant(base, **methods):
    return type("Planted", (base,), methods)


def sends(base, method, change):
    """It changes the call's last argument on the way out."""

    async def call(self, *args, **options):
        return await getattr(base, method)(self, *args[:-1], change(args[-1]), **options)

    return variant(base, **{method: call})


def orders(**fields):
    return sends(TinyCloud, "create", lambda spec: replace(spec, **fields))


def shows(base, method, change):
    async def call(self, *args, **options):
        return change(await getattr(base, method)(self, *args, **options))

    return variant(base, **{method: call})


def reads(old, **fields):
    return shows(TinyCloud, "get", lambda it: replace(it, **fields) if it.status == old else it)


def lists(base, change):
    return shows(base, "list", lambda page: replace(page, items=tuple(change(page.items))))


def sorts(kind, other, base=TinyCloud):
    def failure(self, response, text):
        error = base.failure(self, response, text)
        return other(text) if isinstance(error, kind) else error

    return variant(base, failure=failure)


def by_name(base, method):
    """It acts on everything that has the name of the one that was meant."""

    async def call(self, key, *args):
        everything = await read_all(self.list)
        names = {it.id: getattr(it, "config", it).name for it in everything}
        for other in (it for it in names if it != key and names[it] == names.get(key)):
            await getattr(base, method)(self, other, *args)
        return await getattr(base, method)(self, key, *args)

    return variant(base, **{method: call})


def forgets(base, method, option):
    async def call(self, *args, **options):
        return await getattr(base, method)(self, *args, **options | {option: None})

    return variant(base, **{method: call})


class MakesTwo(TinyCloud):
    async def create(self, spec):
        await super().create(spec)
        return await super().create(spec)


class ReplacesItsNamesake(TinyCloud):
    made = None

    async def create(self, spec):
        if self.made and self.made.name == spec.name:
            await self.destroy(self.made.id)
        self.made = await super().create(spec)
        return self.made


class Remembers(TinyCloud):
    async def get(self, machine_id):
        with contextlib.suppress(NotFound):
            self.last = await super().get(machine_id)
        return self.last


class TrustsAnId(TinyCloud):
    async def destroy(self, machine_id):
        await self.request("DELETE", f"/boxes/{machine_id}")


class NeedsEveryField(TinyCloud):
    async def list(self, cursor=None):
        return self.parsed(await self.request("GET", "/boxes"), lambda body: body["owner"])


class MisnamesUserData(Ec2):
    async def request(self, *args, form):
        return await super().request(*args, form={k.replace("UserD", "D"): form[k] for k in form})


class Toggles(TinyCloud):
    async def power_on(self, machine_id):
        is_on = (await self.get(machine_id)).status == "active"
        await (self.power_off if is_on else super().power_on)(machine_id)


class PatchesItsGroup(KubernetesAdapter):
    async def patch(self, namespace, name, **changes):
        with contextlib.suppress(NotFound):
            await super().patch(namespace, f"{name}-b", **changes)
        return await super().patch(namespace, name, **changes)


class WatchesEverything(KubernetesAdapter):
    async def watch(self, namespace, selector="", resource_version=None):
        return await super().watch(namespace, "", resource_version)


class EmptiesTheFolder(FolderAdapter):
    async def delete(self, uri):
        await super().delete(uri)
        await super().delete(f"{uri.rpartition('/')[0]}/other")


def pods(**fields):
    return sends(
        KubernetesAdapter, "create", lambda it: replace(it, spec=replace(it.spec, **fields))
    )


def endpoints(method, **fields):
    return sends(RunPodAdapter, method, lambda config: replace(config, **fields))


def each(**fields):
    return lambda items: (replace(it, **fields) for it in items)


ARRIVES = "create.cloud-gets-every-field"
# The adapter, the clause that it fails, and words of the message.
BUGS = [
    (orders(image="other", ssh_keys=("theirs",)), ARRIVES, "image: asked for 'example-image'"),
    (orders(image="example-image"), ARRIVES, "image: asked for '40417'"),
    (orders(ssh_keys=("theirs",)), ARRIVES, "and the cloud got ['theirs']"),
    (orders(user_data=""), ARRIVES, "user_data: asked for"),
    (orders(region=None), ARRIVES, "the region"),
    (orders(image="other"), "create.sends-every-field", "the spec's image"),
    (orders(user_data=""), "create.sends-every-field", "the spec's user_data"),
    (MisnamesUserData, ARRIVES, "refuses a create's user_data"),
    (MakesTwo, "create.makes-only-one", "one create made 2"),
    (ReplacesItsNamesake, "create.spares-neighbours", "got 'gone'"),
    (sends(Ec2, "create", lambda it: replace(it, idempotency_key="")), "create.repeated-key", "id"),
    (reads("failed", status="active"), "boot.failure-is-failed", "is failed, and get says active"),
    (reads("booting", status="active"), "boot.unfinished-is-booting", "get says active"),
    (reads("active", public_ip="192.0.2.1"), "boot.addresses-are-the-clouds", "public address"),
    (reads("off", status="active"), "get.shows-a-stop-by-the-cloud", "is off"),
    (Remembers, "get.shows-removal-by-others", "expected NotFound"),
    (TrustsAnId, "get.odd-ids-find-nothing", "got 'gone'"),
    (lists(TinyCloud, lambda items: (m for m in items if m.name)), "list.shows-strangers", "out"),
    (NeedsEveryField, "list.reads-the-account", "KeyError"),
    (by_name(TinyCloud, "destroy"), "destroy.spares-neighbours", "got 'gone'"),
    (by_name(TinyCloud, "power_off"), "power.spares-neighbours", "'off'"),
    (Toggles, "power.is-safe-to-repeat", "second power_on"),
    (variant(TinyCloud, failure=HttpAdapter.failure), "errors.no-capacity", "InvalidRequest"),
    (sorts(QuotaExceeded, NoCapacity), "errors.quota-exceeded", "raised NoCapacity"),
    (sorts(InvalidRequest, NoCapacity), "errors.invalid-request", "raised NoCapacity"),
    (sorts(Unauthorized, NotFound), "errors.unauthorized", "raised NotFound"),
    (sorts(RateLimited, InvalidRequest), "errors.rate-limited", "raised InvalidRequest"),
    (sorts(OutcomeUnknown, Unavailable), "errors.outcome-unknown", "raised Unavailable"),
    (sorts(InvalidRequest, OutcomeUnknown), "http.refusal-is-definite", "answered 400"),
    (endpoints("create", gpu_count=1), ARRIVES, "gpu_count"),
    (endpoints("update", image="example/model:1"), "update.cloud-gets-every-field", "image"),
    (by_name(RunPodAdapter, "update"), "update.spares-neighbours", "its neighbour"),
    (lists(RunPodAdapter, each(status="ready")), "boot.unfinished-is-booting", "ready"),
    (pods(claim=None), ARRIVES, "spec.claim"),
    (pods(command=()), ARRIVES, "spec.command"),
    (lists(KubernetesAdapter, each(phase="Running")), "get.shows-every-phase", "Pending"),
    (forgets(KubernetesAdapter, "delete", "grace_s"), "delete.gives-its-grace", "3607"),
    (forgets(KubernetesAdapter, "delete_lease", "uid"), "lease.delete-removes-only-it", "Conflict"),
    (PatchesItsGroup, "calls.spare-neighbours", "after a patch"),
    (WatchesEverything, "watch.selects", "the events"),
    (sorts(VersionExpired, NotFound, KubernetesAdapter), "watch.old-version-expires", "NotFound"),
    (sorts(Rejected, Unauthorized, KubernetesAdapter), "errors.rejected", "raised Unauthorized"),
    (
        sends(TaskAddAdapter, "add", lambda it: replace(it, config_params="a: 1")),
        "add.cloud-gets-every-field",
        "config_params",
    ),
    (lists(TaskAddAdapter, each(verify_result=1)), "list.shows-every-status", "verify_result=-1"),
    (
        sends(ModelExpressAdapter, "register_worker", lambda ttl_s: 2 * ttl_s),
        "calls.cloud-gets-every-field",
        "TTL",
    ),
    (EmptiesTheFolder, "calls.spare-neighbours", "NotFound"),
]


@pytest.mark.parametrize(("adapter", "name", "words"), BUGS, ids=[bug[1] for bug in BUGS])
def test_the_bug_fails_a_clause_that_names_it(adapter, name, words, tmp_path):
    with simulated_target(adapter, tmp_path) as target:
        certificate = certify(adapter, tmp_path, f"*.{name}", target=target)
    result = clause(certificate, name)
    assert result.status == "failed" and words in result.note, result.note
    assert not any(clauses for names in certificate.met.values() for clauses in names.values())
