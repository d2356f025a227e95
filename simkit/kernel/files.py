"""Turns ordinary file operations into points where threads switch and faults are injected.

Operations on a path arrive as audit events, whatever name the function was imported under.
Operations on an open file raise no such event, so those functions are wrapped.
"""

from __future__ import annotations

import builtins
import functools
import io
import os
import shutil
import sys
import weakref
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

from simkit.kernel.context import living, local, real_world
from simkit.kernel.disk import OpenFile, disk_of, parked
from simkit.kernel.net import pipes
from simkit.kernel.net.descriptors import is_simulated
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches
from simkit.kernel.wallclock import wall_time_s
from simkit.sandbox import unsupervised
from simkit.sandbox.policy import HARMLESS_DEVICES
from simkit.sandbox.seccomp import CHECKED_OPEN, WRITE_FLAGS

_HARMLESS = (*HARMLESS_DEVICES, "/dev/stdout", "/dev/stderr")
_mounts: dict[str, str] = {}


def mount(patches: Patches, folders: Mapping[str, str]) -> None:
    """In a run, the files in each of these folders are read from the real folder beside it."""
    _mounts.update(folders)
    patches.on_undo(_mounts.clear)


def _mounted(path: Any) -> Any:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    for folder, real in _mounts.items() if isinstance(text, str) else ():
        if text == folder or text.startswith(f"{folder}/"):
            return real + text[len(folder) :]
    return path


def _inside(thread: SimThread, path: Any, dir_fd: int | None, change: str | None) -> str | None:
    """The absolute path if it is on the run's disk. A `change` anywhere else is an escape."""
    disk = disk_of(thread.kernel)
    if isinstance(path, int):
        file = disk.open_files.get(path)
        return file.path if file else None
    absolute = disk.absolute(path, dir_fd)
    if disk.holds(absolute):
        return absolute
    is_harmless = change == "write" and absolute in _HARMLESS
    if change and not (is_harmless or disk.is_lent(absolute)):
        thread.kernel.escape(thread, "write", f"{change} {absolute}, outside the run's disk")
    return None


def _audit_open(thread: SimThread, path: Any, mode: object, flags: int) -> None:
    if isinstance(path, int):
        return
    if inside := _inside(thread, path, None, "write" if flags & WRITE_FLAGS else None):
        with real_world():
            is_new = flags & os.O_CREAT and not os.path.exists(inside)
        operation = "create" if is_new else "truncate" if flags & os.O_TRUNC else "open"
        disk_of(thread.kernel).point(thread, operation, inside)
        if flags & os.O_TRUNC:
            disk_of(thread.kernel).will_change(thread, inside)


def _audit_move(operation: str, thread: SimThread, old: Any, new: Any, *dir_fds: int) -> None:
    source = _inside(thread, old, dir_fds[0], operation)
    target = _inside(thread, new, dir_fds[1], "write")
    if source or target:
        ends = (path or "a real folder" for path in (source, target))
        disk_of(thread.kernel).point(thread, operation, " to ".join(ends))
    if target and operation == "rename":
        disk_of(thread.kernel).settled(target)


def _audit_symlink(thread: SimThread, target: Any, path: Any, dir_fd: int) -> None:
    if inside := _inside(thread, path, dir_fd, "write"):
        disk_of(thread.kernel).point(thread, "link", inside)
        disk_of(thread.kernel).has_symlinks = True


def _audit_remove(thread: SimThread, path: Any, dir_fd: int) -> None:
    folder, name = os.path.split(os.fsdecode(path))
    # Removing a link does not touch what it points at.
    if inside := _inside(thread, folder or ".", dir_fd, f"remove {name} from"):
        disk_of(thread.kernel).point(thread, "remove", os.path.join(inside, name))
        disk_of(thread.kernel).settled(os.path.join(inside, name))


def _audit_mkdir(thread: SimThread, path: Any, mode: int, dir_fd: int) -> None:
    with real_world():
        exists = os.path.isdir(disk_of(thread.kernel).absolute(path, dir_fd))
    if inside := _inside(thread, path, dir_fd, None if exists else "make"):
        disk_of(thread.kernel).point(thread, "stat" if exists else "mkdir", inside)


def _audit_truncate(thread: SimThread, path: Any, length: int) -> None:
    if inside := _inside(thread, path, None, "truncate"):
        disk_of(thread.kernel).point(thread, "truncate", inside)
        disk_of(thread.kernel).will_change(thread, path if isinstance(path, int) else inside)


def _audit_list(thread: SimThread, path: Any) -> None:
    if inside := _inside(thread, "." if path is None else path, None, None):
        disk_of(thread.kernel).point(thread, "list", inside)


def _audit_metadata(thread: SimThread, path: Any, *details: Any) -> None:
    _inside(thread, path, details[-1], "change")


