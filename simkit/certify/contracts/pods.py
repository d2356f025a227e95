"""The contract of the pod port, with its Leases."""

from __future__ import annotations

from dataclasses import replace

from simkit.certify.clause import Contract
from simkit.certify.context import ClauseContext, expect, expect_equal, raises
from simkit.certify.contracts.paging import require_second_page
from simkit.certify.contracts.pod_sequences import PodSide, PodSteps
from simkit.certify.contracts.pod_states import PHASES, add_state_clauses
from simkit.certify.contracts.pod_tracker import PodTracker
from simkit.certify.contracts.pod_values import (
    GROUP,
    KEY,
    expect_as_wanted,
    expect_gone,
    expect_selected,
    made,
    own,
    shown,
    wanted_pod,
)
from simkit.certify.contracts.refusals import Call, add_refusal_clauses
from simkit.certify.errors import Broken, Inconclusive
from simkit.certify.sequences import add_sequence_clause
from simkit.fakes.pods.cluster import FakePods
from simkit.fakes.pods.kinds import LEASE
from simkit.ports import (
    InvalidRequest,
    LeaderLease,
    NameTaken,
    NotFound,
    PodEvent,
    PodPort,
    QuotaExceeded,
    Rejected,
    VersionConflict,
    VersionExpired,
)

_READ_BACK = (
    *("name", "labels", "annotations", "image", "service_account", "env", "limits", "requests"),
    *("mount_path", "container"),
)
CONTRACT = Contract(
    PodPort,
    version=2,
    tracker=PodTracker(),
    read=lambda context, port: port.list(context.config.resource.namespace),
    create=lambda context, port: port.create(wanted_pod(context, context.name())),
    other_calls=(
        lambda context, port: port.get(context.config.resource.namespace, context.name()),
        lambda context, port: port.delete(context.config.resource.namespace, context.name()),
    ),
    needs=("image",),
    states=PHASES,
    errors=(NotFound, Rejected, QuotaExceeded, NameTaken, VersionConflict, VersionExpired),
    fields=(*_READ_BACK, "claim", "annotations_path", "command", "finalizers", "node", "grace_s"),
)


@CONTRACT.clause("create.returns-what-was-asked", creates=1)
async def _create_returns_it(context: ClauseContext) -> None:
    """A create returns a uid, a resource version, and every field as it was asked for."""
    wanted = wanted_pod(context, context.name())
    expect_as_wanted(await context.port.create(wanted), wanted)


@CONTRACT.clause("create.name-is-taken", creates=2, at_once=1)
async def _name_is_taken(context: ClauseContext) -> None:
    """A second create with the same name raises NameTaken, and leaves the first pod as it was."""
    first = await made(context)
    with raises(NameTaken):
        await context.port.create(wanted_pod(context, first.name, second="yes"))
    expect_equal((await shown(context, first)).uid, first.uid, "the uid")


@CONTRACT.clause("create.bad-name-is-refused", creates=1)
async def _bad_name(context: ClauseContext) -> None:
    """A name that is not a DNS name raises InvalidRequest."""
    name = context.name()
    with raises(InvalidRequest):
        await context.port.create(wanted_pod(context, f"{name}_X", name))


@CONTRACT.clause("create.longest-name", creates=1)
async def _longest_name(context: ClauseContext) -> None:
    """A name as long as the adapter's declared limit is kept whole."""
    name = context.name()
    await made(context, wanted_pod(context, name.ljust(context.adapter.max_name_length, "x"), name))


@CONTRACT.clause("get.shows-what-was-made", creates=1, fields=_READ_BACK)
async def _get_shows_it(context: ClauseContext) -> None:
    """Get raises NotFound for a new name, and within the visibility delay shows every field."""
    wanted = wanted_pod(context, context.name())
    with raises(NotFound):
        await context.port.get(wanted.namespace, wanted.name)
    created = await context.port.create(wanted)
    expect_equal((await shown(context, wanted)).uid, created.uid, "the uid")


