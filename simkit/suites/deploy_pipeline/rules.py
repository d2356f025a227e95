"""The rules for how a pipeline's run ends.

They read what subscribers were told, the calls that were made, and the truth.
"""

import math

from simkit.fakes.commands.remote import phase_followed
from simkit.fakes.commands.runner import FakeCommands
from simkit.fakes.inventory import Resource
from simkit.fakes.machines import FakeMachines
from simkit.fakes.sections import CommandsModel
from simkit.faults.caller import Call
from simkit.faults.kinds import Fault
from simkit.invariants.base import Invariant, SubjectRequest
from simkit.invariants.inventory import BillingAudit, NoBillingLeak
from simkit.kernel.history import Event
from simkit.suites.deploy_pipeline.jobs import (
    TERMINAL,
    Attempt,
    ProvisionJob,
    RunRule,
    Sighting,
    StepsJob,
)

# How long a controller that is not paused may take to notice a cancellation.
REACTION_S = 10.0
# These can fail a run, but do not get in the way of its clean-up.
_NO_OBSTACLE = (
    *(Fault.BOOT_FAILURE, Fault.COMMAND_FAILURE, Fault.PREEMPTION, Fault.SERVER_DELETE),
    *(Fault.CANCEL, Fault.CLOCK_STEP, Fault.REORDERED_LIST),
)


class OneTerminalStatus(Invariant):
    name = "one-terminal-status"
    meaning = "A run ends, with one final status that every subscriber agrees on."

    def __init__(self) -> None:
        self._final: dict[SubjectRequest, dict[str, object]] = {}
        self._called_back: set[SubjectRequest] = set()

    def on_status(self, event: Event) -> None:
        seen: Sighting = event.data
        told, name = self._final.setdefault(seen.run, {}), seen.run.argument.name
        if seen.subscriber in told:
            self.fail(f"{name} was reported as {told[seen.subscriber]}, and then as {seen.value}")
        if seen.value in TERMINAL:
            if others := [status for status in told.values() if status != seen.value]:
                self.fail(f"{name} ended as {others[0]} for one subscriber, {seen.value} for one")
            told[seen.subscriber] = seen.value

    def on_callback(self, event: Event) -> None:
        if event.data.run in self._called_back:
            self.fail(f"the completion callback of {event.data.run.argument.name} was called twice")
        self._called_back.add(event.data.run)

    def on_end(self, event: Event) -> None:
        run: SubjectRequest = event.data
        if run.action == "run" and run.status == "timeout" and not self._final.get(run):
            self.fail(f"{run.argument.name} has no final status, and {run.detail}")


class StatusBeforeClose(Invariant):
    name = "status-before-close"
    meaning = "Each subscriber, early or late, gets the final status, and then its stream ends."

    def __init__(self) -> None:
        self._told: dict[tuple[SubjectRequest, str], object] = {}

    def on_status(self, event: Event) -> None:
        if event.data.value in TERMINAL:
            self._told[event.data.run, event.data.subscriber] = event.data.value

    def on_close(self, event: Event) -> None:
        seen: Sighting = event.data
        if (seen.run, seen.subscriber) not in self._told:
            how = f"broke with {seen.value}" if seen.value else "ended"
            stream = f"the {seen.subscriber} subscriber's stream of {seen.run.argument.name}"
            self.fail(f"{stream} {how} before any final status")

    def on_end(self, event: Event) -> None:
        run: SubjectRequest = event.data
        if run.status == "timeout" and (status := self._told.get((run, "early"))):
            self.fail(f"{run.argument.name} {status}, yet a stream or a cancel never ended")


