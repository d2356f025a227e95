"""A Python program, which runs in the simulator unless that cannot be done."""

import textwrap

import pytest

from simkit.probe.simulated_fit import without_advice
from tests.probe.offline import simkit

CLOUD = """
import json, os, urllib.request

def call(method, path="", body=None):
    request = urllib.request.Request(
        "https://api.digitalocean.com/v2/droplets" + path,
        body and json.dumps(body).encode(),
        {"Authorization": "Bearer " + os.environ["DIGITALOCEAN_TOKEN"]},
        method=method,
    )
    with urllib.request.urlopen(request, timeout=30) as reply:
        return json.loads(reply.read() or "null")

def create():
    return call("POST", body={"name": "web", "size": "gpu-h100x1-80gb", "image": "i"})["droplet"]
"""
NOTES_IT_DOWN = """
    if sys.argv[1:]:
        if os.path.exists("id"):
            call("DELETE", "/" + open("id").read())
            os.remove("id")
    elif not os.path.exists("id"):
        number = create()["id"]
        with open("id", "w") as file:
            file.write(str(number))
        while call("GET", f"/{number}")["droplet"]["status"] == "new":
            time.sleep(600)
"""


def probe(project, script, *options, command=("python", "deploy.py")):
    (project.folder / "cloud.py").write_text(CLOUD)
    head = "import os, sys, time\nfrom cloud import call, create\n"
    (project.folder / "deploy.py").write_text(head + textwrap.dedent(script))
    return simkit(project.folder, "probe", *options, "--", *command)


def test_a_script_meets_disk_faults_in_virtual_time_and_replays_exactly(project):
    probed = probe(project, NOTES_IT_DOWN, "--down", "python -m deploy down")
    assert (probed.code, probed.was_simulated) == (1, True)
    assert {
        "one-live-per-name:lost-reply@machines.create:2p",
        "one-live-per-name:disk-error@disk.create:2p",
        "down-means-gone:kill-after@machines.create:2p",
        "up-means-up:boot-failure:3p",
        "bounded-wait:boot-failure:1p",
    } <= set(probed.findings)
    found = probed.findings["one-live-per-name:lost-reply@machines.create:2p"]
    assert any("deploy.py:" in place for place in found["code"])
    replayed = simkit(project.folder, "replay", found["token"])
    assert [*replayed.findings.values()] == [found]
    assert not replayed.scenarios[0]["notes"]
    assert {it.name for it in project.folder.iterdir()} == {"cloud.py", "deploy.py"}


def test_a_race_between_threads_is_found_on_another_schedule(project):
    script = """
        import fcntl, threading
        fcntl.flock(lock := open("lock", "w"), fcntl.LOCK_EX)
        answers = []
        def ask(name):
            answers.append((name, call("GET", "?type=gpus")["droplets"]))
        threads = [threading.Thread(target=ask, args=[name]) for name in "ab"]
        [it.start() for it in threads], [it.join() for it in threads]
        if answers[0][0] == "b" or not answers[0][1]:
            create(), time.sleep(60)
    """
    race = [it for it in probe(project, script).findings.values() if ":no-faults:" in it["id"]]
    assert "non-default scheduling decision" in race[0]["needs"]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("import subprocess; subprocess.run(['uname']); call('GET')", "uname"),
        ("os.environ['SIMKIT_URL']; call('GET')", "KeyError"),
    ],
)
def test_what_the_simulator_cannot_run_goes_on_as_a_real_process(project, script, reason):
    probed = probe(project, script)
    assert reason in probed.said.partition("since the simulator cannot: ")[2].partition("\n")[0]
    assert [case["name"] for case in probed.scenarios] == ["probe/clean"]
    assert "made no resource" in probed.said
    insisted = probe(project, script, "--simulate")
    assert insisted.code == 2
    assert reason in insisted.said
    assert "sim.program" not in insisted.said and "scenario," not in probed.said + insisted.said


@pytest.mark.parametrize(
    "reason",
    [
        "run 1 sent GET https://sim.example.com/a (a.py:1), and nothing is simulated there.",
        "the run met 2 gaps in the fakes, and has no verdict:\n- one\n- another",
    ],
)
def test_a_reason_loses_only_its_advice_for_a_scenario(reason):
    advice = "Answer a URL with sim.stub('GET', URL, ANSWER), or add a vendor. The URLs are: a"
    text = reason + (" " if reason.endswith(".") else "\n") + advice
    assert without_advice(text) == reason


