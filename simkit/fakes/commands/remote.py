"""ssh, scp and rsync, as they behave toward the machines of the fake cloud."""

import math
import re
from collections.abc import Callable

from simkit.fakes.commands.runner import CONNECTION_FAILED, CommandScript
from simkit.fakes.machines.cloud import FakeMachines
from simkit.fakes.machines.rental import Rental
from simkit.fakes.sections import CommandsModel
from simkit.ports.commands import Command

_ADDRESS = re.compile(r"\d+\.\d+\.\d+\.\d+")


def addressee(command: Command, cloud: FakeMachines) -> Rental | None:
    """The machine whose public or private address is among the arguments."""
    addresses = _ADDRESS.findall(" ".join(command.argv))
    rentals = cloud.rentals.values() if addresses else ()
    holders = [r for r in rentals if r.public_ip in addresses or r.private_ip in addresses]
    # An address may have passed from a machine that is gone to a new one.
    return max(holders, key=lambda rental: rental.destroyed_s, default=None)


def phase_followed(command: Command, model: CommandsModel) -> str | None:
    text = " ".join(command.argv)
    if any(marker in text for marker in model.training_markers):
        return "training"
    return "bootstrap" if any(marker in text for marker in model.bootstrap_markers) else None


def phase_ending(rental: Rental, phase: str, model: CommandsModel) -> tuple[float, int]:
    """When "bootstrap" or "training" ends on this machine, and with which code."""
    if rental.trouble == "bootstrap-hangs":
        return math.inf, 1
    bootstrapped_s = rental.ssh_s + model.bootstrap_s
    if rental.trouble == "bootstrap-fails":
        return bootstrapped_s, 1
    if phase == "bootstrap":
        return bootstrapped_s, 0
    return bootstrapped_s + model.training_s, int(rental.trouble == "training-fails")


class RemotePrograms:
    def __init__(self, model: CommandsModel, cloud: FakeMachines, now: Callable[[], float]) -> None:
        self._model = model
        self._cloud = cloud
        self._now = now

    def copy(self, command: Command) -> CommandScript:
        rental = addressee(command, self._cloud)
        if (
            rental is not None
            and rental.answers_ssh(self._now())
            and rental.public_ip in _ADDRESS.findall(" ".join(command.argv))
        ):
            return CommandScript(machine=rental)
        timeout_s = self._model.connect_timeout_s
        return CommandScript(
            CONNECTION_FAILED, timeout_s, ((timeout_s, b"connection timed out\n"),)
        )

    def ssh(self, command: Command) -> CommandScript:
        connected, phase = self.copy(command), phase_followed(command, self._model)
        if (rental := connected.machine) is None or phase is None:
            return connected
        end_s, exit_code = phase_ending(rental, phase, self._model)
        if phase == "bootstrap":
            lines = [(rental.ssh_s, "installing packages"), (end_s, "first boot has ended")]
        else:
            count = self._model.training_lines
            gap_s = self._model.training_s / count
            lines = [
                (end_s - (count - step) * gap_s, str({"loss": 2 / step, "step": step}))
                for step in range(1, count + 1)
            ]
        # A log is shown from its beginning, however late someone comes to follow it.
        output = tuple((max(0, at_s - self._now()), f"{line}\n".encode()) for at_s, line in lines)
        return CommandScript(exit_code, max(0, end_s - self._now()), output, machine=rental)
