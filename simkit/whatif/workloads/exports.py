"""Cells that no single key of a pod, or of a job in `sacct --json`, gives."""

import re
from collections import Counter
from typing import Any

# The headings of those cells.
POD_END, POD_GPUS, POD_GPU_TYPE = "containers' finishedAt", "containers' GPUs", "node selector"
POD_NAME = "namespace and name"
SLURM_TIMES = ("time.eligible", "time.submission", "time.start", "time.end")

_GPU_RESOURCE = re.compile(r"([\w.-]+)/(?:gpu(?:\.shared)?|mig-(.+)|i915|xe|gaudi)")
# The labels by which NVIDIA's operator, GKE, EKS, Karpenter and CoreWeave name a node's GPU.
_TYPE_LABEL = re.compile(
    r"(?:^|[/.-])(?:accelerator|gpu[._-](?:product|type|name|model))$|^gpu\.nvidia\.com/class$"
)


def derived_cells(record: dict[str, Any]) -> dict[str, str]:
    if isinstance(_at(record, "spec", "containers"), list):
        return _of_pod(record)
    if isinstance(record.get("tres"), dict) and _at(record, "time", "submission") is not None:
        return _of_slurm_job(record)
    return {}


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _list_at(value: Any, *path: str) -> list[Any]:
    return found if isinstance(found := _at(value, *path), list) else []


def _table_at(value: Any, *path: str) -> dict[str, Any]:
    return found if isinstance(found := _at(value, *path), dict) else {}


def _of_pod(pod: dict[str, Any]) -> dict[str, str]:
    ends = []
    if str(_at(pod, "status", "phase")).strip().lower() in ("succeeded", "failed"):
        statuses = _list_at(pod, "status", "containerStatuses")
        statuses = statuses + _list_at(pod, "status", "initContainerStatuses")
        ends = [_at(status, "state", "terminated", "finishedAt") for status in statuses]
        # An evicted pod may have lost its containers' states.
        if not any(ends):
            ends = [_at(c, "lastTransitionTime") for c in _list_at(pod, "status", "conditions")]
    return {
        POD_NAME: f"{_at(pod, 'metadata', 'namespace')}/{_at(pod, 'metadata', 'name')}",
        "status.startTime": str(_at(pod, "status", "startTime") or ""),
        POD_END: max((str(end) for end in ends if end), default=""),
        POD_GPUS: _pod_gpus(pod),
        POD_GPU_TYPE: _pod_gpu_types(pod),
    }


def _pod_gpus(pod: dict[str, Any]) -> str:
    """As the scheduler counts: the containers together, or the largest init container."""
    inits = _list_at(pod, "spec", "initContainers")
    sidecars = [each for each in inits if _at(each, "restartPolicy") == "Always"]
    total: Counter[str] = Counter()
    try:
        for container in _list_at(pod, "spec", "containers") + sidecars:
            total += _container_gpus(container)
        for container in inits:
            total |= _container_gpus(container)
    except ValueError as error:
        return str(error)
    return ",".join(f"{name}={count}" for name, count in total.items()) or "0"


def _container_gpus(container: Any) -> Counter[str]:
    counts: Counter[str] = Counter()
    asked = _table_at(container, "resources", "requests")
    for resource, count in (asked | _table_at(container, "resources", "limits")).items():
        if found := _GPU_RESOURCE.fullmatch(resource.strip().lower()):
            if not re.fullmatch(r"\d{1,9}(\.0)?", str(count).strip()):
                raise ValueError(f"{resource}={count}")
            kind = f"mig-{found[2]}" if found[2] else found[1].split(".")[-2:][0]
            counts["gpu" if kind == "nvidia" else f"gpu:{kind}"] += int(float(count))
    return counts


def _pod_gpu_types(pod: dict[str, Any]) -> str:
    selector = _table_at(pod, "spec", "nodeSelector")
    types = [value for label, value in selector.items() if _TYPE_LABEL.search(label)]
    required = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    allowed = [
        value
        for term in _list_at(pod, "spec", *required, "nodeSelectorTerms")
        for rule in _list_at(term, "matchExpressions")
        if _at(rule, "operator") == "In" and _TYPE_LABEL.search(str(_at(rule, "key")))
        for value in _list_at(rule, "values")
    ]
    return "|".join(map(str, types[:1] or allowed))


def _of_slurm_job(job: dict[str, Any]) -> dict[str, str]:
    cells = {}
    for name in (*SLURM_TIMES, "time.elapsed", "priority"):
        value = _at(job, *name.split("."))
        # Later versions wrap a number, to say whether it is set.
        if isinstance(value, dict):
            value = value.get("number") if value.get("set") and not value.get("infinite") else None
        is_unset = name in SLURM_TIMES and str(value) in ("0", "4294967294", "4294967295")
        cells[name] = "" if value is None or is_unset else str(value).strip()
    for which in ("allocated", "requested"):
        cells[f"tres.{which}"] = ",".join(
            "/".join(str(part) for key in ("type", "name") if (part := _at(each, key)))
            + f"={_at(each, 'count')}"
            for each in _list_at(job, "tres", which)
        )
    return cells
