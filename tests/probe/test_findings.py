"""Planted bugs that a probe must find, and sound commands that it must leave in peace."""

import math
import sys
import types

import pytest

from simkit.cli.output import Output
from simkit.probe import pacing, prober
from simkit.probe.cases import TWICE_AT_ONCE, TWICE_OVER, ProbeCase

KILLED = ProbeCase.named("probe/kill-after@machines.create")
LOOK_FIRST = "listed() or create()"


def test_a_lookup_that_takes_an_error_for_gone_and_has_no_lock(project):
    script = """
        try:
            found = listed()
        except OSError:
            found = []
        found or create()
    """
    assert project.probe(script) == 1
    assert set(project.findings) == {
        "one-live-per-name:twice-at-once:2p",
        "one-live-per-name:error@machines.list:2p",
        "one-live-per-name:refused@machines.list:2p",
    }
    found = project.findings["one-live-per-name:error@machines.list:2p"]
    alike = [id for id, other in project.findings.items() if other["cause"] == found["cause"]]
    assert {id.split(":")[1] for id in alike} == {"error@machines.list", "refused@machines.list"}
    assert found["cause"].startswith("the program mishandles a failed machines.list")
    assert found["usd_per_hour"] == 3.39
    assert [event["actor"] for event in found["events"] if event["is_fault"]] == ["run 2"]
    assert [path.name for path in project.folder.iterdir()] == ["deploy.py"]


only_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@only_linux
def test_two_runs_at_once_are_told_apart_even_through_a_child_process(project):
    script = f"""
        if os.fork():
            os.wait()
        else:
            {LOOK_FIRST}
    """
    assert project.probe(script, TWICE_AT_ONCE) == 1
    (found,) = project.findings.values()
    for words in ("starts", "list machines", "create machine", "exits with 0"):
        actors = [event["actor"] for event in found["events"] if event["text"].startswith(words)]
        assert sorted(actors) == ["run 1", "run 2"]


@only_linux
def test_a_run_that_writes_twice_at_once_still_waits_for_its_rival(project):
    script = """
        try:
            os.mkdir("first")
        except OSError:
            time.sleep(0.7)
        if not listed():
            child = os.fork()
            create("a" if child else "b")
            child and os.wait()
    """
    assert project.probe(script, TWICE_AT_ONCE, time_scale=100) == 1


def test_a_call_that_is_refused_is_told_as_the_command_met_it(project):
    script = "try: listed()[0]\nexcept Exception: create()"
    assert project.probe(script, ProbeCase.named("probe/second-run/refused@machines.list")) == 1
    (found,) = project.findings.values()
    (told,) = (event["text"] for event in found["events"] if event["is_fault"])
    assert told == "tries to list machines, and sees the connection break"


def test_a_job_that_is_killed_leaves_an_orphan_and_its_writes_are_not_needless(project):
    script = "call('DELETE', f'/droplets/{create(os.urandom(4).hex())}')"
    assert project.probe(script, TWICE_OVER) == 0
    assert project.probe(script, KILLED) == 1
    assert "an orphan" in project.findings["no-orphans:kill-after@machines.create:2p"]["message"]


def test_a_kill_gives_no_chance_to_tidy_up(project):
    script = """
        if not os.path.exists("done"):
            try:
                create()
            finally:
                open("done", "w")
    """
    assert project.probe(script, ProbeCase.named("probe/lost-reply@machines.create/reset")) == 0
    assert project.probe(script, KILLED) == 1


def test_a_write_that_changes_nothing_is_needless(project):
    assert project.probe("power_off((listed() or [create()])[0])", TWICE_OVER) == 1
    assert "power off m-1" in project.findings["no-needless-writes:twice-over:2p"]["message"]


@pytest.mark.parametrize(
    ("script", "target"),
    [
        ("os.path.exists('done') or (open('done', 'w'), create())", "machines.create"),
        ("listed() or power_off(create())", "machines.power_off"),
    ],
)
def test_success_with_work_left_undone_does_not_converge(project, script, target):
    assert project.probe(script, ProbeCase.named(f"probe/error@{target}")) == 1
    assert list(project.findings) == [f"converges:error@{target}:2p"]


def test_a_duplicate_that_rests_on_the_listing_lag_says_so(project):
    script = """
        try:
            listed() or create()
        except OSError:
            listed() or create()
    """
    assert (
        project.probe(
            script, ProbeCase.named("probe/lost-reply@machines.create/504"), time_scale=0.5
        )
        == 1
    )
    (found,) = project.findings.values()
    assert found["id"].endswith(":1p")
    assert "lag by 5 s" in found["message"]


