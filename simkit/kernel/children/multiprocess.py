"""`multiprocessing` and `ProcessPoolExecutor`. Their own code runs, on simulated processes."""

from __future__ import annotations

import functools
import io
import itertools
import os
import pickle
import selectors
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from simkit.kernel.children import semaphores
from simkit.kernel.children.child import Child, Program
from simkit.kernel.children.forking import Fork, has_own_main
from simkit.kernel.children.library_globals import (
    Ordered,
    join_children,
    library_globals,
    own_globals,
    with_own_globals,
)
from simkit.kernel.context import living, running
from simkit.kernel.history import is_failed_check
from simkit.kernel.modules import modules_of
from simkit.kernel.net.descriptors import table_of
from simkit.kernel.objects import SimProcess, SimThread
from simkit.kernel.patching import Patches
from simkit.kernel.signals import signals_of

_PACKAGE = "multiprocessing"
_CPUS = 4
_KITS_HANDLES = ("simkit.faults.proxy", "simkit.engine.sim")


def _module(name: str) -> Any:
    """These are loaded only if the code under test wants them."""
    __import__(f"{_PACKAGE}.{name}")
    return sys.modules[f"{_PACKAGE}.{name}"]


class _Descriptor:
    """One on its way to another process, in a pickle."""

    def __init__(self, thread: SimThread, real: Any, fd: int) -> None:
        self._end = table_of(thread.kernel).get(fd)
        self._end.holders += 1

    def __reduce__(self) -> tuple[Any, ...]:
        return semaphores.reference_to(self)

    def detach(self) -> int:
        process = running().process
        self._end.holders -= 1
        return table_of(process.kernel).add(self._end, process)


def _reduce(pickler: Any, value: object) -> Any:
    """A port stands for a client that a real program would make anew, or could pickle."""
    if type(value).__module__ in _KITS_HANDLES and living():
        return semaphores.reference_to(value)
    return NotImplemented


class _Launch:
    """What the library's `Process` holds in place of its `Popen`."""

    def __init__(self, method: str, thread: SimThread, real: Any, target: Any) -> None:
        self.returncode: int | None = None
        self._parent = thread.process
        _module("util")._flush_std_streams()
        prepare = self._fork if method == "fork" else self._spawn
        load, modules = prepare(target)
        self._start_method = target._start_method or method
        main = functools.partial(self._run, load)
        self._child = Child(
            Program(
                target.name, main, modules, is_under_test=True, is_faultable=True, is_buffered=True
            )
        )
        self.pid = self._child.pid
        kernel = thread.kernel
        kernel.record(self._parent.name, "command", f"starts {target.name}", None, kernel.where())
        table = table_of(thread.kernel)
        # Each side learns of the other's end from a pipe that then closes.
        self.sentinel, childs_end = os.pipe()
        self._parents_sentinel, self._own_end = os.pipe()
        for fd in (childs_end, self._parents_sentinel):
            table.share(fd, self._child.process)
            os.close(fd)
        if method == "fork":
            signals_of(self._child.process).handlers = self._handlers

    def _fork(self, target: Any) -> tuple[Callable[[], Any], Any]:
        util = _module("util")
        fork = Fork(self._parent, target, signals_of(self._parent).handlers)
        copy, self._handlers = fork.values
        resets = [
            (function, fork.copier.copies[id(old)][1])
            for (_, _, function), old in sorted(util._afterfork_registry.items())
            if fork.copier.copies.get(id(old), (old, old))[1] is not old
        ]

        def load() -> Any:
            for old, new in fork.copier.copies.values():
                if type(new).__module__ == f"{_PACKAGE}.connection" and new is not old:
                    _disarm_at_death(running().process, new)
            for function, new in resets:
                function(new)
                util.register_after_fork(new, function)
            return copy

        return load, lambda: fork

    def _spawn(self, target: Any) -> tuple[Callable[[], Any], Any]:
        context, spawn, pickled = _module("context"), _module("spawn"), io.BytesIO()
        data = spawn.get_preparation_data(target.name)
        wanted = ["name", "authkey", "sys_path", "sys_argv"]
        if has_script := has_own_main(self._parent):
            wanted += ["init_main_from_name", "init_main_from_path"]
        data = {key: data[key] for key in wanted if key in data} | {"sys_argv": list(sys.argv)}
        context.set_spawning_popen(self)
        try:
            _module("reduction").dump(target, pickled)
        finally:
            context.set_spawning_popen(None)

        def load() -> Any:
            main = ModuleType("__main__")
            for name in ("__main__", "__mp_main__") if has_script else ():
                modules_of(running().process).put(sys.modules, name, main)
            current = _module("process").current_process()
            current._inheriting = True
            spawn.prepare(data)
            loaded = pickle.loads(pickled.getvalue())
            del current._inheriting
            return loaded

        return load, modules_of(self._parent).afresh

    def _run(self, load: Callable[[], Any]) -> None:
        process, library = running().process, _module("process")
        own_globals(process)
        _module("context")._force_start_method(self._start_method)
        own = library._current_process = load()
        parent = (own._parent_name, self._parent.pid, self._parents_sentinel)
        library._parent_process = library._ParentProcess(*parent)
        try:
            own.run()
        except Exception as error:
            # `join` says nothing of it, so it could go unseen.
            if is_failed_check(error):
                process.kernel.fail_with(error, process.name)
            raise
        finally:
            living()
            join_children()

    def duplicate_for_child(self, fd: int) -> int:
        return fd

    def poll(self, flag: int = os.WNOHANG) -> int | None:
        return self.wait(0 if flag else None)

    def wait(self, timeout: float | None = None) -> int | None:
        if self.returncode is None and (returncode := self._child.wait(timeout)) is not None:
            self.returncode = returncode
        return self.returncode

    def terminate(self) -> None:
        self._child.terminate()

    def kill(self) -> None:
        self._child.kill()

    def interrupt(self) -> None:
        self._child.send_signal(2)

    def close(self) -> None:
        os.close(self.sentinel)
        os.close(self._own_end)


