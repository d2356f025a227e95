"""What every invariant is made of."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NoReturn, Self

from simkit.fakes.inventory import Resource
from simkit.kernel import sources
from simkit.kernel.context import local
from simkit.kernel.history import Harm, Violation
from simkit.kernel.spelling import words_in


class Invariant:
    """A named rule that watches the history. Subclass it and pass it to `sim.check`.

    An event of kind "effect" goes to a method `on_effect(event)`, and so on for each kind.
    """

    name: ClassVar[str]
    meaning: ClassVar[str]
    harm: ClassVar[Harm] = "wrong"  # Reports put the worst first. A cost makes this one a leak.
    # The ports that it is about, if its hooks do not name their operations.
    _ports: tuple[str, ...] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if (args or kwargs) and cls.__init__ is object.__init__:
            raise TypeError(f"{cls.__name__}() takes no arguments")
        rule, maker = super().__new__(cls), sys._getframe(1)
        if local.sim_thread is not None and sources.is_local(maker.f_code.co_filename):
            # Code that names a hook feeds the rule by hand.
            hooks = [word for word in words_in(maker.f_code) if word.startswith("on_")]
            if not any(hasattr(cls, hook) for hook in hooks):
                local.sim_thread.process.loose_ends.made.append((rule, sources.called_at()))
        return rule

    def fail(
        self,
        message: str,
        *,
        usd_per_hour: float | None = None,
        resources: Iterable[Resource | str] = (),
        is_surplus: bool = False,
    ) -> NoReturn:
        """`resources` are those that are wrong, or their ids. Their price is the default cost.

        With `is_surplus` they are only too many, and a report may blame others like them.
        """
        wrong = [resources] if isinstance(resources, Resource | str) else list(resources)
        if usd_per_hour is None:
            usd_per_hour = sum(it.usd_per_hour for it in wrong if isinstance(it, Resource))
        violation = Violation(
            self.name,
            message,
            meaning=self.meaning,
            usd_per_hour=usd_per_hour or None,
            harm=self.harm,
            resources=[str(getattr(it, "id", it)) for it in wrong],
            is_surplus=is_surplus,
        )
        # Called from a stub or from the code under test, it could be caught.
        if local.sim_thread is not None and not local.sim_thread.kernel.observing:
            local.sim_thread.kernel.fail(violation)
        raise violation


@dataclass(eq=False)
class SubjectRequest:
    """Something a suite asked of its subject: the data of "begin" and "end" events."""

    action: str
    process: str
    argument: Any = None
    began_s: float = 0.0
    status: Literal["running", "ok", "error", "killed", "cancelled", "timeout"] = "running"
    result: Any = None
    error: BaseException | None = None
    detail: str = ""  # How it ended, in words.
