import json
import os
import re
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from simkit.files.shipped import SCENARIOS
from tests.cli.running import HEADER, NAIVE, digests


def test_the_example_fails_readably_and_its_command_replays_it(cli, tmp_path):
    result = cli("check", NAIVE)
    assert result.returncode == 1
    for words in ("one-live-per-name", "$8.36 an hour", "naive_deployer.py:26", "never gets that"):
        assert words in result.stdout
    report = json.loads((tmp_path / "reports/latest/report.json").read_text())
    failure = report["scenarios"][0]["failures"][0]
    assert f"simkit replay {failure['token']}\n" in result.stdout
    case = ElementTree.parse(tmp_path / "reports/latest/junit.xml").find(".//testcase")
    assert failure["token"] in case.find("failure").text
    assert os.listdir(tmp_path) == ["reports"]

    again = cli("replay", failure["token"], "--json")
    (replayed,) = json.loads(again.stdout)["scenarios"]
    assert (again.returncode, replayed["runs"], replayed["failures"]) == (1, 1, [failure])
    assert "PYTHONHASHSEED=0" in cli("replay", failure["token"], PYTHONHASHSEED="7").stdout


def test_a_seed_gives_one_digest_under_any_hash_seed_job_count_or_project_config(cli, tmp_path):
    arguments = ("check", "lock-safety", "drift-redeploy", "--runs", "10", "--seed", "5", "--json")
    plain = cli(*arguments, "--jobs", "1", PYTHONHASHSEED="1")
    (tmp_path / "conftest.py").write_text("raise SystemExit('reached')")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    other = cli(*arguments, "--jobs", "2", PYTHONHASHSEED="2", PYTEST_ADDOPTS="-k nothing")
    assert digests(plain) == digests(other) and len(digests(plain)) == 19


def test_a_subject_in_a_file_is_checked_and_its_fix_confirmed(cli, tmp_path):
    source = (SCENARIOS / "examples" / "naive_deployer.py").read_text()
    (tmp_path / "mine.py").write_text(source + "print('noise at import')\n")
    racing = "lock-safety/callers-share-one-deploy"
    result = cli("check", racing, "--subject", "mine.py:NaiveSubject", "--runs=2", "--json")
    failure = json.loads(result.stdout)["scenarios"][0]["failures"][0]
    assert (result.returncode, failure["id"]) == (1, "one-live-per-name:no-faults:1p")
    assert cli("replay", failure["token"]).returncode == 1
    (tmp_path / "mine.py").write_text(HEADER + "class NaiveSubject(ManagerSubject): pass")
    fixed = cli("replay", failure["token"])
    assert fixed.returncode == 0 and "diverged" in fixed.stdout


def test_one_stock_scenario_can_be_named(cli):
    result = cli("check", "lock-safety/rivals-take-turns", "--runs=1", "--jobs=1", "--json")
    assert [name for name, _ in digests(result)] == ["lock-safety/rivals-take-turns"]


def test_inconclusive_exits_3_and_users_text_stays_text(cli, tmp_path):
    (tmp_path / "test_mine.py").write_text(
        HEADER + "def test_ordinary(): assert False\n"
        "@simkit.scenario(runs=2)\n"
        "async def test_it(sim): sim.sometimes('[/red] <b> \\x1b[2J \\xe9', False)\n"
    )
    result = cli("check", ".", "--out", "out", PYTHONIOENCODING="ascii")
    assert result.returncode == 3 and r"[/red] <b> \x1b[2J \xe9" in result.stdout
    assert "<b>" in ElementTree.parse(tmp_path / "out/junit.xml").find(".//error").text


FILES = {
    "broken.py": "import simkit\nimport not_installed\n",
    "syntax.py": "def (:\n",
    "plain.py": HEADER + "class Half(ResourceSubject): pass\n",
    "wrong.py": HEADER + "class Wrong(ManagerSubject):\n    async def deploy(self, config): pass",
    "typo.py": HEADER + "class Typo(ManagerSubject):\n    def start(self): self.clod",
    "arity.py": HEADER + "class Arity(ManagerSubject):\n    def deploy(self): pass",
    "letters.py": HEADER + "class Letters(ManagerSubject):\n    undeploy_ways = ('force')",
    "fixture.py": HEADER + "@simkit.scenario()\nasync def test_it(sim, missing): pass\n",
    "model.toml": "[endpoints]\nboot_s = 'x'\n",
}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("check lock-safty", "Did you mean 'lock-safety'"),
        ("check lock-safety/rivals", "Did you mean 'lock-safety/rivals-take-turns'|Choose from"),
        ("check missing.py", "no file or folder missing.py"),
        ("check plain.py", "use --subject"),
        ("check broken.py", r"not_installed.*broken.py:2"),
        ("check fixture.py", "fixture 'missing' not found"),
        ("check --subject broken.py:X", r"not_installed.*broken.py:2"),
        ("check --subject syntax:X", r"SyntaxError.*syntax.py:1"),
        ("check --subject plain.py:Haf", "Did you mean 'Half'"),
        ("check --subject plain.py:Half", "must define: deploy, tracked"),
        ("check --subject json:loads", "is not a subject"),
        ("check --subject wrong.py:Wrong", "must return the endpoint's id"),
        ("check --subject typo.py:Typo --jobs 1", r"'clod' \(typo.py:4"),
        ("check --subject arity.py:Arity --jobs 1", "Arity.deploy must take self and 1 more"),
        ("check --subject letters.py:Letters", "must be a tuple"),
        ("check --model model.toml", "model.toml: endpoints.boot_s"),
        ("check --time soon", "such as 30s"),
        ("check --out model.toml", "cannot write reports"),
        ("replay sk1_AAAAAAAA", "damaged"),
    ],
)
def test_bad_input_gets_exit_2_and_one_line(cli, tmp_path, arguments, words):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    result = cli(*arguments.split(), PYTHONHASHSEED="0")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert re.search(words, result.stderr), result.stderr


@pytest.mark.parametrize(
    ("jobs", "sent"), [("1", signal.SIGINT), ("2", signal.SIGINT), ("2", signal.SIGTERM)]
)
def test_ctrl_c_exits_130_and_leaves_a_report(tmp_path, jobs, sent):
    (tmp_path / "test_mine.py").write_text(
        HEADER + "@simkit.scenario(runs=1)\nasync def test_short(sim): pass\n"
        "@simkit.scenario(runs=10**9)\nasync def test_endless(sim): await sim.spawn(int)\n"
    )
    command = [sys.executable, "-m", "simkit", "check", "test_mine.py", "--jobs", jobs]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert "test_short" in process.stdout.readline()
            process.send_signal(sent)
            assert process.wait(60) == 130
        finally:
            process.kill()
    report = json.loads((tmp_path / "reports/latest/report.json").read_text())
    assert (report["verdict"], report["scenarios"][-1]["notes"]) == (
        "inconclusive",
        ["interrupted"],
    )
