"""Turns a command into the way in which a subject starts it."""

import ast
import importlib.metadata
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from simkit.errors import InputError
from simkit.kernel import commands

_FUNCTION = re.compile(r"([\w.-]+):[\w.]+")


@dataclass(frozen=True)
class Entry:
    main: str  # "module" or "module:function".
    arguments: tuple[str, ...] = ()
    folder: str = "."  # The one that holds the module, unless it is installed.
    returns_status: bool = False  # As a console script's function does.

    @property
    def module(self) -> str:
        return self.main.partition(":")[0]

    def syntax(self) -> ast.Module:
        """Empty, if the module is not a file of the project's."""
        stem = Path(self.folder, *self.module.split("."))
        for file in (Path(f"{stem}.py"), stem / "__main__.py", stem / "__init__.py"):
            if file.is_file():
                try:
                    return ast.parse(file.read_bytes())
                except (SyntaxError, ValueError, OSError) as error:
                    raise InputError(f"cannot read {file}: {error}") from None
        return ast.Module([], [])

    def uncalled_function(self) -> "Entry | None":
        """The one to start from, in a module that only defines things."""
        tree = self.syntax()
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        names = [
            node.name
            for node in tree.body
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
            and node.name not in used
            and len(node.args.args) == len(node.args.defaults)
        ]
        names = ["main"] if "main" in names else names
        if ":" in self.main or len(names) != 1:
            return None
        return replace(self, main=f"{self.main}:{names[0]}")


def entry_of(words: Sequence[str]) -> Entry | None:
    """None if no subject can start it, as when it is not Python."""
    if named := _FUNCTION.fullmatch(words[0]):
        return Entry(words[0], tuple(words[1:]), _folder_of(named[1]))
    for script in importlib.metadata.entry_points(group="console_scripts", name=words[0]):
        main = f"{script.module}:{script.attr}"
        return Entry(main, tuple(words[1:]), _folder_of(script.module), returns_status=True)
    found = commands.find(words, os.getcwd(), os.environb)
    if found and found.kind == "module":
        return Entry(found.target, found.arguments, _folder_of(found.target))
    if not found or found.kind != "script":
        return None
    file = Path(os.path.relpath(found.file))
    if not file.exists():
        raise InputError(f"there is no file {file}")
    is_module = file.suffix == ".py" and "." not in file.stem
    return Entry(file.stem, found.arguments, str(file.parent)) if is_module else None


def _folder_of(module: str) -> str:
    package = module.partition(".")[0]
    return "src" if any(Path("src", it).exists() for it in (package, f"{package}.py")) else "."
