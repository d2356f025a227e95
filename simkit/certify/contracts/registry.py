"""The contract of the registry of weight versions, shards and leases."""

import asyncio
import contextlib
from dataclasses import replace

from simkit.certify.clause import Contract
from simkit.certify.context import ClauseContext, expect, expect_equal, raises
from simkit.certify.contracts.refusals import Call, add_refusal_clauses
from simkit.certify.contracts.registry_parts import Parts, VersionTracker, all_shards
from simkit.certify.contracts.registry_sequences import VersionSide, VersionSteps
from simkit.certify.errors import Broken, NotApplicable
from simkit.certify.loopback import refusing_url
from simkit.certify.met import SECOND_PAGE, names_in
from simkit.certify.sequences import add_sequence_clause
from simkit.ports import InvalidRequest, NotFound, OutcomeUnknown, PortError, Unavailable
from simkit.ports.weights import WeightConflict, WeightRegistryPort, WeightStateError
from simkit.wire.server import Server

_MANY_SLOTS = 8
_BRIEF_TTL_S = 1
_OF_A_VERSION = ("id", "model", "payload", "base_id", "uri", "slots")

CONTRACT = Contract(
    WeightRegistryPort,
    version=2,
    tracker=VersionTracker(),
    read=lambda context, port: port.get_version(context.name()),
    create=lambda context, port: port.create_version(Parts(context).checkpoint()),
    states=("staging", "ready", "releasing"),
    errors=(NotFound, WeightConflict, WeightStateError),
    fields=(*_OF_A_VERSION, "layout", "slot", "worker_id", "sha256", "role", "ttl_s"),
)


@CONTRACT.clause("version.round-trip", creates=3, at_once=0, fields=_OF_A_VERSION)
async def _round_trip(context: ClauseContext) -> None:
    """A version of each payload keeps the id that the client chose, and every other field."""
    parts = Parts(context)
    base = parts.checkpoint()
    for version in (base, parts.delta(base, state="staging"), parts.held(("b", "a"))):
        expect_equal(await context.port.create_version(version), version, "the reply")
        await parts.expect_shown(version)


@CONTRACT.clause("version.layout", feature="layout", creates=1, at_once=0, fields=("layout",))
async def _layout(context: ClauseContext) -> None:
    """A version keeps its layout."""
    parts = Parts(context)
    await parts.expect_shown(await parts.create(replace(parts.checkpoint(), layout="tp8")))


@CONTRACT.clause("version.missing")
async def _missing(context: ClauseContext) -> None:
    """Reading, marking, listing or leasing an unknown version is NotFound."""
    parts, port, unknown = Parts(context), context.port, context.name()
    generator = await parts.worker("generator")
    for call, more in (
        (port.get_version, ()),
        (port.set_state, ("releasing",)),
        (port.list_shards, ()),
        (port.lease, (generator, parts.ttl_s)),
    ):
        with raises(NotFound):
            await call(unknown, *more)


@CONTRACT.clause("version.repeat-is-harmless", creates=3, at_once=0)
async def _repeat(context: ClauseContext) -> None:
    """Creating a version again succeeds, and does not bring back one that was retired."""
    parts = Parts(context)
    version = await parts.create(parts.checkpoint())
    expect_equal(await context.port.create_version(version), version, "the second reply")
    await context.port.set_state(version.id, "releasing")
    expect_equal((await context.port.create_version(version)).state, "releasing", "its state")


@CONTRACT.clause("version.id-is-taken", creates=3, at_once=0)
async def _taken(context: ClauseContext) -> None:
    """Other content under an id that is taken is a WeightConflict, and changes nothing."""
    parts = Parts(context)
    version = await parts.create(parts.checkpoint())
    for other in (replace(version, uri=f"{version.uri}2"), replace(version, model=context.name())):
        with raises(WeightConflict):
            await context.port.create_version(other)
    await parts.expect_shown(version)


@CONTRACT.clause("version.malformed", creates=4, at_once=0)
async def _malformed(context: ClauseContext) -> None:
    """A delta with no base, a bad URI, and missing or repeated slots are an InvalidRequest."""
    parts = Parts(context)
    for version in (
        replace(parts.checkpoint(), payload="delta"),
        replace(parts.checkpoint(), uri="s3://only-a-bucket"),
        parts.held(()),
        parts.held(("a", "a")),
    ):
        with raises(InvalidRequest):
            await context.port.create_version(version)


