"""Names a cause by its evidence, so that findings with the same evidence get the same name.

Where the evidence is thin, the name takes in the broken rule and the fingerprint too: it is
better to tell one cause twice than to hide a second behind the first.
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from simkit.engine.causes import remedies
from simkit.engine.causes.evidence import Evidence
from simkit.engine.causes.experiments import Study
from simkit.engine.causes.handling import Trouble, is_crash, is_window
from simkit.engine.causes.stacks import (
    CALLS,
    Frame,
    Stack,
    depth_of_decision,
    from_decision,
    operation_of,
)
from simkit.kernel.history import KERNEL_RULES, Event, short_hash

# The line that broke one of these is the bug, whatever led there.
_AT_THEIR_OWN_LINE = ("unhandled-exception", "escape", "hang", "crash")
_PARTICULARS = re.compile(r"\([^()]*\)|[\w-]*\d[\w.-]*")
_OF_TOO_MUCH = ("no-billing-leak", "one-live-per-name")
_BAD_BOOT = "boot-failure"
# A function with such a name fetches for its caller, who decides what the answer means.
_FETCHER = re.compile(
    r"_*(list|filter|fetch|find|get|query|describe|every|all)(ing)?(_(?!or_)\w+)?"
)
_DISK_READS = ("disk.open", "disk.read")


@dataclass(frozen=True)
class Cause:
    title: str
    key: tuple[str, ...]
    code: Stack = ()  # The line that decided, and then its callers.
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.title} #{short_hash(repr(self.key))[:6]}"


def cause_of(study: Study) -> Cause:
    evidence = study.plainest
    if evidence.violation.invariant in _AT_THEIR_OWN_LINE and evidence.run.site.breach:
        return _error_at_a_line(evidence)
    # Only a traced run shows its code. A real process has none to show, so its routes must do.
    if evidence.run.tracer is None and evidence.run.site.fingerprint:
        return _by_rule(evidence)
    if plain := _needless_call(evidence) or _endless_wait(evidence) or _unlocked_write(evidence):
        return plain
    # Of several faults that were all needed, these show which one was mishandled.
    if len(evidence.faults) < 2 or not any(it.data.operation for it in evidence.scripted_faults):
        caught = [it for it in evidence.handling.troubles if it.is_caught]
        if caught and _was_misled_after(evidence, caught[-1]):
            caught = []
        if telling := _mishandled(evidence, caught) or _trusted_listing(evidence, study.needs_lag):
            return telling
    return _race(evidence) or _by_faults(evidence) or _by_rule(evidence)


def _named(evidence: Evidence, event: Event, deed: str, remedy: str = "") -> Cause:
    """Of a call, by the whole of its stack."""
    stack = evidence.stacks.of(event)
    code = from_decision(stack)
    key = (deed, *(frame.name for frame in stack))
    if stack and depth_of_decision(stack) is None:
        key += _by_rule(evidence).key
    return Cause(f"{_who(code)} {deed}", key, code, remedy)


def _who(code: Sequence[Frame]) -> str:
    if not code:
        return "the program"
    name = code[0].function
    return code[0].place.rpartition(":")[0] if name == "<module>" else f"{name}()"


def _error_at_a_line(evidence: Evidence) -> Cause:
    violation, site = evidence.violation, evidence.run.site
    error = violation.__cause__
    deed = f"breaks {violation.invariant}" if error is None else f"raises {type(error).__name__}"
    return Cause(f"{site.function.rpartition(':')[2]}() {deed}", (site.breach,))


def _needless_call(evidence: Evidence) -> Cause | None:
    if evidence.violation.harm != "waste" or (call := evidence.offending_call) is None:
        return None
    rule = evidence.violation.invariant
    deed = f"sends {operation_of(call)} for nothing ({rule})"
    return _named(evidence, call, deed, remedies.BY_RULE.get(rule, ""))


def _endless_wait(evidence: Evidence) -> Cause | None:
    """None if a call failed on the way, since the wait may then be only a symptom."""
    if evidence.violation.invariant != "bounded-wait" or not (loop := evidence.polling_loop()):
        return None
    recent = set(evidence.since_the_last_request())
    kinds = [it.data.fault for it in evidence.faults if it in recent or it.data.fault == _BAD_BOOT]
    if any(kind.has_place for kind in kinds):
        return None
    if kinds:
        deed, remedy = "waits for ever for a machine that is stuck or lost", remedies.DEADLINE
    else:
        deed, remedy = "waits for ever, with no fault in that command", ""
    return Cause(f"{_who(loop)} {deed}", (deed, *(it.name for it in loop)), loop, remedy)


def _unlocked_write(evidence: Evidence) -> Cause | None:
    """A refused call may be why there was a write, but not why it ignored another's lock."""
    if evidence.violation.invariant != "lock-exclusive" or evidence.run.processes < 2:
        return None
    troubles = evidence.handling.troubles
    were_refused = all(it.outcome == "failed" and not it.is_on_disk for it in troubles)
    if evidence.did_each_fault_fail_a_call and were_refused and evidence.broke_at_a_call:
        return _by_rule(evidence, ignores_faults=True)
    return None


