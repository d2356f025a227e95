"""A trace as a header and rows of text, whichever kind of file holds it."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simkit.errors import suggestion
from simkit.files import containers
from simkit.files.json_values import is_json, json_values
from simkit.files.tables import (
    COMMENT,
    SEPARATORS,
    Rows,
    TableHeader,
    find_header,
    named_width,
    read_rows,
)
from simkit.files.text import decoded, read_bytes, strip_paste_artifacts
from simkit.whatif.workloads import swf
from simkit.whatif.workloads.headings import Known
from simkit.whatif.workloads.packed import Packed, lines_of
from simkit.whatif.workloads.records import as_cell, flattened, records_in

MAX_BYTES = 256 * 2**20
_MAX_CELLS = 50_000_000
_MAX_COLUMNS = 2_000
_MAX_TITLE_LINES = 200


@dataclass(frozen=True)
class TraceTable:
    header: Sequence[str]
    rows: Rows
    separator: str | None = None
    row_word: str = "line"
    is_commented_out: Callable[[int], object] = lambda number: False


def read_table(path: Path, known: Known, sheet: str | None = None) -> TraceTable:
    """The content decides the format. A ValueError, now or from a row, names the place."""
    data = containers.unpacked(read_bytes(path, MAX_BYTES), MAX_BYTES)
    if containers.is_workbook(data):
        return _from_workbook(data, known, sheet)
    if containers.is_parquet(data):
        return _from_records(containers.parquet_records(data, _MAX_CELLS, MAX_BYTES), known)
    text = strip_paste_artifacts(decoded(data, path))
    del data
    if is_json(text):
        return _from_records(records_in(json_values(text), known), known)
    lines = Packed(lines_of(text))
    if swf.is_swf(lines):
        return TraceTable(swf.HEADER, swf.rows_of(lines))
    if (table := _from_lines(lines, known, f"{SEPARATORS} ")) is None:
        raise ValueError(f"line 1: it is {'too long for a header' if text.strip() else 'empty'}")
    return table


def _from_lines(
    lines: Sequence[str], known: Known, separators: str, row_word: str = "line"
) -> TraceTable | None:
    top = range(min(len(lines), _MAX_TITLE_LINES))
    if (header := find_header(lines, top, known.count, separators)) is None:
        return None
    rows = _full_rows(lines, header, row_word)
    return TraceTable(
        header.cells,
        rows,
        header.separator,
        row_word,
        lambda number: COMMENT.match(lines[number - 1]),
    )


def _from_workbook(data: bytes, known: Known, wanted: str | None) -> TraceTable:
    tables = {
        name: table
        for name, rows in containers.sheets_of(data, _MAX_CELLS).items()
        if (table := _from_lines([*map(_as_line, rows)], known, "\t", f"sheet {name!r}, row"))
    }
    if not tables:
        raise ValueError("top level: it is empty")
    if wanted is not None:
        if not (named := [t for name, t in tables.items() if name.lower() == wanted.lower()]):
            raise ValueError(f"top level: no sheet is {wanted!r}. {suggestion(wanted, tables)}")
        return named[0]
    of_jobs = [name for name, table in tables.items() if known.has_times(table.header)]
    if len(of_jobs) > 1:
        raise ValueError(
            f"top level: the sheets {of_jobs[0]!r} and {of_jobs[1]!r} both hold jobs; "
            "name one with workload.sheet"
        )
    return tables[max(of_jobs or tables, key=lambda name: known.count(tables[name].header))]


def _as_line(row: Iterable[Any]) -> str:
    line = io.StringIO()
    cells = (re.sub(r"[\r\n]+", " ", as_cell(value)) for value in row)
    # In quotes, a first cell that starts with # is no comment.
    csv.writer(line, delimiter="\t", lineterminator="", quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue()


def _full_rows(lines: Sequence[str], header: TableHeader, row_word: str) -> Rows:
    """Each is as wide as the header."""
    separator, width, headings = header.separator, named_width(header.cells), set(header.cells)

    def is_row(line: str) -> bool:
        return line.count(separator) >= max(1, width - 1)

    # sacct quotes nothing, so a job's name may hold a lone quotation mark.
    quoted = separator != "|" or '"' in lines[header.index]
    for number, cells in read_rows(lines, header, is_row, quoted=quoted, keeps_marked=True):
        if cells[:width] == header.cells[:width]:
            continue
        if headings.issuperset(cells):
            raise ValueError(f"{row_word} {number}: this header has other columns than the first")
        if any(cells[width:]) or (separator == " " and sum(map(bool, cells)) < width):
            raise ValueError(f"{row_word} {number}: {_misfit(separator, width, row_word)}")
        if not quoted and 1 < len(cells) < width - 1:
            raise ValueError(
                f"{row_word} {number}: it has {len(cells)} of the header's {width} cells; "
                "is the file cut short, or is there a line break in a name?"
            )
        yield number, cells + [""] * (len(header.cells) - len(cells))


def _misfit(separator: str, width: int, row_word: str) -> str:
    if row_word != "line":
        return "it has a cell in a column with no heading"
    if separator == " ":
        return "spaces cannot separate cells that are empty or hold one; use commas or tabs"
    advice = "quote any that holds the separator, such as a number with a comma"
    return f"it has more cells than the header's {width}; {advice}"


def _from_records(nested: Iterable[dict[str, Any]], known: Known) -> TraceTable:
    records: Packed[dict[str, str]] = Packed()
    # Past the first record, a nested key that has no use would only widen every row.
    is_used: dict[str, bool] = {}
    try:
        for record in nested:
            cells = flattened(record, known)
            for key in cells:
                if key not in is_used:
                    is_used[key] = key in record or not records or bool(known.count([key]))
            records.append({key: cell for key, cell in cells.items() if is_used[key]})
    except RecursionError:
        raise ValueError("top level: it is nested too deeply") from None
    if not records:
        raise ValueError("top level: it holds no jobs")
    header = [key for key, used in is_used.items() if used]
    if len(header) > _MAX_COLUMNS:
        raise ValueError(f"top level: it has more than {_MAX_COLUMNS:,} different keys")
    rows = ([record.get(key, "") for key in header] for record in records)
    return TraceTable(header, enumerate(rows, 1), row_word="record")
