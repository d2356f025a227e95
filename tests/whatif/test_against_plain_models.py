"""Short simulations, written from the manual, that share no code with the cluster's.

Each looks through everything at every event, and must give each job the same wait.
"""

import itertools
import math
from types import SimpleNamespace

import pytest
from pytest import approx

from tests.whatif.clusters import sample_of, some_jobs, waits_of

SEEDS = range(4)


def agree(found_s, expected_s):
    assert found_s == approx(expected_s, abs=1e-5)
    assert 0.05 < sum(wait_s > 1e-5 for wait_s in expected_s) / len(expected_s) < 0.99


def packed(jobs, pools):
    """Fixed pools of (type, nodes, GPUs on each). Each GPU has a load, in thousandths."""
    nodes = {name: [[0] * gpus for _ in range(count)] for name, count, gpus in pools}
    changed, turns, running, queue, waits_s = {}, itertools.count(), [], [], {}

    def load(places, amount):
        for node, gpu in places:
            before = node.count(0)
            node[gpu] += amount
            changed[id(node), gpu] = next(turns)
            if node.count(0) != before:
                changed[id(node)] = next(turns)

    def room(pool, gpus):
        shared = [(n, g) for n in pool for g in range(len(n)) if 0 < n[g] <= 1000 - gpus * 1000]
        if shared:
            return [min(shared, key=lambda at: (-at[0][at[1]], changed[id(at[0]), at[1]]))]
        if gpus > (each := len(pool[0])):
            empty = [node for node in pool if not any(node)][: (count := math.ceil(gpus / each))]
            return [(n, g) for n in empty for g in range(each)] if len(empty) == count else []
        fitting = [node for node in pool if node.count(0) >= gpus]
        node = min(fitting, key=lambda n: (n.count(0), changed.get(id(n), 0)), default=[])
        return [(node, gpu) for gpu, used in enumerate(node) if not used][: math.ceil(gpus)]

    coming = list(jobs)
    while coming or running:
        running.sort(key=lambda run: run[0])
        if running and (not coming or running[0][0] < coming[0].arrival_s):
            now_s, places, amount = running.pop(0)
            load(places, -amount)
        else:
            now_s = coming[0].arrival_s
            queue.append(coming.pop(0))
        held = set()
        for job in sorted(queue, key=lambda job: (-job.priority, job.arrival_s)):
            suited = [name for name in nodes if name in job.types or not job.types]
            rooms = (room(nodes[name], job.gpus) for name in suited if name not in held)
            if places := next(filter(None, rooms), None):
                load(places, amount := min(1000, round(job.gpus * 1000)))
                running.append((now_s + job.duration_s, places, amount))
                queue.remove(job)
                waits_s[job] = now_s - job.arrival_s
            else:
                held.update(suited)
    return [waits_s[job] for job in jobs]


@pytest.mark.parametrize("seed", SEEDS)
def test_mixed_pools_fractions_and_priorities(seed):
    pools = [("h100", 2, 8), ("a100", 3, 4), ("l4", 6, 2)]
    types = ("h100", "a100", "l4", "h100|a100", "a100|l4", "")
    sizes = (0.125, 0.25, 0.5, 0.75, 1, 1, 2, 3, 4, 10)
    jobs = some_jobs(seed, 400, 10, 70, sizes, types, priorities=(0, 5, 10) if seed % 2 else (0,))
    named = {name: {"gpu_type": name, "size": n, "gpus_per_node": g} for name, n, g in pools}
    found_s = waits_of(jobs, pools=named, scheduler={"priorities": "high-first"})
    agree(found_s, packed(jobs, pools))