@CONTRACT.clause("version.delta-needs-ready-base", creates=3, at_once=0)
async def _base(context: ClauseContext) -> None:
    """A delta on an unknown base is NotFound, and on one that is staging a WeightStateError."""
    parts = Parts(context)
    base = parts.checkpoint(state="staging")
    with raises(NotFound):
        await context.port.create_version(parts.delta(base))
    await parts.create(base)
    with raises(WeightStateError):
        await context.port.create_version(parts.delta(base))


@CONTRACT.clause("state.only-moves-forward", creates=1, at_once=0)
async def _states(context: ClauseContext) -> None:
    """A stored version goes staging, ready, releasing, and stays readable. Repeats succeed."""
    parts = Parts(context)
    version = await parts.create(parts.checkpoint(state="staging"))
    for state, back in (("ready", "staging"), ("releasing", "ready")):
        for _ in range(2):
            expect_equal(
                (await context.port.set_state(version.id, state)).state, state, "the state"
            )
        # ModelExpress's status for this is unconfirmed, so either refusal will do.
        with raises(WeightStateError, InvalidRequest):
            await context.port.set_state(version.id, back)
    await parts.expect_shown(replace(version, state="releasing"))


@CONTRACT.clause("shard.last-slot-makes-ready", creates=1, at_once=0)
async def _coverage(context: ClauseContext) -> None:
    """A version that trainers hold is ready once each slot has a shard, and no sooner."""
    parts = Parts(context)
    version = await parts.create(parts.held(("a", "b")))
    first, last = parts.shards(version, await parts.worker("trainer"))
    states = [(await context.port.add_shard(shard)).state for shard in (first, first, last)]
    expect_equal(states, ["staging", "staging", "ready"], "the states after shards a, a and b")


@CONTRACT.clause("shard.all-pages", creates=1, at_once=0, fields=("slot", "worker_id", "sha256"))
async def _all_pages(context: ClauseContext) -> None:
    """The pages of a listing hold each shard once, with its slot, worker and checksum."""
    parts = Parts(context)
    version, shards = await parts.published(tuple(f"slot{n}" for n in range(_MANY_SLOTS)))
    async for attempt in context.until_visible():
        with attempt:
            found = await all_shards(context.port, version.id)
            expect_equal(len(found), len(shards), "the number of shards")
            expect_equal(sorted(found, key=str), shards, "the shards")
    if len((await context.port.list_shards(version.id)).items) < len(shards):
        context.meet(SECOND_PAGE)


@CONTRACT.clause("shard.refusals", creates=1, at_once=0)
async def _shard_refusals(context: ClauseContext) -> None:
    """A shard needs a known slot, a registered worker, its first checksum and a live version."""
    version, (shard,) = await Parts(context).published(("a",))
    for kind, wrong in (
        (InvalidRequest, replace(shard, slot="other")),
        (WeightStateError, replace(shard, worker_id=context.name())),
        (WeightConflict, replace(shard, sha256="0" * 64)),
    ):
        with raises(kind):
            await context.port.add_shard(wrong)
    await context.port.set_state(version.id, "releasing")
    with raises(WeightStateError):
        await context.port.add_shard(shard)


@CONTRACT.clause("shard.delete-needs-retirement", creates=1, at_once=0)
async def _shard_delete(context: ClauseContext) -> None:
    """A shard can be deleted only once its version is retired. The other shards stay."""
    version, (gone, kept) = await Parts(context).published(("a", "b"))
    with raises(WeightStateError):
        await context.port.delete_shard(gone)
    await context.port.set_state(version.id, "releasing")
    await context.port.delete_shard(gone)
    with raises(NotFound):
        await context.port.delete_shard(gone)
    async for attempt in context.until_visible():
        with attempt:
            found = await all_shards(context.port, version.id)
            expect_equal(found, [kept], "the shards left")


@CONTRACT.clause("worker.keeps-its-role", fields=("role",))
async def _worker(context: ClauseContext) -> None:
    """A live worker may register again, but not in another role."""
    parts = Parts(context)
    worker = await parts.worker("generator")
    await context.port.register_worker(worker, "generator", parts.model, parts.ttl_s)
    with raises(WeightConflict):
        await context.port.register_worker(worker, "trainer", parts.model, parts.ttl_s)


@CONTRACT.clause("lease.refusals", creates=2, at_once=0)
async def _lease_refusals(context: ClauseContext) -> None:
    """A lease needs a ready version, a registered generator of its model, and a TTL above 0."""
    parts, port = Parts(context), context.port
    ready = await parts.create(parts.checkpoint())
    staging = await parts.create(parts.checkpoint(state="staging"))
    generator = await parts.worker("generator")
    others = [
        context.name(),
        await parts.worker("trainer"),
        await Parts(context).worker("generator"),
    ]
    for version, worker in [(staging, generator), *((ready, other) for other in others)]:
        with raises(WeightStateError):
            await port.lease(version.id, worker, parts.ttl_s)
    with raises(InvalidRequest):
        await port.lease(ready.id, generator, 0)