def test_a_real_process_can_be_asked_for(project):
    probed = probe(project, "call('GET')", "--real")
    assert [case["name"] for case in probed.scenarios] == ["probe/clean"]
    assert "simulator" not in probed.said


def test_a_run_that_stops_for_a_person_is_no_pass(project):
    script = """
        os.mkdir("lock")
        call("GET", "?type=gpus")["droplets"] or (create(), time.sleep(60))
        os.rmdir("lock")
    """
    probed = probe(project, script)
    assert (probed.code, probed.was_simulated) == (3, True)
    assert "FileExistsError" in probed.said


def test_a_finding_names_the_line_that_decided_and_is_known_by_its_function(project):
    script = """
        def deploy():
            if not call("GET", "?name=web").get("droplets"):
                try:
                    call("POST", body={"name": "web", "size": "gpu-h100x1-80gb", "image": "i"})
                except OSError:
                    create()
        deploy()
    """
    one, other = (
        probe(project, script.replace("deploy", name), "--schedules", "0").findings[
            "one-live-per-name:lost-reply@machines.create:2p"
        ]
        for name in ("deploy", "repair")
    )
    assert one["cause"].startswith("deploy() mishandles")
    assert [it["where"] for it in one["events"] if it["is_fault"]] == ["deploy.py:7"]
    assert one["fingerprint"] != other["fingerprint"]


@pytest.mark.parametrize("mode", ["--simulate", "--real"])
def test_a_tool_is_given_its_settings_in_the_new_home(project, mode):
    (project.folder / "pyproject.toml").write_text(
        '[[tool.simkit.probe.files]]\npath = "~/.tool/query"\ntext = "?name=é"'
    )
    script = """
        assert open(os.path.expanduser("~/.tool/query"), encoding="utf-8").read() == "?name=é"
        call("GET")
    """
    assert "made no resource" in probe(project, script, mode).said


def test_what_the_program_prints_is_shown_only_in_a_replay(project):
    script = """
        print("chat" + "ter", flush=True), print("mut" + "ter", file=sys.stderr)
        sys.stdout.buffer.write(b"clat" + b"ter"), sys.stdout.flush()
        create()
    """
    probed = probe(project, script, "--schedules", "0")
    found = probed.findings["one-live-per-name:no-faults:2p"]
    replayed = simkit(project.folder, "replay", found["token"])
    assert probed.was_simulated
    for word in ("chatter", "mutter", "clatter"):
        assert (word in probed.said, word in replayed.said) == (False, True)


def test_any_second_run_gets_one_finding_and_no_remedy_for_a_race(project):
    probed = probe(project, "create()", "--schedules", "0")
    (found,) = (it for case in probed.scenarios for it in case["failures"] if "no-f" in it["id"])
    assert "in a later run" in found["cause"] and "what an earlier run made" in found["remedy"]
    assert "Hold a lock" not in probed.said


def test_a_gap_in_a_fake_is_inconclusive_in_the_simulator(project):
    probed = probe(project, "create(), call('GET', '/1/neighbors')")
    assert (probed.code, probed.was_simulated) == (3, True)
    assert "neighbors" in probed.said and "[[tool.simkit.probe.answers]]" in probed.said
    assert "sim.stub" not in probed.said


def test_a_gap_that_only_a_fault_leads_to_spares_the_other_runs(project):
    script = """
        if not os.path.exists("done"):
            try:
                create()
            except OSError:
                call("GET", "/1/neighbors")
            open("done", "w")
    """
    probed = probe(project, script, "--schedules", "0")
    assert probed.was_simulated and "neighbors" in probed.said
    assert "one-live-per-name:kill-after@machines.create:2p" in probed.findings
    assert not [name for name in probed.findings if "lost-reply" in name]


def test_the_time_limit_stops_a_program_that_computes_for_ever(project):
    probed = probe(project, "while True: pass", "--time", "0.5s")
    assert (probed.code, probed.findings) == (3, {})
    assert probed.scenarios[-1]["notes"] == [
        "the time ran out in probe/simulated/clean, and these were not begun: "
        "twice-at-once, again. Raise --time"
    ]


def test_two_at_once_that_wait_for_ever_are_not_excused_by_twice_over(project):
    script = """
        create()
        try:
            os.mkdir("lock")
        except FileExistsError:
            while True:
                time.sleep(3600)
        time.sleep(30)
        os.rmdir("lock")
    """
    probed = probe(project, script, "--schedules", "0")
    assert "one-live-per-name:no-faults:2p" in probed.findings
    (at_once,) = (it for it in probed.scenarios if it["name"].endswith("twice-at-once"))
    assert at_once["verdict"] != "pass"
