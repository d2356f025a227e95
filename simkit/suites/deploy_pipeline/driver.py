"""Drives a pipeline subject as its users would, under the pipeline invariants."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from simkit.core import PipelineStep
from simkit.engine.sim import Sim
from simkit.errors import InputError
from simkit.fakes.commands import CommandScript, FakeCommands
from simkit.fakes.commands.runner import NOT_TEXT
from simkit.fakes.machines import FakeMachines
from simkit.invariants.base import SubjectRequest
from simkit.invariants.inventory import BillingAudit
from simkit.ports.commands import Command, CommandPort
from simkit.ports.machines import Machine, MachinePort, MachineSpec
from simkit.suites.deploy_pipeline import rules
from simkit.suites.deploy_pipeline.following import Follower
from simkit.suites.deploy_pipeline.jobs import ProvisionJob, StepsJob
from simkit.suites.deploy_pipeline.subject import PipelineSubject
from simkit.suites.deploy_pipeline.truth import StatusTruthful
from simkit.suites.host import Host, invoke, tracked_ids

_STEP_S = 20.0
_STEP_TIMEOUT_S = 120.0
_STRANGERS = 2
# As shares of `calm_s`: for a run beyond the machine's own work, for clean-up, for other requests.
_RUN_SHARE = 4.0
_CLEANUP_SHARE = 0.25
_REQUEST_SHARE = 1.0


@dataclass(frozen=True)
class ScriptedStep:
    """A step, and what its program will do."""

    does: Literal["succeed", "fail", "hang", "resist", "garble", "missing"] = "succeed"
    allow_failure: bool = False
    only_if: int | None = None  # The exit code that the step before must have given.


class PipelineDriver:
    def __init__(self, sim: Sim) -> None:
        self._sim = sim
        self._host = Host(sim, PipelineSubject)  # type: ignore[type-abstract]
        self.subject = self._host.kind
        self.runs_steps = self.subject.run_steps is not PipelineSubject.run_steps
        self.provisions = self.subject.provision is not PipelineSubject.provision
        self.releases = self.subject.release is not PipelineSubject.release
        if not self.runs_steps and not self.provisions:
            raise InputError(f"{self.subject.__name__} must define run_steps, provision or both")
        if self.provisions and self.subject.tracked is PipelineSubject.tracked:
            raise InputError(f"{self.subject.__name__} defines provision, so must define tracked")
        cloud: FakeMachines = sim.truth(MachinePort)
        commands: FakeCommands = sim.truth(CommandPort)
        self._cloud, self._commands = cloud, commands
        self._jobs = 0
        self._kinds_run: set[type] = set()
        self._to_release: list[ProvisionJob] = []
        self._script_programs()
        self._add_strangers()
        sim.check(
            rules.OneTerminalStatus(),
            rules.StatusBeforeClose(),
            rules.NoStepAfterStop(cloud, commands, sim.model.commands, sim.model.bounds.pause_s),
            StatusTruthful(cloud, commands, sim.model.commands),
            rules.ProvisionsDoNotLeak(cloud, commands),
        )
        if self.subject.keeps_machines:
            sim.check(rules.KeptStays(cloud, commands))

    def steps_job(self, scripted: Sequence[ScriptedStep]) -> StepsJob:
        name = self._new_name()
        steps: list[PipelineStep] = []
        for number, step in enumerate(scripted, 1):
            is_endless = step.does == "hang" and not self.subject.step_timeouts
            steps.append(
                PipelineStep(
                    f"step-{number}",
                    ("fail" if is_endless else step.does, name, f"step-{number}"),
                    only_if=f"step-{number - 1}" if steps and step.only_if is not None else None,
                    only_if_codes=(step.only_if or 0,),
                    allow_failure=step.allow_failure,
                    timeout_s=_STEP_TIMEOUT_S,
                )
            )
        return StepsJob(name, tuple(steps))

    def provision_job(
        self, until: Literal["up", "bootstrapped", "trained"] = "bootstrapped", keep: bool = False
    ) -> ProvisionJob:
        name = self._new_name()
        return ProvisionJob(name, self._spec(name), until, keep)

    def machines(self, job: ProvisionJob) -> list[Machine]:
        return [machine for machine in self._cloud.live() if job.name in machine.name]

    async def run(
        self, job: StepsJob | ProvisionJob, process: str = "a", cancel_after_s: float | None = None
    ) -> str | None:
        """The final status, "killed" if the process died first, or None if nothing was run."""
        if not (self.runs_steps if isinstance(job, StepsJob) else self.provisions):
            return None
        self._kinds_run.add(type(job))
        request = SubjectRequest("run", self._host.process_for(process), job)
        before = len(self._commands.children)
        follower = Follower(self._host, request, cancel_after_s, lambda: self._printed(before))
        model = self._sim.model
        work_s = model.machines.boot_s + model.commands.bootstrap_s + model.commands.training_s
        within_s = _RUN_SHARE * model.bounds.calm_s + work_s
        what = "run the steps of" if isinstance(job, StepsJob) else "provision"
        await self._host.request(request, f"{what} {job.name}", follower.follow, within_s)
        return follower.status or ("killed" if request.status == "killed" else None)

    async def recover(self, process: str = "a") -> None:
        """Have the subject deal with runs that died, as it would at start-up."""
        if self.subject.recover is not PipelineSubject.recover:
            request = SubjectRequest("recover", self._host.process_for(process))
            await self._host.request(request, "recover", _recover, self._request_s)

    async def release(self, job: ProvisionJob, process: str = "a") -> bool:
        """Whether the subject said that it destroyed the job's machine. Run the job no more."""
        if not self.releases:
            return False
        self._to_release += [job] * (job not in self._to_release)
        request = SubjectRequest("release", self._host.process_for(process), job)

        async def work(subject: PipelineSubject) -> bool:
            return bool(await invoke(subject.release, job))

        await self._host.request(request, f"release {job.name}", work, self._request_s)
        return request.result is True

    def restart(self, process: str = "a") -> None:
        """Kill the process, runs and all. The next request starts a new one on the same disk."""
        self._host.restart(self._host.process_for(process))

    async def audit(self) -> None:
        """Allow time for cleaning up, then see what is left. Call it while no run is going."""
        await asyncio.sleep(_CLEANUP_SHARE * self._sim.model.bounds.calm_s)
        self._host.record("scenario", "billing", "looks at what is still running", BillingAudit())

    async def settle(self) -> None:
        """The calm phase: restart and recover, show that new runs succeed, and check the bill."""
        self._sim.calm()
        bounds = self._sim.model.bounds
        await asyncio.sleep(bounds.late_apply_s + max(bounds.outage_s, bounds.pause_s) + 1)
        self._cloud.next_trouble = self._commands.next_sabotage = None
        self._host.record("scenario", "settled", "the last effects of the faults have passed")
        self.restart()
        await self.recover()
        for job in self._to_release:
            if self.machines(job):
                await self.release(job)
        # Where no fault has struck, every run so far was already held to this.
        if any(event.kind == "fault" for event in self._sim.history):
            if StepsJob in self._kinds_run:
                await self.run(self.steps_job([ScriptedStep()]))
            if ProvisionJob in self._kinds_run:
                await self.run(self.provision_job("up"))
        await asyncio.sleep(_CLEANUP_SHARE * bounds.calm_s)
        request = SubjectRequest("list", "a")
        if self.provisions:
            await self._host.request(request, "list its machines", tracked_ids, self._request_s)
        audit = BillingAudit(request.result or (), final=True)
        self._host.record("scenario", "billing", "looks at the final bill", audit)

    @property
    def _request_s(self) -> float:
        return _REQUEST_SHARE * self._sim.model.bounds.calm_s

    def _new_name(self) -> str:
        self._jobs += 1
        # No name is part of another.
        return f"job{self._jobs}x"

    def _spec(self, name: str) -> MachineSpec:
        return MachineSpec(name, self._sim.model.machines.sizes[0].name, "example-image")

    def _add_strangers(self) -> None:
        """Other people's machines, which push the subject's own off the first page."""
        model = self._sim.model.machines
        stock = model.sizes[0].available
        room = model.quota if stock is None else min(model.quota, stock)
        for number in range(min(_STRANGERS, room // 4)):
            self._cloud.create(self._spec(f"stranger-{number + 1}"))

    def _script_programs(self) -> None:
        def install(name: str, exit_code: int, duration_s: float, first: bytes = b"") -> None:
            def script(command: Command) -> CommandScript:
                line = f"{' '.join(command.argv[1:])} is at work\n".encode()
                output = ((0.0, first), (0.0, line))
                return CommandScript(exit_code, duration_s, output, name == "resist")

            self._commands.script(name, script)

        install("succeed", 0, _STEP_S)
        install("resist", 0, _STEP_S)
        install("garble", 0, _STEP_S, NOT_TEXT)
        install("fail", 1, _STEP_S)
        install("hang", 0, math.inf)

    def _printed(self, skipped: int) -> list[str]:
        """The lines of plain text that the later children had to print."""
        children = list(self._commands.children.values())[skipped:]
        chunks = (chunk for child in children for _, chunk in child.script.output)
        return list(dict.fromkeys(c.decode().strip() for c in chunks if c and c.isascii()))


async def _recover(subject: PipelineSubject) -> str:
    await invoke(subject.recover)
    return "nothing"