def test_a_duplicate_that_the_next_run_removes_is_no_finding(project):
    script = """
        for extra in (listed() or [create()])[1:]:
            call("DELETE", f"/droplets/{extra}")
    """
    assert project.probe(script, TWICE_AT_ONCE) == 0
    assert project.scenarios[1]["runs"] == 3


def test_a_fault_is_not_blamed_for_what_any_second_run_does(project):
    assert project.probe("create(), listed()", ProbeCase.named("probe/error@machines.list")) == 0
    assert "see twice-over" in project.notes


def test_names_drawn_afresh_are_no_finding(project):
    script = "listed() or [create(os.urandom(4).hex()) for _ in 'ab']"
    assert project.probe(script, ProbeCase.named("probe/error@machines.create")) == 0


def test_stopping_for_a_person_is_inconclusive(project):
    script = f"""
        os.mkdir("lock")
        {LOOK_FIRST}
        os.rmdir("lock")
    """
    assert project.probe(script, ProbeCase.named("probe/kill@machines.list")) == 3
    assert "FileExistsError" in project.notes


def test_state_outside_the_folder_is_inconclusive(project, tmp_path, monkeypatch):
    monkeypatch.setenv("SIMKIT_UNCONFINED", "1")
    outside = str(tmp_path / "done")
    assert project.probe(f"os.path.exists({outside!r}) or (create(), open({outside!r}, 'w'))") == 3
    assert "somewhere else" in project.notes


def test_a_finding_that_does_not_come_again_alone_is_inconclusive(project, tmp_path, monkeypatch):
    monkeypatch.setenv("SIMKIT_UNCONFINED", "1")
    once = str(tmp_path / "once")
    script = f"""
        if not os.path.exists("done"):
            open("done", "w")
            try:
                create()
            except OSError as error:
                if "Gateway" in str(error) and not os.path.exists({once!r}):
                    open({once!r}, "w"), create()
    """
    project.probe(script)
    assert not [name for name in project.findings if "lost-reply" in name]
    assert "lost-reply@machines.create:1p showed once" in project.notes


def test_what_the_fake_lacks_is_never_blamed_on_the_command(project):
    script = """
        for path in ("/apps", "/databases"):
            try:
                call("GET", path)
            except OSError:
                create()
    """
    assert project.probe(script) == 3
    assert "does not support the route GET /v2/apps" in project.notes
    assert "does not support the route GET /v2/databases" in project.notes


def test_nor_is_what_the_command_falls_back_on(project, tmp_path_factory):
    script = f"""
        try:
            call("GET", "/apps")
        except OSError:
            open({str(tmp_path_factory.mktemp("outside") / "errors.log")!r}, "w")
    """
    assert project.probe(script) == 3
    assert "GET /v2/apps" in project.notes


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("listed()", "made no resource"),
        ("create(); sys.exit('no luck')", "| no luck"),
        ("try: create('a_b')\nexcept OSError: pass", "every write was refused"),
    ],
)
def test_a_clean_run_that_proves_nothing_is_no_pass(project, script, words):
    assert project.probe(script) == 3
    assert words in project.notes


def test_polling_is_one_call(project):
    script = """
        number = (listed() or [create()])[0]
        while call("GET", f"/droplets/{number}")["droplet"]["status"] != "active":
            pass
    """
    second_get = ProbeCase.named("probe/error@machines.get#2")
    assert project.probe(script, second_get, time_scale=20) == 3
    assert "did not make that call" in project.notes


DAEMON = """
    while True:
        try:
            found = listed() or [create()]
            for extra in found[1:] if {tidies} else []:
                call("DELETE", f"/droplets/{{extra}}")
        except OSError:
            pass
        time.sleep(0.2)
"""


@pytest.mark.parametrize("tidies", [True, False])
def test_a_daemon_runs_until_it_stops_writing(project, tidies):
    options = {"until_quiet": True, "quiet_for": 1.0, "time_scale": 100}
    assert project.probe(DAEMON.format(tidies=tidies), TWICE_AT_ONCE, **options) == (not tidies)


