"""A pod and a pod template: the defaults that the server fills in, and what it refuses."""

import re
from fractions import Fraction
from typing import Required, TypedDict

from simkit.fakes.pods.placement import Affinity
from simkit.fakes.pods.quantities import canonical, value_of
from simkit.fakes.pods.rules import (
    Condition,
    Int32,
    Int64,
    NotModelled,
    check_shape,
    is_key,
    require,
)
from simkit.ports import InvalidRequest, Rejected
from simkit.ports.pod_documents import Document
from simkit.ports.pods import is_dns_label, is_dns_name

Quantities = dict[str, str | int | float]
_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_BUILT_IN_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_VARIABLE_NAME = re.compile(r"[ -<>-~]+")
_TEMPLATE_DEFAULTS = {
    "restartPolicy": "Always",
    "terminationGracePeriodSeconds": 30,
    "dnsPolicy": "ClusterFirst",
    "securityContext": {},
    "schedulerName": "default-scheduler",
}
_POD_DEFAULTS = {
    "priority": 0,
    "enableServiceLinks": True,
    "preemptionPolicy": "PreemptLowerPriority",
}
# Where a pod may run can change for as long as a gate, or a suspended Job, holds it back.
PLACEMENT = ("nodeSelector", "affinity", "tolerations", "schedulingGates")


class _Variable(TypedDict, total=False):
    name: Required[str]
    value: str


class _Mount(TypedDict):
    name: str
    mountPath: str


class _Resources(TypedDict, total=False):
    limits: Quantities
    requests: Quantities


class _Container(TypedDict, total=False):
    name: str
    image: str
    command: list[str]
    args: list[str]
    env: list[_Variable]
    ports: list[Document]
    resources: _Resources
    volumeMounts: list[_Mount]


class _ShownField(TypedDict, total=False):
    path: Required[str]
    fieldRef: dict[str, str]


class _Downward(TypedDict, total=False):
    items: list[_ShownField]


class _VolumeClaim(TypedDict, total=False):
    claimName: str


class _Volume(TypedDict, total=False):
    name: Required[str]
    persistentVolumeClaim: _VolumeClaim
    downwardAPI: _Downward


class Taint(TypedDict, total=False):
    """Or a toleration."""

    key: str
    operator: str
    value: str
    effect: str
    tolerationSeconds: Int64


class PodSpecShape(TypedDict, total=False):
    containers: list[_Container]
    initContainers: list[_Container]
    volumes: list[_Volume]
    tolerations: list[Taint]
    affinity: Affinity
    resources: _Resources
    topologySpreadConstraints: list[Document]
    nodeName: str
    nodeSelector: dict[str, str]
    restartPolicy: str
    serviceAccount: str
    serviceAccountName: str
    activeDeadlineSeconds: Int32
    terminationGracePeriodSeconds: Int32


class _ContainerStatus(TypedDict, total=False):
    ready: bool
    state: dict[str, Document]


class _Status(TypedDict, total=False):
    phase: str
    conditions: list[Condition]
    containerStatuses: list[_ContainerStatus]


class _Pod(TypedDict, total=False):
    spec: PodSpecShape
    status: _Status


