"""The suite's jobs, neighbours and rules work on every vendor."""

import pytest

import simkit
from simkit.engine.suites import scenarios
from tests.incidents.subjects import Pods, WithAgents

SCENARIO = scenarios("autoscaler")["test_every_call_can_fail"]

DEPLOYMENT_SCALER = """
import time, httpx
URL = "https://kubernetes.default.svc/apis/apps/v1/namespaces/default/deployments"
labels = {"app": "runner"}
pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}}
spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": pod}
it = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "runner"}, "spec": spec}
httpx.post(URL, json=it)
while True:
    wanted = min(httpx.get("https://ci.example.com/demand").json()["machines"], MOST)
    merge = {"content-type": "application/merge-patch+json"}
    httpx.patch(f"{URL}/runner/scale", json={"spec": {"replicas": wanted}}, headers=merge)
    time.sleep(120)
"""


def broken_rule(subject):
    outcome = simkit.explore(SCENARIO, subject=subject, runs=1, faults=(), shrink=False)
    return outcome.failure.invariant if outcome.failure else outcome.verdict


@pytest.mark.parametrize("cloud", ["ec2", "runpod", "lambda_cloud", "vast", "kubernetes"])
def test_a_pool_passes_unless_it_takes_a_neighbour_or_a_busy_machine(cloud):
    def pool(prefix="ci-", rash=""):
        settings = {
            "main": "tests.incidents.any_cloud_pool:main",
            "scales": "pods" if cloud == "kubernetes" else "machines",
            "environment": {"CLOUD": cloud, "PREFIX": prefix, "RASH": rash},
        }
        return type("Pool", (WithAgents,), settings)

    assert broken_rule(pool()) == "pass"
    assert broken_rule(pool(prefix="ci")) == "foreign-untouched"
    assert broken_rule(pool(rash="yes")) == "busy-stays"


@pytest.mark.parametrize(
    ("most", "job_s", "verdict"),
    [(3, None, "pass"), (9, None, "within-max"), (3, 600, "busy-stays")],
)
def test_the_pods_of_a_deployment_count(most, job_s, verdict, tmp_path, monkeypatch):
    (tmp_path / "replica_scaler.py").write_text(DEPLOYMENT_SCALER.replace("MOST", str(most)))
    monkeypatch.syspath_prepend(tmp_path)
    assert broken_rule(type("It", (Pods,), {"main": "replica_scaler", "job_s": job_s})) == verdict