@CONTRACT.clause("lease.renewal-moves-expiry", creates=1, at_once=0, fields=("ttl_s",))
async def _renewal(context: ClauseContext) -> None:
    """Each grant names its version and worker, and expires its TTL from then, in seconds."""
    parts, began_s = Parts(context), context.pace.now_s()
    version, worker = await parts.create(parts.checkpoint()), await parts.worker("generator")
    first = await context.port.lease(version.id, worker, parts.ttl_s / 2)
    second = await context.port.lease(version.id, worker, parts.ttl_s)
    expect_equal((second.version_id, second.worker_id), (version.id, worker), "the lease")
    moved_s, least_s = second.expires_s - first.expires_s, parts.ttl_s / 2
    most_s = parts.ttl_s + context.pace.now_s() - began_s
    expect(
        least_s - 1 <= moved_s <= most_s,
        f"a TTL longer by {least_s:g} s moved the expiry by {moved_s:g} s",
    )


@CONTRACT.clause("lease.not-counted", creates=1, at_once=0)
async def _not_counted(context: ClauseContext) -> None:
    """One return undoes two takes, says whether there was a lease, and spares other workers'."""
    parts, port = Parts(context), context.port
    version = await parts.create(parts.checkpoint())
    one, other = await parts.worker("generator"), await parts.worker("generator")
    for worker in (one, one, other):
        await port.lease(version.id, worker, parts.ttl_s)
    answers = [await port.return_lease(version.id, worker) for worker in (one, one, other)]
    expect_equal(answers, [True, False, True], "returns by a worker, it again, and another")


@CONTRACT.clause("lease.return-after-restart", creates=1, at_once=0)
async def _restart(context: ClauseContext) -> None:
    """A new instance of the adapter can return a lease, as after a restart or a lost reply."""
    parts = Parts(context)
    version, worker = await parts.create(parts.checkpoint()), await parts.worker("generator")
    await context.port.lease(version.id, worker, parts.ttl_s)
    async with type(context.adapter)(context.adapter.settings) as reborn:
        was_held = await reborn.port(WeightRegistryPort).return_lease(version.id, worker)
        expect(was_held, "the new instance found no lease to return")


@CONTRACT.clause("lease.outlives-retirement", creates=1, at_once=0)
async def _retirement(context: ClauseContext) -> None:
    """A leased version can be retired. Its holder may then renew, and nobody may begin."""
    parts, port = Parts(context), context.port
    version = await parts.create(parts.checkpoint())
    holder, latecomer = await parts.worker("generator"), await parts.worker("generator")
    await port.lease(version.id, holder, parts.ttl_s)
    await port.set_state(version.id, "releasing")
    await port.lease(version.id, holder, parts.ttl_s)
    with raises(WeightStateError):
        await port.lease(version.id, latecomer, parts.ttl_s)
    await port.return_lease(version.id, holder)
    with raises(WeightStateError):
        await port.lease(version.id, holder, parts.ttl_s)


@CONTRACT.clause("lease.protects-shards", creates=1, at_once=0)
async def _protects(context: ClauseContext) -> None:
    """A retired version's shards cannot be deleted until its lease is returned."""
    parts = Parts(context)
    version, (shard,) = await parts.published(("a",))
    await context.port.lease(version.id, holder := await parts.worker("generator"), parts.ttl_s)
    await context.port.set_state(version.id, "releasing")
    with raises(WeightStateError):
        await context.port.delete_shard(shard)
    await context.port.return_lease(version.id, holder)
    await context.port.delete_shard(shard)


@CONTRACT.clause("lease.expires", creates=1, at_once=0)
async def _expires(context: ClauseContext) -> None:
    """A lease that is not renewed stops protecting shards once its TTL is over."""
    parts = Parts(context)
    version, (shard,) = await parts.published(("a",))
    await context.port.lease(version.id, await parts.worker("generator"), _BRIEF_TTL_S)
    await context.port.set_state(version.id, "releasing")
    await context.pace.sleep(_BRIEF_TTL_S)
    async for attempt in context.until_visible():
        with attempt:
            try:
                await context.port.delete_shard(shard)
            except WeightStateError as error:
                raise Broken(f"a lease of {_BRIEF_TTL_S} s still holds: {error}") from None


def _simulated(context: ClauseContext) -> Server:
    """The http clauses cannot reach an adapter that speaks gRPC, so these use the fake's faults."""
    if context.target.server is None:
        raise NotApplicable("only a simulated service fails on request")
    return context.target.server


