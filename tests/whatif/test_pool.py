import heapq
import math
import random

import pytest
from pytest import approx

from simkit.core import PoolLimits
from simkit.whatif.pool import backfill, fleet, scheduler

CAUSES = ("wait_full_s", "wait_boot_s", "wait_outage_s", "wait_preemption_s")
STATES = ("cost_busy_usd", "cost_idle_usd", "cost_booting_usd")
# A dollar a second when warm, and ten in a burst.
PRICES = {"warm_usd_per_gpu_hour": 3600, "burst_usd_per_gpu_hour": 36_000}
MM = {"arrivals_per_hour": 8, "mean_duration_s": 3600}


def random_jobs(seed, count, gpus=(1,)):
    rng, at_s = random.Random(seed), 0
    rows = [(0, 50, 1)]
    for _ in range(count):
        at_s += rng.choice([0, 0, 5, 10, 40])
        rows.append((at_s, rng.choice([0, 5, 10, 60, 200]), rng.choice(gpus)))
    return rows


@pytest.mark.parametrize("size", [1, 4, 7])
def test_a_fixed_pool_gives_the_waits_of_the_textbook_recursion(values, size):
    jobs, free_s, waits_s = random_jobs(size, 400), [0] * size, []
    for arrival_s, duration_s, _ in jobs:
        waits_s.append(max(0, free_s[0] - arrival_s))
        heapq.heapreplace(free_s, arrival_s + waits_s[-1] + duration_s)
    found = values(jobs=jobs, pool={"size": size})
    assert (found["jobs"], found["waited"]) == (401, sum(map(bool, waits_s)))
    assert found["wait_total_s"] == sum(waits_s)
    assert found["wait_p95_s"] == sorted(waits_s)[math.ceil(0.95 * 401) - 1]


def test_the_mean_wait_is_erlang_c(whatif):
    (case,) = whatif(workload=MM | {"jobs": 5000}, pool={"size": 10}).cases
    for name, truth in (("wait_mean_s", 736.52), ("waited_share", 0.40918), ("utilisation", 0.8)):
        assert case.metrics[name].low < truth < case.metrics[name].high
    assert case.metrics["jobs"].value == 5000 and case.warmup_s == 1000 / 8 * 3600


def test_a_stream_is_billed_for_its_days_and_not_for_its_last_jobs(whatif):
    workload = {"arrivals_per_hour": 1, "mean_duration_s": 36_000, "days": 1, "warmup_s": 360_000}
    (case,) = whatif(workload=workload, pool={"size": 40}, prices=PRICES, replications=30).cases
    assert (case.metrics["cost_usd"].value, case.metrics["cost_usd"].low) == (40 * 86_400, None)
    assert case.metrics["utilisation"].low < 10 / 40 < case.metrics["utilisation"].high


def test_a_bounded_queue_blocks_as_theory_says(whatif):
    (case,) = whatif(workload=MM | {"jobs": 5000}, pool={"size": 10, "queue_limit": 5}).cases
    blocking, wait = case.metrics["rejected_share"], case.metrics["wait_mean_s"]
    assert 0.02 < blocking.low < 0.030038 < blocking.high < 0.04
    assert wait.low < 0.081428 * 3600 < wait.high


def test_a_runner_freed_as_a_job_arrives_is_free_for_it(values):
    found = values(jobs=[(0, 10), (10, 0), (10, 5), (12, 1)], pool={"size": 1, "queue_limit": 0})
    assert (found["finished"], found["rejected"]) == (3, 1)


def test_cost_is_split_and_priced_by_how_many_runners_there_are(values):
    pool = {"warm": 1, "max": 2, "boot_s": 10, "idle_timeout_s": 20, "shutdown_s": 5}
    found = values(jobs=[(0, 100), (0, 30)], pool=pool, prices=PRICES)
    # The second runner boots for 10 s, works for 30 and lingers for 25, while the pair costs $11.
    assert found["cost_usd"] == approx(100 + 65 * 10)
    assert [found[name] for name in STATES] == approx([95 * 5.5 + 35, 25 * 5.5, 10 * 5.5])
    assert found["utilisation"] == approx(130 / 165)
    assert [found[name] for name in CAUSES] == [0, 5, 0, 0]