def test_runpod_endpoints_are_compared_too(project):
    script = """
        def post(path, **body):
            return call("POST", path, body, vendor="runpod/v1")["id"]
        template = post("/templates", name=os.urandom(4).hex(), imageName="i", isServerless=True)
        post("/endpoints", name="api", templateId=template, workersMin=1)
    """
    assert project.probe(script, TWICE_OVER, vendor="runpod") == 1
    found = project.findings["one-live-per-name:twice-over:2p"]
    assert "2 endpoints" in found["message"]
    assert found["usd_per_hour"] > 0


def test_a_volume_made_by_each_run_is_a_duplicate(project):
    script = """
        volume = {"name": "data", "size": 100, "dataCenterId": "EU-RO-1"}
        call("POST", "/networkvolumes", volume, vendor="runpod/v1")
        if not call("GET", "/pods", vendor="runpod/v1"):
            call("POST", "/pods", {"name": "a", "imageName": "i"}, vendor="runpod/v1")
    """
    assert project.probe(script, TWICE_OVER, vendor="runpod") == 1
    found = project.findings["one-live-per-name:twice-over:2p"]
    assert "vol-2 (data) is a duplicate" in found["message"]


def test_a_vendor_of_the_users_own(project, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    (project.folder / "probed_cloud.py").write_text(
        "from simkit.ports import MachinePort, MachineSpec\n"
        "from simkit.wire import Vendor, route\n"
        "class Cloud(Vendor):\n"
        "    name = 'cloud'\n"
        "    @route('POST', '/rent')\n"
        "    async def rent(self, request):\n"
        "        await self.port(MachinePort).create(MachineSpec('a', 'gpu-h100x1-80gb', 'i'))\n"
    )
    script = "call('POST', '/rent', vendor='cloud')"
    assert project.probe(script, KILLED, vendor="probed_cloud.py:Cloud") == 1


def test_pods_are_compared_too(project):
    script = """
        spec = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "i"}]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": os.urandom(4).hex()}}
        call("POST", "/namespaces/default/pods", pod | {"spec": spec}, vendor="kubernetes/api/v1")
    """
    assert project.probe(script, TWICE_OVER, vendor="kubernetes") == 1
    assert "2 pods" in project.findings["no-orphans:twice-over:2p"]["message"]


def test_a_request_that_calls_no_port_meets_faults(project):
    script = """
        def add_volume():
            body = {"name": "v", "size": 10, "dataCenterId": "EU-RO-1"}
            call("POST", "/networkvolumes", body, "runpod/v1")

        if not os.path.exists("made"):
            add_volume()
            open("made", "w").close()
    """
    assert project.probe(script, vendor="runpod") == 1
    for fault in ("lost-reply", "kill-after"):
        assert any(f"{fault}@POST runpod/v1/networkvolumes" in it for it in project.findings)


@pytest.mark.parametrize(("address", "code"), [("198.18.0.2", 3), ("198.18.0.3", 1)])
def test_reaching_for_a_rented_machine_is_a_gap_and_for_any_other_an_escape(project, address, code):
    script = f"""
        create("a"), create("b")
        socket.gethostbyname("api.digitalocean.com")
        socket.create_connection(("{address}", 22))
    """
    assert project.probe(script) == code
    assert (f"{address}:22. That is a fake machine" in project.notes) == (code == 3)
    assert set(project.findings) == ({"escape:clean:1p"} if code == 1 else set())


def test_a_command_that_outlasts_the_time_limit_is_no_pass(project):
    assert project.probe("create(), time.sleep(3600)", time="0.3s") == 3
    assert project.notes == "the time ran out with at least 1 attempt still to make. Raise --time"


@pytest.mark.parametrize(("is_confirmed", "code"), [(True, 1), (False, 3)])
def test_a_probe_that_runs_out_of_time_tells_what_it_has_seen(
    project, monkeypatch, is_confirmed, code
):
    now = types.SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(pacing, "time", now)
    owner, name = (Output, "add") if is_confirmed else (prober.Prober, "_is_in_doubt")
    usual = getattr(owner, name)

    def then_time_is_up(self, result, *more):
        if result.outcome.failures if is_confirmed else result.violation:
            now.monotonic = lambda: math.inf
        return usual(self, result, *more)

    monkeypatch.setattr(owner, name, then_time_is_up)
    assert project.probe("create()", jobs=1, time="1h") == code
    assert project.scenarios[-1]["name"] == "probe/the-rest"
    assert [it["remedy"][:15] for it in project.findings.values()] == [
        "Before a create"
    ] * is_confirmed
    assert ("twice-over:2p showed once" in project.notes) != is_confirmed
