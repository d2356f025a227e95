"""The findings and failed clauses that a project accepts for now, so that only new ones fail it."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import msgspec

from simkit.errors import InputError
from simkit.report.results import ScenarioResult
from simkit.text_files import read_text, write_whole
from simkit.toml_files import MAX_BYTES, convert, read_toml, require_format, spelled_right

FORMAT = 1
_HEADER = f"""# What does not fail simkit: each finding's or clause's id, and why it is accepted.
format = {FORMAT}

[accepted]
"""


class _File(msgspec.Struct, forbid_unknown_fields=True):
    format: int = FORMAT
    accepted: dict[str, str] = {}


class Baseline:
    """With `accepts_all`, it takes in whatever is found, and the file need not exist yet."""

    def __init__(self, path: Path, *, accepts_all: bool = False) -> None:
        self.path = path
        self.ids: set[str] = set()
        self._accepts_all = accepts_all
        if path.exists():
            self.ids = set(_read(path).accepted)
        elif not accepts_all:
            raise InputError(f"there is no baseline {path}. To start one, add --accept")

    @classmethod
    def from_flags(cls, file: str | Path | None, *, accept: bool) -> Baseline | None:
        if accept and file is None:
            raise InputError("--accept needs a file to write to: add --baseline FILE")
        return None if file is None else cls(Path(file), accepts_all=accept)

    def apply(self, result: ScenarioResult) -> ScenarioResult:
        outcome = result.outcome
        known = tuple(it for it in outcome.failures if self._accepts_all or it.id in self.ids)
        if not known:
            return result
        new = tuple(finding for finding in outcome.failures if finding not in known)
        is_cut_short = "interrupted" in outcome.notes or any(it.ends_search for it in known)
        outcome = replace(outcome, failures=new)
        if not new:
            outcome = replace(outcome, verdict="inconclusive" if is_cut_short else "pass")
        return replace(result, outcome=outcome, accepted=known)

    def add(self, ids: Iterable[str]) -> None:
        """It appends, so that the reasons and comments that are there stay."""
        if not (self._accepts_all and (new := sorted(set(ids) - self.ids))):
            return
        old = read_text(self.path, MAX_BYTES).rstrip("\n") + "\n" if self.path.exists() else _HEADER
        lines = "".join(f'{json.dumps(name, ensure_ascii=False)} = ""\n' for name in new)
        candidates = (old + lines, f"{old}\n[accepted]\n{lines}")
        text = next((text for text in candidates if _lists(text, new)), None)
        if text is None:
            raise InputError(f"cannot add to {self.path}: it must end with the table [accepted]")
        try:
            write_whole(self.path, text.encode())
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}") from None


def _read(path: Path) -> _File:
    content = read_toml(path)
    require_format(content, FORMAT, str(path))
    return convert(spelled_right(content, _File, str(path)), _File, str(path))


def _lists(text: str, ids: list[str]) -> bool:
    try:
        tables = {key.lower(): table for key, table in tomllib.loads(text).items()}
    except tomllib.TOMLDecodeError:
        return False
    return set(ids) <= set(tables.get("accepted", ()))
