"""Starts a Python program as a shell would: a script, `python -m`, `-c` or a console script."""

from __future__ import annotations

import ast
import builtins
import functools
import importlib
import os
import re
import runpy
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Literal, NoReturn

from simkit.errors import InputError
from simkit.kernel import finding, sources
from simkit.kernel.context import real_world, running
from simkit.kernel.modules import PrivateModules, modules_of, spec_of

_PYTHON = re.compile(r"python(3(\.\d+)?)?")
# pip writes the second form when the interpreter's path is long, or has a space in it.
_FIRST_LINES = re.compile(
    rb"""#![ \t]*(?:\S*/env[ \t]+(?:-S[ \t]+)?|(?:/bin/sh\n'''exec' ["']?)?(?P<folder>/.*)/)"""
    rb"""python[\d.]*["']?(\s|$)"""
)
_SCRIPTS = sysconfig.get_path("scripts")
# These change nothing that a run can show.
_IGNORED_FLAGS, _FLAGS_WITH_A_VALUE = "BbdqRsSuv", "WXcm"


@dataclass(frozen=True)
class PythonCommand:
    argv: tuple[str, ...]
    kind: Literal["script", "module", "code", "version"]
    target: str
    arguments: tuple[str, ...] = ()
    file: str = ""  # A script's absolute path.
    flags: str = ""

    def modules(self, listed: Sequence[str] | None = None) -> PrivateModules:
        """With none listed: the user's own code, and the package that the command belongs to."""
        if listed is not None:
            return PrivateModules(listed, is_command=True)
        names = [self.target] if self.kind == "module" else []
        if self.kind == "script" and not sources.is_local(self.file):
            with real_world():
                names = _imported_by(self.file)
        packages = {name.partition(".")[0] for name in names} - sys.stdlib_module_names
        return PrivateModules(sorted(packages - {"simkit"}), all_local=True, is_command=True)

    def run(self) -> None:
        """The main function of a process that has `self.modules()`."""
        if self.kind == "version":
            print("Python", sys.version.split()[0])
            return
        main = ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __annotations__={})
        private = modules_of(running().process)
        private.put(sys.modules, "__main__", main)
        private.put(vars(sys), "orig_argv", list(self.argv))
        if not {"E", "I"} & set(self.flags):
            given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
            sys.path[:0] = [it for it in map(os.path.abspath, given) if it not in sys.path]
        first = {"script": self.target, "module": "-m", "code": "-c"}[self.kind]
        sys.argv = [first, *self.arguments]
        code, spec = self._load()
        file = self.file or None
        runpy._run_code(code, vars(main), None, "__main__", spec, None, file)  # type: ignore[attr-defined]

    def _load(self) -> tuple[CodeType, ModuleSpec | None]:
        if self.kind == "code":
            self._search_first("")
            return compile(self.target, "<string>", "exec", dont_inherit=True), None
        if self.kind == "module":
            self._search_first(os.getcwd())
            spec = _main_spec(self.target)
            sys.argv[0] = finding.origin(spec)
            return _code_in(spec), spec
        with real_world():
            is_folder, folder = os.path.isdir(self.file), os.path.realpath(self.file)
        if is_folder:
            sys.path.insert(0, self.file)
            if (found := finding.find("__main__", [self.file])) is None:
                _exit(1, f"can't find '__main__' module in {self.file!r}")
            return _code_in(found), found
        self._search_first(os.path.dirname(folder))
        try:
            return finding.code_of(self.file), None
        except OSError as error:
            _exit(2, f"can't open file {self.file!r}: [Errno {error.errno}] {error.strerror}")

    def _search_first(self, folder: str) -> None:
        if not ({"I", "P"} & set(self.flags) or os.environ.get("PYTHONSAFEPATH")):
            sys.path.insert(0, folder)


class CannotStart(SystemExit):
    """Python's own exit, when it does not find the program. Its text is the reason."""


def _exit(status: int, why: str) -> NoReturn:
    print(f"python: {why}", file=sys.stderr)
    error = CannotStart(why)
    error.code = status
    raise error


def _main_spec(name: str) -> ModuleSpec:
    parent = name.rpartition(".")[0]
    try:
        path = getattr(importlib.import_module(parent), "__path__", []) if parent else None
    except ModuleNotFoundError as error:
        if not f"{parent}.".startswith(f"{error.name}."):
            raise
        _exit(1, f"No module named {error.name}")
    if (spec := spec_of(name, path)) is None:
        _exit(1, f"No module named {name}")
    return spec if spec.submodule_search_locations is None else _main_spec(f"{name}.__main__")


