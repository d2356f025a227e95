"""The environment variables that a run starts with. The real ones stay outside it."""

from __future__ import annotations

import contextlib
import os
import re
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from simkit.kernel.objects import SimProcess, SimThread
from simkit.kernel.patching import Patches

Variables = dict[bytes, bytes]

# What programs need to find their own parts. None of these holds a credential.
ALLOWED = re.compile(
    r"PATH|LANG|LANGUAGE|LC_\w+|TZ|USER|LOGNAME|SHELL|(DY)?LD_LIBRARY_PATH|VIRTUAL_ENV|CONDA_PREFIX"
    r"|PYTHON(PATH|HOME)|PYENV_(ROOT|VERSION)|NODE_PATH|JAVA_HOME|GOROOT|GEM_(HOME|PATH)"
)
# A run also shares the kit, the interpreter, its debugger and native libraries with the caller.
_FOR_THE_INTERPRETER = re.compile(r"SIMKIT_\w+|PYTHON(HASHSEED|BREAKPOINT)|TERM|[A-Z]+_NUM_THREADS")
# This machine's folders and proxies mean nothing in a run, even to a subject's file.
_OF_THIS_MACHINE = re.compile(rb"XDG_.*|(?i:.*_proxy)")

_real: Variables = {}
_dummies: Variables = {}
_start: Variables = {}


def at_start() -> Variables:
    return _dummies | _start


def hints(error: BaseException | None) -> list[str]:
    """For the error of `os.environ[name]`, where only the real environment has that name."""
    if type(error) is not KeyError or error.__traceback__ is None:
        return []
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if frame.f_code is not os._Environ.__getitem__.__code__:
        return []
    if os.fsencode(name := error.args[0]) not in _real:
        return []
    return [
        f"{name} is set outside the run, and a run does not inherit it. Pass it with "
        "sim.spawn(..., env={...}) or the subject's `environment`."
    ]


def add_dummies(patches: Patches, keys: Mapping[str, str]) -> None:
    _dummies.update({os.fsencode(name): os.fsencode(value) for name, value in keys.items()})
    patches.on_undo(_dummies.clear)


class _WithReal(Variables):
    """A process's variables over the real ones. What is set here is set in the process."""

    def __init__(self, own: Variables) -> None:
        given = {name: value for name, value in own.items() if _dummies.get(name) != value}
        super().__init__(own | _real | given)
        self.own = own

    def __setitem__(self, name: bytes, value: bytes) -> None:
        super().__setitem__(name, value)
        self.own[name] = value

    def __delitem__(self, name: bytes) -> None:
        super().__delitem__(name)
        self.own.pop(name, None)


def own_variables(process: SimProcess) -> Variables:
    return process.environ.own if isinstance(process.environ, _WithReal) else process.environ


@contextlib.contextmanager
def seen_by(process: SimProcess, *, with_real: bool) -> Iterator[None]:
    """Show the real variables to a process, or hide them again, while it runs a module's code."""
    before, own = process.environ, own_variables(process)
    _use(process, _WithReal(own) if with_real else own)
    try:
        yield
    finally:
        _use(process, _WithReal(own) if before is not own else own)


def _use(process: SimProcess, variables: Variables) -> None:
    if os.environ._data is process.environ:  # type: ignore[attr-defined]
        os.environ._data = os.environb._data = variables  # type: ignore[attr-defined]
    process.environ = variables


def _setdefault(thread: SimThread, real: Any, environ: Any, key: Any, value: Any) -> Any:
    """The first import of a subject's file set the real variable, which must not hide this one."""
    environ[key] = found = real(environ, key, value)
    return found


def allowed(home: str) -> Variables:
    """The real variables that simulated code may see, and its folders."""
    kept = {
        name: value
        for name, value in os.environb.items()
        if ALLOWED.fullmatch(text := os.fsdecode(name)) or _FOR_THE_INTERPRETER.fullmatch(text)
    }
    return kept | dict.fromkeys((b"HOME", b"TMPDIR"), os.fsencode(home))


def install(patches: Patches, home: str) -> None:
    patches.on_undo(_real.clear)
    patches.on_undo(_start.clear)
    for name, value in os.environb.items():
        if not _OF_THIS_MACHINE.fullmatch(name):
            _real[name] = value
    _start.update(allowed(home))
    patches.seam(os._Environ, "setdefault", _setdefault)


def hide_from_c(patches: Patches) -> None:
    """The C library has one copy for all processes. Outside a run, `os.environ` stays as it is."""
    start = at_start()
    patches.on_undo(lambda: _change_c_copy(start, os.environb))
    _change_c_copy(os.environb, start)


def _change_c_copy(old: Mapping[bytes, bytes], new: Mapping[bytes, bytes]) -> None:
    # An inherited variable can have an empty name, which the C library refuses.
    for name in filter(None, old.keys() - new.keys()):
        os.unsetenv(name)
    for name in filter(None, new):
        os.putenv(name, new[name])
