"""A write that a real server's admission would judge does not pass unnoticed."""

import copy

import httpx
import pytest
from msgspec.structs import replace as edit

from simkit.wire.server import Server
from tests.pod_operations import bare_model
from tests.wire.kubernetes.conversation import (
    DEFINITION,
    DEFINITIONS,
    JOBS,
    MERGE,
    PODS,
    TRAININGS,
    Line,
    job,
    pod,
    send,
    training,
)

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
NAMED = {"metadata": {"name": "guard"}}
APPLY = "application/apply-patch+yaml"
APPLIED = pod("c") | {"apiVersion": "v1", "kind": "Pod"}
WRITES = {
    "create": Line(201, "POST", PODS, pod("b")),
    "elsewhere": Line(201, "POST", PODS.format(ns="other"), pod("b")),
    "job": Line(201, "POST", JOBS, job("j")),
    "label": Line(200, "PATCH", f"{PODS}/a", {"metadata": {"labels": {"k": "v"}}}, MERGE),
    "status": Line(200, "PATCH", f"{PODS}/a/status", {"status": {"phase": "Failed"}}, MERGE),
    "custom": Line(201, "POST", TRAININGS, training("t")),
    "delete": Line(200, "DELETE", f"{PODS}/a"),
    "apply": Line(201, "PATCH", f"{PODS}/c?fieldManager=m", APPLIED, APPLY),
    "gone": Line(404, "PATCH", f"{PODS}/gone", {}, MERGE),
}
CREATES = {"create", "elsewhere", "job", "apply"}


def rules(operation, group, resource):
    return [{"operations": [operation], "apiGroups": [group], "resources": [resource]}]


def webhook(kind, *rule):
    body = NAMED | {"webhooks": [{"rules": rules(*rule)}]}
    return [Line(201, "POST", f"{ADMISSION}/{kind}webhookconfigurations", body)]


def with_cel():
    definition = copy.deepcopy(DEFINITION)
    fields = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    fields["spec"]["properties"]["tags"]["items"]["x-kubernetes-validations"] = [{"rule": "false"}]
    return [Line(200, "PATCH", f"{DEFINITIONS}/trainings.example.com", definition, MERGE)]


POLICY = NAMED | {"spec": {"matchConstraints": {"resourceRules": rules("DELETE", "", "pods")}}}
BINDING = NAMED | {"spec": {"policyName": "guard"}}
BOUND = [
    Line(201, "POST", f"{ADMISSION}/validatingadmissionpolicies", POLICY),
    Line(201, "POST", f"{ADMISSION}/validatingadmissionpolicybindings", BINDING),
]


def stopped_writes(set_up, **pods):
    model, stopped = bare_model(), set()
    with (
        Server(edit(model, pods=edit(model.pods, **pods))) as server,
        httpx.Client(base_url=f"{server.url}/kubernetes") as client,
    ):
        first = [Line(201, "POST", PODS, pod("a")), Line(201, "POST", DEFINITIONS, DEFINITION)]
        for line in first + set_up:
            assert send(client, "ns", line).status_code == line.status
        for name, line in WRITES.items():
            if (reply := send(client, "ns", line)).status_code != line.status:
                assert "simkit does not support the " in reply.text
                assert "ignores_policies" in reply.text
                stopped.add(name)
    return stopped


@pytest.mark.parametrize(
    ("set_up", "stopped"),
    [
        (webhook("mutating", "CREATE", "", "pods"), CREATES),
        (webhook("mutating", "*", "example.com", "*"), {"custom"}),
        (webhook("validating", "UPDATE", "*", "*"), {"label"}),
        (webhook("validating", "UPDATE", "", "*/status"), {"status"}),
        (webhook("validating", "*", "*", "*/*"), set(WRITES) - {"gone"}),
        (BOUND[:1], set()),
        (BOUND, {"delete"}),
        ([Line(201, "POST", "/api/v1/namespaces/ns/limitranges", NAMED)], CREATES - {"elsewhere"}),
        (with_cel(), {"custom"}),
    ],
)
def test_only_the_writes_that_a_rule_covers_are_gaps(set_up, stopped):
    assert stopped_writes(set_up) == stopped


def test_a_model_can_let_them_pass():
    set_up = with_cel() + webhook("validating", "*", "*", "*/*")
    assert stopped_writes(set_up, ignores_policies=True) == set()
