"""Names a cause by its evidence, so that findings with the same evidence get the same name.

Where the evidence is thin, the name takes in the broken rule and the fingerprint too: it is
better to tell one cause twice than to hide a second behind the first.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from simkit.engine.causes import remedies
from simkit.engine.causes.evidence import Evidence
from simkit.engine.causes.experiments import Study
from simkit.engine.causes.handling import Trouble, is_crash, is_window
from simkit.engine.causes.stacks import CALLS, Frame, Stack, depth_of_decision, operation_of
from simkit.kernel.history import Event, short_hash

# The line that broke one of these is the bug, whatever led there.
_AT_THEIR_OWN_LINE = ("unhandled-exception", "escape", "hang", "crash")
_PARTICULARS = re.compile(r"\([^()]*\)|[\w-]*\d[\w.-]*")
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
    return (
        _needless_call(evidence)
        or _mishandled(evidence, [it for it in evidence.handling.troubles if it.is_caught])
        or _trusted_listing(evidence, study.needs_lag)
        or _by_faults(evidence)
        or _by_rule(evidence)
    )


def _named(evidence: Evidence, event: Event, deed: str, remedy: str = "") -> Cause:
    """Of a call, by the whole of its stack."""
    stack = evidence.stacks.of(event)
    code = stack[depth_of_decision(stack) or 0 :]
    key = (deed, *(frame.name for frame in stack))
    if stack and depth_of_decision(stack) is None:
        key += _by_rule(evidence).key
    return Cause(f"{_who(code)} {deed}", key, code, remedy)


def _who(code: Sequence[Frame]) -> str:
    return f"{code[0].function}()" if code else "the program"


def _error_at_a_line(evidence: Evidence) -> Cause:
    rule, site, error = (
        evidence.violation.invariant,
        evidence.run.site,
        evidence.violation.__cause__,
    )
    deed = f"breaks {rule}" if error is None else f"raises {type(error).__name__}"
    return Cause(f"{site.function.rpartition(':')[2]}() {deed}", (site.breach,))


def _needless_call(evidence: Evidence) -> Cause | None:
    if evidence.violation.harm != "waste" or (call := evidence.offending_call) is None:
        return None
    rule = evidence.violation.invariant
    deed = f"sends {operation_of(call)} for nothing ({rule})"
    return _named(evidence, call, deed, remedies.BY_RULE.get(rule, ""))


def _mishandled(evidence: Evidence, troubles: Sequence[Trouble]) -> Cause | None:
    return _together([_of_trouble(evidence, it) for it in troubles])


def _together(causes: Sequence[Cause]) -> Cause | None:
    """The last gives its name, since it was the last chance to get things right."""
    if not causes:
        return None
    return replace(causes[-1], key=tuple(sorted({repr(it.key) for it in causes})))


def _of_trouble(evidence: Evidence, trouble: Trouble) -> Cause:
    if trouble.is_on_disk:
        return _of_disk_error(evidence, trouble)
    operation, reaction = trouble.operation, trouble.reaction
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
    key = (deed, *(it.name for it in stack[: max(caught, decided) + 1]), f"at {reaction.name}")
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
    if call := next(calls, None):
        frames = evidence.stacks.of(call)
        key += tuple(it.name for it in frames[: (depth_of_decision(frames) or 0) + 1])
        key += (operation_of(call),)
    return Cause(f"{_who(stack)} {deed}", key, stack, remedy)


def _trusted_listing(evidence: Evidence, needs_lag: bool) -> Cause | None:
    reasons = ("fault", "lag") if needs_lag else ("fault",)
    if not (misleading := [it for it in evidence.omissions if it.reason in reasons]):
        return None
    listing = misleading[-1].listing
    deed = f"trusts that {operation_of(listing)} shows everything"
    return _named(evidence, listing, deed, remedies.LISTING)


def _by_faults(evidence: Evidence) -> Cause | None:
    """None unless each fault left evidence of its own."""
    causes: list[Cause] = []
    for fault in evidence.faults:
        troubles = [it for it in evidence.handling.troubles if it.fault is fault]
        if (cause := _mishandled(evidence, troubles) or _of_fault(evidence, fault)) is None:
            return None
        if is_window(fault) and len(troubles) > 1:
            cause = replace(cause, key=(*cause.key, "again and again"))
        causes.append(cause)
    return causes[0] if len(causes) == 1 else _together(causes)


def _of_fault(evidence: Evidence, fault: Event) -> Cause | None:
    kind = fault.data.fault
    if is_crash(kind) and (write := evidence.handling.torn_write(fault)):
        stack = evidence.stacks.of(write)
        deed = "writes a file that a crash can damage"
        key = (deed, *(it.statement.function for it in stack[:1]))
        return Cause(f"{_who(stack)} {deed}", key, stack, remedies.TORN_FILE)
    if kind.needs == "fake" and not kind.has_place:
        # It changes the world, so no one call is to blame. Each kind of harm may be another bug.
        key = (kind.value, _PARTICULARS.sub("", fault.text), evidence.violation.harm)
        remedy = remedies.BY_FAULT.get(kind, "")
        return Cause(f"the program mishandles {kind}", (*key, *_programs(evidence)), (), remedy)
    return None


def _programs(evidence: Evidence) -> list[str]:
    """The functions in which the calls began, since one check can cover several programs."""
    stacks = (evidence.stacks.of(it) for it in evidence.run.history if it.kind == "send")
    return sorted({stack[-1].statement.function for stack in stacks if stack})


def _by_rule(evidence: Evidence) -> Cause:
    run, call = evidence.run, evidence.offending_call
    rule, is_shared = evidence.violation.invariant, run.processes > 1 and run.tracer is not None
    stack = evidence.stacks.of(call) if call else ()
    code = stack[depth_of_decision(stack) or 0 :]
    title = f"{_who(code)} breaks {rule}"
    title += " with no fault" if run.trigger == "no-faults" else f" after {run.trigger}"
    key = (run.site.fingerprint, str(is_shared), *(it.name for it in code[:1]))
    is_race = is_shared and not evidence.faults
    remedy = remedies.RACE if is_race else remedies.BY_RULE.get(rule, "")
    return Cause(title + (", between processes" if is_shared else ""), key, code, remedy)
