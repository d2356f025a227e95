"""Which nodes suit a pod, by their labels and taints."""

import functools
import math
from collections.abc import Container
from typing import Literal, Required, TypedDict

from simkit.fakes.pods.rules import NotModelled
from simkit.fakes.pods.store import Stored
from simkit.files.numbers import whole_number
from simkit.ports.pod_documents import Document

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_AT_ONCE = {"tolerationSeconds": 0}
_DAEMONS_TOLERATE = {
    "NoExecute": ("not-ready", "unreachable"),
    "NoSchedule": ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"),
}


class _Requirement(TypedDict, total=False):
    key: Required[str]
    operator: Required[Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]]
    values: list[str]


class _Term(TypedDict, total=False):
    matchExpressions: list[_Requirement]
    matchFields: list[_Requirement]


class _NodeSelector(TypedDict):
    nodeSelectorTerms: list[_Term]


class _NodeAffinity(TypedDict, total=False):
    requiredDuringSchedulingIgnoredDuringExecution: _NodeSelector


class Affinity(TypedDict, total=False):
    nodeAffinity: _NodeAffinity
    podAffinity: Document
    podAntiAffinity: Document


def suitable(nodes: list[Stored], spec: Document, staying_on: Container[str] = ()) -> list[Stored]:
    """A label that no node has is ignored, since the real cluster's nodes may well have it.

    On the nodes in `staying_on` the pod runs already, so a NoSchedule taint does not count.
    """

    @functools.cache
    def is_in_use(key: str) -> bool:
        return any(key in node.labels for node in nodes)

    def holds(node: Stored, wanted: Document) -> bool:
        if (key := wanted["key"]) == "metadata.name":
            return _meets(node.name, wanted)
        return not is_in_use(key) or _meets(node.labels.get(key), wanted)

    def admits(node: Stored) -> bool:
        effects = ["NoExecute"] if node.name in staying_on else ["NoExecute", "NoSchedule"]
        return all(_tolerations(spec, taint) for taint in _taints(node, *effects))

    selector = spec.get("nodeSelector", {}).items()
    always = [{"key": key, "operator": "In", "values": [value]} for key, value in selector]
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED)
    # An empty term matches no node.
    terms = [it for it in required["nodeSelectorTerms"] if it] if required else [{}]
    options = [always + it.get("matchExpressions", []) + it.get("matchFields", []) for it in terms]
    return [
        node
        for node in nodes
        if any(all(holds(node, it) for it in option) for option in options) and admits(node)
    ]


def daemon_tolerations(spec: Document) -> list[Document]:
    """Those of a DaemonSet's pods, whose template has this spec."""
    added = [
        {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
        for effect, names in _DAEMONS_TOLERATE.items()
        for name in names
    ]
    given = spec.get("tolerations", ())
    return [it for it in given if not any(own.items() <= it.items() for own in added)] + added


def tolerated_s(node: Stored, spec: Document) -> float:
    """How long the node's taints let a pod stay. For each, the first toleration counts."""
    found = (_tolerations(spec, taint) or [_AT_ONCE] for taint in _taints(node, "NoExecute"))
    limits_s = (each[0].get("tolerationSeconds", math.inf) for each in found)
    return float(max(0, min(limits_s, default=math.inf)))


def refuse_rules_between_pods(spec: Document) -> None:
    """For a cluster of several nodes, in which it would matter where the other pods are."""
    for key in ("podAffinity", "podAntiAffinity"):
        if _REQUIRED in spec.get("affinity", {}).get(key, {}):
            raise NotModelled(f"a required {key} in a cluster of several nodes")
    for rule in spec.get("topologySpreadConstraints", ()):
        if rule.get("whenUnsatisfiable") == "DoNotSchedule":
            raise NotModelled("a required topology spread in a cluster of several nodes")


def _meets(value: str | None, wanted: Document) -> bool:
    operator, values = str(wanted["operator"]), wanted.get("values", [""])
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is None) != (operator == "Exists")
    own, bound = whole_number(value or ""), whole_number(values[0])
    return not (own is None or bound is None) and (own > bound if operator == "Gt" else own < bound)


def _taints(node: Stored, *effects: str) -> list[Document]:
    return [taint for taint in node.spec.get("taints", ()) if taint.get("effect") in effects]


def _tolerations(spec: Document, taint: Document) -> list[Document]:
    return [
        it
        for it in spec.get("tolerations", ())
        if it.get("key", "") in ("", taint.get("key"))
        and it.get("effect", "") in ("", taint["effect"])
        and (it.get("operator") == "Exists" or it.get("value", "") == taint.get("value", ""))
    ]
