"""Vendors' own protocols over the fakes. Subclass `Vendor` to add another cloud."""

from simkit.wire.messages import HttpError, Request, Response
from simkit.wire.task_add import TaskAdd
from simkit.wire.vendor import Vendor, route

__all__ = ["HttpError", "Request", "Response", "TaskAdd", "Vendor", "route"]