AUDITED: dict[str, Callable[..., None]] = {
    "open": _audit_open,
    "os.rename": functools.partial(_audit_move, "rename"),
    "os.link": functools.partial(_audit_move, "link"),
    "os.symlink": _audit_symlink,
    "os.remove": _audit_remove,
    "os.rmdir": _audit_remove,
    "os.mkdir": _audit_mkdir,
    "os.truncate": _audit_truncate,
    "os.listdir": _audit_list,
    "os.scandir": _audit_list,
    "os.chmod": _audit_metadata,
    "os.chown": _audit_metadata,
    "os.utime": _audit_metadata,
}


def _as_point(thread: SimThread | None, operation: str, fd: int, call: Callable[[], Any]) -> Any:
    """Make `call` on an open file a switch and fault point, if the file is on the run's disk."""
    if thread is None or fd not in (disk := disk_of(thread.kernel)).open_files:
        return call()
    disk.point(thread, operation, disk.open_files[fd].path)
    if operation == "read":
        return call()
    disk.will_change(thread, fd)
    result = call()
    disk.stamp(thread, fd)
    return result


class SimFileIO(io.FileIO):
    """The raw layer under Python's own buffers, so a kill loses what was never flushed."""

    def write(self, data: Any, /) -> Any:
        return _as_point(living(), "write", self.fileno(), functools.partial(super().write, data))

    def truncate(self, size: int | None = None, /) -> Any:
        call = functools.partial(super().truncate, size)
        return _as_point(living(), "truncate", self.fileno(), call)

    def read(self, size: Any = -1, /) -> Any:
        return _as_point(living(), "read", self.fileno(), functools.partial(super().read, size))

    def readall(self) -> Any:
        return _as_point(living(), "read", self.fileno(), super().readall)

    def readinto(self, into: Any, /) -> Any:
        return _as_point(living(), "read", self.fileno(), functools.partial(super().readinto, into))

    def close(self) -> None:
        thread = local.sim_thread
        if thread and not self.closed and self.closefd:
            disk = disk_of(thread.kernel)
            if self.fileno() in disk.open_files:
                disk.closed(self.fileno())
        super().close()


def _open_checked(path: Any, flags: int) -> int:
    """The path is on the run's disk, and its audit event has been raised already."""
    with real_world():
        return os.open(path, flags | CHECKED_OPEN, 0o666)


def _open(
    thread: SimThread,
    real: Any,
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Any = None,
) -> Any:
    if is_simulated(file):
        return pipes.open_file(thread, file, mode, buffering, (encoding, errors, newline), closefd)
    path = _inside(thread, file, None, None)
    if path is None or ("b" in mode and (encoding or errors or newline is not None)):
        return real(_mounted(file), mode, buffering, encoding, errors, newline, closefd, opener)
    disk = disk_of(thread.kernel)
    name = file if isinstance(file, int) else os.fspath(file)
    raw = SimFileIO(name, mode.replace("t", ""), closefd, opener or _open_checked)
    entry = disk.open_files.setdefault(raw.fileno(), OpenFile(thread.process, path))
    if closefd:
        # The descriptor must close when the object is dropped, so the table holds it weakly.
        entry.raw = weakref.ref(raw)
    if "w" in mode or "x" in mode:
        disk.stamp(thread, raw.fileno())
    if buffering == 0:
        return raw
    layer: Any = io.BufferedWriter if raw.writable() else io.BufferedReader
    layer = io.BufferedRandom if "+" in mode else layer
    buffered: Any = layer(raw, buffering if buffering > 1 else io.DEFAULT_BUFFER_SIZE)
    if "b" not in mode:
        buffered = io.TextIOWrapper(buffered, encoding, errors, newline, buffering == 1)
        vars(buffered)["mode"] = mode
    entry.buffered = weakref.ref(buffered)
    return buffered


def _os_open(
    thread: SimThread,
    real: Any,
    path: Any,
    flags: int,
    mode: int = 0o777,
    *,
    dir_fd: Any = None,
) -> int:
    disk = disk_of(thread.kernel)
    if dir_fd is not None:
        # The audit event does not say which directory a relative path starts from.
        path = os.path.join(disk.absolute("", dir_fd), os.fsdecode(path))
    inside = _inside(thread, path, None, None)
    fd: int = real(path, flags | (CHECKED_OPEN if inside else 0), mode)
    if inside:
        disk.open_files[fd] = OpenFile(thread.process, inside)
        if flags & (os.O_CREAT | os.O_TRUNC) and not os.fstat(fd).st_size:
            disk.stamp(thread, fd)
    return fd


def _os_dup(thread: SimThread, real: Any, fd: int) -> int:
    if is_simulated(fd):
        return pipes.dup(thread, fd)
    copy: int = real(fd)
    if file := disk_of(thread.kernel).open_files.get(fd):
        disk_of(thread.kernel).open_files[copy] = OpenFile(thread.process, file.path)
    return copy


