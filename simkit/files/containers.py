"""Opens compressed files, workbooks and Parquet, each by its first bytes and with its library."""

import bz2
import gzip
import io
import lzma
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

_COMPRESSIONS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGED = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)
_ZIP = b"PK\x03\x04"
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
# A spreadsheet program's own limit.
_MAX_SHEET_ROWS = 2**20


def unpacked(data: bytes, max_bytes: int) -> bytes:
    """What gzip, bzip2, xz or a zip of one file holds. Other data, a workbook too, is unchanged."""
    try:
        if data.startswith(_ZIP):
            data = _unzipped(data, max_bytes)
        elif opens := next((f for start, f in _COMPRESSIONS.items() if data.startswith(start)), 0):
            data = opens(io.BytesIO(data)).read(max_bytes + 1)  # type: ignore[operator]
    except _DAMAGED as error:
        raise ValueError(f"top level: it is damaged or cut short ({error})") from None
    _require_within(len(data), max_bytes)
    if data.startswith(_OLD_WORKBOOK):
        raise ValueError("top level: it is an .xls or encrypted workbook; save it as .xlsx or CSV")
    return data


def _unzipped(data: bytes, max_bytes: int) -> bytes:
    archive = zipfile.ZipFile(io.BytesIO(data))
    files = [f for f in archive.infolist() if not f.is_dir() and "__MACOSX" not in f.filename]
    _require_within(sum(file.file_size for file in files), max_bytes)
    if "[Content_Types].xml" in archive.namelist():
        return data
    if len(files) != 1:
        raise ValueError(f"top level: it is a zip of {len(files)} files, and no .xlsx workbook")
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
    try:
        # It warns of styles and extensions, which have no bearing on values.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in (each for each in book.worksheets if each.sheet_state == "visible"):
                sheet.reset_dimensions()  # Some programs state a wrong size.
                rows = sheets[sheet.title] = []
                for row in sheet.iter_rows(values_only=True):
                    rows.append(row)
                    cells += len(row)
                    if cells > max_cells or len(rows) > _MAX_SHEET_ROWS:
                        raise ValueError(f"it is over the limit of {max_cells:,} cells")
    except Exception as error:  # openpyxl has no class of its own for a damaged file.
        raise ValueError(f"top level: the workbook cannot be read: {error}") from None
    return sheets


def is_parquet(data: bytes) -> bool:
    return data.startswith(b"PAR1")


def parquet_records(data: bytes, max_cells: int) -> Iterator[dict[str, Any]]:
    try:
        import pyarrow as arrow
        from pyarrow import parquet
    except ImportError:
        raise ValueError("top level: Parquet needs pyarrow; run: pip install pyarrow") from None

    def in_microseconds(shape: Any) -> Any:
        """Python's own types hold nothing finer."""
        if arrow.types.is_timestamp(shape):
            return arrow.timestamp("us", shape.tz)
        if arrow.types.is_struct(shape):
            return arrow.struct([each.with_type(in_microseconds(each.type)) for each in shape])
        return arrow.duration("us") if arrow.types.is_duration(shape) else shape

    try:
        file = parquet.ParquetFile(arrow.BufferReader(data))
        if file.metadata.num_rows * file.metadata.num_columns > max_cells:
            raise OverflowError(f"it is over the limit of {max_cells:,} cells")
        fields = [each.with_type(in_microseconds(each.type)) for each in file.schema_arrow]
        for batch in file.iter_batches(use_threads=False):
            table = arrow.Table.from_batches([batch]).cast(arrow.schema(fields), safe=False)
            yield from table.to_pylist()
    except (arrow.ArrowException, OSError, OverflowError, ValueError) as error:
        raise ValueError(f"top level: the Parquet file cannot be read: {error}") from None
