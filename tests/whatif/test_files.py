import json
import random
import shutil
from pathlib import Path

import pytest

from simkit import InputError
from simkit.files.shipped import MODELS
from simkit.whatif import run_whatif
from simkit.whatif.loading import KINDS, load_plan, shipped_names
from simkit.whatif.settings import dotted_keys, parse_setting

SAMPLES = Path(__file__).parents[1] / "samples" / "whatif"
SAMPLE = SAMPLES / "whatif-v1.toml"
TEXT = SAMPLE.read_text()
ONE_SUBMITTER = {"count": 1, "shared_state": True, "cycle_cap": 2}
MM = {"arrivals_per_hour": 8, "mean_duration_s": 3600, "jobs": 1000}


@pytest.fixture
def saved(tmp_path):
    def save(text):
        shutil.copy(SAMPLES / "jobs.csv", tmp_path)
        (tmp_path / "mine.toml").write_text(text, encoding="utf-8")
        return tmp_path / "mine.toml"

    return save


def params(*settings, file=SAMPLE):
    return [case.params for case in load_plan(file, dict(map(parse_setting, settings))).cases]


def test_the_version_1_sample_still_gives_its_report():
    def within(old, new):
        if isinstance(old, dict):
            return all(within(value, new[key]) for key, value in old.items())
        if isinstance(old, list):
            return all(within(*pair) for pair in zip(old, new, strict=True))
        return new == (pytest.approx(old) if isinstance(old, float) else old)

    report = json.loads(run_whatif(SAMPLE).to_json())
    first = json.loads((SAMPLES / "report-v1.json").read_text())
    # Each case then had a period of its own. Now it is the last arrival and a typical job.
    # A runner was then billed as one GPU. Now it has the jobs' GPU-seconds over their seconds.
    costs = ("cost_usd", "cost_busy_usd", "cost_idle_usd", "cost_per_month_usd")
    assert first.pop("warnings")[0] in report["warnings"]
    for old, new in zip(first["cases"], report["cases"], strict=True):
        for name in ("span_s", "utilisation", *costs):
            assert old["metrics"].pop(name).keys() == new["metrics"][name].keys()
            old["differences"].pop(name, None)
        cost_usd = old["params"]["pool.size"] * (1500.25 + 600) / 1000 * 12_991 / 4590.5
        assert new["metrics"]["cost_usd"]["value"] == pytest.approx(cost_usd)
    assert within(first, report)
    assert [case["metrics"]["wait_p95_s"]["value"] for case in report["cases"]] == [3000.25, 480, 0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("kind", "\ufeffKind"),
        ("runner-pool", "Runner_Pool"),
        ("[pool]\nsize = 2\nboot_s", "[POOL]\nSize = 2.0\nBoot-S"),
        ('"pool.size" = [1, 2, 3]', "Pool.size = {from = 1, to = 3}"),
        ("p95 wait at most 120 s", "wait_p95_s <= 2 min"),
    ],
)
def test_a_file_as_people_type_it_gives_the_same_cases(saved, old, new):
    assert run_whatif(saved(TEXT.replace(old, new))).cases == run_whatif(SAMPLE).cases


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("boot_s", "bot_s", "pool.bot_s. Did you mean 'boot_s'"),
        ("seed", "boot_s", r"belongs under \[pool\]"),
        ('"pool.size"', '"pool.sise"', "Did you mean 'pool.size'"),
        ("runner-pool", "runer-pool", "Did you mean 'runner-pool'"),
        ("boot_s = 0", 'scheduling = "backfil"', "Did you mean 'backfill'"),
        ("p95 wait", "p95 wiat", "unknown metric"),
        ("120 s", "120 parsecs", "no limit for wait_p95_s"),
        ("3.6", "30,60", r"line \d+.*decimals, thousands or a list"),
        ('"jobs.csv"', "\u201cjobs.csv\u201d", r"line \d+.*straight quotes"),
        ("boot_s = 0", "single_use = True", r"line \d+.*lower case"),
        ("[1, 2, 3]", "[1, 2, 3", r"line \d+, the end of the file"),
        ("boot_s = 0", "boot_s = -1", "pool.boot_s: Expected a number >= 0"),
        ("boot_s = 0", "boot_s = 5 min", r"line \d+.*in quotes"),
        ("boot_s = 0", 'boot_s = "1 min, 2 min"', "pool.boot_s: '1 min, 2 min' is not a length"),
        ("boot_s = 0", 'boot_s = "P1M"', "pool.boot_s: 'P1M' is not a length of time"),
        ("boot_s = 0", 'boot_s = "30,60"', "pool.boot_s: '30,60' is not a length of time"),
        ("boot_s = 0", "boot_s = nan", "pool.boot_s"),
        ("[1, 2, 3]", "[]", "needs a list"),
        ("[1, 2, 3]", "{from = 1, to = 1e12}", "limit of 1,000 cases"),
        ("seed", "format = 2\nseed", "this simkit reads 1"),
        ('trace = "jobs.csv"', 'trace = "jobs.csv"\njobs = 5', "for a generated workload"),
        ('trace = "jobs.csv"', 'preset = "ci-weekday"', "Did you mean 'ci-weekdays'"),
        ('trace = "jobs.csv"', "", "give a trace"),
    ],
)
def test_a_mistake_is_named(saved, old, new, cause):
    with pytest.raises(InputError, match=f"mine.toml.*{cause}"):
        load_plan(saved(TEXT.replace(old, new)))


