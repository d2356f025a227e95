"""The calls that a run's faults made fail, and what the program did about each."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from simkit.engine.causes.stacks import (
    CALLS,
    Frame,
    Stack,
    Stacks,
    depth_of_decision,
    from_decision,
    operation_of,
    whole_stack,
)
from simkit.engine.causes.syntax import except_clause
from simkit.engine.executor import RunResult
from simkit.faults.caller import Call
from simkit.faults.kinds import Fault
from simkit.kernel.history import Event
from simkit.kernel.tracer import Throw
from simkit.ports import NotFound

_FEW = 3
_LATENCY_S = 1.0
_LONGEST_TIMEOUT_S = 300.0
_READING = ("GET ", "HEAD ")


@dataclass(frozen=True)
class Trouble:
    """A call that failed, or whose caller never learned that it took effect."""

    fault: Event
    event: Event  # One that has the call's stack.
    operation: str
    outcome: Literal["failed", "unknown"]
    call: Call | None = None
    error: BaseException | None = None
    # Where the program took the failure in hand. None if it gave up, or only tried again.
    reaction: Frame | None = None
    is_caught: bool = False  # `reaction` is an except clause, and not what was done next.
    is_still_waiting: bool = False  # The call neither returned nor raised.

    @property
    def changed_nothing(self) -> bool:
        return self.outcome == "failed" and self.reaction is None and not self.is_on_disk

    @property
    def is_on_disk(self) -> bool:
        return self.operation.startswith("disk.")


def is_crash(fault: Fault) -> bool:
    return fault.needs in ("kill", "task") or fault in ("power-failure", "sigterm", "sigint")


def is_window(fault: Event) -> bool:
    """Whether it is the service's own, and lasts a while."""
    operation = fault.data.operation
    service = operation.partition(" ")[2].partition("/")[0] or operation.partition(".")[0]
    return bool(fault.data.fault.has_place and fault.actor == service)


def _is_silent(fault: Event) -> bool:
    return fault.data.fault == "no-answer" or "is left waiting" in fault.text


