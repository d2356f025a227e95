"""A certificate: facts about an adapter and its target, and a scenario result for each clause."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from simkit.engine.outcome import Finding, Outcome, Verdict
from simkit.errors import InputError
from simkit.files.text import UnreadableText, encodable, read_text
from simkit.report.results import FORMAT, ScenarioResult, verdict

MAX_BYTES = 16 * 2**20
Status = Literal["passed", "failed", "inconclusive", "skipped", "not-applicable"]
_VERDICTS: dict[Status, Verdict] = {"passed": "pass", "not-applicable": "pass", "failed": "fail"}
_SIMULATED = "This says nothing of the vendor's own service."


@dataclass(frozen=True, kw_only=True)
class ClauseResult(ScenarioResult):
    status: Status  # A baseline changes the verdict, and never this.
    kind: Literal["contract", "scenario"] = "contract"
    feature: str | None = None
    in_baseline: bool = False

    @classmethod
    def of(cls, name: str, status: Status, why: str | Finding, **more: Any) -> ClauseResult:
        """`why` is a failure's finding, and otherwise a note."""
        outcome = Outcome(
            _VERDICTS.get(status, "inconclusive"),
            runs=0 if status in ("skipped", "not-applicable") else 1,
            digest="",
            failures=(why,) if isinstance(why, Finding) else (),
            notes=(why,) if why and isinstance(why, str) else (),
        )
        return cls(name, outcome, status=status, **more)

    @property
    def label(self) -> str:
        return self.status

    @property
    def finding(self) -> Finding | None:
        return next(iter(self.outcome.failures + self.accepted), None)

    @property
    def note(self) -> str:
        if (found := self.finding) is None:
            return "\n".join(self.outcome.notes)
        if self.kind == "contract" or found.invariant == self.name:
            return found.message
        story = (f"{line.time_s:9.2f} s  {line.actor} {line.text}" for line in found.events)
        return "\n".join([f"{found.invariant}: {found.message}", *story])

    def as_clause_json(self) -> dict[str, Any]:
        return {
            "id": self.name,
            "text": self.about,
            "kind": self.kind,
            "level": "core" if self.feature is None else "extended",
            "feature": self.feature,
            "status": self.status,
            "note": self.note,
            "exchange": self.finding.exchange if self.finding else (),
            "accepted": self.in_baseline or bool(self.accepted),
            "command": self.finding.command if self.finding else "",
            "seconds": self.seconds,
        }


class AdapterFacts(msgspec.Struct, frozen=True):
    name: str
    version: str
    features: tuple[str, ...]
    ownership: str | None
    max_name_length: int
    visibility_delay_s: float


class Certificate(msgspec.Struct, frozen=True):
    port: str
    mode: Literal["live", "simulated"]
    target: str
    adapter: AdapterFacts
    kit_version: str
    contract_version: int
    date: str
    command: str
    clauses: tuple[ClauseResult, ...]
    left: tuple[str, ...] = ()  # What cleanup could not remove.
    permanent: tuple[str, ...] = ()  # What was made on the understanding that it cannot be.
    # For each of the port's states, errors and fields, the passed clauses that met it.
    met: dict[str, dict[str, list[str]]] = {}

    @property
    def results(self) -> list[ScenarioResult]:
        """The clauses, and then the cleanup, whose failure no baseline accepts."""
        name, rule = f"{self.port}.cleanup", "Nothing that the run made is left."
        if not self.left:
            return [*self.clauses, ClauseResult.of(name, "passed", "", about=rule)]
        message = "\n".join(["Left behind, and perhaps still billed:", *self.left])
        finding = Finding(name, name, message, "", rule)
        return [*self.clauses, ClauseResult.of(name, "failed", finding, about=rule)]

    @property
    def counts(self) -> dict[Status, int]:
        counted = Counter(clause.status for clause in self.clauses)
        return {status: counted[status] for status in get_args(Status) if counted[status]}

    @property
    def standing(self) -> Literal["full", "partial", "failed"]:
        if self.left or "failed" in self.counts:
            return "failed"
        return "full" if set(self.counts) - {"not-applicable"} == {"passed"} else "partial"

    @property
    def level(self) -> str:
        """The standing is of the clauses alone. What they never met is not passed."""
        return "limited" if self.standing == "full" and self._names(False) else self.standing

    @property
    def verdict(self) -> Verdict:
        return verdict(self.results)

    @property
    def summary(self) -> list[str]:
        """The lines that every form of the report has about it."""
        totals = ", ".join(f"{n} {status.replace('-', ' ')}" for status, n in self.counts.items())
        subject = f"{self.adapter.name}, {self.port} port"
        lines = [f"{self.level.upper()} ({self.mode}): {subject}: {totals}"]
        lines.append(f"Against {self.target}")
        for heading, was_met in (("Met", True), ("Never met, and so not passed", False)):
            if names := self._names(was_met):
                lines.append(f"{heading}: {names}")
        if self.mode == "simulated":
            lines.append(_SIMULATED)
        if self.permanent:
            lines.append(f"Made, and not removable: {', '.join(self.permanent)}")
        return lines

    @property
    def facts(self) -> dict[str, str]:
        """For the page, and as JUnit's properties."""
        names: tuple[str, ...] = ("level", "standing", "mode", "target", "date")
        names += ("kit_version", "contract_version", "command")
        facts = {name: str(getattr(self, name)) for name in names}
        for name, value in msgspec.structs.asdict(self.adapter).items():
            text = ", ".join(value) if isinstance(value, tuple) else value
            facts[f"adapter_{name}"] = "none" if text in ("", None) else str(text)
        return facts | ({"never_met": self._names(False) or "none"} if self.met else {})

    def _names(self, was_met: bool) -> str:
        kinds = {
            kind: [name for name, clauses in names.items() if bool(clauses) == was_met]
            for kind, names in self.met.items()
        }
        return "; ".join(f"{kind} {', '.join(names)}" for kind, names in kinds.items() if names)

    def as_json(self) -> dict[str, Any]:
        grades = {"verdict": self.verdict, "standing": self.standing, "level": self.level}
        head: dict[str, Any] = {"format": FORMAT, **grades}
        clauses = [clause.as_clause_json() for clause in self.clauses]
        data: dict[str, Any] = encodable(head | msgspec.structs.asdict(self) | {"clauses": clauses})
        return data


class _StoredClause(msgspec.Struct):
    id: str
    status: str


class _StoredFormat(msgspec.Struct):
    format: int = FORMAT


class _StoredReport(_StoredFormat):
    """A certificate, or a report with several."""

    clauses: list[_StoredClause] | None = None
    certificates: list[_StoredReport] | None = None


def failed_ids(path: Path) -> list[str]:
    """The clauses that failed in a stored certificate or report."""
    try:
        text = read_text(path, MAX_BYTES)
        if (version := msgspec.json.decode(text, type=_StoredFormat).format) != FORMAT:
            raise InputError(f"{path} has format {version}; this simkit reads {FORMAT}")
        stored = msgspec.json.decode(text, type=_StoredReport)
    except UnreadableText as error:
        raise InputError(str(error)) from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a certificate or a report of one: {error}") from None
    if stored.clauses is None and stored.certificates is None:
        raise InputError(f"{path} was not written by `simkit certify`")
    parts = [stored, *(stored.certificates or ())]
    return [c.id for part in parts for c in part.clauses or () if c.status == "failed"]
