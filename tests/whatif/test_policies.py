import numpy as np
import pytest
from pytest import approx

from simkit import InputError
from simkit.files.shipped import SUITE_SCENARIOS
from simkit.whatif import run_whatif
from tests.whatif.clusters import Job, sample_of

EXAMPLE = f"{SUITE_SCENARIOS}/autoscaler_steps.py:DropletScaler"
# The example looks every 180 s, and its machines boot in 30 s and cost this much an hour.
USD_PER_HOUR = 3.39


@pytest.fixture
def policy(tmp_path):
    def run(body, jobs=((0, 100), (500, 100))):
        (tmp_path / "mine.py").write_text(f"seen = []\n\ndef keep(state):\n    {body}\n")
        rows = "".join(f"{arrival_s},{duration_s}\n" for arrival_s, duration_s in jobs)
        (tmp_path / "jobs.csv").write_text(f"arrival,duration\n{rows}")
        (tmp_path / "w.toml").write_text(
            'kind = "runner-pool"\nreplications = 2\nworkload.trace = "jobs.csv"\n'
            'pool.max = 3\npolicy.function = "mine.py:keep"'
        )
        return run_whatif(tmp_path / "w.toml")

    return run


def test_each_replication_finds_the_policy_fresh(policy):
    (case,) = policy("seen.append(state); return len(seen) - 2").cases
    assert (case.metrics["wait_max_s"].value, case.metrics["wait_max_s"].low) == (120, None)
    assert case.metrics["runners_max"].value == 3


def test_a_policy_that_never_gives_a_machine_leaves_the_work_unfinished(policy):
    result = policy("return 0")
    assert result.cases[0].metrics["unfinished"].value == 2
    assert "left jobs waiting" in result.warnings[0]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return 1 / state.machines", r"raised ZeroDivisionError.*mine.py:4.*machines=0"),
        ("pass", "must return a number of machines, not None"),
        ("return float('nan')", "not nan"),
        ("return 1 +", "cannot import the policy.*mine.py:4"),
    ],
)
def test_a_mistake_in_a_policy_is_named(policy, body, cause):
    with pytest.raises(InputError, match=cause):
        policy(body)


def test_a_policy_is_confined(policy, tmp_path):
    with pytest.raises(InputError, match=r"the policy.*notes.txt"):
        policy(f"open({str(tmp_path / 'notes.txt')!r}, 'w')")
    assert not (tmp_path / "notes.txt").exists()


def test_the_example_scaler_runs_unmodified_against_a_trace(values):
    jobs = [(0, 3600), (0, 3600), (9000, 1800)]
    found = values(jobs=jobs, policy={"subject": EXAMPLE}, **{"workload.until": 14_400})
    assert (found["finished"], found["boots"], found["runners_max"]) == (3, 3, 2)
    assert 30 <= found["wait_p50_s"] <= found["wait_max_s"] <= 30 + 185
    assert found["cost_busy_usd"] == approx(2.5 * USD_PER_HOUR, rel=0.01)
    assert found["cost_booting_usd"] == approx(3 * 30 / 3600 * USD_PER_HOUR, rel=0.01)
    assert 0 < found["cost_idle_usd"] <= 3 * 185 / 3600 * USD_PER_HOUR


def test_a_daemon_has_machines_for_running_jobs_and_may_destroy_a_busy_one():
    def run(long_first, **policy):
        jobs = [Job(0, 2000), Job(0, 300)][:: 1 if long_first else -1]
        fields = {"was_running": np.ones(2, bool), "stops_s": 3000}
        sections = {"policy": {"subject": EXAMPLE, **policy}, "pool": {"usd_per_gpu_hour": 3600}}
        return sample_of(jobs, fields=fields, **sections).values

    # It cannot tell which machine came free, so in one of the two orders it picks the wrong one.
    lost = [run(long_first)["interruptions"] for long_first in (False, True)]
    assert sorted(lost) == [0, 1]
    spared = run(lost[1], spares_busy=True)
    assert (spared["interruptions"], spared["displaced"], spared["wait_max_s"]) == (0, 0, 0)
    assert spared["cost_busy_usd"] == approx(2300)


SUBJECT = """
from simkit.subjects import AutoscalerSubject

class Scaler(AutoscalerSubject):
    main = "daemon:main"
    max_machines = 1
    period_s = 600

    def set_demand(self, machines):
        pass
"""
CREATE = """import httpx; httpx.post(
    "https://api.digitalocean.com/v2/droplets",
    headers={"Authorization": "Bearer dummy"},
    json={"name": "worker", "size": "gpu-h100x1-80gb", "image": "base"},
)"""


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (CREATE, "broke within-max"),
        ("open({notes!r}, 'w')", "notes.txt"),
        ("1 / 0", "ZeroDivision"),
    ],
)
def test_a_daemon_that_misbehaves_gives_no_figures(values, tmp_path, body, cause):
    notes = tmp_path / "notes.txt"
    (tmp_path / "subject.py").write_text(SUBJECT)
    (tmp_path / "daemon.py").write_text(
        f"def main():\n    {body}".replace("{notes!r}", repr(str(notes)))
    )
    with pytest.raises(InputError, match=cause):
        values(jobs=[(0, 60), (900, 60)], policy={"subject": f"{tmp_path}/subject.py:Scaler"})
    assert not notes.exists()
