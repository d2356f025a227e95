"""Generated requests on custom resources, Jobs, their pods and ConfigMaps, for either server.

They keep clear of what a real cluster leaves to a race: every owner reference blocks its owner's
deletion, none is added to an owner that is terminating, and a Job ends at its first failure.
"""

import json
import random
from collections import defaultdict

from tests.wire.kubernetes.conversation import (
    APPLY,
    MERGE,
    STEPS,
    Line,
    config_map,
    job,
    send,
    training,
)

ROOTS = {
    "trainings": "/apis/example.com/v1",
    "jobs": "/apis/batch/v1",
    "configmaps": "/api/v1",
    "pods": "/api/v1",
    "deployments": "/apis/apps/v1",
    "replicasets": "/apis/apps/v1",
}
PLURALS = {"a": "trainings", "b": "trainings", "c": "trainings", "j": "jobs", "x": "configmaps"}
# The sets of owners that each may have. No chain of them is a cycle.
OWNERS = {"c": ("a", "b", "ab"), "j": ("a", "c"), "x": ("a", "c", "j", "ab")}
HOLD = "example.com/hold"
SPECS = ({}, {"gpus": 2}, {"model": "llama", "tags": ["t"]}, {"tier": "spot", "unknown": 1})
BAD_SPECS = ({"gpus": 9}, {"gpus": "1"}, {"model": "A"}, {"tier": "free"})
WEIGHTS = {
    "create": 26,
    "delete": 14,
    "own": 10,
    "hold": 10,
    "edit": 8,
    "replace": 4,
    "apply": 5,
    "report": 4,
    "end_pod": 12,
    "delete_pod": 2,
    "get": 2,
}


def path_of(plural, name=""):
    return f"{ROOTS[plural]}/namespaces/{{ns}}/{plural}/{name}".rstrip("/")


class Side:
    """One server, and its objects as they were last listed."""

    def __init__(self, client, namespaces, plurals):
        self.client = client
        self._namespaces = namespaces
        self._plurals = plurals
        self._objects = {}

    def look(self):
        """For each namespace, what the two servers must agree on."""
        self._objects = defaultdict(list)
        for plural in self._plurals:
            listing = self.client.get(f"{ROOTS[plural]}/{plural}").raise_for_status().json()
            for item in listing["items"]:
                head = {"kind": listing["kind"].removesuffix("List")}
                head["apiVersion"] = listing["apiVersion"]
                self._objects[item["metadata"]["namespace"]].append(item | head)
        return {it: sorted(map(_summary, self._objects[it])) for it in self._namespaces}

    def pods(self, namespace):
        """In an order that is the same on both sides, since their names are not."""
        return sorted((it for it in self._objects[namespace] if it["kind"] == "Pod"), key=_summary)

    def play(self, namespace, seed):
        """The action, and what the two servers' replies must agree on."""
        draw = random.Random(seed)
        known = {it["metadata"]["name"]: it for it in self._objects[namespace]}
        known = {name: it for name, it in known.items() if name in PLURALS}
        requests, line = _Requests(draw, known, self.pods(namespace)), None
        while line is None:
            (action,) = draw.choices(list(WEIGHTS), list(WEIGHTS.values()))
            line = getattr(requests, action)()
        reply = send(self.client, namespace, line)
        body = reply.json()
        shown = body.get("reason") if body["kind"] == "Status" else _summary(body, is_reply=True)
        return line, (action, reply.status_code, shown)


