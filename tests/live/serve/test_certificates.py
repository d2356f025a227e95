import json

import httpx
import pytest

from tests.live.serve.serving import ROOT, TOKEN, config_for, serving, simkit


@pytest.mark.parametrize(
    ("name", "vendor"),
    [
        *((name, name) for name in ("runpod", "digitalocean", "ec2", "lambda", "vast")),
        ("amd", "digitalocean"),
        ("runpod-pods", "runpod"),
    ],
)
def test_an_adapter_certifies_live_against_simkit_serve(name, vendor, tmp_path):
    out = tmp_path / "out"
    with serving("--model", vendor, "--time-scale", "100") as url:
        (tmp_path / f"{vendor}.toml").write_text(config_for(name.replace("amd", vendor), url))
        options = ("--config", f"{vendor}.toml", "--live", "--json", "--out", out)
        result = simkit("certify", name, *options, cwd=tmp_path)
        truth = httpx.get(f"{url}/_simkit/truth", trust_env=False, timeout=60).json()
    assert result.returncode == 0, result.stderr
    (certificate,) = json.loads(result.stdout)["certificates"]
    assert (certificate["standing"], certificate["mode"]) == ("full", "live")
    assert url in certificate["target"] and "simkit serve" in certificate["target"]
    passed = [c["id"] for c in certificate["clauses"] if c["status"] == "passed"]
    for topic in ("concurrency", "lost-reply", "cancellation", "restart"):
        assert any(clause.endswith(f"/{topic}") for clause in passed)
    assert truth["endpoints"] == truth["machines"] == []
    assert TOKEN not in result.stdout + result.stderr


def test_the_guides_example_certifies_in_full(tmp_path):
    example = "scenarios/examples/tiny_cloud.py:TinyCloud"
    result = simkit("certify", example, "--json", "--out", tmp_path, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    (certificate,) = json.loads(result.stdout)["certificates"]
    assert (certificate["standing"], certificate["adapter"]["features"]) == ("full", ["power"])
