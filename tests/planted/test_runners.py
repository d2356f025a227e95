"""Bugs planted in the real controller, each caught by `runner-pool` at its default budget."""

import asyncio
import math
import time
from dataclasses import replace

from simkit.core import PoolLimits, RetryPolicy, RunnerController
from simkit.core.runners import namespace, reconciler, runner_index, specs
from simkit.core.runners.leadership import Leadership
from simkit.core.runners.namespace import Namespace
from simkit.core.runners.pod_cache import PodCache
from simkit.core.runners.reconciler import PoolReconciler
from simkit.ports import PodChanges, PortError, read_all
from simkit.subjects import RunnerControllerSubject
from tests.stock import caught


class NoElection(RunnerControllerSubject):
    uses_lease = False


class NoRetries(RunnerControllerSubject):
    """For bugs that make one call fail for ever, where retries would only slow the shrinking."""

    def settings(self):
        return replace(super().settings(), retry=RetryPolicy(attempts=1))


def finds(invariant, subject=RunnerControllerSubject, **options):
    return caught(subject, "runner-pool", invariant, **options)


def test_pool_name_goes_into_a_label_whole(monkeypatch):
    monkeypatch.setattr(specs, "slug", str)
    assert "metadata.labels" in finds("jobs-eventually-run").message


def test_long_pod_names_are_cut_until_they_collide(wrap):
    wrap(specs, "runner_name")(lambda real, pool: f"{pool.name}-{real(pool)[-10:]}"[:62] + "0")
    assert "should have 2 warm, and has 1" in finds("warm-pool-restored", NoRetries).message


def test_warm_pod_has_no_workspace(wrap):
    @wrap(specs, "new_pod")
    def _(real, pool, job=None):
        pod = real(pool, job)
        return pod if job else replace(pod, spec=replace(pod.spec, claim=None))

    assert "workspace claim is None" in finds("tenant-isolation").message


def test_warm_pod_is_never_told_its_job(wrap):
    wrap(Namespace, "annotate")(lambda real, self, pod, notes: real(self, pod, {}))
    assert "has not been told" in finds("tenant-isolation").message


def test_job_with_its_own_claim_lands_on_a_warm_pod(wrap):
    wrap(PoolLimits, "admit")(lambda real, self, census, needs_own_pod: real(self, census))
    assert "-data" in finds("tenant-isolation").message


def test_direct_create_skips_the_maximum(wrap):
    wrap(PoolReconciler, "add")(lambda real, self: self._create(None))
    assert "pods and a maximum" in finds("within-max").message


def test_idle_runners_are_used_above_a_lowered_maximum(wrap):
    wrap(PoolLimits, "surplus")(lambda real, *args: 0)

    @wrap(PoolLimits, "admit")
    def _(real, self, census, needs_own_pod):
        return (
            "idle" if census.idle and not needs_own_pod else real(self, census, needs_own_pod=True)
        )

    assert "busy runners and a maximum" in finds("within-max").message


def test_terminating_pods_are_not_counted(wrap):
    wrap(runner_index, "census_of")(lambda real, *args: real(*args)._replace(terminating=0))
    assert "(terminating)" in finds("within-max").message


def test_pools_are_keyed_by_name_alone(wrap):
    @wrap(RunnerController, "schedule_job")
    def _(real, self, pool, job):
        name = pool.partition("/")[2]
        return real(self, next(p.key for p in self._pools.values() if p.name == name), job)

    assert "no pod of namespace team-b" in finds("tenant-isolation").message


def test_job_names_are_shared_between_pools(wrap):
    @wrap(PoolReconciler, "runner_of")
    def _(real, self, job):
        pods = [pod for pod, _ in self.namespace.pod_cache.pods()]
        others = [reconciler.read_runner(p, "") for p in pods if not specs.belongs_to(p, self.pool)]
        return real(self, job) or next((runner for runner in others if runner.job == job), None)

    assert "whose image is" in finds("tenant-isolation").message


def test_unknown_outcome_is_read_as_failure(wrap):
    wrap(PodCache, "mark_unknown")(lambda real, *args: None)
    assert "late-request" in finds("one-runner-per-job").id


def test_restart_forgets_the_pods(wrap):
    @wrap(PodCache, "reset")
    def _(real, self, pods, version, now_s):
        real(self, pods if self.version else [], version, now_s)

    assert "has 2 runners" in finds("one-runner-per-job").message


def test_one_listing_is_trusted(wrap):
    @wrap(namespace, "list_pods")
    async def _(real, pods, retry, name):
        first = await retry.call(pods.list(name, specs.SELECTOR))

        async def read_page(cursor):
            return await retry.call(pods.list(name, specs.SELECTOR, cursor)) if cursor else first

        return await read_all(read_page), first.resource_version

    assert "empty-list" in finds("one-runner-per-job", model={"pods": {"weak_reads": True}}).id


def test_busy_runner_counts_as_idle_until_it_has_booted(wrap):
    @wrap(runner_index, "read_runner")
    def _(real, pod, template, **options):
        runner = real(pod, template, **options)
        booting = runner.state == "Running" and pod.phase == "Pending"
        return replace(runner, state="Idle") if booting else runner

    finds("one-job-per-runner")


def test_full_pool_hands_out_a_busy_runner(wrap):
    @wrap(PoolReconciler, "place")
    async def _(real, self, job):
        busy = [runner for runner in self.runners() if runner.job]
        return busy[0] if len(busy) == self.pool.max else await real(self, job)

    assert "is given to" in finds("one-job-per-runner").message


