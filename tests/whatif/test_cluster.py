import math
import random

import numpy as np
import pytest
from pytest import approx

from simkit import InputError
from simkit.whatif.pool.outcome import Outcome
from simkit.whatif.pool.simulation import PoolSimulation
from simkit.whatif.step_function import StepFunction
from simkit.whatif.streams import Streams
from tests.whatif.clusters import Job, arrays, sample_of, some_jobs, spec_of, waits_of

DAY_S = 86_400
NODES = {"gpus_per_node": 8, "size": [1, 2, 8, 9, 10]}
PARTS = ("gpu_hours_done", "gpu_hours_running", "gpu_hours_waiting", "gpu_hours_dropped")
CAUSES = ("wait_full_s", "wait_boot_s", "wait_outage_s", "wait_preemption_s")


def column(result, name):
    return [case.metrics[name].value for case in result.cases]


@pytest.mark.parametrize("key", ["workload.since", "workload.warmup_s"])
def test_a_job_from_before_the_window_holds_its_gpus(whatif, key):
    jobs = [(0, 30 * DAY_S, 64), *((day * DAY_S, 3600, 8) for day in (9, 19, 29))]
    result = whatif(jobs=jobs, pool=NODES, goal="p95 wait at most 10 min", **{key: 7 * DAY_S})
    assert result.best.params == {"pool.size": 9}
    assert column(result, "displaced") == [1, 1, 0, 0, 0]


def test_running_jobs_have_their_machines_and_do_not_flatter_the_waits():
    jobs = [Job(0, 50, 2), Job(0, 50, 2), Job(0, 50, 6), Job(0, 50, 6), Job(10, 5, 8)]
    fields = {"was_running": np.arange(5) < 4, "stops_s": 40}
    outage = {"outages": [{"start_s": 0, "duration_s": 5}]}
    pool = {"max": 3, "gpus_per_node": 8, "boot_s": 20}
    found = sample_of(jobs, fields=fields, pool=pool, faults=outage).values
    assert (found["displaced"], found["wait_mean_s"], found["boots"]) == (0, 20, 1)
    assert sample_of(jobs, fields=fields, pool=pool | {"max": 1}).values["displaced"] == 2


def test_a_job_that_had_not_ended_holds_its_gpus_to_the_periods_end():
    fields = {"still_running": np.array([True, False]), "stops_s": 100}
    found = sample_of([Job(0, 10), Job(30, 5)], fields=fields, pool={"size": 1}).values
    assert found["wait_max_s"] == 70


def test_a_long_last_job_does_not_stretch_the_period(whatif):
    jobs = [(hour * 3600, 3600, 32) for hour in range(48)] + [(47 * 3600, 30 * DAY_S, 1)]
    prices = {"warm_usd_per_gpu_hour": 1.75, "burst_usd_per_gpu_hour": 2.74}
    pool = {"gpus_per_node": 8, "max": 8, "warm": [0, 1, 4, 5]}
    result = whatif(jobs=jobs, pool=pool, prices=prices, goal="p95 wait at most 1 s")
    assert result.best.params == {"pool.warm": 4}
    assert set(column(result, "span_s")) == {48 * 3600}


@pytest.mark.parametrize(
    "settings",
    [
        {"jobs": [(0, 100)] * 5},
        {"jobs": [(60 * n, 500) for n in range(40)], "workload.duration_scale": [1, 3]},
        {"jobs": [(60 * n, 500) for n in range(40)], "workload.scale": [0.3, 2]},
        {"jobs": [(0, 10), (50, 10), (400, 10)], "horizon_s": 300},
        {"workload": {"pattern": "backlog", "jobs": 20, "mean_duration_s": 60}},
        {"workload": {"arrivals_per_hour": [5, 9], "jobs": 20, "mean_duration_s": 60}},
    ],
)
def test_every_case_is_billed_over_one_period(whatif, settings):
    result = whatif(pool={"size": [1, 2, 5], "usd_per_gpu_hour": 3600}, replications=2, **settings)
    span_s = result.cases[0].metrics["span_s"].value
    for case in result.cases:
        found = {name: each.value for name, each in case.metrics.items()}
        assert (found["span_s"], found["gpus_paid_mean"]) == approx(
            (span_s, case.params["pool.size"])
        )
        assert found["cost_usd"] == approx(case.params["pool.size"] * span_s)
        assert found["cost_usd"] * found["utilisation"] == approx(found["cost_busy_usd"], rel=0.3)


