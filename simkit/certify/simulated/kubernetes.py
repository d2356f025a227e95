from contextlib import AbstractContextManager
from pathlib import Path

from simkit.certify.config import ResourceConfig
from simkit.certify.targets import Target, served
from simkit.fakes.model import load_model


def target(scratch: Path) -> AbstractContextManager[Target]:
    model = load_model()
    options = {"page_size": model.pods.page_size, "late_apply_s": model.bounds.late_apply_s}
    resource = ResourceConfig(image="example.com/runner:1", namespace="simkit")
    return served("kubernetes", resource=resource, options=options)
