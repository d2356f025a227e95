"""The rest of the operating system: entropy, process ids, and what is refused."""

from __future__ import annotations

import _thread
import functools
import os
import random
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from simkit.kernel import alarms, exits, files, pids, signals, sources
from simkit.kernel.context import in_the_real_world, local
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches
from simkit.sandbox import libraries

_STARTERS_OF_PROCESSES = ("multiprocessing.", "concurrent.futures.process")
# By audit event. These are caught here, with a fuller report, before the sandbox has to.
_REFUSED = {
    "socket.connect": ("connect", "connect a real socket to {1!r}"),
    "socket.bind": ("listen", "bind a real socket to {1!r}"),
    "socket.sendto": ("connect", "send a real datagram to {1!r}"),
    "socket.getaddrinfo": ("connect", "look up the real host {0!r}"),
    "socket.gethostbyname": ("connect", "look up the real host {0!r}"),
    "socket.gethostbyaddr": ("connect", "look up the real host {0!r}"),
    "subprocess.Popen": ("program", "run the real program {0!r}"),
    "os.system": ("program", "run the real command {0!r}"),
    "os.exec": ("program", "run the real program {0!r}"),
    "os.posix_spawn": ("program", "run the real program {0!r}"),
    "os.fork": ("program", "fork a real process"),
    "os.forkpty": ("program", "fork a real process"),
    "os.kill": ("signal", "signal the real process {0}"),
    "os.killpg": ("signal", "signal the real process group {0}"),
    "signal.pthread_kill": ("signal", "signal a real thread"),
}


def _refuse(event: str, thread: SimThread, *args: Any) -> None:
    kind, template = _REFUSED[event]
    thread.kernel.escape(thread, kind, template.format(*args))


def _audit_sqlite(thread: SimThread, database: Any) -> None:
    # SQLite does its own I/O and waits on its locks in real time.
    if os.fsdecode(database) not in ("", ":memory:"):
        thread.kernel.escape(thread, "write", "open an SQLite file other than by sqlite3.connect")


_AUDITED: dict[str, Callable[..., None]] = {
    **files.AUDITED,
    **{event: functools.partial(_refuse, event) for event in _REFUSED},
    "sqlite3.connect": _audit_sqlite,
}


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _AUDITED and (thread := local.sim_thread) is not None:
        if thread.process.dead:
            thread.unwind()
        _AUDITED[event](thread, *args)


@functools.cache
def _add_audit_hook() -> None:
    """Once for the life of the interpreter: a hook cannot be removed."""
    sys.addaudithook(_audit)


def _urandom(thread: SimThread, real: Any, size: int, flags: int = 0) -> bytes:
    return thread.kernel.entropy.randbytes(size)


def _seed(thread: SimThread, real: Any, generator: Any, a: Any = None, version: int = 2) -> None:
    real(generator, thread.kernel.entropy.getrandbits(64) if a is None else a, version)


def _seed_module(thread: SimThread, real: Any, a: Any = None, version: int = 2) -> None:
    _seed(thread, lambda _, *args: real(*args), None, a, version)


def _temporary_names(thread: SimThread, real: Any) -> Iterator[str]:
    # Counted, not drawn, so that a report reads the same under any seed.
    while True:
        thread.kernel.temporary_files += 1
        yield f"{thread.kernel.temporary_files:04}"


def _getpid(thread: SimThread, real: Any) -> int:
    """A shared library gets the real id, or it would think it had forked and drop its locks."""
    caller = sys._getframe(2)
    is_told = thread.process.is_forked or sources.is_users(caller)
    if is_told or str(caller.f_globals.get("__name__")).startswith(_STARTERS_OF_PROCESSES):
        return thread.process.pid
    return int(real())


def _start_raw_thread(thread: SimThread, real: Any, *args: Any) -> None:
    thread.kernel.escape(thread, "thread", "start a thread without the threading module")


def _ignore(thread: SimThread, real: Any, *args: Any, **kwargs: Any) -> None:
    pass


def install(patches: Patches) -> None:
    _add_audit_hook()
    patches.seam(os, "urandom", _urandom)
    patches.seam(random, "_urandom", _urandom)
    if hasattr(os, "getrandom"):
        patches.seam(os, "getrandom", _urandom)
    patches.seam(random.Random, "seed", _seed)
    patches.seam(random, "seed", _seed_module)
    patches.seam(tempfile, "_get_candidate_names", _temporary_names)
    patches.seam(tempfile, "_gettempdir", lambda thread, real: thread.kernel.root)
    patches.seam(os, "getpid", _getpid, when_dead=True)
    patches.seam(_thread, "start_new_thread", _start_raw_thread)
    # os.environ is per process; the C library's copy of it must not change.
    patches.seam(os, "putenv", _ignore)
    patches.seam(os, "unsetenv", _ignore)
    for seams in (signals, pids, alarms, exits):
        seams.install(patches)
    for owner, name in libraries.LOOK_UPS:
        patches.seam(owner, name, in_the_real_world)
    patches.seam(uuid, "getnode", lambda thread, real: 0x020000000001)
