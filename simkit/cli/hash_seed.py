"""Starts the command again under a fixed hash seed: the user's code may iterate over sets."""

import os
import sys
import tempfile


def pin_hash_seed(seed: int, was_read: str | None = None) -> None:
    """`was_read` is standard input, if it has been taken and will be wanted again."""
    if not os.environ.get("PYTHONHASHSEED") and not sys.flags.ignore_environment:
        if was_read is not None:
            with tempfile.TemporaryFile() as again:
                os.pwrite(again.fileno(), was_read.encode(), 0)
                os.dup2(again.fileno(), 0)
        environ = os.environ | {"PYTHONHASHSEED": str(seed)}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environ)
