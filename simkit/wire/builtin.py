"""The vendors that ship with simkit."""

import functools
import importlib

from simkit.wire.vendor import Vendor

_HOMES = {
    "runpod": "RunPod",
    "digitalocean": "DigitalOcean",
    "kubernetes": "Kubernetes",
    "task_add": "TaskAdd",
}


@functools.cache
def builtin_vendors() -> tuple[type[Vendor], ...]:
    return tuple(
        getattr(importlib.import_module(f"simkit.wire.{module}"), name)
        for module, name in _HOMES.items()
    )
