"""`simkit certify` and `simkit cleanup`, as a user runs them."""

import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import tomllib

import pytest
from typer.testing import CliRunner

from simkit.adapters import HttpAdapter
from simkit.cli.app import make_app
from simkit.ports import MachinePort, MachineSpec
from simkit.wire.server import Server
from tests.certify.rig import EXAMPLE, ROOT, SIZE, TinyCloud, in_memory

TOKEN = "tiny-secret-81c4d2"
ONE = "machines.create.returns-what-was-asked"
PAGES = "machines.list.every-page"
BASELINE = ROOT / "tests/samples/certify/baseline-v1.toml"
CONFIG = f"""
[target]
url = "{{url}}/tiny-cloud"
[resource]
size = "{SIZE}"
image = "linux"
usd_per_hour = 3.6
[deadlines]
visibility_delay_s = 0.05
late_apply_s = 0.05
poll_s = 0.01
cleanup_s = 2
[caps]
usd = 50
"""


class Unmarked(TinyCloud):
    ownership = None


class OnePage(TinyCloud):
    async def list(self, cursor=None):
        print("this must not reach the JSON")
        page = await super().list()
        return type(page)(page.items)


class NeverDestroys(TinyCloud):
    async def destroy(self, machine_id):
        pass


class Careless(OnePage, NeverDestroys):
    pass


class Interrupts(TinyCloud):
    async def create(self, spec):
        machine = await super().create(spec)
        os.kill(os.getpid(), signal.SIGINT)
        return machine


class Vague(TinyCloud):
    features = frozenset({"powr"})


class Wordy(TinyCloud):
    max_name_length = "63"


class Untyped(TinyCloud):
    capabilities = {"visibility_delay_s": 5}  # noqa: RUF012


class Inherits(MachinePort, HttpAdapter):
    name, ports, capabilities = "inherits", (MachinePort,), TinyCloud.capabilities
    simulated_by = TinyCloud.simulated_by


class CannotStart(TinyCloud):
    def __init__(self, settings):
        raise ValueError(f"bad key {os.environ['TINY_CLOUD_TOKEN']}")


class CannotSignIn(TinyCloud):
    async def __aenter__(self):
        raise ValueError(f"bad key {self.token}")


class CannotClose(TinyCloud):
    async def aclose(self):
        await super().aclose()
        raise ValueError(f"bad key {self.token}")


class NeedsAKey(TinyCloud):
    async def create(self, spec):
        assert spec.ssh_keys == ("4711",)
        return await super().create(spec)


class NoStandIn(in_memory()):
    pass


def own(name):
    return f"{__file__}:{name}"


def simkit(*arguments):
    return CliRunner().invoke(make_app(), [str(argument) for argument in arguments])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TINY_CLOUD_TOKEN", TOKEN)
    return tmp_path


@pytest.fixture
def server(folder):
    with Server(vendors=[TinyCloud.simulated_by], time_scale=1000) as server:
        (folder / "c.toml").write_text(CONFIG.format(url=server.url))
        yield server


def cloud(server):
    return server.run(lambda world: world.services.truth(MachinePort))


def live(adapter, *more):
    return simkit("certify", adapter, "--config", "c.toml", "--live", *more)


def test_a_simulated_run_says_so_in_every_form(folder):
    result = simkit("certify", EXAMPLE, "--only", ONE)
    assert result.exit_code == 3
    assert result.stdout.startswith("SIMULATED") and "PARTIAL (simulated)" in result.stdout
    written = sorted((folder / "reports/latest").iterdir())
    assert len(written) == 7 and all("simulated" in path.read_text().lower() for path in written)


def test_without_live_the_configs_endpoint_is_not_touched(server):
    assert simkit("certify", EXAMPLE, "--config", "c.toml", "--only", ONE).exit_code == 3
    assert server.run(lambda world: world.kernel.history) == []


def test_a_dry_run_sends_and_writes_nothing_and_gives_the_worst_case(server, folder):
    result = simkit("certify", EXAMPLE, "--config", "c.toml", "--dry-run")
    assert result.exit_code == 0 and f"run   {PAGES}  up to 3 creates" in result.stdout
    # Six machines, for 1,802 s, at a tenth of a cent a second.
    assert "Worst-case cost: $10.81" in result.stdout
    assert server.run(lambda world: world.kernel.history) == []
    assert [path.name for path in folder.iterdir()] == ["c.toml"]


