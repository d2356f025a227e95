"""The `simkit` command. Private; its flags and exit codes are documented."""

import os
import sys

from simkit.cli.hash_seed import pin_hash_seed

__all__ = ["main"]


def main() -> None:
    # Before the imports, or they would be paid for twice.
    if sys.argv[1:2] == ["check"] and os.name == "posix":
        pin_hash_seed(0)
    from simkit.cli import app

    app.main()
