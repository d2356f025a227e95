"""The real folder that each run of a search gets, empty, as its disk."""

import os
import shutil
import tempfile

from simkit.kernel.wallclock import START

_MEMORY_DISK = "/dev/shm"
# Any change to the folder's entries moves its time off this one, so one stat tells if it is empty.
_UNTOUCHED_S = START.timestamp() - 1


class Scratch:
    def __init__(self) -> None:
        parent = _MEMORY_DISK if os.access(_MEMORY_DISK, os.W_OK) else None
        self.root = os.path.realpath(tempfile.mkdtemp(prefix="simkit-", dir=parent))
        self.wipe()

    def wipe(self) -> None:
        try:
            if os.stat(self.root).st_mtime == _UNTOUCHED_S:
                return
        except FileNotFoundError:
            os.mkdir(self.root)
        for entry in list(os.scandir(self.root)):
            if entry.is_dir(follow_symlinks=False):
                shutil.rmtree(entry.path)
            else:
                os.unlink(entry.path)
        os.utime(self.root, (_UNTOUCHED_S, _UNTOUCHED_S))

    def remove(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
