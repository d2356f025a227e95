"""SkyPilot's provisioners under `launch-teardown`. reports/skypilot.md has the findings."""

import pytest

from tests.public.launchers import search


def finding_on(cloud, play, runs=1):
    return search(f"skypilot_subjects.py:On{cloud}", play, runs)


def test_on_lambda_it_starts_one_worker_too_few():
    finding = finding_on("Lambda", "interrupted")
    assert finding.id == "bounded-wait:no-faults:1p"
    assert finding.cause.startswith("run_instances() waits for ever, with no fault in that command")
    assert finding.code[0] == "sky/provision/lambda_cloud/instance.py:141"
    assert "my-job-head" in finding.message and "my-job-worker" not in finding.message


def test_on_digitalocean_a_504_makes_a_duplicate():
    finding = finding_on("DigitalOcean", "unanswered_create", runs=8)
    assert finding.invariant == "no-billing-leak" and finding.usd_per_hour == 3.39
    assert any("sees a 504" in it.text for it in finding.events)


def test_on_runpod_it_waits_for_ever_for_a_pod_that_does_not_boot():
    finding = finding_on("RunPod", "bad_boot")
    assert finding.id == "bounded-wait:boot-failure:1p"
    assert finding.code[0] == "sky/provision/runpod/instance.py:141"
    assert "sleep of 5 s (sky/provision/runpod/instance.py:161)" in finding.message


def test_on_vast_it_rents_again_while_an_instance_loads():
    finding = finding_on("Vast", "interrupted")
    assert finding.id == "no-billing-leak:no-faults:1p"
    assert finding.cause.startswith("no-billing-leak is broken after an interruption")
    assert finding.code[0] == "sky/provision/vast/utils.py:239"


@pytest.mark.parametrize("play", ["bad_boot", "unanswered_create", "interrupted"])
def test_on_aws_those_plays_pass(play):
    assert finding_on("Aws", play) is None
