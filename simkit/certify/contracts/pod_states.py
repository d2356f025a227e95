"""The pod contract's clauses on phases, on every field, and on what a call leaves alone."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import fields, replace
from typing import Any, get_args

from simkit.certify.clause import Contract
from simkit.certify.context import ClauseContext, expect, expect_equal, raises
from simkit.certify.contracts.pod_tracker import all_pods
from simkit.certify.contracts.pod_values import GROUP, KEY, made, own, shown, wanted_pod
from simkit.certify.errors import Broken
from simkit.fakes.pods.kinds import POD
from simkit.faults.kinds import Fault
from simkit.ports import Pod, PodPort, PodSpec, PortError, VersionExpired
from simkit.ports.pods import GPU, Phase

PHASES: tuple[Phase, ...] = get_args(Phase)
_ELSEWHERE = "kube-public"  # Every cluster has it.
_GRACE_S, _USUAL_GRACE_S = 3607, 30


def _truth(context: ClauseContext, pod: Pod) -> Pod | None:
    found: Pod | None = context.stage.on(PodPort, lambda it: it.find(pod.namespace, pod.name))
    return found


async def running(context: ClauseContext, wanted: Pod | None = None) -> Pod:
    """On a simulated cluster."""
    pod, model = await made(context, wanted), context.stage.model.pods
    context.pace.skip(model.schedule_s + model.boot_s + 1)
    return await shown(context, pod)


async def _cloud_gets_every_field(context: ClauseContext) -> None:
    """The cluster holds each field of a pod as it was asked for, and reads show the same."""
    plain = wanted_pod(context, context.name())
    gpus = {**plain.spec.limits, GPU: "1"}
    spec = PodSpec(
        "example.com/other:2",
        "other",
        {"A": "1"},
        gpus,
        gpus,
        "data",
        "/data",
        "/etc/pod/notes",
        "main",
        ("sh", "-c", "echo $(A) $$"),
    )
    for wanted in (
        plain,
        replace(wanted_pod(context, context.name()), spec=spec, finalizers=(f"{KEY}hold",)),
    ):
        reply = await context.port.create(wanted)
        for where, pod in (
            ("the cluster", _truth(context, wanted)),
            ("the reply", reply),
            ("get", await shown(context, wanted)),
        ):
            if pod is None:
                raise Broken(f"the cluster has no pod {wanted.namespace}/{wanted.name}")
            for name in (field.name for field in fields(PodSpec)):
                expect_equal(
                    getattr(pod.spec, name), getattr(wanted.spec, name), f"spec.{name} in {where}"
                )
            for name in ("labels", "annotations"):
                expect_equal(
                    own(getattr(pod, name)), getattr(wanted, name), f"the {name} in {where}"
                )
            expect_equal(pod.finalizers, wanted.finalizers, f"the finalizers in {where}")


async def _every_phase(context: ClauseContext) -> None:
    """Get and the listing show each phase, and the node, as the cluster has them."""
    pod = await running(context)
    for phase in PHASES:
        truth = context.stage.on(PodPort, lambda it: it.set_phase(pod.namespace, pod.name, phase))  # noqa: B023
        async for attempt in context.until_visible():
            with attempt:
                listed = await all_pods(context.port, pod.namespace, f"{GROUP}={pod.name}")
                both = [await context.port.get(pod.namespace, pod.name), *listed]
                expect_equal(both, [truth] * 2, f"get and the listing, for a pod that is {phase}")


async def _grace(context: ClauseContext) -> None:
    """A delete gives a running pod the grace that it names, and the cluster's own if none."""
    for grace_s in (_GRACE_S, None):
        pod = await running(context)
        deleted = await context.port.delete(pod.namespace, pod.name, grace_s=grace_s)
        expect(deleted.terminating and not pod.terminating, "only the deleted pod is terminating")
        expect_equal(_grace_of(context, pod), grace_s or _USUAL_GRACE_S, "the grace that it got")


def _grace_of(context: ClauseContext, pod: Pod) -> int | None:
    """From the cluster's history, since the pod may have gone by now."""
    since = POD, pod.namespace, lambda it: it.name == pod.name, pod.resource_version
    events, _ = context.stage.on(PodPort, lambda pods: pods.events(*since))
    given = (stored.metadata.get("deletionGracePeriodSeconds") for _, stored in events)
    return next(filter(None, given), None)


