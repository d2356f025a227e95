"""A pod, read as a runner."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from simkit.core.runners import specs
from simkit.core.runners.decisions import PoolCensus
from simkit.core.runners.pool import RunnerError
from simkit.ports.pods import Pod

State = Literal["Idle", "Running", "Terminating", "Failed", "Outdated", "Unknown"]


@dataclass(frozen=True)
class Runner:
    """It is "Running" from the moment that it has a job; `pod.phase` says if it has booted."""

    name: str
    state: State
    job: str | None
    pod: Pod = field(repr=False)
    # False while a write to it has an unknown outcome. `job` is then one that it may have.
    confirmed: bool = True


def read_runner(pod: Pod, template: str, *, confirmed: bool = True) -> Runner:
    notes = pod.annotations
    if (found := notes.get(specs.FORMAT_NOTE)) != specs.FORMAT:
        message = f"pod {pod.namespace}/{pod.name} is in format {found}, and this version reads"
        raise RunnerError("unknown-format", f"{message} {specs.FORMAT}. Its pool was left alone")
    job = notes.get(specs.JOB_NOTE)
    state: State
    if pod.terminating or pod.finished:
        state, job = "Terminating" if pod.terminating else "Failed", None
    elif job is not None:
        state = "Running"
    elif pod.phase == "Unknown" or not confirmed:
        state = "Unknown"
    else:
        state = "Idle" if notes.get(specs.TEMPLATE_NOTE) == template else "Outdated"
    return Runner(pod.name, state, job, pod, confirmed)


def census_of(count: Counter[State], reserved: int = 0) -> PoolCensus:
    return PoolCensus(
        idle=count["Idle"],
        busy=count["Running"],
        unusable=count["Outdated"] + count["Unknown"],
        terminating=count["Terminating"] + count["Failed"],
        reserved=reserved,
    )