@CONTRACT.clause("list.every-page", creates=1, fills_a_page=True)
async def _every_page(context: ClauseContext) -> str:
    """Following the cursor reaches every pod in name order, past resource.page_size."""
    group, count = context.name(), context.config.resource.page_size + 1
    wanted = [wanted_pod(context, f"{group}-{count - n}", group) for n in range(count)]
    namespace, selector = context.config.resource.namespace, f"{GROUP}={group}"
    await expect_selected(context, selector, *[await context.port.create(p) for p in wanted])
    return await require_second_page(
        context,
        lambda cursor: context.port.list(namespace, selector, cursor),
        [pod.name for pod in wanted],
    )


@CONTRACT.clause("list.selector-selects", creates=2)
async def _selector_selects(context: ClauseContext) -> None:
    """A selector can ask for equality, inequality, a set, presence and absence."""
    group = context.name()
    gold = await context.port.create(wanted_pod(context, f"{group}-a", group, tier="gold"))
    plain = await context.port.create(wanted_pod(context, f"{group}-b", group))
    await expect_selected(context, f"{GROUP}={group}", gold, plain)
    for term, pod in (
        ("{}=gold", gold),
        ("{}!=gold", plain),
        ("{} in (gold,x)", gold),
        ("{}", gold),
        ("!{}", plain),
    ):
        await expect_selected(context, f"{GROUP}={group},{term.format(f'{KEY}tier')}", pod)


@CONTRACT.clause("boot.becomes-running", creates=1, fields=("node",))
async def _becomes_running(context: ClauseContext) -> None:
    """A pod is given a node, and starts."""
    pod = await made(context)
    try:
        async for attempt in context.until_ready():
            with attempt:
                pod = await context.port.get(pod.namespace, pod.name)
                expect(pod.node and pod.phase != "Pending", f"it is {pod.phase}, on {pod.node}")
    except Broken:
        if pod.phase == "Pending":
            raise Inconclusive("the cluster had not started the pod by deadlines.ready_s") from None
        raise


@CONTRACT.clause("patch.merges", creates=1)
async def _patch_merges(context: ClauseContext) -> None:
    """A patch sets and removes the keys that it names, keeps the rest, and moves the version."""
    name = context.name()
    pod = await made(context, wanted_pod(context, name, kept="1", dropped="1"))
    labels, notes = {f"{KEY}dropped": None, f"{KEY}added": "2"}, {f"{KEY}note": "new"}
    patched = await context.port.patch(pod.namespace, name, labels=labels, annotations=notes)
    wanted = replace(wanted_pod(context, name, kept="1", added="2"), annotations=notes)
    expect_as_wanted(patched, wanted)
    expect(patched.resource_version != pod.resource_version, "the resource version did not move")
    await shown(context, wanted)


@CONTRACT.clause("patch.stale-version-conflicts", creates=1)
async def _stale_patch(context: ClauseContext) -> None:
    """A patch or a delete that names an older resource version raises VersionConflict."""
    pod = await made(context)
    place, stale = (pod.namespace, pod.name), pod.resource_version
    patched = await context.port.patch(*place, labels={f"{KEY}turn": "1"})
    with raises(VersionConflict):
        await context.port.patch(*place, labels={f"{KEY}turn": "2"}, resource_version=stale)
    with raises(VersionConflict):
        await context.port.delete(*place, resource_version=stale)
    expect(not (await shown(context, patched)).terminating, "the refused delete took effect")


@CONTRACT.clause("delete.removes-only-it", creates=2)
async def _delete_removes(context: ClauseContext) -> None:
    """A deleted pod goes from get and the listing, and then raises NotFound. Others stay."""
    group = context.name()
    doomed, spared = [await made(context, wanted_pod(context, f"{group}-{n}", group)) for n in "ab"]
    await context.port.delete(doomed.namespace, doomed.name)
    await expect_gone(context, doomed)
    await expect_selected(context, f"{GROUP}={group}", spared)
    with raises(NotFound):
        await context.port.delete(doomed.namespace, doomed.name)


