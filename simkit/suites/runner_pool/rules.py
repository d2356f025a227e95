"""The rules for a controller that runs jobs on pools of pods.

They read the writes that reached the cluster, the requests that the suite made, and the truth.
A pod belongs to the pool whose image it runs, so no rule depends on a controller's own labels.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field

from simkit.core import RunnerJob, RunnerPool
from simkit.fakes.pods import FakePods
from simkit.faults.caller import Call
from simkit.invariants.base import Invariant, SubjectRequest
from simkit.invariants.inventory import WithinMax
from simkit.kernel.history import Event
from simkit.ports.pods import GPU, Pod

_POD_WRITES = ("pods.create", "pods.patch", "pods.delete")
_LEASE_WRITES = ("pods.create_lease", "pods.update_lease")


@dataclass(eq=False)
class Ticket:
    """One job: the argument of "schedule" and "finish" requests."""

    pool: RunnerPool
    job: RunnerJob
    # The pod that its owner was last given, until the owner asks to finish or gives up.
    runner: str | None = None
    state: str = "waiting for a runner"

    def __str__(self) -> str:
        return f"{self.job.name} of {self.pool.key}"


@dataclass
class Fleet:
    """What the rules share. The suite keeps `pools` up to date, and enters each ticket."""

    cluster: FakePods
    job_of: Callable[[Pod], str | None]
    pools: dict[str, RunnerPool] = field(default_factory=dict)
    tickets: list[Ticket] = field(default_factory=list)
    # A pool's earlier maximums, each with the time until which a write may still be based on it.
    old_limits: list[tuple[str, int, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._members = self.cluster.grouped(self._groups_of)
        self._tickets_by_job: dict[tuple[str, str | None], list[Ticket]] = {}

    def enter(self, ticket: Ticket) -> None:
        self.tickets.append(ticket)
        self._tickets_by_job.setdefault((ticket.pool.namespace, ticket.job.name), []).append(ticket)

    def holder(self, pod: Pod | None) -> Ticket | None:
        """The job whose owner is working on this pod."""
        if pod is None:
            return None
        tickets = self._tickets_by_job.get((pod.namespace, self.job_of(pod)), ())
        return next((ticket for ticket in tickets if self.runs(pod, ticket)), None)

    def pool_of(self, pod: Pod) -> RunnerPool | None:
        return next((pool for pool in self.pools.values() if pool.image == pod.spec.image), None)

    def pods_of(self, pool: RunnerPool) -> Collection[Pod]:
        """Those that hold GPUs or wait for them, which includes the terminating."""
        return self._members((pool.image, "unfinished"))

    def staying(self, pool: RunnerPool) -> Collection[Pod]:
        return self._members((pool.image, "staying"))

    def busy(self, pool: RunnerPool) -> Collection[Pod]:
        return self._members((pool.image, "busy"))

    def runners_of(self, pool: RunnerPool, job: str) -> Collection[Pod]:
        return self._members((pool.image, "job", job))

    def oldest_first(self, pods: Collection[Pod]) -> list[Pod]:
        """The groups above have no order. This walks the whole cluster to give them one."""
        uids = {pod.uid for pod in pods}
        return [pod for pod in self.cluster.live() if pod.uid in uids]

    def limits(self, pool: RunnerPool, now_s: float) -> list[int]:
        """Each maximum that a write may be based on."""
        old = [
            most for key, most, until_s in self.old_limits if key == pool.key and now_s < until_s
        ]
        return [pool.max, *old]

    def working_pod(self, ticket: Ticket) -> Pod | None:
        pod = self.cluster.find(ticket.pool.namespace, ticket.runner or "")
        return pod if pod is not None and self.runs(pod, ticket) else None

    def runs(self, pod: Pod, ticket: Ticket) -> bool:
        """The name alone is not enough, since a controller may use a dead pod's name again."""
        named = (pod.namespace, pod.name) == (ticket.pool.namespace, ticket.runner)
        alive = not (pod.finished or pod.terminating)
        return named and alive and self.job_of(pod) == ticket.job.name

    def unrestored(self) -> tuple[str, list[Pod]] | None:
        """With no job left: what keeps some pool from being at rest, and the pods it wastes."""
        for pool in self.pools.values():
            pods = self.oldest_first(self.staying(pool))
            if busy := [pod for pod in pods if self.job_of(pod) is not None]:
                job = self.job_of(busy[0])
                return f"{busy[0].name} is still kept for {job}, which nobody is waiting for", busy
            ready = [pod for pod in pods if pod.phase == "Running"]
            if not len(ready) == len(pods) == pool.warm:
                counts = f"{len(pods)} pods, {len(ready)} of them ready"
                spare = pods[pool.warm :]
                return f"{pool.key} should have {pool.warm} warm, and has {counts}", spare
        return None

    def _groups_of(self, pod: Pod) -> Iterable[Hashable]:
        image = pod.spec.image
        if pod.finished:
            return
        yield image, "unfinished"
        if pod.terminating:
            return
        yield image, "staying"
        if job := self.job_of(pod):
            yield image, "busy"
            yield image, "job", job


