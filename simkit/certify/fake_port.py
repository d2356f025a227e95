"""A fake behind its port, with no latency and no faults."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from simkit.fakes.model import Model
from simkit.fakes.registry import FAKES
from simkit.fakes.world import World
from simkit.faults.link import operations_of


class FakePort:
    def __init__(self, protocol: Any, model: Model, now: Callable[[], float]) -> None:
        fakes: dict[Any, Any] = {}

        def fake_of(wanted: Any) -> Any:
            if wanted not in fakes:
                fakes[wanted] = FAKES[wanted](World(model, now, lambda count: 0, fake_of))
            return fakes[wanted]

        self.fake = fake_of(protocol)
        self.capabilities = getattr(self.fake, "capabilities", None)
        self._operations = operations_of(protocol)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._operations:
            raise AttributeError(f"the port has no operation {name!r}")

        async def call(*args: Any, **kwargs: Any) -> Any:
            return getattr(self.fake, name)(*args, **kwargs)

        return call
