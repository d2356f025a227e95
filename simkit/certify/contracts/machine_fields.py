"""Whether the fields of a machine's spec reach the cloud. Three of them can never be read back."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from simkit.certify.context import ClauseContext, expect, expect_equal
from simkit.certify.contracts.machine_ops import MACHINES, TAGS
from simkit.certify.contracts.sent import in_replies, in_requests
from simkit.certify.errors import NotApplicable
from simkit.ports import InvalidRequest, MachinePort, MachineSpec, NoCapacity, NotFound

# It does nothing, and has what a careless quoting would lose.
_USER_DATA = "#!/bin/sh\n# simkit: \"a\" 'b' $(c) \\ é=&+%20\ntrue\n"
_WHO_LOST_IT = "Either the adapter does not send it, or the fake's route does not pass it on"


async def sends_every_field(context: ClauseContext) -> str | None:
    """The requests of a create hold the image, the SSH keys and the user data, or it is refused."""
    spec = replace(MACHINES.wanted(context, context.name()), user_data=_USER_DATA)
    with context.tap.listening() as heard:
        try:
            await context.port.create(spec)
        except InvalidRequest:
            await context.port.create(spec := replace(spec, name=context.name(), user_data=""))
    if not in_requests(spec.name, heard):
        raise NotApplicable("simkit cannot read this adapter's requests")
    values = {"image": [spec.image], "ssh_keys": spec.ssh_keys, "user_data": [spec.user_data]}
    lost, unseen = [], []
    for field, texts in values.items():
        if field in context.adapter.ignores or not any(texts):
            continue
        missing = [text for text in texts if not in_requests(text, heard)]
        if not missing:
            context.meet(field)
        # It may have read the vendor's id for a name.
        elif all(in_replies(text, [*context.tap.catalog, *heard]) for text in missing):
            unseen.append(field)
        else:
            lost.append(field)
    expect(not lost, f"no request of the create holds the spec's {' or '.join(lost)}")
    if unseen:
        raise NotApplicable(f"it may have sent an id for {' and '.join(unseen)}, or a wrong one")
    return None


async def cloud_gets_every_field(context: ClauseContext) -> str | None:
    """The cloud makes a machine with each field as it was asked for, or the create is refused."""
    base, refused = MACHINES.wanted(context, ""), []
    await _check(context, base)
    for field, value in _variants(context, base):
        try:
            with context.tap.listening() as heard:
                await _check(context, replace(base, **{field: value}))
        except (InvalidRequest, NoCapacity, NotFound) as error:
            # A cloud may lack an image or a key. User data that it refuses was sent wrongly.
            is_misspelt = field == "user_data" and any(it.status >= 400 for it in heard)
            is_due = field == "size" and value in context.stage.declared_sizes
            expect(not (is_misspelt or is_due), f"the cloud refuses a create's {field}: {error}")
            refused.append(f"{field}={value!r}" if field != "user_data" else field)
    return f"refused: {', '.join(refused)}" if refused else None


def _variants(context: ClauseContext, base: MachineSpec) -> list[tuple[str, Any]]:
    """A second value for each field, so that one that is fixed in the adapter shows."""
    regions = [it for it in context.stage.model.machines.regions if it != base.region]
    return [
        *(("size", size) for size in context.stage.other_sizes),
        *(("region", region) for region in (*regions[-1:], None)),
        *(("image", image) for image in ("40417", "0123456789abcdef" * 2, base.image[:-1] + "1")),
        ("ssh_keys", ("simkit-key",)),
        ("ssh_keys", (*base.ssh_keys, "40418", "ab:cd:ef")),
        *([("tags", TAGS), ("tags", ("simkit=certify",))] if base.tags else []),
        ("user_data", _USER_DATA),
    ]


def _labels(spec: MachineSpec) -> set[str]:
    """The fake keeps a key and a value as "key:value"."""
    return {tag.replace("=", ":") for tag in spec.tags}


async def _check(context: ClauseContext, spec: MachineSpec) -> None:
    spec = replace(spec, name=context.name())
    machine = await context.port.create(spec)
    MACHINES.expect_as_wanted(machine, spec)
    truth = MACHINES.truth_of(context, machine)
    got: MachineSpec = context.stage.on(MachinePort, lambda cloud: cloud.rentals[truth.id].spec)
    # With no keys named, a vendor or an adapter may have a default.
    pairs: dict[str, tuple[Any, Any]] = {
        "name": (got.name, spec.name),
        "size": (got.size, spec.size),
        "image": (got.image, spec.image),
        "region": (truth.region[: len(spec.region or "")], spec.region or ""),
        "ssh_keys": (sorted(got.ssh_keys if spec.ssh_keys else ()), sorted(spec.ssh_keys)),
        "tags": (sorted(_labels(got) & _labels(spec)), sorted(_labels(spec))),
        "user_data": (got.user_data, spec.user_data),
    }
    checked = {field: pair for field, pair in pairs.items() if field not in context.adapter.ignores}
    wrong = [
        f"{field}: asked for {asked!r}, and the cloud got {found!r}"
        + ("" if found else f". {_WHO_LOST_IT}")
        for field, (found, asked) in checked.items()
        if found != asked
    ]
    expect(not wrong, "\n".join(wrong))
    async for attempt in context.until_visible():
        with attempt:
            seen = await context.port.get(machine.id)
            MACHINES.expect_as_wanted(seen, spec)
            expect(set(spec.tags) <= set(seen.tags), f"get shows the tags {seen.tags!r}")
            expect_equal(seen.region[: len(truth.region)], truth.region, "the region")
    context.meet(*(field for field, (_, asked) in checked.items() if asked))
    context.pace.skip(context.stage.model.machines.boot_s)  # A cloud may lock it until then.
    await MACHINES.removed(context, machine)
