"""The subject and the driver of `lease-cleanup`."""

from simkit.subjects.weights.driver import WeightDriver
from simkit.subjects.weights.subject import UpdaterSubject, WeightSubject

__all__ = ["UpdaterSubject", "WeightDriver", "WeightSubject"]
