"""Gives a process its own copy of some modules, and so its own globals and singletons.

The copies are swapped in whenever the process runs: in `sys.modules`, on their parent packages,
and under every `from x import Y` alias in the modules that stay shared.
"""

from __future__ import annotations

import functools
import importlib
import importlib._bootstrap as bootstrap
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any

from simkit.errors import InputError
from simkit.kernel import environment, module_state, sources
from simkit.kernel.context import real_world, running
from simkit.kernel.objects import Attached, SimProcess, SimThread
from simkit.kernel.patching import Patches, foreign_modules
from simkit.sandbox import status

_ABSENT = object()
_IMMUTABLE = (type(None), bool, int, float, str, bytes, tuple, frozenset)
Alias = tuple[dict[str, Any], str, str | None]


class _SharedModules:
    """What is known about the shared modules. It lasts as long as the seams do."""

    def __init__(self) -> None:
        self.specs: dict[str, ModuleSpec | None] = {}
        self.code: dict[str, CodeType] = {}
        self.aliases: dict[str, list[Alias]] = {}
        self.shared: dict[str, dict[str, Any]] = {}
        self.local: set[str] = set()
        # Shared modules that the last run imported, with the namespaces that got them.
        self.for_one_run: list[tuple[dict[str, Any], str]] = []
        self.scenario_module: str | None = None
        self._declaring: dict[str, bool] = {}
        self._hidden: dict[tuple[tuple[str, ...], bool], list[str]] = {}
        self._size = -1

    def refresh(self) -> None:
        """Look at `sys.modules` again. Call it only while no process's copies are swapped in."""
        if self._size != len(sys.modules):
            self._size = len(sys.modules)
            self.shared = dict(foreign_modules())
            self.aliases.clear()
            self._hidden.clear()
            for name, namespace in self.shared.items():
                spec = self.specs[name] = namespace.get("__spec__")
                if name != "__main__" and _has_source(spec) and sources.is_local(_origin(spec)):
                    self.local.add(name)

    def hidden(self, prefixes: tuple[str, ...], all_local: bool) -> list[str]:
        """The loaded modules that a process must not share."""
        if (prefixes, all_local) not in self._hidden:
            self._hidden[prefixes, all_local] = [
                name
                for name in self.shared
                if (all_local and name in self.local)
                or (f"{name}.".startswith(prefixes) and _has_source(self.specs[name]))
            ]
        return self._hidden[prefixes, all_local]

    def forget_run(self) -> None:
        while self.for_one_run:
            namespace, name = self.for_one_run.pop()
            namespace.pop(name, None)
            if namespace is sys.modules and self.shared.pop(name, None) is not None:
                self._size = -1

    def is_declaring(self, name: str) -> bool:
        """Whether a module is the file of a scenario or a subject."""
        if name not in self._declaring:
            values = self.shared.get(name, {}).values()
            self._declaring[name] = any(_is_declared_in(name, value) for value in values)
        return self._declaring[name] or name == self.scenario_module

    def aliases_of(self, name: str) -> list[Alias]:
        if name not in self.aliases:
            self.aliases[name] = self._find_aliases(name) if name in self.shared else []
        return self.aliases[name]

    def _find_aliases(self, name: str) -> list[Alias]:
        original = self.shared[name]
        defined, made = {}, {}
        for attribute, value in original.items():
            if issubclass(type(value), type | FunctionType):
                if value.__module__ == name:
                    defined[id(value)] = attribute
            elif not issubclass(type(value), (ModuleType, *_IMMUTABLE)) and attribute[:2] != "__":
                made[id(value)] = attribute
        found: list[Alias] = []
        for other, namespace in self.shared.items():
            if other == name:
                # An instance has no home address, but only modules that finished loading later
                # can have imported it from this one.
                defined |= made
                continue
            for attribute, value in list(namespace.items()):
                if id(value) in defined:
                    found.append((namespace, attribute, defined[id(value)]))
                elif type(value) is ModuleType and vars(value) is original:
                    found.append((namespace, attribute, None))
        return found


_shared = _SharedModules()


def _is_declared_in(module: str, value: Any) -> bool:
    if type(value) is FunctionType:
        return value.__module__ == module and "simkit_scenario" in vars(value)
    return (
        issubclass(type(value), type)
        and value.__module__ == module
        and any(base.__module__ == "simkit.suites.subject" for base in value.__mro__)
    )


def _origin(spec: ModuleSpec | None) -> str:
    return getattr(spec, "origin", None) or ""


def _has_source(spec: ModuleSpec | None) -> bool:
    return _origin(spec).endswith(".py")


