"""Adapters with one bug each. A bug must fail its own clause, and no unrelated one."""

import asyncio
import contextlib
import json
import logging
from dataclasses import replace

import httpx
import pytest

from simkit.certify.stub import CANARY
from simkit.certify.targets import served
from simkit.fakes.model import load_model
from simkit.ports import (
    EndpointPort,
    MachineCapabilities,
    MachinePort,
    NameTaken,
    NotFound,
    OutcomeUnknown,
    Page,
    PodPort,
    PortError,
    RateLimited,
    Unavailable,
    VersionConflict,
)
from simkit.ports.operations import PORT_NAMES
from simkit.report.formats import WRITERS
from tests.certify.rig import ROOT, TinyCloud, certify, ended, in_memory

SEQUENCES = "sequences.match-the-fake"
OVER_HTTP, IN_MEMORY = {}, {}


def fails(*clauses, perhaps=(), table=OVER_HTTP):
    def add(adapter):
        table[adapter.__name__] = (adapter, set(clauses), set(perhaps))
        return adapter

    return add


@fails("list.every-page", perhaps=[SEQUENCES])
class FirstPageOnly(TinyCloud):
    async def list(self, cursor=None):
        return replace(await super().list(), next_cursor=None)


@fails("http.failed-read-is-not-absence")
class Reads500AsNotFound(TinyCloud):
    async def get(self, machine_id):
        try:
            return await super().get(machine_id)
        except OutcomeUnknown as error:
            raise NotFound(str(error)) from None


@fails("http.failed-read-is-not-absence")
class TakesAFailedDestroyForDone(TinyCloud):
    async def destroy(self, machine_id):
        with contextlib.suppress(PortError):
            await super().destroy(machine_id)


@fails(
    "http.failed-read-is-not-absence",
    "http.unreadable-reply-is-unknown",
    "http.no-connection-is-sorted",
)
class ListsNothingOnAnError(TinyCloud):
    async def list(self, cursor=None):
        try:
            return await super().list(cursor)
        except (OutcomeUnknown, Unavailable) as error:
            if isinstance(error, RateLimited):
                raise
            return Page(())


@fails("http.create-is-sent-once")
class ResendsACreate(TinyCloud):
    async def create(self, spec):
        try:
            return await super().create(spec)
        except OutcomeUnknown:
            return await super().create(spec)


@fails("http.failed-create-is-unknown")
class CallsA502Definite(TinyCloud):
    def failure(self, response, text):
        return Unavailable(text) if response.status_code == 502 else super().failure(response, text)


@fails("http.timeout-is-unknown")
class CallsATimeoutDefinite(TinyCloud):
    async def request(self, *args, **kwargs):
        try:
            return await super().request(*args, **kwargs)
        except OutcomeUnknown as error:
            raise Unavailable(str(error)) if "Timeout" in str(error) else error from None


@fails("http.lost-reply-is-unknown")
class LetsALibraryErrorOut(TinyCloud):
    async def request(self, *args, **kwargs):
        try:
            return await super().request(*args, **kwargs)
        except OutcomeUnknown as error:
            raise httpx.ReadError("") if "ProtocolError" in str(error) else error from None


@fails("http.unreadable-reply-is-unknown")
class TrustsEveryBody(TinyCloud):
    def parsed(self, response, convert):
        return convert(response.json())


@fails("http.bad-token-is-unauthorized")
class CallsA401Unknown(TinyCloud):
    def failure(self, response, text):
        is_401 = response.status_code == 401
        return OutcomeUnknown(text) if is_401 else super().failure(response, text)


@fails("http.retry-after-is-honoured")
class DropsRetryAfter(TinyCloud):
    def failure(self, response, text):
        return RateLimited(text) if response.status_code == 429 else super().failure(response, text)


@fails("http.retry-after-is-honoured")
class RetriesA429AtOnce(DropsRetryAfter):
    async def list(self, cursor=None):
        try:
            return await super().list(cursor)
        except RateLimited:
            return await super().list(cursor)


@fails("http.quoted-token-is-hidden")
class LeaksTheTokenInErrors(TinyCloud):
    def failure(self, response, text):
        return super().failure(response, response.text)


@fails("http.quoted-token-is-hidden", "token.is-never-shown")
class LogsTheToken(TinyCloud):
    async def request(self, *args, **kwargs):
        logging.getLogger("tiny").debug("calling with %s", self.token)
        return await super().request(*args, **kwargs)


@fails("list.shows-what-was-made", SEQUENCES)
class DropsAFieldInListings(TinyCloud):
    async def list(self, cursor=None):
        page = await super().list(cursor)
        return replace(page, items=tuple(replace(machine, size="") for machine in page.items))


@fails("tags.are-refused-if-undeclared")
class DropsTagsInSilence(TinyCloud):
    async def create(self, spec):
        return await super().create(replace(spec, tags=()))


@fails("tags.are-kept")
class DeclaresTagsItLacks(DropsTagsInSilence):
    capabilities = MachineCapabilities(5, 30, tags=True)


@fails("create.longest-name")
class CutsNamesShort(TinyCloud):
    async def create(self, spec):
        return await super().create(replace(spec, name=spec.name[:40]))


@fails("create.unknown-size-is-refused")
class SwapsTheSize(TinyCloud):
    async def create(self, spec):
        return await super().create(replace(spec, size=load_model().machines.sizes[0].name))