class _Requests:
    """Each method gives a request, or None if there is nothing for it to act on."""

    def __init__(self, draw, known, pods):
        self._draw = draw
        self._known = known
        self._pods = pods

    def create(self):
        draw, absent = self._draw, [name for name in PLURALS if name not in self._known]
        name = draw.choice(absent if absent and draw.random() < 0.9 else list(PLURALS))
        if name == "j":
            counts = {
                "parallelism": draw.choice((None, 0, 2)),
                "completions": draw.choice((None, 2, 3)),
            }
            body = job(name, backoffLimit=0, suspend=draw.random() < 0.15, **counts)
        else:
            body = config_map(name, k="1") if name == "x" else training(name, **self._spec())
        body["metadata"]["finalizers"] = [HOLD] * (draw.random() < 0.25)
        # A new Job with a lost owner may or may not make a pod before it is collected.
        body["metadata"]["ownerReferences"] = self._references(name, may_dangle=name != "j")
        return Line(0, "POST", path_of(PLURALS[name]), body)

    def delete(self):
        policy = self._draw.choice((None, "Background", "Foreground", "Foreground", "Orphan"))
        conditions = {"uid": "another"} if self._draw.random() < 0.05 else None
        options = {"propagationPolicy": policy, "preconditions": conditions}
        # The real collector goes on treating a held object as waiting for its dependents, and
        # so takes its owner for part of a cycle.
        held = [
            k
            for k in "jx"
            if HOLD in self._known.get(k, {}).get("metadata", {}).get("finalizers", ())
        ]
        names = [name for name in "abcjx" if policy != "Foreground" or name not in held]
        return self._on(names, "DELETE", lambda old: options, "application/json")

    def own(self):
        def patch(old):
            return {"metadata": {"ownerReferences": self._references(old["metadata"]["name"])}}

        return self._on("cjx", "PATCH", patch, MERGE)

    def hold(self):
        def steps(old):
            names = old["metadata"].get("finalizers", [])
            names = [it for it in names if it != HOLD] if HOLD in names else [*names, HOLD]
            return [{"op": "add", "path": "/metadata/finalizers", "value": names}]

        return self._on("abcjx", "PATCH", steps, STEPS)

    def edit(self):
        def patch(old):
            of_a_job = ({"parallelism": 1}, {"parallelism": 3}, {"completions": 7})
            of_a_job += ({"suspend": not old["spec"].get("suspend")},) * 2
            return {"spec": self._draw.choice(of_a_job) if old["kind"] == "Job" else self._spec()}

        return self._on("abjj", "PATCH", patch, MERGE)

    def replace(self):
        def body(old):
            version = self._draw.choice((*[old["metadata"]["resourceVersion"]] * 3, "1", None))
            metadata = old["metadata"] | {"resourceVersion": version, "labels": {"k": "1"}}
            return old | {"metadata": metadata, "spec": self._spec(), "status": {"ignored": True}}

        return self._on("abc", "PUT", body, "application/json")

    def apply(self):
        draw, name = self._draw, self._draw.choice("ab")
        fields = (("model", draw.choice("mn")), ("tags", [draw.choice("tu")]), ("tier", "reserved"))
        body = training(name, **dict(draw.sample(fields, draw.choice((1, 2)))))
        query = f"?fieldManager={draw.choice('pq')}&force={draw.choice(('true', 'false'))}"
        return Line(0, "PATCH", path_of("trainings", name) + query, body, APPLY)

    def report(self):
        patch = {"status": {"step": self._draw.choice((1, 2))}, "spec": {"gpus": 7}}
        return self._on("abc", "PATCH", lambda old: patch, MERGE, "/status")

    def end_pod(self):
        if not (pods := [pod for pod in self._pods if pod["status"]["phase"] == "Pending"]):
            return None
        path = path_of("pods", self._draw.choice(pods)["metadata"]["name"])
        phase = "Failed" if self._draw.random() < 0.2 else "Succeeded"
        return Line(0, "PATCH", f"{path}/status", {"status": {"phase": phase}}, MERGE)

    def delete_pod(self):
        if not self._pods:
            return None
        return Line(0, "DELETE", path_of("pods", self._draw.choice(self._pods)["metadata"]["name"]))

    def get(self):
        name = self._draw.choice(list(PLURALS))
        return Line(0, "GET", path_of(PLURALS[name], name))

    def _on(self, names, method, body_for, media_type, subresource=""):
        if not (present := [name for name in names if name in self._known]):
            return None
        name = self._draw.choice(present)
        path = path_of(PLURALS[name], name) + subresource
        return Line(0, method, path, body_for(self._known[name]), media_type)

    def _spec(self):
        return self._draw.choice(BAD_SPECS if self._draw.random() < 0.12 else SPECS)

    def _references(self, name, may_dangle=True):
        if name not in OWNERS:
            return []
        if self._draw.random() < 0.08 and may_dangle:
            uid = f"never-{self._draw.getrandbits(64)}"
            return [{"apiVersion": "example.com/v1", "kind": "Training", "name": "a", "uid": uid}]
        staying = {k for k, it in self._known.items() if "deletionTimestamp" not in it["metadata"]}
        choices = [names for names in OWNERS[name] if set(names) <= staying]
        return [
            {key: self._known[owner][key] for key in ("apiVersion", "kind")}
            | {
                "name": owner,
                "uid": self._known[owner]["metadata"]["uid"],
                "blockOwnerDeletion": True,
            }
            for owner in self._draw.choice([*choices, *choices, ""])
        ]


def _summary(document, is_reply=False):
    """As JSON, without ids, versions, times and generated names."""
    metadata, status = document["metadata"], document.get("status", {})
    kind, is_terminating = document["kind"], "deletionTimestamp" in metadata
    owners = [it | {"uid": ""} for it in metadata.get("ownerReferences", ())]
    facts = {"kind": kind, "terminating": is_terminating, "finalizers": metadata.get("finalizers")}
    if kind in ("Pod", "ReplicaSet"):
        spec = document["spec"]
        image = spec.get("template", document)["spec"]["containers"][0]["image"]
        facts |= {"image": image, "replicas": spec.get("replicas"), "host": spec.get("hostname")}
        facts |= {"phase": status.get("phase"), "ready": status.get("readyReplicas")}
        return json.dumps(facts | {"owners": [it["kind"] for it in owners]}, sort_keys=True)
    facts |= {key: metadata.get(key) for key in ("name", "labels", "generation")}
    facts |= {key: document.get(key) for key in ("spec", "data")} | {"owners": owners}
    if kind == "Training":
        facts["status"] = document.get("status")
    elif not (is_terminating or is_reply):
        facts["status"] = {
            k: v for k, v in status.items() if not k.endswith(("Time", "conditions"))
        }
        # Its reason depends on how many changes the controller happened to see in one pass.
        conditions = [it for it in status.get("conditions", ()) if it["type"] != "Progressing"]
        facts["conditions"] = sorted((it["type"], it["status"], it["reason"]) for it in conditions)
    return json.dumps(facts, sort_keys=True).replace(f'"{metadata["uid"]}"', '"its uid"')
