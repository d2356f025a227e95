"""The small classes through which a controller joins a stock suite, and the suites' drivers."""

from simkit.subjects.cache import *  # noqa: F403
from simkit.subjects.pipelines import *  # noqa: F403
from simkit.subjects.resource_driver import ResourceDriver
from simkit.subjects.resources import ManagerSubject, ResourceSubject
from simkit.subjects.runners import *  # noqa: F403
from simkit.subjects.submitter import *  # noqa: F403
from simkit.subjects.weights import *  # noqa: F403

__all__ = ["ManagerSubject", "ResourceDriver", "ResourceSubject"]
