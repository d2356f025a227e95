"""Puts simulated children in the place of real ones."""

from simkit.kernel.children import multiprocess, popen, stdio, waiting
from simkit.kernel.patching import Patches


def install(patches: Patches) -> None:
    for seams in (stdio, waiting, popen, multiprocess):
        seams.install(patches)
