"""The cells of a trace that will be read: its columns by role, and the rows that rules drop."""

import itertools
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from simkit.core.submitter.keys import folded
from simkit.whatif.workloads import formats, headings
from simkit.whatif.workloads.filters import Rule, filter_rules, idle_filters
from simkit.whatif.workloads.jobs import within_limit
from simkit.whatif.workloads.notation import Ambiguous, is_missing
from simkit.whatif.workloads.packed import Packed
from simkit.whatif.workloads.spec import Workload
from simkit.whatif.workloads.tables import TraceTable

# In lower case, the shorter words could be a job's name.
_SUMMARY = re.compile(r"(?:(?i:(?:grand |sub-?)?totals?)|Sum|Summe|Gesamt|Average|Mean):?")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_SAMPLED_ROWS = 100
# What some cell must have, or the column only shares the role's name: a flag, or a list of hosts.
_SIGNS = {
    **dict.fromkeys(("start", "end", "wait"), re.compile(r"\d")),
    "gpus": re.compile(r"\d|gpu", re.I),
    "gpu_type": re.compile(r"^(?!(?:true|false|yes|no)$).*[a-z]", re.I),
    "nodes": re.compile(r"^\d"),
}


class Cells:
    def __init__(self, table: TraceTable, workload: Workload, named: Mapping[str, str]) -> None:
        self._table, self._workload = table, workload
        self.format = formats.format_of(table.header)
        self.warnings = [self.format.caveat] if self.format.caveat else []
        self.not_jobs: Counter[str] = Counter()  # Rows with no work of their own, by reason.
        self.numbers = array("q")  # Of the other rows.
        self.left_out: dict[int, str] = {}  # Those that a filter drops, and its reason.
        dates = headings.date_columns(table.header, named)
        sample = list(itertools.islice(table.rows, _SAMPLED_ROWS if dates else 0))
        self._dates = {
            time: date
            for time, date in dates.items()
            if any(_TIME_OF_DAY.match(row[time]) for _, row in sample)
        }
        self._columns = formats.columns_of(table.header, self.format, named, self._dates.values())
        # Beside a count for each node, the other count is the total.
        if self._columns.keys() >= {"gpus", "gpus_per_node"}:
            del self._columns["gpus_per_node"]
            self._columns.pop("nodes", None)
        self._require_columns()
        self.by_role: dict[str, Packed[str]] = {role: Packed() for role in self._columns}
        self._collect(itertools.chain(sample, table.rows))
        self._drop_misnamed_columns(named)

    def heading(self, role: str) -> str:
        header, index = self._table.header, self._columns[role][0]
        if index in self._dates:
            return f"{header[self._dates[index]]} and {header[index]}"
        return header[index]

    def line(self, row: int) -> str:
        return f"{self._table.row_word} {self.numbers[row]}"

    def place(self, role: str, row: int) -> str:
        return f"{self.line(row)}: {self.heading(role)} {self.by_role[role][row][:60]!r}"

    def unused_headings(self) -> list[str]:
        used = {index for indexes in self._columns.values() for index in indexes}
        return [heading for index, heading in enumerate(self._table.header) if index not in used]

    def _require_columns(self) -> None:
        has = self._columns.keys()
        needs_arrival = self._workload.trace is not None or "duration" not in has
        if needs_arrival and not has & {"arrival", "start"}:
            missing = "arrival"
        elif not has & {"duration", "end", "output_tokens"}:
            missing = "duration"
        else:
            return
        listed = ", ".join(repr(heading[:40]) for heading in self._table.header[:30])
        advice = f"Name it with workload.{missing}"
        if self.format.name.startswith("Slurm"):
            advice = "Run sacct with -o JobID,Submit,Eligible,Start,End,ElapsedRaw,State,AllocTRES"
        raise ValueError(f"header: no column gives the {missing}, among {listed}. {advice}")

    def _collect(self, rows: Iterable[tuple[int, Sequence[str]]]) -> None:
        header = self._table.header
        indexes = {folded(heading): index for index, heading in enumerate(header)}
        drops = [
            (indexes[drop.column], drop, [indexes[name] for name in drop.unless if name in indexes])
            for drop in self.format.drops
            if drop.column in indexes
        ]
        filters = filter_rules(self._workload, header)
        seen: dict[int, set[str]] = {index: set() for index, _, _ in filters}
        wanted = [
            (self.by_role[role], first, others, self._dates.get(first))
            for role, (first, *others) in self._columns.items()
        ]
        for number, row in rows:
            for index, distinct in seen.items():
                distinct.add(row[index])
            if (reason := _why_no_job(row, drops)) is not None:
                self.not_jobs[reason] += 1
                continue
            try:
                if row[0][:1] == "#" and self._table.is_commented_out(number):
                    self.left_out[len(self.numbers)] = "is commented out with #"
                elif (reason := _why(row, filters)) is not None:
                    self.left_out[len(self.numbers)] = reason
            except Ambiguous as error:
                raise ValueError(f"{self._table.row_word} {number}: a cell {error}") from None
            self.numbers.append(number)
            for cells, index, others, date in wanted:
                cell = row[index]
                if others and is_missing(cell):
                    cell = next((row[at] for at in others if not is_missing(row[at])), cell)
                if date is not None and _TIME_OF_DAY.match(cell):
                    cell = f"{row[date]} {cell}".strip()
                cells.append(cell)
        within_limit(len(self.numbers))
        self.warnings += idle_filters(self._workload, header, seen)

    def _drop_misnamed_columns(self, named: Mapping[str, str]) -> None:
        for role, sign in _SIGNS.items():
            cells = self.by_role.get(role, ())
            if role in named or role in self.format.roles:
                continue
            if any(map(sign.search, cells)) or all(map(is_missing, cells)):
                continue
            if role not in ("nodes", "gpu_type"):
                heading = self.heading(role)
                self.warnings.append(f"The column {heading!r} holds words, and is not used.")
            del self.by_role[role], self._columns[role]
        self._require_columns()


def _why_no_job(
    row: Sequence[str], drops: Sequence[tuple[int, formats.Drop, Sequence[int]]]
) -> str | None:
    if _SUMMARY.fullmatch(row[0]):
        return "sums up other rows"
    for index, drop, unless in drops:
        if drop.applies(row[index].lower()) and not any(row[at].strip("0:.-") for at in unless):
            return drop.reason
    return None


def _why(row: Sequence[str], rules: Sequence[Rule]) -> str | None:
    for index, drops, reason in rules:
        if drops(row[index].lower()):
            return reason
    return None
