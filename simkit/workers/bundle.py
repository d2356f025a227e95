"""The user's files, packed for workers on other machines."""

import io
import os
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from simkit.errors import InputError
from simkit.files.shipped import SCENARIOS, portable_path

MAX_BYTES = 64 * 2**20
# Code and its settings. Anything else may be large or secret, and goes only if it is named.
_SUFFIXES = (".py", ".toml", ".ini", ".cfg")
_NEVER = ("__pycache__", "node_modules", "site-packages")


def portable(reference: str) -> str:
    """A path, or one such as "file.py:Class", as a worker on another machine can find it."""
    path, colon, rest = reference.partition(":")
    if not os.path.exists(path):
        return reference
    return (portable_path(path) if _is_shipped(path) else _relative(path)) + colon + rest


def files_of(references: Sequence[str]) -> list[str]:
    """The files that they name, except for those that every install has."""
    paths = [reference.partition(":")[0] for reference in references]
    return [path for path in paths if os.path.isfile(path) and not _is_shipped(path)]


def pack(named: Sequence[str]) -> bytes:
    """The code below the current folder, and everything in `named`."""
    files = {path for path in _files_in(Path()) if path.suffix in _SUFFIXES}
    for name in named:
        if not os.path.exists(name):
            raise InputError(f"there is no file or folder {name}")
        path = Path(_relative(name))
        files.update(_files_in(path) if path.is_dir() else [path])
    if sum(path.stat().st_size for path in files) > MAX_BYTES:
        largest = max(files, key=lambda path: path.stat().st_size)
        limit = f"{MAX_BYTES >> 20} MiB"
        raise InputError(f"the files for the cluster are over {limit}; the largest is {largest}")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in sorted(files):
            try:
                archive.write(path)
            except OSError as error:
                raise InputError(f"cannot read {path} for the cluster: {error.strerror}") from None
    return packed.getvalue()


def unpack(packed: bytes, folder: str) -> None:
    if packed:
        zipfile.ZipFile(io.BytesIO(packed)).extractall(folder)


def _is_shipped(path: str) -> bool:
    return Path(path).absolute().is_relative_to(SCENARIOS)


def _relative(path: str) -> str:
    relative = os.path.relpath(path)
    if Path(relative).parts[:1] == (os.pardir,):
        raise InputError(f"only the current folder goes to a cluster, and {path} is outside it")
    return relative


def _files_in(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if _is_users(Path(folder, name))]
        paths = (Path(folder, name) for name in names if not name.startswith("."))
        yield from (path for path in paths if path.is_file())


def _is_users(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return not (is_environment or folder.name.startswith(".") or folder.name in _NEVER)