def test_a_reservation_is_paid_for_when_it_is_cold():
    pool = {"reserved": 2, "max": 3, "boot_s": 10, "idle_timeout_s": 0}
    prices = {"warm_usd_per_gpu_hour": 3600, "burst_usd_per_gpu_hour": 36_000}
    faults = {"outages": [{"start_s": 0, "duration_s": 50}]}
    sections = {"pool": pool, "prices": prices, "faults": faults}
    assert waits_of([Job(5, 90)] * 3, **sections) == [10, 10, 55]
    found = sample_of([Job(5, 90)] * 3, fields={"stops_s": 1000}, **sections).values
    assert found["cost_usd"] == approx(2 * 1000 + 10 * (105 - 50))


def test_gpu_types_never_merge_silently():
    jobs = [Job(0, 5, types="h100"), Job(0, 5, types="a100|h100"), Job(0, 5, types="")]
    assert sample_of(jobs, pool={"size": 1}).values["finished"] == 3
    for other in ("l4", "h100+l4"):
        with pytest.raises(InputError, match=r"different GPU types \(a100, h100, l4\)"):
            sample_of([*jobs, Job(0, 5, types=other)], pool={"size": 1})
    sample = sample_of([*jobs, Job(0, 5, types="l4")], pool={"size": 1, "gpu_type": "H100"})
    assert sample.groups["gpu_type"]["l4"]["rejected"] == sample.values["rejected"] == 1
    assert sample.warnings == [
        "Jobs that ask for l4 were rejected, since no pool has that gpu_type."
    ]


def test_a_fraction_is_never_split_over_two_gpus():
    jobs, pool = (
        [Job(0, 10, share) for share in (0.6, 0.6, 0.4, 0.6)],
        {"size": 1, "gpus_per_node": 2},
    )
    assert waits_of(jobs, pool=pool) == [0, 0, 0, 10]
    assert waits_of(jobs, pool=pool | {"gpu_sharing": False}) == [0, 0, 10, 10]


def test_a_request_does_not_wait_for_its_own_cold_start():
    jobs, pool = [Job(0, 10), Job(1, 10)], {"warm": 1, "max": 2, "boot_s": 100}
    assert waits_of(jobs, pool=pool) == [0, 100]
    assert waits_of(jobs, "inference-serving", pool=pool) == [0, 9]
    assert waits_of(jobs, "inference-serving", pool={"max": 2, "idle_timeout_s": 0}) == [0, 0]
    assert sample_of(jobs, "inference-serving", pool=pool).values["wait_boot_s"] == 4.5


def test_durations_come_from_token_counts(whatif, tmp_path):
    (trace := tmp_path / "llm.csv").write_text(
        "arrival,input_tokens,output_tokens\n0,2000,90\n50,0,30"
    )
    settings = {"workload.trace": trace, "pool.size": 1}
    serving = {"input_tokens_per_s": 1000, "output_tokens_per_s": 30, "overhead_s": 0.5}
    result = whatif("inference-serving", serving=serving, **settings)
    assert column(result, "latency_p99_s") + column(result, "latency_p50_s") == [5.5, 1.5]
    for kind in ("inference-serving", "runner-pool"):
        with pytest.raises(InputError, match="input_tokens_per_s"):
            whatif(kind, **settings)