def _mishandled(evidence: Evidence, troubles: Sequence[Trouble]) -> Cause | None:
    return _together([_of_trouble(evidence, it) for it in troubles])


def _together(causes: Sequence[Cause]) -> Cause | None:
    """The last gives its name, since it was the last chance to get things right."""
    if not causes:
        return None
    keys = sorted({cause.key for cause in causes})
    return replace(causes[-1], key=tuple(part for key in keys for part in key))


def _of_trouble(evidence: Evidence, trouble: Trouble) -> Cause:
    if trouble.is_on_disk:
        return _of_disk_error(evidence, trouble)
    operation, reaction = trouble.operation, trouble.reaction
    if trouble.is_still_waiting:
        return _named(evidence, trouble.event, f"waits for ever for {operation}", remedies.TIMEOUT)
    if trouble.outcome == "unknown":
        deed = f"mishandles {operation} when its outcome is unknown"
    else:
        deed = f"mishandles a failed {operation}"
    cause = _named(evidence, trouble.event, deed, remedies.for_trouble(trouble, evidence.violation))
    if reaction is None:
        return cause
    if not trouble.is_caught:
        return replace(cause, key=(*cause.key, f"then {reaction.name}"))
    # Whoever called the function that caught it had no say.
    stack = evidence.stacks.of(trouble.event)
    caught = next(depth for depth, it in enumerate(stack) if it.serial == reaction.serial)
    if (decided := depth_of_decision(stack)) is None:
        return cause
    key = (operation, *(it.name for it in stack[: max(caught, decided) + 1]), f"at {reaction.name}")
    code = cause.code if caught < decided else [reaction, *stack[caught + 1 :]]
    return Cause(f"{_who(code)} {deed}", key, code, cause.remedy)


def _of_disk_error(evidence: Evidence, trouble: Trouble) -> Cause:
    """A load or a save is several operations, and it matters little which of them fails."""
    is_read, stack = trouble.operation in _DISK_READS, evidence.stacks.of(trouble.event)
    deed = f"mishandles a failed {'read from' if is_read else 'write to'} the disk"
    remedy = remedies.FAILED_LOAD if is_read else remedies.FAILED_SAVE
    key = (deed, *(it.statement.function for it in stack[:1]))
    if trouble.is_caught and (clause := trouble.reaction):
        depth = next(at for at, it in enumerate(stack) if it.serial == clause.serial)
        code = [clause, *stack[depth + 1 :]]
        return Cause(f"{_who(code)} {deed}", (*key, clause.statement.function), code, remedy)
    # What is lost is the record of the call before it.
    calls = (it for it in evidence.handling.before(trouble.event) if it.kind in CALLS)
    call = next(calls, None)
    # Unless that made something, the worse loss is all that the file held.
    is_new = call is not None and operation_of(call).endswith(".create")
    if not (is_read or is_new) and (write := evidence.handling.torn_write(trouble.event)):
        return _torn_file(evidence, write)
    if call is not None:
        frames = evidence.stacks.of(call)
        key += tuple(it.name for it in frames[: (depth_of_decision(frames) or 0) + 1])
        key += (operation_of(call),)
    return Cause(f"{_who(stack)} {deed}", key, stack, remedy)


def _torn_file(evidence: Evidence, write: Event) -> Cause:
    stack = evidence.stacks.of(write)
    deed = "writes a file that a crash can damage"
    key = (deed, *(it.statement.function for it in stack[:1]))
    return Cause(f"{_who(stack)} {deed}", key, stack, remedies.TORN_FILE)


def _was_misled_after(evidence: Evidence, trouble: Trouble) -> bool:
    """The program then looked to see what had happened, and that was its last chance."""
    later = evidence.handling.after(trouble.event)
    wrong = [it.listing for it in evidence.omissions if it.reason == "fault"]
    is_another = len(evidence.faults) > 1
    return is_another and any(listing in later for listing in wrong)


def _trusted_listing(evidence: Evidence, needs_lag: bool) -> Cause | None:
    reasons = ("fault", "lag") if needs_lag else ("fault",)
    if not (misleading := [it for it in evidence.omissions if it.reason in reasons]):
        return None
    listing = misleading[-1].listing
    deed = f"trusts that {operation_of(listing)} shows everything"
    cause = _named(evidence, listing, deed, remedies.LISTING)
    code = [*itertools.dropwhile(_only_fetches, cause.code)] or cause.code
    return replace(cause, title=f"{_who(code)} {deed}", code=code)


