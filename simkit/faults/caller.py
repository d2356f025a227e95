"""A call, who makes it, and what faults can do to them."""

import asyncio
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from simkit.faults.kinds import Fault
from simkit.kernel import signals
from simkit.kernel.objects import SimThread
from simkit.kernel.process import Process
from simkit.ports import PortError

OF_A_PROCESS = frozenset({"sending", "kill", "process"})


@dataclass(eq=False)
class Call:
    """The data of "send", "effect" and "reply" events. The outcome is the service's own."""

    operation: str  # Such as "endpoints.create".
    arguments: dict[str, Any]
    actor: str
    writes: bool
    result: Any = None
    error: PortError | None = None
    # The caller has given up on it or has died, so its effect may come as a surprise.
    abandoned: bool = False
    possible: frozenset[Fault] = frozenset()


class Caller:
    """A client outside the simulation. Faults reach its calls, and not the client itself."""

    where = ""  # The user's file and line.
    place = ""  # The same for a message, if it sends HTTP requests in a run.
    exempt = False  # One that only looks on, for a suite's audit, meets no faults.
    # The `needs` of faults that it meets, and "sending" until its request has left.
    offers: frozenset[str] = frozenset()
    silence: str | None = None  # How a lost reply looks over HTTP. None leaves it to the schedule.
    is_connected = True  # Its socket is open already, so a refusal reaches it as a reset.

    def __init__(self, name: str) -> None:
        self.name = name
        self.on_death: list[Callable[[], object]] = []

    @property
    def dead(self) -> bool:
        return False

    def begin_request(self, call: Call) -> None:
        """An HTTP request of this caller's is about to meet its fault point."""

    def admit(self, call: Call, send: Callable[[], object]) -> None:
        """A route is about to make a call for this caller, which may hold it back."""
        send()

    def kill(self) -> None:
        raise NotImplementedError

    def tell_to_stop(self, number: signal.Signals, grace_s: float) -> None:
        """Send it the signal, and kill it if it outlasts the grace period."""
        raise NotImplementedError

    def stop_if_dead(self) -> None:
        """Called on the caller's own thread, after a fault that may have killed it."""


class SimulatedCaller(Caller):
    """A thread of a simulated process. `task` is the one that a cancellation would hit."""

    is_connected = False

    def __init__(self, sim_thread: SimThread, task: asyncio.Task[Any] | None = None) -> None:
        process = sim_thread.process
        self.name = process.name
        self.on_death = process.on_death
        self.where = sim_thread.kernel.where()
        self.exempt = process.handle is not None and not process.faultable
        if process.faultable:
            self.offers = OF_A_PROCESS
            if sim_thread.kernel.offers_sigterm or signals.handles(process, signal.SIGTERM):
                self.offers |= {"signal"}
        if task is not None:
            self.offers |= {"task"}
        self.sim_thread = sim_thread
        self.task = task

    @property
    def dead(self) -> bool:
        return self.sim_thread.process.dead

    def kill(self) -> None:
        self.sim_thread.process.kill()

    def tell_to_stop(self, number: signal.Signals, grace_s: float) -> None:
        cast(Process, self.sim_thread.process.handle)._stop_within(grace_s, number)

    def stop_if_dead(self) -> None:
        if self.dead:
            self.sim_thread.kernel.suspend(self.sim_thread)
