"""Imports a large package once, and gives it to process after process as it was when new.

An image is one process's private modules, in layers: one for each outermost import. A later
process takes a layer if it would give that import the same answers. The layer's state is then put
back, and what the import did to its process is done again. Any other import runs as usual.
"""

from __future__ import annotations

import _thread
import contextlib
import gc
import importlib.util
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Protocol

from simkit.kernel import finding, module_state
from simkit.kernel.context import real_world, running
from simkit.kernel.image_state import ImageState, Shape, Subclasses
from simkit.kernel.objects import SimProcess
from simkit.kernel.patching import Patches, address_of
from simkit.kernel.recording import Recording
from simkit.kernel.saved import Saved
from simkit.sandbox import status

# Of CPU time. A program whose own modules load faster than this simply loads them again.
LARGE_S = 0.03
_MAX_ALTERNATIVES = 6
_MAX_STRIKES = 2
_LEEWAY_S, _MAX_WASTE_S = 0.002, 0.3
_MAX_LENT_OBJECTS = 10_000


@dataclass(eq=False)
class Layer:
    file: str
    modules: dict[str, Any]
    state: ImageState
    recording: Recording
    begins_from: list[object]  # The shape of what the process had changed in earlier layers.
    replaces: set[Saved]  # State of earlier layers, which the import changed.
    next: list[Layer] = field(default_factory=list)
    user: Image | None = None  # Of a first layer.


@dataclass
class Program:
    first: list[Layer] = field(default_factory=list)
    starts: int = 0
    is_large: bool = False
    strikes: Counter[str] = field(default_factory=Counter)


class Owner(Protocol):
    def adopt(self, name: str, module: Any, tells_parent: bool) -> None: ...

    def processes(self) -> list[SimProcess]:
        """Those that have these modules: one, and its forks."""


class _Store:
    """It lasts as long as the seams do."""

    def __init__(self, patches: Patches) -> None:
        self.programs: dict[object, Program] = {}
        self.subclasses = Subclasses(patches)
        self.has_grown = self.has_reused = False
        self.is_on = True
        self.libraries_s = 0.0


_store = _Store(Patches())


def install(patches: Patches) -> None:
    patches.set(sys.modules[__name__], "_store", _Store(patches))


def between_runs() -> None:
    if _store.has_grown and status.current is not None:
        gc.collect()
        gc.freeze()  # Or each full collection would visit all of it.
    _store.has_grown = _store.has_reused = False


def has_reused() -> bool:
    """Whether the latest run did without an import."""
    return _store.has_reused


def switch(*, on: bool) -> None:
    """While it is off, every import runs."""
    _store.is_on = on


@contextlib.contextmanager
def paid_once() -> Iterator[None]:
    """Loading a library or compiling a module does not make a program large."""
    before_s, began_s = _store.libraries_s, time.thread_time()
    try:
        yield
    finally:
        _store.libraries_s = before_s + time.thread_time() - began_s


def _own_time_s() -> float:
    return time.thread_time() - _store.libraries_s