def _only_fetches(frame: Frame) -> bool:
    return bool(_FETCHER.fullmatch(frame.function.rpartition(".")[2]))


def _by_faults(evidence: Evidence) -> Cause | None:
    """None unless each fault left evidence of its own."""
    causes: list[Cause] = []
    every = evidence.handling.troubles
    ends_in_doubt = bool(every) and every[-1].outcome == "unknown"
    for fault in evidence.faults:
        troubles = [it for it in every if it.fault is fault]
        # An earlier failure on which the program gave up only brought it to that later call.
        if ends_in_doubt and troubles and all(it.changed_nothing for it in troubles):
            continue
        if (cause := _mishandled(evidence, troubles) or _of_fault(evidence, fault)) is None:
            return None
        if is_window(fault) and len(troubles) > 1:
            cause = replace(cause, key=(*cause.key, "again and again"))
        causes.append(cause)
    return _together(causes)


def _of_fault(evidence: Evidence, fault: Event) -> Cause | None:
    kind = fault.data.fault
    if is_crash(kind) and (write := evidence.handling.torn_write(fault)):
        return _torn_file(evidence, write)
    if kind.needs == "fake" and not kind.has_place:
        # It changes the world, so no one call is to blame. Each kind of harm may be another bug.
        key = (kind.value, _PARTICULARS.sub("", fault.text), evidence.violation.harm)
        remedy = remedies.BY_FAULT.get(kind, "")
        return Cause(f"the program mishandles {kind}", (*key, *_programs(evidence)), (), remedy)
    if kind.when == "result":
        deed = f"mishandles {fault.data}"
        cause = _named(evidence, fault, deed, remedies.BY_FAULT.get(kind, ""))
        return replace(cause, key=(*cause.key, evidence.violation.harm))
    return None


def _programs(evidence: Evidence) -> list[str]:
    """The functions in which the calls began, since one check can cover several programs."""
    stacks = (evidence.stacks.of(it) for it in evidence.run.history if it.kind == "send")
    return sorted({stack[-1].statement.function for stack in stacks if stack})


def _race(evidence: Evidence) -> Cause | None:
    """Between processes, a failure that was only passed on does no more than change their order."""
    were_passed_on = all(map(evidence.handling.is_only_passed_on, evidence.handling.troubles))
    if evidence.run.processes > 1 and evidence.did_each_fault_fail_a_call and were_passed_on:
        return _by_rule(evidence, ignores_faults=True) if evidence.broke_at_a_call else None
    return None


def _by_rule(evidence: Evidence, *, ignores_faults: bool = False) -> Cause:
    run, call = evidence.run, evidence.offending_call
    rule, in_turn = evidence.violation.invariant, evidence.were_runs_in_turn
    is_shared = run.processes > 1 and run.tracer is not None and not in_turn
    stack = evidence.stacks.of(call) if call else ()
    code = from_decision(stack)
    has_faults = run.trigger != "no-faults" and not ignores_faults
    is_race = is_shared and not has_faults
    if is_race and stack and rule == "lock-exclusive":
        # A lock is taken for the whole of a request, so any of its writes shows the same gap.
        title = f"{_who(stack[-1:])} breaks {rule}, between processes"
        return Cause(title, (*run.site.owners, stack[-1].name), stack[-1:], remedies.RACE)
    title = f"{_who(code)} breaks {rule}" if code else f"{rule} is broken"
    if has_faults or evidence.was_interrupted:
        title += f" after {run.trigger if has_faults else 'an interruption'}"
    else:
        title += " with no fault"
    key = (*run.site.owners, run.site.breach, *(frame.name for frame in stack))
    if has_faults or not stack or rule in KERNEL_RULES:
        key += (run.site.fingerprint,)
    remedy = remedies.RACE if is_race else remedies.BY_RULE.get(rule, "")
    if in_turn and not evidence.faults and rule in (*_OF_TOO_MUCH, "no-orphans"):
        title, remedy = f"{title}, in a later run", remedies.SECOND_RUN
    code = code or _last_create(evidence)
    return Cause(title + (", between processes" if is_shared else ""), key, code, remedy)


def _last_create(evidence: Evidence) -> Stack:
    """If too much is billed at an audit, this made what was one too many."""
    if evidence.violation.invariant not in _OF_TOO_MUCH:
        return ()
    effects = (it for it in reversed(evidence.run.history) if it.kind == "effect")
    creates = (it for it in effects if it.data.operation.endswith(".create") and it.data.result)
    return from_decision(next(map(evidence.stacks.of, creates), ()))
