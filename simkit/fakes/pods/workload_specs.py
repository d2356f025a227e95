"""The kinds that make pods: the defaults that the server fills in, and what it refuses."""

import re
from datetime import datetime
from typing import Annotated, Required, TypedDict

import msgspec

from simkit.fakes.pods.kinds import POD
from simkit.fakes.pods.pod_specs import PLACEMENT, PodSpecShape, with_defaults
from simkit.fakes.pods.rules import (
    Condition,
    Int32,
    Metadata,
    NotModelled,
    check_metadata,
    check_shape,
    require,
)
from simkit.fakes.pods.selectors import LabelSelector, parse_selector, selector_text
from simkit.ports.pod_documents import Document

MAX_PODS = 5000  # For one object. Each is kept in memory.
_COUNTS = ("replicas", "parallelism", "completions")
_LIMITS = ("backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished")
_JOB_RULES = ("podFailurePolicy", "successPolicy", "backoffLimitPerIndex", "maxFailedIndexes")
_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class _Template(TypedDict, total=False):
    metadata: Metadata
    spec: PodSpecShape


class _Strategy(TypedDict, total=False):
    type: str
    rollingUpdate: dict[str, Int32 | str]


class _Named(TypedDict):
    name: str


class _ClaimTemplate(TypedDict, total=False):
    metadata: Required[_Named]


class _Spec(TypedDict, total=False):
    template: _Template
    selector: LabelSelector
    replicas: Int32
    parallelism: Int32
    completions: Int32
    backoffLimit: Int32
    activeDeadlineSeconds: Int32
    ttlSecondsAfterFinished: Int32
    revisionHistoryLimit: Int32
    suspend: bool
    paused: bool
    manualSelector: bool
    strategy: _Strategy
    updateStrategy: _Strategy
    volumeClaimTemplates: list[_ClaimTemplate]


class _Condition(Condition, total=False):
    lastTransitionTime: _Time


class _Status(TypedDict, total=False):
    conditions: list[_Condition]
    startTime: _Time
    succeeded: Int32
    failed: Int32
    replicas: Int32
    readyReplicas: Int32
    completedIndexes: Annotated[str, msgspec.Meta(pattern=r"^(\d{1,4}(-\d{1,4})?(,|$))*$")]


class _Workload(TypedDict, total=False):
    spec: _Spec
    status: _Status


def prepare_job(job: Document, old: Document | None) -> None:
    spec = _decoded(job)
    for key in _JOB_RULES:
        if key in spec:
            raise NotModelled(f"the field spec.{key} of a Job")
    if "parallelism" not in spec:
        spec.setdefault("completions", 1)
    defaults = {"parallelism": 1, "backoffLimit": 6, "completionMode": "NonIndexed"}
    defaults |= {"suspend": False, "manualSelector": False}
    spec |= defaults | {"podReplacementPolicy": "TerminatingOrFailed"} | spec
    metadata, template = job["metadata"], spec["template"]
    if old is None and not spec["manualSelector"]:
        own = {"controller-uid": metadata["uid"], "job-name": metadata["name"]}
        own |= {f"batch.kubernetes.io/{key}": value for key, value in own.items()}
        template["metadata"]["labels"] = own | template["metadata"].get("labels", {})
        generated = {"matchLabels": {"batch.kubernetes.io/controller-uid": metadata["uid"]}}
        is_generated = spec.setdefault("selector", generated) == generated
        require(is_generated, "spec.selector", "may be given only with manualSelector")
    if labels := template["metadata"].get("labels"):
        metadata.setdefault("labels", labels)
    _check(job, old, ("Never", "OnFailure"))
    modes = ("NonIndexed", "Indexed") if "completions" in spec else ("NonIndexed",)
    why = "must be NonIndexed, or Indexed with completions"
    require(spec["completionMode"] in modes, "spec.completionMode", why)
    if old is not None:
        is_movable = old["spec"]["suspend"] and "startTime" not in old["status"]
        now, then = (_fixed_in_job(it["spec"], is_movable) for it in (job, old))
        for key in now:
            require(now[key] == then[key], f"spec.{key}", "field is immutable")


def prepare_replica_set(replica_set: Document, old: Document | None) -> None:
    _decoded(replica_set).setdefault("replicas", 1)
    replica_set["status"].setdefault("replicas", 0)
    _check(replica_set, old)


