"""What an import reads of its process and does to it, apart from making modules.

Whatever is not known to be harmless or repeatable spoils the recording, and the import then runs
in every process.
"""

from __future__ import annotations

import builtins
import contextlib
import contextvars
import hashlib
import os
import random
import stat
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from simkit.kernel import environment, sources
from simkit.kernel.context import local, real_world, running
from simkit.kernel.disk import QUIET_IN_AN_IMPORT, disk_of
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches
from simkit.sandbox.libraries import LOOK_UPS
from simkit.sandbox.seccomp import WRITE_FLAGS

# Seams, by name.
_HARMLESS = {
    *("_find_and_load", "find_spec", "search", "putenv", "unsetenv", "setdefault", "_gettempdir"),
    *("read", "pread", "fstat", "load_verify_locations", "set_default_verify_paths"),
    *(name for _, name in LOOK_UPS),
}
_READ_A_PATH = {"open", "stat", "listdir"}
_REPEATED = {"register", "unregister", "_register_atexit", "signal", "addHandler", "basicConfig"}
_ARGV_READS = ("__getitem__", "__iter__", "__len__", "__contains__", "__eq__", "__repr__", "index")


class Recording:
    """Watches the calling thread from now until `stop`. Only one can at a time."""

    active: Recording | None = None

    def __init__(self, thread: SimThread, on_import: Callable[..., object]) -> None:
        """`on_import` gets the result and the arguments of each `import` statement."""
        if Recording.active is not None:
            Recording.active.spoil("waits")
        self.problem = ""
        self.held: list[object] = []  # What the actions will hand to later processes.
        self._thread = thread
        self._checks: dict[object, tuple[Callable[[], object], object]] = {}
        self._actions: list[Callable[[], object]] = []
        self._environ = dict(environment.own_variables(thread.process))
        self._context = dict(contextvars.copy_context())
        self._argv, self._path = list(sys.argv), list(sys.path)
        self._events = len(thread.kernel.history)
        self._fixed = _what_must_not_move(thread)
        self._patches = Patches()
        self.depends_on("path", lambda: list(sys.path))
        self._listen(on_import)

    def holds(self) -> bool:
        """Whether the calling process would give the import the same answers."""
        return all(read() == answer for read, answer in self._checks.values())

    def repeat(self) -> None:
        for action in self._actions:
            action()

    def depends_on(self, key: object, read: Callable[[], object]) -> None:
        if key not in self._checks:
            self._checks[key] = (read, None)  # To read it may lead here again.
            self._checks[key] = (read, read())

    def depends_on_streams(self) -> None:
        self.depends_on("streams", lambda: (sys.stdin, sys.stdout, sys.stderr))

    def spoil(self, why: str) -> None:
        self.problem = self.problem or why
        if Recording.active is self:
            Recording.active = self._thread.watcher = None
            self._patches.undo()

    def stop(self) -> None:
        thread, is_whole = self._thread, Recording.active is self
        self.spoil("")
        if not is_whole:
            return
        if _what_must_not_move(thread) != self._fixed or len(thread.kernel.history) != self._events:
            self.problem = "waits, draws a random number, or leaves a file open"
        elif sys.argv != self._argv:
            self.problem = "changes sys.argv"
        now = environment.own_variables(thread.process)
        changed = {name for name, _ in now.items() ^ self._environ.items()}
        self._actions.insert(0, partial(_set_variables, {name: now.get(name) for name in changed}))
        self._actions.insert(0, partial(_set_path, list(sys.path)))
        for variable, value in contextvars.copy_context().items():
            if self._context.get(variable, self) is not value:
                self._do(variable.set, value)
        del self._thread, self._context, self._fixed

    def _do(self, function: Callable[..., object], *args: Any, **kwargs: Any) -> None:
        self._actions.append(partial(function, *args, **kwargs))
        self.held += (args, kwargs)

    def on_seam(self, name: str, seam: Callable[..., Any], args: Any, kwargs: Any) -> None:
        caller = sys._getframe(2)
        if name in _READ_A_PATH:
            how = (*args[1:], kwargs.get("mode", kwargs.get("flags", "r")))[0]
            writes = how & WRITE_FLAGS if isinstance(how, int) else set(how) & set("wax+")
            if writes or kwargs.get("dir_fd") is not None:
                self.spoil("writes a file")
            else:
                self._on_path(
                    args[0] if args else kwargs.get("file", kwargs.get("path")), name == "listdir"
                )
        elif name == "mkdir" and args and not kwargs.get("dir_fd"):
            self._on_path(args[0])
            self._on_path(os.path.dirname(os.path.abspath(args[0])))
            self._actions.append(partial(_make_folder, seam, *args, **kwargs))
        elif name in _REPEATED:
            if name in ("addHandler", "basicConfig"):
                self.depends_on_streams()
            if caller.f_code.co_name != "basicConfig":
                self._do(seam, *args, **kwargs)
        elif name in ("getpid", "__init__") and seam.__module__ in ("os", "weakref"):
            # A library gets the real process id, and its finalizers are not the process's.
            if sources.is_users(caller):
                self.spoil(f"calls {seam.__qualname__}")
        elif name == "seed" and len(args) > 1 and args[1] is not None:
            pass  # A generator of the module's own, which starts alike each time.
        elif name not in _HARMLESS:
            self.spoil(f"calls {name}")

    def on_disk(self, operation: str, path: str) -> None:
        if operation not in QUIET_IN_AN_IMPORT:
            self.spoil("writes a file")
            return
        self._on_path(path, lists=operation == "list")
        self._events += operation != "stat"
        if operation not in ("stat", "mkdir"):
            self._actions.append(partial(_reach_point, operation, path))

    def _on_path(self, path: Any = ".", lists: bool = False) -> None:
        if isinstance(path, int):
            return
        disk, whole = disk_of(self._thread.kernel), os.path.abspath(os.fsdecode(path or "."))
        if disk.has_symlinks:
            self.spoil("may follow a link")
        elif disk.holds(whole) or disk.is_lent(whole):
            self.depends_on((whole, lists), partial(_state_of, whole, lists))

    def _on_variable(self, environ: Any, key: object) -> None:
        with contextlib.suppress(TypeError):
            name = environ.encodekey(key)
            self._checks.setdefault(name, (lambda: _variables().get(name), self._environ.get(name)))

    def _on_all_variables(self, environ: object) -> None:
        self._checks["environ"] = (_variables, self._environ)

    def _listen(self, on_import: Callable[..., object]) -> None:
        """For what is no seam, since no run needs it to be one."""
        patches, thread = self._patches, self._thread

        def before(owner: Any, name: str, hear: Callable[..., object], arity: int) -> None:
            real = getattr(owner, name)

            def listening(*args: Any, **kwargs: Any) -> Any:
                if local.sim_thread is thread and thread.watcher is self:
                    hear(*args[:arity])
                return real(*args, **kwargs)

            patches.set(owner, name, listening)

        for name in ("__getitem__", "__setitem__", "__delitem__"):
            before(os._Environ, name, self._on_variable, 2)
        for name in ("__iter__", "__len__", "__repr__"):
            before(os._Environ, name, self._on_all_variables, 1)
        for name in ("lstat", "access"):
            before(os, name, self._on_path, 1)
        before(os, "getcwd", lambda: self.depends_on("cwd", lambda: os.getcwd()), 0)
        for name in ("stdout", "stderr"):
            if hasattr(getattr(sys, name), "__dict__"):
                before(getattr(sys, name), "write", partial(self._do, _write, name), 1)
        watched: Any = type("list", (list,), {})
        for name in _ARGV_READS:
            before(watched, name, partial(self.depends_on, "argv", lambda: sys.argv[:]), 0)
        self._watch_argv(watched(sys.argv))
        real_import = builtins.__import__

        def watched_import(*args: Any, **kwargs: Any) -> Any:
            module = real_import(*args, **kwargs)
            if local.sim_thread is thread and thread.watcher is self:
                on_import(module, *args, **kwargs)
            return module

        patches.set(builtins, "__import__", watched_import)
        Recording.active = thread.watcher = self

    def _watch_argv(self, watched: list[str]) -> None:
        process, plain = self._thread.process, sys.argv

        def put_back() -> None:
            plain[:] = list.__iter__(watched)
            if sys.argv is watched:
                sys.argv = plain
            if process.argv is watched:
                process.argv = plain

        self.argv = sys.argv = watched
        self._patches.on_undo(put_back)