@pytest.mark.parametrize("preempt", [False, True])
def test_priority_classes_wait_as_the_closed_form_says(whatif, preempt):
    servers, shares, load = 3, {"3": 0.5, "2": 0.25, "1": 0.25}, 2.25

    def erlang_c(offered):
        last = offered**servers / math.factorial(servers) / (1 - offered / servers)
        return last / (last + sum(offered**n / math.factorial(n) for n in range(servers)))

    def waiting(offered):
        return erlang_c(offered) * offered / (servers - offered)

    workload = {"arrivals_per_hour": load, "mean_duration_s": 3600, "jobs": 10_000}
    (case,) = whatif(
        workload=workload | {"priority_mix": shares},
        pool={"size": servers},
        scheduler={"preempt": preempt},
        faults={"checkpoint_s": 0.001},
    ).cases
    above = 0.0
    for name, share in shares.items():
        through = above + share * load
        if preempt:
            # The classes down to this one make an M/M/c queue of their own.
            hours = (waiting(through) - waiting(above)) / (share * load)
        else:
            hours = erlang_c(load) / servers / (1 - above / servers) / (1 - through / servers)
        wait, above = case.groups["priority"][name]["wait_mean_s"], through
        assert abs(wait.value - 3600 * hours) < 1.5 * (wait.high - wait.value) < 0.25 * wait.value


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"pools": {"a": {"boot_s": 1}}}, "pools.a: give size"),
        ({"pools": {"a": {"warm": 3, "max": 2}}}, "pools.a: warm is above max"),
        ({"pools": {"a": {"size": 1, "gpu_type": "l4"}, "b": {"size": 1}}}, "for every pool"),
        ({"pool": {"size": 0}}, "at least 1"),
        ({"pool": {"size": 1}, "scheduler": {"priorities": ["high"]}}, "does not rank 0"),
        ({"pools": {"a": {"size": 1}}, "policy": {"subject": "a:B"}}, "cannot go with pools"),
    ],
)
def test_a_cluster_that_makes_no_sense_is_refused(sections, cause):
    with pytest.raises(InputError, match=cause):
        sample_of([Job(0, 1)], **sections)


def any_cluster(rng):
    def pool(gpu_type):
        most = rng.randint(1, 4)
        keys = {key: rng.choice([0, 7, 40]) for key in ("boot_s", "shutdown_s", "idle_timeout_s")}
        keys |= {"max": most, "warm": rng.randint(0, most), "gpus_per_node": rng.choice([2, 4, 8])}
        keys |= rng.choice([{}, {"reserved": rng.randint(0, 3)}])
        return keys | {"gpu_type": gpu_type, "spot": rng.random() < 0.3}

    flags = {key: rng.random() < 0.5 for key in ("preempt", "borrowing", "reclaim")}
    teams = {"a": {"quota_gpus": 8, "borrow_gpus": 4}, "b": {"quota_gpus": 6}}
    shared = {"scheduling": rng.choice(["fcfs", "backfill"]), "shared_queue": rng.random() < 0.5}
    shared |= {"gpu_sharing": rng.random() < 0.8, "queue_limit": rng.choice([3, 999, 999, 999])}
    faults = {"preemptions_per_hour": 20, "outages_per_day": 200, "outage_s": 60, "max_attempts": 3}
    return {
        "pool": shared,
        "pools": {f"p{n}": pool(kind) for n, kind in enumerate("xyx"[: rng.randint(1, 3)])},
        "scheduler": flags | {"priorities": "high-first"},
        "teams": rng.choice([{}, teams]),
        "faults": faults | rng.choice([{}, {"checkpoint_s": 5}]),
        **rng.choice([{}, {}, {"horizon_s": 1500}]),
    }


