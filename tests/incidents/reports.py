"""The reports. Each keeps the mechanism that its thread describes, and none of the project's code.

`INCIDENTS[name].rebuilt(folder)` gives a subject for `autoscaler`, with the bug or without.
"""

from dataclasses import dataclass, field
from pathlib import Path

from tests.incidents.subjects import Droplets, Pods, WithAgents, WithDisks, WithVault


@dataclass(frozen=True)
class Incident:
    report: str  # Below https://github.com/.
    subject: type
    rules: str  # Any one of these shows the bug.
    bug: dict[str, str]  # The text to replace.
    feature: dict[str, str] = field(default_factory=dict)  # What the fixed form has too.

    def rebuilt(self, folder: Path, is_fixed: bool = False) -> type:
        """It writes the program into `folder`, which must be on sys.path."""
        module = self.subject.main.removesuffix(":main").rpartition(".")[2]
        source = Path(__file__).with_name(f"{module}.py").read_text()
        for old, new in [*self.feature.items(), *({} if is_fixed else self.bug).items()]:
            assert source.count(old) == 1, old
            source = source.replace(old, new)
        (folder / "rebuilt.py").write_text(source)
        return type("Rebuilt", (self.subject,), {"main": "rebuilt:main"})


_DELETE = """reply = self.cloud("DELETE", f"droplets/{record['id']}")"""
_POST = 'reply = self.cloud("POST", "droplets", json=ORDER | {"name": name})'
_DEMAND = (
    """return min(self.http.get(f"{QUEUE}/demand").raise_for_status().json()["machines"], MOST)"""
)
_SHRINK = "self.shrink(wanted, listed)"
_START = "self.records = json.loads(self.saved)"
_WITHDRAW = '"withdraw" if AGENTS else "destroy"'
_NO_WITHDRAWAL = {_WITHDRAW: '"destroy"'}

# The suite's rules and faults were made with these in view.
KNOWN = {
    "failed-machines-are-not-counted": Incident(
        "apache/cloudstack/issues/14185",
        Droplets,
        "within-max no-billing-leak",
        {
            "record.update(id=": 'if droplet["status"] == "archive":\n'
            "            return self.forget(name)\n        record.update(id="
        },
    ),
    "a-delete-is-given-up": Incident(
        "dstackai/dstack/issues/3241",
        Droplets,
        "within-max no-billing-leak",
        {
            _DELETE: 'if time.time() > record.setdefault("tried_at", time.time()) + 900:\n'
            f"            return self.forget(name)\n        {_DELETE}"
        },
    ),
    "a-key-is-fetched-once": Incident(
        "OpenNebula/one/issues/5045",
        WithVault,
        "converges no-billing-leak",
        {"time.monotonic() >= self.renew_at": "not self.renew_at"},
    ),
    "a-failed-metric-reads-as-zero": Incident(
        "kedacore/keda/issues/1850",
        Droplets,
        "needed-stays",
        {
            _DEMAND: f"try:\n            {_DEMAND}\n"
            "        except httpx.HTTPError:\n            return 0"
        },
    ),
    "a-view-is-used-before-it-is-synced": Incident(
        "kubernetes/autoscaler/issues/7897",
        WithAgents,
        "busy-stays",
        {
            ' if view["synced"] else list(self.records)': "",
            # Only an agent that the view shows is withdrawn first.
            "view = self": "self.view = view = self",
            _WITHDRAW: '"withdraw" if name in self.view["joined"] else "destroy"',
        },
    ),
    "an-idle-machine-takes-a-job-as-it-goes": Incident(
        "github-aws-runners/terraform-aws-github-runner/issues/5085",
        WithAgents,
        "busy-stays",
        _NO_WITHDRAWAL,
    ),
    "a-machine-never-joins": Incident(
        "shader-slang/slang/issues/11120",
        WithAgents,
        "no-billing-leak converges",
        {'not record["works"]):': 'droplet["status"] == "new"):'},
    ),
    "health-is-checked-by-address": Incident(
        "dstackai/dstack/issues/2637",
        WithAgents,
        "no-billing-leak converges",
        {' and reply.json()["name"] == name': ""},
    ),
    "a-volume-is-left": Incident(
        "skypilot-org/skypilot/issues/6596",
        WithDisks,
        "no-billing-leak",
        {"""self.cloud("DELETE", f"volumes/{volume['id']}").raise_for_status()""": "pass"},
    ),
    "a-sweep-takes-another-pool": Incident(
        "jenkinsci/ec2-plugin/issues/1122",
        Droplets,
        "foreign-untouched",
        {'self.droplets("blue")': 'self.droplets("ci")'},
        feature={
            _SHRINK: 'for name, droplet in self.droplets("blue").items():\n'
            "            if name not in self.records:\n"
            """                self.cloud("DELETE", f"droplets/{droplet['id']}")\n"""
            f"        {_SHRINK}"
        },
    ),
    "a-refused-create-is-repeated-at-once": Incident(
        "Corymbia/eucalyptus/issues/23",
        Droplets,
        "backs-off",
        {_POST: f"while ({_POST.replace(' = ', ' := ')}).is_client_error:\n            pass"},
    ),
}

