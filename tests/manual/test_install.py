"""What a user installs must work with no checkout beside it."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_one_name_and_runs_from_an_empty_folder(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    site, empty = tmp_path / "site-packages", tmp_path / "empty"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert [path.name for path in site.iterdir() if "dist-info" not in path.name] == ["simkit"]
    empty.mkdir()

    def run(*arguments):
        environ = os.environ | {"PYTHONPATH": str(site)}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=empty, env=environ, capture_output=True, text=True)

    assert str(site) in run("-c", "import simkit.files.shipped as data; print(data.MODELS)").stdout
    assert run("-m", "simkit", "check", "lock-safety", "--runs=9", "--jobs=1").returncode == 0
    example = run("-m", "simkit", "check", "scenarios/examples/naive_deployer.py")
    token = example.stdout.partition("simkit replay ")[2].split()[0]
    assert (example.returncode, run("-m", "simkit", "replay", token).returncode) == (1, 1)
    assert run("-m", "simkit", "init", "--", "sh", "up.sh").returncode == 0
    assert (empty / ".github/workflows/simkit.yml").is_file()
