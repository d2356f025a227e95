"""The queue whose jobs the machines run. A subject shows it to the daemon through stubs."""

import math
from collections.abc import Callable

from simkit.engine.sim import Sim
from simkit.suites.autoscaler.clouds import Worker
from simkit.suites.autoscaler.fleet import Fleet


class JobQueue:
    """As many jobs run as the demand says, one to a machine. A job outlasts a fall in demand.

    A `worker` is given by its name, id or address. All is worked out when someone looks.
    """

    def __init__(self, sim: Sim, fleet: Fleet, job_s: float) -> None:
        self._sim = sim
        self._fleet = fleet
        self._job_s = job_s
        self._ends_s: dict[str, float] = {}  # Of the running jobs, by the worker's key.
        self._withdrawn: dict[str, str] = {}  # How, by the worker's key.
        self._sought: set[str] = set()  # The keys of those that were too busy to be removed.
        self._answered: dict[str, Worker] = {}  # Whose agent last had each address.
        self._looked_s = math.inf
        self._may_move = False
        fleet.why_idle = self._why_idle

    @property
    def is_synced(self) -> bool:
        """False while the fault `stale-demand` lasts."""
        return not self._fleet.demand.is_stale

    def joined(self) -> list[Worker]:
        """Those whose agent is up, but for the ones that were removed."""
        workers = self._advance()
        self._looked_s, self._may_move = self._sim.now, True
        return [it for it in workers if self._withdrawn.get(it.key) != "removed"]

    def busy(self) -> list[Worker]:
        return [worker for worker in self.joined() if worker.key in self._ends_s]

    def at(self, address: str) -> Worker | None:
        """Whose agent answers there: a neighbour's too, or a former holder's by a stale route."""
        self._advance()
        holder = self._find(address, self._fleet.cloud.live)
        if holder is None or holder.status != "active":
            return None
        former = self._answered.get(address)
        return holder if self._is_up(holder) else former

    def remove(self, worker: str) -> bool:
        """Take it out of the queue for good, unless it is busy. Returns whether it is out."""
        self._advance()
        if found := self._find(worker, self._fleet.own):
            if found.key in self._ends_s:
                self._sought.add(found.key)
                return False
            self._withdrawn[found.key] = "removed"
        return True

    def drain(self, worker: str) -> bool:
        """Give it no new job. Returns whether it is idle."""
        self._advance()
        if found := self._find(worker, self._fleet.own):
            self._withdrawn.setdefault(found.key, "drained")
        return found is None or found.key not in self._ends_s

    def resume(self, worker: str) -> None:
        """Undo `drain`."""
        found = self._find(worker, self._fleet.own)
        if found and self._withdrawn.get(found.key) == "drained":
            del self._withdrawn[found.key]

    def _is_known_busy(self, worker: Worker) -> bool:
        """One that has joined since the daemon's last look could not have been drained."""
        return self._ends_s.get(worker.key, 0) > self._sim.now and worker.ready_s <= self._looked_s

    def _find(self, word: str, among: Callable[[], list[Worker]]) -> Worker | None:
        found = (it for it in among() if word in (it.id, it.name, it.public_ip, it.private_ip))
        return next(found, None)

    def _is_up(self, worker: Worker) -> bool:
        return worker.status == "active" and worker.is_on and worker.ready_s <= self._sim.now

    def _why_idle(self, worker: Worker) -> str | None:
        if how := self._withdrawn.get(worker.key):
            return f"it was {how} and takes no jobs, and is neither put back nor destroyed"
        return None if self._is_up(worker) else "it has never joined, and is not replaced"

    def _advance(self) -> list[Worker]:
        """End and start the jobs that are due, and return the workers that are up."""
        now_s, demand = self._sim.now, self._fleet.demand.machines
        up = [worker for worker in self._fleet.own() if self._is_up(worker)]
        self._answered |= {ip: it for it in up for ip in (it.public_ip, it.private_ip) if ip}
        had_job = self._ends_s
        self._ends_s = {it.key: had_job[it.key] for it in up if had_job.get(it.key, 0) > now_s}
        idle = [it for it in up if it.key not in self._ends_s and it.key not in self._withdrawn]
        # The next job goes to a machine that has just had one, so that the spare ones stay idle.
        # A daemon that waits for one machine to fall idle is in luck too, sooner or later.
        idle.sort(key=lambda worker: (worker.key in self._sought, worker.key not in had_job))
        while idle and len(self._ends_s) < demand:
            self._ends_s[idle.pop(0).key] = now_s + self._job_s
        if self._may_move and now_s > self._looked_s:
            self._may_move = False
            self._move_a_job(idle)
        return up

    def _move_a_job(self, idle: list[Worker]) -> None:
        """What the daemon has just seen to be idle may not stay so."""
        kernel, can_start = self._sim._kernel, len(self._ends_s) <= self._fleet.demand.machines
        if not (idle and self._ends_s and can_start) or self._sim._injector.calm:
            return
        if (place := kernel.choices.choose(len(idle) + 1)) < len(idle):
            del self._ends_s[next(iter(self._ends_s))]
            self._ends_s[idle[place].key] = self._sim.now + self._job_s
            kernel.record("scenario", "note", f"a job ends, and {idle[place].id} takes the next")
