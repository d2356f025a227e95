"""Turns a failing run into a finding: its story, its cause, its harm and its token."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

from simkit.engine import plain, story, timeline, token
from simkit.engine.causes.evidence import Evidence
from simkit.engine.causes.experiments import Study
from simkit.engine.causes.leftovers import Leftovers, leftovers
from simkit.engine.causes.listings import Omission
from simkit.engine.causes.naming import cause_of
from simkit.engine.executor import RunResult
from simkit.engine.job import Job
from simkit.engine.outcome import Finding, Outcome
from simkit.files.text import encodable
from simkit.kernel.history import Event, Harm
from simkit.redaction import redact

_MAX_SWALLOWED = 8
_MAX_CALLERS = 4
_MAX_OMISSIONS = 2


def _brief(value: Any) -> str:
    """Like repr, without the fields of a dataclass that are at their defaults."""
    if type(value) in (list, tuple):
        return f"[{', '.join(map(_brief, value))}]"
    if not dataclasses.is_dataclass(value):
        return repr(value)
    fields = [(field, getattr(value, field.name)) for field in dataclasses.fields(value)]
    shown = [f"{f.name}={_brief(v)}" for f, v in fields if f.repr and v != f.default]
    return f"{type(value).__name__}({', '.join(shown)})"


def _needs(run: RunResult) -> str:
    count = len(run.fired_faults)
    faults = "no faults" if not count else "1 fault" if count == 1 else f"{count} faults"
    unusual = sum(map(bool, (choice for step in run.case.choices for choice in step)))
    unusual += len(run.case.switches)
    if not unusual:
        return f"{faults}, default schedule"
    return f"{faults}, {unusual} non-default scheduling decision{'s' if unusual > 1 else ''}"


def finding(job: Job, run: RunResult, study: Study | None = None) -> Finding:
    """Of a simulated run, with the token that replays it."""
    case = run.case
    replay_token = token.Token(
        encodable(job.name),
        encodable(job.subject_name),
        job.model.source,
        token.hash_seed(),
        case.inputs,
        case.faults,
        case.choices,
        case.entropy,
        run.digest,
        case.switches,
    )
    study = study or Study.of(Evidence(run, job))
    return describe(run, token=token.encode(replay_token), needs=_needs(run), study=study)


def describe(
    run: RunResult, *, token: str = "", needs: str = "", study: Study | None = None
) -> Finding:
    """The finding in a failed run of any executor."""
    study = study or Study.of(Evidence(run))
    evidence, repair, tracer, site = study.evidence, study.repair, run.tracer, run.site
    violation, cause = evidence.violation, cause_of(study)
    left = Leftovers(violation.message) if repair else leftovers(evidence)

    def place_of(event: Event) -> str:
        frame = evidence.stacks.deciding(event) if event.kind != "log" else None
        return tracer.place(frame.filename, frame.line) if frame and tracer else str(event.where)

    remarks = dict.fromkeys(left.events, "")
    remarks |= {it: f"sent at {sent_s:.3f} s" for it, sent_s in evidence.late_effects()}
    remarks |= {it.listing: str(it) for it in _worth_telling(study)}
    events, omitted = story.tell(run.history, left.message, remarks, place_of)
    inputs = run.case.inputs.items()
    found = Finding(
        run.id,
        violation.invariant,
        left.message,
        token,
        violation.meaning,
        violation.usd_per_hour and round(violation.usd_per_hour, 4),
        tuple(f"{name} = {_brief(plain.decode(value))}" for name, value in inputs),
        events,
        omitted,
        tuple(evidence.swallowed()[-_MAX_SWALLOWED:]),
        needs,
        cause=str(cause),
        code=tuple(dict.fromkeys(frame.place for frame in cause.code))[:_MAX_CALLERS],
        remedy=cause.remedy,
        harm=_harm(study),
        left_behind=left.lines,
        repaired_after_s=repair.after_s if repair else None,
        usd_until_repaired=repair.usd if repair else None,
        fingerprint=site.fingerprint,
        site=site.function,
        skips_checks=site.skips_checks,
        history=timeline.whole(run.history, tracer.logs if tracer else (), place_of),
        sources=tracer.source_lines() if tracer else {},
    )
    # Here, since only the process that made the run knows which .env files that opened.
    return redact(found)


def _worth_telling(study: Study) -> list[Omission]:
    """Any listing may lag, so that is told only where the failure rests on it."""
    told = [it for it in study.evidence.omissions if it.reason != "lag" or study.needs_lag]
    return told if len(told) <= _MAX_OMISSIONS else [told[0], told[-1]]


def _harm(study: Study) -> Harm:
    violation = study.evidence.violation
    if violation.usd_per_hour and violation.harm != "damage":
        return "overshoot" if study.repair else "leak"
    return violation.harm


def outcome_of(run: RunResult, found: Finding | None, runs: int, notes: Sequence[str]) -> Outcome:
    """Of one case, as in a replay or an attempt of a probe."""
    return Outcome(
        "fail" if found else "inconclusive" if run.inconclusive else "pass",
        runs,
        run.digest,
        (found,) if found else (),
        (run.inconclusive, *notes) if run.inconclusive else tuple(notes),
        dict(Counter(str(fired.fault) for fired in run.fired_faults)),
    )
