"""`simkit serve` as a process, and the other commands beside it."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
CONFIGS = ROOT / "scenarios/examples/certify"
SIMKIT = [sys.executable, "-m", "simkit"]
TOKEN = "loopback-token-27be"
ENVIRON = os.environ | dict.fromkeys(
    (
        "RUNPOD_API_KEY",
        "DIGITALOCEAN_TOKEN",
        "AMD_DEV_CLOUD_TOKEN",
        "LAMBDA_API_KEY",
        "VAST_API_KEY",
        "AWS_SECRET_ACCESS_KEY",
    ),
    TOKEN,
)


@contextlib.contextmanager
def serving(*options):
    command = [*SIMKIT, "serve", "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().removeprefix("listening on ").strip()
        finally:
            process.terminate()


def config_for(name, url):
    return (CONFIGS / f"{name}.toml").read_text().replace("http://127.0.0.1:8642", url)


def simkit(*arguments, cwd):
    return subprocess.run(
        [*SIMKIT, *arguments], cwd=cwd, env=ENVIRON, capture_output=True, text=True, timeout=900
    )
