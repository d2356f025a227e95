"""The list that a scenario gets as `steps`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from simkit.engine.expectations import Expectations
from simkit.faults.injector import Injector

T = TypeVar("T")
_STEPS_USED = "a loop over `steps`"


class Steps(list[T], Generic[T]):
    """A scenario's steps. Looping over them tells the run which step it has reached.

    Faults and choices are addressed within a step, so they stay put when the shrinker removes
    another.
    """

    def __init__(self, steps: Sequence[T], injector: Injector, expectations: Expectations) -> None:
        super().__init__(steps)
        self._injector = injector
        self._expectations = expectations
        if steps:
            expectations.expect(_STEPS_USED)

    def __iter__(self) -> Iterator[T]:
        for index in range(len(self)):
            self._injector.begin_step(index + 1)
            yield self[index]
        self._injector.begin_step(len(self) + 1)


def _noting_use(name: str) -> Callable[..., Any]:
    def method(steps: Steps[Any], *args: Any) -> Any:
        steps._expectations.meet(_STEPS_USED)
        return getattr(list, name)(steps, *args) if hasattr(list, name) else NotImplemented

    return method


# Every way to take a step out. A loop uses the first.
for _name in ("__getitem__", "__reversed__", "__contains__", "__add__", "__radd__", "pop", "copy"):
    setattr(Steps, _name, _noting_use(_name))
