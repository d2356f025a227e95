"""The rest of the operating system: entropy, process ids, signals, and what is refused."""

from __future__ import annotations

import _thread
import atexit
import functools
import os
import platform
import random
import signal
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from simkit.kernel import files, sources
from simkit.kernel.context import local, real_world
from simkit.kernel.patching import Patches
from simkit.kernel.strand import Strand

_REFUSED = {
    "socket.connect": "connect a real socket to {1!r}",
    "socket.bind": "bind a real socket to {1!r}",
    "socket.sendto": "send a real datagram to {1!r}",
    "socket.getaddrinfo": "look up the real host {0!r}",
    "socket.gethostbyname": "look up the real host {0!r}",
    "socket.gethostbyaddr": "look up the real host {0!r}",
    "subprocess.Popen": "run the real program {0!r}",
    "os.system": "run the real command {0!r}",
    "os.exec": "run the real program {0!r}",
    "os.posix_spawn": "run the real program {0!r}",
    "os.fork": "fork a real process",
    "os.forkpty": "fork a real process",
    "os.kill": "signal the real process {0}",
    "os.killpg": "signal the real process group {0}",
}


def _refuse(template: str, strand: Strand, *args: Any) -> None:
    strand.kernel.escape(strand, template.format(*args))


def _audit_sqlite(strand: Strand, database: Any) -> None:
    # SQLite does its own I/O and waits on its locks in real time.
    if os.fsdecode(database) not in ("", ":memory:"):
        strand.kernel.escape(strand, "open an SQLite file other than by sqlite3.connect")


_AUDITED: dict[str, Callable[..., None]] = {
    **files.AUDITED,
    **{event: functools.partial(_refuse, text) for event, text in _REFUSED.items()},
    "sqlite3.connect": _audit_sqlite,
}


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _AUDITED and (strand := local.strand) is not None:
        if strand.process.dead:
            strand.unwind()
        _AUDITED[event](strand, *args)


@functools.cache
def _add_audit_hook() -> None:
    """Once for the life of the interpreter: a hook cannot be removed."""
    sys.addaudithook(_audit)


def _urandom(strand: Strand, real: Any, size: int) -> bytes:
    return strand.kernel.entropy.randbytes(size)


def _seed(strand: Strand, real: Any, generator: Any, a: Any = None, version: int = 2) -> None:
    real(generator, strand.kernel.entropy.getrandbits(64) if a is None else a, version)


def _seed_module(strand: Strand, real: Any, a: Any = None, version: int = 2) -> None:
    _seed(strand, lambda _, *args: real(*args), None, a, version)


def _temporary_names(strand: Strand, real: Any) -> Iterator[str]:
    # Counted, not drawn, so that a story reads the same under any seed.
    while True:
        strand.kernel.temporary_files += 1
        yield f"{strand.kernel.temporary_files:04}"


def _getpid(strand: Strand, real: Any) -> int:
    """A shared library gets the real id, or it would think it had forked and drop its locks."""
    caller = sys._getframe(2)
    return strand.process.pid if sources.is_users(caller) else int(real())


def _kill(strand: Strand, real: Any, pid: int, number: int) -> None:
    """Enough for a pid file: signal 0 asks, and a terminating signal kills."""
    for process in strand.kernel.incarnations:
        if process.pid == pid:
            if process.dead:
                raise ProcessLookupError(3, "No such process")
            if number and process.handle is not None:
                process.handle.kill()
            if not number or process.handle is not None:
                return
    if number:
        _refuse(_REFUSED["os.kill"], strand, pid)
    with real_world():
        if pid != os.getpid():
            raise ProcessLookupError(3, "No such process")


def _start_raw_thread(strand: Strand, real: Any, *args: Any) -> None:
    strand.kernel.escape(strand, "start a thread without the threading module")


def _exit(strand: Strand, real: Any, status: int = 1) -> None:
    if strand.process.handle is None:
        strand.kernel.escape(strand, "end the interpreter")
    strand.process.handle.kill()


def _in_the_real_world(strand: Strand, real: Any, *args: Any, **kwargs: Any) -> Any:
    with real_world():
        return real(*args, **kwargs)


def _ignore(strand: Strand, real: Any, *args: Any, **kwargs: Any) -> None:
    pass


def install(patches: Patches) -> None:
    _add_audit_hook()
    patches.seam(os, "urandom", _urandom)
    patches.seam(random, "_urandom", _urandom)
    patches.seam(random.Random, "seed", _seed)
    patches.seam(random, "seed", _seed_module)
    patches.seam(tempfile, "_get_candidate_names", _temporary_names)
    patches.seam(tempfile, "_gettempdir", lambda strand, real: strand.kernel.disk.root)
    patches.seam(os, "getpid", _getpid, when_dead=True)
    patches.seam(_thread, "start_new_thread", _start_raw_thread)
    patches.seam(os, "kill", _kill)
    patches.seam(os, "_exit", _exit)
    patches.seam(os, "abort", _exit)
    # os.environ is per process; the C library's copy of it must not change.
    patches.seam(os, "putenv", _ignore)
    patches.seam(os, "unsetenv", _ignore)
    patches.seam(signal, "signal", lambda strand, real, number, handler: signal.SIG_DFL)
    patches.seam(atexit, "register", lambda strand, real, function, *args, **kwargs: function)
    # These run a harmless program behind the caller's back.
    patches.seam(platform, "platform", _in_the_real_world)
    patches.seam(platform, "processor", _in_the_real_world)
    patches.seam(uuid, "getnode", lambda strand, real: 0x020000000001)
