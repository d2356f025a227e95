"""`subprocess`, asyncio's subprocesses, `os.system` and `shutil.which`.

`Popen` stays Python's own class, with its pipes and timeouts. Only the start and the waits differ.
"""

from __future__ import annotations

import asyncio
import dataclasses
import errno
import functools
import inspect
import os
import shutil
import subprocess
import sys
from asyncio import unix_events
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from simkit.kernel import commands
from simkit.kernel.children.child import Child, Environ, Program, Programs
from simkit.kernel.children.waiting import wait_status
from simkit.kernel.context import real_world, running
from simkit.kernel.disk import disk_of
from simkit.kernel.loop import SimLoop
from simkit.kernel.net.descriptors import is_simulated, table_of
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches

_PIPE_ENDS = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
_signature = functools.cache(inspect.signature)


def _words(values: Sequence[Any]) -> list[str]:
    words = [os.fsdecode(value) for value in values]
    if any("\0" in word for word in words):
        raise ValueError("embedded null byte")
    return words


def _environ(env: Mapping[Any, Any] | None) -> Environ:
    given = os.environb if env is None else env
    environ = {os.fsencode(name): os.fsencode(value) for name, value in given.items()}
    if any(b"=" in name for name in environ):
        raise ValueError("illegal environment variable name")
    return environ


def _folder(cwd: Any) -> str:
    with real_world():
        folder = os.path.abspath(os.fsdecode(os.curdir if cwd is None else cwd))
        if os.path.isdir(folder):
            return folder
        number = errno.ENOTDIR if os.path.exists(folder) else errno.ENOENT
    raise OSError(number, os.strerror(number), cwd)


def _prepare(thread: SimThread, argv: list[str], cwd: str, environ: Environ) -> Program:
    programs: Programs | None = thread.kernel.programs
    if programs is None:
        thread.kernel.escape(thread, "program", f"run the real program {argv[0]!r}")
    return programs.prepare(thread, argv, cwd, environ)


def _execute_child(thread: SimThread, real: Any, popen: Any, *args: Any) -> None:
    given = _signature(real).bind(popen, *args).arguments
    command = given["args"]
    if isinstance(command, os.PathLike) and given["shell"]:
        raise TypeError("path-like args is not allowed when shell is true")
    argv = _words([command] if isinstance(command, str | bytes | os.PathLike) else list(command))
    argv = ["/bin/sh", "-c", *argv] if given["shell"] else argv
    argv[0] = os.fsdecode(given["executable"] or argv[0])
    cwd, environ = _folder(given["cwd"]), _environ(given["env"])
    program = _prepare(thread, argv, cwd, environ)
    before = given["preexec_fn"]
    # A parent counts on the new group as soon as the call returns.
    leads_session = given["start_new_session"] or before is os.setsid
    leads_group = leads_session or before is os.setpgrp or given["process_group"] == 0
    if before not in (None, os.setsid, os.setpgrp):
        program = dataclasses.replace(program, main=_in_turn(before, program.main))
    ends = [given[name] for name in ("p2cread", "c2pwrite", "errwrite")]
    fds = [number if fd == -1 else fd for number, fd in enumerate(ends)]
    child = popen._simkit_child = Child(program, fds, environ, cwd)
    process, popen.pid = child.process, child.pid
    if leads_group or given["process_group"] > 0:
        process.group = child.pid if leads_group else given["process_group"]
    if leads_session:
        process.session = child.pid
    for fd in filter(is_simulated, given["pass_fds"]):
        table_of(thread.kernel).share(fd, process)
    popen._close_pipe_fds(*(given[name] for name in _PIPE_ENDS))


def _in_turn(first: Callable[[], object], second: Callable[[], object]) -> Callable[[], object]:
    return lambda: (first(), second())[1]


def _poll(thread: SimThread, real: Any, popen: Any, *args: Any, **kwargs: Any) -> Any:
    if not hasattr(popen, "_simkit_child"):
        return real(popen, *args, **kwargs)
    if popen.returncode is None:
        popen.returncode = popen._simkit_child.wait(0)
    return popen.returncode


def _wait(thread: SimThread, real: Any, popen: Any, timeout: float | None) -> Any:
    if not hasattr(popen, "_simkit_child"):
        return real(popen, timeout)
    if popen.returncode is None:
        if (returncode := popen._simkit_child.wait(timeout)) is None:
            raise subprocess.TimeoutExpired(popen.args, timeout or 0)
        popen.returncode = returncode
    return popen.returncode


def _check_timeout(
    thread: SimThread, real: Any, popen: Any, endtime: float | None, *args: Any, **kwargs: Any
) -> None:
    """Python waits for the clock to pass the deadline, and a virtual one stops right on it."""
    real(popen, endtime and endtime - 1e-6, *args, **kwargs)


def _system(thread: SimThread, real: Any, command: Any) -> int:
    argv = ["/bin/sh", "-c", *_words([command])]
    returncode = Child(_prepare(thread, argv, os.getcwd(), _environ(None))).wait()
    assert returncode is not None
    return wait_status(returncode)


def which(thread: SimThread, name: str) -> str | None:
    """What this machine has installed plays no part, apart from Python and its scripts."""
    programs: Programs = thread.kernel.programs
    if programs.is_missing(os.path.basename(name)):
        return None
    if path := programs.path_of(os.path.basename(name)):
        return name if os.sep in name else path
    command = commands.find([name, "--version"], os.getcwd(), thread.process.environ)
    return (command.file or sys.executable) if command else None


def _which(thread: SimThread, real: Any, cmd: Any, *args: Any, **kwargs: Any) -> Any:
    with real_world():
        found = real(cmd, *args, **kwargs)
    if thread.kernel.programs is None:
        return found
    if found and disk_of(thread.kernel).holds(os.path.abspath(os.fsdecode(found))):
        return found
    path = which(thread, os.fsdecode(cmd))
    return os.fsencode(path) if path and isinstance(cmd, bytes) else path


class _Transport(unix_events._UnixSubprocessTransport):  # type: ignore[name-defined, misc]
    def __del__(self) -> None:
        """It may outlive its run, and has nothing real to close."""


async def _make_transport(loop: SimLoop, protocol: Any, *args: Any, **options: Any) -> Any:
    connected = loop.create_future()
    transport = _Transport(loop, protocol, *args, waiter=connected, **options)
    child: Child = transport._proc._simkit_child

    def exited() -> None:
        if not (loop.is_closed() or loop.process.dead):
            loop.call_soon(lambda: transport._process_exited(child.reap()))

    child.on_exit.append(exited)
    if child.process.dead:
        exited()
    try:
        await connected
    except (Exception, asyncio.CancelledError):
        running()
        transport.close()
        await transport._wait()
        raise
    return transport


def install(patches: Patches) -> None:
    patches.seam(subprocess.Popen, "_execute_child", _execute_child)
    patches.seam(subprocess.Popen, "_internal_poll", _poll)
    patches.seam(subprocess.Popen, "_wait", _wait)
    patches.seam(subprocess.Popen, "_check_timeout", _check_timeout)
    patches.seam(os, "system", _system)
    patches.seam(shutil, "which", _which)
    patches.set(SimLoop, "_make_subprocess_transport", _make_transport)
