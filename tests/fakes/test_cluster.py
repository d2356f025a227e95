"""The fake cluster's controllers, scheduler and garbage collector, driven by hand."""

import pytest
from msgspec.structs import replace as edit

from simkit.fakes.model import load_model
from simkit.fakes.pods import FakePods
from simkit.fakes.pods.kinds import (
    JOB,
    LIMIT_RANGE,
    NAMESPACE,
    NODE,
    POD,
    QUOTA,
    REPLICA_SET,
    SERVICE,
    VOLUME_CLAIM,
)
from simkit.fakes.pods.rules import NotModelled
from simkit.fakes.pods.server import DeleteOptions
from simkit.faults import Fault
from simkit.faults.backend import current_caller
from simkit.ports import InvalidRequest, NotFound, QuotaExceeded, Rejected
from tests.wire.kubernetes.conversation import (
    DEFINITION,
    config_map,
    deployment,
    job,
    pod,
    template,
    training,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Cluster(FakePods):
    def __init__(self, **model):
        self.now_s = 0.0
        super().__init__(edit(load_model().pods, **model), lambda: self.now_s)

    def add(self, document, **metadata):
        kind = self.server.kind_of(document)
        metadata |= {"namespace": "ns"} if kind.is_namespaced else {}
        return self.server.create(kind, document | {"metadata": document["metadata"] | metadata})

    def add_pod(self, name, resources=(), **spec):
        document = pod(name, {"resources": dict(resources)}, spec, namespace="ns")
        return self.server.create(POD, document)

    def add_quota(self, **spec):
        metadata = {"name": "q", "namespace": "ns"}
        return self.server.create(QUOTA, {"metadata": metadata, "spec": spec})

    def latest(self, stored):
        return self.server.store.latest(stored)

    def edit(self, stored, metadata=None, **spec):
        old = self.latest(stored)
        self.server.update(old.kind, old.changed(metadata, spec=old.spec | spec).document)

    def remove(self, stored, policy=None):
        self.server.delete(stored.kind, stored.namespace, stored.name, DeleteOptions(policy=policy))

    def at(self, now_s):
        self.now_s = now_s
        return ["Terminating" if pod.terminating else pod.phase for pod in self.live()]


def owned_by(owner, **more):
    identity = {"apiVersion": owner.kind.api_version, "kind": owner.kind.name}
    return {"ownerReferences": [{**identity, "name": owner.name, "uid": owner.uid, **more}]}


def test_a_job_runs_to_its_completions_is_billed_and_expires():
    cluster = Cluster(job_s=100)
    made = cluster.add(job("j", completions=3, parallelism=2, ttlSecondsAfterFinished=60))
    assert cluster.at(120) == ["Running"] * 2
    assert cluster.at(122) == ["Succeeded", "Succeeded", "Pending"]
    assert cluster.at(301) == ["Succeeded"] * 3
    assert cluster.latest(made).has_condition("Complete")
    assert (cluster.at(302), cluster.latest(made)) == ([], None)
    assert cluster.bill_usd() == pytest.approx(3 * 120 * 2.74 / 3600)


def test_a_job_backs_off_and_then_gives_up():
    cluster = Cluster()
    cluster.apply_server_fault(Fault.BOOT_FAILURE, lambda count: 0, None)
    made = cluster.add(job("j", backoffLimit=2))
    assert [len(cluster.at(now_s)) for now_s in (30, 31, 71, 72, 1000)] == [1, 2, 2, 3, 3]
    assert cluster.latest(made).has_condition("Failed")


def test_a_job_past_its_deadline_fails_once_its_pod_has_stopped():
    cluster = Cluster()
    made = cluster.add(job("j", activeDeadlineSeconds=50))
    assert (cluster.at(74), cluster.latest(made).has_condition("Failed")) == (
        ["Terminating"],
        False,
    )
    assert (cluster.at(75), cluster.latest(made).has_condition("Failed")) == ([], True)


@pytest.mark.parametrize(("policy", "left"), [(None, ["Running"]), ("Background", [])])
def test_by_default_a_jobs_pod_outlives_it(policy, left):
    cluster = Cluster()
    made = cluster.add(job("j"))
    cluster.at(30)
    cluster.remove(made, policy)
    assert (cluster.at(100), cluster.server.store.all(JOB)) == (left, [])


def test_pods_wait_for_the_quota_and_count_as_made_by_their_jobs_maker():
    cluster, previous = Cluster(gpu_quota=1, job_s=100), current_caller.set("operator")
    for name in "jk":
        cluster.add(job(name))
    current_caller.reset(previous)
    assert (cluster.at(120), cluster.at(150)) == (["Running"], ["Succeeded", "Running"])
    assert {resource.created_by for resource in cluster.resources()} == {"operator"}


@pytest.mark.parametrize(
    ("strategy", "fewest", "most"), [("RollingUpdate", 3, 5), ("Recreate", 0, 4)]
)
def test_a_rollout_keeps_within_its_margins(strategy, fewest, most):
    cluster = Cluster(gpu_quota=99)
    made = cluster.add(deployment("d", replicas=4, strategy={"type": strategy}))
    cluster.at(30)
    cluster.edit(made, template=template("Always", "x:2"))
    phases = [cluster.at(now_s) for now_s in range(30, 200)]
    assert min(it.count("Running") for it in phases) == fewest
    assert max(len(it) - it.count("Terminating") for it in phases) == most
    assert [(pod.spec.image, pod.phase) for pod in cluster.live()] == [("x:2", "Running")] * 4


def test_a_new_deployment_adopts_what_an_old_one_left():
    cluster = Cluster()
    made, pods = cluster.add(deployment("d")), cluster.live()
    cluster.remove(made, "Orphan")
    again = cluster.add(deployment("d"))
    assert cluster.live() == pods
    assert [it.controller["uid"] for it in cluster.server.store.all(REPLICA_SET)] == [again.uid]


def test_a_stateful_set_starts_its_pods_in_order_each_with_its_claim():
    cluster = Cluster()
    claims = [{"metadata": {"name": "data"}}]
    cluster.add(deployment("s", kind="StatefulSet", replicas=2, volumeClaimTemplates=claims))
    assert (cluster.at(20), cluster.at(21)) == (["Pending"], ["Running", "Pending"])
    assert [it.name for it in cluster.server.store.all(VOLUME_CLAIM)] == ["data-s-0", "data-s-1"]


def test_a_daemon_set_follows_the_nodes():
    cluster = Cluster(nodes=3)
    cluster.add(deployment("d", kind="DaemonSet"))
    cluster.remove(cluster.read(NODE, "", "node-2"))
    assert [pod.node for pod in cluster.live()] == ["node-1", "node-3"]


@pytest.mark.parametrize(
    "closed", [{"unschedulable": True}, {"taints": [{"key": "k", "effect": "NoSchedule"}]}]
)
def test_pods_fill_the_open_nodes_and_wait_for_a_closed_one(closed):
    cluster = Cluster(nodes=2, gpus=4)
    cluster.edit(node := cluster.read(NODE, "", "node-1"), **closed)
    cluster.add(deployment("d", replicas=3))
    cluster.at(30)
    assert [pod.node for pod in cluster.live()] == ["node-2", "node-2", None]
    cluster.edit(node, **dict.fromkeys(closed))
    assert cluster.live()[2].node == "node-1"


@pytest.mark.parametrize(
    ("name", "amount", "nodes"),
    [
        ("cpu", "100", ["node-1", "node-2", None]),
        ("cpu", "96000m", ["node-1", "node-1", "node-2"]),
        ("cpu", "500", [None] * 3),
        ("memory", "1500Gi", ["node-1", "node-2", None]),
        ("ephemeral-storage", "20Ti", ["node-1", "node-2", None]),
        ("example.com/on-no-node", "9", ["node-1"] * 3),
    ],
)
def test_a_pod_waits_until_a_node_has_room_for_all_that_it_requests(name, amount, nodes):
    cluster = Cluster(nodes=2)
    first, *_ = [cluster.add_pod(it, {"limits": {name: amount}}) for it in "abc"]
    cluster.at(30)
    assert [pod.node for pod in cluster.live()] == nodes
    cluster.remove(first)
    cluster.at(90)
    assert cluster.live()[-1].node == (nodes[2] or nodes[0])


def test_a_node_selector_counts_only_for_labels_that_some_node_has():
    cluster = Cluster(nodes=2)
    cluster.edit(cluster.read(NODE, "", "node-2"), {"labels": {"gpu": "h100"}})
    for name, selector in {"a": {"gpu": "h100"}, "b": {"gpu": "a10"}, "c": {"zone": "1"}}.items():
        cluster.add_pod(name, nodeSelector=selector)
    cluster.at(1)
    assert [pod.node for pod in cluster.live()] == ["node-2", None, "node-1"]


@pytest.mark.parametrize(
    ("key", "operator", "values", "node"),
    [
        ("kubernetes.io/hostname", "NotIn", ["node-1"], "node-2"),
        ("metadata.name", "In", ["node-2"], "node-2"),
        ("memory", "Exists", [], "node-2"),
        ("memory", "DoesNotExist", [], "node-1"),
        ("memory", "Gt", ["9"], "node-2"),
        ("memory", "Lt", ["9"], None),
        ("zone", "In", ["a"], "node-1"),
    ],
)
def test_a_required_node_affinity_holds(key, operator, values, node):
    cluster = Cluster(nodes=2)
    cluster.edit(cluster.read(NODE, "", "node-2"), {"labels": {"memory": "80"}})
    terms = [{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]
    cluster.add_pod("a", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}})
    cluster.at(1)
    assert cluster.live()[0].node == node


