"""Keeps a runner subject's processes running and configured, as a Deployment would."""

import asyncio
import math
from collections.abc import Mapping

from simkit.core import RunnerPool
from simkit.engine.sim import Sim
from simkit.invariants.base import SubjectRequest
from simkit.suites.host import Host, Work, invoke
from simkit.suites.runner_pool.subject import RunnerSubject

# A shorter name fits in a label with any likely prefix and suffix, so it may not be refused.
_LONG_NAME = 30
_FIRST_RESTART_S = 1.0


class Replicas:
    def __init__(self, sim: Sim, pools: Mapping[str, RunnerPool], period_s: float) -> None:
        self.host = Host(sim, RunnerSubject)  # type: ignore[type-abstract]
        self.refused: set[str] = set()
        self.last_failure = ""
        self._sim = sim
        self._pools = pools
        self._period_s = period_s
        self._supervisors: dict[str, asyncio.Task[None]] = {}
        self._lives: dict[str, SubjectRequest] = {}
        self._ready: dict[str, asyncio.Event] = {}

    @property
    def names(self) -> list[str]:
        return list(self._supervisors)

    def life_of(self, process: str) -> SubjectRequest | None:
        """The request that lasts as long as the process does, once it has all the pools."""
        life = self._lives.get(process)
        serving = life is not None and life.status == "running" and self._ready[process].is_set()
        return life if serving else None

    async def start(self, process: str) -> None:
        if process not in self._supervisors:
            self._ready[process] = asyncio.Event()
            self._supervisors[process] = asyncio.create_task(self._supervise(process))
            await self._ready[process].wait()

    def restart(self, process: str) -> None:
        if process in self._lives and self._lives[process].status == "running":
            self.host.restart(process)

    async def ask(self, request: SubjectRequest, text: str, work: Work[RunnerSubject]) -> bool:
        """Whether the process was there to be asked. `request.status` says how it went."""
        if self.life_of(request.process) is None:
            return False
        await self.host.request(request, text, work, self._sim.model.bounds.calm_s / 4)
        self._note(request)
        return True

    async def announce(self, pool: RunnerPool) -> None:
        """Give a new or changed pool to every process. One that fails to take it is restarted."""

        async def work(subject: RunnerSubject) -> str:
            await self._apply(subject, pool)
            return "nothing"

        for process in self.names:
            request = SubjectRequest("apply", process, pool)
            text = f"keep {pool.warm} to {pool.max} runners in {pool.key}"
            if await self.ask(request, text, work) and request.status != "ok":
                self.restart(process)

    async def _supervise(self, process: str) -> None:
        async def serve(subject: RunnerSubject) -> None:
            subject.period_s = self._period_s
            applied: list[RunnerPool] = []
            while missing := [pool for pool in self._pools.values() if pool not in applied]:
                applied = [pool for pool in applied if pool.key != missing[0].key] + missing[:1]
                await self._apply(subject, missing[0])
            # The event belongs to the scenario's loop, which every simulated thread may wake.
            self._ready[process].set()
            await invoke(subject.run)

        wait_s = _FIRST_RESTART_S
        while True:
            life = self._lives[process] = SubjectRequest("run", process)
            self._ready[process].clear()
            await self.host.request(life, "run", serve, math.inf)
            self._ready[process].set()
            self._note(life)
            self.host.stop(process)
            await asyncio.sleep(wait_s)
            crashed = life.status in ("ok", "error")
            wait_s = min(2 * wait_s, self._period_s) if crashed else _FIRST_RESTART_S

    async def _apply(self, subject: RunnerSubject, pool: RunnerPool) -> None:
        if await invoke(subject.apply, pool) is False and len(pool.name) > _LONG_NAME:
            self.refused.add(pool.key)

    def _note(self, request: SubjectRequest) -> None:
        if request.status in ("error", "timeout"):
            self.last_failure = f"{request.action} in {request.process} {request.detail}"
