"""Follows docs/test-your-controller.md as a reader would."""

import json
import os
import re
import shlex
import subprocess
import sys

from tests.test_docs import ROOT, blocks

GUIDE = "docs/test-your-controller.md"


def assert_shown(output, phrase):
    (block,) = blocks(GUIDE, "text", phrase)
    for line in block.splitlines():
        assert " ".join(line.removesuffix("...").split()) in " ".join(output.split()), output


def test_the_guide_finds_the_bug_and_its_fix_passes(tmp_path):
    def run(command):
        paths = filter(None, (str(ROOT), os.environ.get("PYTHONPATH")))
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "COLUMNS": "200"}
        program = [sys.executable, "-m", *shlex.split(command)]
        return subprocess.run(
            program, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )

    for source in blocks(GUIDE, "python", ".py\n"):
        (tmp_path / re.match(r"# (\S+)", source)[1]).write_text(source)
    (check,), (replay,) = (blocks(GUIDE, "sh", verb) for verb in ("check --subject", "replay"))
    found = run(check)
    assert found.returncode == 1, found.stdout + found.stderr
    assert_shown(found.stdout, "1. leak")

    token = re.search(r"4\. within-max:lost-reply.*\s+simkit replay (\S+)", found.stdout)[1]
    replay = replay.replace("TOKEN", token)
    replayed = run(replay)
    assert replayed.returncode == 1
    assert_shown(replayed.stdout, "BROKEN")
    (removed,) = re.findall(r"^-(.*\n)", blocks(GUIDE, "diff")[0], re.MULTILINE)
    daemon = tmp_path / "scaler.py"
    daemon.write_text(daemon.read_text().replace(removed, ""))
    fixed = run(f"{replay} --json")
    assert (fixed.returncode, json.loads(fixed.stdout)["verdict"]) == (0, "pass")
