import json
import re
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from simkit import InputError
from simkit.cli.app import make_app
from simkit.whatif import run_whatif
from simkit.whatif.output.advice import answer
from simkit.whatif.running import simulate
from tests.whatif.clusters import some_jobs

STREAM = {"arrivals_per_hour": 12, "mean_duration_s": 900, "days": 0.4, "warmup_s": 3000}
PRICES = {"warm_usd_per_gpu_hour": 1.75, "burst_usd_per_gpu_hour": 2.74}
# Forty jobs at once, each day. A fifth more or fewer need a fifth more or fewer runners.
WAVES = [(day * 86_400, 40_000) for day in range(4) for _ in range(40)]
SIZED = {"goal": "mean wait under 2 min", "workload": STREAM, "replications": 4}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "pool.toml").write_text('kind = "runner-pool"')
    return tmp_path / "pool.toml"


def test_it_picks_the_grids_best_with_a_fifth_of_the_runs(whatif):
    keys = {"pool.warm": [*range(10)], "pool.idle_timeout_s": [0, 300, 900, 1800, 3600, 7200]}
    right, shares = 0, []
    for seed in range(20):
        jobs = [job[:2] for job in some_jobs(seed, 130, 300, 900)]
        settings = {"goal": "mean wait at most 20 s", "jobs": jobs, "prices": PRICES}
        settings |= {"pool": {"max": 20, "boot_s": 120}, "seed": seed}
        grid = whatif(**settings, **keys)
        found = whatif(**settings, optimise=keys, demand_change=0)
        right += found.best.params == grid.best.params
        shares.append(found.search.runs / len(grid.cases))
    assert right >= 19 and sum(shares) / 20 <= 0.2


def test_the_answer_is_exact_in_a_long_range_and_moves_with_demand(whatif):
    sizes = {"optimise.pool.size": {"from": 1, "to": 2000}}
    result = whatif(jobs=WAVES, goal="longest wait at most 0 s", **sizes)
    assert (result.best.params, result.search.confirmation) == ({"pool.size": 40}, None)
    assert result.search.runs < 35 and "Not tried" not in answer(result)
    less, more = result.search.demand
    assert (less.scale, less.kept.goal, more.scale, more.kept.goal) == (0.8, "met", 1.2, "missed")
    assert 32 <= less.best.params["pool.size"] < 40 < 48 <= more.best.params["pool.size"] < 58
    report = json.loads(result.to_json())["search"]
    assert (report["settings"], report["demand"][1]["kept"]["goal"]) == (2000, "missed")
    assert "If demand changes" in result.to_html()


def test_a_lucky_setting_does_not_survive_fresh_replications(file):
    settings = SIZED | {"optimise.pool.size": {"from": 1, "to": 30}, "demand_change": 0}
    plain = run_whatif(file, settings)
    size = plain.best.params["pool.size"]
    assert plain.search.confirmation.metrics != plain.best.metrics

    def unlucky_later(work, tasks):
        for task in tasks:
            sample = work(task)
            is_bad = task.spec.pool.size == size and task.replication >= 4
            yield replace(sample, values=sample.values | {"wait_mean_s": 999}) if is_bad else sample

    result = run_whatif(file, settings, map=unlucky_later)
    assert result.search.refuted[-1] == {"pool.size": size}
    assert result.best.params == {"pool.size": size + 1}

    def unlucky_once(work, tasks):
        for task in tasks:
            sample = work(task)
            values = sample.values | {"wait_mean_s": 400 if task.replication == 4 else 30}
            yield replace(sample, values=values) if task.spec.pool.size == size else sample

    result = run_whatif(file, settings, map=unlucky_once)
    assert (result.best.params, result.search.confirmation_runs) == ({"pool.size": size}, 12)


def test_a_batch_is_compared_over_one_period(whatif):
    settings = {"jobs": [(0, 100)] * 60, "goal": "longest wait at most 400 s", "demand_change": 0}
    result = whatif(**settings, **{"optimise.pool.size": {"from": 1, "to": 60}})
    assert result.best.params == {"pool.size": 12}


