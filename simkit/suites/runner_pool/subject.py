"""The subject for `runner-pool`, and the one for simkit's own controller."""

from abc import abstractmethod
from typing import Any, ClassVar

from simkit.core import RunnerController, RunnerError, RunnerJob, RunnerPool, RunnerSettings
from simkit.core.runners import specs
from simkit.engine.sim import Sim
from simkit.ports.pods import Pod, PodPort
from simkit.suites.subject import Subject


class RunnerSubject(Subject):
    """A controller that runs jobs on pools of pods."""

    suites = ("runner-pool",)
    # Turn these off for a controller that does not claim them.
    concurrent_processes: ClassVar[bool] = True
    uses_lease: ClassVar[bool] = True
    own_claims: ClassVar[bool] = True  # A job may ask for a workspace claim of its own.
    # Turn this on for one that keeps a spare runner for its pool's `idle_timeout_s`.
    keeps_idle_timeout: ClassVar[bool] = False
    # How often the controller should reconcile and renew. The suite sets it before `apply`.
    period_s: float

    def __init__(self, sim: Sim) -> None:
        super().__init__(sim)
        self.pods: PodPort = sim.port(PodPort)
        self.blocking_pods = sim.blocking_port(PodPort)

    @abstractmethod
    def apply(self, pool: RunnerPool) -> Any:
        """Add a pool or change it. Return False if the controller refuses it for its long name."""

    @abstractmethod
    def run(self) -> Any:
        """The controller's own loop. If it ends, the process is restarted."""

    @abstractmethod
    def schedule(self, pool: RunnerPool, job: RunnerJob) -> Any:
        """The name of the job's pod, or None to be asked again later."""

    @abstractmethod
    def finish(self, pool: RunnerPool, job: RunnerJob) -> Any:
        """True once the job has no runner, or False to be asked again later."""

    def create_runner(self, pool: RunnerPool) -> Any:
        """Ask for one more idle runner. Define it only if callers can."""
        raise NotImplementedError

    @staticmethod
    @abstractmethod
    def job_of(pod: Pod) -> str | None:
        """The job that this pod has been told to run, from its labels, annotations or env."""


class RunnerControllerSubject(RunnerSubject):
    """`simkit.core.RunnerController`."""

    modules = ()
    keeps_idle_timeout = True
    _controller: RunnerController | None = None

    @property
    def controller(self) -> RunnerController:
        self._controller = self._controller or self.build()
        return self._controller

    def build(self) -> RunnerController:
        return RunnerController(self.pods, self.settings())

    def settings(self) -> RunnerSettings:
        return RunnerSettings(
            renew_s=self.period_s,
            reconcile_s=self.period_s,
            reserve_s=3 * self.period_s,
            pause_s=self.sim.model.bounds.pause_s,
        )

    async def apply(self, pool: RunnerPool) -> bool:
        self.controller.apply_pool(pool)
        return True

    async def run(self) -> None:
        await self.controller.run()

    async def schedule(self, pool: RunnerPool, job: RunnerJob) -> str | None:
        try:
            return (await self.controller.schedule_job(pool.key, job)).runner.name
        except RunnerError as error:
            if error.reason != "no-capacity":
                raise
            return None

    async def finish(self, pool: RunnerPool, job: RunnerJob) -> bool:
        await self.controller.finish_job(pool.key, job.name)
        return True

    async def create_runner(self, pool: RunnerPool) -> None:
        await self.controller.create_runner(pool.key)

    @staticmethod
    def job_of(pod: Pod) -> str | None:
        return pod.annotations.get(specs.JOB_NOTE)
