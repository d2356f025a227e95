"""The small classes through which a controller joins a stock suite, and the suites' drivers."""

from simkit.subjects.resource_driver import ResourceDriver
from simkit.subjects.resources import ManagerSubject, ResourceSubject

__all__ = ["ManagerSubject", "ResourceDriver", "ResourceSubject"]
