"""The contract of the machine port."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from simkit.certify.clause import Contract
from simkit.certify.context import ClauseContext, expect, expect_equal, raises
from simkit.certify.contracts import machine_fields
from simkit.certify.contracts.by_id import add_clauses, made_up_id
from simkit.certify.contracts.machine_ops import MACHINES, STATUSES, TAGS, reaches
from simkit.certify.contracts.neighbours import add_neighbour_clauses, neighbourhood
from simkit.certify.contracts.refusals import Call, add_refusal_clauses
from simkit.certify.contracts.sequences_by_id import MachineSide, ResourceSteps
from simkit.certify.errors import NotApplicable
from simkit.certify.sequences import add_sequence_clause
from simkit.ports import InvalidRequest, Machine, MachinePort, NoCapacity, NotFound, QuotaExceeded

_IMPLIED = ("tags", "idempotency_keys")
CONTRACT = Contract(
    MachinePort,
    version=2,
    tracker=MACHINES,
    read=lambda context, port: port.list(),
    create=lambda context, port: port.create(MACHINES.wanted(context, context.name())),
    other_calls=(
        lambda context, port: port.get(made_up_id()),
        lambda context, port: port.destroy(made_up_id()),
    ),
    needs=("size", "image"),
    implied=lambda capabilities: {it for it in _IMPLIED if getattr(capabilities, it)},
    states=STATUSES,
    errors=(NotFound, NoCapacity, QuotaExceeded),
    fields=(
        *MACHINES.read_back,
        "image",
        "ssh_keys",
        "tags",
        "user_data",
        "idempotency_key",
        "public_ip",
        "private_ip",
    ),
    ignorable=("ssh_keys",),
)
add_clauses(CONTRACT, MACHINES)
add_neighbour_clauses(CONTRACT, MACHINES)
CONTRACT.clause("create.sends-every-field", creates=2, at_once=1)(machine_fields.sends_every_field)
CONTRACT.clause("create.cloud-gets-every-field", creates=14, at_once=1, staged=True)(
    machine_fields.cloud_gets_every_field
)


@CONTRACT.clause(
    "create.repeated-key", feature="idempotency_keys", creates=3, fields=("idempotency_key",)
)
async def _repeated_key(context: ClauseContext) -> None:
    """A create that repeats a key returns the first machine. Another key makes another."""
    spec = replace(MACHINES.wanted(context, context.name()), idempotency_key=context.name("key"))
    first, again = [await context.port.create(spec) for _ in range(2)]
    expect_equal(again.id, first.id, "the id from the second create with that key")
    other = await context.port.create(replace(spec, idempotency_key=context.name("key")))
    await context.pace.sleep(context.guard.visibility_s)
    await MACHINES.expect_listed(context, first, other)


@CONTRACT.clause("boot.becomes-reachable", creates=1, fields=("public_ip",))
async def _becomes_reachable(context: ClauseContext) -> None:
    """A machine becomes active and gets a public address, which is never its private one."""
    machine = await reaches(context, await MACHINES.made(context), "active", address=True)
    expect(machine.public_ip != machine.private_ip, "the public address is the private one")


async def _troubled(context: ClauseContext, trouble: str | None) -> Machine:
    """A new machine, well after the time at which it should have come up."""
    context.stage.on(MachinePort, lambda cloud: setattr(cloud, "next_trouble", trouble))
    try:
        machine: Machine = await context.port.create(MACHINES.wanted(context, context.name()))
    finally:
        context.stage.on(MachinePort, lambda cloud: setattr(cloud, "next_trouble", None))
    model = context.stage.model.machines
    context.pace.skip(model.boot_s + model.address_delay_s + context.guard.visibility_s)
    return machine


async def _expect_status(context: ClauseContext, machine: Machine, *statuses: str) -> list[Machine]:
    """In a get and in the listing, which are returned."""
    async for attempt in context.until_gone():
        with attempt:
            shown = {"get": await context.port.get(machine.id)}
            listed = await MACHINES.listed(context.port, machine.name)
            expect(listed, f"the listing leaves out a machine that is {statuses[0]}")
            for read, seen in (shown | {"the listing": listed[0]}).items():
                told = f"the machine is {statuses[0]}, and {read} says {seen.status}"
                expect(seen.status in statuses, told)
    return [shown["get"], listed[0]]


@CONTRACT.clause("boot.unfinished-is-booting", creates=1, staged=True)
async def _is_booting(context: ClauseContext) -> None:
    """A machine that has not come up is booting, from its create's reply on, for however long."""
    machine = await _troubled(context, "stuck")
    expect_equal(machine.status, "booting", "the status in the create's reply")
    for seen in await _expect_status(context, machine, "booting"):
        expect(seen.public_ip is None, f"it has no address yet, and shows {seen.public_ip!r}")


@CONTRACT.clause("boot.failure-is-failed", creates=1, staged=True)
async def _is_failed(context: ClauseContext) -> str | None:
    """A machine that fails to boot is failed, stays listed while it is billed, and can be ended."""
    machine = await _troubled(context, "failed")
    if all(it.name != machine.name for it in MACHINES.in_the_cloud(context)):
        with contextlib.suppress(NotFound):
            await _expect_status(context, machine, "failed")
            return "this cloud ends such a machine by itself"
        raise NotApplicable("this cloud ends such a machine before any read shows it")
    if "failed" in context.stage.lacks:
        await _expect_status(context, machine, "failed", "booting", "off")
        raise NotApplicable("the vendor's API does not tell a failed machine from others")
    await _expect_status(context, machine, "failed")
    await MACHINES.removed(context, machine)
    return None


