"""All that one failing run shows about its cause."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence

from simkit.engine.causes.handling import Handling
from simkit.engine.causes.listings import Omission, ids_in, omissions
from simkit.engine.causes.stacks import CALLS, Stack, Stacks
from simkit.engine.causes.syntax import except_clause
from simkit.engine.executor import RunResult
from simkit.engine.job import Job
from simkit.kernel import sources
from simkit.kernel.history import Event
from simkit.kernel.process import handles_of

_WORD = re.compile(r"[\w.-]*\w")
# Programs use these to ask a question, such as whether a file or a key is there.
_ROUTINE = (LookupError, AttributeError, ImportError, OSError)
_ROUTINE_NAMES = ("Empty", "QueueEmpty", "Full", "QueueFull")
_POLLS = 6
_LATE_S = 2.0


class Evidence:
    def __init__(self, run: RunResult, job: Job | None = None) -> None:
        assert run.violation is not None
        self.run = run
        self.violation = run.violation
        self.faults = [event for event in run.history if event.kind == "fault"]
        self.stacks = Stacks(job, run.history)
        self.handling = Handling(run, self.stacks)

    @functools.cached_property
    def omissions(self) -> list[Omission]:
        """A listing may rightly filter, so that is told only of what the broken rule names."""
        named = set(_WORD.findall(self.violation.message))
        found = omissions(self.run.history, self.run.model) if self.run.model else ()
        return [it for it in found if it.reason != "filter" or named.intersection(it.ids)]

    @property
    def scripted_faults(self) -> list[Event]:
        """Those that the scenario injected. Unlike the search's, they may have played no part."""
        planned = {(it.fault, it.operation) for it in self.run.case.faults}
        return [it for it in self.faults if (it.data.fault, it.data.operation) not in planned]

    @property
    def broke_at_a_call(self) -> bool:
        history = self.run.history
        return bool(history) and history[-1].kind in (*CALLS, "effect", "reply")

    @functools.cached_property
    def offending_call(self) -> Event | None:
        """The one that broke the rule, or the last write of the request whose end did."""
        history = self.run.history
        if self.broke_at_a_call:
            return history[-1]
        if not history or history[-1].kind != "end":
            return None
        for event in self.handling.before(history[-1]):
            if event.kind == "begin":
                break
            if event.kind == "send" and event.data.writes:
                return event
        return None

    @property
    def was_interrupted(self) -> bool:
        return any(it.kind == "end" and it.data.status == "killed" for it in self.run.history)

    @functools.cached_property
    def were_runs_in_turn(self) -> bool:
        """Whether there were several processes, and each had ended before the next began."""
        history, tracer = self.run.history, self.run.tracer
        # A probe tells of its runs. Any other process leaves no event when it simply returns.
        ended = {it.actor for it in history if it.kind == "run"}
        names = ended | {it.actor for it in history if it.kind == "start" and it.data}
        for process in handles_of(tracer._kernel) if tracer else ():
            ended |= {process.name} if process.returncode is not None else set()
        turns = [
            name for name, _ in itertools.groupby(it.actor for it in history if it.actor in names)
        ]
        return 1 < len(turns) == len(names) and ended.issuperset(turns[:-1])

    @property
    def did_each_fault_fail_a_call(self) -> bool:
        return {it.fault for it in self.handling.troubles} == set(self.faults)

    def since_the_last_request(self) -> Sequence[Event]:
        """From the start of the last command or request that did not end."""
        begun = (it for it in reversed(self.run.history) if it.kind == "begin")
        first = next((it for it in begun if it.data.status in ("running", "timeout")), None)
        return [first, *self.handling.after(first)] if first else ()

    def polling_loop(self) -> Stack:
        """The innermost function that made all of that request's last calls, and its callers."""
        events = self.since_the_last_request()
        calls = [it for it in events if it.kind in CALLS and it.actor == events[0].actor]
        if len(calls) < _POLLS:
            return ()
        # A suite looks at a time of its own, so the same line must be named whichever call is last.
        stacks = sorted(map(self.stacks.of, calls[-_POLLS:]), key=lambda it: [f.line for f in it])
        lasting = set.intersection(*({frame.serial for frame in it} for it in stacks))
        return [frame for frame in stacks[0] if frame.serial in lasting]

    def late_effects(self) -> Iterator[tuple[Event, float]]:
        """Each that came well after its caller had given up, with the time it was sent."""
        sent_s = {it.data: it.time_s for it in self.run.history if it.kind == "send"}
        for event in self.run.history:
            is_unexpected = event.kind == "effect" and event.data.abandoned and event.data.writes
            if is_unexpected and event.time_s - sent_s.get(event.data, event.time_s) > _LATE_S:
                yield event, sent_s[event.data]

    def calls_about(self, resource_id: str) -> Sequence[Event]:
        effects = (it for it in self.run.history if it.kind == "effect")
        return [it for it in effects if resource_id in ids_in(it)]

    def swallowed(self) -> list[str]:
        """The errors that faults led to, and those that the program did not expect."""
        if (tracer := self.run.tracer) is None:
            return []
        caused = {id(it.error) for it in self.handling.troubles}
        first_fault = self.run.history.index(self.faults[0]) if self.faults else None
        usual: set[tuple[str, int, type]] = set()
        lines: dict[tuple[str, int, type], str] = {}
        for throw in tracer.caught():
            error, place = throw.error, (throw.filename, throw.line, type(throw.error))
            if first_fault is None or throw.events <= first_fault:
                usual.add(place)
            clause = except_clause(throw.filename, throw.line, error)
            is_routine = isinstance(error, _ROUTINE) or type(error).__name__ in _ROUTINE_NAMES
            if (
                caused.intersection(map(id, throw.chain))
                or (clause and clause[1] and not isinstance(error, ImportError))
                or (place not in usual and not is_routine)
                or type(error).__module__.startswith("simkit.ports")
            ):
                where = sources.place(throw.filename, throw.line)
                lines.setdefault(place, f"{throw.headline} ({where})")
        return list(lines.values())
