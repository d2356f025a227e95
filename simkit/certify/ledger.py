"""The record of what a run asks for, on disk before it asks. Lines are only ever added."""

from __future__ import annotations

import fcntl
import os
import secrets
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Literal, Self

import msgspec

from simkit.certify.json_lines import Versioned, header_in, records_in
from simkit.certify.tracker import PREFIX, TrackedResource
from simkit.errors import InputError
from simkit.files.folders import sync_folder

FORMAT = 1
MAX_BYTES = 64 * 2**20
# "asked": no answer, so it may exist, now or later. "removed": the service accepted its removal.
# "misnamed": its id is that of something without the prefix, which is never touched.
State = Literal["asked", "made", "misnamed", "refused", "removed"]


def new_prefix() -> str:
    return f"sk-{secrets.token_hex(4)}-"


class Header(Versioned, frozen=True):
    """No token and no options: `simkit cleanup` reads those where the run did."""

    prefix: str
    adapter: str
    url: str | None = None
    config: str | None = None


class _LedgerLine(msgspec.Struct, frozen=True):
    number: int
    port: str
    state: State
    resource: TrackedResource


@dataclass(eq=False)
class Entry:
    """One create. A name that is asked for twice has two entries."""

    number: int
    port: str
    resource: TrackedResource
    state: State = "asked"
    # On the real monotonic clock. For an entry read from a file, the moment of reading.
    asked_s: float = 0.0
    removed_s: float | None = None
    answered_s: float | None = None  # Likewise, but on the service's clock.
    seen_gone: bool = False

    @property
    def may_exist(self) -> bool:
        return self.state in ("asked", "made", "misnamed")


class RunLedger:
    """Whoever has it open holds its lock, so a cleanup cannot start beside the run."""

    def __init__(self, path: Path, file: BinaryIO, header: Header) -> None:
        self.path = path
        self.header = header
        self.entries: list[Entry] = []
        self._file = file

    @classmethod
    def begin(cls, path: Path, header: Header) -> Self:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # It gets its name only when whole, so that a kill cannot leave one with no header.
            draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
            ledger = cls(path, _locked(draft.open("xb", buffering=0), path), header)
            try:
                ledger._append(header)
                os.link(draft, path)
            except OSError:
                ledger.close()
                raise
            finally:
                draft.unlink()
            sync_folder(path.parent)
        except OSError as error:
            if os.path.lexists(path):
                raise InputError(f"{path} exists, and a ledger is never overwritten") from None
            raise InputError(f"cannot write the ledger {path}: {error.strerror}") from None
        return ledger

    @classmethod
    def read(cls, path: Path, now_s: float) -> Self:
        try:
            file = _locked(path.open("rb"), path)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        try:
            header, lines = _parse(file.read(MAX_BYTES + 1), path)
        except BaseException:
            file.close()
            raise
        ledger = cls(path, file, header)
        ledger.entries = [
            Entry(line.number, line.port, line.resource, line.state, now_s, None, now_s)
            for line in {line.number: line for line in lines}.values()
        ]
        return ledger

    @property
    def is_being_written(self) -> bool:
        """False for one that a later cleanup has read."""
        return self._file.writable()

    def add(self, port: str, resource: TrackedResource, now_s: float) -> Entry:
        entry = Entry(len(self.entries) + 1, port, resource, asked_s=now_s)
        self._append(_LedgerLine(entry.number, port, entry.state, resource))
        self.entries.append(entry)
        return entry

    def mark(self, entry: Entry, state: State, resource_id: str = "") -> None:
        entry.state = state
        entry.resource = replace(entry.resource, id=resource_id or entry.resource.id)
        try:
            if self.is_being_written:
                self._append(_LedgerLine(entry.number, entry.port, state, entry.resource))
        except OSError:
            # The first line is enough for a cleanup, and a full disk must not stop this one.
            pass

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _append(self, record: Header | _LedgerLine) -> None:
        data, size = msgspec.json.encode(record) + b"\n", self._file.tell()
        if self._file.write(data) != len(data):
            self._file.truncate(self._file.seek(size))
            raise OSError(f"{self.path}: the disk is full")
        if isinstance(record, Header) or record.state == "asked":
            os.fsync(self._file.fileno())


def _locked(file: BinaryIO, path: Path) -> BinaryIO:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise InputError(f"{path} is in use: its run, or a cleanup, is still going") from None
    return file


def _parse(data: bytes, path: Path) -> tuple[Header, list[_LedgerLine]]:
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
    first, *rest = data.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    header = header_in(first, Header, FORMAT, path, "a ledger")
    if not PREFIX.fullmatch(header.prefix):
        raise InputError(f"{path}: line 1: {header.prefix!r} is not the prefix of a run")
    lines = []
    for number, line in records_in(rest, _LedgerLine, path):
        if header.prefix not in line.resource.name:
            raise InputError(f"{path}: line {number}: {line.resource} lacks the run's prefix")
        lines.append(line)
    return header, lines
