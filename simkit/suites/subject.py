"""What every subject has."""

import logging
import math
from abc import ABC
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from simkit.engine.sim import Sim
from simkit.errors import InputError

# Under faults the core has much to warn of, and a run's story already tells it.
logging.getLogger("simkit.core").addHandler(logging.NullHandler())


class Subject(ABC):  # noqa: B024
    """Joins a controller to stock suites. It only translates: no retries, assertions or repairs.

    Each simulated process makes its own instance. Its methods may be `def` or `async def`.
    """

    suites: ClassVar[tuple[str, ...]] = ()
    # Modules that each process runs afresh. None means this one and the rest of your own code.
    modules: ClassVar[Sequence[str] | None] = None
    # The model to use unless --model names another.
    model: ClassVar[str | None] = None
    # Variables for each process that a suite starts.
    environment: ClassVar[Mapping[str, str]] = {}
    # The methods whose result the suites loop over, which may therefore be generators.
    _may_yield: ClassVar[tuple[str, ...]] = ("tracked", "events", "orgs", "foreign_machines")

    def __init_subclass__(cls) -> None:
        for name, value in vars(cls).items():
            # ("one") is a string, and would be taken as a sequence of letters.
            was_several = name == "modules" or isinstance(getattr(super(cls, cls), name, 0), tuple)
            if isinstance(value, str) and was_several:
                raise InputError(f"{cls.__name__}.{name} must be a tuple, such as ({value!r},)")

    def __init__(self, sim: Sim) -> None:
        self.sim = sim

    def start(self) -> Any:  # noqa: B027
        """Build the controller. It runs once in each process, before anything else."""


def environment_of(subject: Subject | type[Subject]) -> dict[str, str]:
    """The variables that a subject gives its processes. One whose value is None is left unset."""
    if not isinstance(subject.environment, Mapping):
        kind = subject if isinstance(subject, type) else type(subject)
        raise InputError(f"{kind.__name__}.environment must be set to a dict of names and values")
    return {name: str(value) for name, value in subject.environment.items() if value is not None}


def is_duration(value: object) -> bool:
    return isinstance(value, int | float) and 0 < value < math.inf
