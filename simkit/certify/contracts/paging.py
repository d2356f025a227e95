"""Whether a listing really went past its first page. Otherwise paging has not been tried."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from simkit.certify.context import ClauseContext
from simkit.certify.contracts.sent import in_replies
from simkit.certify.errors import NotApplicable
from simkit.certify.met import SECOND_PAGE
from simkit.certify.tap import Overheard
from simkit.ports import Page, read_all


async def require_second_page(
    context: ClauseContext,
    read_page: Callable[[str | None], Awaitable[Page[Any]]],
    names: Sequence[str],
) -> str:
    """`names` are those of the run's own in the listing. It returns the clause's note."""
    with context.tap.listening() as heard:
        first = await read_page(None)
    has_more = first.next_cursor is not None and len(await read_all(read_page)) > len(first.items)
    if not (has_more or _are_spread(names, heard)):
        raise NotApplicable(
            f"one page held all {len(names)} of the run's own. If the service has pages, set "
            "resource.page_size to their size"
        )
    context.meet(SECOND_PAGE)
    return f"with {len(names)} of the run's own"


def _are_spread(names: Sequence[str], heard: Sequence[Overheard]) -> bool:
    """An adapter may join the service's pages into one."""
    held_by_path = defaultdict(set)
    for it in heard:
        if held := frozenset(name for name in names if in_replies(name, [it])):
            held_by_path[it.request.url.path].add(held)
    return any(len(pages) > 1 for pages in held_by_path.values())
