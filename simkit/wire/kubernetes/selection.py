"""A query's label and field selectors, and the look-up of a field by its path."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from simkit.fakes.pods.kinds import Kind
from simkit.fakes.pods.selectors import parse_selector
from simkit.fakes.pods.store import Stored
from simkit.wire.kubernetes.status import ApiError

_INVOLVED = ("kind", "namespace", "name", "uid", "apiVersion", "resourceVersion", "fieldPath")
# Beyond the name and the namespace.
_FIELDS = {
    "pods": """spec.nodeName spec.restartPolicy spec.schedulerName spec.serviceAccountName
        status.phase status.podIP status.nominatedNodeName""",
    "nodes": "spec.unschedulable",
    "namespaces": "status.phase",
    "secrets": "type",
    "services": "spec.clusterIP spec.type",
    "events": "reason type reportingComponent "
    + " ".join(f"involvedObject.{k}" for k in _INVOLVED),
    "events.events.k8s.io": "reason type " + " ".join(f"regarding.{key}" for key in _INVOLVED),
    "jobs.batch": "status.successful",
    "replicasets.apps": "status.replicas",
}
_WHEN_ABSENT = {"spec.unschedulable": "false", "status.successful": "0"}
_TERM = re.compile(r"([^=!]*)(!=|==|=)([^=]*)")


def selection(kind: Kind, query: Mapping[str, str]) -> Callable[[Stored], bool]:
    known = ["metadata.name", "metadata.namespace", *_FIELDS.get(kind.resource, "").split()]
    known += [it.get("jsonPath", "")[1:] for it in (kind.custom or {}).get("selectableFields", ())]
    terms = []
    for text in filter(None, query.get("fieldSelector", "").split(",")):
        if not (term := _TERM.fullmatch(text)):
            raise ApiError(400, f"invalid field selector: cannot understand {text[:100]!r}")
        if term[1] not in known:
            raise ApiError(400, f"field label not supported: {term[1][:100]}")
        terms.append((term[1], term[3], term[2] != "!="))
    by_labels = parse_selector(query.get("labelSelector", ""))
    return lambda stored: (
        by_labels(stored.labels)
        and all((text_at(stored.document, at) == value) is wanted for at, value, wanted in terms)
    )


def text_at(value: Any, path: str) -> str:
    """The field at a path such as "spec.nodeName"."""
    for key in path.replace("status.successful", "status.succeeded").split("."):
        value = value.get(key) if isinstance(value, dict) else None
    if value is None:
        return _WHEN_ABSENT.get(path, "")
    return str(value).lower() if isinstance(value, bool) else str(value)
