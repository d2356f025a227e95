from contextlib import AbstractContextManager
from pathlib import Path

from simkit.certify.config import ResourceConfig
from simkit.certify.targets import Target, served


def target(scratch: Path) -> AbstractContextManager[Target]:
    resource = ResourceConfig("gpu-h100x1-80gb", "gpu-h100x1-base", "nyc3")
    return served("digitalocean", resource=resource, model="digitalocean", options={"page_size": 2})
