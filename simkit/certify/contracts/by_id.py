"""The clauses for a port whose service makes the ids: endpoints and machines."""

from __future__ import annotations

import functools
import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from simkit.certify.clause import Contract
from simkit.certify.context import ClauseContext, expect, expect_equal, raises
from simkit.certify.contracts.paging import require_second_page
from simkit.certify.tracker import TrackerById
from simkit.ports import InvalidRequest, NoCapacity, NotFound, OutcomeUnknown, Rejected, read_all


def made_up_id() -> str:
    """Digits, as some services insist, and too many to be any real resource's."""
    return str(10**17 + secrets.randbelow(10**17))


class ResourceOps(TrackerById):
    """What those clauses need to know of one such port."""

    removal: ClassVar[str]
    read_back: ClassVar[tuple[str, ...]]  # The fields that `expect_as_wanted` checks.

    def wanted(self, context: ClauseContext, name: str, size: str | None = None) -> Any:
        """The argument of a create."""
        raise NotImplementedError

    def expect_as_wanted(self, item: Any, wanted: Any) -> None:
        raise NotImplementedError

    def facts(self, item: Any) -> object:
        """What changes only if somebody changes it."""
        raise NotImplementedError

    def in_the_cloud(self, context: ClauseContext) -> Sequence[Any]:
        """All that the simulated cloud has, oldest first. The ids are its own, not the vendor's."""
        live: Sequence[Any] = context.stage.on(context.guard.protocol, lambda cloud: cloud.live())
        return live

    def truth_of(self, context: ClauseContext, item: Any) -> Any:
        name = self.resource(item).name
        found = [it for it in self.in_the_cloud(context) if self.resource(it).name == name]
        expect_equal(len(found), 1, f"how many the cloud has under the name {name}")
        return found[0]

    def end(self, context: ClauseContext, truth_id: str) -> None:
        """Remove it from the simulated cloud, as somebody else would."""
        context.stage.on(context.guard.protocol, lambda it: getattr(it, self.removal)(truth_id))

    def unname(self, context: ClauseContext, truth_id: str) -> None:
        """Take away its name in the simulated cloud, if the port allows one to have none."""

    async def made(self, context: ClauseContext, wanted: Any = None) -> Any:
        """A new one, which `get` has begun to show."""
        item = await context.port.create(wanted or self.wanted(context, context.name()))
        async for attempt in context.until_visible():
            with attempt:
                await context.port.get(item.id)
        return item

    async def listed(self, port: Any, *names: str) -> list[Any]:
        items: list[Any] = await read_all(port.list)
        return [item for item in items if self.resource(item).name in names]

    async def expect_listed(self, context: ClauseContext, *items: Any) -> None:
        """These, each once, and nothing else under their names."""
        names = [self.resource(item).name for item in items]
        async for attempt in context.until_visible():
            with attempt:
                ids = sorted(item.id for item in await self.listed(context.port, *names))
                expect_equal(ids, sorted(item.id for item in items), "the ids in the listing")

    async def removed(self, context: ClauseContext, item: Any) -> None:
        await getattr(context.port, self.removal)(item.id)
        async for attempt in context.until_gone():
            with attempt, raises(NotFound):
                await context.port.get(item.id)


async def _create_returns_it(kind: ResourceOps, context: ClauseContext) -> None:
    """A create returns an id as text, and every field as it was asked for."""
    wanted = kind.wanted(context, context.name())
    item = await context.port.create(wanted)
    expect(isinstance(item.id, str) and item.id, f"the id is {item.id!r}, which is not text")
    kind.expect_as_wanted(item, wanted)


async def _get_shows_it(kind: ResourceOps, context: ClauseContext) -> None:
    """Within the visibility delay, get shows every field as it was asked for."""
    wanted = kind.wanted(context, context.name())
    item = await kind.made(context, wanted)
    async for attempt in context.until_visible():
        with attempt:
            seen = await context.port.get(item.id)
            expect_equal(seen.id, item.id, "the id")
            kind.expect_as_wanted(seen, wanted)
    context.meet(*(name for name in kind.read_back if getattr(wanted, name) is not None))


async def _makes_one(kind: ResourceOps, context: ClauseContext) -> None:
    """One create makes one, and no more."""
    before = len(kind.in_the_cloud(context)) if context.is_staged else 0
    name = kind.resource(await kind.made(context)).name
    await context.pace.sleep(context.guard.visibility_s)
    count = len(await kind.listed(context.port, name))
    if context.is_staged:
        count = len(kind.in_the_cloud(context)) - before
    expect(count <= 1, f"one create made {count}")


