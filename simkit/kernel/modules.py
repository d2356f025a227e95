"""Gives a process its own copy of some modules, and so its own globals and singletons.

The copies are swapped in whenever the process runs: in `sys.modules`, on their parent packages,
and under every `from x import Y` alias in the modules that stay shared.
"""

from __future__ import annotations

import functools
import importlib
import importlib._bootstrap as bootstrap
import importlib.util
import random
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

from simkit.errors import InputError
from simkit.kernel import environment, finding, images, module_state, sources
from simkit.kernel.aliases import AliasIndex
from simkit.kernel.context import real_world, running
from simkit.kernel.finding import has_source, origin
from simkit.kernel.objects import Attached, Kernel, SimProcess, SimThread
from simkit.kernel.patching import Patches, foreign_modules
from simkit.sandbox import status

_ABSENT = object()
_MANY_MODULES = 200


class _SharedModules:
    """What is known about the shared modules. It lasts as long as the seams do."""

    def __init__(self) -> None:
        self.specs: dict[str, ModuleSpec | None] = {}
        self.aliases: AliasIndex | None = None
        self.shared: dict[str, dict[str, Any]] = {}
        self.local: set[str] = set()
        # Shared modules that the last run imported, with the namespaces that got them.
        self.for_one_run: list[tuple[dict[str, Any], str]] = []
        self.scenario_module: str | None = None
        self._declaring: dict[str, bool] = {}
        self._hidden: dict[tuple[tuple[str, ...], bool], list[str]] = {}
        self._indexed: set[tuple[tuple[str, ...], bool]] = set()
        self._size = -1

    def refresh(self) -> None:
        """Look at `sys.modules` again. Call it only while no process's copies are swapped in."""
        if self._size != len(sys.modules):
            self._size = len(sys.modules)
            self.shared = dict(foreign_modules())
            self.specs.clear()
            self.aliases = None
            self._hidden.clear()
            for name, namespace in self.shared.items():
                spec = self.specs[name] = namespace.get("__spec__")
                if name != "__main__" and has_source(spec) and sources.is_local(origin(spec)):
                    self.local.add(name)

    def hidden(self, prefixes: tuple[str, ...], all_local: bool) -> list[str]:
        """The loaded modules that a process must not share."""
        if (prefixes, all_local) not in self._hidden:
            hidden = self._hidden[prefixes, all_local] = [
                name
                for name in self.shared
                if (all_local and name in self.local)
                or (f"{name}.".startswith(prefixes) and has_source(self.specs[name]))
            ]
            # A folder with no __init__.py finds its files through the package that it is in.
            for name, namespace in self.shared.items():
                is_folder = "__path__" in namespace and not namespace.get("__file__")
                if is_folder and name.rpartition(".")[0] in hidden:
                    hidden.append(name)
        return self._hidden[prefixes, all_local]

    def forget_run(self) -> None:
        while self.for_one_run:
            namespace, name = self.for_one_run.pop()
            namespace.pop(name, None)
            if namespace is sys.modules and self.shared.pop(name, None) is not None:
                del self.specs[name]
                self._size = -1

    def is_declaring(self, name: str) -> bool:
        """Whether a module is the file of a scenario or a subject."""
        if name not in self._declaring:
            values = self.shared.get(name, {}).values()
            self._declaring[name] = any(_is_declared_in(name, value) for value in values)
        return self._declaring[name] or name == self.scenario_module

    def index_aliases(self, prefixes: tuple[str, ...], all_local: bool) -> None:
        """Call it after `refresh`. It also covers the processes that have started before."""
        if self.aliases is None or (prefixes, all_local) not in self._indexed:
            self._indexed.add((prefixes, all_local))
            with images.paid_once(), status.copying_state():
                names = {name for each in self._indexed for name in self.hidden(*each)}
                self.aliases = AliasIndex(names, self.shared)


_shared = _SharedModules()


def _is_declared_in(module: str, value: Any) -> bool:
    if type(value) is FunctionType:
        return value.__module__ == module and "simkit_scenario" in vars(value)
    return (
        issubclass(type(value), type)
        and value.__module__ == module
        and any(base.__module__ == "simkit.suites.subject" for base in value.__mro__)
    )