def _install_processes(patches: Patches) -> None:
    process, context = _module("process"), _module("context")
    patches.on_undo(library_globals.__init__)  # type: ignore[misc]
    patches.on_undo(lambda: library_globals.activate(library_globals.real))
    main = process.current_process()

    def new_main() -> Any:
        new = object.__new__(type(main))
        config = {"authkey": process.AuthenticationString(b"simkit"), "semprefix": "/mp"}
        vars(new).update(vars(main), _identity=(), _name="MainProcess", _config=config)
        return new

    library_globals.add(
        process,
        _current_process=new_main,
        _parent_process=lambda: None,
        _children=Ordered,
        _process_counter=lambda: itertools.count(1),
    )
    library_globals.add(context._default_context, _actual_context=lambda: None)
    patches.seam(process.BaseProcess, "__init__", with_own_globals)
    patches.seam(process, "_cleanup", with_own_globals)
    for owner in (context.DefaultContext, sys.modules[_PACKAGE]):
        for name in ("get_context", "get_start_method", "set_start_method"):
            patches.seam(owner, name, with_own_globals)
    for name in ("Fork", "Spawn", "ForkServer"):
        kind = getattr(context, f"{name}Process")
        patches.seam(kind, "_Popen", functools.partial(_Launch, name.lower()))
        patches.set(kind, "_Popen", staticmethod(kind._Popen))
    reduction = _module("reduction")
    patches.seam(reduction, "DupFd", _Descriptor)
    patches.set(reduction.ForkingPickler, "reducer_override", _reduce)


def _install_finalizers(patches: Patches) -> None:
    util = _module("util")
    library_globals.add(util, _exiting=bool)
    library_globals.real["finalizers"] = dict(util._finalizer_registry)
    util._finalizer_registry.clear()
    library_globals.finalizers = util._finalizer_registry
    library_globals.activate(library_globals.active)
    _rebind(patches, util.Finalize.__call__, os.getpid)
    patches.seam(util.Finalize, "__init__", with_own_globals)


def _rebind(patches: Patches, function: Any, seam: object) -> None:
    """Replace the last default argument, which was bound to a real call at import."""
    patches.on_undo(functools.partial(setattr, function, "__defaults__", function.__defaults__))
    function.__defaults__ = (*function.__defaults__[:-1], seam)


def _install_connections(patches: Patches) -> None:
    connection = _module("connection").Connection
    for name, seam in (("_close", os.close), ("_send", os.write), ("_recv", os.read)):
        _rebind(patches, getattr(connection, name), seam)
    patches.seam(connection, "__init__", _new_connection)
    patches.seam(_module("connection"), "wait", _wait)


def _wait(thread: SimThread, real: Any, object_list: Any, timeout: float | None = None) -> Any:
    """Python's own spins until the clock passes the deadline, and a virtual one stops on it."""
    with selectors.PollSelector() as selector:
        for source in object_list:
            selector.register(source, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(timeout)]


def _new_connection(
    thread: SimThread, real: Any, connection: Any, *args: Any, **named: Any
) -> None:
    real(connection, *args, **named)
    _disarm_at_death(thread.process, connection)


def _disarm_at_death(process: SimProcess, connection: Any) -> None:
    """Its finalizer would close the number later, when that is someone else's."""
    reference = weakref.ref(connection)
    process.on_death.append(lambda: getattr(reference(), "__dict__", {}).update(_handle=None))


def _install_locks(patches: Patches) -> None:
    native, lock = sys.modules["_multiprocessing"], _module("synchronize").SemLock
    patches.set(native, "SemLock", semaphores.in_a_run(native.SemLock, semaphores.Semaphore))
    # It would draw from a generator that lasts from one run to the next.
    patches.seam(lock, "_make_name", lambda thread, real: "")
    patches.set(lock, "_make_name", staticmethod(lock._make_name))


def _install_memory(patches: Patches) -> None:
    heap = _module("heap")
    patches.set(heap, "BufferWrapper", semaphores.in_a_run(heap.BufferWrapper, semaphores.Memory))


def _install_managers(patches: Patches) -> None:
    library_globals.add(_module("managers").BaseProxy, _address_to_local=dict)


def _install_executors(patches: Patches) -> None:
    executors = sys.modules["concurrent.futures.process"]
    library_globals.add(
        executors, _threads_wakeups=weakref.WeakKeyDictionary, _global_shutdown=bool
    )


def _cpu_count(thread: SimThread, real: Any) -> Any:
    """A pool with no size given must be the same on every machine, for a token to replay."""
    caller = str(sys._getframe(2).f_globals.get("__name__"))
    return _CPUS if caller.startswith((f"{_PACKAGE}.", "concurrent.futures.process")) else real()


def install(patches: Patches) -> None:
    for name in ("cpu_count", "process_cpu_count"):
        if hasattr(os, name):
            patches.seam(os, name, _cpu_count)
    installers = {
        _PACKAGE: _install_processes,
        f"{_PACKAGE}.util": _install_finalizers,
        f"{_PACKAGE}.connection": _install_connections,
        f"{_PACKAGE}.synchronize": _install_locks,
        f"{_PACKAGE}.heap": _install_memory,
        f"{_PACKAGE}.managers": _install_managers,
        "concurrent.futures.process": _install_executors,
    }
    for name, installer in installers.items():
        if name in sys.modules:
            installer(patches)
        else:
            patches.when_imported(name, functools.partial(installer, patches))