async def _reads_the_account(kind: ResourceOps, context: ClauseContext) -> str:
    """The adapter can read whatever the account already has."""
    with context.tap.listening() as heard:
        try:
            found: list[Any] = await read_all(context.port.list)
        except OutcomeUnknown as error:
            # Otherwise the service is in trouble, and not the adapter.
            is_answered = heard and all(it.status == 200 and it.body for it in heard)
            expect(not (is_answered and "cannot read" in str(error)), f"the listing: {error}")
            raise
    return f"it has {len(found)}"


async def _list_shows_it(kind: ResourceOps, context: ClauseContext) -> None:
    """Within the visibility delay, the listing shows a new one once, with every field."""
    wanted = kind.wanted(context, context.name())
    item = await context.port.create(wanted)
    async for attempt in context.until_visible():
        with attempt:
            listed = await kind.listed(context.port, wanted.name)
            expect_equal([seen.id for seen in listed], [item.id], "the ids in the listing")
            kind.expect_as_wanted(listed[0], wanted)


async def _every_page(kind: ResourceOps, context: ClauseContext) -> str:
    """Following the cursor reaches everything, when there is more than resource.page_size."""
    count = context.config.resource.page_size + 1
    items = [await context.port.create(kind.wanted(context, context.name())) for _ in range(count)]
    await kind.expect_listed(context, *items)
    names = [kind.resource(item).name for item in items]
    return await require_second_page(context, context.port.list, names)


async def _repeated_name(kind: ResourceOps, context: ClauseContext) -> str | None:
    """A second create with the same name makes a second one, or is refused."""
    wanted = kind.wanted(context, context.name())
    first = await context.port.create(wanted)
    try:
        second = await context.port.create(wanted)
    except Rejected as error:
        if type(error) not in (Rejected, InvalidRequest):
            raise
        await kind.expect_listed(context, first)
        return "names are unique here"
    expect(first.id != second.id, "the second create returned the first one's id")
    await kind.expect_listed(context, first, second)
    return None


async def _unknown_size(kind: ResourceOps, context: ClauseContext) -> None:
    """Hardware that does not exist is a definite refusal, and is not swapped for other hardware."""
    with raises(InvalidRequest, NoCapacity, NotFound):
        await context.port.create(kind.wanted(context, context.name(), "no-such-size"))


async def _longest_name(kind: ResourceOps, context: ClauseContext) -> None:
    """A name as long as the adapter's declared limit is kept whole."""
    limits = (context.adapter, context.port.capabilities)
    length = min(limit.max_name_length for limit in limits if hasattr(limit, "max_name_length"))
    wanted = replace(kind.wanted(context, ""), name=context.name().ljust(length, "x"))
    item = await kind.made(context, wanted)
    expect_equal(kind.resource(await context.port.get(item.id)).name, wanted.name, "the name")


async def _removal_removes(kind: ResourceOps, context: ClauseContext) -> None:
    """After its removal, get raises NotFound and the listing leaves it out. Others stay."""
    doomed, spared = await kind.made(context), await kind.made(context)
    await kind.removed(context, doomed)
    async for attempt in context.until_gone():
        with attempt:
            listed = await kind.listed(context.port, kind.resource(doomed).name)
            expect(not listed, f"{doomed} is still listed")
    await kind.expect_listed(context, spared)
    if context.is_staged:
        names = [kind.resource(item).name for item in kind.in_the_cloud(context)]
        expect(kind.resource(doomed).name not in names, f"the cloud still has {doomed}")


async def _removal_repeats(kind: ResourceOps, context: ClauseContext) -> None:
    """Removing what is already gone raises NotFound, or does nothing."""
    item = await kind.made(context)
    await kind.removed(context, item)
    with raises(NotFound):
        await getattr(context.port, kind.removal)(item.id)
        raise NotFound


def add_clauses(contract: Contract, kind: ResourceOps) -> None:
    for name, check, creates in (
        ("list.reads-the-account", _reads_the_account, 0),
        ("create.returns-what-was-asked", _create_returns_it, 1),
        ("create.makes-only-one", _makes_one, 1),
        ("create.repeated-name", _repeated_name, 2),
        ("create.unknown-size-is-refused", _unknown_size, 1),
        ("create.longest-name", _longest_name, 1),
        ("get.shows-what-was-made", _get_shows_it, 1),
        ("list.shows-what-was-made", _list_shows_it, 1),
        ("list.every-page", _every_page, 1),
        (f"{kind.removal}.removes-only-it", _removal_removes, 2),
        (f"{kind.removal}.is-safe-to-repeat", _removal_repeats, 1),
    ):
        bound = functools.update_wrapper(functools.partial(check, kind), check)
        contract.clause(name, creates=creates, fills_a_page=check is _every_page)(bound)