class PrivateModules:
    """The modules and packages listed; else, for a named main, its package and all local code."""

    def __init__(
        self,
        listed: Sequence[str] | None = (),
        main: str | None = None,
        *,
        all_local: bool = False,
        is_command: bool = False,
    ) -> None:
        # A command imports what it needs in its own order, and only then.
        self._is_command = is_command
        self._all_local = all_local or (listed is None and main is not None)
        self._listed = list(listed or ())
        if main is not None and self._all_local and not main.startswith("simkit."):
            self._listed.append(main.partition(":")[0].partition(".")[0])
        self.packages = {name.partition(".")[0] for name in self._listed}
        self._prefixes = tuple(f"{name}." for name in self._listed)
        # A program has these to itself, since they refuse to hear a name twice.
        self._registries = module_state.REGISTRY_PACKAGES if is_command else ()
        self._prefixes += tuple(f"{name}." for name in self._registries)
        self.image: images.Image | None = None
        # Each slot holds the value that is not in place at the moment.
        self._slots: dict[tuple[int, str], list[Any]] = {}
        self._prepared = False

    def attach(self, process: SimProcess) -> None:
        modules_of.set(process, self)
        process.packages = self.packages
        if self._listed or self._is_command:
            process.on_enter.append(self._enter)
            process.on_leave.append(self._swap)
            self.image = images.Image(process, (self._prefixes, self._all_local), self)

    def processes(self) -> list[SimProcess]:
        return [it for it in running().kernel.sim_processes if it.attached.get(modules_of) is self]

    def lend(self, value: object) -> None:
        """Whoever spawned the process holds `value` too."""
        if self.image is not None:
            self.image.lent.append(value)

    def afresh(self) -> PrivateModules:
        """For a new interpreter that runs the same program."""
        return PrivateModules(self._listed, all_local=True, is_command=True)

    def has_own(self, name: str) -> bool:
        return (id(sys.modules), name) in self._slots

    def _enter(self) -> None:
        if not self._prepared:
            self._prepared = True
            _shared.refresh()
            module_state.include_packages(self.packages)
            for name in _shared.hidden(self._prefixes, self._all_local):
                self._slots[id(sys.modules), name] = [sys.modules, name, _ABSENT]
            _shared.index_aliases(self._prefixes, self._all_local)
            self._slots[id(vars(sys)), "path"] = [vars(sys), "path", list(sys.path)]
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
        for name in () if self._is_command else (*self._listed, *inside):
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
        if not (self._listed or self._is_command) or not has_source(spec):
            return False
        package = name.partition(".")[0]
        return package in (*self.packages, *self._registries) or sources.is_local(origin(spec))

    def execute(self, name: str, spec: ModuleSpec) -> ModuleType:
        """Run a module's code afresh. It takes no import lock, so it may block or be killed."""
        assert self.image is not None
        thread = running()
        was_importing, thread.is_importing = thread.is_importing, True
        if not was_importing:
            thread.events_before_import = len(thread.kernel.history)
        try:
            run = functools.partial(self._run, name, spec)
            module: ModuleType = self.image.load(name, origin(spec), run)
            return module
        finally:
            thread.is_importing &= was_importing

    def _run(self, name: str, spec: ModuleSpec) -> ModuleType:
        module = _execute(name, spec, self.put)
        self.adopt(name, module, tells_parent=True)
        return module

    def adopt(self, name: str, module: Any, tells_parent: bool) -> None:
        self.put(sys.modules, name, module)
        parent, _, child = name.rpartition(".")
        if tells_parent and parent in sys.modules:
            is_own = (id(sys.modules), parent) in self._slots
            (dict.__setitem__ if is_own else self.put)(vars(sys.modules[parent]), child, module)
        assert _shared.aliases is not None
        for namespace, alias, value in _shared.aliases.redirections(name, module):
            self.put(namespace, alias, value)

    def put(self, namespace: dict[str, Any], name: str, value: object) -> None:
        shared = namespace.get(name, _ABSENT)
        self._slots.setdefault((id(namespace), name), [namespace, name, shared])
        namespace[name] = value