class PrivateModules:
    """The modules and packages listed; else, for a named main, its package and all local code."""

    def __init__(
        self,
        listed: Sequence[str] | None = (),
        main: str | None = None,
        *,
        runs_as_script: bool = False,
    ) -> None:
        # Importing a script first would run it twice.
        self._runs_as_script = runs_as_script
        self._all_local = listed is None and main is not None
        self._listed = list(listed or ())
        if main is not None and self._all_local and not main.startswith("simkit."):
            self._listed.append(main.partition(":")[0].partition(".")[0])
        self.packages = {name.partition(".")[0] for name in self._listed}
        self._prefixes = tuple(f"{name}." for name in self._listed)
        # Each slot holds the value that is not in place at the moment.
        self._slots: dict[tuple[int, str], list[Any]] = {}
        self._prepared = False

    def attach(self, process: SimProcess) -> None:
        modules_of.set(process, self)
        process.packages = self.packages
        if self._listed:
            process.on_enter.append(self._enter)
            process.on_leave.append(self._swap)

    def _enter(self) -> None:
        if not self._prepared:
            self._prepared = True
            _shared.refresh()
            module_state.include_packages(self.packages)
            for name in _shared.hidden(self._prefixes, self._all_local):
                self._slots[id(sys.modules), name] = [sys.modules, name, _ABSENT]
        self._swap()

    def _swap(self) -> None:
        for slot in self._slots.values():
            namespace, name, value = slot
            slot[2] = namespace.get(name, _ABSENT)
            if value is _ABSENT:
                namespace.pop(name, None)
            else:
                namespace[name] = value

    def load_listed(self) -> None:
        # With every local module hidden, the main module imports what it needs by itself.
        inside = () if self._all_local else _shared.hidden(self._prefixes, False)
        for name in () if self._runs_as_script else (*self._listed, *inside):
            try:
                importlib.import_module(name)
            except ModuleNotFoundError as error:
                raise InputError(f"cannot load module {name!r} in a process: {error}") from error

    def resolve(self, main: Callable[..., Any] | str) -> Any:
        if not isinstance(main, str):
            self._share(module_state.home_of(main))
            return main
        module, _, path = main.partition(":")
        try:
            found = functools.reduce(getattr, path.split("."), importlib.import_module(module))
        except (ModuleNotFoundError, AttributeError) as error:
            raise InputError(f"cannot find {main!r}, given as 'module:name': {error}") from error
        self._share(module)
        return found

    def _share(self, module: str) -> None:
        """The state of the code that a process runs is put back, installed or not."""
        if module_state.lacks(module):
            self._swap()
            try:
                module_state.include(module)
            finally:
                self._swap()

    def owns(self, name: str, spec: ModuleSpec | None) -> bool:
        """Asked of a module that is not loaded. Shared, it could capture this process's copies."""
        if not self._listed or not _has_source(spec):
            return False
        return name.partition(".")[0] in self.packages or sources.is_local(_origin(spec))

    def execute(self, name: str, spec: ModuleSpec) -> ModuleType:
        """Run a module's code afresh. It takes no import lock, so it may block or be killed."""
        module = _execute(name, spec, self._put)
        for namespace, alias, attribute in _shared.aliases_of(name):
            value = module if attribute is None else vars(module).get(attribute, _ABSENT)
            if value is not _ABSENT:
                self._put(namespace, alias, value)
        return module

    def _put(self, namespace: dict[str, Any], name: str, value: object) -> None:
        shared = namespace.get(name, _ABSENT)
        self._slots.setdefault((id(namespace), name), [namespace, name, shared])
        namespace[name] = value


@Attached
def modules_of(process: SimProcess) -> PrivateModules:
    return PrivateModules()


def _execute(name: str, spec: ModuleSpec, put: Callable[..., None]) -> ModuleType:
    if name not in _shared.code:
        with real_world():
            code = SourceFileLoader(name, _origin(spec)).get_code(name)
        assert code is not None
        _shared.code[name] = code
    module = importlib.util.module_from_spec(spec)
    put(sys.modules, name, module)
    try:
        with environment.seen_by(running().process, with_real=_shared.is_declaring(name)):
            exec(_shared.code[name], vars(module))
    except Exception:
        sys.modules.pop(name, None)
        raise
    _show_progress()
    parent, _, child = name.rpartition(".")
    if parent in sys.modules:
        put(vars(sys.modules[parent]), child, module)
    return module


def _show_progress() -> None:
    """To the watchdog each module is a step, so a package may take as long as it needs."""
    if status.current is not None:
        status.current.slots[status.IMPORTS] += 1


def _load_library(real: Any, spec: ModuleSpec) -> Any:
    try:
        return real(spec)
    finally:
        _show_progress()


def _put_for_one_run(namespace: dict[str, Any], name: str, value: object) -> None:
    _shared.for_one_run.append((namespace, name))
    namespace[name] = value


def reset(scenario: Callable[..., Any] | None = None) -> None:
    """Undo what runs did to the shared modules. Call it between runs, with the next scenario."""
    _shared.forget_run()
    module_state.restore()
    if scenario is not None:
        _shared.scenario_module = module_state.home_of(scenario)
        module_state.include_scenario(scenario)


def _find_and_load(patches: Patches, thread: SimThread, real: Any, name: str, import_: Any) -> Any:
    if name in sys.modules:
        return real(name, import_)
    parent = name.rpartition(".")[0]
    search_path = getattr(importlib.import_module(parent), "__path__", []) if parent else None
    if name in sys.modules:
        return sys.modules[name]
    if name not in _shared.specs:
        with real_world():
            _shared.specs[name] = bootstrap._find_spec(name, search_path)  # type: ignore[attr-defined]
    spec = _shared.specs[name]
    if spec is not None and modules_of(thread.process).owns(name, spec):
        return modules_of(thread.process).execute(name, spec)
    kernel = thread.kernel
    # A library is loaded once, by whichever run needs it first, so that must leave no trace in
    # the run. The user's own modules are loaded in each run, and are watched for escapes.
    kernel.observing += 1
    try:
        if spec and _has_source(spec) and module_state.is_own(name, _origin(spec)):
            return _execute(name, spec, _put_for_one_run)
        with environment.seen_by(thread.process, with_real=False), real_world():
            module = real(name, import_)
        patches.catch_up()
        return module
    finally:
        kernel.observing -= 1


def install(patches: Patches) -> None:
    patches.seam(bootstrap, "_find_and_load", functools.partial(_find_and_load, patches))
    load = bootstrap._load_unlocked  # type: ignore[attr-defined]
    patches.set(bootstrap, "_load_unlocked", functools.partial(_load_library, load))
    patches.set(sys, "dont_write_bytecode", True)
    # Entries such as "" would otherwise follow each process's working directory.
    patches.set(sys, "path", [os.path.abspath(entry) for entry in sys.path])
    patches.on_undo(_shared.__init__)  # type: ignore[misc]
