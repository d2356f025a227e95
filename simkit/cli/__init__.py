"""The `simkit` command. Private; its flags and exit codes are documented."""

import gc
import importlib
import os
import sys

from simkit.cli.hash_seed import pin_hash_seed

__all__ = ["main"]


def main() -> None:
    # Before the imports, or they would be paid for twice.
    if sys.argv[1:2] in (["check"], ["probe"], ["init"]) and os.name == "posix":
        pin_hash_seed(0)
    if sys.argv[1:2] == ["whatif"]:
        _import_whatif()
    from simkit.cli import app

    app.main()


def _import_whatif() -> None:
    # Its matrices are small, so numpy's threads would only spin on the cores that workers need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Modules are never garbage, and walking them is a third of the time to start and exit.
    gc.disable()
    importlib.import_module("simkit.cli.whatif")
    gc.freeze()
    gc.enable()