def test_cancelled_schedule_keeps_its_runner(wrap):
    @wrap(PoolReconciler, "reconcile")
    def _(real, self, awaited):
        return real(self, awaited | set(self.unacknowledged_jobs))

    finding = finds("warm-pool-restored")
    assert "cancel@" in finding.id and "nobody is waiting for" in finding.message


def test_one_failed_probe_ends_healthy_work(wrap):
    @wrap(Namespace, "_sync_cache")
    async def _(real, self):
        try:
            await real(self)
        except PortError:
            for pod, _ in list(self.pod_cache.pods()):
                await self.delete(pod)
            raise

    assert "@pods.watch" in finds("busy-never-reaped").id


def test_silent_node_is_taken_for_a_failed_pod(wrap):
    @wrap(runner_index, "read_runner")
    def _(real, pod, template, **options):
        runner = real(pod, template, **options)
        return replace(runner, state="Failed") if pod.phase == "Unknown" else runner

    assert "device-error" in finds("busy-never-reaped").id


def test_deposed_leader_works_on_through_a_slow_shutdown(monkeypatch):
    def term(self):
        lost_s = self._write_until_s
        if lost_s > -math.inf:
            self.stop_at_s = lost_s + 3 * self._duration_s
        return self._term if time.monotonic() < getattr(self, "stop_at_s", 0) else None

    monkeypatch.setattr(Leadership, "term", property(term))
    assert "after it lost its Lease" in finds("single-leader-writes").message


def test_leader_never_learns_that_it_lost(monkeypatch):
    monkeypatch.setattr(Leadership, "term", property(lambda self: self._term))
    assert "after it lost its Lease" in finds("single-leader-writes").message


def test_two_scalers_pass_the_maximum_together(monkeypatch):
    monkeypatch.setattr(Leadership, "term", ("", 0))
    assert finds("within-max", NoElection).id.endswith(":2p")


def test_lagging_watch_hides_the_controllers_own_creates(wrap):
    @wrap(Namespace, "create")
    async def _(real, self, pod):
        created = await real(self, pod)
        self.unseen = [*getattr(self, "unseen", []), created.name]
        return created

    @wrap(Namespace, "_sync_cache")
    def _(real, self):
        for name in vars(self).pop("unseen", []):
            self.pod_cache._forget(name)
        return real(self)

    assert "stale-read" in finds("within-max").id


def test_removals_are_handled_before_the_changes_that_led_to_them(wrap):
    @wrap(PodCache, "advance")
    def _(real, self, changes, asked_s):
        for removals in (True, False):
            events = tuple(e for e in changes.events if (e.type == "DELETED") is removals)
            real(self, PodChanges(events, changes.resource_version), asked_s)

    finds("jobs-eventually-run", NoRetries)


def test_watch_is_trusted_to_be_in_order(wrap):
    @wrap(PodCache, "advance")
    def _(real, self, changes, asked_s):
        real(self, replace(changes, events=()), -math.inf)
        for event in changes.events:
            real(self, replace(changes, events=(event,)), -math.inf)
        real(self, replace(changes, events=()), asked_s)

    model = {"pods": {"reorder_events": True}}
    assert "bad-reply" in finds("jobs-eventually-run", NoRetries, model=model).id


def test_runners_past_the_first_page_are_taken_for_orphans(wrap):
    @wrap(PoolReconciler, "reconcile")
    async def _(real, self, awaited):
        page = await self.namespace._pods.list(self.pool.namespace, specs.SELECTOR)
        listed = [pod.name for pod in page.items]
        for runner in self.runners() if page.next_cursor else ():
            if runner.name > listed[-1] and runner.confirmed:
                await self.namespace.delete(runner.pod)
        await real(self, awaited)

    assert "no-faults" in finds("busy-never-reaped").id


def test_record_stays_running_after_its_pod_has_gone(wrap):
    @wrap(PodCache, "advance")
    def _(real, self, changes, asked_s):
        ours = {pod.name for pod, _ in self.pods() if pod.terminating}
        events = [e for e in changes.events if not e.pod.terminating or e.pod.name in ours]
        real(self, replace(changes, events=tuple(events)), asked_s)

    finds("jobs-eventually-run", NoRetries)


def test_failed_runners_fill_the_maximum(wrap):
    wrap(PoolReconciler, "_remove_dead")(lambda real, self: asyncio.sleep(0))
    assert "(Failed)" in finds("jobs-eventually-run").message


def test_warm_pool_is_reported_and_never_filled(wrap):
    wrap(PoolLimits, "shortfall")(lambda real, *args: 0)
    assert "should have" in finds("warm-pool-restored").message


def test_scale_down_takes_busy_runners(wrap):
    @wrap(PoolReconciler, "reconcile")
    async def _(real, self, awaited):
        staying = [r for r in self.runners() if r.state in ("Idle", "Running") and r.confirmed]
        for runner in staying[self.pool.max :]:
            await self.namespace.delete(runner.pod)
        await real(self, awaited)

    finds("busy-never-reaped")


def test_spare_runners_go_before_their_idle_timeout(wrap):
    wrap(PodCache, "idle_since_s")(lambda real, *args: -math.inf)
    assert "with no job" in finds("idle-timeout-kept", first="test_working_day").message