class Image:
    """One process's way through the layers."""

    def __init__(self, process: SimProcess, key: object, owner: Owner) -> None:
        self.lent: list[object] = []  # What the process shares with the one that spawned it.
        self._process, self._key, self._owner = process, key, owner
        self._program: Program | None = None
        self._layers: list[Layer] = []
        self._kept: set[str] = set()
        self._live: set[str] = set()
        self._recording: Recording | None = None
        self._recorded: list[str] = []
        self._importing_s = self._wasted_s = 0.0

    @property
    def size(self) -> int:
        """How many modules the process has loaded, in whichever way."""
        return len(self._kept | self._live)

    def load(self, name: str, file: str, execute: Callable[[], ModuleType]) -> Any:
        if self._program is None:
            self._program = _store.programs.setdefault((self._key, file), Program())
            self._program.starts += 1
        program, thread = self._program, running()
        if self._recording is not None and thread.watcher is self._recording:
            self._recorded.append(name)
            if finding.is_on_disk(file):
                self._recording.spoil("is on the run's disk")
            return self._execute(name, execute, program)
        if (
            _store.is_on
            and (program.is_large or program.starts == 1)
            and program.strikes[name] < _MAX_STRIKES
            and self._wasted_s < self._importing_s + _MAX_WASTE_S
            and self._owner.processes() == [self._process]
            and not finding.is_on_disk(file)
        ):
            return self._reuse_or_record(name, file, execute, program)
        self._live.add(name)
        return self._execute(name, execute, program)

    def _execute(self, name: str, execute: Callable[[], Any], program: Program) -> Any:
        began_s, before_s = _own_time_s(), self._importing_s
        recording, was_whole = self._recording, running().watcher is not None
        try:
            return execute()
        finally:
            self._importing_s = before_s + _own_time_s() - began_s
            program.is_large |= self._importing_s > LARGE_S
            if was_whole and recording is not None and recording.problem:
                # This module was under way when it happened, so only its parts can be kept.
                is_certain = not recording.problem.startswith("needs")
                program.strikes[name] += _MAX_STRIKES if is_certain else 1

    def _reuse_or_record(
        self, name: str, file: str, execute: Callable[[], Any], program: Program
    ) -> Any:
        began_s = time.thread_time()
        with real_world():
            marks = {saved: _as_now(saved) for saved in self._changed()}
            shape = Shape(marks, self._seen())
        check_s = time.thread_time() - began_s
        options = self._layers[-1].next if self._layers else program.first
        alike = [it for it in options if it.file == file]
        for saved in alike:
            if saved.begins_from == shape.parts and _is_free(saved) and saved.recording.holds():
                self._take(saved)
                return sys.modules[name]
        self._wasted_s += check_s
        if len(alike) >= _MAX_ALTERNATIVES or shape.is_too_large:
            self._live.add(name)
            return self._execute(name, execute, program)
        names, depth, before_s = [name], len(self._layers), self._importing_s
        recording = self._recording = Recording(running(), self._on_import)
        self._recorded, layer = names, None
        try:
            module = self._execute(name, lambda: _then(execute(), recording.stop), program)
            is_worth_it = self._importing_s - before_s + _LEEWAY_S > 2 * check_s
            if not recording.problem and is_worth_it and depth == len(self._layers):
                with real_world(), paid_once():
                    layer = self._save(file, names, recording, marks, shape)
                if layer is not None:
                    options.append(layer)
                    self._enter(layer)
                else:
                    program.strikes[name] += _MAX_STRIKES
            elif not is_worth_it:
                program.strikes[name] += _MAX_STRIKES
            return module
        finally:
            if layer is None:
                recording.spoil("fails")
                self._live.update(names)

    def _save(
        self,
        file: str,
        names: list[str],
        recording: Recording,
        marks: dict[Saved, Saved],
        shape: Shape,
    ) -> Layer | None:
        if Shape(marks, self._seen()).parts != shape.parts:
            recording.spoil("changes what its process made")
            return None
        replaced = {it for it in self._changed() if it not in marks}
        replaced |= {saved for saved, mark in marks.items() if mark.has_changed()}
        modules = {name: sys.modules[name] for name in names if name in sys.modules}
        namespaces = [object.__getattribute__(it, "__dict__") for it in modules.values()]
        state = ImageState([it.state for it in self._layers], namespaces)
        passing = [*shape.new.values(), recording.argv, sys.path]
        state.take([*modules.values(), *recording.held], list(map(_as_now, replaced)), passing)
        if state.problem:
            recording.spoil(state.problem)
            return None
        if state.holds_streams:
            recording.depends_on_streams()
        for earlier in self._layers:
            earlier.state.weak_notes.accept()
        assert self._program is not None
        _store.has_grown |= self._program.is_large
        return Layer(file, modules, state, recording, shape.parts, replaced)

    def _take(self, layer: Layer) -> None:
        _store.has_reused = True
        with real_world():
            layer.state.weak_notes.drop_new()
            changed = layer.state.changed()
            # What the last user left is let go when the run ends, and a finalizer can do nothing.
            self._process.kernel.main.process.on_death.append(list(map(_as_now, changed)).clear)
            for saved in changed:
                saved.put_back()
            for name, module in layer.modules.items():
                parent = name.rpartition(".")[0]
                self._owner.adopt(
                    name, module, parent not in layer.modules and parent not in self._kept
                )
            self._enter(layer)
            _store.subclasses.show_only(layer.state.classes, self._seen())
        for thread_local, values in layer.state.thread_locals:
            _thread._local.__getattribute__(thread_local, "__dict__").update(values)
        layer.recording.repeat()

    def _enter(self, layer: Layer) -> None:
        self._layers.append(layer)
        self._layers[0].user = self
        self._kept.update(layer.modules)

    def _seen(self) -> list[dict[int, object]]:
        return [layer.state.seen for layer in self._layers]

    def _changed(self) -> list[Saved]:
        replaced = set().union(*(layer.replaces for layer in self._layers))
        return [it for layer in self._layers for it in layer.state.changed() if it not in replaced]

    def on_look_up(self, name: str, package_path: Sequence[str] | None) -> None:
        """A later run may have a module on its disk that this one lacks."""
        recording = self._recording
        if recording is None or running().watcher is not recording:
            return
        if package_path is None and any(map(finding.is_on_disk, sys.path)):
            recording.depends_on(("module", name), lambda: _file_of(name))

    def on_use(self, name: str) -> None:
        """A layer can hold no module that is made anew, or put back, for other processes."""
        recording = self._recording
        if recording is None or running().watcher is not recording:
            return
        if (
            name in self._kept
            or name in self._recorded
            or (module := sys.modules.get(name)) is None
        ):
            return
        file = getattr(module, "__dict__", {}).get("__file__") or "<frozen>"
        is_own = file.endswith(".py") and module_state.is_own(name, file)
        if name in self._live:
            recording.spoil(f"needs {name}, which runs each time")
        elif (
            is_own or name == "__main__" or name.partition(".")[0] in module_state.REGISTRY_PACKAGES
        ):
            recording.spoil(f"uses {name}, which is shared")

    def _on_import(
        self,
        module: Any,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> None:
        if level:
            name = importlib.util.resolve_name("." * level + name, globals["__package__"])
        parts = [f"{name}.{it}" for it in fromlist or ()]
        found = getattr(module, "__dict__", {})
        if not parts or any(
            sys.modules.get(it, self) is not found.get(it.rpartition(".")[2]) for it in parts
        ):
            parts += [name] if parts else [name, name.partition(".")[0]]
        for each in parts:
            self.on_use(each)


def _then(result: Any, action: Callable[[], object]) -> Any:
    action()
    return result


def _file_of(name: str) -> str:
    return finding.origin(finding.find(name, None))


def _as_now(saved: Saved) -> Saved:
    try:
        return saved.again()
    except (TypeError, ValueError):  # A buffer that is closed, or an iterator that is used up.
        return Saved(lambda: None, lambda _: None)


def _is_free(layer: Layer) -> bool:
    user = layer.user
    if user is None or user._process.kernel is not running().kernel:
        return True
    if not all(process.dead for process in user._owner.processes()):
        return False
    # The scenario may still hold a list that the last user returned.
    waiting, seen = list(user.lent), user._seen()
    for _ in range(_MAX_LENT_OBJECTS):
        if not waiting:
            return True
        value = waiting.pop()
        if not (callable(value) or type(value).__module__.startswith("simkit.")):
            if type(value) is not tuple and any(address_of(value) in it for it in seen):
                return False
            waiting += gc.get_referents(value) if type(value) is not ModuleType else ()
    return False
