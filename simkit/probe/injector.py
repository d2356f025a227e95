"""The server's side of an attempt: it names each call, and faults or holds the planned one.

All of it runs on the server's thread. The attempt's own thread only reads a `CommandRun`.
"""

from __future__ import annotations

import signal
import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from simkit.faults.caller import Call, Caller
from simkit.faults.kinds import Fault, Injection, Point
from simkit.kernel.history import Event
from simkit.ports import Page
from simkit.probe.cases import AT_A_READ, AT_A_WRITE, ProbeCase
from simkit.wire.messages import Request
from simkit.wire.world import ServedWorld

# How long the first write of two runs at once waits for the other's, which a lock may keep away.
_RENDEZVOUS_S = 3.0
# The calls whose resource can fail to boot, and how. One that hangs would take too long to judge.
_BOOT_TROUBLES = {"machines.create": "failed", "pods.create": None}


@dataclass
class CommandRun:
    """A run of the command, or two runs at once."""

    actors: Sequence[str]
    step: int  # How many such came before it in the attempt.
    # Whether, after these calls, it is known to wait for a boot however long that takes.
    is_patient: Callable[[Sequence[str]], bool] = lambda operations: False
    send_signal: Callable[[signal.Signals], object] = lambda number: None
    # Which of the runs has the connection from that port, if it can be told.
    place_of: Callable[[int], int | None] = lambda client_port: None
    is_over: bool = False
    was_killed: bool = False
    was_aimed_at: bool = False
    was_struck: bool = False
    hit_a_write: bool = False  # With one of the attempt's faults.
    has_skipped: bool = False  # A boot.
    requests: int = 0
    operations: list[str] = field(default_factory=list)  # Polling counts as one.
    # On the real clock: the first request, then each write and each fault.
    active_s: float | None = None
    kill_at_s: float | None = None  # The end of the grace period after a signal.
    # The most times that any one read has been made since then. Two make a whole idle loop.
    idle_passes: int = 0

    def actor_at(self, client_port: int) -> str:
        place = self.place_of(client_port) if len(self.actors) > 1 else 0
        return " or ".join(self.actors) if place is None else self.actors[place]


