"""The EC2 adapter against moto's server, which is someone else's reading of the API."""

import json
import sys
import tomllib
from pathlib import Path

import httpx

from tests.live.programs import free_ports, running, wait_until
from tests.live.serve.serving import config_for, simkit

BASELINE = Path(__file__).with_name("moto-baseline.toml")
# Or it would take any type's name.
STRICT = {"MOTO_EC2_ENABLE_INSTANCE_TYPE_VALIDATION": "true"}


def test_it_fails_only_where_moto_is_known_to_differ_from_ec2(tmp_path):
    (port,) = free_ports(1)
    url, log = f"http://127.0.0.1:{port}", tmp_path / "moto.log"

    def is_up():
        try:
            return httpx.get(f"{url}/moto-api/", trust_env=False, timeout=60).is_success
        except httpx.TransportError:
            return False

    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with running(command, log, env=STRICT) as process:
        wait_until(is_up, process, log)
        (tmp_path / "moto.toml").write_text(config_for("ec2", url).replace(f"{url}/ec2", url))
        options = ("--config", "moto.toml", "--live", "--baseline", BASELINE, "--json")
        result = simkit("certify", "ec2", *options, "--out", tmp_path / "out", cwd=tmp_path)
    (certificate,) = json.loads(result.stdout)["certificates"]
    failed = {it["id"] for it in certificate["clauses"] if it["status"] == "failed"}
    assert failed == set(tomllib.loads(BASELINE.read_text())["accepted"])
    assert result.returncode == 0, result.stderr
