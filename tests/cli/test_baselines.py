"""A baseline entry accepts one bug, and a pass says how much was tried."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from simkit.engine.outcome import Finding, Outcome
from simkit.report.baseline import Baseline
from simkit.workers.batch import cut_short
from tests.cli.running import ENVIRON, HEADER, scenarios_of

PROGRAMS = Path(__file__).parents[1] / "programs"
SAMPLES = Path(__file__).parents[1] / "samples" / "baselines"
DRAWS = """
import random

def expect(condition):
    assert condition

@simkit.scenario(runs=60)
async def test_draws(sim):
    draw = random.randrange(6)
"""
SECOND_DEPLOYER = """
async def deploy_too(port, name):
    for _ in range(2):
        with contextlib.suppress(OutcomeUnknown):
            return await port.create(EndpointConfig(name, "image"))
"""


@pytest.fixture
def check(cli, tmp_path):
    def run(source, *options):
        (tmp_path / "test_mine.py").write_text(HEADER + source)
        arguments = ("test_mine.py", "--baseline", "known.toml", "--no-saved", "--jobs", "1")
        return cli("check", *arguments, *options, PYTHONDONTWRITEBYTECODE="1")

    return run


def entries(folder):
    return tomllib.loads((folder / "known.toml").read_text())["accepted"]


def tally(result):
    """The exit code, and how many findings were new and how many accepted."""
    found = scenarios_of(result)
    counts = [sum(len(it[kind]) for it in found) for kind in ("failures", "accepted")]
    return result.returncode, *counts


@pytest.mark.parametrize("bug", ["assert draw != {}", "expect(draw != {})", "1 / (draw - {})"])
def test_a_second_bug_with_the_same_id_is_not_accepted(check, tmp_path, bug):
    first = f"{DRAWS}    {bug.format(0)}\n"
    assert check(first, "--accept").returncode == 0
    result = check(f"{first}    {bug.format(1)}\n", "--json")
    assert tally(result) == (1, 1, 1)
    (scenario,) = scenarios_of(result)
    assert scenario["failures"][0]["id"] == scenario["accepted"][0]["id"]
    assert len(entries(tmp_path)) == 1


def test_an_entry_outlasts_edits_elsewhere_and_another_seed(check, tmp_path):
    check(f"{DRAWS}    assert draw != 0\n", "--accept")
    edited = f"\n\n{DRAWS}    sim.note('new')\n    assert (\n        draw != 0\n    ), 'why'\n"
    assert tally(check(edited, "--json", "--seed", "5")) == (0, 0, 1)


def test_the_id_that_is_shown_is_the_entry(check, tmp_path):
    (tmp_path / "known.toml").touch()
    shown = check(f"{DRAWS}    assert draw != 0\n").stdout
    check(f"{DRAWS}    assert draw != 0\n", "--accept")
    (key,) = entries(tmp_path)
    assert f"Id:        {key}\n" in shown and "#" in key


def test_shrinking_does_not_turn_a_new_bug_into_an_accepted_one(check):
    first = """
from hypothesis import given, strategies as st

@simkit.scenario(runs=100)
@given(size=st.integers(0, 1000))
async def test_sizes(sim, size):
    assert size != 0
"""
    check(first, "--accept")
    assert tally(check(f"{first}    assert size < 300\n", "--json")) == (1, 1, 1)


def test_a_second_place_that_breaks_a_rule_is_not_accepted(check):
    first = (PROGRAMS / "deployer.txt").read_text()
    check(first, "--accept")
    both = first.replace("[deploy]", "[deploy, deploy_too]") + SECOND_DEPLOYER
    assert tally(check(both, "--json")) == (1, 1, 1)


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("sim.sometimes('seven', draw == 7)\n    assert draw != 0", "never happened: seven"),
        ("assert draw < 0\n    assert draw != 1", "nothing after it was checked"),
        ("open(__file__ + '.out', 'w')", "ended the search"),
    ],
)
def test_an_entry_never_makes_an_inconclusive_scenario_pass(check, body, why):
    result = check(f"{DRAWS}    {body}\n", "--accept")
    assert result.returncode == 3 and why in result.stdout


def test_nor_one_that_was_cut_short(tmp_path):
    so_far = Outcome("fail", 5, "", (Finding("rule:no-faults:1p", "rule", "", ""),))
    baseline = Baseline(tmp_path / "known.toml", accepts_all=True)
    result = baseline.apply(cut_short("mine", so_far, 1.0, "time ran out"))
    assert (result.outcome.verdict, result.outcome.notes) == ("inconclusive", ("time ran out",))


def sample(tmp_path, version):
    """Each is what --accept wrote for this source, in the release that had the format."""
    shutil.copy(SAMPLES / f"accepted-v{version}.toml", tmp_path / "known.toml")
    return (PROGRAMS / "deployer.txt").read_text() + (PROGRAMS / "errors.txt").read_text()


def test_the_first_format_accepts_what_it_did_except_what_matched_anything(check, tmp_path):
    source = sample(tmp_path, 1)
    old = entries(tmp_path)
    result = check(source, "--json")
    assert tally(result) == (1, 2, 1)
    for rule in ("assertion", "unhandled-exception"):
        assert f"{rule}:no-faults:1p matched any such error, and must be accepted" in result.stderr
    assert check(source, "--accept").returncode == 0
    assert len(entries(tmp_path).keys() - old.keys()) == 2
    result = check(source)
    assert result.returncode == 0 and "accepted again" not in result.stdout


def test_the_second_format_accepts_what_it_did(check, tmp_path):
    assert tally(check(sample(tmp_path, 2), "--json")) == (0, 0, 3)


@pytest.mark.parametrize("limit", [("--runs", "1"), ("--time", "0.01s")])
def test_a_short_pass_says_so_in_every_report(cli, tmp_path, limit):
    (tmp_path / "test_mine.py").write_text(HEADER + DRAWS.replace("60", "10**6"))
    result = cli("check", "test_mine.py", "--out", "out", *limit)
    assert result.returncode == 0 and "cut short at " in result.stdout
    for name in ("junit.xml", "summary.md", "report.html"):
        assert " of 1,000,000" in (tmp_path / "out" / name).read_text()
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["tried"]["runs_short"] == 10**6 - report["scenarios"][0]["runs"]


def test_a_pass_under_pytest_says_how_much_was_tried(tmp_path):
    (tmp_path / "test_mine.py").write_text(HEADER + DRAWS)
    command = [sys.executable, "-m", "pytest", "-q", "--simkit-runs=2"]
    done = subprocess.run(command, cwd=tmp_path, env=ENVIRON, capture_output=True, text=True)
    assert "simkit: 1 scenario passed in 2 runs; cut short at 2 of 60 runs\n" in done.stdout