def test_a_failure_its_command_only_the_failures_and_a_baseline(server, folder):
    first = live(own("OnePage"), "--only", "machines.list", "--json")
    report = json.loads(first.stdout)
    assert (first.exit_code, report["verdict"], report["mode"]) == (1, "fail", "live")
    assert server.url in report["target"] and "simkit serve" in report["target"]
    (failure,) = [failure for part in report["scenarios"] for failure in part["failures"]]
    (failed,) = [c for c in report["certificates"][0]["clauses"] if c["status"] == "failed"]
    assert failure["id"] == PAGES and "> GET /boxes: 200" in failed["exchange"]

    again = live(own("OnePage"), "--failed", "--baseline", BASELINE, "--json")
    (certificate,) = json.loads(again.stdout)["certificates"]
    tried = [c for c in certificate["clauses"] if c["status"] in ("passed", "failed")]
    assert [(c["id"], c["accepted"]) for c in tried] == [(PAGES, True)]
    assert (again.exit_code, certificate["standing"]) == (3, "failed")
    assert shlex.split(certificate["command"]) == shlex.split(failure["command"])
    assert not any(TOKEN in path.read_text() for path in (folder / "reports/latest").iterdir())


def test_accept_adds_only_what_failed_to_the_file_that_check_uses(server, folder):
    findings = (ROOT / "tests/samples/baseline-v1.toml").read_text()
    (known := folder / "known.toml").write_text(findings)
    run = (own("OnePage"), "--only", PAGES, "--only", ONE, "--baseline", known)
    assert live(*run).exit_code == 1
    assert live(*run, "--accept", "--dry-run").exit_code == 0 and known.read_text() == findings

    accepting = live(*run, "--accept", "--json")
    (certificate,) = json.loads(accepting.stdout)["certificates"]
    assert (accepting.exit_code, certificate["standing"]) == (3, "failed")
    assert [clause["id"] for clause in certificate["clauses"] if clause["accepted"]] == [PAGES]
    assert known.read_text() == f'{findings}"{PAGES}" = ""\n'


def test_accept_starts_a_baseline_and_never_forgives_what_is_left(server, folder):
    result = live(own("Careless"), "--only", PAGES, "--baseline", "new.toml", "--accept")
    assert result.exit_code == 1 and "LEFT BEHIND" in result.stdout
    written = tomllib.loads((folder / "new.toml").read_text())
    assert written == {"format": 1, "accepted": {PAGES: ""}}


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--accept"], "add --baseline FILE"), (["--baseline", "absent.toml"], "add --accept")],
)
def test_a_missing_baseline_stops_the_run_before_anything_is_sent(server, flags, words):
    result = live(EXAMPLE, *flags)
    assert result.exit_code == 2 and words in result.stderr
    assert server.run(lambda world: world.kernel.history) == []


def test_what_is_left_is_listed_and_cleanup_finishes_it(server):
    theirs = server.run(lambda w: w.services.truth(MachinePort).create(MachineSpec("a", SIZE, "b")))
    result = live(own("NeverDestroys"), "--only", ONE, "--ledger", "ledger")
    assert result.exit_code == 1 and "LEFT BEHIND" in result.stdout.partition("has cost")[2]
    assert simkit("cleanup", "ledger").exit_code == 1
    cleaned = simkit("cleanup", "ledger", "--adapter", EXAMPLE)
    assert cleaned.exit_code == 0 and "removed sk-" in cleaned.stdout
    assert [machine.id for machine in cloud(server).live()] == [theirs.id]


def test_cleanup_spares_an_id_that_is_now_somebody_elses_and_refuses_another_endpoint(
    server, folder
):
    live(own("NeverDestroys"), "--only", ONE, "--ledger", "ledger")
    server.reset()
    server.run(lambda world: world.services.truth(MachinePort).create(MachineSpec("a", SIZE, "b")))
    assert simkit("cleanup", "ledger", "--adapter", EXAMPLE).exit_code == 0
    assert len(cloud(server).live()) == 1
    (folder / "c.toml").write_text(CONFIG.format(url=f"{server.url}/other"))
    moved = simkit("cleanup", "ledger")
    assert moved.exit_code == 2 and "ledger is for" in moved.stderr