class ProbeInjector:
    def __init__(self, world: ServedWorld, case: ProbeCase, holds_a_write: bool) -> None:
        # Polling counts as one call, so that `nth` does not depend on timing.
        self.points: list[Point] = []
        self.has_held_in_vain = False
        self._holds_a_write = holds_a_write
        self._world = world
        self._case = case
        self._run = CommandRun([""], 0, is_over=True)
        self._reads: Counter[Hashable] = Counter()
        self._counts: Counter[str] = Counter()
        self._requests: set[Hashable] = set()
        self._numbered: list[tuple[Call, int]] = []
        self._held: list[Callable[[], object]] = []
        self._first_writer: str | None = None
        self._saw_booting = False
        self._written_s = 0.0
        world.caller_for = self._caller_for
        world.kernel.choices.in_lockstep = True
        world.kernel.listeners.setdefault("effect", []).append(self._on_effect)
        world.kernel.listeners.setdefault("fault", []).append(self._on_fault)
        world.prints_tracebacks = False

    def begin(self, run: CommandRun, text: str) -> None:
        self._run, self._saw_booting = run, False
        self._reads.clear()
        self._counts.clear()
        self._requests.clear()
        self._numbered.clear()
        for actor in run.actors:
            self._world.kernel.record(actor, "run", text)

    def end(self, texts: Sequence[str]) -> None:
        self._run.is_over = True
        # Only now is it known which faults each request's port calls have left to it.
        for call, nth in self._numbered:
            wanted = AT_A_WRITE if call.writes else AT_A_READ
            wanted |= {Fault.BOOT_FAILURE} if call.operation in _BOOT_TROUBLES else set()
            if possible := call.possible & wanted:
                self.points.append(Point(self._run.step, call.operation, nth, possible))
        for actor, text in zip(self._run.actors, texts, strict=True):
            self._world.kernel.record(actor, "run", text)

    def admit(self, caller: _CommandCaller, call: Call, send: Callable[[], object]) -> None:
        if self._is_new(caller, call):
            self._number(caller, call)
        is_racing = self._holds_a_write and len(caller.run.actors) > 1
        if is_racing and call.writes and self._must_wait(caller):
            self._held.append(send)
            return
        if call.writes:
            self._release()
        send()

    def begin_request(self, caller: _CommandCaller, call: Call) -> None:
        """A request that is sent again, as a poll or a retry, counts once."""
        if (key := (caller.name, call.operation, caller.request_key)) not in self._requests:
            self._requests.add(key)
            self._number(caller, call)

    def _number(self, caller: _CommandCaller, call: Call) -> None:
        """Make it the next point of its operation, and arm the attempt's fault if it is due."""
        nth = self._counts[call.operation]
        self._counts[call.operation] += 1
        self._numbered.append((call, nth))
        (run := caller.run).operations.append(call.operation)
        for it in self._case.faults:
            if it.place == (run.step, call.operation, nth):
                self._arm(it.fault, call.operation)
                caller.silence = "gateway-timeout" if self._case.silence == "504" else "reset"
                run.hit_a_write |= call.writes
                run.was_aimed_at = True
                self._note_activity()

    def _arm(self, fault: Fault, operation: str) -> None:
        services = self._world.services
        if fault is Fault.BOOT_FAILURE and operation in _BOOT_TROUBLES:
            link = services.links[operation.partition(".")[0]]
            link.apply_server_fault(Injection(fault, -1, operation, 0), _BOOT_TROUBLES[operation])
        else:
            services.injector.arm(fault, operation, services.model.bounds.longest_s(fault))

    def _must_wait(self, caller: _CommandCaller) -> bool:
        """The first write waits for the other run's, and so do those that its run sends with it."""
        if self._first_writer is None:
            self._first_writer = caller.name
            self._world.kernel.clock.after(_RENDEZVOUS_S * self._world.time_scale, self._give_up)
            return True
        is_same_run = caller.name == self._first_writer and caller.name in caller.run.actors
        return bool(self._held) and is_same_run

    def _give_up(self) -> None:
        self.has_held_in_vain = bool(self._held)
        self._release()

    def _release(self) -> None:
        held, self._held = self._held, []
        for send in held:
            self._note_activity()
            send()

    def _caller_for(self, request: Request, client_port: int) -> Caller:
        run, model = self._run, self._world.services.model
        run.requests += 1
        run.active_s = run.active_s or time.monotonic()
        if self._saw_booting and self._may_skip_a_boot():
            self._saw_booting, run.has_skipped = False, True
            boot_s = model.machines.boot_s + model.machines.address_delay_s
            self._world.skip(max(boot_s, model.endpoints.boot_s))
        return _CommandCaller(self, run, run.actor_at(client_port), request)

    def _may_skip_a_boot(self) -> bool:
        """Only where the command would have waited it out, and when no lag is cut short with it."""
        run, model = self._run, self._world.services.model
        lag_s = max(model.machines.visibility_delay_s, model.endpoints.visibility_delay_s)
        is_lagging = self._world.kernel.clock.now < self._written_s + lag_s
        is_usual = len(run.actors) == 1 and not run.was_aimed_at
        return is_usual and not is_lagging and run.is_patient(run.operations)

    def _is_new(self, caller: _CommandCaller, call: Call) -> bool:
        """False for a read that repeats one made since the last write."""
        run = caller.run
        if call.writes:
            self._note_activity()
        else:
            key = (caller.name, call.operation, repr(call.arguments), caller.request_key)
            self._reads[key] += 1
            run.idle_passes = max(run.idle_passes, self._reads[key]) if not self._held else 0
            if self._reads[key] > 1:
                return False
        return True

    def _note_activity(self) -> None:
        self._run.active_s, self._run.idle_passes = time.monotonic(), 0
        self._reads.clear()

    def _on_effect(self, event: Event) -> None:
        call: Call = event.data
        if call.writes:
            self._written_s = event.time_s
        else:
            shown = call.result.items if isinstance(call.result, Page) else [call.result]
            self._saw_booting |= any(getattr(item, "status", "") == "booting" for item in shown)

    def _on_fault(self, event: Event) -> None:
        self._run.was_struck = True


class _CommandCaller(Caller):
    """The command, as one of its requests sees it."""

    offers = frozenset({"sending", "kill", "signal"})

    def __init__(
        self, injector: ProbeInjector, run: CommandRun, actor: str, request: Request
    ) -> None:
        super().__init__(actor)
        self.run = run
        self.request_key = (request.path, request.query_string, request.body)
        self._injector = injector

    @property
    def dead(self) -> bool:
        return self.run.is_over or self.run.was_killed

    def admit(self, call: Call, send: Callable[[], object]) -> None:
        self._injector.admit(self, call, send)

    def begin_request(self, call: Call) -> None:
        self._injector.begin_request(self, call)

    def kill(self) -> None:
        self.run.was_killed = True
        self.run.send_signal(signal.SIGKILL)

    def tell_to_stop(self, number: signal.Signals, grace_s: float) -> None:
        self.run.kill_at_s = time.monotonic() + grace_s
        self.run.send_signal(number)
