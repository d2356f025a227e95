"""The default subject of `launch-teardown`: a correct launcher on `MachinePort`.

scenarios/examples/droplet_launcher.py is the same design over HTTP, with a volume.
"""

import asyncio
import contextlib
import fcntl
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from simkit.ports import MachinePort, MachineSpec, NotFound, Page
from simkit.subjects import LauncherSubject

NAMES = ("job-0", "job-1")
POLL_S = 25
# Three looks span 50 s. A create has landed and is listed by then, and not all three are wrong.
LOOKS = 3
MAX_LOOKS = 14


class Node(NamedTuple):
    name: str
    id: str
    state: Literal["up", "booting", "broken"]


async def every_page(listing: Callable[..., Awaitable[Page[Any]]], *args: object) -> list[Any]:
    found = list((page := await listing(*args)).items)
    while page.next_cursor:
        found += (page := await listing(*args, cursor=page.next_cursor)).items
    return found


class PortLauncher(LauncherSubject):
    machines = len(NAMES)
    model = "digitalocean"

    async def up(self) -> None:
        await self.converge(NAMES)

    async def down(self) -> None:
        await self.converge(())

    async def converge(self, names: tuple[str, ...]) -> None:
        """One command at a time, no create repeated, and no end until the listings agree."""
        with open("job.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            asked: set[str] = set()
            agreed = 0
            for _ in range(MAX_LOOKS):
                kept = await self.prune(listed := await self.nodes(), names)
                for name in sorted({*names} - {node.name for node in kept} - asked):
                    asked.add(name)
                    await self.create(name)
                is_right = len(listed) == len(names) == sum(node.state == "up" for node in kept)
                if (agreed := agreed + 1 if is_right else 0) == LOOKS:
                    return
                await asyncio.sleep(POLL_S)
            raise TimeoutError("the cluster did not settle")

    async def prune(self, listed: list[Node], names: tuple[str, ...]) -> list[Node]:
        kept: dict[str, Node] = {}
        for node in listed:
            if node.name in names and node.name not in kept and node.state != "broken":
                kept[node.name] = node
            else:
                with contextlib.suppress(NotFound):
                    await self.remove(node.id)
        return [*kept.values()]

    async def nodes(self) -> list[Node]:
        states: dict[str, Any] = {"active": "up", "booting": "booting"}
        listed = await every_page(self.sim.port(MachinePort).list)
        return [
            Node(m.name, m.id, states.get(m.status, "broken")) for m in listed if m.name in NAMES
        ]

    async def create(self, name: str) -> None:
        size = self.sim.model.machines.sizes[0].name
        await self.sim.port(MachinePort).create(MachineSpec(name, size, "image"))

    async def remove(self, node_id: str) -> None:
        await self.sim.port(MachinePort).destroy(node_id)
