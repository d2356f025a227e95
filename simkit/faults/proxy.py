"""The one proxy that stands in front of every port: latency, faults and recording.

A call is three events: "send", then "effect" when the service has dealt with it, then "reply".
Once sent, it goes on without its caller, as a request on a real network does.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from simkit.faults.backend import Backend
from simkit.faults.injector import PROCESS_FAULTS, Injector
from simkit.faults.kinds import UNAIMED, Fault, Injection, Seconds
from simkit.kernel.clock import RESOLUTION_S
from simkit.kernel.context import living, running
from simkit.kernel.process import cancel_scope
from simkit.kernel.strand import Strand
from simkit.ports import NoCapacity, OutcomeUnknown, Page, PortError, RateLimited, Unavailable
from simkit.ports.operations import OPERATIONS, PORT_NAMES, Operation

_ANY_CALL = {Fault.ERROR, Fault.REFUSED, Fault.OUTAGE, Fault.RATE_LIMIT, Fault.LATE_REPLY}
_ANY_WRITE = _ANY_CALL | {Fault.LOST_REPLY, Fault.LATE_REQUEST}
_ANY_READ = _ANY_CALL | {Fault.STALE_READ}
_BY_EFFECT = {
    "read": _ANY_READ,
    "list": _ANY_READ | {Fault.EMPTY_LIST, Fault.REORDERED_LIST, Fault.SHIFTED_PAGE},
    "write": _ANY_WRITE,
    "create": _ANY_WRITE | {Fault.NO_CAPACITY},
}
_ON_CALLER = PROCESS_FAULTS | {Fault.CLOCK_STEP}
_SPELLS = {
    Fault.OUTAGE: "goes down",
    Fault.RATE_LIMIT: "limits the request rate",
    Fault.NO_CAPACITY: "runs out of capacity",
    Fault.STALE_READ: "answers reads from a lagging replica",
}


class Latency(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One way. Each leg takes one of these three times, so that calls often coincide."""

    typical_s: Seconds
    fastest_s: Seconds
    slowest_s: Seconds

    def __post_init__(self) -> None:
        if not self.fastest_s <= self.typical_s <= self.slowest_s:
            raise ValueError("typical_s must lie between fastest_s and slowest_s")


@dataclass(eq=False)
class Call:
    """The data of "send", "effect" and "reply" events. The outcome is the service's own."""

    operation: str  # Such as "endpoints.create".
    arguments: dict[str, Any]
    actor: str
    writes: bool
    result: Any = None
    error: PortError | None = None
    # The caller has given up on it or has died, so its effect may come as a surprise.
    abandoned: bool = False


class Link:
    """The way to one service."""

    def __init__(self, protocol: Any, backend: Backend, injector: Injector, latency: Latency):
        self.name = PORT_NAMES[protocol]
        self.protocol = protocol
        self.backend = backend
        self.injector = injector
        self.operations = _operations(protocol)
        self._legs_s = (latency.typical_s, latency.fastest_s, latency.slowest_s)
        self.longest_leg_s = latency.slowest_s
        self._spells_until_s: dict[Fault, float] = {}
        self._lag_s = 0.0

    def leg_s(self) -> float:
        return self._legs_s[self.injector.kernel.choices.delay(len(self._legs_s))]

    def disturb(self, injection: Injection, target: str | None = None) -> None:
        choose = self.injector.kernel.choices.choose
        if change := self.backend.disturb(injection.fault, choose, target):
            self.injector.strike(injection, self.name, change[0], target=change[1])

    def begin_spell(self, injection: Injection) -> None:
        until_s = self.injector.kernel.clock.now + injection.seconds
        self._spells_until_s[injection.fault] = until_s
        text = f"{_SPELLS[injection.fault]} for {injection.seconds:g} s"
        if injection.fault is Fault.STALE_READ:
            # The read that sets it off must still be inside it when it arrives.
            self._spells_until_s[injection.fault] += self.longest_leg_s + RESOLUTION_S
            self._lag_s = injection.seconds
        self.injector.strike(injection, self.name, text)

    def view(self, operation: Operation) -> AbstractContextManager[None]:
        """The world as this call sees it."""
        lags = self.injector.kernel.clock.now < self._spells_until_s.get(Fault.STALE_READ, 0)
        if lags and not operation.writes and not self.injector.calm:
            return self.backend.lagging(self._lag_s)
        return nullcontext()

    def refusal(self, operation: Operation) -> PortError | None:
        """The error that a spell of trouble gives this call, if one is on."""
        now_s = self.injector.kernel.clock.now
        for fault, until_s in () if self.injector.calm else self._spells_until_s.items():
            if now_s >= until_s:
                continue
            if fault is Fault.OUTAGE:
                return Unavailable("connection refused")
            if fault is Fault.RATE_LIMIT:
                return RateLimited("429 Too Many Requests", round(until_s - now_s, 6))
            if fault is Fault.NO_CAPACITY and operation.effect == "create":
                return NoCapacity("no capacity is available")
        return None


