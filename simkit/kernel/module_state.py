"""Puts back the mutable state in the user's modules, so that each run starts with the same.

It is put back in place, so identities hold and the processes of one run still share it.
"""

from __future__ import annotations

import functools
import gc
import itertools
import os
import re
import sys
import types
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from simkit.files.shipped import SUITE_SCENARIOS
from simkit.kernel import sources
from simkit.kernel.context import real_world
from simkit.kernel.patching import Patches, address_of
from simkit.kernel.snapshot import Snapshot, globals_of, is_machinery

_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
# These refuse a name twice, so they must forget it when the module that registered it does.
_REGISTRIES = {"prometheus_client.registry": "REGISTRY"}
REGISTRY_PACKAGES = tuple(name.partition(".")[0] for name in _REGISTRIES)
_MAX_PASSES = 3


class _SharedState(Snapshot):
    def __init__(self) -> None:
        super().__init__()
        self.packages: set[str] = set()
        self.included: set[str] = set()
        self.scenario: object = None
        # A session may hold hundreds of test files. Each is saved once something refers to it.
        self._test_files: dict[str, list[dict[str, Any]]] = {}
        self._modules_count = 0

    def restore(self) -> None:
        # Dropping what a run left can start a finalizer, which can change something again.
        for _ in range(_MAX_PASSES):
            if not (changed := self.changed()):
                break
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                for saved in changed:
                    saved.put_back()
        if self._modules_count != len(sys.modules):
            self.save_modules()

    def save_package(self, package: str) -> None:
        self.packages.add(package)
        self._libraries_globals.clear()
        self.save_modules()

    def save_modules(self) -> None:
        self._modules_count = len(sys.modules)
        roots, libraries = [], []
        for name, module in list(sys.modules.items()):
            if issubclass(type(module), types.ModuleType):
                names = object.__getattribute__(module, "__dict__")
                if not self.owns(names):
                    libraries.append(list(names.values()))
                elif address_of(names) not in self.seen:
                    if _TEST_FILE.fullmatch(os.path.basename(names.get("__file__") or "")):
                        self._test_files.setdefault(name.rpartition(".")[2], []).append(names)
                    else:
                        roots.append(names)
        if roots or not self._libraries_globals:
            self._libraries_globals = set(map(address_of, itertools.chain.from_iterable(libraries)))
        self.save(itertools.chain.from_iterable(map(self._in_globals, roots)))
        for home, name in _REGISTRIES.items():
            if registry := getattr(sys.modules.get(home), name, None):
                self.save([vars(registry)])

    def owns(self, names: dict[str, Any]) -> bool:
        name, file = names.get("__name__"), names.get("__file__")
        if type(name) is str and type(file) is str:
            # The stock suites are simkit's own code, and keep nothing between runs.
            return is_own(name, file) and os.path.dirname(file) != str(SUITE_SCENARIOS)
        return name == "__main__" or (type(name) is str and name not in sys.modules)

    def _in_globals(self, names: dict[str, Any]) -> Iterable[Any]:
        if values := super()._in_globals(names):
            self.included.add(names["__name__"])
        return values

    def _in_function(self, function: types.FunctionType) -> Iterator[Any]:
        yield from super()._in_function(function)
        if not is_machinery(function.__globals__.get("__name__")):
            yield from self.imported_by(function.__code__)

    def imported_by(self, code: types.CodeType) -> Iterator[Any]:
        """What is in the test files that this code may import as it runs."""
        if self._test_files:
            for name in code.co_names:
                for names in self._test_files.pop(name.rpartition(".")[2], ()):
                    yield from self._in_globals(names)
            for constant in code.co_consts:
                if type(constant) is types.CodeType:
                    yield from self.imported_by(constant)

    def behind(self, given: Any, visited: set[int]) -> Iterator[Any]:
        """What is in the modules behind a scenario or a fixture, but not what those hold."""
        if address_of(given) in visited:
            return
        visited.add(address_of(given))
        inner: Iterable[Any] = ()
        if type(given) is functools.partial:
            inner = (given.func, *given.args, *given.keywords.values())
        elif type(given) is types.MethodType:
            inner = (given.__func__, given.__self__)
        elif type(given) is types.FunctionType:
            yield from self._in_globals(given.__globals__)
            yield from self.imported_by(given.__code__)
            inner = gc.get_referents(*given.__closure__ or ())
        elif issubclass(type(given), types.ModuleType):
            yield given
        else:
            kind = given if issubclass(type(given), type) else type(given)
            yield from self._in_globals(globals_of(kind))
        for each in inner:
            yield from self.behind(each, visited)


_snapshot: _SharedState | None = None


def install(patches: Patches) -> None:
    """The modules are saved by the first `restore`, when every seam is in place."""
    patches.set(sys.modules[__name__], "_snapshot", _SharedState())


def restore() -> None:
    if _snapshot is not None:
        _snapshot.restore()


def is_own(module: str, file: str) -> bool:
    """Whether a module is the user's, or part of an installed package that is under test."""
    packages = _snapshot.packages if _snapshot else ()
    return sources.is_local(file) or module.partition(".")[0] in packages


def home_of(function: Any) -> str:
    while type(function) is functools.partial:
        function = function.func
    return str(getattr(function, "__module__", ""))


def lacks(module: str) -> bool:
    return _snapshot is not None and module not in _snapshot.included


def include(module: str) -> None:
    """Save a module from now on, and if it is installed, the rest of its package."""
    assert _snapshot is not None
    include_packages([module])
    with real_world():
        _snapshot.save([sys.modules.get(module)])
    _snapshot.included.add(module)


def include_packages(modules: Iterable[str]) -> None:
    for module in modules:
        package = module.partition(".")[0]
        if _snapshot is None or package in _snapshot.packages or package == "simkit":
            continue
        file = getattr(sys.modules.get(module), "__file__", None) or "<frozen>"
        if not (package in sys.stdlib_module_names or sources.is_local(file)):
            with real_world():
                _snapshot.save_package(package)


def include_scenario(scenario: Callable[..., Any]) -> None:
    function = getattr(scenario, "func", scenario)
    if _snapshot is not None and _snapshot.scenario is not function:
        _snapshot.scenario = function
        _snapshot.save(_snapshot.behind(scenario, set()))
