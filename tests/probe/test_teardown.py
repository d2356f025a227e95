"""Planted bugs for --down, the faults that last or signal, a second fault, and honest time."""

import shlex

import pytest

from simkit.probe.cases import CLEAN, TWICE_AT_ONCE, TWICE_OVER, UP_AFTER_DOWN, ProbeCase

# The clean run that skips no boot then takes a second.
QUICK = {"time_scale": 50}
LAUNCHER = """
    def mine():
        found = call("GET", "/droplets?type=gpus")["droplets"]
        return [it["id"] for it in found if it["name"] == "web"]
    def up():
        number = (mine() or [create()])[0]
        while status(number) == "new":
            time.sleep(0.05)
        if status(number) != "active":
            destroy(number), sys.exit(1)
    def down():
        for number in mine():
            destroy(number)
    {bug}
    down() if sys.argv[1:] else up()
"""
ON_FILE = "def mine(): return [open('id').read()] if os.path.exists('id') else []\n    "
PLANTED = {
    "down-means-gone:error@machines.destroy:2p": (
        "down/error@machines.destroy",
        "def down():\n        try: destroy(mine()[0])\n        except OSError: pass",
    ),
    "foreign-untouched:clean:2p": ("clean", "def down(): [*map(destroy, listed())]"),
    "up-means-up:boot-failure@machines.create:1p": (
        "boot-failure@machines.create",
        "def up(): mine() or create()",
    ),
    "down-means-gone:kill-after@machines.create:2p": (
        "abandoned/kill-after@machines.create",
        ON_FILE + "def up(): mine() or print(create(), end='', file=open('id', 'w'))",
    ),
    "up-means-up:up-after-down:3p": (
        "up-after-down",
        ON_FILE + "def up(): mine() or print(create(), end='', file=open('id', 'w'))",
    ),
    "no-billing-leak:error@machines.destroy:4p": (
        "down/error@machines.destroy",
        "def down(): os.mkdir('lock'), [*map(destroy, mine())], os.rmdir('lock')",
    ),
}


def probe(project, bug, name):
    down = shlex.join([*project.command, "down"])
    script = LAUNCHER.format(bug=bug)
    return project.probe(script, ProbeCase.named(f"probe/{name}"), down=down, **QUICK)


@pytest.mark.parametrize("found", PLANTED)
def test_a_planted_bug_breaks_its_rule(project, found):
    name, bug = PLANTED[found]
    assert probe(project, bug, name) == 1
    assert list(project.findings) == [found]


@pytest.mark.parametrize("name", sorted({name for name, _ in PLANTED.values()}))
def test_the_launcher_with_no_bug_passes(project, name):
    assert probe(project, "", name) == 0, project.notes


def test_a_down_that_fails_with_no_fault_is_not_blamed_on_a_fault(project):
    assert project.probe("create()", UP_AFTER_DOWN, down="echo typo; exit 7") == 3
    assert "--down exits with 7" in project.notes
    assert "| typo" in project.notes


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
@pytest.mark.parametrize("defers", [True, False])
def test_a_signal_reaches_the_command_during_its_call(project, name, defers):
    script = f"""
        import signal
        signal.signal(signal.{name}, (lambda *_: 0) if {defers} else signal.SIG_DFL)
        os.path.exists("done") or (create(), time.sleep(2), open("done", "w"))
    """
    case = ProbeCase.named(f"probe/{name.lower()}@machines.create")
    assert project.probe(script, case) == (not defers)
    for found in project.findings.values():
        assert "machines.create when its outcome is unknown" in found["cause"]


@pytest.mark.parametrize("fault", ["rate-limit", "no-capacity"])
def test_a_refusal_outlasts_quick_retries(project, fault):
    script = """
        for _ in range(3 * (not os.path.exists("done"))):
            try:
                create()
                break
            except OSError:
                pass
        open("done", "w")
    """
    assert project.probe(script, ProbeCase.named("probe/error@machines.create")) == 0
    assert project.probe(script, ProbeCase.named(f"probe/{fault}@machines.create")) == 1


def test_a_stale_read_hides_what_was_just_made(project):
    script = """
        if not listed():
            try:
                status(create())
            except OSError:
                create()
    """
    assert project.probe(script, ProbeCase.named("probe/stale-read@machines.get")) == 1


def test_a_second_fault_is_aimed_at_the_recovery_from_the_first(project):
    script = """
        fcntl.flock(lock := open("lock", "w"), fcntl.LOCK_EX)
        if not os.path.exists("done"):
            try:
                found = os.path.exists("ordered") and listed()
            except OSError:
                found = False
            found or (open("ordered", "w"), create())
            open("done", "w")
    """
    assert project.probe(script) == 1
    assert project.findings
    assert all("@machines.create+error@machines.list:" in it for it in project.findings)


def test_a_boot_is_not_skipped_for_a_command_that_would_give_up_on_it(project):
    (project.folder / "model.toml").write_text(
        "[machines]\nboot_s = 600\nvisibility_delay_s = 0\naddress_delay_s = 0"
    )
    script = """
        number = (listed() or [create()])[0]
        sys.exit(all(status(number) == "new" for _ in range(3)))
    """
    assert project.probe(script, CLEAN, model="model.toml") == 3
    assert "exits with 1, even with no fault" in project.notes


def test_the_minute_between_runs_passes_for_the_commands_files_too(project):
    script = """
        if not os.path.exists("made") or time.time() - os.path.getmtime("made") > 59:
            create(), open("made", "w")
    """
    assert project.probe(script, TWICE_OVER) == 1


@pytest.mark.parametrize(("wait_s", "code"), [(7, 0), (0.5, 1)])
def test_the_wait_for_a_rival_does_not_use_up_the_commands_own(project, wait_s, code):
    script = f"""
        fcntl.flock(lock := open("lock", "w"), fcntl.LOCK_EX)
        if os.path.exists("ordered"):
            time.sleep(max(0, os.path.getmtime("ordered") + {wait_s} - time.time()))
        listed() or (open("ordered", "w"), create())
    """
    assert project.probe(script, TWICE_AT_ONCE) == code
