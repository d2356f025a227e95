"""The runner controller: pools, their jobs, and the reconcile loops."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NoReturn, TypeVar

from simkit.core.cache.cache import SnapshotCache
from simkit.core.retry import asked_wait_s
from simkit.core.runners import specs
from simkit.core.runners.decisions import PoolStatus
from simkit.core.runners.leadership import Leadership
from simkit.core.runners.namespace import Namespace, list_pods
from simkit.core.runners.pool import RunnerError, RunnerJob, RunnerPool
from simkit.core.runners.reconciler import PoolReconciler
from simkit.core.runners.runner import Runner, census_of, read_runner
from simkit.core.runners.settings import RunnerSettings
from simkit.ports import InvalidRequest, PortError, Unauthorized
from simkit.ports.pods import Pod, PodPort

T = TypeVar("T")
_TRANSIENT = ("no-capacity", "not-leader")
_log = logging.getLogger("simkit.runners")
_log.addHandler(logging.NullHandler())


@dataclass(frozen=True)
class RunnerPlacement:
    runner: Runner
    reused: bool  # The job already had this runner.


class RunnerController:
    """A pool is named by its `key`, "namespace/name". Use a controller from one event loop.

    Any replica answers reads. Only the holder of the Lease writes; the others raise RunnerError
    with the reason "not-leader". A PortError means that the cluster could not be reached or
    refused the pod. Scheduling, finishing and terminating are safe to repeat.
    """

    def __init__(self, pods: PodPort, settings: RunnerSettings | None = None) -> None:
        self._pods = pods
        self._settings = settings = settings or RunnerSettings()
        self._retry = settings.retry
        self._leader = Leadership(pods, settings)
        self._pools: dict[str, RunnerPool] = {}
        self._namespaces: dict[str, Namespace] = {}
        self._reconcilers: dict[str, PoolReconciler] = {}
        self._open_calls: dict[object, tuple[str, str]] = {}  # The pool and job of each open call.
        self._snapshots = SnapshotCache(self._snapshot, ttl_s=settings.status_ttl_s)

    @property
    def is_leader(self) -> bool:
        return self._leader.term is not None

    def apply_pool(self, pool: RunnerPool) -> None:
        """Add a pool or change it. Give every replica the same pools, after every start."""
        self._pools[pool.key] = pool
        if reconciler := self._reconcilers.get(pool.key):
            reconciler.configure(pool)
        self._snapshots.clear(pool.org)

    async def schedule_job(
        self, pool: str, job: RunnerJob | str, *, wait_s: float = 0
    ) -> RunnerPlacement:
        """The job's runner, else an idle one, else a new one, else "no-capacity" after `wait_s`.

        A runner taken for a call that then fails or is cancelled is freed by a later reconcile,
        unless the job is asked for again first.
        """
        wanted = job if isinstance(job, RunnerJob) else RunnerJob(job)
        deadline_s = time.monotonic() + wait_s

        async def place(reconciler: PoolReconciler) -> RunnerPlacement:
            known = reconciler.runner_of(wanted.name)
            placement = RunnerPlacement(known or await reconciler.place(wanted), known is not None)
            reconciler.unacknowledged_jobs.pop(wanted.name, None)
            return placement

        call = object()
        self._open_calls[call] = (pool, wanted.name)
        try:
            while True:
                try:
                    return await self._retry.run(lambda: self._as_leader(pool, place))
                except RunnerError as error:
                    left_s = deadline_s - time.monotonic()
                    if error.reason not in _TRANSIENT or not left_s > 0:
                        raise
                await asyncio.sleep(min(left_s, self._settings.reconcile_s))
        finally:
            del self._open_calls[call]

    async def finish_job(self, pool: str, job: RunnerJob | str) -> bool:
        """Free the job's runner. False if, by the last attempt, the job had none."""
        name = _name_of(job)
        return await self._retry.run(lambda: self._as_leader(pool, lambda it: it.finish(name)))

    async def create_runner(self, pool: str) -> Runner:
        """One more idle runner, within the maximum. It is tried once: a retry could make two."""
        return await self._as_leader(pool, PoolReconciler.add)

    async def terminate_runner(self, pool: str, name: str, *, force: bool = False) -> bool:
        """False if there is no such runner. One with a job is refused as "busy" without `force`."""
        return await self._retry.run(
            lambda: self._as_leader(pool, lambda it: it.terminate(name, force))
        )

    async def list_runners(self, pool: str) -> list[Runner]:
        """Read from the cluster, in name order."""
        known = self._pool(pool)
        return _runners_in(known, await self._list(known.namespace))

    async def get_runner(self, pool: str, name: str) -> Runner | None:
        return next((r for r in await self.list_runners(pool) if r.name == name), None)

    async def runner_for_job(self, pool: str, job: RunnerJob | str) -> Runner | None:
        return next((r for r in await self.list_runners(pool) if r.job == _name_of(job)), None)

    async def status(self, pool: str) -> PoolStatus:
        """Phase, scaling and capacity, from a snapshot that the organisation's pools share."""
        known = self._pool(pool)
        runners = _runners_in(known, await self._snapshots.get(known.org))
        return known.limits.status(census_of(Counter(runner.state for runner in runners)))

    async def reconcile(self) -> None:
        """One pass over every pool. One that fails does not stop the rest; its error is raised."""
        names = dict.fromkeys(pool.namespace for pool in self._pools.values())
        passes = map(self._reconcile_namespace, names)
        for outcome in await asyncio.gather(*passes, return_exceptions=True):
            if outcome is not None:
                raise outcome

    async def run(self) -> NoReturn:
        """Campaign and reconcile until a cancel or an unexpected error, and then `aclose`."""
        if self._leader.resigned:
            raise RuntimeError("this controller is closed and cannot lead again; make a new one")
        settings = self._settings
        try:
            async with asyncio.TaskGroup() as loops:
                loops.create_task(self._repeat(self._leader.campaign, settings.renew_s))
                await self._repeat(self._reconcile_if_leading, settings.reconcile_s)
        except asyncio.CancelledError:
            await self.aclose()
            raise
        except ExceptionGroup as errors:
            first = errors.exceptions[0]
        try:
            await self.aclose()
        except Exception:
            _log.exception("the Lease was not handed back, and will lapse")
        raise first

    async def aclose(self) -> None:
        """Stop writing, let the last write settle, and hand the Lease back. Pods keep running."""
        self._leader.stop_writing()
        await self._snapshots.aclose()
        for namespace in list(self._namespaces.values()):
            async with namespace.lock:
                await namespace.settle()
        try:
            await self._leader.release()
        except PortError as error:
            _log.warning("the Lease was not handed back, and will lapse: %s", error)

    def _pool(self, key: str) -> RunnerPool:
        if key not in self._pools:
            raise RunnerError("missing-pool", f"no pool {key!r} has been applied; use its key")
        return self._pools[key]

    async def _namespace(self, name: str) -> Namespace:
        term = await self._leader.lead()
        if name not in self._namespaces or self._namespaces[name].term != term:
            self._namespaces[name] = Namespace(name, self._pods, self._retry, self._leader)
        return self._namespaces[name]

    def _reconciler(self, key: str, namespace: Namespace) -> PoolReconciler:
        if key not in self._reconcilers or self._reconcilers[key].namespace is not namespace:
            self._reconcilers[key] = PoolReconciler(self._pools[key], namespace, self._settings)
        return self._reconcilers[key]

    async def _as_leader(self, key: str, action: Callable[[PoolReconciler], Awaitable[T]]) -> T:
        namespace = await self._namespace(self._pool(key).namespace)
        async with namespace.exclusive():
            return await self._run_action(key, namespace, action)

    async def _run_action(
        self, key: str, namespace: Namespace, action: Callable[[PoolReconciler], Awaitable[T]]
    ) -> T:
        writes = namespace.writes
        try:
            return await action(self._reconciler(key, namespace))
        finally:
            if namespace.writes != writes:
                self._snapshots.clear(self._pools[key].org)

    async def _reconcile_namespace(self, name: str) -> None:
        def reconcile(reconciler: PoolReconciler) -> Awaitable[None]:
            asking = self._open_calls.values()
            return reconciler.reconcile({job for key, job in asking if key == reconciler.pool.key})

        async def attempt() -> None:
            problems: list[Exception] = []
            namespace = await self._namespace(name)
            async with namespace.exclusive():
                for key in [key for key, pool in self._pools.items() if pool.namespace == name]:
                    try:
                        await self._run_action(key, namespace, reconcile)
                    except (RunnerError, InvalidRequest, Unauthorized) as error:
                        problems.append(error)
            if problems:
                raise problems[0]

        await self._retry.run(attempt)

    async def _reconcile_if_leading(self) -> None:
        try:
            await self.reconcile()
        except RunnerError as error:
            if error.reason != "not-leader":
                raise

    async def _repeat(self, step: Callable[[], Awaitable[None]], period_s: float) -> NoReturn:
        failures = 0
        while True:
            wait_s = period_s
            try:
                await step()
                failures = 0
            except (PortError, RunnerError) as error:
                _log.warning("%s failed: %s", step.__name__.strip("_"), error)
                failures += 1
                if isinstance(error, PortError):
                    wait_s = min(period_s, self._retry.delay_s(failures))
                wait_s += min(asked_wait_s(error), self._retry.max_retry_after_s)
            await asyncio.sleep(wait_s)

    async def _list(self, namespace: str) -> list[Pod]:
        retry = self._retry
        pods, _ = await retry.run(lambda: list_pods(self._pods, retry, namespace), read_only=True)
        return pods

    async def _snapshot(self, org: str | None) -> list[Pod]:
        names = sorted({pool.namespace for pool in self._pools.values() if pool.org == org})
        return [pod for name in names for pod in await self._list(name)]


def _name_of(job: RunnerJob | str) -> str:
    return job.name if isinstance(job, RunnerJob) else job


def _runners_in(pool: RunnerPool, pods: list[Pod]) -> list[Runner]:
    template = specs.template_of(pool)
    return [read_runner(pod, template) for pod in pods if specs.belongs_to(pod, pool)]