def test_a_rule_between_pods_is_a_gap_once_there_are_several_nodes():
    apart = deployment("d")
    apart["spec"]["template"]["spec"]["affinity"] = {"podAntiAffinity": {REQUIRED: [{}]}}
    Cluster().add(apart)
    with pytest.raises(NotModelled, match="podAntiAffinity"):
        Cluster(nodes=2).add(apart)


def test_a_taint_evicts_each_pod_when_its_toleration_ends():
    cluster = Cluster()
    for name, limit in {"a": {}, "b": {"tolerationSeconds": 100}}.items():
        cluster.add_pod(name, tolerations=[{"key": "k", "operator": "Exists", **limit}])
    cluster.add_pod("c")
    cluster.at(30)
    cluster.edit(cluster.read(NODE, "", "node-1"), taints=[{"key": "k", "effect": "NoExecute"}])
    assert cluster.at(31) == ["Running", "Running", "Terminating"]
    assert cluster.at(131) == ["Running", "Terminating"]


@pytest.mark.parametrize("name", ["pods", "count/pods", "requests.nvidia.com/gpu"])
def test_a_resource_quota_holds_pods_back_until_there_is_room(name):
    cluster = Cluster()
    quota = cluster.add_quota(hard={name: 2})
    cluster.add(deployment("d", replicas=3))
    assert cluster.at(30) == ["Running"] * 2
    assert cluster.latest(quota).status == {"hard": {name: "2"}, "used": {name: "2"}}
    with pytest.raises(QuotaExceeded, match=f"exceeded quota: q, requested: {name}=1"):
        cluster.add_pod("a", {"limits": {"nvidia.com/gpu": 1}})
    cluster.edit(quota, hard={name: 3})
    assert cluster.at(60) == ["Running"] * 3


