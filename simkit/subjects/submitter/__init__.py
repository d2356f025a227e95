"""The subjects and the driver of `queue-threshold`."""

from simkit.subjects.submitter.driver import QueueDriver
from simkit.subjects.submitter.subject import QueueOrder, QueueSubject, SubmitterSubject

__all__ = ["QueueDriver", "QueueOrder", "QueueSubject", "SubmitterSubject"]