@pytest.mark.parametrize(
    ("start", "cause"),
    [('format = "1"', "format: Expected a whole number"), ("format = 2\nnew = 1", "reads 1")],
)
def test_the_format_of_a_preset_is_checked(tmp_path, start, cause):
    preset = tmp_path / "busy.toml"
    preset.write_text(f"{start}\n[workload]\narrivals_per_hour = 1\nmean_duration_s = 1")
    with pytest.raises(InputError, match=f"busy.toml.*{cause}"):
        load_plan(SAMPLE, {"workload.preset": preset})


def test_settings_fix_vary_and_displace_keys():
    assert params("pool.size=5") == [{}]
    assert params("pool.size=4,5") == params("vary.pool.size=[4, 5]")
    assert params("pool.max=3,4") == [{"pool.max": 3}, {"pool.max": 4}]
    assert params("pool.max=2", "pool.warm=2,3") == [{"pool.warm": 2}]
    assert len(params("pool.scheduling=fcfs,backfill", "workload.where.team=vision")) == 6
    assert len(params(f"workload.trace={SAMPLES / 'jobs.csv'}", file="runner-pool")) == 6
    assert len(params("rollout.sources=storage", file="weight-rollout")) == 3


def test_a_model_gives_prices_latency_and_faults_and_the_file_wins():
    plain = load_plan(SAMPLE).cases[0].spec
    assert (plain.pool.api_latency_s, plain.faults.preemptions_per_hour) == (0, 0)
    plan = load_plan(SAMPLE, {"model": "reserved-spot"})
    spec = plan.cases[0].spec
    assert (spec.prices.warm_usd_per_gpu_hour, spec.prices.burst_usd_per_gpu_hour) == (3.6, 1.1)
    assert (spec.pool.boot_s, spec.pool.api_latency_s, spec.faults.spot) == (0, 0.1, "burst")
    assert "no interval" in plan.warnings[0]


@pytest.mark.parametrize("name", shipped_names())
def test_each_shipped_file_runs_by_name(name):
    small = {"replications": 1} | ({} if "-rollout" in name else {"horizon_s": 50_000})
    small |= {} if name in ("submit-queue", "weight-rollout") else {"workload.warmup_s": 0}
    small |= {"horizon_s": 3600} if name in ("own-autoscaler", "llm-serving") else {}
    result = run_whatif(name, small)
    assert len({str(case.metrics) for case in result.cases}) > 1


@pytest.mark.parametrize("path", sorted((MODELS / "workloads").glob("*.toml")), ids=str)
def test_each_preset_loads_and_yields_to_the_file(path):
    overrides = {"workload.preset": path.stem, "workload.jobs": 7, "pool.size": 9}
    assert run_whatif(SAMPLE, overrides).cases[0].metrics["jobs"].value == 7


def test_the_cheapest_case_that_surely_meets_the_goal_is_best(whatif):
    def run(goal):
        return whatif(workload=MM, pool={"size": [9, 11, 13, 15]}, goal=goal, replications=5)

    result = run("mean wait under 150 s")
    assert [case.goal for case in result.cases] == ["missed", "missed", "met", "met"]
    assert result.best is result.baseline is result.cases[2]
    wait = result.best.metrics["wait_mean_s"]
    close = run(f"mean wait at most {(wait.value + wait.high) / 2:.1f}")
    assert (close.cases[2].goal, close.best.params) == ("unsure", {"pool.size": 15})


