"""What every invariant is made of."""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NoReturn

from simkit.kernel.history import Violation


class Invariant:
    """A named rule that watches the history. Subclass it and pass it to `sim.check`.

    An event of kind "effect" goes to a method `on_effect(event)`, and so on for each kind.
    """

    name: ClassVar[str]
    meaning: ClassVar[str]

    def fail(self, message: str, *, usd_per_hour: float | None = None) -> NoReturn:
        raise Violation(self.name, message, meaning=self.meaning, usd_per_hour=usd_per_hour or None)


@functools.cache
def kinds_heard_by(rule: type) -> list[str]:
    return [name.removeprefix("on_") for name in dir(rule) if name.startswith("on_")]


@dataclass(eq=False)
class Request:
    """Something a suite asked of its subject: the data of "begin" and "end" events."""

    action: str
    process: str
    argument: Any = None
    began_s: float = 0.0
    status: Literal["running", "ok", "error", "killed", "cancelled", "timeout"] = "running"
    result: Any = None
    error: BaseException | None = None
    detail: str = ""  # How it ended, in words.