@pytest.mark.parametrize("seed", [*range(60), 74, 158, 284, 570])
def test_gpu_hours_and_every_other_book_balance(seed):
    rng = random.Random(seed)
    sections, sizes = any_cluster(rng), (0.3, 0.5, 1, 1, 1.5, 2, 4, 7, 12)
    jobs = some_jobs(seed, 120, 9, 60, sizes, ("x", "y", "x|y", ""), "abc", (1, 2, 3))
    if seed % 2:
        jobs = [
            job._replace(arrival_s=job.arrival_s // 20 * 20, duration_s=job.duration_s // 20 * 20)
            for job in jobs
        ]
    fields = {"was_running": np.array([job.arrival_s == 0 for job in jobs]), "stops_s": 1400}
    sample = sample_of(jobs, fields=fields, **sections)
    found = sample.values
    asked = sum(job.duration_s * job.gpus for job in jobs) / 3600
    assert sum(found[name] for name in PARTS) == approx(asked) == found["gpu_hours"]
    assert sum(found[name] for name in CAUSES) == approx(found["wait_mean_s"], abs=1e-4)
    for by in ("team", "gpu_type", "priority"):
        for name in (*PARTS, "jobs", "wait_total_s", "cost_busy_usd"):
            assert sum(group[name] for group in sample.groups[by].values()) == approx(found[name])
    assert found["cost_busy_usd"] + found["cost_booting_usd"] <= found["cost_usd"] + 1e-6

    spec = spec_of(**sections)
    simulation = PoolSimulation(spec, arrays(jobs, **fields), Streams(0, 0))
    scheduler = simulation.scheduler
    while (now_s := simulation.next_event_s) < 1400:
        simulation.run_through(now_s)
        before = scheduler.queue.length, len(simulation.log.cut)
        scheduler.dispatch()
        assert (scheduler.queue.length, len(simulation.log.cut)) == before, "a job was overlooked"
    simulation.run()
    runs = Outcome(simulation)

    def most_gpus(chosen):
        gpus = [
            job.gpus * is_chosen
            for job, is_chosen in zip((jobs[n] for n in runs.run_job), chosen, strict=True)
        ]
        return StepFunction.of(runs.run_start_s, runs.run_end_s, runs.until_s, gpus).peak

    for index, pool in enumerate(spec.all_pools()):
        assert most_gpus(runs.run_pool == index) <= pool.limits.max * pool.gpus
        assert all(
            pool.machines.gpu_type in (jobs[n].types or "xy")
            for n in runs.run_job[runs.run_pool == index]
        )
    if spec.teams:
        is_new = [jobs[n].team == "a" and jobs[n].arrival_s > 0 for n in runs.run_job]
        assert most_gpus(is_new) <= 8 + 4 * spec.scheduler.borrowing
    if spec.horizon_s is None:
        assert found["unfinished"] == len(simulation.log.abandoned_s)


@pytest.mark.parametrize("seed", range(8))
def test_no_gpu_hour_of_a_file_is_lost(whatif, seed):
    rng = random.Random(seed)
    jobs = [(n * 30, rng.randrange(900), rng.choice([0.5, 1, 2, 8, 24])) for n in range(100)]
    since_s, until_s = rng.randrange(1000), rng.randrange(2000, 3000)
    window = {"workload.since": since_s, "workload.until": until_s}
    result = whatif(jobs=jobs, pool={"size": 2, "gpus_per_node": 8}, **window)
    parts = [column(result, name)[0] for name in PARTS]
    unread = sum(result.traces[0].dropped_gpu_hours.values())
    assert sum(parts) + unread == approx(sum(job[1] * job[2] for job in jobs) / 3600)
    assert min(*parts, unread) > 0


@pytest.mark.parametrize("scale", [0.8, 1.2])
def test_scaling_a_trace_scales_its_work_though_few_jobs_hold_it(values, scale):
    jobs = [(n * 60, 50_000 if n % 20 == 0 else 50) for n in range(400)]
    work = sum(duration_s for _, duration_s in jobs) / 3600
    for seed in range(8):
        settings = {"workload.scale": scale, "pool.size": 50, "replications": 1, "seed": seed}
        assert values(jobs=jobs, **settings)["gpu_hours"] / work == approx(scale, abs=0.06)


@pytest.mark.parametrize("seed", range(40))
def test_a_fixed_pool_gives_the_same_figures_with_events_and_without(seed, monkeypatch):
    rng = random.Random(seed)
    jobs = some_jobs(seed, rng.choice([1, 9, 150]), 10, 40, [rng.choice([1, 2, 3, 9])])
    if seed % 2:
        jobs = [Job(j.arrival_s // 20 * 20, j.duration_s // 20 * 20, j.gpus) for j in jobs]
    pool = {"size": rng.randint(3, 7), "api_latency_s": rng.choice([0, 0.5]), "boot_s": 9}
    pool |= rng.choice([{}, {"gpus_per_node": 4}, {"gpus_per_node": 8, "scheduling": "backfill"}])
    fields = rng.choice([{}, {"stops_s": 5000}])
    logs, run = [], PoolSimulation.run

    def logged(simulation):
        run(simulation)
        logs.append(vars(simulation.log))

    monkeypatch.setattr(PoolSimulation, "run", logged)
    with monkeypatch.context() as patch:
        patch.setattr("simkit.whatif.pool.scheduler.JobScheduler._start", None)
        quick = sample_of(jobs, fields=fields, pool=pool)
    monkeypatch.setattr("simkit.whatif.pool.recursion.places_of", lambda *_: 0)
    assert sample_of(jobs, fields=fields, pool=pool).values == quick.values
    assert logs[0] == logs[1]
