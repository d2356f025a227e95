"""SQLite in a run. The library and its files are real; its waits and its clock are simulated."""

import importlib.util

from simkit.kernel.patching import Patches


def install(patches: Patches) -> None:
    # Python can be built without it.
    if importlib.util.find_spec("_sqlite3"):
        from simkit.kernel.sqlite import connecting

        connecting.install(patches)