class Handling:
    def __init__(self, run: RunResult, stacks: Stacks) -> None:
        self._history = run.history
        self._model = run.model
        self._stacks = stacks
        self._tracer = run.tracer
        self._numbers = {event: number for number, event in enumerate(run.history)}
        self._effects = {it.data: it for it in run.history if it.kind == "effect"}
        faults = (event for event in run.history if event.kind == "fault")
        self._is_guarding: dict[tuple[str, str], bool] = {}
        troubles = [trouble for fault in faults for trouble in self._made_by(fault)]
        self.calls_in_trouble = {trouble.call for trouble in troubles}
        self.troubles = [self._followed(trouble) for trouble in self._thinned(troubles)]

    def _thinned(self, troubles: Sequence[Trouble]) -> list[Trouble]:
        """Of the many that a long outage makes at one line, the first and last few will do."""
        alike: dict[object, list[Trouble]] = {}
        for it in troubles:
            place = (it.fault, it.operation, *getattr(it.event.where, "stack", ()))
            alike.setdefault(place, []).append(it)
        kept = {id(it) for group in alike.values() for it in (*group[:_FEW], *group[-_FEW:])}
        return [it for it in troubles if id(it) in kept]

    def before(self, event: Event) -> Iterator[Event]:
        """What its actor did earlier, latest first."""
        earlier = reversed(self._history[: self._numbers[event]])
        return (it for it in earlier if it.actor == event.actor)

    def after(self, event: Event) -> Sequence[Event]:
        return self._history[self._numbers[event] + 1 :]

    def is_only_passed_on(self, trouble: Trouble) -> bool:
        """Whether nothing was done, and the next that the program did was to report the error."""
        doings = (it for it in self.after(trouble.event) if it.actor == trouble.event.actor)
        following = next((it for it in doings if it.data is not trouble.call), None)
        is_reported = following and following.kind == "end" and following.data.status == "error"
        return bool(is_reported) and trouble.outcome == "failed" and trouble.call is not None

    def _made_by(self, fault: Event) -> Iterator[Trouble]:
        kind, operation = fault.data.fault, fault.data.operation
        if is_crash(kind):
            if write := self._interrupted_write(fault) or self._unrecorded_write(fault):
                yield Trouble(fault, write, write.data.operation, "unknown", write.data)
        elif is_window(fault):
            yield from self._in_window(fault)
        elif operation.startswith("disk."):
            if kind.needs is None:
                yield Trouble(fault, fault, operation, "failed")
        elif kind.has_place:
            sent = (it for it in self.before(fault) if it.kind == "send")
            same = (it for it in sent if it.where is fault.where or not fault.where)
            call = next((it.data for it in same if it.data.operation == operation), None)
            if outcome := self._outcome(kind, operation, call):
                yield Trouble(fault, fault, operation, outcome, call)

    def _outcome(
        self, kind: Fault, operation: str, call: Call | None
    ) -> Literal["failed", "unknown"] | None:
        """None if the caller got its answer, whether late or wrong."""
        is_lost = kind in (Fault.LOST_REPLY, Fault.LATE_REQUEST)
        if call is None:
            if is_lost and not operation.startswith(_READING):
                return "unknown"
            return "failed" if is_lost or kind.when == "arrival" else None
        if call.error is not None:
            return "failed"
        if is_lost or call.abandoned:
            return "unknown" if call.writes else "failed"
        return None

    def _in_window(self, fault: Event) -> Iterator[Trouble]:
        is_stale = fault.data.fault is Fault.STALE_READ
        longest_s = self._model.bounds.longest_s(fault.data.fault) if self._model else 0
        until_s = fault.time_s + (longest_s or math.inf) + _LATENCY_S
        for event in itertools.takewhile(lambda it: it.time_s <= until_s, self.after(fault)):
            operation = operation_of(event)
            if event.kind == "effect" and operation.partition(".")[0] == fault.actor:
                if event.data.error and isinstance(event.data.error, NotFound) == is_stale:
                    yield Trouble(fault, event, operation, "failed", event.data)
            elif event.kind == "request" and " " in fault.data.operation:
                status = event.text.rpartition(": ")[2]
                if not (status.startswith(("2", "3")) or status == "404"):
                    is_of_one = fault.data.fault is Fault.OPERATION_OUTAGE
                    name = fault.data.operation if is_of_one else operation
                    yield Trouble(fault, event, name, "failed")

    def _interrupted_write(self, fault: Event) -> Event | None:
        """A signal comes as a call is made, and the call goes on without its caller."""
        sent = (it for it in self.after(fault) if it.kind == "send" and it.actor == fault.actor)
        event = next(sent, None) if fault.data.fault.needs == "signal" else None
        if event is None or event.data.operation != fault.data.operation:
            return None
        took_effect = event.data in self._effects and event.data.error is None
        return event if event.data.writes and took_effect else None

    def _unrecorded_write(self, crash: Event) -> Event | None:
        """The last call, if that was a write and nothing has been safely stored since."""
        if self.torn_write(crash):
            return None
        read = self._read_after(crash)
        for event in self.before(crash):
            if event.kind == "send":
                took_effect = event.data in self._effects and event.data.error is None
                return event if event.data.writes and took_effect else None
            if event.kind in ("request", "start", "end"):
                break
            operation, path = event.data if event.kind == "disk" else ("", "")
            if operation in ("rename", "commit") or (operation == "write" and path in read):
                break
        return None

    def _read_after(self, crash: Event) -> set[str]:
        later = (it.data for it in self.after(crash) if it.kind == "disk")
        return {path for operation, path in later if operation in ("open", "read")}

    def torn_write(self, crash: Event) -> Event | None:
        """The write to a file that the crash left damaged, and that was read afterwards."""
        read = self._read_after(crash)
        has_no_power = crash.data.fault is Fault.POWER_FAILURE
        for event in self.before(crash):
            if event.kind != "disk":
                if not has_no_power:
                    break
            elif event.data[0] in ("fsync", "commit"):
                break
            elif (event.data[0] == "truncate" and event.data[1] in read) or (
                has_no_power and event.data[0] in ("write", "rename")
            ):
                return event
        return None

    def _followed(self, trouble: Trouble) -> Trouble:
        """With the program's reaction."""
        stack = self._stacks.of(trouble.event)
        if is_crash(trouble.fault.data.fault) or not stack:
            return trouble
        following = self._next_action(trouble.event)
        throws = self._throws(trouble.event, following)
        trouble = replace(trouble, error=throws[0].error if throws else None)
        has_waited = self._history[-1].time_s - trouble.event.time_s > _LONGEST_TIMEOUT_S
        if has_waited and following is None and not throws and _is_silent(trouble.fault):
            return replace(trouble, is_still_waiting=True)
        if following is not None and self._repeats(trouble, following):
            return trouble
        if throws:
            clause = self._clause(trouble.event, stack, throws)
            return replace(trouble, reaction=clause, is_caught=clause is not None)
        # It looked at a status, and the next thing that the same function did shows what it saw.
        serial = from_decision(stack)[0].serial
        frames = self._stacks.of(following) if following else ()
        return replace(trouble, reaction=next((it for it in frames if it.serial == serial), None))

    def _next_action(self, event: Event) -> Event | None:
        """Of the same task or thread."""
        root = whole_stack(event)[-1].serial
        for later in self.after(event):
            is_another = later.kind in (*CALLS, "disk") and later.where is not event.where
            if is_another and root in getattr(later.where, "serials", ()):
                return later
        return None

    def _repeats(self, trouble: Trouble, following: Event) -> bool:
        one, other = ([it.name for it in self._stacks.of(e)] for e in (trouble.event, following))
        if trouble.call is None or following.kind != "send":
            return one == other
        named = [it for it in trouble.call.arguments.values() if isinstance(it, str)]
        return one == other and all(it in following.data.arguments.values() for it in named)

    def _throws(self, event: Event, following: Event | None) -> list[Throw]:
        """The way of the call's error, and of those that wrap it, through the call's frames."""
        serials = {it.serial for it in whole_stack(event)}
        start = self._numbers[event]
        end = self._numbers[following] if following else len(self._history)
        throws = self._tracer.throws if self._tracer else []
        throws = [it for it in throws if it.events > start and it.serial in serials]
        if not throws or throws[0].events > end:
            return []
        return [it for it in throws if any(throws[0].error is error for error in it.chain)]

    def _clause(self, event: Event, stack: Stack, throws: Sequence[Throw]) -> Frame | None:
        """Where it was caught, unless that is where the program catches everything."""
        assert self._tracer is not None
        depths = {frame.serial: depth for depth, frame in enumerate(whole_stack(event))}
        last = max(reversed(throws), key=lambda it: depths[it.serial])
        depth = next((at for at, it in enumerate(stack) if it.serial == last.serial), None)
        if depth is None or self._tracer.has_surfaced(last.error):
            return None
        if depth > (depth_of_decision(stack) or 0) and self._guards_all(event, stack[depth]):
            return None
        line, _ = except_clause(last.filename, last.line, last.error) or (last.line, False)
        return replace(stack[depth], line=line)

    def _guards_all(self, event: Event, frame: Frame) -> bool:
        root = whole_stack(event)[-1].statement.function
        calls = (it for it in self._history if it.kind in CALLS and it.actor == event.actor)
        if (key := (event.actor, frame.name)) not in self._is_guarding:
            self._is_guarding[key] = all(
                any(it.name == frame.name for it in stack)
                for stack in map(whole_stack, calls)
                if stack and stack[-1].statement.function == root
            )
        return self._is_guarding[key]
