import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from simkit.cli.app import make_app
from simkit.whatif import WhatIfResult, run_whatif
from simkit.whatif.loading import KINDS, shipped_names
from simkit.whatif.settings import dotted_keys
from tests.test_docs import ROOT, blocks

PAGES = "".join(path.read_text() for path in ROOT.glob("docs/**/whatif*.md"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copy(ROOT / "tests/samples/whatif/jobs.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(WhatIfResult, "to_html", lambda self: "")


def test_the_commands_and_the_code_run():
    for command in blocks("docs/whatif.md", "sh")[0].splitlines():
        result = CliRunner().invoke(
            make_app(), [*shlex.split(command)[1:], "--set", "replications=1"]
        )
        assert "Cheapest with" in result.stdout
    exec(blocks("docs/whatif.md", "python")[0], {})
    assert Path("reports/pool/whatif.csv").exists()


def test_the_files_run():
    head = 'kind = "runner-pool"\nreplications = 1\npool.size = 9\n'
    sections = [head + text for text in blocks("docs/reference/whatif-workloads.md", "toml")]
    for text in blocks("docs/whatif.md", "toml") + sections:
        Path("mine.toml").write_text(text)
        assert run_whatif("mine.toml").cases[0].metrics["finished"].value > 0


def test_the_clusters_run():
    page = "docs/reference/whatif-files.md"
    Path("policy.py").write_text(blocks(page, "python")[0])
    head = 'kind = "runner-pool"\nworkload.trace = "jobs.csv"\n'
    for text in blocks(page, "toml"):
        Path("mine.toml").write_text(head + text)
        assert run_whatif("mine.toml", {"replications": 1}).cases[0].metrics["finished"].value == 5


def test_every_key_metric_and_shipped_file_is_documented():
    names = set(shipped_names())
    for kind in KINDS.values():
        names |= {*kind.metrics, *(key.rpartition(".")[2] for key in dotted_keys(kind.spec))}
    assert {name for name in names if not re.search(rf"[`\n]{name}[` ]", PAGES)} == set()
