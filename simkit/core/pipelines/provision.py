"""From nothing to a machine that is up, bootstrapped or done training."""

import asyncio
import math
import os
import random
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Literal

from simkit.core.pipelines.ledger import MachineLedger
from simkit.core.pipelines.remote import CONNECTION_FAILED, MachineWorkload, Phase, SshAccess
from simkit.core.pipelines.run import PipelineRun
from simkit.core.pipelines.steps import TIMED_OUT, PipelineError, PipelineStep
from simkit.core.retry import asked_wait_s
from simkit.ports import OutcomeUnknown, Unavailable
from simkit.ports.machines import Machine, MachineSpec

NO_ADDRESS = 2
NO_SSH = 3
_SHORT_STEP_S = 120.0
_MAX_POLL_S = 60.0


def public_address(machine_id: str, machine: Machine | None) -> str | None:
    """None while it is worth waiting. A private address is never a substitute."""
    if machine is None:
        raise PipelineError(f"machine {machine_id} no longer exists")
    if machine.status in ("off", "failed"):
        state = "is powered off" if machine.status == "off" else "failed to boot"
        raise PipelineError(f"machine {machine_id} {state}")
    return machine.public_ip if machine.status == "active" else None


@dataclass(frozen=True)
class ProvisionPipeline:
    """Records `machine_id` and `public_ip`. A run that does not succeed destroys its machine."""

    ledger: MachineLedger
    spec: MachineSpec
    workload: MachineWorkload
    _: KW_ONLY
    until: Literal["up", "bootstrapped", "trained"] = "bootstrapped"
    keep_on_failure: bool = False
    plan_to: str | os.PathLike[str] | None = None
    ssh: SshAccess = field(default_factory=SshAccess)
    poll_s: float = 5.0
    boot_within_s: float = 1200.0
    ssh_within_s: float = 600.0
    bootstrap_within_s: float = 3600.0
    train_within_s: float = 7 * 86_400.0

    def __post_init__(self) -> None:
        if self.until not in ("up", "bootstrapped", "trained"):
            raise ValueError(f"until is 'up', 'bootstrapped' or 'trained', not {self.until!r}")
        if self.until == "trained" and not self.workload.train:
            raise ValueError("until='trained' needs a workload with a train command")
        if self.spec.user_data:
            raise ValueError("the workload writes the machine's user_data; leave it empty")
        for name, value in vars(self).items():
            if name.endswith("_s") and not 0 < value < math.inf:
                raise ValueError(f"{name} must be a positive number")

    async def __call__(self, run: PipelineRun) -> None:
        spec = replace(self.spec, user_data=self.workload.cloud_init())
        async with self.ledger.renting(spec, keep=self.keep_on_failure, warn=run.warn) as record:
            assert record.id is not None
            run.record("machine_id", record.id)
            address = await self._wait_for_address(run, record.id)
            run.record("public_ip", address)
            if self.until != "up":
                # Clouds reuse addresses, so a host key is remembered under the machine's name.
                options = (*self.ssh.options, f"HostKeyAlias={record.cloud_name}")
                reaching = replace(self, ssh=replace(self.ssh, options=options))
                await reaching._set_up(run, record.id, address)
            run.cancellable = False

    async def _set_up(self, run: PipelineRun, machine_id: str, address: str) -> None:
        await self._wait_for_ssh(run, machine_id, address)
        await self._follow(run, machine_id, address, "bootstrap", self.bootstrap_within_s)
        if self.plan_to is not None:
            with suppress(OSError):  # The fetch then fails, and says why.
                Path(self.plan_to).parent.mkdir(parents=True, exist_ok=True)
            argv = self.ssh.fetch(address, self.workload.plan_path, self.plan_to)
            step = PipelineStep("fetch-plan", argv, allow_failure=True, timeout_s=_SHORT_STEP_S)
            if await run.step(step):
                run.warn(f"{self.workload.plan_file} could not be fetched")
        if self.until == "trained":
            await self._follow(run, machine_id, address, "train", self.train_within_s)

    def _pauses_s(self, within_s: float) -> Iterator[float]:
        """None at first, then ever longer ones, the last of which ends at the deadline."""
        deadline = time.monotonic() + within_s
        yield 0
        pause_s = self.poll_s
        while (left_s := deadline - time.monotonic()) > 0:
            yield min(pause_s * random.uniform(0.8, 1.0), left_s + 0.001)
            pause_s = min(1.5 * pause_s, max(_MAX_POLL_S, self.poll_s))

    async def _poll_address(self, run: PipelineRun, machine_id: str) -> str | None:
        """A failed read says nothing about the machine."""
        try:
            return public_address(machine_id, await self.ledger.reader.get(machine_id))
        except (OutcomeUnknown, Unavailable) as error:
            run.log(f"cannot read machine {machine_id}: {error}", "warning")
            await asyncio.sleep(min(asked_wait_s(error), self.boot_within_s))
            return None

    async def _wait_for_address(self, run: PipelineRun, machine_id: str) -> str:
        for pause_s in self._pauses_s(self.boot_within_s):
            await asyncio.sleep(pause_s)
            if address := await self._poll_address(run, machine_id):
                return address
        message = f"machine {machine_id} has no public address after {self.boot_within_s:g} s"
        raise PipelineError(message, NO_ADDRESS)

    async def _wait_for_ssh(self, run: PipelineRun, machine_id: str, address: str) -> None:
        argv = self.ssh.run(address, "true")
        probe = PipelineStep("probe-ssh", argv, allow_failure=True, timeout_s=_SHORT_STEP_S)
        for pause_s in self._pauses_s(self.ssh_within_s):
            await asyncio.sleep(pause_s)
            if await run.step(probe) == 0:
                return
            await self._poll_address(run, machine_id)
        raise PipelineError(f"{address} does not answer SSH after {self.ssh_within_s:g} s", NO_SSH)

    async def _follow(
        self, run: PipelineRun, machine_id: str, address: str, phase: Phase, within_s: float
    ) -> None:
        """The work goes on without us, so a broken connection is only made again."""
        argv = self.ssh.run(address, self.workload.follow_script(phase))
        deadline, again = time.monotonic() + within_s, False
        while (left_s := deadline - time.monotonic()) > 0:
            step = PipelineStep(phase, argv, allow_failure=True, timeout_s=left_s)
            exit_code = await run.step(step, again=again) or 0
            if exit_code == 0:
                return
            if exit_code == TIMED_OUT and time.monotonic() >= deadline:
                break
            if 0 < exit_code != CONNECTION_FAILED:
                raise PipelineError(f"{phase} exited with {exit_code} on {machine_id}", exit_code)
            run.log(f"lost the connection to {address}; its log will be shown again", "warning")
            await asyncio.sleep(self.poll_s)
            await self._wait_for_ssh(run, machine_id, address)
            again = True
        raise PipelineError(f"{phase} has not ended after {within_s:g} s", TIMED_OUT)
