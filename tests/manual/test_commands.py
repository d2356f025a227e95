"""Types each page's commands, in order, in an empty folder. "# exits 1" says what to expect."""

import re
import shutil

import pytest

from tests.manual.reader import sample, typed
from tests.test_docs import ROOT, blocks

TYPED_PAGES = ["docs/ci.md", "docs/failures.md", "docs/reference/commands.md"]


def commands_of(page):
    for block in blocks(page, "sh"):
        # A block that starts a server is one script.
        yield from [block] if " &\n" in block else block.splitlines()


@pytest.mark.parametrize("page", TYPED_PAGES)
def test_the_commands_on_a_page_work(page, tmp_path):
    for block in blocks(page, "toml"):
        if named := re.match(r"# (\S+\.toml)\n", block):
            (tmp_path / named[1]).write_text(block)
    commands, token = list(commands_of(page)), ""
    assert commands
    for command in commands:
        done = typed(command.replace("TOKEN", token), tmp_path)
        assert done.returncode == ("# exits 1" in command), (command, done.stdout, done.stderr)
        token = token or "".join(re.findall(r"simkit replay (sk1_\S+)", done.stdout)[:1])


def test_the_readmes_probe_prints_the_finding_shown(tmp_path):
    script = ROOT / "scenarios/examples/probe/launch.py"
    assert sample("README.md", "import httpx") == script.read_text()
    shutil.copy(script, tmp_path)
    (command,) = re.findall(r"`(simkit probe .*?)`", (ROOT / "README.md").read_text())
    done = typed(command, tmp_path, COLUMNS="200")
    assert (done.returncode, done.stdout.count(". leak $")) == (1, 2), done.stdout + done.stderr
    story = done.stdout.rpartition("BROKEN")[2]
    shown = [line.removesuffix("...") for line in sample("README.md", "Replay:").splitlines()]
    assert re.search(".*".join(map(re.escape, shown)), story, re.DOTALL), story
