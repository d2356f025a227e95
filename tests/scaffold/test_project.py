"""What `simkit init` adds to a project, and what it leaves alone."""

import tomllib
from pathlib import Path

import pytest
import yaml

from simkit.files.shipped import WORKFLOW
from simkit.scaffold import project
from simkit.scaffold.entry import Entry, entry_of

FILE, WRITTEN = Path("pyproject.toml"), Path(".github/workflows/simkit.yml")


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "old",
    [
        b"",
        b'[project]\nname = "x"  # With no end of line',
        b"[tool.ruff]\r\nline-length = 9\r\n",
        b'[tool.simkit.probe]\ncommand = "up"\n',
    ],
)
def test_settings_go_after_every_byte_that_was_there(old):
    FILE.write_bytes(old)
    assert project.add_table("tool.simkit", {"subject": "s.py:S"})
    new = FILE.read_bytes()
    assert new.startswith(old) and new.count(b"\r\n") in (0, new.count(b"\n"))
    assert tomllib.loads(new.decode())["tool"]["simkit"]["subject"] == "s.py:S"


@pytest.mark.parametrize(
    "old",
    [b"[tool.simkit]\nruns = 2\n", b"tool = {ruff = {}}\n", b"[[tool]]\n", b"[broken", b"\xff\xfe"],
)
def test_a_file_that_cannot_take_the_settings_is_left_as_it_is(old):
    FILE.write_bytes(old)
    assert project.add_table("tool.simkit", {"subject": "s.py:S"}) is None
    assert FILE.read_bytes() == old


def test_a_packages_workflow_is_the_manuals_and_one_that_is_there_stays():
    FILE.write_text("[project]\n")
    project.add_workflow(None, Entry("app"))
    assert WRITTEN.read_text() == WORKFLOW.read_text()
    WRITTEN.write_text("mine")
    assert project.add_workflow(None, Entry("app")).startswith("Left")
    assert WRITTEN.read_text() == "mine"


def test_a_loose_script_below_the_root_gets_its_imports_and_its_paths(tmp_path, monkeypatch):
    (tmp_path / "ops").mkdir()
    monkeypatch.chdir("ops")
    Path("app.py").write_text("import os, yaml\nfrom requests.auth import AuthBase\n")
    project.add_workflow(None, Entry("app"))
    text = (tmp_path / WRITTEN).read_text()
    job = yaml.safe_load(text)["jobs"]["check"]
    assert job["defaults"]["run"]["working-directory"] == "./ops"
    assert 'run: pip install PyYAML requests "git+' in text
    assert [it["with"]["sarif_file"] for it in job["steps"] if "sarif" in it.get("uses", "")] == [
        "ops/reports/latest/report.sarif"
    ]


def test_a_console_script_starts_at_its_function():
    assert entry_of(["simkit", "list"]) == Entry("simkit.cli:main", ("list",), returns_status=True)
