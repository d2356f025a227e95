import contextlib
from collections.abc import Iterator
from pathlib import Path

from simkit.certify.config import Config, ResourceConfig, TargetConfig
from simkit.certify.targets import Target


@contextlib.contextmanager
def target(scratch: Path) -> Iterator[Target]:
    root = scratch / "objects"
    root.mkdir(exist_ok=True)
    config = Config(
        target=TargetConfig(options={"root": str(root)}),
        resource=ResourceConfig(options={"bucket": "weights"}),
    )
    yield Target(config, "a temporary folder", skip=lambda seconds: None)
