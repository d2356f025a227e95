import dataclasses
import inspect
import re

import pytest

import simkit
from simkit.engine.loading import load
from simkit.engine.suites import scenarios
from simkit.subjects import AutoscalerSubject
from tests.incidents.reports import INCIDENTS

SCENARIO = scenarios("autoscaler")["test_every_call_can_fail"]
SOUND = SCENARIO.simkit_scenario.subject
ELSEWHERE = load("scenarios/examples/other_cloud.py:Scaler", "subject")
DROPLETS, PODS = "https://api.digitalocean.com/v2/droplets", "https://rest.runpod.io/v1/pods"

ASYNC_DAEMON = """
import asyncio, pathlib, aiohttp

async def main():
    url, options = "https://api.digitalocean.com/v2/droplets", {"size": "s-1vcpu-1gb", "image": "i"}
    async with aiohttp.ClientSession(headers={"authorization": "Bearer t"}) as http:
        while True:
            wanted = min(max(int(pathlib.Path("wanted").read_text()), 1), 4)
            listing = await (await http.get(url, params={"tag_name": "w"})).json()
            for _ in range(wanted - len(listing["droplets"])):
                await http.post(url, json={"name": "w", "tags": ["w"], **options})
            await asyncio.sleep(COOL_DOWN_S)
            for droplet in listing["droplets"][wanted:]:
                await http.delete(f"{url}/{droplet['id']}")
            await asyncio.sleep(60)
"""


def explore(subject, runs=2, faults=(), **options):
    return simkit.explore(SCENARIO, subject=subject, runs=runs, faults=faults, **options)


def test_another_cloud_takes_under_forty_lines():
    module = inspect.getmodule(ELSEWHERE)
    mapping = re.search(r"STATES = .*(?=\n\n\nclass Scaler)", inspect.getsource(module), re.DOTALL)
    assert len(mapping[0].splitlines()) < 40


def test_another_cloud_gets_the_same_faults_bill_and_rules():
    assert explore(ELSEWHERE).verdict == "pass"
    finding = explore(ELSEWHERE, runs=24, faults=["kill-after"]).failure
    assert finding.id == "within-max:kill-after@machines.create:1p"
    assert finding.usd_per_hour == 3.39
    assert "other_cloud_cron.py:" in finding.events[-1].where


def test_an_async_daemon_with_a_minimum_is_given_the_time_that_it_asks_for(tmp_path, monkeypatch):
    (tmp_path / "async_scaler.py").write_text(ASYNC_DAEMON.replace("COOL_DOWN_S", "4000"))
    monkeypatch.syspath_prepend(tmp_path)

    class Slow(AutoscalerSubject):
        main = "async_scaler:main"
        min_machines, max_machines, period_s = 1, 4, 60

        async def set_demand(self, machines):
            (self.sim.dir / "wanted").write_text(str(machines))

    class Patient(Slow):
        settle_s = 9000

    assert explore(Slow, shrink=False).failure.invariant == "no-billing-leak"
    assert explore(Patient).verdict == "pass"


def test_a_script_under_cron_is_not_blamed_for_a_restart_that_cron_would_not_make():
    class Cron(ELSEWHERE):
        restart_s = ELSEWHERE.period_s

    class Supervised(ELSEWHERE):
        restart_s = 1

    assert explore(Supervised, runs=24, faults=["kill-after"], shrink=False).verdict == "fail"
    assert explore(Cron, runs=24, faults=["kill-after"]).verdict == "pass"


@pytest.mark.parametrize(
    ("url", "order", "words"),
    [
        (DROPLETS, {"name": "w", "size": "s-new", "image": "i"}, "model has no size 's-new'"),
        (PODS, {"imageName": "i", "gpuTypeIds": ["New"]}, "model has no GPU type 'New'"),
        (PODS, {"imageName": "i", "dataCenterIds": ["MOON-1"]}, "no data center 'MOON-1'"),
        ("https://rest.runpod.io/v1/endpoints", None, "called only endpoints"),
    ],
)
def test_what_the_model_or_the_suite_lacks_is_no_finding(url, order, words, tmp_path, monkeypatch):
    call = f"{'POST' if order else 'GET'!r}, {url!r}, json={order!r}"
    script = f"import httpx\nhttpx.request({call}, headers={{'authorization': 'Bearer t'}})\n"
    (tmp_path / "unlucky_scaler.py").write_text(script)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(simkit.InputError, match=words):
        explore(type("Unlucky", (ELSEWHERE,), {"main": "unlucky_scaler"}))


