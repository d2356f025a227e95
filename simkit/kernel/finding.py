"""Finds modules and compiles them, outside the run: neither is a step of one.

What lies on the run's disk differs from run to run, so nothing is remembered of it.
"""

from __future__ import annotations

import functools
import importlib._bootstrap as bootstrap
import importlib.metadata
import os
import sys
from collections.abc import Sequence
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from types import CodeType

from simkit.kernel import source_text
from simkit.kernel.context import in_the_real_world, real_world, running
from simkit.kernel.patching import Patches

_specs: dict[tuple[str, ...], ModuleSpec | None] = {}
_code: dict[str, CodeType] = {}
# sys.path as the search began.
shared_path: list[str] = []


def origin(spec: ModuleSpec | None) -> str:
    return getattr(spec, "origin", None) or ""


def has_source(spec: ModuleSpec | None) -> bool:
    return origin(spec).endswith(".py")


def is_on_disk(path: object) -> bool:
    """A relative path is, since a process works there."""
    return not str(path).startswith(os.sep) or str(path).startswith(running().kernel.root)


def find(name: str, package_path: Sequence[str] | None) -> ModuleSpec | None:
    folders = sys.path if package_path is None else package_path
    key = (name, str(len(sys.meta_path)), *folders)
    if key in _specs:
        return _specs[key]
    on_disk = list(filter(is_on_disk, folders))
    for folder in on_disk:
        sys.path_importer_cache.pop(folder or os.getcwd(), None)
    with real_world():
        spec: ModuleSpec | None = bootstrap._find_spec(name, package_path)  # type: ignore[attr-defined]
    if not on_disk:
        _specs[key] = spec
    return spec


def code_of(file: str) -> CodeType:
    if file in _code:
        return _code[file]
    may_change = is_on_disk(file)
    with real_world():
        loader = SourceFileLoader("", file)
        # Python keeps bytecode only for names that end in .py, and "x" would be given x.py's.
        if may_change or not file.endswith(".py"):
            code = _compiled(source := loader.get_data(file), file)
            source_text.keep(file, source)
        else:
            code = loader.get_code("")  # type: ignore[assignment]
    if not may_change:
        _code[file] = code
    return code


@functools.lru_cache(maxsize=256)
def _compiled(source: bytes, file: str) -> CodeType:
    return compile(source, file, "exec", dont_inherit=True)


def install(patches: Patches) -> None:
    # These list a folder only when their caches are cold, which no history may depend on.
    patches.seam(FileFinder, "find_spec", in_the_real_world)
    patches.seam(vars(importlib.metadata)["FastPath"], "search", in_the_real_world)
    patches.set(sys, "dont_write_bytecode", True)
    # Entries such as "" would otherwise follow each process's working directory.
    shared_path[:] = map(os.path.abspath, sys.path)
    patches.set(sys, "path", list(shared_path))
    patches.on_undo(_specs.clear)
    patches.on_undo(_code.clear)