def contested(jobs, gpus, quotas, preempt, reclaim, checkpoint_s):
    """One node. A quota is what a team owns, and the most that it may use."""
    coming, queue, running, ends_s = list(jobs), [], {}, {}
    left_s = {job: job.duration_s for job in jobs}

    def used(team=None, without=()):
        return sum(j.gpus for j in running if team in (None, j.team) and j not in without)

    def borrows(job):
        return bool(quotas) and used(job.team) + job.gpus > quotas[job.team][0]

    def is_allowed(job, without=()):
        return not quotas or used(job.team, without) + job.gpus <= quotas[job.team][1]

    def victims(job):
        chosen, latest_first = [], sorted(running, key=lambda j: -j.priority)[::-1]
        below = [j for j in latest_first if preempt and j.priority < job.priority]
        for other in below:
            if other.team == job.team and not is_allowed(job, chosen):
                chosen.append(other)
        for_quota = len(chosen)
        for other in latest_first:
            if not quotas or other.team == job.team:
                may_go = other in below
            else:
                is_lent = used(other.team, chosen) > quotas[other.team][0]
                may_go = is_lent and not borrows(job) and (other in below or reclaim)
            if may_go and other not in chosen and used(without=chosen) + job.gpus > gpus:
                chosen.append(other)
        for other in chosen[for_quota:][::-1]:
            if used(without=set(chosen) - {other}) + job.gpus <= gpus:
                chosen.remove(other)
        return chosen if is_allowed(job, chosen) and used(None, chosen) + job.gpus <= gpus else None

    def start_one():
        firsts = {}
        for job in sorted(queue, key=lambda job: (-job.priority, job.arrival_s)):
            firsts.setdefault(job.team, job)
        for job in sorted(firsts.values(), key=borrows):
            if (chosen := victims(job)) is not None:
                for other in chosen:
                    left_s[other] -= (now_s - running.pop(other)) // checkpoint_s * checkpoint_s
                    queue.append(other)
                queue.remove(job)
                running[job] = now_s
                return True
            if is_allowed(job):
                break
        return False

    while coming or running:
        first = min(running, key=lambda job: running[job] + left_s[job], default=None)
        if first and (not coming or running[first] + left_s[first] < coming[0].arrival_s):
            now_s = ends_s[first] = running.pop(first) + left_s[first]
        else:
            now_s = coming[0].arrival_s
            queue.append(coming.pop(0))
        while start_one():
            pass
    return [ends_s[job] - job.arrival_s - job.duration_s for job in jobs]


QUOTAS = {"a": (6, 9), "b": (4, 99), "c": (4, 4)}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("quotas", "preempt", "reclaim"),
    [
        ({}, True, False),
        *((QUOTAS, *flags) for flags in itertools.product((False, True), repeat=2)),
    ],
)
def test_preemption_and_quotas(seed, quotas, preempt, reclaim):
    jobs = some_jobs(seed, 300, 10, 45, (1, 1, 2, 4), teams=[*quotas] or [""], priorities=(1, 2, 3))
    checkpoint_s = 7.3 if seed % 2 else 1e6
    found_s = waits_of(
        jobs,
        pool={"size": 1, "gpus_per_node": 14},
        scheduler={"priorities": "high-first", "preempt": preempt, "reclaim": reclaim},
        teams={
            t: {"quota_gpus": own, "borrow_gpus": most - own} for t, (own, most) in quotas.items()
        },
        faults={"checkpoint_s": checkpoint_s},
    )
    agree(found_s, contested(jobs, 14, quotas, preempt, reclaim, checkpoint_s))


@pytest.mark.parametrize("seed", SEEDS)
def test_falling_back_from_reserved_to_spot_to_on_demand(seed):
    jobs, until_s, idle_s, outage = some_jobs(seed, 300, 10, 50), 2500, 17.7, (600.5, 1400.5)
    # The most machines, their boot time, and their price a second.
    pools = {"reserved": (2, 9, 1), "spot": (3, 20, 2), "demand": (3, 12, 5)}
    machines, waits_s, now_s = [], [], 0.0
    for job in jobs:
        now_s, chosen = max(now_s, job.arrival_s), None
        while chosen is None:
            alive = {
                p: [m for m in machines if m.pool == p and m.free_s + idle_s > now_s] for p in pools
            }
            for pool in pools:
                idle = [m for m in alive[pool] if m.free_s <= now_s]
                chosen = chosen or max(idle, key=lambda m: m.free_s, default=None)
            start_s = now_s
            for pool, (most, boot_s, _) in pools.items():
                is_out = pool == "spot" and outage[0] <= now_s < outage[1]
                if chosen is None and len(alive[pool]) < most and not is_out:
                    machines.append(chosen := SimpleNamespace(pool=pool, made_s=now_s))
                    start_s += boot_s
            if chosen is None:
                now_s = min(t for t in (outage[1], *(m.free_s for m in machines)) if t > now_s)
        chosen.free_s = start_s + job.duration_s
        waits_s.append(start_s - job.arrival_s)

    named = {
        name: {"max": most, "boot_s": boot_s, "usd_per_gpu_hour": 3600 * usd}
        for name, (most, boot_s, usd) in pools.items()
    }
    named["reserved"]["reserved"], named["spot"]["spot"] = 2, True
    faults = {"outages": [{"start_s": outage[0], "duration_s": outage[1] - outage[0]}]}
    sections = {"pool": {"idle_timeout_s": idle_s}, "pools": named, "faults": faults}
    agree(waits_of(jobs, **sections), waits_s)
    costs = sample_of(jobs, fields={"stops_s": until_s}, **sections).groups["pool"]
    assert costs["reserved"]["cost_usd"] == approx(2 * until_s)
    for pool in ("spot", "demand"):
        lives_s = [min(m.free_s + idle_s, until_s) - m.made_s for m in machines if m.pool == pool]
        assert costs[pool]["cost_usd"] == approx(pools[pool][2] * sum(s for s in lives_s if s > 0))


