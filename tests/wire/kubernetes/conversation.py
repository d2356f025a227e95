"""Requests in order, each with the status that the real API server gives it."""

from typing import Any, NamedTuple

PODS = "/api/v1/namespaces/{ns}/pods"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/{ns}/leases"
JOBS = "/apis/batch/v1/namespaces/{ns}/jobs"
DEPLOYMENTS = "/apis/apps/v1/namespaces/{ns}/deployments"
CONFIG_MAPS = "/api/v1/namespaces/{ns}/configmaps"
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
TRAININGS = "/apis/example.com/v1/namespaces/{ns}/trainings"
APPLY = "application/apply-patch+yaml"
MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
STEPS = "application/json-patch+json"


class Line(NamedTuple):
    status: int
    method: str
    path: str
    body: Any = None
    media_type: str = "application/json"


def send(client, namespace, line):
    path, headers = line.path.format(ns=namespace), {"content-type": line.media_type}
    return client.request(line.method, path, json=line.body, headers=headers)


def pod(name, container=(), spec=(), **metadata):
    containers = [{"name": "main", "image": "x:1", **dict(container)}]
    return {"metadata": {"name": name, **metadata}, "spec": {"containers": containers} | dict(spec)}


def lease(name, spec=(), **metadata):
    return {"metadata": {"name": name, **metadata}, "spec": dict(spec)}


def template(restart_policy, image="x:1", gpus="1"):
    container = {"name": "main", "image": image, "resources": {"limits": {"nvidia.com/gpu": gpus}}}
    spec = {"restartPolicy": restart_policy, "containers": [container]}
    return {"metadata": {"labels": {"app": restart_policy.lower()}}, "spec": spec}


def job(name, **spec):
    spec = {"template": template("Never"), **spec}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def deployment(name, image="x:1", kind="Deployment", **spec):
    spec |= {"selector": {"matchLabels": {"app": "always"}}, "template": template("Always", image)}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def training(name, **spec):
    head = {"apiVersion": "example.com/v1", "kind": "Training"}
    return {**head, "metadata": {"name": name}, "spec": spec}


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


