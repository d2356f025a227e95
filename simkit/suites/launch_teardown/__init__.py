"""`launch-teardown`: a program that brings a cluster up and takes it down."""

from simkit.suites.launch_teardown.driver import LauncherDriver
from simkit.suites.launch_teardown.subject import LauncherSubject

__all__ = ["LauncherDriver", "LauncherSubject"]
