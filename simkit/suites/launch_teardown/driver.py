"""Runs a launcher's commands as a patient person would, and holds it to the five rules."""

import asyncio
import inspect
from collections.abc import Callable, Sequence

from simkit.engine.sim import Sim
from simkit.errors import InputError
from simkit.faults.places import operations
from simkit.invariants.launch import RULES, Audit, objections
from simkit.kernel.process import handles_of
from simkit.kernel.sources import raised_at
from simkit.ports import NoCapacity, QuotaExceeded
from simkit.suites.launch_teardown.cluster import Cluster
from simkit.suites.launch_teardown.command import Action, Command
from simkit.suites.launch_teardown.subject import LauncherSubject, checked

_LOOKS_WHILE_SETTLING = 30
_REACTION_S = 15
# The faults stop this far into a command's time, so that none can excuse the rest of it.
_STORMY_SHARE = 0.25


class LauncherDriver:
    """Make it with `await LauncherDriver.of(sim)`."""

    def __init__(self, sim: Sim, subject: type[LauncherSubject]) -> None:
        self.subject = subject
        self.cluster = Cluster(sim, subject)
        self.judged: set[Action] = set()  # The commands whose success has been checked.
        self._sim = sim
        self._commands = 0
        sim.check(self.cluster, *(rule() for rule in RULES))  # type: ignore[arg-type]

    @classmethod
    async def of(cls, sim: Sim) -> "LauncherDriver":
        subject = checked(sim.subject)
        if subject.vendor is not None:
            sim.vendor(subject.vendor)
        was_calm, sim._injector.calm = sim._injector.calm, True
        try:
            if inspect.isawaitable(setting_up := subject(sim).set_up()):
                await setting_up
        except InputError:
            raise
        except Exception as error:
            said = f"{error!r}{raised_at(error)}"
            raise InputError(f"{subject.__name__}.set_up raised {said}") from error
        sim._injector.calm = was_calm
        return cls(sim, subject)

    async def up(self) -> None:
        """Until it succeeds. After two failures, with no more faults and from a `down`."""
        for _ in range(2):
            if (await self.once("up")).succeeded:
                return
        self._sim.calm()
        await self.down()
        if not (await self.once("up")).succeeded:
            await self._last_try("up")

    async def down(self) -> None:
        """Until it succeeds. It may also fail for want of anything to remove."""
        for attempt in range(3):
            if attempt == 2:
                self._sim.calm()
            if (await self.once("down")).succeeded or not self.cluster.own:
                return
        await self._last_try("down")

    async def once(self, action: Action) -> Command:
        await self.finish(command := self.begin(action))
        return command

    def begin(self, action: Action, process: str = "a") -> Command:
        """Start a command in `process`. Every process but "a" runs beside another."""
        self._commands += 1
        if process == "a":
            self.cluster.begin_commands()
        return Command(self._sim, self.subject, action, process)

    async def reach(self, command: Command, condition: Callable[[], object]) -> bool:
        """Wait for `condition`, and say whether the command is still running then."""
        moment, limit_s = self.cluster.when(condition), self.subject.timeout_s * _STORMY_SHARE
        waits = (moment, command.ended)
        await asyncio.wait(waits, timeout=limit_s, return_when=asyncio.FIRST_COMPLETED)
        moment.cancel()
        return not command.ended.done()

    def aim_at_create(self, fault: str) -> None:
        """Aim a fault at the next create, whichever port it goes to."""
        for operation, kinds in operations().items():
            if "create" in kinds:
                self._sim.inject(fault, at=operation, optional=True)

    def aim_at_listing(self, fault: str) -> None:
        self._sim.inject(fault, at="machines.list", optional=True)

    async def spoil_boot(self, command: Command, trouble: str, earlier: int) -> None:
        """The machine that comes after so many others has that trouble."""
        cluster, ports = self.cluster, {"machines", "pods"}
        if await self.reach(
            command, lambda: ports & cluster.ports_called and len(cluster.machines) >= earlier
        ):
            self._sim.inject("boot-failure", target=trouble, optional=True)

    async def befall(self, fault: str) -> None:
        """A fault strikes the newest machine, and time passes for it to show."""
        for machine in self.cluster.machines[-1:]:
            if self.cluster.ports_called & {"machines", "pods", "endpoints"}:
                target = machine.name if machine.kind == "pod" else machine.id
                self._sim.inject(fault, target=target, optional=True)
                await asyncio.sleep(self._pause_s)

    async def finish(self, *commands: Command) -> None:
        """Wait for commands that overlap, and hold them to what they can promise together."""
        ended = await self._wait_for(commands)
        self.cluster.look()
        if self._commands == 1:
            self._check_the_subject(ended[0])
        await asyncio.sleep(self._pause_s)
        self.cluster.look()
        if promises := self._promises(ended):
            audit = await self._settled(promises)
            self._record(audit, f"checks what `{audit.command}` has left")
            self.judged.add(audit.command)
            if audit.command == "up" and self.cluster.intended is None:
                self.cluster.intended = audit.own
        self.cluster.add_sibling()

    @property
    def _pause_s(self) -> float:
        """After it, no request is still on its way, and every read shows what they did."""
        model = self._sim.model
        hidden_s = max(model.machines.visibility_delay_s, model.endpoints.visibility_delay_s)
        return model.bounds.late_apply_s + model.bounds.stale_read_s + hidden_s + _REACTION_S

    async def _wait_for(self, commands: Sequence[Command]) -> list[Command]:
        """In the order in which they end. One that waits its turn gets its whole time after."""
        ended: list[Command] = []
        timeout_s = self.subject.timeout_s
        while waits := {it.ended: it for it in commands if it not in ended}:
            for share in (_STORMY_SHARE, 1 - _STORMY_SHARE):
                first = asyncio.FIRST_COMPLETED
                if (await asyncio.wait(waits, timeout=share * timeout_s, return_when=first))[0]:
                    break
                self._sim.calm()
            else:
                for command in waits.values():
                    audit = self.cluster.audit(command.action, "still runs", command.waiting())
                    self._record(audit, f"finds `{command.action}` still running")
                    command.give_up_on()
                await asyncio.wait(waits)
            ended += [command for task, command in waits.items() if task.done()]
        return ended

    def _promises(self, ended: Sequence[Command]) -> list[Action]:
        """What must hold now. Of two that differ either will do, as if they had taken turns."""
        kept = [command.action for command in reversed(ended) if command.succeeded]
        if len(kept) == len(ended):
            return kept
        # One that fails may have undone the other's work, or stopped half way through its own.
        are_alike = len({command.action for command in ended}) == 1
        has_excuse = self._sim._injector.has_struck and not ended[-1].succeeded
        return kept if are_alike and not has_excuse else []

    async def _settled(self, promises: Sequence[Action]) -> Audit:
        """The first audit with no objection, or else one at the end of the time to settle."""
        sim = self._sim
        settle_s = max(self.subject.settle_s, 2 * sim.model.machines.boot_s)
        for is_last_round in (not self._may_be_held_up(), True):
            for _ in range(_LOOKS_WHILE_SETTLING):
                for promise in promises:
                    if not any(objections(audit := self.cluster.audit(promise, "succeeds"))):
                        return audit
                await asyncio.sleep(settle_s / _LOOKS_WHILE_SETTLING)
            if is_last_round:
                break
            sim.calm()
        return self.cluster.audit(promises[0], "succeeds")

    def _may_be_held_up(self) -> bool:
        """Whether faults may be keeping a server of the launcher's from its work."""
        injector, processes = self._sim._injector, handles_of(self._sim._kernel)
        return injector.has_struck and not injector.calm and any(it.alive for it in processes)

    async def _last_try(self, action: Action) -> None:
        """Long after, when a lease or a cool-down of the launcher's would have run out."""
        await asyncio.sleep(self._sim.model.bounds.calm_s)
        if not (command := await self.once(action)).succeeded:
            audit = self.cluster.audit(action, "keeps failing", command.request.detail)
            self._record(audit, f"gives up on `{action}`")

    def _record(self, audit: Audit, text: str) -> None:
        self._sim._kernel.record("scenario", "audit", text, audit)

    def _check_the_subject(self, command: Command) -> None:
        """A first `up` that cannot get its machines, with nothing against it, is no finding."""
        sim, cluster = self._sim, self.cluster
        if command.action != "up" or sim._injector.has_struck:
            return
        if "tasks" in cluster.ports_called and not cluster.kind:
            raise InputError(
                "`up` only submitted tasks, which are not billed resources. The suite for a "
                "program that submits them is queue-threshold"
            )
        if command.request.status not in ("error", "timeout"):
            return
        failure = f"with no fault, `up` {command.request.detail}"
        errors = (event.data.error for event in sim.history if event.kind == "effect")
        lacked = getattr(sim._services.inventory.ports.get("machines"), "lacked", None)
        if full := next((it for it in errors if isinstance(it, QuotaExceeded | NoCapacity)), None):
            raise InputError(f"{failure}. The model has too little room: {full}")
        if not cluster.kind:
            advice = f"The model has {lacked}. If the real cloud has it, add it to a model file"
            advice = advice if lacked else "Check the subject's `up` and `environment`"
            raise InputError(f"{failure}, and makes no machine. {advice}")