@Attached
def modules_of(process: SimProcess) -> PrivateModules:
    return PrivateModules()


def has_large_program(kernel: Kernel) -> bool:
    """It goes by modules and not by time, so that a seed decides alike on any machine."""
    held = (process.attached.get(modules_of) for process in kernel.sim_processes)
    return any(it and it.image and it.image.size > _MANY_MODULES for it in held)


def _execute(name: str, spec: ModuleSpec, put: Callable[..., None]) -> ModuleType:
    with images.paid_once():
        code = finding.code_of(origin(spec))
    module = importlib.util.module_from_spec(spec)
    put(sys.modules, name, module)
    try:
        with environment.seen_by(running().process, with_real=_shared.is_declaring(name)):
            exec(code, vars(module))
    except Exception:
        sys.modules.pop(name, None)
        raise
    if status.current is not None:
        status.current.slots[status.IMPORTS] += 1  # For the watchdog, this is progress.
    return sys.modules.get(name, module)


def _execute_for_one_run(name: str, spec: ModuleSpec) -> ModuleType:
    module = _execute(name, spec, _put_for_one_run)
    parent, _, child = name.rpartition(".")
    if parent in sys.modules:
        _put_for_one_run(vars(sys.modules[parent]), child, module)
    return module


def _put_for_one_run(namespace: dict[str, Any], name: str, value: object) -> None:
    _shared.for_one_run.append((namespace, name))
    namespace[name] = value


def reset(scenario: Callable[..., Any] | None = None) -> None:
    """Undo what runs did to the shared modules. Call it between runs, with the next scenario."""
    _shared.forget_run()
    module_state.restore()
    images.between_runs()
    if scenario is not None:
        _shared.scenario_module = module_state.home_of(scenario)
        module_state.include_scenario(scenario)


def spec_of(name: str, package_path: Sequence[str] | None) -> ModuleSpec | None:
    """A module that is loaded already may be on no path, as a scenario's file often is."""
    loaded = _shared.specs.get(name)
    if package_path is None:
        is_same_path = sys.path == finding.shared_path
    else:
        is_same_path = any(origin(loaded).startswith(folder) for folder in package_path)
    return loaded if loaded and is_same_path else finding.find(name, package_path) or loaded


def _find_and_load(patches: Patches, thread: SimThread, real: Any, name: str, import_: Any) -> Any:
    module = _load(patches, thread, real, name, import_)
    # An `import` statement is judged by what it binds, and it loads parents that it does not bind.
    if thread.watcher is not None:
        image = modules_of(thread.process).image
        if image is not None and sys._getframe(2).f_code.co_name == "_gcd_import":
            image.on_use(name)
    return module


def _load(patches: Patches, thread: SimThread, real: Any, name: str, import_: Any) -> Any:
    if name in sys.modules:
        return real(name, import_)
    parent = name.rpartition(".")[0]
    if parent and parent not in sys.modules:
        importlib.import_module(parent)
    search_path = getattr(sys.modules[parent], "__path__", []) if parent else None
    if name in sys.modules:
        return sys.modules[name]
    with images.paid_once():
        spec, private = spec_of(name, search_path), modules_of(thread.process)
    if private.image is not None and (spec is None or private.owns(name, spec)):
        private.image.on_look_up(name, search_path)
    if spec is None and not parent:
        # httpcore tries for a missing package several times in each request.
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    if spec is not None and private.owns(name, spec):
        return private.execute(name, spec)
    # A library is loaded once, by whichever run needs it first, so that must leave no trace in
    # the run. The user's own modules are loaded in each run, and are watched for escapes.
    with thread.kernel.observed():
        if spec and has_source(spec) and module_state.is_own(name, origin(spec)):
            return _execute_for_one_run(name, spec)
        drawn = random.getstate()
        with images.paid_once():
            with environment.seen_by(thread.process, with_real=False), real_world():
                module = real(name, import_)
            patches.catch_up()
        random.setstate(drawn)
        return module


def install(patches: Patches) -> None:
    patches.seam(bootstrap, "_find_and_load", functools.partial(_find_and_load, patches))
    finding.install(patches)
    images.install(patches)
    patches.on_undo(_shared.__init__)  # type: ignore[misc]
