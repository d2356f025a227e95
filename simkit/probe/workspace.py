"""The scratch copy of the working folder, and the environment that the command gets."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import site
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from simkit.errors import InputError
from simkit.kernel.environment import ALLOWED
from simkit.probe import credentials, repositories
from simkit.probe.invocation import THIS_MACHINE
from simkit.sandbox.policy import SHARED_MEMORY
from simkit.sandbox.scratch import remove

MAX_FILES = 20_000
MAX_BYTES = 500 * 2**20
# Or these tools would call home unasked, which is an escape.
NO_CALLS_HOME = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "CHECKPOINT_DISABLE": "1",
    "DO_NOT_TRACK": "1",
    "NO_UPDATE_NOTIFIER": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PULUMI_SKIP_UPDATE_CHECK": "true",
    "SKYPILOT_DISABLE_USAGE_COLLECTION": "1",
    "npm_config_audit": "false",
    "npm_config_update_notifier": "false",
}
# Installed plugins, which the empty HOME links to.
_TOOLS_IN_HOME = (".ansible/collections", ".terraform.d/plugins")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def moved(text: str, original: Path, copy: Path) -> str:
    """With paths into the working folder turned to the copy, lest the command write there."""
    path = rf"(?<![\w./-]){re.escape(str(original))}(?![^/:\s'\"])"
    return re.sub(path, lambda match: str(copy), text)


@dataclass(frozen=True)
class ScratchCopy:
    original: Path
    root: Path  # It holds the other three.
    folder: Path
    home: Path
    temporary: Path

    def moved(self, text: str) -> str:
        return moved(text, self.original, self.folder)

    def age(self, seconds: float) -> None:
        """Time has passed for the world, so it has for the files that the command has left."""
        for folder, folders, files in os.walk(self.root):
            for path in (os.path.join(folder, name) for name in (*folders, *files)):
                with contextlib.suppress(OSError, OverflowError):
                    written_ns = os.lstat(path).st_mtime_ns - int(seconds * 1e9)
                    os.utime(path, ns=(written_ns, written_ns), follow_symlinks=False)

    def environment(
        self, proxy_url: str, allowed_hosts: Sequence[str], settings: Mapping[str, str]
    ) -> dict[str, str]:
        environ = {name: value for name, value in os.environ.items() if ALLOWED.fullmatch(name)}
        # `pip install --user` puts packages below the real HOME.
        environ["PYTHONUSERBASE"] = site.getuserbase()
        environ = {name: self.moved(value) for name, value in environ.items()}
        environ |= {"HOME": str(self.home), "TMPDIR": str(self.temporary), "PWD": str(self.folder)}
        # Ansible asks the system where home is.
        environ["ANSIBLE_REMOTE_TMP"] = str(self.temporary)
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), proxy_url)
        proxies["no_proxy"] = ",".join([*THIS_MACHINE, *allowed_hosts])
        environ |= proxies | {name.upper(): value for name, value in proxies.items()}
        environ |= {"NODE_USE_ENV_PROXY": "1", **NO_CALLS_HOME}
        return environ | {name: self.moved(value) for name, value in settings.items()}


class Workspace:
    """What the working folder holds is listed once, and copied for each attempt."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._folders: list[Path] = []
        self._files: list[Path] = []
        self._links: dict[Path, Path] = {}
        self._size_bytes = 0
        self._hidden = credentials.around(folder)
        waiting = [folder]
        while waiting:
            waiting += self._list(waiting.pop())
        # A .env may be a link to a file with another name.
        self._files = [it for it in self._files if str(folder / it) not in self._hidden]

    @property
    def size(self) -> tuple[int, int]:
        """Files and bytes."""
        return len(self._files), self._size_bytes

    @property
    def hidden(self) -> tuple[str, ...]:
        """Files of credentials. The copy lacks them, and the command may not read the real ones."""
        return tuple(sorted(self._hidden - {os.devnull}))

    @contextlib.contextmanager
    def scratch(self) -> Iterator[ScratchCopy]:
        # The self-test of the sandbox writes beside the root, and must be refused there.
        is_shared = Path(tempfile.gettempdir()).resolve().is_relative_to(SHARED_MEMORY)
        name = tempfile.mkdtemp(prefix="simkit-", dir="/tmp" if is_shared else None)
        try:
            root = Path(name).resolve() / "scratch"
            copy = root / "work" / self.folder.name
            scratch = ScratchCopy(self.folder, root, copy, root / "home", root / "tmp")
            for folder in (copy, scratch.home, scratch.temporary):
                folder.mkdir(parents=True)
            self.copy_to(copy)
            for tools in (Path(os.path.expanduser("~"), it) for it in _TOOLS_IN_HOME):
                if os.path.isdir(tools):
                    (link := scratch.home / tools.parent.name / tools.name).parent.mkdir()
                    link.symlink_to(tools)
            yield scratch
        finally:
            remove(name)

    def _list(self, folder: Path) -> list[Path]:
        """Returns the folders within it that are to be listed in turn."""
        try:
            entries = list(os.scandir(folder))
        except OSError:
            return []  # The command could not read it either.
        inner = []
        for entry in entries:
            path = Path(entry.path)
            relative = path.relative_to(self.folder)
            if credentials.is_file_of_them(path):
                self._hidden.add(os.path.realpath(path))
                continue
            if entry.path in self._hidden:
                continue
            if entry.is_symlink():
                self._links[relative] = Path(os.path.normpath(folder / os.readlink(path)))
            elif entry.is_dir() and _holds_packages(path):
                self._links[relative] = path
            elif entry.is_dir():
                self._folders.append(relative)
                inner.append(path)
            elif entry.is_file():
                self._files.append(relative)
                with contextlib.suppress(FileNotFoundError):
                    self._size_bytes += entry.stat().st_size
            self._check_size()
        return inner

    def _check_size(self) -> None:
        if len(self._files) + len(self._folders) > MAX_FILES or self._size_bytes > MAX_BYTES:
            raise InputError(
                f"{self.folder} is copied for each attempt, and has over {MAX_FILES:,} files or "
                f"{MAX_BYTES >> 20} MiB. Probe from a folder with only what the command needs"
            )

    def copy_to(self, copy: Path) -> None:
        try:
            for relative in self._folders:
                (copy / relative).mkdir()
            for relative in self._files:
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    shutil.copy2(self.folder / relative, copy / relative)
            for relative, target in self._links.items():
                if target.is_relative_to(self.folder) and target != self.folder / relative:
                    target = copy / target.relative_to(self.folder)
                (copy / relative).symlink_to(target)
            for relative in (*self._folders, *self._files):
                if relative.name == ".git":
                    repositories.detach(self.folder / relative, copy / relative)
        except OSError as error:
            raise InputError(
                f"cannot copy {self.folder} to {copy}: {error.strerror or error}"
            ) from None


def _holds_packages(folder: Path) -> bool:
    """These are large, and the command only reads them, so the copy links to them."""
    markers = ("pyvenv.cfg", "conda-meta")
    is_named = folder.name == "node_modules" or folder.parts[-2:] == (".terraform", "providers")
    return is_named or any(os.path.exists(folder / m) for m in markers)


def read_settings(given: Sequence[str]) -> dict[str, str]:
    """The variables that --env names."""
    settings = {}
    for setting in given:
        name, has_value, value = setting.partition("=")
        if not _NAME.fullmatch(name):
            raise InputError(f"--env takes NAME=VALUE or NAME, and {name!r} is not a name")
        if not has_value and name not in os.environ:
            raise InputError(f"--env {name} passes a variable on, and it is not set")
        settings[name] = value if has_value else os.environ[name]
    return settings
