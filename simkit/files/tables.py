"""Finds the header of a delimited table, and reads its rows with `csv`."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

SEPARATORS = ",;\t|"
# What people and their tools put in a cell that has no value, in lower case.
EMPTY_CELLS = frozenset(
    ("", "-", "--", "\u2013", "\u2014", "n/a", "#n/a", "na", "none", "null", "nan", "\\n")
)
# An empty row, or a line drawn under a header.
_NO_CONTENT = re.compile(r"[\s|:+=-]*")
# "#12" is an id, and "#N/A" a spreadsheet's error in a row that is otherwise whole.
COMMENT = re.compile(r"#(?!\d|N/A|NAME\?|[A-Z]+(?:/0)?!)")
Rows = Iterator[tuple[int, list[str]]]  # Each with its line number.


@dataclass(frozen=True)
class TableHeader:
    index: int  # Of its line.
    separator: str
    cells: list[str]


def find_header(
    lines: Sequence[str],
    indexes: Iterable[int],
    count_known: Callable[[Sequence[str]], int],
    separators: str = SEPARATORS,
) -> TableHeader | None:
    """The line and separator that give the most known headings. Of equals, the first tried.

    `csv.Sniffer` is no use here: a title above the header misleads it.
    """

    def rank(header: TableHeader) -> tuple[int, bool, bool]:
        is_delimited = header.separator != " " and len(header.cells) > 1
        return count_known(header.cells), is_delimited, not lines[header.index].startswith("#")

    headers = (
        TableHeader(index, separator, [cell.strip() for cell in next(_reader([line], separator))])
        for index in indexes
        if (line := lines[index].lstrip("#")).strip() and len(line) < csv.field_size_limit()
        for separator in separators
        if separator != " " or _heads_words(line, lines[index + 1 : index + 4])
    )
    return max(headers, key=rank, default=None)


def read_rows(
    lines: Sequence[str],
    header: TableHeader,
    is_row: Callable[[str], bool],
    *,
    quoted: bool = True,
    keeps_marked: bool = False,
) -> Rows:
    """The rows below the header, without comments and empty rows.

    A quoted cell may span lines, but a ValueError is raised if `is_row` holds for one of them.
    `keeps_marked` keeps a whole row that starts like "#name", for the caller to account for.
    """

    def is_comment(line: str) -> bool:
        if not COMMENT.match(line):
            return False
        is_whole = line.count(header.separator) == len(header.cells) - 1
        return not (keeps_marked and is_whole and line[1:2].isalpha())

    number = first = header.index + 2
    below = itertools.islice(lines, first - 1, None)
    body = ("" if is_comment(line) else f"{line.rstrip(' ')}\n" for line in below)
    reader = _reader(body, header.separator, quoted=quoted)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            spans_lines = first + reader.line_num > number + 1
            if spans_lines and any(is_row(line) for c in cells for line in c.split("\n")[1:]):
                raise ValueError(f"line {number}: a quotation mark is opened and not closed")
            if not _NO_CONTENT.fullmatch("".join(cells)):
                yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {number}: {error}; is a quotation mark left open?") from None


def named_width(headings: Sequence[str]) -> int:
    """The number of columns, without the unnamed ones that a spreadsheet adds at the end."""
    return max((index for index, heading in enumerate(headings) if heading), default=0) + 1


def _reader(lines: Iterable[str], separator: str, *, quoted: bool = True) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting)


def _heads_words(line: str, below: Sequence[str]) -> bool:
    """The words of a title may be known headings, but then the next row has another number."""
    row = next((each for each in below if not _NO_CONTENT.fullmatch(each)), "")
    return len(row.split()) == len(next(_reader([line.strip()], " "))) > 1
