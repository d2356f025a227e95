"""What a reader does with a page: finds a sample, and types a command."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.test_docs import ROOT

MANUAL = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
_FENCED = re.compile(r"^ *(```+|~~~+) *(\S*).*?\n(.*?)^ *\1", re.DOTALL | re.MULTILINE)


def fenced(page):
    """Each block as (language, text), however it is labelled or indented."""
    return [(language, text) for _, language, text in _FENCED.findall((ROOT / page).read_text())]


def sample(page, phrase):
    (text,) = [text for _, text in fenced(page) if phrase in text]
    return text


def typed(command, folder, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environ = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"} | variables
    script = f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{command}"
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environ, capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr and "*** " not in done.stderr, done.stderr
    return done