@CONTRACT.clause("delete.other-uid-conflicts", creates=2, at_once=1)
async def _other_uid(context: ClauseContext) -> None:
    """A delete that names the uid of an earlier pod spares the pod that has its name now."""
    first = await made(context)
    await context.port.delete(first.namespace, first.name, uid=first.uid, grace_s=0)
    await expect_gone(context, first)
    second = await made(context, wanted_pod(context, first.name, second="yes"))
    expect(second.uid != first.uid, "a new pod has the uid of the one before it")
    with raises(VersionConflict):
        await context.port.delete(first.namespace, first.name, uid=first.uid)
    expect(not (await shown(context, second)).terminating, "the refused delete took effect")


@CONTRACT.clause("finalizers.hold-a-pod", feature="finalizers", creates=1, fields=("finalizers",))
async def _finalizers_hold(context: ClauseContext) -> None:
    """A deleted pod with a finalizer stays, terminating and holding its name, until that goes."""
    wanted = replace(wanted_pod(context, context.name()), finalizers=(f"{KEY}hold",))
    pod = await made(context, wanted)
    expect_equal(pod.finalizers, wanted.finalizers, "the finalizers")
    deleted = await context.port.delete(pod.namespace, pod.name, grace_s=0)
    expect(deleted.terminating, "the deleted pod is not terminating")
    with raises(NameTaken):
        await context.port.create(wanted)
    await context.port.patch(pod.namespace, pod.name, finalizers=())
    await expect_gone(context, pod)


@CONTRACT.clause("watch.tells-each-change", feature="watch", creates=1)
async def _watch_tells(context: ClauseContext) -> None:
    """A watch from a listing's version gives a pod's creation, change and removal, in order."""
    wanted = wanted_pod(context, context.name())
    place, selector = (wanted.namespace, wanted.name), f"{GROUP}={wanted.name}"
    version = (await context.port.list(wanted.namespace, selector)).resource_version
    await made(context, wanted)
    await context.port.patch(*place, labels={f"{KEY}turn": "1"})
    await context.port.delete(*place, grace_s=0)
    events: list[PodEvent] = []
    async for attempt in context.until_gone():
        with attempt:
            changes = await context.port.watch(wanted.namespace, selector, version)
            events, version = [*events, *changes.events], changes.resource_version
            expect(any(event.type == "DELETED" for event in events), "no DELETED event came")
    types = [event.type for event in events]
    expect_equal(types, ["ADDED", *["MODIFIED"] * max(1, len(types) - 2), "DELETED"], "the events")
    expect(f"{KEY}turn" in events[-2].pod.labels, "no MODIFIED event shows the patch")


@CONTRACT.clause("list.at-a-version", feature="snapshots", creates=1)
async def _at_a_version(context: ClauseContext) -> None:
    """A listing at an earlier listing's resource version shows the pods as they were then."""
    pod = await made(context)
    selector = f"{GROUP}={pod.name}"
    await expect_selected(context, selector, pod)
    version = (await context.port.list(pod.namespace, selector)).resource_version
    await shown(
        context, await context.port.patch(pod.namespace, pod.name, labels={f"{KEY}turn": "1"})
    )
    then = await context.port.list(pod.namespace, selector, resource_version=version)
    expect_equal([own(seen.labels) for seen in then.items], [own(pod.labels)], "the labels then")


def _lease(context: ClauseContext) -> LeaderLease:
    times = (1_700_000_000.25, 1_700_000_001.5)
    return LeaderLease(context.config.resource.namespace, context.name(), "a", 17, *times, 3)


async def _lease_shows(context: ClauseContext, lease: LeaderLease) -> None:
    async for attempt in context.until_visible():
        with attempt:
            expect_equal(
                await context.port.get_lease(lease.namespace, lease.name), lease, "the Lease"
            )