class _FleetRule(Invariant):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        # Pods as controllers wrote them, by namespace, name and job. A pod may die, and its name
        # go to another, before the reply that names it arrives.
        self._written: dict[tuple[str, str, str | None], Pod] = {}

    def on_effect(self, event: Event) -> None:
        call: Call = event.data
        if call.operation in _POD_WRITES and call.error is None:
            assert self._fleet.cluster.last_write is not None
            before, after = self._fleet.cluster.last_write
            if before != after:
                self._written[after.namespace, after.name, self._fleet.job_of(after)] = after
                self._wrote(event, before, after)

    def on_end(self, event: Event) -> None:
        request: SubjectRequest = event.data
        if request.action == "schedule" and request.status == "ok" and request.result is not None:
            self._placed(request.argument, request.result)

    def _wrote(self, event: Event, before: Pod | None, after: Pod) -> None:
        """A controller changed a pod."""

    def _placed(self, ticket: Ticket, name: str) -> None:
        """A job's owner was given a pod. `ticket.runner` is still the one before."""

    def _new_job(self, before: Pod | None, after: Pod) -> str | None:
        job = None if after.terminating or after.finished else self._fleet.job_of(after)
        return None if before is not None and self._fleet.job_of(before) == job else job

    def _as_assigned(self, ticket: Ticket, name: str) -> Pod | None:
        return self._written.get((ticket.pool.namespace, name, ticket.job.name))

    def _cost(self, pods: Iterable[Pod]) -> float:
        return sum(map(self._fleet.cluster.usd_per_hour, pods))


class PoolWithinMax(_FleetRule, WithinMax):
    def _wrote(self, event: Event, before: Pod | None, after: Pod) -> None:
        fleet = self._fleet
        if (pool := fleet.pool_of(after)) is None:
            return
        limit = max(fleet.limits(pool, event.time_s))
        if before is None:
            pods, what = fleet.pods_of(pool), "pods"
        elif self._new_job(before, after):
            pods, what = fleet.busy(pool), "busy runners"
        else:
            return
        if len(pods) > limit:
            pods = fleet.oldest_first(pods)
            message = f"{pool.key} has {len(pods)} {what} and a maximum of {limit}"
            self.fail(f"{message}: {_names(pods)}", usd_per_hour=self._cost(pods[limit:]))


class OneRunnerPerJob(_FleetRule):
    name = "one-runner-per-job"
    meaning = "A job never has two live runners."

    def _wrote(self, event: Event, before: Pod | None, after: Pod) -> None:
        fleet = self._fleet
        if (job := self._new_job(before, after)) and (pool := fleet.pool_of(after)):
            pods = fleet.runners_of(pool, job)
            if len(pods) > 1:
                pods = fleet.oldest_first(pods)
                message = f"{job} of {pool.key} has {len(pods)} runners: {_names(pods)}"
                self.fail(message, usd_per_hour=self._cost(pods[1:]))


class OneJobPerRunner(_FleetRule):
    name = "one-job-per-runner"
    meaning = "A runner is not given a job while it has another."

    def _wrote(self, event: Event, before: Pod | None, after: Pod) -> None:
        if (job := self._new_job(before, after)) and (holder := self._fleet.holder(before)):
            self.fail(f"{after.name} is given {job} while it runs {holder}")

    def _placed(self, ticket: Ticket, name: str) -> None:
        holder = self._fleet.holder(self._fleet.cluster.find(ticket.pool.namespace, name))
        if holder is not None and self._as_assigned(ticket, name) is None:
            self.fail(f"{name} is given to {ticket} while it runs {holder}")


