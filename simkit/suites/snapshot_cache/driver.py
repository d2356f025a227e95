"""Drives a cache subject as its users would, under the four cache invariants."""

import asyncio
import math
from collections.abc import Callable, Iterable
from typing import Any

from simkit.engine.sim import Sim
from simkit.errors import InputError
from simkit.fakes.snapshots.source import FakeSnapshots
from simkit.invariants.base import SubjectRequest
from simkit.ports import Snapshot, SnapshotPort
from simkit.suites.host import Host, invoke, wrong_result
from simkit.suites.snapshot_cache import rules
from simkit.suites.snapshot_cache.log import Ask, CacheLog, Promises
from simkit.suites.snapshot_cache.subject import CacheSubject

_PROCESS = "a"
_MAX_PROMISE_S = 30 * 86_400
# A cache with no timeout may sit out several hung fetches in a row, and still not be stuck.
_HANGS_IN_A_ROW = 16


class CacheDriver:
    """A call that the subject does not define is skipped. Calls may be made side by side."""

    def __init__(self, sim: Sim) -> None:
        self._sim = sim
        self._host = Host(sim, CacheSubject)  # type: ignore[type-abstract]
        self.subject = self._host.kind
        self._truth: FakeSnapshots = sim.truth(SnapshotPort)
        self._log = log = CacheLog(_promises(self.subject), sim.model)
        self._within_s = max(sim.model.bounds.calm_s, _HANGS_IN_A_ROW * sim.model.snapshots.hang_s)
        sim.check(
            log,
            rules.OrgIsolation(log),
            rules.NewerWins(log),
            rules.StalenessBounded(log),
            rules.SingleFlight(log),
        )

    def can(self, method: str) -> bool:
        return getattr(self.subject, method) is not getattr(CacheSubject, method)

    async def get(
        self, org: str | None, limits: tuple[float, float] | None = None
    ) -> SubjectRequest:
        """`limits` are this read's own TTL and stale limit, if the subject takes such."""
        if limits is None or not self.can("get_within"):
            return await self._ask("get", Ask(org), f"get {org}", "get", (org,), _snapshot)
        text = f"get {org}, with a TTL of {limits[0]:g} s and a stale limit of {limits[1]:g} s"
        return await self._ask(
            "get", Ask(org, limits), text, "get_within", (org, *limits), _snapshot
        )

    async def peek(self, org: str | None) -> None:
        if self.can("peek"):
            await self._ask("peek", Ask(org), f"peek at {org}", "peek", (org,), _snapshot)

    async def set(self, org: str | None) -> None:
        """Store the state as it is now, as a writer does that has just changed it."""
        if self.can("set"):
            snapshot = self._truth.fetch(org)
            ask = Ask(org, snapshot=snapshot)
            await self._ask("set", ask, f"set {snapshot}", "set", (snapshot, org))

    async def clear(self, org: str | None) -> None:
        if self.can("clear"):
            await self._ask("clear", Ask(org), f"clear {org}", "clear", (org,))

    async def clear_all(self) -> None:
        if self.can("clear_all"):
            await self._ask("clear-all", Ask(), "clear every entry", "clear_all", ())

    async def orgs(self) -> None:
        if self.can("orgs"):
            await self._ask("list", Ask(), "list its organisations", "orgs", (), _orgs)

    def overtaken(self) -> bool:
        """Whether a set or clear has yet come between a fetch's reading and its reply."""
        return any(
            fetch.taken < write.began < fetch.ended
            for org, fetches in self._log.fetches.items()
            for fetch in fetches
            for write in self._log.writes_to(org)
        )

    def restart(self) -> None:
        self._host.restart(_PROCESS)

    async def settle(self) -> None:
        """The calm phase: each organisation that was read can be read again, and is refreshed.

        Call it while no request is running.
        """
        sim, subject = self._sim, self.subject
        sim.calm()
        await self.orgs()
        await asyncio.sleep(sim.model.bounds.calm_s)
        orgs = [org for org, reads in self._log.reads.items() if reads] or [None]
        await asyncio.gather(*(self._recover(org) for org in [orgs[0], *orgs]))
        await asyncio.sleep((subject.ttl_s + subject.stale_s) / 2)
        for _ in range(2):
            await self._recover(orgs[0])
            await asyncio.sleep(2 + sim.model.snapshots.fetch_s + 2 * sim.model.latency.slowest_s)
        self._mark()

    async def _recover(self, org: str | None) -> None:
        # The source may have one hang left in it, which a cache with a timeout reports.
        for _ in range(2):
            if (request := await self.get(org)).status == "ok":
                return
            await asyncio.sleep(self.subject.backoff_s + self._sim.model.snapshots.hang_s)
        self._host.record(_PROCESS, "stuck", f"cannot get {org}", request)

    def _mark(self) -> None:
        log, sometimes = self._log, self._sim.sometimes
        answers = [
            (read, origin)
            for reads in log.reads.values()
            for read in reads
            if (origin := log.origin_of(read))
        ]
        ages_s = [read.began_s - origin.ended_s for read, origin in answers]
        waited_for = [origin for read, origin in answers if read.began < origin.ended]
        sometimes("a fresh snapshot is served", any(0 < a < self.subject.ttl_s for a in ages_s))
        sometimes("readers share a fetch", len(set(waited_for)) < len(waited_for))
        if self.subject.stale_s > self.subject.ttl_s:
            sometimes("a stale snapshot is served", any(a > self.subject.ttl_s for a in ages_s))

    async def _ask(
        self,
        action: str,
        ask: Ask,
        text: str,
        method: str,
        arguments: tuple[Any, ...],
        accept: Callable[[CacheSubject, str, Any], object] = lambda *answer: None,
    ) -> SubjectRequest:
        async def work(subject: CacheSubject) -> object:
            result = await invoke(getattr(subject, method), *arguments)
            return accept(subject, method, result)

        return await self._host.request(
            SubjectRequest(action, _PROCESS, ask), text, work, self._within_s
        )


def _snapshot(subject: CacheSubject, method: str, result: Any) -> Snapshot | None:
    if result is None or isinstance(result, Snapshot):
        return result
    raise wrong_result(subject, method, "a Snapshot", result)


def _orgs(subject: CacheSubject, method: str, result: Any) -> list[str | None]:
    if isinstance(result, Iterable) and not isinstance(result, str):
        orgs = list(result)
        if all(org is None or isinstance(org, str) for org in orgs):
            return sorted(orgs, key=repr)
    raise wrong_result(subject, method, "a list of names, with None for no organisation", result)


def _promises(subject: type[CacheSubject]) -> Promises:
    for name in ("ttl_s", "stale_s", "backoff_s", "fetch_timeout_s"):
        value = getattr(subject, name)
        if value is None and name == "fetch_timeout_s":
            continue
        least = 0 if name == "backoff_s" else math.ulp(0)
        if not isinstance(value, int | float) or not least <= value <= _MAX_PROMISE_S:
            raise InputError(
                f"{subject.__name__}.{name} must be a positive number of seconds, "
                f"30 days at most, and is {value!r}"
            )
    if subject.stale_s < subject.ttl_s:
        raise InputError(f"{subject.__name__}.stale_s is an age, and must be at least its ttl_s")
    return Promises(
        subject.ttl_s,
        subject.stale_s,
        subject.backoff_s,
        subject.fetch_timeout_s,
        subject.monotonic,
    )
