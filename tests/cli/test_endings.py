"""However a check ends, its reports are whole and true."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

from simkit.cli import output, stale_reports
from simkit.cli.exit_codes import ExitCode
from simkit.engine.outcome import Finding, Outcome
from simkit.errors import InputError, KitError
from simkit.report import formats
from simkit.report.baseline import Baseline
from simkit.report.results import ScenarioResult
from simkit.workers.saved import SavedFailures
from tests.cli.running import HEADER

REPORTS = {"report.json", "junit.xml", "summary.md", "report.html", "report.sarif"}
CHECK = [sys.executable, "-m", "simkit", "check", "test_mine.py", "--out", "out"]
PASSED = ScenarioResult("good", Outcome("pass", 1, ""))
ODD_TEXT = r"""
import logging
from hypothesis import given, strategies as st
ODD = "a\ud800b\x00c\udcffd\x1b\uffff"

@simkit.scenario(runs=2)
@given(text=st.just(ODD))
async def test_fails(sim, text):
    sim.note(ODD)
    logging.getLogger().warning(ODD)
    await sim.spawn(int, name=ODD)
    sim.always(ODD, bool)

@simkit.scenario(runs=2)
async def test_raises(sim):
    raise ValueError(ODD)

@simkit.scenario(runs=2)
async def test_unsure(sim):
    sim.sometimes(ODD, False)
"""
ENDLESS = """
@simkit.scenario(runs=1)
async def test_short(sim):
    assert sim.now

@simkit.scenario(runs=10**9)
async def test_endless(sim):
    await sim.spawn(int)
