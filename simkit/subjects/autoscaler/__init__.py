"""The subject and the driver of `autoscaler`."""

from simkit.subjects.autoscaler.driver import AutoscalerDriver
from simkit.subjects.autoscaler.subject import AutoscalerSubject

__all__ = ["AutoscalerDriver", "AutoscalerSubject"]
