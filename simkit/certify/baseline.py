"""Failed clauses: those that `--accept` takes in, and those of an earlier run for `--failed`."""

from __future__ import annotations

import re
from pathlib import Path

import msgspec
from msgspec.structs import replace

from simkit.certify.results import FORMAT, Certificate
from simkit.errors import InputError
from simkit.text_files import UnreadableText, read_text

MAX_BYTES = 16 * 2**20
_ID = re.compile(r"[\w.-]+[./][\w./-]+")


class _Clause(msgspec.Struct):
    id: str
    status: str


class _Header(msgspec.Struct):
    format: int = FORMAT


class _Results(_Header):
    """A certificate, or a report with several."""

    clauses: list[_Clause] | None = None
    certificates: list[_Results] | None = None


def with_failures_accepted(certificate: Certificate) -> Certificate:
    clauses = (replace(c, known=True) if c.status == "failed" else c for c in certificate.clauses)
    return replace(certificate, clauses=tuple(clauses))


def failed_ids(path: Path) -> list[str]:
    try:
        text = read_text(path, MAX_BYTES)
    except UnreadableText as error:
        raise InputError(str(error)) from None
    return _from_json(text, path) if text.lstrip().startswith("{") else _from_lines(text, path)


def _from_json(text: str, path: Path) -> list[str]:
    try:
        if (version := msgspec.json.decode(text, type=_Header).format) != FORMAT:
            raise InputError(f"{path} has format {version}; this simkit reads {FORMAT}")
        results = msgspec.json.decode(text, type=_Results)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a certificate or a report of one: {error}") from None
    if results.clauses is None and results.certificates is None:
        raise InputError(f"{path} was not written by `simkit certify`")
    parts = [results, *(results.certificates or ())]
    return [c.id for part in parts for c in part.clauses or () if c.status == "failed"]


def _from_lines(text: str, path: Path) -> list[str]:
    ids = []
    for number, line in enumerate(text.split("\n"), start=1):
        if word := line.partition("#")[0].strip():
            if len(word) > 200 or not _ID.fullmatch(word):
                raise InputError(f"{path}: line {number}: {word[:80]!r} is not a clause's id")
            ids.append(word)
    return ids
