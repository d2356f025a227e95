"""Ports implemented against real services. Each vendor's adapter loads on first use."""

import importlib

from simkit.adapters.base import Adapter, AdapterError, AdapterSettings
from simkit.adapters.http import HttpAdapter

# The name that `simkit certify` takes, and where the adapter is.
BUILTIN = {
    "runpod": "runpod:RunPodAdapter",
    "digitalocean": "digitalocean:DigitalOceanAdapter",
    "amd": "digitalocean:AmdDeveloperCloudAdapter",
    "kubernetes": "kubernetes:KubernetesAdapter",
    "task-add": "task_add:TaskAddAdapter",
    "modelexpress": "modelexpress:ModelExpressAdapter",
    "s3": "s3:S3Adapter",
    "folder": "folder:FolderAdapter",
}
_MODULES = {home.partition(":")[2]: home.partition(":")[0] for home in BUILTIN.values()}

__all__ = ["Adapter", "AdapterError", "AdapterSettings", "HttpAdapter"]
__all__ += _MODULES


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'simkit.adapters' has no attribute {name!r}")
    return getattr(importlib.import_module(f"simkit.adapters.{_MODULES[name]}"), name)
