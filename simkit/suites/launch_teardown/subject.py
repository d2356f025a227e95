"""The subject for `launch-teardown`."""

from abc import abstractmethod
from typing import Any, ClassVar

from simkit.errors import InputError
from simkit.suites.host import check_signature
from simkit.suites.subject import Subject, is_duration
from simkit.wire import Vendor


class LauncherSubject(Subject):
    """Joins a program that brings a cluster up and takes it down.

    Each call of `up` or `down` is a new process on the same disk. Raising means failure, and the
    suite calls again, as a person would.
    """

    suites = ("launch-teardown",)
    machines: ClassVar[int] = 1  # What `up` promises.
    vendor: ClassVar[type[Vendor] | None] = None  # A cloud that does not ship with simkit.
    concurrent_processes: ClassVar[bool] = True  # Whether two commands may overlap.
    neighbours: ClassVar[bool] = True  # Whether other people use the account too.
    # A command that runs longer is taken to wait for ever. Some real ones give up after an hour.
    timeout_s: ClassVar[float] = 5400
    # Time for boots and removals that are still under way when a command ends.
    settle_s: ClassVar[float] = 900

    def set_up(self) -> Any:
        """Runs once, with the suite and before any command: stubs, files, a server to spawn."""

    @abstractmethod
    def up(self) -> Any:
        """Bring the cluster up, or see that it is."""

    @abstractmethod
    def down(self) -> Any:
        """Remove all that `up` made."""


def checked(kind: type | None) -> type[LauncherSubject]:
    if kind is None or not issubclass(kind, LauncherSubject):
        raise InputError("this scenario needs a subject that is a LauncherSubject")
    for name, is_valid, wanted in (
        ("machines", type(kind.machines) is int and kind.machines > 0, "a whole number above 0"),
        ("timeout_s", is_duration(kind.timeout_s), "a number of seconds above 0"),
        ("settle_s", is_duration(kind.settle_s), "a number of seconds above 0"),
        ("concurrent_processes", isinstance(kind.concurrent_processes, bool), "True or False"),
        ("neighbours", isinstance(kind.neighbours, bool), "True or False"),
    ):
        if not is_valid:
            raise InputError(f"{kind.__name__}.{name} must be set to {wanted}")
    for name in ("set_up", "start", "up", "down"):
        check_signature(getattr(kind, name), 0)
    return kind