def shared(jobs, places, boot_s, until_s, resize, interval_s=math.inf, idle_s=math.inf):
    """One queue. After each event `resize` gives the machines to keep, or None for no change."""
    coming, queue, alive, waits_s, billed_s = list(jobs), [], [], [], 0.0
    now_s, keep, look_s, turns = (
        0.0,
        0,
        0.0 if interval_s < math.inf else math.inf,
        itertools.count(),
    )
    while coming or queue or now_s < until_s:
        moments_s = [look_s, until_s if now_s < until_s else math.inf]
        moments_s += [job.arrival_s for job in coming[:1]]
        for m in alive:
            moments_s += m.ends_s or [m.ready_s if m.ready_s > now_s else m.idle_s + idle_s]
        before_s, now_s = now_s, min(moments_s)
        billed_s += len(alive) * (min(now_s, until_s) - min(before_s, until_s))
        for m in list(alive):
            if now_s in m.ends_s:
                m.ends_s.remove(now_s)
                m.idle_s, m.changed = now_s, next(turns)
                if not m.ends_s and interval_s < math.inf and len(alive) > keep:
                    alive.remove(m)
            elif not m.ends_s and now_s >= m.idle_s + idle_s:
                alive.remove(m)
        is_look = now_s == look_s
        if not is_look and coming and coming[0].arrival_s == now_s:
            queue.append(coming.pop(0))
        while queue and (
            free := [m for m in alive if m.ready_s <= now_s and len(m.ends_s) < places]
        ):
            m = max(free, key=lambda m: (len(m.ends_s), -m.changed if m.ends_s else m.idle_s))
            m.ends_s.append(now_s + queue[0].duration_s)
            m.changed = next(turns)
            waits_s.append(now_s - queue.pop(0).arrival_s)
        if is_look or interval_s == math.inf:
            keep = resize(alive, len(queue))
            spare = sorted(
                (m for m in alive if not m.ends_s), key=lambda m: -m.ready_s * (m.ready_s > now_s)
            )
            for m in spare[: max(0, len(alive) - keep)]:
                alive.remove(m)
            for _ in range(keep - len(alive)):
                ready_s, number = now_s + boot_s, next(turns)
                alive.append(
                    SimpleNamespace(ready_s=ready_s, idle_s=ready_s, ends_s=[], changed=number)
                )
            look_s += interval_s
    return waits_s, billed_s


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("places", [1, 3])
def test_serving(seed, places):
    jobs, until_s = some_jobs(seed, 400, 10, 12 * places), 3500

    def resize(alive, waiting):
        busy = sum(bool(m.ends_s) for m in alive)
        return max(len(alive), min(4, busy + math.ceil(waiting / places)))

    waits_s, billed_s = shared(jobs, places, 25, until_s, resize, idle_s=11)
    pool = {"max": 4, "boot_s": 25, "idle_timeout_s": 11, "usd_per_gpu_hour": 3600}
    sections = {"pool": pool, "serving": {"concurrency": places}}
    agree(waits_of(jobs, "inference-serving", **sections), waits_s)
    found = sample_of(jobs, "inference-serving", {"stops_s": until_s}, **sections).values
    assert found["cost_usd"] == approx(billed_s) and found["boots"] > 10


@pytest.mark.parametrize("seed", SEEDS)
def test_a_policy_function(tmp_path, seed):
    jobs, until_s = some_jobs(seed, 400, 10, 30), 3500
    (tmp_path / "policy.py").write_text(
        "def keep(state, spare):\n    return state.busy + state.waiting / 2 + spare"
    )

    def resize(alive, waiting):
        return min(6, math.ceil(sum(bool(m.ends_s) for m in alive) + waiting / 2 + 1))

    waits_s, billed_s = shared(jobs, 1, 47, until_s, resize, interval_s=20)
    found = sample_of(
        jobs,
        fields={"stops_s": until_s},
        pool={"max": 6, "boot_s": 47, "usd_per_gpu_hour": 3600},
        policy={
            "function": f"{tmp_path}/policy.py:keep",
            "interval_s": 20,
            "parameters": {"spare": 1},
        },
    ).values
    assert found["cost_usd"] == approx(billed_s) and found["boots"] > 10
    assert (found["wait_total_s"], found["wait_max_s"]) == approx((sum(waits_s), max(waits_s)))