@CONTRACT.clause("boot.addresses-are-the-clouds", creates=2, staged=True)
async def _addresses(context: ClauseContext) -> None:
    """Reads show an active machine's own addresses, and None for one that it has not got."""
    machine = await _troubled(context, None)
    truth = MACHINES.truth_of(context, machine)
    for seen in await _expect_status(context, machine, "active"):
        expect_equal(seen.public_ip, truth.public_ip, "the public address")
        if seen.private_ip is not None:
            expect_equal(seen.private_ip, truth.private_ip, "the private address")
            context.meet("private_ip")
    machine = await _troubled(context, "no-address")
    key = MACHINES.truth_of(context, machine).id
    # A vendor may show the host's address before anything answers there.
    own = context.stage.on(MachinePort, lambda cloud: cloud.rentals[key].public_ip)
    for seen in await _expect_status(context, machine, "active", "booting"):
        expect(seen.public_ip in (None, own), f"it has no address, and shows {seen.public_ip!r}")


@CONTRACT.clause("get.shows-a-stop-by-the-cloud", creates=1, staged=True)
async def _stopped_by_the_cloud(context: ClauseContext) -> None:
    """A machine that the cloud has stopped is off or failed, and no longer active."""
    machine = await _troubled(context, None)
    await _expect_status(context, machine, "active")
    truth = MACHINES.truth_of(context, machine)
    context.stage.on(MachinePort, lambda cloud: cloud.power_off(truth.id))
    await _expect_status(context, machine, "off", "failed")


@CONTRACT.clause("tags.are-refused-if-undeclared", creates=1)
async def _tags_are_refused(context: ClauseContext) -> None:
    """A cloud without tags refuses a spec that has any, and does not drop them in silence."""
    if context.port.capabilities.tags:
        raise NotApplicable("the adapter declares tags")
    with raises(InvalidRequest):
        await context.port.create(replace(MACHINES.wanted(context, context.name()), tags=TAGS[:1]))


@CONTRACT.clause("tags.are-kept", feature="tags", creates=1, fields=("tags",))
async def _tags_are_kept(context: ClauseContext) -> None:
    """Get and the listing show a machine's tags."""
    spec = replace(MACHINES.wanted(context, context.name()), tags=TAGS)
    machine = await MACHINES.made(context, spec)
    await MACHINES.expect_listed(context, machine)
    async for attempt in context.until_ready():
        with attempt:
            listed = await MACHINES.listed(context.port, spec.name)
            for seen in (await context.port.get(machine.id), *listed):
                expect(set(spec.tags) <= set(seen.tags), f"the tags are {seen.tags!r}")


@CONTRACT.clause("power.off-and-on", feature="power", creates=1)
async def _off_and_on(context: ClauseContext) -> None:
    """A machine that is powered off stays listed, as it is still billed, and can be powered on."""
    machine = await reaches(context, await MACHINES.made(context), "active")
    await context.port.power_off(machine.id)
    await MACHINES.expect_listed(context, await reaches(context, machine, "off"))
    await context.port.power_on(machine.id)
    await reaches(context, machine, "active")


@CONTRACT.clause("power.spares-neighbours", feature="power", creates=3)
async def _power_spares(context: ClauseContext) -> None:
    """Powering one machine off or on changes no other, whether that is on or off."""
    async with neighbourhood(context, MACHINES) as here:
        subject, resting = here.subject, here.neighbours[-1]
        for machine in (subject, *here.neighbours):
            await reaches(context, machine, "active")
        async with here.spared_by("power_off of another"):
            await context.port.power_off(subject.id)
            await reaches(context, subject, "off")
        await context.port.power_off(resting.id)
        await reaches(context, resting, "off")
        async with here.spared_by("power_on of another"):
            await context.port.power_on(subject.id)
            await reaches(context, subject, "active")


@CONTRACT.clause("power.is-safe-to-repeat", feature="power", creates=1, staged=True)
async def _power_repeats(context: ClauseContext) -> None:
    """Asking for the power state that a machine has changes nothing. One that is gone has none."""
    machine = await reaches(context, await MACHINES.made(context), "active")
    await context.port.power_on(machine.id)
    expect_equal(MACHINES.truth_of(context, machine).status, "active", "after a second power_on")
    for _ in range(2):
        await context.port.power_off(machine.id)
        await reaches(context, machine, "off")
    await MACHINES.removed(context, machine)
    for switch in (context.port.power_on, context.port.power_off):
        with raises(NotFound, InvalidRequest):
            await switch(machine.id)


async def _every_call(context: ClauseContext) -> dict[str, Call]:
    running = await reaches(context, await MACHINES.made(context), "active")
    calls: dict[str, Call] = {
        "get": lambda port: port.get(running.id),
        "list": lambda port: port.list(),
        "destroy": lambda port: port.destroy(running.id),
    }
    if "power" in context.features:
        off = await reaches(context, await MACHINES.made(context), "active")
        await context.port.power_off(off.id)
        await reaches(context, off, "off")
        calls["power_off"] = lambda port: port.power_off(running.id)
        calls["power_on"] = lambda port: port.power_on(off.id)
    return calls


add_refusal_clauses(CONTRACT, "create", _every_call, creates=2)
add_sequence_clause(CONTRACT, ResourceSteps, MachineSide)
