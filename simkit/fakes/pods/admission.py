"""From what a client sent to what the server would store."""

import base64
import copy
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypedDict

from simkit.fakes.pods import policies, quotas, rules, workload_specs
from simkit.fakes.pods.kinds import DEFINITION, POD, Kind
from simkit.fakes.pods.pod_specs import Quantities, Taint, prepare_pod
from simkit.fakes.pods.quantities import canonical
from simkit.fakes.pods.rules import Condition, Int32, check_shape, pruned, require
from simkit.fakes.pods.schemas import conformed, prepare_definition
from simkit.fakes.pods.selectors import LabelSelector, parse_selector, selector_text
from simkit.ports import InvalidRequest
from simkit.ports.pod_documents import Document

_MICRO_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}(Z|[-+]\d\d:\d\d)")
_CLIENTS_FIELDS = tuple(rules.Metadata.__annotations__)
_NOT_CONTENT = ("kind", "apiVersion", "metadata")


class _AnyObject(TypedDict, total=False):
    spec: Document
    status: Document


class _LeaseSpec(TypedDict, total=False):
    holderIdentity: str
    leaseDurationSeconds: Int32
    leaseTransitions: Int32
    acquireTime: str
    renewTime: str


class _NodeSpec(TypedDict, total=False):
    unschedulable: bool
    taints: list[Taint]


class _NodeStatus(TypedDict, total=False):
    capacity: Quantities
    allocatable: Quantities
    conditions: list[Condition]


class _BudgetSpec(TypedDict, total=False):
    selector: LabelSelector
    minAvailable: Int32 | str
    maxUnavailable: Int32 | str


class _Data(TypedDict, total=False):
    data: dict[str, str]
    stringData: dict[str, str]


def admitted(
    kind: Kind, sent: Document, own: Document, old: Document | None, is_strict: bool = False
) -> Document:
    """A checked copy with its defaults. `own` is the metadata that only the server sets."""
    metadata = pruned({key: sent["metadata"].get(key) for key in _CLIENTS_FIELDS})
    check_shape(metadata, rules.Metadata, "metadata")
    metadata |= {key: value for key, value in own.items() if key not in _CLIENTS_FIELDS}
    metadata.setdefault("name", "")
    head = {"kind": kind.name, "apiVersion": kind.api_version, "metadata": metadata}
    content = {key: value for key, value in sent.items() if key not in _NOT_CONTENT}
    if kind.schema is not None:
        document: Document = conformed(head | content, kind.schema, is_strict)
    elif kind is POD and old and all(sent.get(key) is old[key] for key in ("spec", "status")):
        document = head | content
    else:
        # In a schema, an empty default differs from none.
        document = head | (_copied(content) if kind is DEFINITION else pruned(content))
        check_shape(document, _AnyObject, f"the {kind.name}")
        if prepare := _PREPARE.get(kind.resource):
            prepare(document, old)
        if kind.has_status:
            document.setdefault("status", {})
    if old is None:
        rules.check_name(kind, metadata["name"])
    rules.check_metadata(kind, metadata)
    return document


def _copied(content: Document) -> Document:
    return {key: copy.deepcopy(value) for key, value in content.items() if value is not None}


def _prepare_lease(lease: Document, old: Document | None) -> None:
    check_shape(spec := lease.setdefault("spec", {}), _LeaseSpec, "spec")
    for key in spec.keys() & {"acquireTime", "renewTime"}:
        try:
            if not _MICRO_TIME.fullmatch(spec[key]):
                raise ValueError
            moment = datetime.fromisoformat(spec[key]).astimezone(UTC)
        except (ValueError, OverflowError):
            raise InvalidRequest(
                "a lease's times must be like 2026-01-01T00:00:00.000000Z"
            ) from None
        spec[key] = moment.isoformat(timespec="microseconds").replace("+00:00", "Z")
    require(spec.get("leaseDurationSeconds", 1) > 0, "spec.leaseDurationSeconds", "must be above 0")
    require(spec.get("leaseTransitions", 0) >= 0, "spec.leaseTransitions", "must be 0 or more")


def _prepare_node(node: Document, old: Document | None) -> None:
    check_shape(spec := node.setdefault("spec", {}), _NodeSpec, "spec")
    check_shape(status := node.setdefault("status", {}), _NodeStatus, "status")
    if not spec.get("unschedulable"):
        spec.pop("unschedulable", None)
    for key in status.keys() & {"capacity", "allocatable"}:
        status[key] = {name: canonical(str(amount)) for name, amount in status[key].items()}
    if "capacity" in status:
        status.setdefault("allocatable", status["capacity"])


def _prepare_namespace(namespace: Document, old: Document | None) -> None:
    metadata = namespace["metadata"]
    metadata.setdefault("labels", {})["kubernetes.io/metadata.name"] = metadata["name"]
    namespace["spec"] = old["spec"] if old else {"finalizers": ["kubernetes"]}
    namespace["status"] = old["status"] if old else {"phase": "Active"}


def _prepare_budget(budget: Document, old: Document | None) -> None:
    check_shape(spec := budget.setdefault("spec", {}), _BudgetSpec, "spec")
    parse_selector(selector_text(spec.get("selector", {})))
    for key in ("minAvailable", "maxUnavailable"):
        workload_specs.check_share(spec.get(key, 0), f"spec.{key}")
    counts = ("currentHealthy", "desiredHealthy", "disruptionsAllowed", "expectedPods")
    budget["status"] = dict.fromkeys(counts, 0) | budget.get("status", {})


def _prepare_config_map(config_map: Document, old: Document | None) -> None:
    check_shape(config_map, _Data, "the data")
    if old and old.get("immutable"):
        for key in ("data", "binaryData", "immutable"):
            require(config_map.get(key) == old.get(key), key, "field is immutable")


def _prepare_secret(secret: Document, old: Document | None) -> None:
    check_shape(secret, _Data, "the data")
    for key, text in secret.pop("stringData", {}).items():
        secret.setdefault("data", {})[key] = base64.b64encode(text.encode()).decode()
    secret.setdefault("type", "Opaque")
    _prepare_config_map(secret, old)


# Each fills in the new document, given the old one. Other kinds are stored as they come.
_PREPARE: dict[str, Callable[[Document, Document | None], None]] = {
    "pods": prepare_pod,
    "nodes": _prepare_node,
    "namespaces": _prepare_namespace,
    "configmaps": _prepare_config_map,
    "resourcequotas": quotas.prepare_quota,
    "services": quotas.prepare_service,
    "persistentvolumeclaims": quotas.prepare_claim,
    "secrets": _prepare_secret,
    "leases.coordination.k8s.io": _prepare_lease,
    "poddisruptionbudgets.policy": _prepare_budget,
    "customresourcedefinitions.apiextensions.k8s.io": prepare_definition,
    "jobs.batch": workload_specs.prepare_job,
    "deployments.apps": workload_specs.prepare_deployment,
    "replicasets.apps": workload_specs.prepare_replica_set,
    "statefulsets.apps": workload_specs.prepare_stateful_set,
    "daemonsets.apps": workload_specs.prepare_daemon_set,
    "cronjobs.batch": workload_specs.prepare_idle,
    "replicationcontrollers": workload_specs.prepare_idle,
    **{kind.resource: policies.prepare_configuration for kind in policies.KINDS},
}
