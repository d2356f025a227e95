"""The resource manager's write-ahead log.

A small one is rewritten at each change. To a large one each change is appended as a line, until
the lines outnumber the records, so that a change costs the same however many records there are.
"""

import codecs
import json
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from simkit.core.appendable_file import AppendableFile, plain_path
from simkit.core.resources.drift import salted
from simkit.core.resources.records import Change, Document, Records, TrackedResource
from simkit.core.state import UNREADABLE, VersionedState, require_readable
from simkit.ports import StateStore

LARGE_FROM_RECORDS = 32
_CHANGES = msgspec.json.Decoder(Change)


class LoggedState(VersionedState[Document]):
    """A JSON document, and then a line for each change since it was written."""

    def decode(self, document: bytes) -> Document:
        text = document.removeprefix(codecs.BOM_UTF8).decode().lstrip()
        end = json.JSONDecoder().raw_decode(text)[1]
        stored = super().decode(text[:end].encode())
        *lines, unfinished = text[end:].split("\n")
        changes = _CHANGES.decode_lines("\n".join(lines))
        # A crash may have cut the last line short. An editor may only have dropped its ending.
        with suppress(msgspec.MsgspecError):
            changes.append(_CHANGES.decode(unfinished))
        if changes:
            records = Records(stored)
            records.apply(changes)
            records.copy_to(stored)
        return stored


class _Follower:
    """The records of a large log, kept up to date by reading only its new lines."""

    def __init__(self, path: Path, state: LoggedState) -> None:
        self._file = AppendableFile(path)
        self._state = state
        self._records: Records | None = None
        self._lines = 0
        self._is_lost = False
        self._mutex = threading.Lock()

    def records(self) -> Records | None:
        """None for good once the file has to be read whole."""
        with self._mutex:
            if not self._is_lost:
                self._is_lost = True
                with suppress(*UNREADABLE):
                    self._is_lost = not self._catch_up()
            return None if self._is_lost else self._records

    def append(self, change: Change) -> bool:
        """False if the log is to be rewritten instead."""
        records = self.records()
        # Format 1 has no generation, and nothing may follow its document.
        if records is None or not records.generation or self._lines > len(records):
            return False
        line = msgspec.json.encode(change) + b"\n"
        require_readable(_CHANGES.decode, line)
        self._file.append(line)
        return True

    def _catch_up(self) -> bool:
        new = self._file.read_new()
        if new is None or new[-1:] not in (b"", b"\n"):
            return False
        if self._records is None:
            self._records, self._lines = Records(self._state.decode(new)), new.count(b'\n{"')
        else:
            self._records.apply(changes := _CHANGES.decode_lines(new))
            self._lines += len(changes)
        return True


class IntentLog:
    """Each call looks at the store: another process may have written since the last."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        # Format 2 only added to format 1.
        self._state = LoggedState(store, Document, [dict])
        self._follower: _Follower | None = None

    async def load(self) -> Records:
        if (follower := self._follower) and (records := follower.records()) is not None:
            return records
        return self._followed_if_large(Records(await self._state.load()))

    async def save(self, record: TrackedResource) -> TrackedResource:
        await self._write(Change(save=_salted(record)))
        return record

    async def forget(self, record: TrackedResource, *, gone: bool = True) -> None:
        key = (record.kind, record.name)
        await self._write(Change(drop=key, id=record.id, is_gone=gone))

    async def _write(self, change: Change) -> None:
        if follower := self._follower:
            async with self._state.lock():
                if follower.append(change):
                    return
        async with self._state.change() as document:
            records = Records(document)
            records.apply([change])
            records.copy_to(document)
            document.generation += 1
            document.resources = list(map(_salted, document.resources))
        self._followed_if_large(records)

    def _followed_if_large(self, records: Records) -> Records:
        path = plain_path(self._store) if len(records) >= LARGE_FROM_RECORDS else None
        self._follower = _Follower(path, self._state) if path else None
        return records


def _salted(record: TrackedResource) -> TrackedResource:
    config = record.config and salted(record.config)
    return record if config is record.config else replace(record, config=config)
