"""Puts the network in the place of Python's own."""

from simkit.kernel.net import addresses, pipes, polling, sockets, tls
from simkit.kernel.patching import Patches


def install(patches: Patches) -> None:
    for seams in (addresses, pipes, polling, sockets, tls):
        seams.install(patches)
