"""The subject and the driver of `runner-pool`."""

from simkit.subjects.runners.driver import RunnerDriver
from simkit.subjects.runners.subject import RunnerControllerSubject, RunnerSubject

__all__ = ["RunnerControllerSubject", "RunnerDriver", "RunnerSubject"]
