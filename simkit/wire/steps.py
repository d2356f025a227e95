"""What a route can await. It runs on no event loop: the gateway carries each step out."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any


class _Step:
    def __await__(self) -> Generator[_Step, Any, Any]:
        return (yield self)


@dataclass
class PortCall(_Step):
    protocol: Any
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # If given, the call does this in place of the fake's method, and meets the same faults.
    effect: Callable[[], object] | None = None


@dataclass
class Pause(_Step):
    seconds: float


@dataclass
class Wait(_Step):
    """`start` gets the function that resumes the route."""

    start: Callable[[Callable[..., None]], object]