"""


def failed(name):
    return ScenarioResult(name, Outcome("fail", 1, "", (Finding("id", "rule", "why", name),)))


def verdict_in(folder):
    """Of whole reports that agree."""
    verdict = json.loads((folder / "report.json").read_text())["verdict"]
    suite = ElementTree.parse(folder / "junit.xml").find("testsuite")
    assert (suite.get("failures") == suite.get("errors") == "0") == (verdict == "pass")
    assert (folder / "summary.md").read_text().startswith(f"## simkit {verdict.upper()}")
    page = (folder / "report.html").read_text()
    assert f">{verdict.upper()}<" in page and page.rstrip().endswith("</html>")
    (run,) = json.loads((folder / "report.sarif").read_text())["runs"]
    assert (run["invocations"][0]["executionSuccessful"] and not run["results"]) == (
        verdict == "pass"
    )
    return verdict


def report(folder, *results, then=None):
    out = output.Output(folder, json_only=False)

    def work():
        for position, result in enumerate(results):
            out.add(result, position)
        if then is not None:
            raise then

    return out.run(work)


@contextlib.contextmanager
def endless_check(folder, *options, **how):
    (folder / "test_mine.py").write_text(HEADER + ENDLESS)
    with subprocess.Popen([*CHECK, *options], cwd=folder, **how) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_text_that_no_encoding_holds_is_spelled_out(cli, tmp_path, jobs):
    (tmp_path / "test_mine.py").write_text(HEADER + ODD_TEXT)
    check = ("check", "test_mine.py", "--jobs", jobs, "--out", "out")
    result = cli(*check, "--json")
    assert result.returncode == 1, result.stderr
    assert verdict_in(tmp_path / "out") == "fail"
    assert "a\\ud800b" in json.loads(result.stdout)["scenarios"][1]["failures"][0]["message"]
    assert cli(*check, "--baseline", "known.toml", "--accept").returncode == 3
    assert cli(*check, "--baseline", "known.toml").returncode == 3


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_closed_terminal_gets_its_reports(tmp_path, jobs):
    near, far = pty.openpty()
    how = {"stdout": far, "stderr": far, "start_new_session": True}
    with endless_check(tmp_path, "--jobs", jobs, **how) as process:
        os.close(far)
        shown = b""
        while b"1 finding" not in shown:
            shown += os.read(near, 4096)
        os.close(near)
        os.killpg(process.pid, signal.SIGHUP)
        assert process.wait(60) == 130
    assert verdict_in(tmp_path / "out") == "fail"
    assert "test_short" in (tmp_path / "out/failures.json").read_text()


def test_a_reader_that_leaves_changes_neither_reports_nor_exit_code(tmp_path):
    with endless_check(tmp_path, "--runs=1", "--jobs=1", "--json", stdout=subprocess.PIPE) as check:
        check.stdout.close()
        assert check.wait(60) == 1
    assert verdict_in(tmp_path / "out") == "fail"


def test_a_signal_that_was_ignored_at_the_start_stays_so(tmp_path):
    usual = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        out = output.Output(tmp_path, json_only=False)
        code = out.run(lambda: (signal.raise_signal(signal.SIGHUP), out.add(PASSED, 0)))
    finally:
        signal.signal(signal.SIGHUP, usual)
    assert code is ExitCode.PASS


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_a_second_signal_does_not_stop_the_writing(tmp_path, monkeypatch, sent):
    render = formats.WRITERS["junit.xml"]
    monkeypatch.setitem(
        formats.WRITERS, "junit.xml", lambda *given: signal.raise_signal(sent) or render(*given)
    )
    assert report(tmp_path, then=KeyboardInterrupt) is ExitCode.INTERRUPTED
    assert verdict_in(tmp_path) == "inconclusive"


def test_a_report_that_cannot_be_made_leaves_no_earlier_pass(tmp_path, monkeypatch):
    assert report(tmp_path, PASSED) is ExitCode.PASS
    monkeypatch.setitem(formats.WRITERS, "junit.xml", lambda *given: 1 / 0)
    assert report(tmp_path, failed("bad")) is ExitCode.KIT_FAULT
    assert {path.name for path in tmp_path.iterdir()} == REPORTS - {"junit.xml"}
    assert "FAIL" in (tmp_path / "summary.md").read_text()


@pytest.mark.parametrize(("error", "code"), [(InputError, 2), (KitError, 4)])
def test_an_error_is_never_reported_as_a_pass(tmp_path, capsys, error, code):
    assert report(tmp_path, PASSED, then=error("the cause")) == code
    assert verdict_in(tmp_path) == "inconclusive"
    assert "the cause" in capsys.readouterr().err
    report(tmp_path, PASSED)
    with pytest.raises(error):
        report(tmp_path, then=error("at once"))
    assert verdict_in(tmp_path) == "inconclusive"


def test_findings_from_before_bad_input_are_reported_and_saved(cli, tmp_path):
    (tmp_path / "test_mine.py").write_text(HEADER + ENDLESS.replace("spawn(int)", "spawn(7)"))
    result = cli("check", "test_mine.py", "--jobs", "1", "--out", "out")
    assert result.returncode == 2 and "sim.spawn takes" in result.stderr
    assert "BROKEN assertion" in result.stdout and verdict_in(tmp_path / "out") == "fail"
    assert "test_short" in (tmp_path / "out/failures.json").read_text()


def test_checks_that_overlap_keep_each_others_entries(tmp_path):
    names = [f"scenario-{number}" for number in range(12)]
    known = tmp_path / "known.toml"
    checks = [
        (SavedFailures(tmp_path, None, None), Baseline(known, accepts_all=True)) for _ in names
    ]

    def finish(name, files):
        files[0].update([failed(name)])
        files[1].add_findings(Finding(it, it, "", "") for it in (name, "common"))

    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(finish, names, checks))
    assert SavedFailures(tmp_path, None, None).tokens() == {name: (name,) for name in names}
    assert Baseline(known).ids == {*names, "common"}


@pytest.mark.parametrize(
    ("words", "settings", "folder", "name"),
    [
        ("check --no-such-flag", "", "reports/latest", "report.sarif"),
        ("check no-such-suite --out=there", "out = 'elsewhere'", "there", "junit.xml"),
        ("check", "out = 'there'\nruns = 'many'", "there", "report.json"),
        ("check --profile ci --runs 0", "profiles.ci.out = 'there'", "there", "summary.md"),
        ("probe --jobs 0 -- deploy --out x --dry-run", "probe.out = 'there'", "there", "junit.xml"),
        ("certify --out", "", "reports/latest", "junit.xml"),
        ("whatif --out there", "", "there", "whatif.json"),
    ],
)
def test_bad_input_sets_earlier_reports_aside(cli, tmp_path, words, settings, folder, name):
    (tmp_path / "pyproject.toml").write_text(f"[tool.simkit]\n{settings}")
    (tmp_path / folder).mkdir(parents=True)
    kept = dict.fromkeys(("failures.json", "certificate-pods.json"), "earlier")
    for file in (name, *kept):
        (tmp_path / folder / file).write_text("earlier")
    result = cli(*words.split())
    assert result.returncode == 2 and f"reports in {folder} now end in .previous" in result.stderr
    left = {path.name: path.read_text() for path in (tmp_path / folder).iterdir()}
    assert left == {f"{name}.previous": "earlier"} | kept


def test_a_report_that_was_set_aside_is_found_until_there_is_a_new_one(tmp_path):
    report(tmp_path, PASSED)
    written_s = (tmp_path / "report.json").stat().st_mtime
    stale_reports.set_aside("certify", ["--out", str(tmp_path)], written_s)
    stale_reports.set_aside("certify", ["--out", str(tmp_path), "--dry-run"], written_s + 9)
    assert verdict_in(tmp_path) == "pass"
    for _ in range(2):
        stale_reports.set_aside("certify", ["--out", str(tmp_path)], written_s + 9)
    assert stale_reports.latest(tmp_path / "report.json").name == "report.json.previous"
    report(tmp_path, PASSED)
    assert stale_reports.latest(tmp_path / "report.json").name == "report.json"
