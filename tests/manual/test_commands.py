"""Types each page's commands, in order, in an empty folder. "# exits 1" says what to expect."""

import re

import pytest

from tests.manual.reader import typed
from tests.test_docs import blocks

TYPED_PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("campaigns", "ci", "command-line", "failures", "serve")),
]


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
