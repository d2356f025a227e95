"""What a call on one endpoint or machine does to the others on the account."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from simkit.certify.clause import Contract
from simkit.certify.context import ClauseContext, expect, expect_equal, raises
from simkit.certify.contracts.by_id import ResourceOps
from simkit.ports import InvalidRequest, NotFound, PortError, Rejected, read_all

_STRANGER = "someone-elses"


@dataclass
class Neighbourhood:
    """A subject, and the neighbours that a careless match on its name or its settings would hit."""

    context: ClauseContext
    kind: ResourceOps
    subject: Any
    neighbours: list[Any]

    @contextlib.asynccontextmanager
    async def spared_by(self, call: str) -> AsyncIterator[None]:
        before = await self._view()
        yield
        await self.context.pace.sleep(self.context.guard.visibility_s)
        after = await self._view()
        for neighbour, facts in before.items():
            expect_equal(after.get(neighbour, "gone"), facts, f"after {call}, {neighbour}")

    async def _view(self) -> dict[str, object]:
        context, kind, view = self.context, self.kind, {}
        for item in self.neighbours:
            with contextlib.suppress(NotFound):
                view[f"its neighbour {item.id}"] = kind.facts(await context.port.get(item.id))
        if context.is_staged:
            name = kind.resource(self.subject).name
            for item in kind.in_the_cloud(context):
                if kind.resource(item).name != name:
                    view[f"the cloud's {item.id}"] = kind.facts(item)
        return view


@contextlib.asynccontextmanager
async def strangers(
    context: ClauseContext, kind: ResourceOps, count: int
) -> AsyncIterator[list[Any]]:
    """Somebody else's, as their creates returned them. A live run makes none."""
    if not context.is_staged:
        yield []
        return
    known = {item.id for item in kind.in_the_cloud(context)}
    try:
        async with context.stranger() as port:
            names = (f"{_STRANGER}-{number}" for number in range(count))
            yield [await port.create(kind.wanted(context, name)) for name in names]
    finally:
        for item in kind.in_the_cloud(context):
            if item.id not in known and not context.guard.owns(kind.resource(item).name):
                kind.end(context, item.id)


@contextlib.asynccontextmanager
async def neighbourhood(context: ClauseContext, kind: ResourceOps) -> AsyncIterator[Neighbourhood]:
    """The subject is neither the oldest nor the newest."""
    name = context.name()
    async with strangers(context, kind, 1):
        longer = await kind.made(context, kind.wanted(context, f"{name}-b"))
        subject, neighbours = await kind.made(context, kind.wanted(context, name)), [longer]
        try:
            neighbours.append(await kind.made(context, kind.wanted(context, name)))
        except Rejected as error:
            if type(error) not in (Rejected, InvalidRequest):
                raise  # Otherwise names are unique here.
        # An adapter that goes by name can hit only those that a listing shows.
        await kind.expect_listed(context, subject, *neighbours)
        yield Neighbourhood(context, kind, subject, neighbours)


async def _create_spares(kind: ResourceOps, context: ClauseContext) -> None:
    """A create changes no other, not even one with the same name."""
    wanted = kind.wanted(context, context.name())
    async with strangers(context, kind, 1):
        first = await kind.made(context, wanted)
        async with Neighbourhood(context, kind, first, [first]).spared_by("a create"):
            with contextlib.suppress(InvalidRequest):
                await context.port.create(wanted)


async def _removal_spares(kind: ResourceOps, context: ClauseContext) -> None:
    """A removal changes no other, not even one with the same name and settings."""
    async with neighbourhood(context, kind) as here, here.spared_by(f"{kind.removal} of another"):
        await kind.removed(context, here.subject)


async def _reads_spare(kind: ResourceOps, context: ClauseContext) -> None:
    """Reads change nothing, and an id that merely contains a real one finds and removes nothing."""
    item = await kind.made(context)
    odd = ("", ".", "..", f"{item.id}?x", f"{item.id}#x", f"x/../{item.id}", f"{item.id}0")
    async with (
        Neighbourhood(context, kind, item, [item]).spared_by("calls with ids that are not its own"),
        context.stranger() as port,
    ):
        await read_all(port.list)
        for other_id in odd:
            with raises(PortError):
                await port.get(other_id)
            with contextlib.suppress(PortError):
                await getattr(port, kind.removal)(other_id)


async def _lists_strangers(kind: ResourceOps, context: ClauseContext) -> None:
    """The listing shows everything on the account, whoever made it and whatever it is called."""
    async with strangers(context, kind, context.config.resource.page_size + 1) as made:
        kind.unname(context, kind.in_the_cloud(context)[-1].id)
        async for attempt in context.until_visible():
            with attempt:
                listed: list[Any] = await read_all(context.port.list)
                missing = {item.id for item in made} - {item.id for item in listed}
                expect(not missing, f"the listing leaves out {sorted(missing)}")


async def _removal_by_others_shows(kind: ResourceOps, context: ClauseContext) -> None:
    """What somebody else has removed is NotFound, and is not listed."""
    item = await kind.made(context)
    await kind.expect_listed(context, item)
    kind.end(context, kind.truth_of(context, item).id)
    async for attempt in context.until_gone():
        with attempt:
            with raises(NotFound):
                await context.port.get(item.id)
            listed = await kind.listed(context.port, kind.resource(item).name)
            expect(not listed, f"{item} is still listed")


def add_neighbour_clauses(contract: Contract, kind: ResourceOps) -> None:
    for name, check, creates, staged in (
        ("create.spares-neighbours", _create_spares, 2, False),
        (f"{kind.removal}.spares-neighbours", _removal_spares, 3, False),
        ("get.odd-ids-find-nothing", _reads_spare, 1, True),
        ("get.shows-removal-by-others", _removal_by_others_shows, 1, True),
        ("list.shows-strangers", _lists_strangers, 0, True),
    ):
        bound = functools.update_wrapper(functools.partial(check, kind), check)
        contract.clause(name, creates=creates, staged=staged)(bound)
