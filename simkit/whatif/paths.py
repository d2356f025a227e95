"""Finds a what-if file, and the files that its keys name."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from simkit.errors import InputError, suggestion
from simkit.files.shipped import MODELS, WHATIFS, names_in
from simkit.whatif.settings import Key

PRESETS = MODELS / "workloads"
_FILE_KEYS = ("workload.trace", "workload.durations_from")
_NAME_OR_FILE_KEYS = {"model": MODELS, "workload.preset": PRESETS}
_CODE_KEYS = ("policy.function", "policy.subject")
PATH_KEYS = (*_FILE_KEYS, *_NAME_OR_FILE_KEYS, *_CODE_KEYS)
_TRACE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".gz", ".xlsx", ".parquet", ".swf")


def find_whatif(name: str) -> Path:
    if Path(name).suffix.lower() in _TRACE_SUFFIXES:
        raise InputError(
            f"{name} looks like a trace, not a what-if file. "
            f"Try: simkit whatif runner-pool --set workload.trace={name}"
        )
    if os.path.lexists(name) and not os.path.isdir(name):
        return Path(name)
    # A missing runner-pool.toml is the user's own, and must not be answered with ours.
    for stem in names_in(WHATIFS):
        if name in (stem, f"scenarios/{stem}.toml"):
            return WHATIFS / f"{stem}.toml"
    if os.sep in name or "." in name:
        return Path(name)
    raise InputError(
        f"{name!r} is not a what-if file or name. {suggestion(name, names_in(WHATIFS))}"
    )


def with_folder(key: Key, value: Any, folder: Path) -> Any:
    """A path made relative to the working folder. A shipped name stays a name."""
    names_a_file = str(key) in _CODE_KEYS and ".py:" in str(value)
    if names_a_file and str(value).startswith("scenarios/") and not (folder / "scenarios").exists():
        return value
    is_path = names_a_file or str(key) in (*_FILE_KEYS, *_NAME_OR_FILE_KEYS)
    if not isinstance(value, str) or not is_path:
        return value
    if str(key) in _NAME_OR_FILE_KEYS:
        if value.lower() in names_in(_NAME_OR_FILE_KEYS[str(key)]):
            return value.lower()
        if "." not in value and os.sep not in value:
            return value
    if "\0" in value:
        raise InputError(f"{key} is not a path: {value!r}")
    return str(folder / os.path.expanduser(value.replace("\\", "/")))
