"""Puts the vendors, stubs and machines of a run on its simulated network."""

from simkit.kernel import environment, files
from simkit.kernel.patching import Patches
from simkit.wire.intercept import libraries
from simkit.wire.kubernetes import POD_ENVIRONMENT, POD_MOUNTS
from simkit.wire.registry import dummy_keys


def install(patches: Patches) -> None:
    environment.add_dummies(patches, dummy_keys() | POD_ENVIRONMENT)
    files.mount(patches, POD_MOUNTS)
    libraries.install(patches)
    patches.when_imported("respx", lambda: _share_with_respx(patches))


def _share_with_respx(patches: Patches) -> None:
    from simkit.wire.intercept import mounted

    mounted.install(patches)
