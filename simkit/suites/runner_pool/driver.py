"""Drives a runner subject as a job service would, under the runner invariants."""

import asyncio
import contextvars
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from simkit.core import RunnerJob, RunnerPool
from simkit.engine.sim import Sim
from simkit.errors import InputError
from simkit.fakes.pods import FakePods
from simkit.invariants.base import SubjectRequest
from simkit.ports.pods import Pod, PodPort
from simkit.suites.host import invoke, wrong_result
from simkit.suites.runner_pool import rules
from simkit.suites.runner_pool.replicas import Replicas
from simkit.suites.runner_pool.rules import Fleet, Ticket
from simkit.suites.runner_pool.subject import RunnerSubject

# On top of `calm_s`, for waits that a controller counts in periods, such as for a Lease to lapse.
_CALM_PERIODS = 20


class RunnerDriver:
    """Each job has an owner, who asks until it has a runner, works on it, and asks to finish.

    An owner whose pod dies starts again. One whose request to schedule is cancelled walks away.
    """

    def __init__(self, sim: Sim, period_s: float = 60) -> None:
        self._sim = sim
        self._period_s = period_s
        self._loop = asyncio.get_running_loop()
        self._cluster: FakePods = sim.truth(PodPort)
        self._pools: dict[str, RunnerPool] = {}
        self._replicas = Replicas(sim, self._pools, period_s)
        self.subject = self._replicas.host.kind
        self._fleet = Fleet(self._cluster, self.subject.job_of)
        self._owners: dict[Ticket, asyncio.Task[None]] = {}
        self._work_s = 0.0
        # With the life of the process that was cancelled, and where the history then stood.
        self._abandoned: list[tuple[Ticket, SubjectRequest | None, int]] = []
        self._submitted: Counter[str] = Counter()
        self.jobs_run = self.jobs_rerun = 0
        self.was_full = False  # A job has taken the last place in its pool.
        kinds = [
            *(rules.SingleLeaderWrites,) * self.subject.uses_lease,
            *(rules.OneJobPerRunner, rules.TenantIsolation, rules.OneRunnerPerJob),
            *(rules.PoolWithinMax, rules.BusyNeverReaped),
            *(rules.IdleTimeoutKept,) * self.subject.keeps_idle_timeout,
            *(rules.JobsEventuallyRun, rules.WarmPoolRestored),
        ]
        sim.check(*(kind(self._fleet) for kind in kinds))

    @property
    def pools(self) -> dict[str, RunnerPool]:
        return dict(self._pools)

    def busy_pods(self) -> list[Pod]:
        return [pod for t in self._fleet.tickets if (pod := self._fleet.working_pod(t))]

    async def start(self, process: str = "a") -> None:
        """Run a controller under this name from now on, restarting it whenever it ends."""
        await self._replicas.start(self._replicas.host.process_for(process))

    def restart(self, process: str = "a") -> None:
        self._replicas.restart(self._replicas.host.process_for(process))

    async def apply(self, pool: RunnerPool) -> None:
        """Add a pool, or change its `warm` and `max`. Each pool needs an image of its own."""
        old, fleet = self._pools.get(pool.key, pool), self._fleet
        self._check_pool(pool, old)
        self._pools[pool.key] = fleet.pools[pool.key] = pool
        place = len(fleet.old_limits)
        fleet.old_limits.append((pool.key, old.max, math.inf))
        await self._replicas.announce(pool)
        # A write that was decided under the old maximum may still be on its way.
        until_s = self._sim.now + self._in_flight_s + self._period_s
        fleet.old_limits[place] = (pool.key, old.max, until_s)

    def submit(
        self, pool: str, duration_s: float, *, own_claim: bool = False, repeat: bool = False
    ) -> None:
        """Start a job in the background; a SimPy process may call this too.

        With `repeat`, its owner asks for its runner once more when the work is half done.
        """
        # Numbered within the pool, so that different pools have jobs of the same name.
        self._submitted[pool] += 1
        name = f"job-{self._submitted[pool]}"
        claim = f"{name}-data" if own_claim and self.subject.own_claims else None
        self._fleet.enter(ticket := Ticket(self._pool(pool), RunnerJob(name, claim)))
        self._work_s += duration_s + 3 * self._period_s + self._sim.model.pods.boot_s
        self._owners[ticket] = self._loop.create_task(
            self._own(ticket, duration_s, repeat), context=contextvars.Context()
        )

    async def create_runner(self, pool: str) -> None:
        """Ask for one more idle runner, if the subject's callers can."""
        known = self._pool(pool)

        async def work(subject: RunnerSubject) -> str:
            await invoke(subject.create_runner, known)
            return "nothing"

        if self.subject.create_runner is not RunnerSubject.create_runner:
            for process in self._replicas.names:
                request = SubjectRequest("create", process, known)
                await self._replicas.ask(request, f"add a runner to {pool}", work)

    async def drain(self, within_s: float) -> bool:
        """Wait for the jobs so far, with the faults still on. False if the time ran out."""
        if busy := [owner for owner in self._owners.values() if not owner.done()]:
            await asyncio.wait(busy, timeout=within_s)
        return all(owner.done() for owner in self._owners.values())

    async def settle(self) -> None:
        """The calm phase: every job must end, and then every pool must come to rest."""
        sim, record = self._sim, self._replicas.host.record
        sim.calm()
        quiet_s = sim.now + self._in_flight_s
        patience_s = sim.model.bounds.calm_s + _CALM_PERIODS * self._period_s
        await self._finish_jobs(patience_s + self._work_s)
        for key in self._replicas.refused:
            self._fleet.pools.pop(key, None)
        await asyncio.sleep(max(0, quiet_s - sim.now))
        idle_s = max((pool.idle_timeout_s for pool in self._pools.values()), default=0)
        deadline_s = sim.now + patience_s + idle_s
        while self._fleet.unrestored() and sim.now < deadline_s:
            self._adopt_abandoned()
            await asyncio.sleep(self._period_s / 2)
        record("scenario", "rest", "the pools should be at rest")

    @property
    def _in_flight_s(self) -> float:
        return self._cluster.capabilities.late_apply_s + self._sim.model.bounds.pause_s

    def _pool(self, key: str) -> RunnerPool:
        if key not in self._pools:
            raise InputError(f"no pool {key!r} has been applied; name one as 'namespace/name'")
        return self._pools[key]

    def _check_pool(self, pool: RunnerPool, old: RunnerPool) -> None:
        others = [other for other in self._pools.values() if other.key != pool.key]
        if replace(old, warm=pool.warm, max=pool.max) != pool:
            raise InputError(f"only warm and max of {pool.key} may change during a run")
        if any(other.image == pool.image for other in others):
            raise InputError(f"{pool.key} needs an image of its own, by which its pods are known")
        model = self._sim.model.pods
        neighbours = [other for other in others if other.namespace == pool.namespace]
        for key, pools in (("gpus", others), ("gpu_quota", neighbours)):
            needed = sum(p.warm * p.gpus for p in [pool, *pools]) + pool.gpus
            if needed > getattr(model, key):
                raise InputError(
                    f"pods.{key} is {getattr(model, key)} in this model, and the scenario's warm "
                    f"runners and one job need {needed}"
                )

    async def _finish_jobs(self, within_s: float) -> None:
        deadline_s = self._sim.now + within_s
        while not await self.drain(self._period_s):
            self._adopt_abandoned()
            if self._sim.now >= deadline_s:
                ticket = next(ticket for ticket, owner in self._owners.items() if not owner.done())
                if self._replicas.last_failure:
                    ticket.state += f" (the last error: {self._replicas.last_failure})"
                self._replicas.host.record("scenario", "overdue", "a job is overdue", ticket)

    def _adopt_abandoned(self) -> None:
        """Finish each abandoned job whose controller died or was deposed before it could."""
        for entry in list(self._abandoned):
            ticket, life, since = entry
            deposed = life is not None and any(
                event.kind == "effect"
                and event.actor != life.process
                and event.data.writes
                and event.data.error is None
                for event in self._sim.history[since:]
            )
            if life is None or life.status != "running" or deposed:
                self._abandoned.remove(entry)
                self._owners[ticket] = asyncio.create_task(self._finish(ticket))

    async def _own(self, ticket: Ticket, duration_s: float, repeat: bool) -> None:
        since = len(self._sim.history)
        while await self._schedule(ticket, since):
            ticket.state = f"waiting for {ticket.runner} to run it"
            if await self._work(ticket, duration_s, repeat):
                self.jobs_run += 1
                await self._finish(ticket)
                return
            self.jobs_rerun += 1
            ticket.runner, ticket.state = None, f"waiting for a runner in place of {ticket.runner}"
            await asyncio.sleep(self._period_s)

    async def _schedule(self, ticket: Ticket, since: int) -> bool:
        """False if the job is given up."""
        while ticket.pool.key not in self._replicas.refused:
            for process in self._replicas.names:
                life = self._replicas.life_of(process)
                request = await self._ask("schedule", ticket, process, _is_name)
                if request.status == "cancelled":
                    self._abandon(ticket, life, since)
                    return False
                if request.result is not None:
                    self.was_full = self.was_full or self._is_full(self._pools[ticket.pool.key])
                    return True
            await asyncio.sleep(self._period_s)
        return False

    def _is_full(self, pool: RunnerPool) -> bool:
        if len(self._fleet.busy(pool)) < pool.max:
            return False
        # A busy pod counts only once its job's owner has been told of it.
        return sum(pod.spec.image == pool.image for pod in self.busy_pods()) == pool.max

    def _abandon(self, ticket: Ticket, life: SubjectRequest | None, since: int) -> None:
        # An earlier request may have left a runner that the cancelled one need not free.
        asked = [
            event.data
            for event in self._sim.history[since:]
            if event.kind == "end" and event.data.argument is ticket
        ]
        clean = all(request.status == "ok" and request.result is None for request in asked[:-1])
        self._abandoned.append((ticket, life if clean else None, since))

    async def _work(self, ticket: Ticket, duration_s: float, repeat: bool) -> bool:
        """False if the pod died first."""
        model = self._sim.model.pods
        first = pod = self._fleet.working_pod(ticket)
        while pod is not None and pod.phase == "Pending":
            await asyncio.sleep(max(1, model.schedule_s + model.boot_s))
            pod = self._fleet.working_pod(ticket)
        if first is None or pod is None:
            return False
        await asyncio.sleep(duration_s / 2)
        for process in self._replicas.names if repeat else ():
            await self._ask("schedule", ticket, process, _is_name)
        await asyncio.sleep(duration_s / 2)
        pod = self._fleet.working_pod(ticket)
        return pod is not None and pod.uid == first.uid

    async def _finish(self, ticket: Ticket) -> None:
        ticket.runner, ticket.state = None, "waiting for the controller to finish it"
        while True:
            for process in self._replicas.names:
                if (await self._ask("finish", ticket, process, _is_answer)).result:
                    return
            await asyncio.sleep(self._period_s)

    async def _ask(
        self, action: str, ticket: Ticket, process: str, complaint: Callable[[object], str]
    ) -> SubjectRequest:
        async def work(subject: RunnerSubject) -> object:
            result = await invoke(getattr(subject, action), self._pool(ticket.pool.key), ticket.job)
            if wanted := complaint(result):
                raise wrong_result(subject, action, wanted, result)
            return result

        request = SubjectRequest(action, process, ticket)
        await self._replicas.ask(request, f"{action} {ticket}", work)
        if action == "schedule" and request.result is not None:
            ticket.runner = request.result
        return request


def _is_name(result: object) -> str:
    return "" if result is None or isinstance(result, str) else "a pod's name or None"


def _is_answer(result: object) -> str:
    return "" if isinstance(result, bool) else "True or False"
