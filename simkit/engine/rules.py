"""Holds a run to the scenario's invariants and predicates."""

import dis
import functools
import sys
from collections.abc import Callable
from types import CodeType

from simkit.engine import misuse
from simkit.engine.expectations import Expectations
from simkit.errors import InputError
from simkit.invariants.hooks import CALL_KINDS, SUITE_KINDS, Hooks, hooks_of, listener
from simkit.kernel import sources
from simkit.kernel.history import Event, Violation
from simkit.kernel.objects import Kernel
from simkit.kernel.process import handles_of


def _has_await_ahead() -> bool:
    frames = filter(sources.is_users, sources.outward(sys._getframe(1)))
    return any(frame.f_lasti < _last_await(frame.f_code) for frame in frames)


@functools.lru_cache(maxsize=256)
def _last_await(code: CodeType) -> int:
    steps = dis.get_instructions(code)
    return max((step.offset for step in steps if step.opname == "GET_AWAITABLE"), default=-1)


class Rules:
    def __init__(self, kernel: Kernel, expectations: Expectations, has_subject: bool) -> None:
        self.ports_handed_out: set[str] = set()
        self._kernel = kernel
        self._expectations = expectations
        self._has_subject = has_subject

    def check(self, invariant: object) -> None:
        try:
            hooks = hooks_of(invariant)
        except InputError as error:
            misuse.refuse(str(error))
        name = type(invariant).__name__
        if not self._has_subject and (unheard := hooks.own_kinds & SUITE_KINDS):
            misuse.refuse(
                f"{name}.on_{min(unheard)} would never run: only a suite's driver makes such "
                "events, and this scenario has no subject"
            )
        for kind in hooks.kinds:
            self._kernel.listeners.setdefault(kind, []).append(listener(invariant, kind, hooks))
        heard = set(hooks.kinds) - SUITE_KINDS
        if hooks.ports and "request" not in hooks.own_kinds:
            heard.discard("request")  # A stock rule for one port ignores those.
        # A driver's rules are right for its subject.
        if heard and heard <= CALL_KINDS and (hooks.own_kinds or not self._has_subject):
            what = f"a call that the invariant {name}{sources.called_at()} could judge"
            events = len(self._kernel.history)
            last_event = events if events and not _has_await_ahead() else None
            self._expectations.judge_at_end(what, lambda: self._why_idle(hooks, last_event))

    def _why_idle(self, hooks: Hooks, last_event: int | None) -> str | None:
        """A port that is offered and not called may be just what the rule demands."""
        if len(self._kernel.history) == last_event:
            return "It hears only what comes after sim.check: put that before the work"
        used = set(self.ports_handed_out)
        if not used or (hooks.ports and used.isdisjoint(hooks.ports)):
            sent = (event for event in self._kernel.history if event.kind == "send")
            used |= {event.data.operation.partition(".")[0] for event in sent}
        if not used:
            # Code with an HTTP client of its own has every port on offer.
            return None if handles_of(self._kernel) else "The scenario uses no port"
        if hooks.ports and used.isdisjoint(hooks.ports):
            watched, others = ", ".join(sorted(hooks.ports)), ", ".join(sorted(used))
            return f"It watches {watched}, and the scenario uses only {others}"
        return None

    def always(self, name: str, holds: Callable[[], object]) -> None:
        misuse.check_name(name, "sim.always")
        misuse.check_predicate(holds, "sim.always")
        kernel, where = self._kernel, sources.called_at()

        def is_true() -> bool:
            # A thread that is between two statements may be half-way through a change.
            if any(not thread.process.dead for thread in kernel.interrupted):
                return True
            return misuse.truth_of(holds(), "the answer of sim.always's predicate", where)

        def observe(event: Event | None = None) -> None:
            if not is_true():
                raise Violation(name, f"{name} stopped holding{where}")

        def before_time_moves() -> None:
            if not is_true():
                # A story ends at the event that broke its rule.
                kernel.record("scenario", "note", f"finds {name} false as time is about to pass")
                raise Violation(name, f"{name} stopped holding{where}")

        kernel.listeners[""].append(observe)
        kernel.clock.before_moving.append(before_time_moves)
        kernel.final_checks.append(observe)