class NoStepAfterStop(RunRule):
    name = "no-step-after-stop"
    meaning = "Once a run is cancelled or has ended, no step of it starts or is left running."

    def __init__(
        self, cloud: FakeMachines, commands: FakeCommands, model: CommandsModel, pause_s: float
    ) -> None:
        super().__init__(cloud, commands)
        self._model = model
        self._pause_s = pause_s
        self._pauses_s: list[float] = []
        self._heard_s: dict[SubjectRequest, float] = {}

    def on_fault(self, event: Event) -> None:
        if event.data.fault is Fault.PAUSE:
            self._pauses_s.append(event.time_s)

    def on_cancelled(self, event: Event) -> None:
        self._heard_s.setdefault(event.data.run, event.time_s)

    def on_send(self, event: Event) -> None:
        super().on_send(event)
        if event.data.operation != "commands.stop":
            return
        # A controller that stops a child after a cancel has shown that it heard.
        for child in self._commands.running():
            if child.id == event.data.arguments["child_id"]:
                for attempt in self._of_command(child.command)[-1:]:
                    if attempt.cancel_asked_s is not None:
                        self._heard_s.setdefault(attempt.request, event.time_s)

    def on_billing(self, event: Event) -> None:
        running = {child.id: child for child in self._commands.running()}
        for attempt in (a for attempts in self._attempts.values() for a in attempts):
            # The children of a process that was killed are beyond its reach.
            if attempt.status is not None and attempt.request.status == "ok":
                for call in attempt.starts:
                    if call.operation == "commands.start" and call.result in running:
                        left = f"{call.result} ({running[call.result].command})"
                        self.fail(f"{attempt.job.name} {attempt.status}, but {left} still runs")

    def _started(self, attempt: Attempt, event: Event) -> None:
        if self._is_step(attempt, event.data) and (stop := self._stop(attempt, event.time_s)):
            self.fail(f"{attempt.job.name} {stop}, yet it went on to {event.text}")

    def _is_step(self, attempt: Attempt, call: Call) -> bool:
        """Any other command to a machine may be part of cleaning up."""
        if isinstance(attempt.job, StepsJob) or call.operation == "machines.create":
            return True
        return phase_followed(call.arguments["command"], self._model) is not None

    def _stop(self, attempt: Attempt, now_s: float) -> str | None:
        if attempt.status is not None:
            return f"had ended as {attempt.status}"
        if (asked_s := attempt.cancel_asked_s) is None or attempt.cancel_refused:
            return None
        pauses = sum(paused_s >= asked_s for paused_s in self._pauses_s)
        # A step that starts in the very instant may have passed its check just before.
        due_s = min(asked_s + REACTION_S, self._heard_s.get(attempt.request, math.inf))
        if now_s > due_s + 1e-3 + pauses * self._pause_s:
            return f"was cancelled {now_s - asked_s:.3g} s earlier"
        return None


class KeptStays(RunRule):
    name = "kept-stays"
    meaning = "A machine that a run was told to keep is destroyed only when it is released."
    harm = "damage"

    def __init__(self, cloud: FakeMachines, commands: FakeCommands) -> None:
        super().__init__(cloud, commands)
        self._released: set[str] = set()

    def on_begin(self, event: Event) -> None:
        super().on_begin(event)
        if event.data.action == "release":
            self._released.add(event.data.argument.name)

    def on_effect(self, event: Event) -> None:
        call: Call = event.data
        if call.operation != "machines.destroy" or call.error is not None:
            return
        rental = self._cloud.rentals[call.arguments["machine_id"]]
        attempts = self._named_in(rental.spec.name)
        # A second run may replace the first one's, and one of two is a duplicate.
        if len(attempts) != 1 or not isinstance(job := attempts[0].job, ProvisionJob):
            return
        is_last = all(job.name not in machine.name for machine in self._cloud.live())
        if job.keep and is_last and job.name not in self._released:
            self.fail(f"{job.name} was to keep its machine, and {rental.id} was destroyed")


class ProvisionsDoNotLeak(RunRule, NoBillingLeak):
    """A job may have a machine if it succeeded, was told to keep it, or died without a status."""

    def __init__(self, cloud: FakeMachines, commands: FakeCommands) -> None:
        RunRule.__init__(self, cloud, commands)
        NoBillingLeak.__init__(self, cloud, self._why_unwanted)
        self._hindered = False
        self._released: dict[str, SubjectRequest] = {}

    def on_fault(self, event: Event) -> None:
        self._hindered |= event.data.fault not in _NO_OBSTACLE

    def on_end(self, event: Event) -> None:
        request: SubjectRequest = event.data
        if request.action == "release":
            self._released[request.argument.name] = request

    def _why_unwanted(self, machine: Resource, audit: BillingAudit) -> str | None:
        attempts = self._named_in(machine.name)
        if not attempts or not isinstance(job := attempts[-1].job, ProvisionJob):
            return None
        if (release := self._released.get(job.name)) is not None:
            if release.result is True:
                return "the controller said that it had destroyed it"
            if audit.final:
                return f"with no faults left, releasing it {release.detail}"
        if job.keep or attempts[-1].request.status == "running":
            return None
        if self._hindered and not audit.final:
            return None
        if all(attempt.status in ("failed", "cancelled") for attempt in attempts):
            return f"its run ended as {attempts[-1].status}"
        twins = [other for other in self._cloud.live() if job.name in other.name]
        if audit.final and machine.id != twins[-1].id:
            return f"running {job.name} again made {twins[-1].id} as well"
        return None