_TRAINING_SPEC = {
    "gpus": {"type": "integer", "minimum": 0, "maximum": 8, "default": 1},
    "model": {"type": "string", "pattern": "^[a-z]+$"},
    "tier": {"type": "string", "enum": ["spot", "reserved"]},
    "tags": {"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set"},
}
_TRAINING = {
    "spec": {"type": "object", "properties": _TRAINING_SPEC},
    "status": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
}
DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "trainings.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Training", "plural": "trainings"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "properties": _TRAINING}},
            }
        ],
    },
}
RICH = pod(
    "rich",
    {
        "command": ["train"],
        "args": [],
        "ports": [{"containerPort": 80}],
        "env": [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}],
        "resources": {"limits": {"nvidia.com/gpu": 1, "cpu": 0.5, "memory": "2048Mi"}},
    },
    {
        "initContainers": [{"name": "fetch", "image": "y"}],
        "nodeSelector": {"gpu": "h100"},
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
        "terminationGracePeriodSeconds": 7000,
    },
    ownerReferences=[{"apiVersion": "v1", "kind": "Pod", "name": "boss", "uid": "1"}],
    labels={"k": "1"},
)
A = f"{PODS}/a"
SAME_IMAGE = {"spec": {"containers": [{"name": "main", "image": "x:1"}]}}
NEW_VARIABLE = {"spec": {"containers": [{"name": "main", "env": [{"name": "A", "value": "1"}]}]}}
CONVERSATION = [
    Line(201, "POST", PODS, RICH),
    Line(201, "POST", PODS, pod("a", finalizers=["example.com/one"])),
    Line(409, "POST", PODS, pod("a")),
    Line(422, "POST", PODS, pod("")),
    Line(422, "POST", PODS, {"metadata": {"name": "b"}}),
    Line(422, "POST", PODS, pod("b", spec={"restartPolicy": "Sometimes"})),
    Line(422, "POST", PODS, pod("b", {"volumeMounts": [{"name": "v", "mountPath": "/v"}]})),
    Line(400, "POST", PODS, pod("b", namespace="another")),
    Line(400, "POST", PODS, pod("b", labels={"k": 1})),
    Line(400, "POST", PODS, pod("b", {"env": [{"name": "A", "value": 1}]})),
    Line(400, "POST", PODS, {"kind": "Lease", **pod("b")}),
    Line(400, "POST", PODS, []),
    Line(415, "POST", PODS, pod("b"), "text/plain"),
    Line(404, "POST", "/api/v1/namespaces/No_such/pods", pod("b")),
    Line(200, "GET", f"{A}/status"),
    Line(200, "GET", PODS),
    Line(200, "GET", f"{PODS}?limit=1"),
    Line(200, "GET", f"{PODS}?fieldSelector=metadata.name!=a,status.phase=Pending"),
    Line(400, "GET", f"{PODS}?fieldSelector=nonsense"),
    Line(400, "GET", f"{PODS}?limit=many"),
    Line(400, "GET", f"{PODS}?limit=1&continue=x"),
    Line(422, "GET", f"{PODS}?resourceVersion=0&resourceVersionMatch=Exact"),
    Line(504, "GET", f"{PODS}?resourceVersion=99999999&resourceVersionMatch=Exact"),
    Line(415, "PATCH", A, {}),
    Line(200, "PATCH", A, {"status": {"phase": "Running"}}, MERGE),
    Line(200, "PATCH", A, {"metadata": {"finalizers": ["example.com/two"]}}, STRATEGIC),
    Line(200, "PATCH", A, {"metadata": {"finalizers": []}}, STRATEGIC),
    Line(
        200,
        "PATCH",
        A,
        {"metadata": {"$deleteFromPrimitiveList/finalizers": ["example.com/one"]}},
        STRATEGIC,
    ),
    Line(200, "PATCH", A, SAME_IMAGE, STRATEGIC),
    Line(422, "PATCH", A, NEW_VARIABLE, STRATEGIC),
    Line(200, "PATCH", A, [{"op": "add", "path": "/metadata/labels", "value": {"k": "2"}}], STEPS),
    Line(200, "PATCH", A, [{"op": "add", "path": "/metadata/labels/a~1b", "value": "c"}], STEPS),
    Line(200, "PATCH", A, [{"op": "remove", "path": "/metadata/finalizers/0"}], STEPS),
    Line(422, "PATCH", A, [{"op": "test", "path": "/metadata/labels/k", "value": "1"}], STEPS),
    Line(422, "PATCH", A, [{"op": "remove", "path": "/metadata/labels/absent"}], STEPS),
    Line(400, "PATCH", A, {}, STEPS),
    Line(400, "PATCH", A, {"metadata": {"name": "b"}}, MERGE),
    Line(422, "PATCH", A, {"metadata": {"uid": "another"}}, MERGE),
    Line(409, "PATCH", A, {"metadata": {"resourceVersion": "1"}}, MERGE),
    # Admission gave it an account when it was made, and that may not change.
    Line(422, "PUT", A, pod("a", labels={"only": "this"})),
    Line(200, "PUT", A, pod("a", spec={"serviceAccountName": "default"}, labels={"only": "this"})),
    Line(409, "PUT", A, pod("a", uid="another")),
    Line(422, "PUT", A, pod("a", spec={"restartPolicy": "Never"})),
    Line(404, "PUT", f"{PODS}/absent", pod("absent")),
    Line(
        201, "POST", f"{PODS}/rich/binding", {"metadata": {"name": "rich"}, "target": {"name": "n"}}
    ),
    Line(200, "DELETE", f"{PODS}/rich"),
    Line(200, "DELETE", f"{PODS}?labelSelector=k&gracePeriodSeconds=0"),
    Line(200, "GET", PODS),
    Line(201, "POST", LEASES, lease("bare", labels={"k": "1"})),
    Line(201, "PUT", f"{LEASES}/put", lease("put", {"holderIdentity": "a"})),
    Line(422, "PUT", f"{LEASES}/put", lease("put")),
    Line(200, "PATCH", f"{LEASES}/put", {"spec": {"leaseDurationSeconds": 1}}, MERGE),
    Line(404, "PATCH", f"{LEASES}/absent", {}, MERGE),
    Line(400, "POST", LEASES, lease("b", {"renewTime": "2026-01-01T00:00:00Z"})),
    Line(400, "POST", LEASES, lease("b", {"renewTime": "2026-01-01T00:00:00.000Z"})),
    Line(201, "POST", LEASES, lease("b", {"renewTime": "2026-01-01T02:00:00.000001+02:00"})),
    Line(422, "POST", LEASES, lease("c", labels={"k": "a/b"})),
    Line(200, "GET", LEASES),
    Line(200, "GET", f"{LEASES}?labelSelector=k"),
    Line(200, "DELETE", f"{LEASES}/bare"),
    Line(404, "DELETE", f"{LEASES}/bare"),
    Line(201, "POST", JOBS, job("j", completions=2)),
    Line(422, "POST", JOBS, job("k", template=template("Always"))),
    Line(422, "PATCH", f"{JOBS}/j", {"spec": {"completions": 3}}, MERGE),
    Line(200, "PATCH", f"{JOBS}/j", {"spec": {"parallelism": 3}}, STRATEGIC),
    Line(201, "POST", DEPLOYMENTS, deployment("d")),
    Line(200, "PUT", f"{DEPLOYMENTS}/d", deployment("d", "x:2", strategy={"type": "Recreate"})),
    Line(200, "PATCH", f"{DEPLOYMENTS}/d/scale", {"spec": {"replicas": 3}}, MERGE),
    Line(422, "PATCH", f"{DEPLOYMENTS}/d", {"spec": {"replicas": -1}}, MERGE),
    Line(200, "DELETE", f"{DEPLOYMENTS}/d?dryRun=All"),
    Line(200, "DELETE", f"{DEPLOYMENTS}/d", {"propagationPolicy": "Foreground"}),
    Line(201, "PATCH", f"{CONFIG_MAPS}/c?fieldManager=a", config_map("c", x="1", y="1"), APPLY),
    Line(200, "PATCH", f"{CONFIG_MAPS}/c?fieldManager=b", config_map("c", x="1", z="1"), APPLY),
    Line(409, "PATCH", f"{CONFIG_MAPS}/c?fieldManager=b", config_map("c", y="2"), APPLY),
    Line(200, "PATCH", f"{CONFIG_MAPS}/c?fieldManager=a", config_map("c"), APPLY),
    Line(200, "PATCH", f"{CONFIG_MAPS}/c?fieldManager=a&force=1", config_map("c", z="2"), APPLY),
    Line(200, "PATCH", f"{DEPLOYMENTS}/d?fieldManager=a&force=1", deployment("d", "x:3"), APPLY),
]
