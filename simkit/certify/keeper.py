"""What a port's writes make and touch, and how to find and remove what they made."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from simkit.ports import NotFound, Page, read_all


@dataclass(frozen=True)
class Resource:
    name: str = ""  # What carries the run's prefix.
    id: str = ""  # The service's own, where it gives one.
    scope: str = ""  # Such as a namespace.
    kind: str = ""  # For a port with more than one.
    units: float = 1  # Its price, in multiples of the config's.
    counted: bool = True  # Whether it counts toward the cap on resources.

    @property
    def place(self) -> tuple[str, str, str]:
        return self.kind, self.scope, self.name

    def __str__(self) -> str:
        name = f"{self.scope}/{self.name}" if self.scope else self.name
        return f"{self.kind} {name}".strip() + (f" (id {self.id})" if self.id else "")


class Keeper:
    """The guard refuses a write for which neither `made_by` nor `changed_by` has an answer."""

    removals: ClassVar[frozenset[str]] = frozenset()  # The methods that end a resource.
    billed: ClassVar[bool] = True  # Then a live run needs a price.
    unique_names: ClassVar[bool] = False
    permanent: ClassVar[bool] = False  # Nothing that it makes can be removed.

    def made_by(self, method: str, arguments: Mapping[str, Any]) -> Resource | None:
        return None

    def changed_by(self, method: str, arguments: Mapping[str, Any]) -> Resource | None:
        """A resource with its id, or its name, or both if the call gives it a name."""
        return None

    def shown_in(self, result: Any) -> Iterable[Resource]:
        """The resources in a reply, with their ids."""
        return ()

    def can_remove(self, port: Any, resource: Resource) -> bool:
        return not self.permanent

    async def find(self, port: Any, wanted: Sequence[Resource]) -> list[Resource]:
        """Whatever still exists under the names and ids of `wanted`."""
        raise NotImplementedError

    async def remove(self, port: Any, resource: Resource) -> None:
        raise NotImplementedError


class KeeperById(Keeper):
    """For a port whose service makes the ids, lets names repeat, and has `get` and `list`."""

    def resource(self, item: Any) -> Resource:
        raise NotImplementedError

    def shown_in(self, result: Any) -> Iterable[Resource]:
        items = result.items if isinstance(result, Page) else () if result is None else (result,)
        return map(self.resource, items)

    async def find(self, port: Any, wanted: Sequence[Resource]) -> list[Resource]:
        names = {resource.name for resource in wanted}
        listed: list[Any] = await read_all(port.list)
        found = {r.id: r for r in map(self.resource, listed) if r.name in names}
        # The listing is under test too, so it does not have the last word on a known id.
        for resource in wanted:
            if resource.id and resource.id not in found:
                try:
                    await port.get(resource.id)
                except NotFound:
                    continue
                found[resource.id] = resource
        return list(found.values())
