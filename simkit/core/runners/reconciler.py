"""Carries out the decisions for one pool. Call it only inside `Namespace.exclusive`."""

import math
import time

from simkit.core.runners import specs
from simkit.core.runners.decisions import PoolCensus
from simkit.core.runners.namespace import Namespace
from simkit.core.runners.pool import RunnerError, RunnerJob, RunnerPool
from simkit.core.runners.runner import Runner, read_runner
from simkit.core.runners.runner_index import RunnerIndex
from simkit.core.runners.settings import RunnerSettings
from simkit.ports import InvalidRequest, NoCapacity, OutcomeUnknown, QuotaExceeded, Unauthorized
from simkit.ports.pods import Pod


class PoolReconciler:
    """A new one is made for each term of leadership, since another leader makes its state stale."""

    def __init__(self, pool: RunnerPool, namespace: Namespace, settings: RunnerSettings) -> None:
        self.namespace = namespace
        # Jobs that may have been given a runner, though no caller has been told of it.
        self.unacknowledged_jobs: dict[str, None] = {}
        self._settings = settings
        self._reserved_until_s: dict[str, float] = {}
        self._booting: set[str] = set()
        self._stuck_since_s: dict[str, float] = {}
        self._failures = 0
        self._create_after_s = -math.inf
        # The pods that have changed since `_booting` was last brought up to date.
        self._changed = namespace.pod_cache.subscribe()
        self._index = RunnerIndex(namespace.pod_cache, pool, specs.template_of(pool))
        self.configure(pool)

    def configure(self, pool: RunnerPool) -> None:
        self.pool = pool
        self._template = specs.template_of(pool)
        self._index.use_template(self._template)

    def runners(self) -> list[Runner]:
        return self._index.runners()

    def runner_of(self, job: str) -> Runner | None:
        return _require_confirmed(self._index.with_job(job))

    async def place(self, job: RunnerJob) -> Runner:
        """Give a runner to a job that has none."""
        await self._remove_dead()
        self._reserved_until_s.pop(job.name, None)
        admission = self.pool.limits.admit(self._census(), needs_own_pod=job.claim is not None)
        if admission == "idle":
            self.unacknowledged_jobs[job.name] = None
            runner = self._index.next_for_job()
            pod = await self.namespace.annotate(runner.pod, specs.assignment(job))
        elif admission == "new":
            self.unacknowledged_jobs[job.name] = None
            pod = await self._create(job)
        else:
            if job.claim is not None:
                self._reserve(job)
            if admission == "make-room":
                await self.namespace.delete(next(self._index.idle()).pod)
            raise self._full()
        return read_runner(pod, self._template)

    async def add(self) -> Runner:
        if not self.pool.limits.room(self._census()):
            raise self._full()
        return read_runner(await self._create(None), self._template)

    async def finish(self, job: str) -> bool:
        runner = self.runner_of(job)
        if runner is not None and runner.pod.annotations.get(specs.TEMPLATE_NOTE) == self._template:
            cleared = dict.fromkeys((specs.JOB_NOTE, specs.DIRECTORY_NOTE))
            await self.namespace.annotate(runner.pod, cleared)
        elif runner is not None:
            await self.namespace.delete(runner.pod)
        self.unacknowledged_jobs.pop(job, None)
        self._reserved_until_s.pop(job, None)
        return runner is not None

    async def terminate(self, name: str, force: bool) -> bool:
        runner = _require_confirmed(self._index.named(name))
        if runner is None or runner.state == "Terminating":
            return runner is not None
        if runner.job is not None and not force:
            raise RunnerError("busy", f"runner {name} has the job {runner.job}")
        await self.namespace.delete(runner.pod)
        return True

    async def reconcile(self, awaited: set[str]) -> None:
        """`awaited` has the jobs that a caller is still asking for."""
        unconfirmed = {runner.job for runner in self.runners() if not runner.confirmed}
        for job in list(self.unacknowledged_jobs):
            if job not in awaited and job not in unconfirmed:
                await self.finish(job)
        await self._remove_dead()
        await self._remove_stuck()
        idle, since_s = list(self._index.idle()), self.namespace.pod_cache.idle_since_s
        deadline_s = time.monotonic() - self.pool.idle_timeout_s
        timed_out = [runner for runner in idle if since_s(runner.name) <= deadline_s]
        recent = [runner for runner in idle if since_s(runner.name) > deadline_s]
        surplus = self.pool.limits.surplus(self._census(), len(timed_out))
        for runner in (timed_out + recent)[:surplus]:
            await self.namespace.delete(runner.pod)
        while self.pool.limits.shortfall(self._census()) and not self._backing_off():
            await self._create(None)

    def _census(self) -> PoolCensus:
        now_s = time.monotonic()
        self._reserved_until_s = {j: s for j, s in self._reserved_until_s.items() if s > now_s}
        return self._index.census(len(self._reserved_until_s))

    def _reserve(self, job: RunnerJob) -> None:
        # Only one at a time: two reservations for one free place would block each other.
        if not self._reserved_until_s:
            self._reserved_until_s[job.name] = time.monotonic() + self._settings.reserve_s

    def _note_boots(self) -> None:
        """A runner that has booted since the last look ends a run of failures."""
        for name in self._changed:
            runner = self._index.named(name)
            phase = runner.pod.phase if runner else None
            if phase == "Running" and name in self._booting:
                self._failures = 0
            if phase == "Pending":
                self._booting.add(name)
            else:
                self._booting.discard(name)
        self._changed.clear()

    async def _remove_dead(self) -> None:
        dead = self._index.dead()
        self._note_boots()
        if any(runner.state == "Failed" for runner in dead) and not self._backing_off():
            self._back_off()
        for runner in dead:
            await self.namespace.delete(runner.pod)

    async def _remove_stuck(self) -> None:
        """Such a pod holds a place, and perhaps GPUs. One with a job is its owner's to end."""
        now_s, before = time.monotonic(), self._stuck_since_s
        free = (it for it in self.runners() if it.confirmed and it.state in ("Idle", "Unknown"))
        stuck = [runner.pod for runner in free if runner.pod.phase != "Running"]
        self._stuck_since_s = {pod.name: before.get(pod.name, now_s) for pod in stuck}
        for pod in stuck:
            if now_s - self._stuck_since_s[pod.name] >= self._settings.stuck_s:
                await self.namespace.delete(pod)

    async def _create(self, job: RunnerJob | None) -> Pod:
        if self._backing_off():
            raise RunnerError("no-capacity", f"pool {self.pool.key} is waiting after a failure")
        try:
            pod = await self.namespace.create(specs.new_pod(self.pool, job))
        except (QuotaExceeded, NoCapacity) as error:
            self._back_off()
            raise RunnerError("no-capacity", f"pool {self.pool.key}: {error}") from error
        except (InvalidRequest, Unauthorized):
            self._back_off()
            raise
        self._booting.add(pod.name)
        return pod

    def _back_off(self) -> None:
        self._failures += 1
        self._create_after_s = time.monotonic() + self._settings.backoff.delay_s(self._failures)

    def _backing_off(self) -> bool:
        return time.monotonic() < self._create_after_s

    def _full(self) -> RunnerError:
        return RunnerError("no-capacity", f"pool {self.pool.key} is at its maximum")


def _require_confirmed(runner: Runner | None) -> Runner | None:
    if runner is not None and not runner.confirmed:
        raise OutcomeUnknown(f"an earlier write to {runner.name} may yet take effect")
    return runner
