"""The `simkit` command. Private; its flags and exit codes are documented."""

import atexit
import gc
import os
import sys

from simkit.cli.hash_seed import pin_hash_seed

__all__ = ["main"]

# Most objects are parts of modules, which are never garbage. With the default of 700, to walk them
# again and again, and once more at exit, is a fifth of a short command's time.
_COLLECT_AFTER_OBJECTS = 100_000


def main() -> None:
    # Before the imports, or they would be paid for twice. Few tokens ask for another seed.
    if sys.argv[1:2] in (["check"], ["probe"], ["init"], ["replay"]) and os.name == "posix":
        pin_hash_seed()
    if sys.argv[1:2] == ["whatif"]:
        # Its matrices are small, so numpy's threads would only spin on the cores that workers need.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_COLLECT_AFTER_OBJECTS)
    atexit.register(gc.freeze)
    from simkit.cli import app

    app.main()
