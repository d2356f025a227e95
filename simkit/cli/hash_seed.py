"""Starts the command again under a fixed hash seed: the user's code may iterate over sets."""

import os
import sys
import tempfile

_MARK = "_SIMKIT_CHOSE_THE_HASH_SEED"
_is_ours = os.environ.pop(_MARK, None) is not None


def pin_hash_seed(seed: int | None = None, was_read: str | None = None) -> None:
    """A seed that the user has set stays. With None, any fixed seed will do.

    `was_read` is standard input, if it has been taken and will be wanted again.
    """
    current = os.environ.get("PYTHONHASHSEED")
    is_wrong = _is_ours and seed is not None and current != str(seed)
    if (is_wrong or not current) and not sys.flags.ignore_environment:
        if was_read is not None:
            with tempfile.TemporaryFile() as again:
                os.pwrite(again.fileno(), was_read.encode(), 0)
                os.dup2(again.fileno(), 0)
        environ = os.environ | {"PYTHONHASHSEED": str(seed or 0), _MARK: "1"}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environ)
