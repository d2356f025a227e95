"""Notices each machine that the daemon destroys or switches off, and what may excuse that."""

import math
from dataclasses import dataclass
from urllib.parse import urlsplit

from simkit.engine.sim import Sim
from simkit.faults.kinds import Fault, FiredFault
from simkit.faults.places import A_MACHINE, SAFE_METHODS
from simkit.kernel.history import Event
from simkit.suites.autoscaler.clouds import Worker
from simkit.suites.autoscaler.fleet import Fleet
from simkit.suites.autoscaler.jobs import JobQueue
from simkit.wire import Request

# A write that was sent longer ago than this has been dealt with.
_IN_FLIGHT_S = 2.0
# The steps that follow a create, such as tagging or registering, are taken within this time.
_FOLLOW_UP_S = 5.0
# Longer than clients wait for an answer.
_GIVES_UP_S = 600.0
_LASTS = (Fault.OPERATION_OUTAGE, Fault.OUTAGE, Fault.RATE_LIMIT)
_UPSETS_A_PROCESS = (Fault.KILL, Fault.SIGTERM, Fault.POWER_FAILURE, Fault.PAUSE, Fault.CLOCK_STEP)


@dataclass(frozen=True)
class Takedown:
    worker: Worker
    verb: str
    was_busy: bool


@dataclass(frozen=True)
class _Upset:
    """A fault or a restart, which may make the daemon give up a machine that is starting."""

    from_s: float
    until_s: float
    reach_s: float | None  # How long after its boot a machine is still affected. None: not in boot.


class Takedowns:
    def __init__(self, sim: Sim, fleet: Fleet, jobs: JobQueue | None, period_s: float) -> None:
        self._sim = sim
        self._fleet = fleet
        self._jobs = jobs
        self._period_s = period_s
        self._on: dict[str, Worker] = {}  # As the latest write was sent.
        self._sent_s = -math.inf
        self._judged: tuple[Event | None, list[Takedown]] = (None, [])
        self._upsets: list[_Upset] = []
        self._struck: set[str] = set()  # The keys of those that seem ill to the daemon, or are.
        self._probed: Worker | None = None
        self._unanswered_until_s = 0.0  # A fault turns down the probes of every machine.
        self._answers: dict[str, int] = {}  # Probes since its agent came up, or one last failed.
        sim._services.request_observers.append(self._on_request)
        sim._kernel.listeners.setdefault("fault", []).append(self._on_fault)

    def at(self, event: Event) -> list[Takedown]:
        """Those that an "effect" or "request" event has brought about."""
        if event.kind == "effect":
            writes = event.data.writes and not event.data.error
        else:
            writes = not event.text.startswith(SAFE_METHODS)
        if not (writes and self._on):
            return []
        if self._judged[0] is not event:
            live = {worker.key: worker for worker in self._fleet.cloud.live()}
            found = []
            for key, worker in list(self._on.items()):
                if key not in live or not live[key].is_on:
                    del self._on[key]
                    is_busy = self._jobs is not None and self._jobs._is_known_busy(worker)
                    if worker.is_healthy and key not in self._struck:
                        verb = "switched off" if key in live else "destroyed"
                        found.append(Takedown(worker, verb, is_busy))
            self._judged = (event, found)
        return self._judged[1]

    def note_restart(self) -> None:
        self._upsets.append(_Upset(self._sim.now, self._sim.now, 0))

    def had_a_troubled_start(self, worker: Worker) -> bool:
        """If so, the daemon may have no record of it, or may have seen it fail to come up."""
        booted_s = min(worker.ready_s, self._sim.now)
        return any(
            it.until_s >= worker.created_s - _IN_FLIGHT_S
            and it.from_s
            <= (worker.created_s + _FOLLOW_UP_S if it.reach_s is None else booted_s + it.reach_s)
            for it in self._upsets
        )

    def _on_request(self, request: Request, writes: bool) -> None:
        now_s, host = self._sim.now, urlsplit(request.url).hostname or ""
        if self._jobs is not None:
            self._jobs._advance()
        if host[:1].isdigit():
            own = self._fleet.own()
            self._probed = next((it for it in own if host in (it.public_ip, it.private_ip)), None)
            if self._probed and now_s < self._unanswered_until_s:
                self._struck.add(self._probed.key)
            elif self._probed and self._probed.ready_s <= now_s:
                self._answers[self._probed.key] = self._answers.get(self._probed.key, 0) + 1
        if writes:
            on = {worker.key: worker for worker in self._fleet.cloud.live() if worker.is_on}
            self._on = self._on | on if now_s - self._sent_s < _IN_FLIGHT_S else on
            self._sent_s = now_s

    def _on_fault(self, event: Event) -> None:
        fired: FiredFault = event.data
        fault, now_s = fired.fault, self._sim.now
        if fired.target is not None:
            workers = (*self._on.values(), *self._fleet.cloud.live())
            self._struck.update(it.key for it in workers if fired.target in (it.id, it.name))
        length_s = (
            _GIVES_UP_S if fault is Fault.NO_ANSWER else self._sim.model.bounds.longest_s(fault)
        )
        host = fired.operation.partition(" ")[2].partition("/")[0].partition(":")[0]
        if host == A_MACHINE and self._probed:
            if fault in _LASTS:
                self._unanswered_until_s = max(self._unanswered_until_s, now_s + length_s)
            # One failed probe of a machine that has answered before is no sign of illness.
            if self._answers.pop(self._probed.key, 0) < 2 or fault in _LASTS:
                self._struck.add(self._probed.key)
        elif fault in _UPSETS_A_PROCESS:
            self._upsets.append(_Upset(now_s, now_s + length_s, 0))
        elif not fault.has_place:
            return
        elif host:
            # The demand source, say. A machine that is refused a follow-up step may be given up.
            is_write = not fired.operation.startswith(SAFE_METHODS)
            self._upsets.append(_Upset(now_s, now_s + length_s * is_write, None))
        elif fault is Fault.OPERATION_OUTAGE:
            self._upsets.append(_Upset(now_s, now_s + length_s, 2 * self._period_s))
        else:
            self._upsets.append(_Upset(now_s, now_s + length_s, 0))
