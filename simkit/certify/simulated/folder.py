"""A temporary folder whose disk can be made to fail."""

import contextlib
import errno
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from simkit.certify.config import Config, ResourceConfig, TargetConfig
from simkit.certify.stage import NextError, Stage
from simkit.certify.targets import Target
from simkit.ports import (
    InvalidRequest,
    OutcomeUnknown,
    PortError,
    QuotaExceeded,
    Unauthorized,
    Unavailable,
)

_ERRORS: dict[type[PortError], tuple[int, ...]] = {
    InvalidRequest: (errno.ENAMETOOLONG,),
    QuotaExceeded: (errno.ENOSPC, errno.EDQUOT),
    Unauthorized: (errno.EACCES, errno.EPERM, errno.EROFS),
    OutcomeUnknown: (errno.EIO,),
    Unavailable: (errno.ENOENT,),
}
_failing: dict[str, int] = {}  # By folder, the error of each open and each removal below it.


@contextlib.contextmanager
def target(scratch: Path) -> Iterator[Target]:
    root = scratch / "objects"
    root.mkdir(exist_ok=True)
    config = Config(
        target=TargetConfig(options={"root": str(root)}),
        resource=ResourceConfig(options={"bucket": "weights"}),
    )
    yield Target(config, "a temporary folder", skip=lambda seconds: None, stage=_Disk(root))


class _Disk(Stage):
    def __init__(self, root: Path) -> None:
        self._root = root

    def forms(self, kind: type[PortError]) -> int:
        return len(_ERRORS.get(kind, ()))

    @contextlib.contextmanager
    def refusing(
        self, protocol: Any, error: NextError, form: int, *, writes: bool
    ) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            if (number := _ERRORS[type(error())][form]) == errno.ENOENT:
                # As when a mount has gone.
                undo.callback(self._root.rename(f"{self._root}-away").rename, self._root)
            else:
                _listen()
                _failing[f"{self._root}{os.sep}"] = number
                undo.callback(_failing.clear)
            yield


@functools.cache
def _listen() -> None:
    def fail(event: str, arguments: tuple[Any, ...]) -> None:
        if _failing and event in ("open", "os.remove"):
            for folder, number in [*_failing.items()]:
                if str(arguments[0]).startswith(folder):
                    raise OSError(number, os.strerror(number))

    sys.addaudithook(fail)