def prepare_deployment(deployment: Document, old: Document | None) -> None:
    spec = _decoded(deployment)
    spec |= {"replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600} | spec
    strategy = spec.setdefault("strategy", {})
    if strategy.setdefault("type", "RollingUpdate") == "RollingUpdate":
        given = strategy.get("rollingUpdate", {})
        strategy["rollingUpdate"] = {"maxUnavailable": "25%", "maxSurge": "25%"} | given
        for key in ("maxUnavailable", "maxSurge"):
            check_share(strategy["rollingUpdate"][key], f"spec.strategy.rollingUpdate.{key}")
    else:
        why = "must be RollingUpdate, or Recreate with no rollingUpdate"
        require(strategy == {"type": "Recreate"}, "spec.strategy", why)
    _check(deployment, old)


def prepare_stateful_set(stateful_set: Document, old: Document | None) -> None:
    spec = _decoded(stateful_set)
    spec |= {"replicas": 1, "podManagementPolicy": "OrderedReady", "serviceName": ""} | spec
    strategy = spec.setdefault("updateStrategy", {})
    strategy.setdefault("type", "RollingUpdate")
    if spec.get("ordinals") or strategy.get("rollingUpdate", {}).get("partition"):
        raise NotModelled("a StatefulSet with ordinals or a partition")
    stateful_set["status"] = {"replicas": 0, "availableReplicas": 0} | stateful_set["status"]
    # Its pods get a volume for each claim, which the template may therefore mount.
    pod = spec["template"]["spec"]
    own = pod.pop("volumes", [])
    claimed = [{"name": it["metadata"]["name"]} for it in spec.get("volumeClaimTemplates", ())]
    pod["volumes"] = own + claimed
    _check(stateful_set, old)
    del spec["template"]["spec"]["volumes"]
    spec["template"]["spec"] |= {"volumes": own} if own else {}


def prepare_daemon_set(daemon_set: Document, old: Document | None) -> None:
    _decoded(daemon_set).setdefault("updateStrategy", {}).setdefault("type", "RollingUpdate")
    counts = ("currentNumberScheduled", "desiredNumberScheduled", "numberMisscheduled")
    daemon_set["status"] = dict.fromkeys((*counts, "numberReady"), 0) | daemon_set["status"]
    _check(daemon_set, old)


def prepare_idle(document: Document, old: Document | None) -> None:
    """A CronJob or a ReplicationController. No controller here makes their pods."""
    spec = _decoded(document, has_template=False)
    if not (spec.get("suspend") or spec.get("replicas") == 0):
        raise NotModelled(f"a {document['kind']} that would make pods")


def check_share(share: int | str, place: str) -> None:
    pattern = r"[0-9]{1,4}%" if isinstance(share, str) else r"[0-9]+"
    require(re.fullmatch(pattern, str(share)), place, "must be a count or a percentage")


def share_of(total: int, share: int | str, *, rounds_up: bool) -> int:
    if isinstance(share, int):
        return share
    return (total * int(share[:-1]) + 99 * rounds_up) // 100


def _decoded(document: Document, *, has_template: bool = True) -> Document:
    check_shape(document, _Workload, f"the {document['kind']}")
    document.setdefault("status", {})
    spec: Document = document.setdefault("spec", {})
    if has_template:
        spec["template"] = {"metadata": {}, "spec": {}} | spec.get("template", {})
    return spec


def _check(
    document: Document, old: Document | None, policies: tuple[str, ...] = ("Always",)
) -> None:
    spec = document["spec"]
    template, selector = spec["template"], selector_text(spec.get("selector", {}))
    template["spec"] = with_defaults(template["spec"], "spec.template.spec")
    check_metadata(POD, template["metadata"], "spec.template")
    is_allowed = template["spec"]["restartPolicy"] in policies
    require(is_allowed, "spec.template.spec.restartPolicy", f"must be {' or '.join(policies)}")
    require(selector, "spec.selector", "required")
    is_selected = parse_selector(selector)(template["metadata"].get("labels", {}))
    require(is_selected, "spec.template.metadata.labels", "the selector does not match them")
    require(not old or old["spec"]["selector"] == spec["selector"], "spec.selector", "immutable")
    for key in (*_COUNTS, *_LIMITS, "revisionHistoryLimit"):
        require(spec.get(key, 0) >= 0, f"spec.{key}", "must be 0 or more")
        if key in _COUNTS and spec.get(key, 0) > MAX_PODS:
            raise NotModelled(f"spec.{key} above {MAX_PODS}")


def _fixed_in_job(spec: Document, is_movable: bool) -> Document:
    template = spec["template"]
    if is_movable:
        template = {key: value for key, value in template["spec"].items() if key not in PLACEMENT}
    is_elastic = spec["completionMode"] == "Indexed"
    completions = None if is_elastic else spec.get("completions")
    return {
        "template": template,
        "completionMode": spec["completionMode"],
        "completions": completions,
    }
