"""The pod port's values as the Kubernetes API's JSON, and back."""

from datetime import UTC, datetime
from typing import Any, get_args

from simkit.ports.pods import LeaderLease, Phase, Pod, PodSpec

Document = dict[str, Any]
LEASE_API = "coordination.k8s.io/v1"
_WORKSPACE = "workspace"
_ANNOTATIONS = "annotations"
_OTHERS_METADATA = ("labels", "annotations", "ownerReferences", "finalizers")


def pod_document(pod: Pod) -> Document:
    """What a create sends."""
    metadata = {
        "name": pod.name,
        "namespace": pod.namespace,
        "labels": dict(pod.labels),
        "annotations": dict(pod.annotations),
        "finalizers": list(pod.finalizers),
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": spec_document(pod.spec),
    }


def spec_document(spec: PodSpec) -> Document:
    claim = {"persistentVolumeClaim": {"claimName": spec.claim}}
    source: Document = {"emptyDir": {}} if spec.claim is None else claim
    volumes: list[Document] = [{"name": _WORKSPACE, **source}]
    mounts = [{"name": _WORKSPACE, "mountPath": spec.mount_path}]
    if spec.annotations_path is not None:
        # The whole folder is mounted, since a file mounted alone is never updated.
        folder, _, file = spec.annotations_path.rpartition("/")
        item = {"path": file, "fieldRef": {"fieldPath": "metadata.annotations"}}
        volumes.append({"name": _ANNOTATIONS, "downwardAPI": {"items": [item]}})
        mounts.append({"name": _ANNOTATIONS, "mountPath": folder})
    container = {
        "name": spec.container,
        "image": spec.image,
        "env": [{"name": name, "value": _literal(value)} for name, value in spec.env.items()],
        "resources": {"limits": dict(spec.limits), "requests": dict(spec.requests)},
        "volumeMounts": mounts,
        **({"command": [*map(_literal, spec.command)]} if spec.command else {}),
    }
    return {
        "restartPolicy": "Never",
        "serviceAccountName": spec.service_account,
        "containers": [container],
        "volumes": volumes,
    }


def read_pod(document: Document, known_spec: PodSpec | None = None) -> Pod:
    metadata, spec = document["metadata"], document["spec"]
    phase = document.get("status", {}).get("phase", "Pending")
    return Pod(
        metadata["namespace"],
        metadata["name"],
        known_spec or read_spec(spec),
        metadata.get("labels", {}),
        metadata.get("annotations", {}),
        tuple(metadata.get("finalizers", ())),
        metadata["uid"],
        metadata["resourceVersion"],
        phase if phase in get_args(Phase) else "Unknown",
        spec.get("nodeName") or None,
        "deletionTimestamp" in metadata,
    )


def main_container(spec: Document) -> Document:
    """The first one with a device, such as a GPU. A webhook may put a sidecar ahead of it."""
    containers: list[Document] = spec["containers"]
    mounting = (c for c in containers for m in c.get("volumeMounts", ()) if m["name"] == _WORKSPACE)
    return next(filter(has_device, containers), next(mounting, containers[0]))


def has_device(container: Document) -> bool:
    return any("/" in name for kind in container.get("resources", {}).values() for name in kind)


def read_spec(spec: Document) -> PodSpec:
    """Any pod can be read. What `PodSpec` has no field for is left out."""
    container = main_container(spec)
    paths = {mount["name"]: mount["mountPath"] for mount in container.get("volumeMounts", ())}
    volumes = [volume for volume in spec.get("volumes", ()) if volume["name"] in paths]
    claimed = next((volume for volume in volumes if "persistentVolumeClaim" in volume), None)
    shown = (
        f"{paths[volume['name']]}/{item['path']}"
        for volume in volumes
        for item in volume.get("downwardAPI", {}).get("items", ())
        if item.get("fieldRef", {}).get("fieldPath") == "metadata.annotations"
    )
    env = [entry for entry in container.get("env", ()) if "valueFrom" not in entry]
    resources = container.get("resources", {})
    return PodSpec(
        container.get("image", ""),
        spec.get("serviceAccountName") or "default",
        {entry["name"]: entry.get("value", "").replace("$$", "$") for entry in env},
        resources.get("limits", {}),
        resources.get("requests", {}),
        claimed["persistentVolumeClaim"].get("claimName", "") if claimed else None,
        paths.get(claimed["name"] if claimed else _WORKSPACE, PodSpec.mount_path),
        next(shown, None),
        container["name"],
        tuple(word.replace("$$", "$") for word in container.get("command") or ()),
    )


def lease_document(lease: LeaderLease, old: Document | None = None) -> Document:
    """What the port has no field for is carried over from `old`."""
    before = old["metadata"] if old else {}
    kept = {key: before[key] for key in _OTHERS_METADATA if key in before}
    metadata = {"name": lease.name, "namespace": lease.namespace, **kept}
    identity = {"uid": lease.uid, "resourceVersion": lease.resource_version}
    times = {"acquireTime": lease.acquired_at, "renewTime": lease.renewed_at}
    return {
        "kind": "Lease",
        "apiVersion": LEASE_API,
        "metadata": metadata | {key: value for key, value in identity.items() if value},
        "spec": {
            "holderIdentity": lease.holder,
            "leaseDurationSeconds": lease.duration_s,
            **{key: _micro_time(value) for key, value in times.items() if value},
            "leaseTransitions": lease.transitions,
        },
    }


def read_lease(document: Document) -> LeaderLease:
    metadata, spec = document["metadata"], document.get("spec", {})
    acquired_at, renewed_at = (
        datetime.fromisoformat(spec[key]).timestamp() if spec.get(key) else 0.0
        for key in ("acquireTime", "renewTime")
    )
    return LeaderLease(
        metadata["namespace"],
        metadata["name"],
        spec.get("holderIdentity", ""),
        spec.get("leaseDurationSeconds", 0),
        acquired_at,
        renewed_at,
        spec.get("leaseTransitions", 0),
        metadata.get("uid", ""),
        metadata.get("resourceVersion", ""),
    )


def _literal(value: object) -> object:
    """The kubelet expands "$(NAME)", and reads "$$" as "$". The server refuses what is not text."""
    return value.replace("$", "$$") if isinstance(value, str) else value


def _micro_time(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
