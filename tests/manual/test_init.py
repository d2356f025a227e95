"""`simkit init` on programs that are written in different ways."""

import os
import pty
import runpy
import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.cli.running import ENVIRON, command_in, scenarios_of
from tests.test_docs import ROOT, blocks

PROGRAMS = ROOT / "tests/scaffold/programs"
QUICK = ("--json", "--jobs", "1")


@pytest.fixture
def simkit(tmp_path):
    (tmp_path / ".git").mkdir()
    shutil.copytree(PROGRAMS, tmp_path, dirs_exist_ok=True)
    return command_in(tmp_path)


def findings(result):
    return {found["id"] for each in scenarios_of(result) for found in each["failures"]}


def files_in(folder):
    return {it: it.read_bytes() for it in folder.rglob("*") if it.is_file()}


def test_its_unedited_output_finds_the_bug_in_the_manuals_scaler(simkit, tmp_path):
    samples = blocks(ROOT / "docs/test-your-controller.md", "python")
    (tmp_path / "scaler.py").write_text(next(it for it in samples if "def reconcile" in it))
    before = files_in(tmp_path)
    done = simkit("init", "--", "python", "scaler.py")
    assert done.returncode == 0 and "Next:\n  simkit check\n" in done.stdout
    after = files_in(tmp_path)
    assert before.items() <= after.items()
    names = {str(it.relative_to(tmp_path)) for it in after.keys() - before.keys()}
    assert names == {"simkit_subject.py", "pyproject.toml", ".github/workflows/simkit.yml"}
    checked = simkit("check", "autoscaler/tight-corners", *QUICK)
    assert "within-max:lost-reply@machines.create:1p" in findings(checked)

    (tmp_path / "simkit_subject.py").write_text("mine")
    again = simkit("init", "--", "python", "scaler.py")
    assert again.returncode == 2 and (tmp_path / "simkit_subject.py").read_text() == "mine"


def test_a_correct_daemon_passes_with_its_machines_made_and_destroyed(simkit, tmp_path):
    shutil.copy(ROOT / "scenarios/suites/droplet_scaler.py", tmp_path)
    assert simkit("init", "--env", "POLL_SECONDS=180", "droplet_scaler:main").returncode == 0
    checked = simkit("check", "autoscaler/every-call-can-fail", "--runs", "8", *QUICK)
    (scenario,) = scenarios_of(checked)
    assert scenario["verdict"] == "pass" and scenario["marks"]["a machine is destroyed"]


@pytest.mark.parametrize(
    ("command", "demand", "settings"),
    [
        (
            "python ops/ec2-scaler.py",
            '{"result": [{"value": [0, max(4 * machines - 4, 0)]}]}',
            {"min_machines": 1, "max_machines": 3, "period_s": 600},
        ),
        (
            "python cron.py",
            '{"jobs": [{"state": "queued"}] * (2 * machines)}',
            {
                "restart_s": 300,
                "environment": {
                    "CI_URL": "https://ci-url.example.com",
                    "CLOUD_TOKEN": "dummy-cloud-token",
                    "MAX_RUNNERS": "3",
                },
            },
        ),
        (
            "python from_file.py",
            '{"gpus": {"wanted": 8 * machines}}',
            {"main": "from_file:serve", "max_machines": 2, "period_s": 900},
        ),
        (
            "python -m fleet --most 2",
            '"queue": {"waiting": machines}',
            {"arguments": ["--most", "2"], "max_machines": 2, "settle_s": 10800},
        ),
    ],
)
def test_it_finds_the_demand_and_the_limits(
    simkit, tmp_path, monkeypatch, command, demand, settings
):
    (tmp_path / "state.json").write_text("{}")
    done = simkit("init", "--", *command.split(), CLOUD_TOKEN="the-real-token-0123456789")
    assert done.returncode == 0, done.stdout + done.stderr
    text = (tmp_path / "simkit_subject.py").read_text()
    assert demand in text
    assert not any(private in text for private in ("the-real-token", "a1b2c3d4", "state.json"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    subject = runpy.run_path(tmp_path / "simkit_subject.py")["Program"]
    assert {name: getattr(subject, name) for name in settings} == settings


def test_a_launcher_gets_a_subject_that_finds_its_race(simkit):
    done = simkit("init", "--down", "python launch.py down", "--", "python", "launch.py", "up")
    assert done.returncode == 0 and "machines = 2" in done.stdout
    checked = simkit("check", "launch-teardown/two-at-once", "--runs", "3", *QUICK)
    assert any(it.startswith("no-billing-leak:no-faults") for it in findings(checked))


def test_a_script_that_makes_something_and_ends_gets_a_probe_that_runs(simkit, tmp_path):
    assert simkit("init", "--", sys.executable, "launch.py", "up").returncode == 0
    assert not (tmp_path / "simkit_subject.py").exists()
    first, *_ = scenarios_of(simkit("probe", "--simulate", "--schedules", "0", "--json"))
    assert (first["name"], first["verdict"]) == ("probe/simulated/clean", "pass")


def test_a_daemon_that_it_cannot_describe_gets_neither_a_pass_nor_a_finding(simkit):
    done = simkit("init", "--", "python", "sticky.py")
    assert done.returncode == 3 and "kept [1, 3, 3, 3, 0] machines" in done.stdout
    checked = simkit("check", "--jobs", "1")
    assert checked.returncode == 2 and "set_demand raised NotImplementedError" in checked.stderr


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ((), "name the command"),
        (("python", "gone.py"), "there is no file gone.py"),
        (("no-such-program",), "there is no such program"),
        (("--", "python", "-m", "fleet"), "arguments are required: --most"),
        (("--env", "HOME", "python", "cron.py"), "--env takes NAME=VALUE"),
        (("--env", "T=dop_v1_" + "5e" * 32, "python", "cron.py"), "Give a dummy value"),
    ],
)
def test_bad_input_is_explained_and_nothing_is_written(simkit, tmp_path, arguments, why):
    before = files_in(tmp_path)
    done = simkit("init", *arguments)
    assert done.returncode == 2 and why in done.stderr and "Traceback" not in done.stderr
    assert files_in(tmp_path) == before


def test_on_a_terminal_it_asks_and_a_shell_script_gets_a_probe(tmp_path):
    (tmp_path / ".git").mkdir()
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"""sh up.sh 'a "b" \\c'\nsh down.sh\n""")
    command = [sys.executable, "-m", "simkit", "init"]
    done = subprocess.run(command, cwd=tmp_path, env=ENVIRON, stdin=terminal, capture_output=True)
    os.close(keyboard), os.close(terminal)
    assert done.returncode == 0, done.stderr
    table = tomllib.loads((tmp_path / "pyproject.toml").read_text())["tool"]["simkit"]["probe"]
    assert table == {"command": ["sh", "up.sh", 'a "b" \\c'], "down": "sh down.sh"}
    assert "- run: simkit probe\n" in (tmp_path / ".github/workflows/simkit.yml").read_text()