def test_a_single_use_runner_is_replaced_after_each_job(values):
    jobs, pool = [(0, 10), (20, 10), (100, 10)], {"size": 1, "boot_s": 30}
    assert values(jobs=jobs, pool=pool)["wait_total_s"] == 0
    assert values(jobs=jobs, pool=pool | {"single_use": True})["wait_total_s"] == 20


def test_an_outage_delays_only_jobs_that_need_a_new_runner(values):
    faults = {"outages": [{"start_s": 5, "duration_s": 45}, {"start_s": 40, "duration_s": 20}]}
    pool = {"warm": 2, "max": 3, "boot_s": 8}
    found = values(jobs=[(0, 500), (10, 500), (20, 100), (30, 10)], pool=pool, faults=faults)
    assert [4 * found[name] for name in CAUSES] == [108, 8, 40 + 30, 0]


def test_jobs_share_a_node_and_large_ones_take_several(values):
    pool = {"size": 2, "gpus_per_node": 4}
    jobs = [(0, 100, 2), (0, 100, 2), (0, 50, 4), (0, 10, 6), (0, 10, 9)]
    found = values(jobs=jobs, pool=pool, prices=PRICES)
    assert (found["wait_total_s"], found["rejected"], found["cost_usd"]) == (100, 1, 110 * 8)
    assert found["utilisation"] == approx((400 + 200 + 80) / 880)


@pytest.mark.parametrize(("third_s", "total_s"), [(100, 100), (101, 100 + 110)])
def test_backfill_never_delays_the_first_job(values, third_s, total_s):
    jobs, pool = [(0, 100, 2), (0, 10, 4), (0, third_s, 2)], {"size": 1, "gpus_per_node": 4}
    assert values(jobs=jobs, pool=pool)["wait_total_s"] == 100 + 110
    assert values(jobs=jobs, pool=pool | {"scheduling": "backfill"})["wait_total_s"] == total_s


def test_a_long_job_backfills_a_node_that_is_not_promised(values):
    jobs = [(0, 100, 3), (0, 900, 3), (0, 10, 4), (0, 500, 1)]
    pool = {"size": 2, "gpus_per_node": 4, "scheduling": "backfill"}
    assert values(jobs=jobs, pool=pool)["wait_total_s"] == 100


@pytest.mark.parametrize("seed", range(6))
def test_backfill_keeps_every_promise_to_the_first_job(values, monkeypatch, seed):
    promised_s, late = {}, []
    start, promise = scheduler.JobScheduler._start, backfill.promise

    def reserve(*arguments):
        reservation = promise(*arguments)
        promised_s.setdefault(reservation.job, reservation.at_s)
        return reservation

    def checked_start(self, job, *arguments):
        start(self, job, *arguments)
        if self.log.placed_s[job] > promised_s.get(job, math.inf):
            late.append(job)

    monkeypatch.setattr(backfill, "promise", reserve)
    monkeypatch.setattr(scheduler.JobScheduler, "_start", checked_start)
    pool = {"size": 4 + seed % 2, "gpus_per_node": 4, "scheduling": "backfill"}
    values(jobs=random_jobs(seed, 400, (1, 1, 1, 2, 3, 4, 8, 12)), pool=pool)
    assert late == [] and len(promised_s) > 20


def test_preemption_spares_warm_runners_and_checkpoints_save_work(values):
    def run(**faults):
        settings = {"pool": {"size": 1, "boot_s": 10}, "replications": 3}
        return values(jobs=[(0, 7200)], faults={"preemptions_per_hour": 20, **faults}, **settings)

    assert run(spot="burst")["preemptions"] == 0
    hopeless = run(max_attempts=5)
    assert (hopeless["finished"], hopeless["unfinished"], hopeless["preemptions"]) == (0, 1, 5)
    saved = run(checkpoint_s=10, max_attempts=1000)
    assert saved["finished"] == 1 and 20 < saved["preemptions"] < 70
    assert saved["span_s"] == approx(7200 + saved["wait_preemption_s"])


def test_jobs_cut_off_by_the_horizon_are_counted_with_their_wait_so_far(whatif):
    result = whatif(jobs=[(0, 60), (0, 60), (10, 5), (200, 1)], pool={"size": 1}, horizon_s=100)
    found = {name: each.value for name, each in result.cases[0].metrics.items()}
    assert (found["jobs"], found["finished"], found["unfinished"]) == (3, 1, 2)
    assert found["wait_total_s"] == 60 + 90
    assert "unfinished" in result.warnings[0]


