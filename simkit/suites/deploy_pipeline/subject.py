"""The subject for `deploy-pipeline`, and the one for simkit's own pipelines."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, ClassVar

from simkit.core import FileStore, MachineLedger, MachineWorkload, ProvisionPipeline, RunRegistry
from simkit.core.pipelines.registry import Pipeline
from simkit.engine.sim import Sim
from simkit.ports.commands import CommandPort
from simkit.ports.machines import MachinePort
from simkit.suites.deploy_pipeline.jobs import ProvisionJob, StepsJob
from simkit.suites.subject import Subject

OnDone = Callable[[int], None]


class PipelineSubject(Subject):
    """A controller that runs steps, provisions machines, or both. Define what it can do."""

    suites = ("deploy-pipeline",)
    # Turn these off for a controller that does not claim them.
    step_timeouts: ClassVar[bool] = True
    concurrent_processes: ClassVar[bool] = True
    # Turn this on for one that leaves the machine of a job with `keep`, however its run ends.
    keeps_machines: ClassVar[bool] = False

    def __init__(self, sim: Sim) -> None:
        super().__init__(sim)
        self.cloud: MachinePort = sim.port(MachinePort)
        self.commands: CommandPort = sim.port(CommandPort)
        self.blocking_cloud = sim.blocking_port(MachinePort)
        self.blocking_commands = sim.blocking_port(CommandPort)

    def run_steps(self, job: StepsJob, on_done: OnDone) -> Any:
        """Start a run and return its id. Pass its exit code to `on_done`, if it has a callback."""
        raise NotImplementedError

    def provision(self, job: ProvisionJob, on_done: OnDone) -> Any:
        """The same, for a run that rents a machine."""
        raise NotImplementedError

    @abstractmethod
    def events(self, run_id: Any) -> Any:
        """An iterator, sync or async, of ("status", status) and ("log", line), replay included."""

    @abstractmethod
    def cancel(self, run_id: Any) -> Any:
        """Ask the controller to cancel the run."""

    def log_text(self, run_id: Any) -> Any:
        """What is in the run's log file, or None if it keeps none."""

    def recover(self) -> Any:
        """Whatever the controller does at start-up about runs that died."""

    def tracked(self) -> Any:
        """The ids of the machines that the controller knows of. `provision` needs it."""
        raise NotImplementedError

    def release(self, job: ProvisionJob) -> Any:
        """Destroy the job's machine, and return True if the controller says that it did."""
        raise NotImplementedError


class RegistrySubject(PipelineSubject):
    """`simkit.core.RunRegistry`, with a `MachineLedger` behind its provisions."""

    modules = ()
    keeps_machines = True
    registry: RunRegistry
    ledger: MachineLedger

    async def start(self) -> None:
        self.registry = RunRegistry(self.commands)
        self.ledger = MachineLedger(self.cloud, FileStore("machines.json"))

    async def run_steps(self, job: StepsJob, on_done: OnDone) -> str:
        return self._launch(job.name, lambda run: run.steps(job.steps), on_done)

    async def provision(self, job: ProvisionJob, on_done: OnDone) -> str:
        machines, commands = self.sim.model.machines, self.sim.model.commands
        pipeline = ProvisionPipeline(
            self.ledger,
            job.spec,
            MachineWorkload("example/trainer:1", benchmark=("bench",), train=("train",)),
            until=job.until,
            keep_on_failure=job.keep,
            plan_to=f"{job.name}-plan.json",
            boot_within_s=600 + machines.boot_s + machines.address_delay_s,
            ssh_within_s=300 + machines.ssh_delay_s,
            bootstrap_within_s=1800 + commands.bootstrap_s,
            train_within_s=1800 + commands.training_s,
        )
        return self._launch(job.name, pipeline, on_done)

    async def events(self, run_id: str) -> AsyncIterator[tuple[str, str]]:
        async for event in self.registry.subscribe(run_id, ("status", "log")):
            yield event.kind, event.data["line" if event.kind == "log" else "status"]

    async def cancel(self, run_id: str) -> None:
        await self.registry.cancel(run_id)

    async def log_text(self, run_id: str) -> str:
        return Path(f"{(await self.registry.wait(run_id)).name}.log").read_text("utf-8")

    async def recover(self) -> None:
        await self.ledger.recover()

    async def tracked(self) -> list[str]:
        return [record.id for record in await self.ledger.tracked() if record.id]

    async def release(self, job: ProvisionJob) -> bool:
        return await self.ledger.destroy(job.name)

    def _launch(self, name: str, pipeline: Pipeline, on_done: OnDone) -> str:
        return self.registry.start(
            pipeline,
            name=name,
            log_path=f"{name}.log",
            on_done=lambda report: on_done(report.exit_code or 0),
        )
