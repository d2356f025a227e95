"""Requests in order, each with the status that the real API server gives it."""

from typing import Any, NamedTuple

PODS = "/api/v1/namespaces/{ns}/pods"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/{ns}/leases"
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
    Line(200, "PUT", A, pod("a", labels={"only": "this"})),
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
]