def _code_in(spec: ModuleSpec) -> CodeType:
    if finding.has_source(spec):
        return finding.code_of(finding.origin(spec))
    with real_world():
        code: CodeType | None = spec.loader.get_code(spec.name)  # type: ignore[union-attr]
    return code or _exit(1, f"No code object available for {spec.name}")


@functools.cache
def _imported_by(script: str) -> list[str]:
    try:
        with open(script, "rb") as file:
            nodes = list(ast.walk(ast.parse(file.read())))
    except (OSError, SyntaxError):
        return []
    whole = [it.name for node in nodes if isinstance(node, ast.Import) for it in node.names]
    return whole + [it.module for it in nodes if isinstance(it, ast.ImportFrom) and it.module]


def find(
    argv: Sequence[str], cwd: str, environ: Mapping[bytes, bytes], *, also_in: str | None = None
) -> PythonCommand | None:
    """None if the program is not Python. A relative path that `cwd` lacks is tried `also_in`."""

    def located(path: str) -> str:
        files = [os.path.normpath(os.path.join(it, path)) for it in (cwd, also_in or cwd)]
        return next(filter(os.path.exists, files), files[0])

    program, whole = argv[0], tuple(argv)
    with real_world():
        if program == sys.executable or _PYTHON.fullmatch(os.path.basename(program)):
            kind, target, arguments, flags = _parse(list(argv[1:]))
            file = located(target) if kind == "script" else ""
            return PythonCommand(whole, kind, target, tuple(arguments), file, flags)
        if os.sep in program:
            if _interpreter_of(file := located(program)) is None:
                return None
            return PythonCommand((sys.executable, *whole), "script", program, whole[1:], file)
        # As if this interpreter's environment were active. Another's scripts need its packages.
        for folder in (*os.fsdecode(environ.get(b"PATH", b"")).split(os.pathsep), _SCRIPTS):
            file = os.path.join(cwd, folder, program)
            home = _interpreter_of(file)
            is_ours = folder == _SCRIPTS or home in ("", os.path.dirname(sys.executable))
            if home is not None and is_ours:
                argv = (sys.executable, file, *whole[1:])
                return PythonCommand(argv, "script", file, whole[1:], file)
    return None


def for_scenario(words: Sequence[object], cwd: str, env: Mapping[str, str]) -> PythonCommand:
    """A scenario also names scripts by their paths in the project."""
    argv = [os.fsdecode(it) if isinstance(it, bytes | os.PathLike) else str(it) for it in words]
    path = os.fsencode(env.get("PATH", os.environ.get("PATH", "")))
    command = find(argv, cwd, {b"PATH": path}, also_in=sources.focus.folder)
    if command is None:
        raise InputError(
            f"sim.spawn{sources.called_at()} finds no Python program {argv[0]!r}. Name a console "
            'script that is installed beside simkit, or write ["python", "script.py"]'
        )
    return command


def _interpreter_of(file: str) -> str | None:
    """The folder of the Python that an executable script names, or "" if any will do."""
    if not (os.path.isfile(file) and os.access(file, os.R_OK | os.X_OK)):
        return None
    with open(file, "rb") as script:
        found = _FIRST_LINES.match(script.read(4096))
    return os.fsdecode(found["folder"] or b"") if found else None


def _parse(
    words: list[str],
) -> tuple[Literal["script", "module", "code", "version"], str, list[str], str]:
    flags = ""
    while words and words[0].startswith("-") and words[0] != "-":
        word = words.pop(0)
        if word in ("-V", "--version"):
            return "version", "", [], flags
        if word == "--":
            break
        for end, flag in enumerate(word[1:], 2):
            if flag in _FLAGS_WITH_A_VALUE:
                if not (word[end:] or words):
                    raise InputError(f"python's option -{flag} needs a value")
                value = word[end:] or words.pop(0)
                if flag in "cm":
                    return "code" if flag == "c" else "module", value, words, flags
                break
            if flag not in f"{_IGNORED_FLAGS}EIP":
                raise InputError(f"a run cannot start python with the option {word}")
            flags += flag
    if not words or words[0] == "-":
        raise InputError("python needs a script, -m or -c in a run")
    return "script", words[0], words[1:], flags