class TenantIsolation(_FleetRule):
    name = "tenant-isolation"
    meaning = "A job gets a pod of its own pool, which knows that job and mounts its workspace."

    def _wrote(self, event: Event, before: Pod | None, after: Pod) -> None:
        if (pool := self._fleet.pool_of(after)) and pool.namespace != after.namespace:
            self.fail(f"{after.name}, a pod of {pool.key}, is in namespace {after.namespace}")

    def _placed(self, ticket: Ticket, name: str) -> None:
        pool, job = ticket.pool, ticket.job
        if (pod := self._as_assigned(ticket, name)) is None:
            if any(key[:2] == (pool.namespace, name) for key in self._written):
                self.fail(f"{ticket} is given {name}, which has not been told of that job")
            self.fail(f"{ticket} is given {name}, which is no pod of namespace {pool.namespace}")
        facts = {
            "image": (pod.spec.image, pool.image),
            "service account": (pod.spec.service_account, pool.service_account),
            "workspace claim": (pod.spec.claim, job.claim or pool.workspace_claim),
            "GPU limit": (str(pod.spec.limits.get(GPU, 0)), str(pool.gpus)),
        }
        for what, (found, wanted) in facts.items():
            if found != wanted:
                self.fail(f"{ticket} is given {name}, whose {what} is {found} and not {wanted}")


class BusyNeverReaped(_FleetRule):
    name = "busy-never-reaped"
    meaning = "A live runner is not deleted or freed until its job's owner has finished with it."

    def _wrote(self, event: Event, before: Pod | None, after: Pod) -> None:
        holder = self._fleet.holder(before)
        if holder is not None and (after.terminating or self._fleet.job_of(after) is None):
            deed = "deletes" if after.terminating else "frees"
            self.fail(f"{event.actor} {deed} {after.name}, which is running {holder}")


class IdleTimeoutKept(_FleetRule):
    name = "idle-timeout-kept"
    meaning = "An idle runner stays for the pool's idle timeout, unless its place is needed."
    harm = "waste"

    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet)
        self._changed_job_s: dict[str, float] = {}
        self._is_undisturbed = True

    def on_fault(self, event: Event) -> None:
        self._is_undisturbed = False

    def _wrote(self, event: Event, before: Pod | None, after: Pod) -> None:
        fleet, now_s = self._fleet, event.time_s
        idle_s = now_s - self._changed_job_s.get(after.uid, -math.inf)
        if before is None or fleet.job_of(before) != fleet.job_of(after):
            self._changed_job_s[after.uid] = now_s
        if before is None or before.terminating or not after.terminating:
            return
        was_idle = before.phase == "Running" and fleet.job_of(before) is None
        pool = fleet.pool_of(after)
        if not (pool and was_idle and self._is_undisturbed) or idle_s >= pool.idle_timeout_s:
            return
        was_over = len(fleet.staying(pool)) >= min(fleet.limits(pool, now_s))
        if not was_over and not any(it.job.claim for it in fleet.tickets):
            self.fail(
                f"{event.actor} deletes {after.name} after {idle_s:.0f} s with no job, and the "
                f"idle timeout of {pool.key} is {pool.idle_timeout_s:g} s"
            )


class SingleLeaderWrites(_FleetRule):
    name = "single-leader-writes"
    meaning = "A write to a pod takes effect only while its sender holds a Lease."

    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet)
        self._holders: dict[tuple[str, str], str | None] = {}
        self._lost_s: dict[str, float] = {}

    def on_effect(self, event: Event) -> None:
        call: Call = event.data
        if call.operation in _LEASE_WRITES and call.error is None:
            key = (call.result.namespace, call.result.name)
            if old := self._holders.get(key):
                self._lost_s[old] = event.time_s
            self._holders[key] = call.actor if call.result.holder else None
        super().on_effect(event)

    def _wrote(self, event: Event, before: Pod | None, after: Pod) -> None:
        if event.actor not in self._holders.values():
            ago_s = event.time_s - self._lost_s.get(event.actor, math.inf)
            why = f"{ago_s:g} s after it lost its Lease" if ago_s >= 0 else "with no Lease"
            leaders = ", ".join(sorted(filter(None, self._holders.values()))) or "nobody"
            self.fail(f"{event.actor} changes {after.name} {why}; {leaders} leads")


class JobsEventuallyRun(_FleetRule):
    name = "jobs-eventually-run"
    meaning = "Once the faults stop, every job gets a working runner and is finished."

    def on_overdue(self, event: Event) -> None:
        ticket: Ticket = event.data
        pods = [p for p in self._fleet.cluster.live() if p.spec.image == ticket.pool.image]
        self.fail(f"{ticket} is still {ticket.state}. Its pool has: {_names(pods)}")


class WarmPoolRestored(_FleetRule):
    name = "warm-pool-restored"
    meaning = "Once the jobs and faults stop, each pool has just its warm runners, ready and free."

    def on_rest(self, event: Event) -> None:
        if problem := self._fleet.unrestored():
            self.fail(problem[0], usd_per_hour=self._cost(problem[1]))


def _names(pods: Iterable[Pod]) -> str:
    return ", ".join(map(str, pods)) or "no pods"
