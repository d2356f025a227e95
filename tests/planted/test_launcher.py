"""Each bug is one change to the example launcher, and `launch-teardown` must catch it."""

import pytest

import simkit
from simkit.engine.suites import scenarios
from simkit.files.shipped import SCENARIOS
from simkit.subjects import LauncherSubject
from tests.stock import caught

CREATE = 'api.post("/droplets", json=order).raise_for_status()'
UNWANTED = """delete(api, f"/droplets/{droplet['id']}")"""
READY = 'return [droplet["status"] for droplet in listed] == ["active"] * len(kept) == all_active'
VOLUMES = """paths += [f"/volumes/{volume['id']}" for volume in volumes(api, cluster)]"""
BY_NAME = {"tag_name={cluster}": "type=gpus"}

# The play to try first, what to look for, and the text to replace.
BUGS = {
    "up does not wait for the boot": (
        "bad_boot",
        "up-means-up:boot-failure:1p",
        {READY: "return len(kept) == count"},
    ),
    "up waits for the first droplet only": (
        "bad_boot",
        "up-means-up:boot-failure:1p",
        {READY: 'return len(kept) == count and listed[0]["status"] == "active"'},
    ),
    "a droplet that is off counts as up": (
        "up_again",
        "up-means-up:preemption:1p",
        {
            '("new", "active")': '("new", "active", "off")',
            READY: READY.replace(
                'droplet["status"] for', 'droplet["status"].replace("off", "active") for'
            ),
        },
    ),
    "up trusts a note that the cluster is up": (
        "up_again",
        "up-means-up:server-delete:1p",
        {
            "        until_steady(is_right)": "        if not os.path.exists('is-up'):\n"
            "            until_steady(is_right)\n        open('is-up', 'w').close()",
        },
    ),
    "a timeout passes for success": (
        "bad_boot",
        "up-means-up:boot-failure:1p",
        {'raise TimeoutError("the cluster did not settle")': "return"},
    ),
    "down leaves a note that stops the next up": (
        "down_again",
        "up-means-up:no-faults:1p",
        {
            "        until_steady(is_right)": "        until_steady(is_right)\n"
            "        assert not os.path.exists('was-down')",
            "        until_steady(is_gone)": "        until_steady(is_gone)\n"
            "        open('was-down', 'w').close()",
        },
    ),
    "the volume is forgotten": ("up", "down-means-gone:no-faults:1p", {VOLUMES: ""}),
    "an address is forgotten": (
        "up",
        "down-means-gone:no-faults:1p",
        {
            "        until_steady(is_right)": "        until_steady(is_right)\n"
            '        api.post("/reserved_ips", json={"region": REGION})'
        },
    ),
    "down believes one listing": (
        "down_again",
        "down-means-gone:empty-list@machines.list:1p",
        {"until_steady(is_gone)": "is_gone()"},
    ),
    "down hides its errors": (
        "up",
        "down-means-gone",
        {"until_steady(is_gone)": "with contextlib.suppress(Exception): until_steady(is_gone)"},
    ),
    "down knows only what up wrote down at its end": (
        "interrupted",
        "down-means-gone:no-faults:1p",
        {
            "        until_steady(is_right)": "        until_steady(is_right)\n"
            "        open('is-up', 'w').close()",
            "until_steady(is_gone)": "os.path.exists('is-up') and until_steady(is_gone)",
        },
    ),
    "down takes no lock, and up does not look again": (
        "down_during_up",
        "up-means-up:no-faults:2p",
        {
            "account(cluster) as api:\n        until_steady(is_gone)": (
                "account('other') as api:\n        is_gone()"
            ),
            "until_steady(is_right)": "is_right()",
            CREATE: f"{CREATE}; time.sleep(40)",
        },
    ),
    "a create is repeated, and twins are not seen": (
        "unanswered_create",
        "no-billing-leak:lost-reply@machines.create:1p",
        {
            CREATE: f"try:\n                    {CREATE}\n"
            f"                except httpx.HTTPError:\n                    {CREATE}",
            "    return found\n": '    return list({it["name"]: it for it in found}.values())\n',
        },
    ),
    "two at once each make their own": (
        "two_at_once",
        "no-billing-leak:no-faults:2p",
        {
            "fcntl.LOCK_EX": "fcntl.LOCK_SH",
            "    return found\n": '    return list({it["name"]: it for it in found}.values())\n',
            "        if not volumes(api, cluster):": "        if False:",
        },
    ),
    "a failed droplet is replaced and kept": (
        "bad_boot",
        "no-billing-leak:boot-failure:1p",
        {UNWANTED: "pass", READY: 'return [it["status"] for it in kept.values()] == all_active'},
    ),
    "each up makes another volume": (
        "up_again",
        "no-billing-leak:no-faults:1p",
        {
            "if not volumes(api, cluster):": "if True:",
            '{"name": cluster, "region": REGION, "size': '{"name": f"v{time.time():.0f}", '
            '"region": REGION, "size',
            'params={"name": cluster, "region": REGION}': 'params={"region": REGION}',
        },
    ),
    "a lock outlives its process": (
        "interrupted",
        "no-billing-leak:no-faults:1p",
        {
            '.lock", "w")': '.lock", "x")',
            "            yield api\n": "            try:\n                yield api\n"
            "            finally:\n                os.remove(lock.name)\n",
        },
    ),
    "every droplet on the account is taken for its own": (
        "up",
        "foreign-untouched:no-faults:1p",
        BY_NAME | {UNWANTED: "pass", READY: "return len(kept) >= count + 2"},
    ),
    "droplets are known by the start of their name": (
        "up",
        "foreign-untouched:no-faults:1p",
        BY_NAME
        | {'page["droplets"]': '[d for d in page["droplets"] if d["name"].startswith(cluster)]'},
    ),
    "with nothing to remove, down drops its filter": (
        "down_again",
        "foreign-untouched:no-faults:1p",
        {
            "        until_steady(is_gone)": "        if not droplets(api, cluster):\n"
            "            for it in api.get('/droplets?type=gpus').json()['droplets']:\n"
            """                delete(api, f"/droplets/{it['id']}")\n"""
            "        until_steady(is_gone)"
        },
    ),
    "a boot may take for ever": (
        "bad_boot",
        "bounded-wait:boot-failure:1p",
        {"BOOT_TIMEOUT_S = 300": "BOOT_TIMEOUT_S = 1e12", "POLL_S = 25": "POLL_S = 100"},
    ),
    "a lock is waited for, though its holder is dead": (
        "interrupted",
        "bounded-wait:no-faults:1p",
        {
            "        fcntl.flock(lock, fcntl.LOCK_EX)\n": "        while os.path.exists('busy'):\n"
            "            time.sleep(60)\n        os.mkdir('busy')\n",
            "            yield api\n": "            try:\n                yield api\n"
            "            finally:\n                os.rmdir('busy')\n",
        },
    ),
}


