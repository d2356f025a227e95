"""Types each page's commands, in order, in an empty folder. "# exits 1" says what to expect."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_docs import blocks

PAGES = ["../README", "campaigns", "ci", "command-line", "failures", "serve"]


def commands_of(page):
    for block in blocks(page, "sh"):
        # A block that starts a server is one script.
        yield from [block] if " &\n" in block else block.splitlines()


@pytest.mark.parametrize("name", PAGES)
def test_the_commands_on_a_page_work(name, tmp_path):
    page, token = f"docs/{name}.md", ""
    for block in blocks(page, "toml"):
        if named := re.match(r"# (\S+\.toml)\n", block):
            (tmp_path / named[1]).write_text(block)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environ = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}
    commands = list(commands_of(page))
    assert commands
    for command in commands:
        script = (
            f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{command.replace('TOKEN', token)}"
        )
        done = subprocess.run(
            ["bash", "-ec", script], cwd=tmp_path, env=environ, capture_output=True, text=True
        )
        assert done.returncode == ("# exits 1" in command), (command, done.stdout, done.stderr)
        assert "Traceback" not in done.stderr and "*** " not in done.stderr
        token = token or "".join(re.findall(r"simkit replay (sk1_\S+)", done.stdout)[:1])
