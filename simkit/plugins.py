"""Finds vendors, ports, faults and suites: in simkit's own folders, and through entry points."""

import functools
import importlib
import importlib.metadata
import pkgutil
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from simkit.errors import InputError


def modules_in(package: str, *, folders_only: bool = False) -> Iterator[ModuleType]:
    """Each module and folder directly inside a package, imported, in order of name."""
    for found in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        if found.ispkg or not folders_only:
            yield importlib.import_module(found.name)


@functools.cache
def entry_points(group: str) -> dict[str, importlib.metadata.EntryPoint]:
    """By name, for a group such as "simkit.vendors". Nothing of theirs is imported."""
    found = [it for it in _installed() if it.group == group]
    return {it.name: it for it in sorted(found, key=lambda it: it.name)}


def offers(group: str, name: str) -> list[importlib.metadata.EntryPoint]:
    """Every entry point of that name. `entry_points` has only one if two packages offer it."""
    return [it for it in _installed() if (it.group, it.name) == (group, name)]


@functools.cache
def _installed() -> importlib.metadata.EntryPoints:
    return importlib.metadata.EntryPoints(
        it for package in importlib.metadata.distributions() for it in package.entry_points
    )


def load(entry: importlib.metadata.EntryPoint) -> Any:
    try:
        return entry.load()
    except Exception as error:
        what = f"the entry point {entry.name} = {entry.value} in {entry.group}"
        raise InputError(f"cannot load {what}: {type(error).__name__}: {error}") from error


@functools.cache
def load_all(group: str) -> dict[str, Any]:
    return {name: load(entry) for name, entry in entry_points(group).items()}
