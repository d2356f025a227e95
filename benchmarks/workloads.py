"""Small asyncio programs on which schedulers are compared. They import no simulator.

Each buggy one passes in asyncio's own order, and DEPTH_N needs N orderings to go wrong at once.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any


class Fleet:
    """What the tasks of one run share."""

    def __init__(self) -> None:
        self.mutex = asyncio.Lock()
        self.machines = 0
        self.exists = self.on_record = self.serving = self.draining = False
        self.wrongly_deleted = False


Workload = Callable[[Fleet], Awaitable[None]]


async def io(turns: int) -> None:
    """Stands for a call of unknown latency."""
    for _ in range(turns):
        await asyncio.sleep(0)


async def long(fleet: Fleet) -> None:
    async def add_machines() -> None:
        for _ in range(200):
            async with fleet.mutex:
                before = fleet.machines
                await io(1)
                fleet.machines = before + 1
            await asyncio.sleep(0.001)

    await asyncio.gather(*(add_machines() for _ in range(8)))
    assert fleet.machines == 8 * 200


async def _create_if_absent(fleet: Fleet) -> None:
    if fleet.machines == 0:
        await io(1)
        fleet.machines += 1


async def short(fleet: Fleet) -> None:
    async def client(delay: int) -> None:
        await io(delay)
        async with fleet.mutex:
            await _create_if_absent(fleet)

    await asyncio.gather(client(0), client(2), client(4))
    assert fleet.machines == 1


async def race(fleet: Fleet) -> None:
    async def client(delay: int) -> None:
        await io(delay)
        await _create_if_absent(fleet)

    await asyncio.gather(client(0), client(2), client(4))
    assert fleet.machines == 1


async def callback_order(fleet: Fleet) -> None:
    async def schedule() -> list[int]:
        called: list[int] = []
        for number in (0, 1, 2):
            asyncio.get_running_loop().call_soon(called.append, number)
        await asyncio.sleep(0.001)
        return called

    (called,) = await asyncio.gather(schedule())
    assert called == [0, 1, 2]


async def _launch(fleet: Fleet) -> None:
    await io(12)
    fleet.exists = True
    await io(1)
    fleet.on_record = True
    await io(3)
    fleet.serving = True


async def _launch_and_drain(fleet: Fleet) -> None:
    await io(8)
    fleet.exists = True
    await io(1)
    fleet.on_record = True
    await io(4)
    fleet.draining = True
    await io(1)
    fleet.draining = False


async def _sweep(fleet: Fleet, second_look: str | None) -> None:
    await io(1)
    if fleet.exists and not fleet.on_record:
        if second_look is not None:
            await io(1)
        fleet.wrongly_deleted = second_look is None or getattr(fleet, second_look)


def _swept_while(launch: Callable[[Fleet], Any], second_look: str | None) -> Workload:
    async def workload(fleet: Fleet) -> None:
        await asyncio.gather(launch(fleet), _sweep(fleet, second_look), io(10))
        assert not fleet.wrongly_deleted

    return workload


CORRECT: dict[str, Workload] = {"LONG": long, "SHORT": short, "CALLBACK_ORDER": callback_order}
BUGGY: dict[str, Workload] = {
    "RACE": race,
    "DEPTH_2": _swept_while(_launch, None),
    "DEPTH_3": _swept_while(_launch, "serving"),
    "DEPTH_4": _swept_while(_launch_and_drain, "draining"),
}


def written_out() -> dict[str, Workload]:
    """The buggy ones again, with each `io(n)` as n awaits on lines of their own."""
    source = re.sub(
        r"( +)await io\((\d+)\)\n",
        lambda call: f"{call[1]}await asyncio.sleep(0)\n" * int(call[2]),
        Path(__file__).read_text(),
    )
    names: dict[str, Any] = {"__name__": "written_out"}
    exec(compile(source, "written_out.py", "exec"), names)
    return {f"{name} written out": it for name, it in names["BUGGY"].items() if name != "RACE"}


if __name__ != "written_out":
    BUGGY |= written_out()