@CONTRACT.clause("trouble.failed-create-is-unknown", creates=2, at_once=0)
async def _failed_create(context: ClauseContext) -> None:
    """A create that meets a server error or a lost reply is OutcomeUnknown, and is not resent."""
    server = _simulated(context)
    for fault in ("error", "lost-reply"):
        await asyncio.to_thread(server.inject, fault, at="registry.create_version")
        # The fault strikes once, so an adapter that resends gets a success.
        with raises(OutcomeUnknown):
            await context.guard.port.create_version(Parts(context).checkpoint())


@CONTRACT.clause("trouble.failed-read-is-not-absence", creates=1, at_once=0)
async def _failed_read(context: ClauseContext) -> None:
    """A server error is not taken for a version that is missing."""
    server, parts = _simulated(context), Parts(context)
    version = await parts.create(parts.checkpoint())
    await asyncio.to_thread(server.inject, "error", at="registry.get_version")
    # An adapter may try a read again.
    with contextlib.suppress(OutcomeUnknown, Unavailable):
        try:
            await context.guard.port.get_version(version.id)
        except NotFound as error:
            raise Broken(f"a server error was read as NotFound: {error}") from None


@CONTRACT.clause("trouble.no-connection-is-sorted", staged=True)
async def _no_connection(context: ClauseContext) -> None:
    """A refused connection raises Unavailable or OutcomeUnknown, and not a library's own error."""
    with refusing_url() as url:
        async with context.adapter.diverted(url, "") as diverted:
            with raises(Unavailable, OutcomeUnknown):
                try:
                    await CONTRACT.read(context, diverted.port(WeightRegistryPort))
                except PortError as error:
                    context.meet(*names_in(error))
                    raise


@CONTRACT.clause("calls.cloud-gets-every-field", creates=2, at_once=0, staged=True)
async def _cloud_gets_every_field(context: ClauseContext) -> None:
    """The registry gets each field as it was given. A TTL may be rounded up to a second."""
    parts, port, received = Parts(context), context.port, context.stage.received
    base = await parts.create(parts.checkpoint())
    expect_equal(received("registry.create_version")["version"], base, "the version that arrived")
    _, (shard,) = await parts.published(("a",))
    expect_equal(received("registry.add_shard")["shard"], shard, "the shard that arrived")
    worker, ttl_s = parts.generators[0], parts.ttl_s + 0.25
    await port.register_worker(worker, "generator", parts.model, ttl_s)
    await port.lease(base.id, worker, ttl_s)
    for method, wanted in (
        ("register_worker", {"worker_id": worker, "role": "generator", "model": parts.model}),
        ("lease", {"version_id": base.id, "worker_id": worker}),
    ):
        got = received(f"registry.{method}")
        got_s = got.pop("ttl_s")
        expect(0 <= got_s - ttl_s < 1, f"{method} with a TTL of {ttl_s:g} s sent {got_s:g} s")
        expect_equal(got, wanted, f"what arrived of {method}")


@CONTRACT.clause("calls.spare-neighbours", creates=2, at_once=0)
async def _spares_neighbours(context: ClauseContext) -> None:
    """Retiring a version and deleting its shard changes no other version of the model."""
    parts = Parts(context)
    (doomed, (shard,)), (spared, shards) = [await parts.published(("a",)) for _ in range(2)]
    await context.port.set_state(doomed.id, "releasing")
    await context.port.delete_shard(shard)
    await context.pace.sleep(context.guard.visibility_s)
    await parts.expect_shown(replace(spared, state="ready"))
    found = await all_shards(context.port, spared.id)
    expect_equal(found, shards, "the other version's shards")


async def _every_call(context: ClauseContext) -> dict[str, Call]:
    parts = Parts(context)
    version, (shard,) = await parts.published(("a",))
    worker, ttl_s = await parts.worker("generator"), parts.ttl_s
    return {
        "register_worker": lambda port: port.register_worker(
            worker, "generator", parts.model, ttl_s
        ),
        "get_version": lambda port: port.get_version(version.id),
        "set_state": lambda port: port.set_state(version.id, "releasing"),
        "add_shard": lambda port: port.add_shard(shard),
        "list_shards": lambda port: port.list_shards(version.id),
        "delete_shard": lambda port: port.delete_shard(shard),
        "lease": lambda port: port.lease(version.id, worker, ttl_s),
        "return_lease": lambda port: port.return_lease(version.id, worker),
    }


add_refusal_clauses(CONTRACT, "create_version", _every_call, creates=1)
add_sequence_clause(CONTRACT, VersionSteps, VersionSide)