@functools.cache
def _operations(protocol: type) -> dict[str, tuple[Operation, inspect.Signature]]:
    methods = inspect.getmembers(protocol, inspect.isfunction)
    return {name: (OPERATIONS[m], inspect.signature(m)) for name, m in methods if m in OPERATIONS}


@functools.cache
def _possible(
    operation: Operation,
    offered: frozenset[Fault],
    immune_to: frozenset[Fault],
    in_process: bool,
    cancellable: bool,
) -> frozenset[Fault]:
    faults = _BY_EFFECT[operation.effect] | (offered & UNAIMED)
    if Fault.STALE_READ not in offered:
        faults -= {Fault.STALE_READ}
    if in_process:
        faults |= _ON_CALLER | ({Fault.KILL_AFTER} if operation.writes else set())
    return frozenset(faults | ({Fault.CANCEL} if cancellable else set())) - immune_to


class _Exchange:
    """One call, from the caller's hands to the service and back."""

    def __init__(self, link: Link, method: str, args: Any, kwargs: Any) -> None:
        self._operation, signature = link.operations[method]
        bound = signature.bind(None, *args, **kwargs)
        bound.apply_defaults()
        del bound.arguments["self"]
        self._strand = running()
        self._kernel = self._strand.kernel
        # A process that only looks on, for a suite's audit, meets no faults.
        self._exempt = self._strand.process.handle and not self._strand.process.faultable
        self._link = link
        self._method = getattr(link.backend, method)
        actor, writes = self._strand.process.name, self._operation.writes
        self.call = Call(f"{link.name}.{method}", bound.arguments, actor, writes)
        self._text = self._operation.phrase.format(**bound.arguments)
        self._where = self._kernel.where()
        self._injection: Injection | None = None
        self._scope: asyncio.Task[Any] | None = None
        self._told: PortError | None = None
        self._deliver: Callable[[], object] = bool
        self.answered = False

    def send(self, deliver: Callable[[], object], *, cancellable: bool) -> None:
        kernel, link, process = self._kernel, self._link, self._strand.process
        self._deliver = deliver
        self._scope = cancel_scope.get() if cancellable else None
        kernel.touched = True
        if not self._exempt:
            possible = _possible(
                self._operation,
                link.backend.disturbances,
                link.backend.immune_to,
                process.faultable,
                self._scope is not None,
            )
            self._injection = link.injector.reach(self.call.operation, possible)
        if (injection := self._injection) is None:
            pass
        elif injection.fault in _ON_CALLER:
            link.injector.strike_process(self._strand, injection, f"it can {self._text}")
        elif injection.fault in UNAIMED:
            link.disturb(injection)
        elif injection.fault in _SPELLS:
            link.begin_spell(injection)
        process.on_death.append(self._orphan)
        self._record("send", self._text)
        kernel.clock.after(link.leg_s(), self._arrive)

    def outcome(self) -> Any:
        if error := self._told or self.call.error:
            raise error
        return self.call.result

    def _hits(self, fault: Fault) -> bool:
        return self._injection is not None and self._injection.fault is fault

    def _strike(self, text: str) -> float:
        assert self._injection is not None
        self._link.injector.strike(self._injection, self.call.actor, text, self._where)
        return self._injection.seconds

    def _record(self, kind: str, text: str) -> None:
        self._kernel.record(self.call.actor, kind, text, self.call, self._where)

    def _arrive(self) -> None:
        call, link = self.call, self._link
        reply_s = link.leg_s()
        if self._hits(Fault.ERROR):
            self._strike(f"tries to {self._text} and gets a 500; nothing was done")
            call.error = OutcomeUnknown("500 Internal Server Error")
        elif self._hits(Fault.REFUSED):
            self._strike(f"tries to {self._text}, and the connection is refused")
            call.error = Unavailable("connection refused")
        elif not self._exempt and (refusal := link.refusal(self._operation)):
            call.error = refusal
            self._record("effect", f"{self._text}: {self._kernel.describe(refusal)}")
        elif self._hits(Fault.LATE_REQUEST):
            late_s = self._strike(f"tries to {self._text} and times out; the request lives on")
            self._told = OutcomeUnknown("the request timed out")
            self._kernel.clock.after(late_s - link.longest_leg_s, self._apply)
        else:
            self._apply()
            if call.error is None:
                reply_s += link.backend.duration_s(self._method.__name__, call.arguments)
            reply_s += self._after_effect()
        self._kernel.clock.after(reply_s, self._reply)

    def _apply(self) -> None:
        call = self.call
        try:
            with nullcontext() if self._exempt else self._link.view(self._operation):
                call.result = self._method(**call.arguments)
        except PortError as error:
            call.error = error.with_traceback(None)
        if isinstance(call.result, Page) and call.result.items:
            call.result = self._garble(call.result)
        said = "done" if call.result is None else str(call.result)
        said = self._kernel.describe(call.error) if call.error else said
        self._record("effect", f"{self._text}: {said}")

    def _garble(self, page: Page[Any]) -> Page[Any]:
        if self._hits(Fault.EMPTY_LIST):
            self._strike("gets a listing that is wrongly empty")
            return replace(page, items=(), next_cursor=None)
        if self._hits(Fault.REORDERED_LIST) and len(page.items) > 1:
            self._strike("gets a listing in reverse order")
            return replace(page, items=page.items[::-1])
        if self._hits(Fault.SHIFTED_PAGE) and page.next_cursor is not None:
            self._strike(f"misses {page.items[-1]}, which slips between two pages")
            return replace(page, items=page.items[:-1])
        return page

    def _after_effect(self) -> float:
        """Faults that strike between the effect and the reply. Returns the reply's extra delay."""
        injection, process = self._injection, self._strand.process
        if injection is None or process.dead:
            return 0
        if injection.fault is Fault.LOST_REPLY:
            self._strike("never gets that reply, and sees a timeout")
            self._told = OutcomeUnknown("the request timed out")
        elif injection.fault is Fault.KILL_AFTER:
            self._strike("is killed before the reply comes")
            process.kill()
        elif injection.fault is Fault.CANCEL and self._scope is not None:
            self._link.injector.cancel(injection, process.name, self._scope)
        elif injection.fault is Fault.LATE_REPLY:
            return self._strike(f"gets that reply {injection.seconds:g} s late")
        return 0

    def _orphan(self) -> None:
        self.call.abandoned = True

    def _reply(self) -> None:
        if not self._strand.process.dead:
            self._strand.process.on_death.remove(self._orphan)
        self.answered = True
        self.call.abandoned |= self._told is not None
        self._record("reply", self._text)
        self._deliver()


class _Proxy:
    def __init__(self, link: Link) -> None:
        self._link = link

    def __getattr__(self, name: str) -> Any:
        link = self.__dict__.get("_link")
        if link is not None and name in link.operations:
            living()
            return functools.partial(self._call, name)
        if link is not None and isinstance(getattr(link.protocol, name, None), property):
            return getattr(link.backend, name)
        raise AttributeError(f"the port has no operation {name!r}")

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class AsyncProxy(_Proxy):
    async def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        exchange = _Exchange(self._link, method, args, kwargs)
        answer = asyncio.get_running_loop().create_future()
        exchange.send(lambda: None if answer.done() else answer.set_result(None), cancellable=True)
        try:
            await answer
        except asyncio.CancelledError:
            exchange.call.abandoned = True
            raise
        return exchange.outcome()


class BlockingProxy(_Proxy):
    """The same port for synchronous code. A call stalls the calling thread and nothing else."""

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        strand = running()
        waiters: list[Strand] = []
        exchange = _Exchange(self._link, method, args, kwargs)
        exchange.send(lambda: strand.kernel.wake_all(waiters), cancellable=False)
        strand.kernel.wait(strand, lambda: exchange.answered, waiters, exchange.call.operation)
        return exchange.outcome()