def test_the_runs_of_a_cron_script_do_not_crowd_out_its_story():
    class Stingy(ELSEWHERE):
        arguments = ("--max", "0")

    told = [line.text for line in explore(Stingy, shrink=False).failure.events]
    assert "restarts" not in told
    assert any(text.startswith("list machines") for text in told)


def test_a_daemon_that_gets_nowhere_is_reported_with_its_crash():
    class Confused(SOUND):
        def set_demand(self, machines):
            self.sim.stub("GET", self.environment["QUEUE_URL"], {"length": machines})

    finding = explore(Confused, shrink=False).failure
    assert finding.invariant == "converges"
    assert re.search(r"last crashed with KeyError: 'depth' \(.*droplet_scaler.py", finding.message)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"main": None}, "main must be set"),
        ({"main": "no_such_module:main"}, "cannot load module 'no_such_module'"),
        ({"main": "no_such_module"}, "No module named no_such_module"),
        ({"main": "droplet_scaler:run"}, "cannot find 'droplet_scaler:run'"),
        ({"environment": {}}, "before its first request, with KeyError: 'QUEUE_URL'"),
        ({"arguments": None}, "arguments must be set to a list"),
        ({"environment": ["A=1"]}, "environment must be set to a dict"),
        ({"period_variable": True}, "period_variable must be set"),
        ({"restart_s": -1}, "restart_s must be set"),
        ({"foreign_machines": lambda self: ["a"]}, "must return a list of"),
        ({"foreign_machines": lambda self: None}, "foreign_machines gave no list"),
        ({"period_s": 0}, "period_s must be set to a number of seconds"),
        ({"max_machines": "3"}, "max_machines must be set to a whole number"),
        ({"scales": "nodes"}, "scales must be set to 'machines' or 'pods'"),
        ({"scales": "pods"}, "called only machines, and .* Set scales = 'machines'"),
        ({"job_s": 0}, "job_s must be set"),
        ({"max_age_s": "1h"}, "max_age_s must be set"),
        ({"shared_tags": "worker"}, "shared_tags must be set to a tuple"),
        ({"min_machines": 4}, "above its max_machines"),
        ({"max_machines": 40}, "machines.quota is 16"),
        ({"set_demand": lambda self, machines: None}, "nothing is simulated there"),
        ({"set_demand": lambda self, machines: 1 / 0}, "raised ZeroDivisionError"),
    ],
)
def test_a_mistake_in_the_subject_is_no_finding(settings, words):
    with pytest.raises(simkit.InputError, match=words):
        explore(type("Mistaken", (SOUND,), settings))


@pytest.mark.parametrize(("delay_s", "rule"), [(1000, None), (5000, "no-billing-leak")])
def test_a_volume_gets_as_long_to_go_as_a_machine(delay_s, rule, tmp_path, monkeypatch):
    delete = """self.cloud("DELETE", f"volumes/{volume['id']}").raise_for_status()"""
    # The first goes at once, since a daemon that deletes none may be keeping them.
    wait = f"{delay_s} * (len(self.records) < MOST)"
    later = f"""threading.Timer({wait}, self.cloud, ["DELETE", "volumes/" + volume["id"]])"""
    incident = dataclasses.replace(INCIDENTS["a-volume-is-left"], bug={delete: f"{later}.start()"})
    monkeypatch.syspath_prepend(tmp_path)
    outcome = explore(incident.rebuilt(tmp_path), shrink=False)
    assert outcome.verdict == ("fail" if rule else "pass")
    assert [finding.invariant for finding in outcome.failures] == [rule] * bool(rule)