@fails("power.off-and-on")
class HidesStoppedMachines(TinyCloud):
    async def list(self, cursor=None):
        page = await super().list(cursor)
        return replace(page, items=tuple(m for m in page.items if m.status != "off"))


@fails("power.off-and-on")
class DeclaresPowerItLacks(TinyCloud):
    async def power_off(self, machine_id):
        raise NotImplementedError


@fails("boot.becomes-reachable", table=IN_MEMORY)
class GivesThePrivateAddress(in_memory()):
    async def get(self, machine_id):
        machine = await self.service.get(machine_id)
        return replace(machine, public_ip=machine.private_ip)


@fails("create.repeated-name", table=IN_MEMORY)
class ReusesByName(in_memory()):
    async def create(self, spec):
        same = [machine for machine in self.service.fake.live() if machine.name == spec.name]
        return same[0] if same else await self.service.create(spec)


@fails("update.replaces-the-config", perhaps=[SEQUENCES], table=IN_MEMORY)
class MergesEnv(in_memory(EndpointPort)):
    async def update(self, endpoint_id, config):
        old = (await self.service.get(endpoint_id)).config
        return await self.service.update(endpoint_id, replace(config, env=old.env | config.env))


@fails("options.are-kept", table=IN_MEMORY)
class DropsOptions(in_memory(EndpointPort)):
    async def create(self, config):
        return await self.service.create(replace(config, options={}))


@fails("delete.other-uid-conflicts", table=IN_MEMORY)
class IgnoresTheUid(in_memory(PodPort)):
    async def delete(self, namespace, name, *, uid=None, **rest):
        return await self.service.delete(namespace, name, **rest)


@fails("patch.stale-version-conflicts", table=IN_MEMORY)
class IgnoresTheVersion(in_memory(PodPort)):
    async def patch(self, namespace, name, *, resource_version=None, **rest):
        return await self.service.patch(namespace, name, **rest)


@fails("create.name-is-taken", "finalizers.hold-a-pod", perhaps=[SEQUENCES], table=IN_MEMORY)
class TakesATakenNameForSuccess(in_memory(PodPort)):
    async def create(self, pod):
        try:
            return await self.service.create(pod)
        except NameTaken:
            return await self.service.get(pod.namespace, pod.name)


@fails("watch.tells-each-change", table=IN_MEMORY)
class WatchMissesChanges(in_memory(PodPort)):
    async def watch(self, *args):
        changes = await self.service.watch(*args)
        return replace(changes, events=tuple(e for e in changes.events if e.type != "MODIFIED"))


@fails("lease.has-one-winner", perhaps=[SEQUENCES], table=IN_MEMORY)
class ForcesALeaseThrough(in_memory(PodPort)):
    async def update_lease(self, lease):
        try:
            return await self.service.update_lease(lease)
        except VersionConflict:
            now = await self.service.get_lease(lease.namespace, lease.name)
            forced = replace(lease, resource_version=now.resource_version)
            return await self.service.update_lease(forced)


@fails(SEQUENCES, table=IN_MEMORY)
class CachesItsSecondUpdate(in_memory(EndpointPort)):
    """No written clause updates one endpoint twice."""

    updated = None

    async def update(self, endpoint_id, config):
        if self.updated is None or self.updated.id != endpoint_id:
            self.updated = await self.service.update(endpoint_id, config)
        return self.updated


def unstaged(adapter):
    """The clauses of the contracts' first version. test_staged_adapters.py has the later ones."""
    ids = json.loads((ROOT / "tests/samples/certify/clause-ids-v1.json").read_text())
    return ids[PORT_NAMES[adapter.ports[0]]]


def check(certificate, clauses, perhaps):
    assert clauses <= ended(certificate, "failed") <= clauses | perhaps
    assert (certificate.standing, certificate.left) == ("failed", ())


@pytest.mark.parametrize("name", OVER_HTTP)
def test_a_broken_http_adapter_fails_its_own_clause_and_leaves_nothing(name, tmp_path):
    adapter, clauses, perhaps = OVER_HTTP[name]
    with served(TinyCloud.simulated_by, TinyCloud) as target:
        certificate = certify(adapter, tmp_path, *unstaged(adapter), target=target)
        assert target.server.run(lambda world: world.services.truth(MachinePort).live()) == ()
    check(certificate, clauses, perhaps)
    written = b"".join(write(certificate.results, [certificate]) for write in WRITERS.values())
    assert target.token.encode() not in written and CANARY.encode() not in written


@pytest.mark.parametrize("name", IN_MEMORY)
def test_a_broken_adapter_fails_its_own_clause_and_leaves_nothing(name, tmp_path):
    adapter, clauses, perhaps = IN_MEMORY[name]
    check(certify(adapter, tmp_path, *unstaged(adapter)), clauses, perhaps)
    assert adapter.service.fake.live() == ()


def test_an_adapter_that_waits_out_retry_after_by_itself_is_not_broken(tmp_path):
    class Waits(TinyCloud):
        async def list(self, cursor=None):
            try:
                return await super().list(cursor)
            except RateLimited as error:
                await asyncio.sleep(error.retry_after_s)
                return await super().list(cursor)

    with served(TinyCloud.simulated_by, TinyCloud) as target:
        certificate = certify(Waits, tmp_path, "*.retry-after-*", target=target)
    assert ended(certificate, "passed") == {"http.retry-after-is-honoured"}