# These come from a later search of public trackers. No rule or fault was made for them.
HELD_OUT = {
    "a-list-of-deletes-is-never-cleared": Incident(
        "ray-project/ray/issues/22999",
        Droplets,
        "converges no-billing-leak",
        {
            _START: f"{_START}\n        self.to_delete = []",
            "self.destroy(name, record)\n": "self.to_delete.append((name, record['id']))\n"
            "        for name, id in self.to_delete:\n"
            '            self.cloud("DELETE", f"droplets/{id}").raise_for_status()\n'
            "            self.forget(name)\n"
            "        self.to_delete = []\n",
        },
    ),
    "a-failed-machine-counts-as-capacity": Incident(
        "sardinasystems/fleeting-plugin-openstack/issues/21",
        Droplets,
        "converges no-billing-leak",
        {
            '("off", "archive")': '("off",)',
            'not record["works"]):': 'droplet["status"] == "new"):',
        },
    ),
    "a-request-has-no-timeout": Incident(
        "ray-project/ray/pull/48513",
        Droplets,
        "converges no-billing-leak",
        {"timeout=30": "timeout=None"},
    ),
    "a-restart-forgets-the-load": Incident(
        "knative/serving/pull/4795",
        Droplets,
        "needed-stays",
        {"self.sample = len(self.records)": "self.sample = 0"},
        # It scales by the sample that it took at its last look.
        feature={
            _START: f"{_START}\n        self.sample = len(self.records)",
            "wanted, listed = self.wanted(), self.droplets()": "latest, listed = self.wanted(), "
            "self.droplets()\n        wanted, self.sample = self.sample, latest",
        },
    ),
    "a-machine-is-tagged-in-a-second-step": Incident(
        "vmware-tanzu/community-edition/pull/2502",
        Droplets,
        "within-max no-billing-leak",
        {
            'ORDER | {"name": name}': 'ORDER | {"name": name, "tags": []}',
            '["droplet"]["id"]\n': '["droplet"]["id"]\n'
            '        it = {"resource_id": str(record["id"]), "resource_type": "droplet"}\n'
            '        self.cloud("POST", "tags", json={"name": "blue"})\n'
            '        self.cloud("POST", "tags/blue/resources", json={"resources": [it]})\n',
        },
    ),
    "a-restart-leaves-a-machine-drained": Incident(
        "hashicorp/nomad-autoscaler/issues/410",
        WithAgents,
        "converges no-billing-leak",
        # What it is taking away is known only in memory, and it waits for anyone else's drain.
        {
            "json.loads(self.saved)": 'json.loads(self.saved.replace("withdraw", "keep"))',
            'if view["synced"]': 'if view["synced"] and set(self.kept()) <= set(view["joined"])',
        },
    ),
    "a-machine-counts-only-once-it-is-listed": Incident(
        "jenkinsci/google-compute-engine-plugin/issues/57",
        Droplets,
        "within-max",
        {
            "min(wanted - len(self.kept()), MOST - len(self.records))": "wanted - len(listed)",
        },
    ),
    "a-reboot-leaves-an-empty-state-file": Incident(
        "hashicorp/nomad/issues/2560",
        Droplets,
        "converges no-billing-leak",
        {"os.fsync(file.fileno())": "pass"},
    ),
    "an-evicted-pod-counts-as-a-runner": Incident(
        "evryfs/github-actions-runner-operator/issues/232",
        Pods,
        "converges",
        {' or pod["status"]["phase"] in ("Failed", "Succeeded")': ""},
    ),
    "two-threads-top-the-pool-up": Incident(
        "jenkinsci/ec2-plugin/pull/1149",
        Droplets,
        "within-max",
        {"with lock:": "if True:"},
        feature={
            "    keep_looking(pool, lock)\n": "    threading.Thread(target=keep_looking, "
            "args=(pool, lock)).start()\n    keep_looking(pool, lock)\n"
        },
    ),
}

INCIDENTS = KNOWN | HELD_OUT
