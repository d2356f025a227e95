"""Adds files and settings to the user's project. Nothing that is there is changed."""

import ast
import importlib.metadata
import os
import re
import shlex
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simkit.errors import InputError
from simkit.files.shipped import WORKFLOW
from simkit.files.text import write_whole
from simkit.report.locations import repository_root
from simkit.scaffold.entry import Entry
from simkit.scaffold.shapes import literal

_PROJECT_FILE = Path("pyproject.toml")


def write_new(path: Path, text: str) -> str:
    """Each of these functions returns a line that says what it did."""
    if os.path.lexists(path):
        return f"Left {os.path.relpath(path)} as it is."
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, text.encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return f"Wrote {os.path.relpath(path)}"


def table_text(name: str, values: Mapping[str, object]) -> str:
    lines = (f"{key} = {literal(value, ' = ')}\n" for key, value in values.items())
    return f"[{name}]\n{''.join(lines)}"


def add_table(name: str, values: Mapping[str, object]) -> str | None:
    """None if the file has that table, or would not read as before with this one at its end."""
    text = table_text(name, values)
    if not os.path.lexists(_PROJECT_FILE):
        return write_new(_PROJECT_FILE, text)
    try:
        old = _PROJECT_FILE.read_bytes().decode()
        new = old + f"\n{text}".replace("\n", "\r\n" if "\r\n" in old else "\n")
        if tomllib.loads(new) != _merged(tomllib.loads(old), tomllib.loads(text)):
            return None
        write_whole(_PROJECT_FILE, new.encode())
    except (OSError, ValueError, TypeError):  # The last, if `tool` is no table.
        return None
    return f"Added [{name}] to the end of {_PROJECT_FILE}"


def _merged(old: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    return old | {key: _merged(old[key], it) if key in old else it for key, it in added.items()}


def add_workflow(command: str | None, entry: Entry | None) -> str:
    """The manual's example, with another `command` if one is given."""
    root, text = repository_root(), WORKFLOW.read_text()
    text = text.replace("pip install . ", shlex.join(["pip", "install", *_packages(entry)]) + " ")
    text = re.sub("simkit check .*", command, text) if command else text
    if (folder := Path.cwd().relative_to(root).as_posix()) != ".":
        if not re.fullmatch(r"[\w.][\w./ -]*", folder):
            return "Wrote no workflow, since this folder's name would need quoting in it."
        text = re.sub(r"('|: )reports/", rf"\g<1>{folder}/reports/", text)
        defaults = f"    defaults:\n      run:\n        working-directory: ./{folder}\n"
        text = text.replace("    steps:\n", f"{defaults}    steps:\n")
    return write_new(root / ".github/workflows/simkit.yml", text)


def _packages(entry: Entry | None) -> list[str]:
    """What the project declares, or else what its program imports."""
    words = ["-r", "requirements.txt"] * os.path.isfile("requirements.txt")
    declared = _PROJECT_FILE.read_bytes() if _PROJECT_FILE.is_file() else b""
    if os.path.isfile("setup.py") or re.search(rb"(?m)^\[(project|build-system)\]", declared):
        words.append(".")
    if words or entry is None:
        return words
    nodes = list(ast.walk(entry.syntax()))
    names = [it.name for node in nodes if isinstance(node, ast.Import) for it in node.names]
    names += [it.module or "" for it in nodes if isinstance(it, ast.ImportFrom) and not it.level]
    providers = importlib.metadata.packages_distributions()
    found = (providers.get(name.partition(".")[0], ()) for name in (entry.module, *names))
    return sorted({it for each in found for it in each} - {"fleet-simkit"})