async def _spares_neighbours(context: ClauseContext) -> None:
    """No call changes a pod with the same labels, a longer name, or its name elsewhere."""
    wanted = wanted_pod(context, context.name())
    others = [replace(wanted, name=f"{wanted.name}-b")]
    others += [replace(wanted, namespace=_ELSEWHERE)] * context.is_staged
    before = [await made(context, other) for other in others]
    place, change = (wanted.namespace, wanted.name), {f"{KEY}note": "changed"}
    calls: dict[str, Callable[[], Awaitable[Any]]] = {
        "create": lambda: made(context, wanted),
        "patch": lambda: context.port.patch(*place, labels=change, annotations=change),
        "delete": lambda: context.port.delete(*place, grace_s=0),
    }
    for name, call in calls.items():
        await call()
        await context.pace.sleep(context.guard.visibility_s)
        for old in before:
            found = await all_pods(context.port, old.namespace, f"{GROUP}={wanted.name}")
            new = [_facts(it) for it in found if it.name == old.name]
            expect_equal(
                new, [_facts(old)], f"after a {name} of another, {old.namespace}/{old.name}"
            )


def _facts(pod: Pod) -> object:
    return pod.uid, own(pod.labels), own(pod.annotations), pod.terminating


async def _odd_names(context: ClauseContext) -> None:
    """A name or a namespace that merely contains a real one finds and removes nothing."""
    pod = await made(context)
    odd = [(pod.namespace, name) for name in ("", ".", f"{pod.name}?x", f"x/../{pod.name}")]
    async with context.stranger() as port:
        for place in (*odd, (f"x/../{pod.namespace}", pod.name)):
            with raises(PortError):
                await port.get(*place)
            with contextlib.suppress(PortError):
                await port.delete(*place, grace_s=0)
    expect(_truth(context, pod) is not None, "the pod has been deleted")


async def _all_namespaces(context: ClauseContext) -> None:
    """A listing shows one namespace, and the namespace "" stands for all of them."""
    wanted = wanted_pod(context, context.name())
    for pod in (wanted, replace(wanted, namespace=_ELSEWHERE)):
        await made(context, pod)
    for asked, found in ((_ELSEWHERE, [_ELSEWHERE]), ("", sorted([_ELSEWHERE, wanted.namespace]))):
        pods = await all_pods(context.port, asked, f"{GROUP}={wanted.name}")
        expect_equal(sorted(pod.namespace for pod in pods), found, f"the pods listed in {asked!r}")


async def _watch_selects(context: ClauseContext) -> None:
    """A watch from no version gives each selected pod as ADDED. It goes on with those alone."""
    group, namespace = context.name(), context.config.resource.namespace
    count, selector = context.config.resource.page_size + 1, f"{GROUP}={group}"
    pods = [await made(context, wanted_pod(context, f"{group}-{n}", group)) for n in range(count)]
    other = await made(context)
    async for attempt in context.until_visible():
        with attempt:
            changes = await context.port.watch(namespace, selector)
            events = sorted((event.type, event.pod.name) for event in changes.events)
            expect_equal(events, sorted(("ADDED", pod.name) for pod in pods), "the events")
    for pod in (other, pods[0]):
        await context.port.patch(namespace, pod.name, labels={f"{KEY}turn": "1"})
    async for attempt in context.until_visible():
        with attempt:
            later = await context.port.watch(namespace, selector, changes.resource_version)
            patched = {it.pod.name for it in later.events if f"{KEY}turn" in it.pod.labels}
            expect_equal(patched, {pods[0].name}, "the pods whose patch the watch shows")
            expect(all(it.type == "MODIFIED" for it in later.events), "it repeats earlier events")
    last = await context.port.watch(namespace, selector, later.resource_version)
    seen = {event.pod.resource_version for event in later.events}
    expect(all(it.pod.resource_version not in seen for it in last.events), "an event came twice")


async def _expired(context: ClauseContext) -> None:
    """A watch from a version that the cluster has forgotten raises VersionExpired."""
    namespace = context.config.resource.namespace
    version = (await context.port.list(namespace)).resource_version
    await running(context)
    context.stage.on(PodPort, lambda it: it.apply_server_fault(Fault.SERVER_CHANGE, int, None))
    with raises(VersionExpired):
        await context.port.watch(namespace, "", version)


def add_state_clauses(contract: Contract) -> None:
    checked = (*(field.name for field in fields(PodSpec)), "labels", "annotations", "finalizers")
    add = contract.clause
    add("create.cloud-gets-every-field", creates=2, staged=True, fields=checked)(
        _cloud_gets_every_field
    )
    add("get.shows-every-phase", creates=1, staged=True, fields=("node",))(_every_phase)
    add("get.odd-names-find-nothing", creates=1, staged=True)(_odd_names)
    add("list.every-namespace", creates=2, staged=True)(_all_namespaces)
    add("delete.gives-its-grace", creates=2, staged=True, fields=("grace_s",))(_grace)
    add("calls.spare-neighbours", creates=3)(_spares_neighbours)
    add("watch.selects", feature="watch", creates=2, fills_a_page=True)(_watch_selects)
    add("watch.old-version-expires", feature="watch", creates=1, staged=True)(_expired)
