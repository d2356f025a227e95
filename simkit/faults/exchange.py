"""One call to a service, and the moments at which a fault can act on it.

A call to a port is three events: "send", then "effect" when the service has dealt with it, then
"reply". Once sent, it goes on without its caller, as a request on a real network does.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal, cast

from simkit.faults.backend import current_caller
from simkit.faults.caller import Call, Caller
from simkit.faults.injector import FaultTarget, Injector
from simkit.faults.link import Link
from simkit.kernel.history import Event
from simkit.ports import OutcomeUnknown, PortError, Unavailable


@dataclass(frozen=True)
class OnArrival:
    """An argument that is worked out again when the call takes effect, as a merged patch is."""

    value: Callable[[], Any]


class Exchange(FaultTarget):
    """A call to a port or an HTTP request. Setting `call.error` on arrival prevents its effect."""

    reply_name = "that reply"
    kinds: tuple[str, ...] = ()
    # Set if the network failed, so that the caller has no answer from the service itself.
    broken_by: Literal["refusal", "silence"] | None = None
    # Over HTTP, how a missing reply looks is settled only when it falls due: see `seen_as`.
    is_over_http = False
    reply_delay_s = 0.0
    # Set on arrival, it puts the effect off until this long after the call was sent.
    effect_delay_s: float | None = None
    _loss: tuple[Event, str, str] | None = None

    def __init__(self, injector: Injector, caller: Caller, service: str, call: Call, text: str):
        super().__init__(injector, caller, service, f"it can {text}")
        self.call = call
        self.text = text  # Such as "create machine a".

    def apply(self) -> None:
        """Have the service deal with the call, or deal with it once more."""
        raise NotImplementedError

    def window_error(self) -> PortError | None:
        if self.caller.exempt:
            return None
        error = self.injector.window_error(self.service, self.kinds, self.call.operation)
        return cast("PortError | None", error)

    def lose_reply(self, before: str, usual: str = ", and sees a timeout", after: str = "") -> None:
        """Record a fault that leaves the caller with no reply. `usual` is what a port's sees."""
        if self.broken_by is None:
            self.broken_by, self.error = "silence", OutcomeUnknown("the request timed out")
        history, place = self.kernel.history, len(self.kernel.history)
        self.record(before + usual + after)
        if self.is_over_http and len(history) > place:
            self._loss = (history[place], before, after)
            if self.broken_by == "silence":
                history[place].reword(before + after)

    def seen_as(self, symptom: str) -> None:
        """Put into the fault's event what the client met in place of a reply."""
        if self._loss is not None:
            event, before, after = self._loss
            event.reword(f"{before}, and {symptom}{after}")

    def arrive(self) -> bool:
        """Whether the service is to deal with the call now."""
        self.act("arrival")
        if self.call.error is None and (error := self.window_error()):
            self.call.error = error
            self.broken_by = "refusal" if type(error) is Unavailable else None
            self._record_outcome()
        return self.call.error is None and self.effect_delay_s is None

    def _record_outcome(self) -> None:
        """A request's outcome is recorded by the gateway, with its status."""


class PortExchange(Exchange):
    """One call to a port, from the caller's hands to the service and back."""

    answered = False
    # A route's further calls, once its reply is lost. They meet no fault and use up no choice.
    is_quiet = False

    def __init__(
        self, link: Link, caller: Caller, method: str, args: Any, kwargs: Mapping[str, Any]
    ) -> None:
        self._operation, signature = link.operations[method]
        bound = signature.bind(None, *args, **kwargs)
        bound.apply_defaults()
        arguments = bound.arguments
        del arguments["self"]
        self._deferred = {k: v for k, v in arguments.items() if isinstance(v, OnArrival)}
        arguments.update((name, late.value()) for name, late in self._deferred.items())
        call = Call(f"{link.name}.{method}", arguments, caller.name, self._operation.writes)
        call.possible = link.faults_at(method, caller.offers)
        if spared := link.backend.spared(method, arguments, "connection" in caller.offers):
            call.possible -= spared
        text = self._operation.phrase.format(**arguments)
        super().__init__(link.injector, caller, link.name, call, text)
        self.link = link
        self.kinds = (self._operation.effect,)
        self._method_name = method
        self.effect: Callable[..., object] = getattr(link.backend, method)
        self.on_late_effect: Callable[[], object] = self.apply

    def send(self, deliver: Callable[[], object]) -> None:
        """Over HTTP, `deliver` is on time even if the reply is late: the route is not delayed."""
        self._deliver = deliver
        self.kernel.touched = True
        if not (self.caller.exempt or self.is_quiet):
            self.injection = self.injector.reach(self.call.operation, self.call.possible)
            self.act("send")
        self.caller.on_death.append(self._orphan)
        self._record("send", self.text)
        self.kernel.clock.after(self._leg_s(), self._arrive)

    def outcome(self) -> Any:
        if error := self.error or self.call.error:
            raise error
        return self.call.result

    def apply(self) -> None:
        call = self.call
        previous = current_caller.set(call.actor)
        try:
            call.arguments.update((name, late.value()) for name, late in self._deferred.items())
            with nullcontext() if self.caller.exempt else self.link.view(self._operation):
                call.result = self.effect(**call.arguments)
        except PortError as error:
            call.error = error.with_traceback(None)
        finally:
            current_caller.reset(previous)
        self.act("result")
        self._record_outcome()

    def _record_outcome(self) -> None:
        call = self.call
        said = "done" if call.result is None else str(call.result)
        said = self.kernel.describe(call.error) if call.error else said
        self._record("effect", f"{self.text}: {said}")

    def _record(self, kind: str, text: str) -> None:
        self.kernel.record(self.call.actor, kind, text, self.call, self.caller.where)

    def _leg_s(self) -> float:
        return self.link.latency.typical_s if self.is_quiet else self.link.leg_s()

    def _arrive(self) -> None:
        call, clock = self.call, self.kernel.clock
        reply_s = self._leg_s()
        if self.is_quiet or self.arrive():
            self.apply()
            if call.error is None:
                reply_s += self.link.backend.duration_s(self._method_name, call.arguments)
            if not self.caller.dead:
                self.act("reply")
        elif self.effect_delay_s is not None:
            clock.after(self.effect_delay_s - self.link.latency.slowest_s, self.on_late_effect)
        if self.is_over_http and self.reply_delay_s:
            clock.after(reply_s, self._deliver)
        clock.after(reply_s + self.reply_delay_s, self._reply)

    def _orphan(self) -> None:
        self.call.abandoned = True

    def _reply(self) -> None:
        if not self.caller.dead:
            self.caller.on_death.remove(self._orphan)
        self.answered = True
        self.call.abandoned |= self.error is not None
        self._record("reply", self.text)
        if not (self.is_over_http and self.reply_delay_s):
            self._deliver()