def _what_must_not_move(thread: SimThread) -> tuple[object, ...]:
    kernel, drawn = thread.kernel, None
    if numpy_random := sys.modules.get("numpy.random"):
        _, words, used, *_ = numpy_random.get_state()
        drawn = None if used == len(words) else (bytes(words), used)  # None until the first draw.
    with real_world():
        counts = kernel.steps, kernel.serial, len(disk_of(kernel).open_files), os.getcwd()
    return (*counts, random.getstate(), drawn)


def _state_of(path: str, lists: bool) -> object:
    with real_world():
        try:
            found = os.lstat(path)
            if not stat.S_ISREG(found.st_mode):
                return found.st_mode, lists and sorted(os.listdir(path))
            with open(path, "rb") as file:
                return found.st_mode, found.st_mtime, hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            return error.errno


def _variables() -> dict[bytes, bytes]:
    return environment.own_variables(running().process)


def _set_variables(changes: dict[bytes, bytes | None]) -> None:
    variables = running().process.environ
    for name, value in changes.items():
        if value is None:
            del variables[name]
        else:
            variables[name] = value


def _set_path(path: list[str]) -> None:
    sys.path[:] = path


def _write(stream: str, text: str) -> None:
    getattr(sys, stream).write(text)


def _make_folder(mkdir: Callable[..., object], *args: Any, **kwargs: Any) -> None:
    with contextlib.suppress(OSError):
        mkdir(*args, **kwargs)


def _reach_point(operation: str, path: str) -> None:
    disk_of(running().kernel).point(running(), operation, path)