def prepare_pod(pod: Document, old: Document | None) -> None:
    check_shape(pod, _Pod, "the pod")
    spec = pod.get("spec", {})
    if old is None:
        account = spec.get("serviceAccountName") or spec.get("serviceAccount") or "default"
        # Admission looks the account up. The real cluster may have any that is well named.
        if not is_dns_name(account):
            raise Rejected(f"serviceaccount {account!r} not found")
        spec["serviceAccountName"] = account
    spec = pod["spec"] = with_defaults(spec, "spec")
    for container in _containers(spec):
        if limits := container["resources"].get("limits"):
            container["resources"]["requests"] = limits | container["resources"].get("requests", {})
    given = spec.get("tolerations", [])
    spec["tolerations"] = given + [
        {"key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for taint in _TAINTS
        if not any(toleration.get("key", "") in ("", taint) for toleration in given)
    ]
    spec |= _POD_DEFAULTS | spec
    if old is None:
        pod["status"] = {"phase": "Pending"}
    elif _fixed_part(spec, old["spec"]) != _fixed_part(old["spec"], old["spec"]):
        why = "pod updates may not change fields other than images, tolerations and deadlines"
        raise InvalidRequest(f"spec: {why}")
    pod.setdefault("status", {})["qosClass"] = _quality_of_service(spec)


def with_defaults(spec: Document, place: str) -> Document:
    """Also checks it. It edits the lists in `spec`, which has the shape `PodSpecShape`."""
    if "resourceClaims" in spec:
        raise NotModelled(f"the field {place}.resourceClaims")
    # The server cannot even decode a malformed quantity, so that error comes first.
    for container in _containers(spec):
        _fill_container(container)
    if "resources" in spec:
        spec["resources"] = _canonical_amounts(spec["resources"])
    for volume in spec.get("volumes", ()):
        if len(volume) == 1:
            volume["emptyDir"] = {}
        if "downwardAPI" in volume:
            volume["downwardAPI"].setdefault("defaultMode", 0o644)
            for item in volume["downwardAPI"].get("items", ()):
                item.get("fieldRef", {}).setdefault("apiVersion", "v1")
        if "persistentVolumeClaim" in volume:
            claim = volume["persistentVolumeClaim"].get("claimName")
            require(claim, f"{place}.volumes.persistentVolumeClaim.claimName", "required")
    if account := spec.get("serviceAccountName") or spec.get("serviceAccount"):
        require(is_dns_name(account), f"{place}.serviceAccountName", "must be a DNS name")
        spec |= {"serviceAccountName": account, "serviceAccount": account}
    spec = _TEMPLATE_DEFAULTS | spec
    _check_spec(spec, place)
    return spec


def requested(spec: Document, kind: str, name: str) -> Fraction:
    """`kind` is "limits" or "requests". Init containers run one by one, before the others."""
    if name in (of_the_pod := spec.get("resources", {}).get(kind, {})):
        return value_of(of_the_pod[name])
    main, init = (
        [value_of(it["resources"].get(kind, {}).get(name, "0")) for it in spec.get(key, ())]
        for key in ("containers", "initContainers")
    )
    return Fraction(max([sum(main), *init]))


def requests_of(spec: Document) -> dict[str, Fraction]:
    """All that the scheduler must find room for."""
    parts = (it.get("resources", {}) for it in (spec, *_containers(spec)))
    names = {name for part in parts for name in part.get("requests", ())}
    return {name: requested(spec, "requests", name) for name in sorted(names)}


def _containers(spec: Document) -> list[Document]:
    return [*spec.get("containers", ()), *spec.get("initContainers", ())]


def _canonical_amounts(given: Document) -> Document:
    return {
        kind: {name: canonical(str(amount)) for name, amount in given[kind].items()}
        for kind in ("limits", "requests")
        if kind in given
    }


def _fill_container(container: Document) -> None:
    container["resources"] = _canonical_amounts(container.get("resources", {}))
    for variable in container.get("env", ()):
        if variable.get("value") == "":
            del variable["value"]
    for port in container.get("ports", ()):
        port.setdefault("protocol", "TCP")
    last_part = container.get("image", "").rpartition("/")[2]
    is_pinned = ":" in last_part and not last_part.endswith(":latest")
    container.setdefault("name", "")
    container.setdefault("imagePullPolicy", "IfNotPresent" if is_pinned else "Always")
    container.setdefault("terminationMessagePath", "/dev/termination-log")
    container.setdefault("terminationMessagePolicy", "File")


def _check_spec(spec: Document, place: str) -> None:
    require("containers" in spec, f"{place}.containers", "required")
    is_policy = spec["restartPolicy"] in ("Always", "OnFailure", "Never")
    require(is_policy, f"{place}.restartPolicy", "must be Always, OnFailure or Never")
    require(spec.get("activeDeadlineSeconds", 1) > 0, f"{place}.activeDeadlineSeconds", "below 1")
    volumes, names = [volume["name"] for volume in spec.get("volumes", ())], set()
    for key in ("containers", "initContainers"):
        for index, container in enumerate(spec.get(key, ())):
            at, name = f"{place}.{key}[{index}]", container["name"]
            is_free = name not in names and is_dns_label(name)
            require(is_free, f"{at}.name", "must be a DNS label that no other container has")
            names.add(name)
            _check_container(container, at, volumes)


def _check_container(container: Document, place: str, volumes: list[str]) -> None:
    image, mounts = container.get("image", ""), container.get("volumeMounts", ())
    require(image and image == image.strip(), f"{place}.image", "required, with no space around it")
    for variable in container.get("env", ()):
        if not _VARIABLE_NAME.fullmatch(variable["name"]):
            raise InvalidRequest(f"{place}.env: {variable['name']!r} is not a name")
    at, folders = f"{place}.volumeMounts", {mount["mountPath"] for mount in mounts} - {""}
    require(all(mount["name"] in volumes for mount in mounts), at, "each must name a volume")
    require(len(folders) == len(mounts), at, "each needs a folder of its own")
    limits, requests = (container["resources"].get(kind, {}) for kind in ("limits", "requests"))
    for name in limits | requests:
        limit = value_of(limits[name]) if name in limits else None
        request = value_of(requests[name]) if name in requests else limit
        at = f"{place}.resources"
        require(min(limit or 0, request or 0) >= 0, at, f"{name}: must be 0 or more")
        if name in _BUILT_IN_RESOURCES or name.startswith("hugepages-"):
            is_within = limit is None or request is None or request <= limit
            require(is_within, at, f"{name}: the request is above the limit")
        elif "/" not in name or not is_key(name):
            raise InvalidRequest(f"{at}: {name}: must be a standard resource or have a domain")
        elif limit is None or request != limit or limit != int(limit):
            raise InvalidRequest(f"{at}: {name}: needs a whole limit, and a request equal to it")


def _fixed_part(spec: Document, old: Document) -> Document:
    free = PLACEMENT if "schedulingGates" in old else ("tolerations",)
    fixed = {k: v for k, v in spec.items() if k not in (*free, "activeDeadlineSeconds")}
    for key in ("containers", "initContainers"):
        fixed[key] = [container | {"image": ""} for container in spec.get(key, ())]
    return fixed


def _quality_of_service(spec: Document) -> str:
    amounts = [
        [container["resources"].get(kind, {}).get(name, "0") for kind in ("requests", "limits")]
        for container in _containers(spec)
        for name in ("cpu", "memory")
    ]
    if all(pair == ["0", "0"] for pair in amounts):
        return "BestEffort"
    is_guaranteed = all(request == limit != "0" for request, limit in amounts)
    return "Guaranteed" if is_guaranteed else "Burstable"