def test_a_quota_on_cpu_needs_a_request_and_one_with_scopes_is_a_gap():
    cluster = Cluster()
    with pytest.raises(NotModelled, match="scopes"):
        cluster.add_quota(scopes=["BestEffort"])
    cluster.add_quota(hard={"cpu": 1})
    cluster.add_pod("a", {"requests": {"cpu": "600m"}})
    with pytest.raises(QuotaExceeded, match="used: cpu=600m"):
        cluster.add_pod("b", {"requests": {"cpu": "600m"}})
    with pytest.raises(Rejected, match="must specify cpu"):
        cluster.add_pod("b")


def test_an_empty_affinity_term_matches_no_node():
    cluster = Cluster()
    cluster.add_pod("a", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{}]}}})
    assert cluster.at(30) == ["Pending"]


def test_the_first_toleration_counts_from_when_the_pod_meets_the_taint():
    cluster = Cluster()
    node, taints = cluster.read(NODE, "", "node-1"), [{"key": "k", "effect": "NoExecute"}]
    brief = {"operator": "Exists", "tolerationSeconds": 100}
    cluster.add_pod("a", tolerations=[brief | {"tolerationSeconds": 2**63 - 1}, brief])
    cluster.add_pod("b", tolerations=[brief])
    for now_s, latest in ((30, taints), (40, None), (100, taints)):
        cluster.at(now_s)
        cluster.edit(node, taints=latest)
    cluster.at(150)
    cluster.add_pod("c", tolerations=[brief])
    assert cluster.at(199) == ["Running"] * 3
    assert cluster.at(201) == ["Running", "Terminating", "Running"]
    assert cluster.at(252) == ["Running", "Terminating"]


