"""What ten times the endpoints or candidates cost the resource manager and the submitter."""

import argparse
import asyncio
import itertools
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from simkit.core import FileStore, ResourceManager, SubmitCandidate, Submitter, SubmitterSettings
from simkit.ports import (
    Endpoint,
    EndpointCapabilities,
    EndpointConfig,
    Page,
    QueuedTask,
    TaskCapabilities,
    TaskPage,
)

SIZES, PAGE_SIZE, MOST_GROWTH = (100, 1000, 10_000), 100, 15
AT_ONCE = 50


class Service:
    """A paged listing. Each call takes `latency_s`, as it would over a network."""

    latency_s = 0.0

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.list_calls = 0

    async def page(self, cursor: str | None) -> tuple[tuple[Any, ...], str | None]:
        self.list_calls += 1
        await asyncio.sleep(self.latency_s)
        end = (start := int(cursor or 0)) + PAGE_SIZE
        return tuple(self.items[start:end]), str(end) if end < len(self.items) else None


class Cloud(Service):
    capabilities = EndpointCapabilities(0, 0)

    async def create(self, config: EndpointConfig) -> Endpoint:
        await asyncio.sleep(self.latency_s)
        self.items.append(made := Endpoint(str(len(self.items)), config, "ready"))
        return made

    async def get(self, id: str) -> Any:
        return self.items[int(id)]

    async def list(self, cursor: str | None = None) -> Page[Endpoint]:
        return Page(*await self.page(cursor))


class Platform(Service):
    capabilities = TaskCapabilities(0, 0)

    async def add(self, token: str, request: Any) -> QueuedTask:
        self.items.append(
            task := QueuedTask(len(self.items), request.model_address, "g", "waiting")
        )
        return task

    async def list(self, token: str, cursor: str | None = None) -> TaskPage:
        return TaskPage(*await self.page(cursor), len(self.items))


async def deploy(count: int, state: Path, at_once: int = 1, existing: bool = False) -> Service:
    cloud: Any = Cloud()
    configs = [EndpointConfig(f"n{it}", "image", env={"KEY": "secret"}) for it in range(count)]
    cloud.items = [Endpoint(str(n), it, "ready") for n, it in enumerate(configs) if existing]
    manager = ResourceManager(cloud, FileStore(state))
    for _ in ("the first deploy", "one that changes nothing"):
        for start in range(0, count, at_once):
            await asyncio.gather(*map(manager.get_or_deploy, configs[start : start + at_once]))
    assert len(cloud.items) == len(await manager.tracked()) == count
    service: Service = cloud
    return service


async def submit(count: int, state: Path) -> Service:
    platform: Any = Platform()
    platform.items = [QueuedTask(it, f"Org/Model-{it}.5B", "g", "success") for it in range(count)]
    settings = SubmitterSettings(
        enabled=True, token="dummy", strategy_id="1", default_gpus=("c-500",), state_file=state
    )
    candidates = [SubmitCandidate(f"org/model-{it}.5b") for it in range(count + 3)]
    for _ in range(2):
        await Submitter(platform, settings).run_cycle(candidates)
    assert len(platform.items) == count + 3
    service: Service = platform
    return service


WORKLOADS: dict[str, Callable[[int, Path], Awaitable[Service]]] = {
    "deploy in turn": deploy,
    f"deploy {AT_ONCE} at once": lambda count, state: deploy(count, state, AT_ONCE),
    "adopt in turn": lambda count, state: deploy(count, state, existing=True),
    "submit": submit,
}


async def cost(name: str, count: int) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as folder:
        began_s = time.process_time()
        service = await WORKLOADS[name](count, Path(folder, "state.json"))
        return time.process_time() - began_s, service.list_calls


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency-ms", type=float, default=0)
    Service.latency_s = parser.parse_args().latency_ms / 1000
    print(f"{'':20}" + "".join(f"{f'CPU s, lists at {it}':>24}" for it in SIZES) + "  worst growth")
    worst = 0.0
    for name in WORKLOADS:
        costs = [asyncio.run(cost(name, count)) for count in SIZES]
        steps = [*itertools.pairwise(costs)]
        growth = [max(more[it] / less[it] for less, more in steps) for it in (0, 1)]
        cells = "".join(f"{cpu_s:16.3f}{lists:8}" for cpu_s, lists in costs)
        print(f"{name:20}{cells}{growth[0]:7.1f}{growth[1]:7.1f}", flush=True)
        worst = max(worst, *growth)
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
