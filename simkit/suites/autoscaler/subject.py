"""The subject for `autoscaler`."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from simkit.ports import MachineSpec
from simkit.suites.autoscaler.jobs import JobQueue
from simkit.suites.subject import Subject
from simkit.wire import Vendor


class AutoscalerSubject(Subject):
    """Describes a daemon that keeps machines for a changing demand.

    The daemon runs as it is, in its own process. The subject stays outside it, with the suite.
    """

    suites = ("autoscaler",)
    main: ClassVar[str]  # "module:function", or "module" to run it as `python -m` would.
    arguments: ClassVar[Sequence[str]] = ()
    vendor: ClassVar[type[Vendor] | None] = None  # A cloud that does not ship with simkit.
    scales: ClassVar[Literal["machines", "pods"]] = "machines"

    max_machines: ClassVar[int]
    min_machines: ClassVar[int] = 0
    period_s: ClassVar[float]  # From one look at the demand to the next.
    # The variable that sets the period, if there is one. With it, days take few looks.
    period_variable: ClassVar[str | None] = None
    # Time to catch up once the faults stop, cool-downs and boot timeouts included.
    settle_s: ClassVar[float] = 1200
    # From a kill or a crash to the next start. Under cron, that is the period.
    restart_s: ClassVar[float] = 1
    concurrent_processes: ClassVar[bool] = False  # Whether a second copy may run beside the first.
    max_age_s: ClassVar[float] = math.inf  # From this age on, it replaces machines on purpose.
    # Its tags that other people's machines have too. None: tell from what it lists by.
    shared_tags: ClassVar[tuple[str, ...] | None] = None
    # How long a job runs. With it, machines take jobs, and `jobs` is there for stubs to show.
    job_s: ClassVar[float | None] = None
    jobs: JobQueue

    @abstractmethod
    def set_demand(self, machines: int) -> Any:
        """Make whatever the daemon reads call for this many machines, which may be too many."""

    def set_stale_demand(self, machines: int, age_s: float) -> Any:
        """The source lags. Override it if the daemon could tell, and it must then not shrink."""
        return self.set_demand(machines)

    def foreign_machines(self) -> Sequence[MachineSpec]:
        """Other people's machines on the same account. With none, no neighbours come later."""
        cloud = self.sim.model.machines
        tags = ("someone-else",) if cloud.tags else ()
        return [
            MachineSpec("colleague-notebook", cloud.sizes[0].name, "their-image", tags=tags),
            MachineSpec("colleague-training", cloud.sizes[0].name, "their-image"),
        ]