@pytest.mark.parametrize("seed", range(30))
def test_the_books_balance_whatever_happens(values, seed):
    rng = random.Random(seed)
    most = rng.randint(1, 6)
    pool = {"max": most, "warm": rng.randint(0, most), "queue_limit": rng.choice([0, 5, 1000])}
    pool |= {key: rng.choice([0, 7, 40]) for key in ("boot_s", "shutdown_s", "idle_timeout_s")}
    pool |= rng.choice([{"single_use": True}, *[{"gpus_per_node": 4}] * 3, {"api_latency_s": 1}])
    pool["scheduling"] = rng.choice(["fcfs", "backfill"])
    faults = {"preemptions_per_hour": rng.choice([0, 30]), "spot": rng.choice(["all", "burst"])}
    faults |= {"outages_per_day": rng.choice([0, 200]), "outage_s": 60, "max_attempts": 3}
    extra = rng.choice([{}, {}, {"horizon_s": 900}, {"workload.warmup_s": 300}])
    jobs = random_jobs(seed, 150, (1, 1, 2, 3, 4, 8))
    found = values(jobs=jobs, pool=pool, faults=faults, prices=PRICES, replications=1, **extra)
    assert found["jobs"] == found["finished"] + found["unfinished"] + found["rejected"]
    assert sum(found[name] for name in CAUSES) == approx(found["wait_mean_s"], abs=1e-4)
    assert sum(found[name] for name in STATES) == approx(found["cost_usd"], abs=1e-3)
    assert found["runners_max"] <= most
    if not faults["preemptions_per_hour"] and "horizon_s" not in extra:
        assert found["unfinished"] == 0


def test_the_core_makes_the_decisions(values, monkeypatch):
    settings = {"jobs": [(0, 10), (0, 10)], "pool": {"warm": 0, "max": 2}}
    assert values(**settings)["wait_total_s"] == 0
    monkeypatch.setattr(fleet, "_to_create", fleet._to_create.__wrapped__)
    monkeypatch.setattr(PoolLimits, "room", lambda self, census: int(not census.total))
    assert values(**settings)["wait_total_s"] == 10


@pytest.mark.parametrize(
    ("pool", "why"),
    [
        ({"size": 8}, "needs 8.0 runners"),
        ({"size": 9, "single_use": True, "boot_s": 1800}, "never emptied"),
    ],
)
def test_an_unstable_queue_is_flagged_and_meets_no_goal(whatif, pool, why):
    settings = {"replications": 3, "goal": "mean wait at most 100 days"}
    result = whatif(workload=MM | {"jobs": 500}, pool=pool, **settings)
    assert (result.cases[0].unstable, result.best) == (True, None)
    assert why in result.warnings[0]


def test_what_a_horizon_does_to_a_trace_and_a_goal_is_said(whatif):
    settings = {"pool.size": 1, "horizon_s": 50, "goal": "p95 wait at most 1 s"}
    result = whatif(jobs=[(0, 60), (50, 5), (90, 5)], **settings)
    assert result.best is None
    assert "after horizon_s are in no figure: 2." in result.warnings[-2]
    assert "missed since unfinished is above 0" in result.warnings[-1]


def test_packing_a_trace_with_no_gpu_counts_gets_a_warning(whatif):
    nodes = {"size": 1, "gpus_per_node": 8}
    assert "workload.gpus" in whatif(jobs=[(0, 5)], pool=nodes).warnings[0]
    assert whatif(jobs=[(0, 5, 2)], pool=nodes).warnings == []


def test_a_runner_with_no_size_is_billed_for_its_jobs_gpus(values):
    def found(*gpus):
        jobs = [(0, 100, gpus[0]), (0, 300, gpus[1]), (1000, 0, 1)]
        return values(jobs=jobs, pool={"size": 2}, prices=PRICES)

    assert found(8, 8)["cost_usd"] == approx(8 * found(1, 1)["cost_usd"])
    assert found(8, 2)["cost_busy_usd"] == approx(8 * 100 + 2 * 300)