def test_pods_that_name_a_tainted_node_do_not_stop_the_clock():
    cluster = Cluster()
    cluster.edit(cluster.read(NODE, "", "node-1"), taints=[{"key": "k", "effect": "NoExecute"}])
    pinned = deployment("d")
    pinned["spec"]["template"]["spec"]["nodeName"] = "node-1"
    cluster.add(pinned)
    assert cluster.at(1.5) == ["Terminating", "Pending"]


@pytest.mark.parametrize(
    ("key", "effect", "stays"),
    [
        ("k", "NoSchedule", True),
        ("node.kubernetes.io/not-ready", "NoExecute", True),
        ("k", "NoExecute", False),
    ],
)
def test_a_daemon_leaves_only_for_a_taint_that_evicts_it(key, effect, stays):
    cluster = Cluster()
    cluster.add(deployment("d", kind="DaemonSet"))
    cluster.at(30)
    cluster.edit(cluster.read(NODE, "", "node-1"), taints=[{"key": key, "effect": effect}])
    assert cluster.at(1000) == ["Running"] * stays


def test_a_quota_on_memory_heeds_init_containers_the_pods_own_amount_and_a_limit_range():
    cluster = Cluster()
    quota = cluster.add_quota(hard={"memory": "8Gi"})
    cluster.add_pod("a", resources={"requests": {"memory": "1Gi"}})
    whole = pod("b", spec={"resources": {"requests": {"memory": "512Mi"}}}, namespace="ns")
    cluster.server.create(POD, whole)
    with pytest.raises(Rejected, match="must specify memory"):
        first = [{"name": "first", "image": "x:1"}]
        cluster.add_pod("c", {"requests": {"memory": "1Gi"}}, initContainers=first)
    cluster.add(deployment("d"))
    assert cluster.at(30) == ["Running"] * 2
    assert cluster.latest(quota).status["used"] == {"memory": "1536Mi"}
    cluster.server.create(LIMIT_RANGE, {"metadata": {"name": "l", "namespace": "ns"}})
    assert cluster.at(60) == ["Running"] * 3


@pytest.mark.parametrize(
    ("name", "kind", "spec"),
    [
        ("services.loadbalancers", SERVICE, {"type": "LoadBalancer"}),
        ("services.nodeports", SERVICE, {"type": "NodePort", "ports": [{"port": 80}]}),
        (
            "fast.storageclass.storage.k8s.io/persistentvolumeclaims",
            VOLUME_CLAIM,
            {"storageClassName": "fast"},
        ),
    ],
)
def test_a_quota_on_a_service_type_or_a_storage_class(name, kind, spec):
    cluster = Cluster()
    cluster.add_quota(hard={name: 0})
    cluster.server.create(kind, {"metadata": {"name": "a", "namespace": "ns"}})
    with pytest.raises(QuotaExceeded, match=name):
        cluster.server.create(kind, {"metadata": {"name": "b", "namespace": "ns"}, "spec": spec})


def test_a_quantity_that_could_not_be_read_back_is_not_stored():
    node = {"metadata": {"name": "n"}, "status": {"capacity": {"nvidia.com/gpu": "1e83"}}}
    with pytest.raises(InvalidRequest, match="not a quantity"):
        Cluster().server.create(NODE, node)


def test_owners_in_a_cycle_are_still_deleted():
    cluster = Cluster()
    first = cluster.add(config_map("a"))
    second = cluster.add(config_map("b"), **owned_by(first, blockOwnerDeletion=True))
    cluster.edit(first, owned_by(second, blockOwnerDeletion=True))
    cluster.remove(first, "Foreground")
    assert (cluster.latest(first), cluster.latest(second)) == (None, None)


@pytest.mark.parametrize("holder", ["namespace", "definition"])
def test_a_holder_goes_once_its_contents_have(holder):
    cluster = Cluster()
    definition = cluster.add(DEFINITION)
    made = cluster.add(training("t"), finalizers=["hold"])
    cluster.add(job("j"), **owned_by(made))
    doomed = definition if holder == "definition" else cluster.read(NAMESPACE, "", "ns")
    cluster.remove(doomed)
    assert cluster.latest(doomed).terminating and cluster.latest(made).terminating
    with pytest.raises(Rejected, match="terminating"):
        cluster.add(training("u"))
    cluster.edit(made, {"finalizers": []})
    assert (cluster.latest(doomed), cluster.live()) == (None, ())
    if holder == "namespace":
        with pytest.raises(NotFound):
            cluster.add(config_map("c"))
    else:
        assert cluster.server.kind_of(made.document) is None