@CONTRACT.clause("lease.is-made-once", feature="leases", creates=2, at_once=0)
async def _lease_is_made_once(context: ClauseContext) -> None:
    """A Lease reads back with every field. A rival's create raises NameTaken."""
    wanted = _lease(context)
    with raises(NotFound):
        await context.port.get_lease(wanted.namespace, wanted.name)
    lease = await context.port.create_lease(wanted)
    expect(lease.uid and lease.resource_version, "the Lease lacks a uid or a resource version")
    expect_equal(replace(lease, uid="", resource_version=""), wanted, "the new Lease")
    with raises(NameTaken):
        await context.port.create_lease(replace(wanted, holder="b"))
    await _lease_shows(context, lease)


@CONTRACT.clause("lease.has-one-winner", feature="leases", creates=1, at_once=0)
async def _one_winner(context: ClauseContext) -> None:
    """Of two updates from the same version, the second raises VersionConflict."""
    lease = await context.port.create_lease(_lease(context))
    won = await context.port.update_lease(replace(lease, holder="b", transitions=4))
    expect_equal((won.holder, won.transitions), ("b", 4), "the holder and the transitions")
    with raises(VersionConflict):
        await context.port.update_lease(replace(lease, holder="c", transitions=4))
    await _lease_shows(context, won)
    released = await context.port.update_lease(replace(won, holder=""))
    expect_equal(released.holder, "", "the holder of a released Lease")


@CONTRACT.clause("lease.delete-removes-only-it", feature="leases", creates=2, at_once=0)
async def _lease_delete(context: ClauseContext) -> None:
    """Deleting a Lease heeds the uid and the version that it names, and spares other Leases."""
    first, spared = [await context.port.create_lease(_lease(context)) for _ in range(2)]
    lease = await context.port.update_lease(replace(first, holder="b"))
    place = lease.namespace, lease.name
    for stale in ({"uid": spared.uid}, {"resource_version": first.resource_version}):
        with raises(VersionConflict):
            await context.port.delete_lease(*place, **stale)
    await context.port.delete_lease(*place, uid=lease.uid, resource_version=lease.resource_version)
    async for attempt in context.until_gone():
        with attempt, raises(NotFound):
            await context.port.get_lease(*place)
    await _lease_shows(context, spared)


@CONTRACT.clause("lease.update-keeps-metadata", feature="leases", creates=1, at_once=0, staged=True)
async def _lease_metadata(context: ClauseContext) -> None:
    """An update keeps the labels that somebody else has put on a Lease."""
    lease = await context.port.create_lease(_lease(context))
    place = lease.namespace, lease.name

    def label(pods: FakePods) -> LeaderLease:
        old = pods.server.existing(LEASE, *place)
        pods.server.commit(old, old.changed({"labels": {f"{KEY}owner": "them"}}))
        return pods.get_lease(*place)

    await context.port.update_lease(replace(context.stage.on(PodPort, label), holder="b"))
    labels = context.stage.on(PodPort, lambda it: it.server.existing(LEASE, *place).labels)
    expect_equal(own(labels), {f"{KEY}owner": "them"}, "its labels")


async def _every_call(context: ClauseContext) -> dict[str, Call]:
    pod = await made(context)
    place = pod.namespace, pod.name
    calls: dict[str, Call] = {
        "get": lambda port: port.get(*place),
        "list": lambda port: port.list(pod.namespace),
        "patch": lambda port: port.patch(*place, labels={f"{KEY}turn": "1"}),
        "delete": lambda port: port.delete(*place),
    }
    if "watch" in context.features:
        calls["watch"] = lambda port: port.watch(pod.namespace, "", pod.resource_version)
    if "leases" in context.features:
        lease = await context.port.create_lease(_lease(context))
        calls["get_lease"] = lambda port: port.get_lease(lease.namespace, lease.name)
        calls["create_lease"] = lambda port: port.create_lease(_lease(context))
        calls["update_lease"] = lambda port: port.update_lease(replace(lease, holder="b"))
        calls["delete_lease"] = lambda port: port.delete_lease(lease.namespace, lease.name)
    return calls


add_state_clauses(CONTRACT)
add_refusal_clauses(CONTRACT, "create", _every_call, creates=2)
add_sequence_clause(CONTRACT, PodSteps, PodSide)
