"""Pages whose size the client chose."""

from dataclasses import dataclass
from typing import TypeVar

from simkit.ports import Page
from simkit.ports.tasks import TaskPage

T = TypeVar("T")


@dataclass(frozen=True)
class SizedPage(Page[T]):
    """On a real account even a large one has an end, so a row can slip though none follows here."""


def has_an_edge(page: Page[T]) -> bool:
    """Whether a row of it can slip to or from another page."""
    is_sized = isinstance(page, SizedPage | TaskPage)
    return bool(page.items) and (is_sized or page.next_cursor is not None)
