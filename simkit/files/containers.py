"""Opens compressed files, workbooks and Parquet, each by its first bytes and with its library."""

import bz2
import contextlib
import gzip
import io
import lzma
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

_COMPRESSIONS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ZIP = b"PK\x03\x04"
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_DAMAGED = "top level: it is damaged or cut short"
_SHOWN_CHARACTERS = 120
# A spreadsheet program's own limit.
_MAX_SHEET_ROWS = 2**20
_BATCH_ROWS = 1024


@contextlib.contextmanager
def _reading(complaint: str) -> Iterator[None]:
    """These libraries raise errors of any class for a damaged file, and may quote all of it."""
    try:
        yield
    except Exception as error:
        said = str(error.__cause__ or error).partition("\n")[0][:_SHOWN_CHARACTERS]
        cause = "".join(filter(str.isprintable, said)) or type(error).__name__
        raise ValueError(f"{complaint} ({cause})") from None


def unpacked(data: bytes, max_bytes: int) -> bytes:
    """What gzip, bzip2, xz or a zip of one file holds. Other data, a workbook too, is unchanged."""
    for start, opens in _COMPRESSIONS.items():
        if data.startswith(start):
            with _reading(_DAMAGED):
                data = opens(io.BytesIO(data)).read(max_bytes + 1)
            _require_within(len(data), max_bytes)
    if data.startswith(_ZIP):
        data = _unzipped(data, max_bytes)
    if data.startswith(_OLD_WORKBOOK):
        raise ValueError("top level: it is an .xls or encrypted workbook; save it as .xlsx or CSV")
    return data


def _unzipped(data: bytes, max_bytes: int) -> bytes:
    with _reading(_DAMAGED):
        archive = zipfile.ZipFile(io.BytesIO(data))
        files = [f for f in archive.infolist() if not f.is_dir() and "__MACOSX" not in f.filename]
    _require_within(sum(file.file_size for file in files), max_bytes)
    if "[Content_Types].xml" in archive.namelist():
        return data
    if len(files) != 1:
        raise ValueError(f"top level: it is a zip of {len(files)} files, and no .xlsx workbook")
    with _reading(_DAMAGED):
        return archive.read(files[0])


def _require_within(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise ValueError(f"top level: unpacked, it is larger than the limit of {max_bytes:,} bytes")


def is_workbook(data: bytes) -> bool:
    return data.startswith(_ZIP)


def sheets_of(data: bytes, max_cells: int) -> dict[str, list[tuple[Any, ...]]]:
    """The rows of each visible sheet. A formula gives the value that was saved with it."""
    import openpyxl

    sheets: dict[str, list[tuple[Any, ...]]] = {}
    cells = 0
    # It warns of styles and extensions, which have no bearing on values.
    with warnings.catch_warnings(action="ignore"):
        with _reading("top level: the workbook is damaged"):
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        for sheet in (each for each in book.worksheets if each.sheet_state == "visible"):
            sheet.reset_dimensions()  # Some programs state a wrong size.
            rows = sheets[sheet.title] = []
            with _reading(f"sheet {sheet.title[:80]!r}: it cannot be read"):
                for row in sheet.iter_rows(values_only=True):
                    rows.append(row)
                    if (cells := cells + len(row)) > max_cells or len(rows) > _MAX_SHEET_ROWS:
                        raise ValueError(f"over {max_cells:,} cells or {_MAX_SHEET_ROWS:,} rows")
    return sheets


def is_parquet(data: bytes) -> bool:
    return data.startswith(b"PAR1")


def parquet_records(data: bytes, max_cells: int, max_bytes: int) -> Iterator[dict[str, Any]]:
    try:
        from pyarrow import BufferReader, parquet
    except ImportError:
        raise ValueError("top level: Parquet needs pyarrow; run: pip install pyarrow") from None

    with _reading(_DAMAGED):
        file = parquet.ParquetFile(BufferReader(data), page_checksum_verification=True)
        names, batches = file.schema_arrow.names, file.iter_batches(_BATCH_ROWS, use_threads=False)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        stated_bytes = sum(group.total_byte_size for group in groups)
    _require_within(stated_bytes, max_bytes)
    if file.metadata.num_rows * file.metadata.num_columns > max_cells:
        raise ValueError(f"top level: it is over the limit of {max_cells:,} cells")
    read_bytes = 0
    while True:
        with _reading(_DAMAGED):
            if (batch := next(batches, None)) is None:
                return
        columns = []
        for index, name in enumerate(names):
            complaint = f"column {name[:80]!r}: a value cannot be read"
            with _reading(complaint):
                column = batch.column(index).cast(_plain(batch.column(index).type), safe=False)
            # A repeated value is stored once, so the stated size can be far too small.
            _require_within(read_bytes := read_bytes + column.nbytes, max_bytes)
            with _reading(complaint):
                columns.append(_values_of(column))
        yield from (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def _values_of(column: Any) -> list[Any]:
    values: list[Any] = column.to_pylist()
    return [*map(_with_dicts, values)] if "map<" in str(column.type) else values


def _plain(shape: Any) -> Any:
    """Without dictionaries, and in microseconds, since Python's own types hold nothing finer."""
    import pyarrow as arrow

    if arrow.types.is_dictionary(shape):
        return _plain(shape.value_type)
    if getattr(shape, "unit", None) == "ns":
        if arrow.types.is_timestamp(shape):
            return arrow.timestamp("us", shape.tz)
        return arrow.duration("us") if arrow.types.is_duration(shape) else arrow.time64("us")
    if arrow.types.is_struct(shape):
        return arrow.struct([each.with_type(_plain(each.type)) for each in shape])
    if arrow.types.is_map(shape):
        return arrow.map_(shape.key_type, _plain(shape.item_type))
    if arrow.types.is_list(shape) or arrow.types.is_large_list(shape):
        return arrow.large_list(_plain(shape.value_type))
    return shape


def _with_dicts(value: Any) -> Any:
    """Arrow gives a map as a list of pairs."""
    if isinstance(value, list) and not (value and isinstance(value[0], tuple)):
        return [*map(_with_dicts, value)]
    if isinstance(value, list | dict):
        return {str(key): _with_dicts(item) for key, item in dict(value).items()}
    return value