@pytest.mark.parametrize(
    ("settings", "nearest", "cause"),
    [
        ({"optimise.pool.size": {"from": 1, "to": 30}}, 30, "pool is full.*top of its range"),
        ({"pool.size": [10, 20]}, 20, "pool is full"),
        ({"pool": {"max": 50, "boot_s": 90}, "pool.warm": [0, 9]}, 9, "are booting"),
        ({"pool.queue_limit": 0, "pool.size": [10, 39]}, 39, r"all the work \(4 rejected"),
    ],
)
def test_with_no_answer_it_names_the_nearest_case_and_the_cause(whatif, settings, nearest, cause):
    jobs = [(arrival_s, 4000) for arrival_s, _ in WAVES]
    result = whatif(jobs=jobs, goal="mean wait at most 1 s", **settings)
    assert (result.best, [*result.nearest.params.values()]) == (None, [nearest])
    assert re.search(cause, result.cause) and result.cause in answer(result)
    assert "No setting meets the goal" in result.to_html()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"goal": []}, "needs a goal"),
        ({"optimise.pool.size": {"from": 9, "to": 1}}, "ends before it starts"),
        ({"optimise.pool.size": {"from": "a", "to": 1}}, "write a range"),
        ({"optimise.pool.size": {"from": 1, "to": 10**9}}, "give a step"),
        ({"optimise.pool.boot_s": {"from": -5, "to": 5}}, "boot_s: Expected a number >= 0"),
        ({"optimise.pool.warm": [5, 6], "optimise.pool.max": [1, 2]}, "warm is above max"),
    ],
)
def test_a_bad_range_is_refused_before_anything_runs(file, settings, cause):
    with pytest.raises(InputError, match=cause):
        run_whatif(file, SIZED | {"optimise.pool.size": [1, 2]} | settings, map=None)


def test_an_interrupted_search_reports_the_best_so_far(file, tmp_path, monkeypatch):
    def interrupted(task):
        if task.replication >= 2:
            raise KeyboardInterrupt
        return simulate(task)

    monkeypatch.setattr("simkit.whatif.running.simulate", interrupted)
    settings = ["pool.size=1..64", "workload.days=1", "replications=2"]
    arguments = ["whatif", "runner-pool", "--json", "--jobs=1", f"--out={tmp_path}"]
    result = CliRunner().invoke(make_app(), [*arguments, *(f"--set={each}" for each in settings)])
    report = json.loads(result.stdout)
    assert (result.exit_code, report["warnings"][0][:11]) == (130, "Interrupted")
    assert report["search"]["settings"] == 64 and report["best"] is not None


def test_a_goal_may_be_about_one_team_or_each(file, tmp_path):
    rows = ["arrival,duration,team", *["0,600,Maps"] * 3, "1,600,ads", "9000,1,ads"]
    (tmp_path / "teams.csv").write_text("\n".join(rows))

    def run(goal):
        trace = {"workload.trace": tmp_path / "teams.csv"}
        return run_whatif(file, {"goal": goal, "pool.size": [1, 2, 3, 4], **trace})

    assert run("longest wait of team maps at most 0 s").best.params == {"pool.size": 3}
    result = run("longest wait for each team is under 1 min")
    assert result.best.params == {"pool.size": 4} and "By team" in result.to_html()
    groups = json.loads(result.to_json())["cases"][2]["groups"]
    assert groups["team"]["ads"]["wait_max_s"]["value"] == 599
    with pytest.raises(InputError, match="no job has the team 'map'"):
        run("longest wait of team map at most 0 s")


@pytest.mark.parametrize(
    ("teams", "whom"),
    [
        (("small", "tiny"), "each team"),
        (("small", "tiny"), "team small"),
        (("Ads", "ads"), "each team"),
    ],
)
def test_a_team_that_misses_its_goal_is_not_hidden_by_others(whatif, tmp_path, teams, whom):
    rows = [f"{n * 1000},600,team{n % 50}" for n in range(150)]
    rows += [f"1,1,{teams[0]}", f"700,1,{teams[1]}", f"800,1,{teams[1]}"]
    rows = rows if "small" in teams else [rows[0], *rows[-3:]]
    (tmp_path / "teams.csv").write_text("\n".join(["arrival,duration,team", *rows]))
    settings = {"workload.trace": tmp_path / "teams.csv", "pool.size": [1, 2]}
    result = whatif(goal=f"mean wait for {whom} at most 5 min", **settings)
    assert [case.goal for case in result.cases] == ["missed", "met"]


def test_a_pool_that_rejects_most_of_the_work_is_not_the_nearest(whatif):
    jobs = [(0, 2_000_000, 64), *((day * 86_400, 3600, 8) for day in range(1, 9))]
    settings = {"pool.gpus_per_node": 8, "optimise.pool.size": {"from": 1, "to": 8}}
    result = whatif(jobs=jobs, goal="p95 wait at most 10 min", **settings)
    assert result.nearest.params == {"pool.size": 8}
