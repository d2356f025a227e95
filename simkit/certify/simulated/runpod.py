from contextlib import AbstractContextManager
from pathlib import Path

from simkit.certify.config import ResourceConfig
from simkit.certify.targets import Target, served


def target(scratch: Path) -> AbstractContextManager[Target]:
    resource = ResourceConfig(
        size="AMPERE_16",
        image="example/model:1",
        region="EU-RO-1",
        options={"endpoint": {"timeout": 120_000}},
    )
    return served("runpod", path="/v2", resource=resource, model="runpod")