def test_shared_streams_make_differences_sharper_than_separate_runs_would(whatif):
    ten, eleven = whatif(workload=MM, pool={"size": [10, 11]}).cases
    widths = [
        each["wait_mean_s"].high - each["wait_mean_s"].low
        for each in (ten.metrics, eleven.metrics, eleven.differences)
    ]
    assert eleven.differences["wait_mean_s"].high < 0
    assert widths[2] < 0.7 * (widths[0] ** 2 + widths[1] ** 2) ** 0.5


def test_turning_jobs_away_meets_no_goal_that_does_not_allow_it(whatif):
    settings = {"jobs": [(0, 10), (1, 10)], "pool": {"size": 1, "queue_limit": 0}}
    assert whatif(goal="p95 wait at most 1 s", **settings).best is None
    assert whatif(goal=["p95 wait at most 1 s", "share rejected <= 50%"], **settings).best


def test_a_replay_has_no_interval_however_often_it_runs():
    metrics = run_whatif(SAMPLE, {"replications": 4}).cases[0].metrics
    assert {(each.low, each.high) for each in metrics.values()} == {(None, None)}


def test_recorded_waits_are_shown_and_a_disagreement_is_named():
    def run(size):
        return run_whatif(SAMPLE, {"workload.trace": SAMPLES / "dated.csv", "pool.size": size})

    assert run(1).traces[0].recorded["wait_mean_s"] == 165
    assert [any("disagree" in text for text in run(n).warnings) for n in (1, 2)] == [False, True]


def test_any_value_for_any_key_gives_a_result_or_a_clear_error():

    rng = random.Random(1)
    junk = ["0", "1", "-1", "2.5", "1e300", "inf", "x", "true", "[]", "[0]", "{}", "{a=1}", "1,2"]
    junk += ["2026-01-01", "10:00:00", "[[1]]", '"\\u0000"', "day", "backlog", "delta"]
    files = {
        "runner-pool": (SAMPLE, {"pool.size": 2}),
        "submit-queue": ("submit-queue", {"workload.jobs": 3, "submitter": ONE_SUBMITTER}),
        "weight-rollout": ("weight-rollout", {"rollout.ranks": 2, "rollout.batch": 1}),
    }
    outcomes = set()
    for _ in range(200):
        file, small = files[kind := rng.choice(list(files))]
        setting = f"{rng.choice(list(dotted_keys(KINDS[kind].spec)))}={rng.choice(junk)}"
        try:
            result = run_whatif(file, small | {"replications": 1} | dict([parse_setting(setting)]))
            outcomes.add(json.loads(result.to_json())["format"])
        except InputError:
            outcomes.add("refused")
    assert outcomes == {1, "refused"}


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("5 min", 300), ("90d", 7_776_000), ("1h 30m", 5400), ("1.5 Hours", 5400), ("0:01:30", 90)],
)
def test_a_length_of_time_may_have_its_unit_anywhere(saved, written, seconds):
    text = TEXT.replace("boot_s = 0", f'boot_s = "{written}"')
    text += f'"pool.idle_timeout_s" = {{from = 0, to = "{written}", step = "{written}"}}\n'
    text += f'[[faults.outages]]\nstart_s = "{written}"\nduration_s = 1'
    settings = [f"horizon_s={written}", f"pool.shutdown_s=1 s,{written}", "pool.size=1"]
    spec = load_plan(saved(text), dict(map(parse_setting, settings))).cases[-1].spec
    lengths_s = (spec.pool.boot_s, spec.pool.idle_timeout_s, spec.pool.shutdown_s, spec.horizon_s)
    assert {*lengths_s, spec.faults.outages[0].start_s} == {seconds}
    days = load_plan("runner-pool", {"workload.days": written}).cases[0].spec.workload.days
    assert days == seconds / 86_400


def test_a_trace_does_not_inherit_the_warm_up_of_the_generator_that_it_replaces():
    plan = load_plan("reservation", {"workload.trace": SAMPLES / "jobs.csv"})
    assert plan.cases[0].workload.warmup_s is None