def _os_transfer(operation: str, thread: SimThread, real: Any, fd: int, *args: Any) -> Any:
    if is_simulated(fd):
        return getattr(pipes, operation)(thread, fd, *args)
    return _as_point(thread, operation, fd, functools.partial(real, fd, *args))


def _os_fsync(thread: SimThread, real: Any, fd: Any) -> None:
    disk = disk_of(thread.kernel)
    fd = fd if isinstance(fd, int) else fd.fileno()
    if fd not in disk.open_files:
        real(fd)
        return
    disk.point(thread, "fsync", disk.open_files[fd].path)
    disk.settled(fd)


def _os_stat(thread: SimThread, real: Any, path: Any, **options: Any) -> Any:
    if inside := _inside(thread, path, options.get("dir_fd"), None):
        disk_of(thread.kernel).point(thread, "stat", inside)
    return real(_mounted(path), **options)


def _os_utime(thread: SimThread, real: Any, path: Any, times: Any = None, **options: Any) -> Any:
    if times is None and "ns" not in options:
        times = (wall_time_s(thread),) * 2
    return real(path, times, **options)


def _os_symlink(thread: SimThread, real: Any, src: Any, dst: Any, *args: Any, **named: Any) -> None:
    real(src, dst, *args, **named)
    _stamp_new(thread, dst, named.get("dir_fd"))


def _stamp_new(thread: SimThread, path: Any, dir_fd: int | None) -> None:
    """Folders and symbolic links are both used as locks that expire by age."""
    folder, name = os.path.split(os.fsdecode(path).rstrip(os.sep))
    if inside := _inside(thread, folder or ".", dir_fd, None):
        disk_of(thread.kernel).stamp(thread, os.path.join(inside, name))


def _are_plain(paths: tuple[Any, ...]) -> bool:
    return all(
        (type(it) is str or isinstance(it, PurePath)) and "\0" not in str(it) for it in paths
    )


def _without_supervisor(
    event: str,
    change: Callable[..., bool],
    paths: int,
    thread: SimThread,
    real: Any,
    *args: Any,
    **named: Any,
) -> None:
    """The audit hook checks the paths, and to ask the supervisor as well is slow."""
    if named or len(args) != paths or not _are_plain(args):
        real(*args, **named)
        return
    sys.audit(event, *map(str, args), *[-1] * paths)
    if not change(*map(str, args)):
        with real_world():
            real(*args)


def _os_mkdir(thread: SimThread, real: Any, path: Any, mode: int = 0o777, **named: Any) -> None:
    if named or not _are_plain((path,)):
        real(path, mode, **named)
    else:
        sys.audit("os.mkdir", str(path), mode, -1)
        if not unsupervised.mkdir(str(path), mode):
            with real_world():
                real(path, mode)
    _stamp_new(thread, path, named.get("dir_fd"))


def _os_listdir(thread: SimThread, real: Any, path: Any = None) -> Any:
    # File systems differ in their order, and a token must replay on another machine.
    return sorted(real(_mounted(path)))


def _closing(real: Callable[[int], None]) -> Callable[[int], None]:
    def close(fd: int) -> None:
        thread = local.sim_thread
        if thread is not None and is_simulated(fd):
            pipes.close(thread, fd)
            return
        if fd in parked:
            parked.remove(fd)
        elif thread is not None and fd in disk_of(thread.kernel).open_files:
            disk_of(thread.kernel).closed(fd)
        elif thread is not None and thread.process.dead:
            return
        real(fd)

    return close


def install(patches: Patches) -> None:
    patches.seam(builtins, "open", _open)
    patches.seam(io, "open", _open)
    patches.seam(os, "open", _os_open)
    patches.seam(os, "mkdir", _os_mkdir)
    patches.seam(os, "symlink", _os_symlink)
    for name in ("rename", "replace"):
        rename = functools.partial(_without_supervisor, "os.rename", unsupervised.rename, 2)
        patches.seam(os, name, rename)
    for name in ("remove", "unlink"):
        remove = functools.partial(_without_supervisor, "os.remove", unsupervised.unlink, 1)
        patches.seam(os, name, remove)
    # shutil's fast copies go from descriptor to descriptor, past every seam.
    for flag in ("_USE_CP_SENDFILE", "_USE_CP_COPY_FILE_RANGE", "_HAS_FCOPYFILE"):
        patches.set(shutil, flag, False)
    patches.seam(os, "dup", _os_dup)
    patches.seam(os, "stat", _os_stat)
    patches.seam(os, "utime", _os_utime)
    patches.seam(os, "listdir", _os_listdir)
    patches.seam(os, "sync", lambda thread, real: disk_of(thread.kernel).sync_all())
    patches.replace(os, "close", _closing(os.close))
    for name in ("read", "pread", "write", "pwrite"):
        patches.seam(os, name, functools.partial(_os_transfer, name.removeprefix("p")))
    for name in ("fsync", "fdatasync"):
        if hasattr(os, name):
            patches.seam(os, name, _os_fsync)