def planted(changes, folder, monkeypatch):
    source = (SCENARIOS / "examples/droplet_launcher.py").read_text()
    for old, new in changes.items():
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    (folder / "planted_launcher.py").write_text(source)
    monkeypatch.syspath_prepend(folder)

    class Planted(LauncherSubject):
        machines = 2

        def up(self):
            __import__("planted_launcher").up("train", 2)

        def down(self):
            __import__("planted_launcher").down("train")

    return Planted


@pytest.mark.parametrize("play", scenarios("launch-teardown"))
def test_with_no_bug_it_passes(play, tmp_path, monkeypatch):
    subject = planted({}, tmp_path, monkeypatch)
    outcome = simkit.explore(scenarios("launch-teardown")[play], subject=subject)
    assert outcome, (outcome.failure, outcome.notes)


@pytest.mark.parametrize("bug", BUGS)
def test_planted_bug_is_caught(bug, tmp_path, monkeypatch):
    play, expected, changes = BUGS[bug]
    subject = planted(changes, tmp_path, monkeypatch)
    finding = caught(subject, "launch-teardown", expected, first=f"test_{play}")
    assert any("planted_launcher.py:" in line.where for line in finding.events)
    if finding.invariant in ("down-means-gone", "no-billing-leak", "bounded-wait"):
        assert finding.usd_per_hour > 0
