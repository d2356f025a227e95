"""Admission that the fake cannot carry out: webhooks, CEL rules, policies and LimitRanges."""

from collections.abc import Iterator
from typing import TypedDict

from simkit.fakes.pods.kinds import BUILT_IN, LIMIT_RANGE, POD, VOLUME_CLAIM, WITH_PODS, Kind
from simkit.fakes.pods.rules import check_shape
from simkit.fakes.pods.store import Store, Stored
from simkit.ports.pod_documents import Document

_GROUP = "admissionregistration.k8s.io"
_MUTATING = BUILT_IN[f"{_GROUP}/v1", "mutatingwebhookconfigurations"]
_VALIDATING = BUILT_IN[f"{_GROUP}/v1", "validatingwebhookconfigurations"]
_POLICY = BUILT_IN[f"{_GROUP}/v1", "validatingadmissionpolicies"]
_BINDING = BUILT_IN[f"{_GROUP}/v1", "validatingadmissionpolicybindings"]
KINDS = (_MUTATING, _VALIDATING, _POLICY, _BINDING)


class _Rule(TypedDict, total=False):
    operations: list[str]
    apiGroups: list[str]
    resources: list[str]


class _Webhook(TypedDict, total=False):
    rules: list[_Rule]


class _Constraints(TypedDict, total=False):
    resourceRules: list[_Rule]


class _PolicySpec(TypedDict, total=False):
    matchConstraints: _Constraints
    policyName: str


class _Configuration(TypedDict, total=False):
    webhooks: list[_Webhook]
    spec: _PolicySpec


def prepare_configuration(document: Document, old: Document | None) -> None:
    check_shape(document, _Configuration, f"the {document['kind']}")


def unenforced(
    store: Store, kind: Kind, namespace: str, subresource: str, operation: str
) -> str | None:
    """What may change or refuse this write on a real server. Selectors are taken to match."""
    # No rule may guard the rules themselves.
    if kind.group == _GROUP:
        return None
    writes = [(kind, subresource, operation)]
    if kind in WITH_PODS and kind is not POD and operation != "DELETE" and subresource != "status":
        writes.append((POD, "", "CREATE"))
    for owner, rule in _rules(store):
        if any(_covers(rule, *write) for write in writes):
            return f"the {owner.kind.name} {owner.name}"
    if {(POD, "", "CREATE"), (VOLUME_CLAIM, "", "CREATE")} & set(writes):
        for limits in store.all(LIMIT_RANGE):
            if limits.namespace == namespace:
                return f"the LimitRange {limits.name}"
    if operation != "DELETE" and kind.has_cel_rules:
        return f"the CEL rules of {kind.resource}"
    return None


def _rules(store: Store) -> Iterator[tuple[Stored, Document]]:
    for configuration in store.all(_MUTATING) + store.all(_VALIDATING):
        for webhook in configuration.document.get("webhooks", ()):
            yield from ((configuration, rule) for rule in webhook.get("rules", ()))
    bound = {binding.spec.get("policyName") for binding in store.all(_BINDING)}
    for policy in (it for it in store.all(_POLICY) if it.name in bound):
        rules = policy.spec.get("matchConstraints", {}).get("resourceRules", ())
        yield from ((policy, rule) for rule in rules)


def _covers(rule: Document, kind: Kind, subresource: str, operation: str) -> bool:
    resources = (it.partition("/") for it in rule.get("resources", ()))
    return (
        not {"*", operation}.isdisjoint(rule.get("operations", ()))
        and not {"*", kind.group}.isdisjoint(rule.get("apiGroups", ()))
        and any(
            name in ("*", kind.plural) and part in ("*", subresource) for name, _, part in resources
        )
    )
