import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


class Simkit:
    """The command, with none of the machine's AWS settings."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")}
        self.environment["AWS_EC2_METADATA_DISABLED"] = "true"

    def start(self, *words):
        command = [sys.executable, "-m", "simkit", *words]
        return subprocess.Popen(
            command, cwd=self.folder, env=self.environment, stdout=subprocess.PIPE, text=True
        )

    def run(self, *words):
        with self.start(*words) as process:
            try:
                output = process.communicate(timeout=900)[0]
            finally:
                process.kill()
        return process.returncode, output

    def configure(self, text):
        (self.folder / "live.toml").write_text(f"format = 1\n{text}")
        return "--live", "--config", "live.toml"

    def certify(self, *words, keep_as=None):
        """The certificate. `make certificates` publishes those that are kept."""
        status, output = self.run("certify", *words, "--json", "--out", "out")
        (certificate,) = json.loads(output)["certificates"]
        assert (status == 0) == (certificate["standing"] == "full")
        if keep_as and (kept := os.environ.get("SIMKIT_CERTIFICATES")):
            Path(kept, keep_as).mkdir(parents=True, exist_ok=True)
            for file in self.folder.glob("out/certificate-*"):
                Path(kept, keep_as, file.name).write_bytes(file.read_bytes())
        certificate["ended"] = ended = {}
        for clause in certificate["clauses"]:
            ended.setdefault(clause["status"], {})[clause["id"]] = clause["note"]
        return certificate


@pytest.fixture
def simkit(tmp_path):
    return Simkit(tmp_path)