def test_ctrl_c_cleans_up_and_still_writes_a_certificate(server, folder):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach only the main thread")
    result = live(own("Interrupts"), "--only", ONE, "--only", "machines.boot")
    assert result.exit_code == 130 and "Cleaning up" in result.stdout
    assert (len(cloud(server).rentals), cloud(server).live()) == (1, ())
    written = json.loads((folder / "reports/latest/certificate-machines.json").read_text())
    assert written["standing"] == "partial"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["runpd"], "Did you mean 'runpod'"),
        (["json:loads"], "not a subclass of simkit.adapters.Adapter"),
        ([own("Vague")], "Did you mean 'power'"),
        ([own("Wordy")], "max_name_length must be a whole number"),
        ([own("Untyped")], "a MachineCapabilities"),
        ([own("Inherits")], "has no `destroy`"),
        ([own("CannotStart"), "--live", "--config", "c.toml"], "ValueError: bad key <secret>"),
        ([own("CannotSignIn"), "--live", "--config", "c.toml"], "ValueError: bad key <secret>"),
        ([EXAMPLE, "--ledger", "reports/latest/report.json"], "a report could overwrite"),
        ([own("NoStandIn")], "has no simulated service"),
        ([own("Unmarked"), "--live", "--config", "c.toml"], "no `ownership` marker"),
        ([EXAMPLE, "--live"], "--live needs --config"),
        ([EXAMPLE, "--live", "--config", "free.toml"], "must give resource.usd_per_hour"),
        ([EXAMPLE, "--only", "machines.list.evry-page"], f"Did you mean '{PAGES}'"),
        ([EXAMPLE, "--failed"], "cannot read reports/latest/report.json"),
        ([EXAMPLE, "--live", "--config", "c.toml", "--ledger", "c.toml"], "never overwritten"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_sent(arguments, message, server, folder):
    (folder / "free.toml").write_text((folder / "c.toml").read_text().replace("usd_per", "#"))
    result = simkit("certify", *arguments)
    assert result.exit_code == 2 and message in result.stderr
    assert server.run(lambda world: world.kernel.history) == []


def test_an_adapter_that_cannot_close_still_gets_its_certificate(server):
    with pytest.warns(UserWarning, match="could not close: ValueError: bad key <secret>"):
        result = live(own("CannotClose"), "--only", ONE)
    assert result.exit_code == 3 and "1 passed" in result.stdout


def test_the_configs_ssh_keys_go_with_every_create_as_text(server, folder):
    config = (folder / "c.toml").read_text()
    (folder / "c.toml").write_text(config.replace("image", "options.ssh_keys = [4711]\nimage"))
    result = live(own("NeedsAKey"), "--only", ONE, "--only", "deploy-pipeline/cancellation")
    assert "2 passed" in result.stdout


def test_a_service_that_is_not_there_is_bad_input_and_no_failure_of_the_adapter(folder):
    with Server() as gone:
        (folder / "c.toml").write_text(CONFIG.format(url=gone.url))
    result = live(EXAMPLE)
    assert result.exit_code == 2 and f"cannot use {gone.url}" in result.stderr


def test_an_installed_package_offers_its_adapter_through_an_entry_point(folder, monkeypatch):
    (info := folder / "tiny-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: tiny\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[simkit.adapters]\ntiny = tiny_cloud:TinyCloud\n")
    paths = [str(folder), str(ROOT / "scenarios/examples"), *sys.path]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    command = [sys.executable, "-m", "simkit", "certify", "tiny", "--dry-run"]
    assert "DRY RUN: tiny-cloud" in subprocess.check_output(command, text=True, timeout=300)


def test_a_vendor_can_collect_the_contract_in_their_own_pytest_run(pytester):
    pytester.makepyfile(f"""
        import simkit
        TestGood = simkit.contract_tests({EXAMPLE!r})
        TestBad = simkit.contract_tests({own("OnePage")!r})
    """)
    options = ("-o", "asyncio_default_fixture_loop_scope=function", "-k", "every-page or are-kept")
    result = pytester.runpytest_subprocess(*options, timeout=300)
    result.assert_outcomes(passed=1, failed=1, skipped=2)
    result.stdout.fnmatch_lines([f"FAILED*TestBad*{PAGES}*"])


def test_the_live_contract_tests_reach_the_service_and_clean_up(pytester, server, folder):
    config = str(folder / "c.toml")
    pytester.makepyfile(f"""
        import simkit
        TestLive = simkit.contract_tests({EXAMPLE!r}, config={config!r}, live=True)
    """)
    pytester.runpytest_subprocess("-k", "what-was-asked", timeout=300).assert_outcomes(passed=1)
    assert (len(cloud(server).rentals), cloud(server).live()) == (1, ())
