"""The Standard Workload Format of the Parallel Workloads Archive, version 2."""

import re
from collections.abc import Sequence

from simkit.files.tables import Rows

HEADER = (
    *("job number", "submit time", "wait time", "run time", "allocated processors"),
    *("average CPU time", "used memory", "requested processors", "requested time"),
    *("requested memory", "status", "user", "group", "executable", "queue", "partition"),
    *("preceding job", "think time"),
)
_ROW = re.compile(rf"\s*(?:-?[\d.]+\s+){{{len(HEADER) - 1}}}-?[\d.]+\s*")
_BEGAN = re.compile(r"\s*;\s*UnixStartTime:\s*(\d{1,10})\s*", re.I)


def _is_job(line: str) -> bool:
    return line.lstrip()[:1] not in ("", ";", "#")


def is_swf(lines: Sequence[str]) -> bool:
    return _ROW.fullmatch(next(filter(_is_job, lines), "")[:1000]) is not None


def rows_of(lines: Sequence[str]) -> Rows:
    """A field of -1 is unknown. Where the log says when it began, its times become Unix times."""
    began_s = 0
    for number, line in enumerate(lines, 1):
        if found := _BEGAN.fullmatch(line):
            began_s = int(found[1])
        if not _is_job(line):
            continue
        cells = ["" if re.fullmatch(r"-1(\.0*)?", cell) else cell for cell in line.split()]
        if len(cells) != len(HEADER):
            raise ValueError(f"line {number}: it has {len(cells)} fields, and SWF has 18")
        if began_s and re.fullmatch(r"\d{1,12}(\.\d+)?", cells[1]):
            cells[1] = repr(began_s + float(cells[1]))
        yield number, cells
