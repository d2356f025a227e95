from contextlib import AbstractContextManager
from pathlib import Path

from simkit.certify.config import ResourceConfig
from simkit.certify.targets import Target, served
from simkit.fakes.model import load_model
from simkit.fakes.tasks.queue import FakeTasks


def target(scratch: Path) -> AbstractContextManager[Target]:
    model = load_model()
    options = {
        "visibility_delay_s": model.tasks.visibility_delay_s,
        "late_apply_s": model.bounds.late_apply_s,
    }
    resource = ResourceConfig(size=model.tasks.gpus[0], image="https://models.example/simkit")
    return served("task-add", resource=resource, options=options, token=FakeTasks.token)
