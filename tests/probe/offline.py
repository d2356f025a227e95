"""Runs simkit in a network namespace with no route out, for commands that name a real host."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
_WITH_LOOPBACK = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
assert len(open("/proc/net/route").readlines()) <= 1
os.execvp(sys.argv[1], sys.argv[1:])
"""
_UNSHARE = ["unshare", "--map-root-user", "--net"]


def offline(command, folder, path=()):
    if sys.platform != "linux" or subprocess.run([*_UNSHARE, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("it needs a network namespace")
    folders = [os.path.dirname(sys.executable), *map(str, path), os.environ["PATH"]]
    environ = {
        "PATH": os.pathsep.join(folders),
        "PYTHONPATH": str(ROOT),
        "HOME": str(folder.parent),
        "LANG": "C.UTF-8",
        "CHECKPOINT_DISABLE": "1",
    }
    whole = [*_UNSHARE, sys.executable, "-S", "-c", _WITH_LOOPBACK, *map(str, command)]
    return subprocess.run(
        whole, cwd=folder, env=environ, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


class Probed(NamedTuple):
    code: int
    said: str
    scenarios: list

    @property
    def findings(self):
        return {found["id"]: found for case in self.scenarios for found in case["failures"]}

    @property
    def was_simulated(self):
        return all("/simulated/" in case["name"] for case in self.scenarios)


def simkit(folder, verb, *words, path=()):
    report = folder.parent / "out/report.json"
    report.unlink(missing_ok=True)
    command = [sys.executable, "-m", "simkit", verb, "--out", report.parent, *words]
    done = offline(command, folder, path)
    print(said := done.stdout + done.stderr)
    scenarios = json.loads(report.read_text())["scenarios"] if report.exists() else []
    return Probed(done.returncode, said, scenarios)
