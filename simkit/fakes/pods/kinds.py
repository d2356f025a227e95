"""The kinds of object that the API server keeps."""

from dataclasses import dataclass
from functools import cached_property

from simkit.ports.pod_documents import Document

# Each entry is a kind, its traits and its short name. The traits:
#   c  belongs to no namespace          s  has the status subresource    g  counts generations
#   r  a delete returns the object      u  a PUT may create it           a  is in `kubectl get all`
#   p  its name is any path segment     x  has the scale subresource
_TABLE = {
    "v1": """Pod:sgra:po Namespace:cs:ns Node:cs:no ConfigMap::cm Secret Service:srua:svc
        ServiceAccount:r:sa Event:up:ev Endpoints:u:ep PersistentVolume:csr:pv PodTemplate:gr
        PersistentVolumeClaim:sr:pvc ResourceQuota:sr:quota LimitRange:u:limits
        ReplicationController:sga:rc""",
    "apps/v1": """Deployment:sgax:deploy ReplicaSet:sgax:rs StatefulSet:sgax:sts DaemonSet:sga:ds
        ControllerRevision""",
    "batch/v1": "Job:sga CronJob:sga:cj",
    "coordination.k8s.io/v1": "Lease:u",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition:csg:crd",
    "admissionregistration.k8s.io/v1": """MutatingWebhookConfiguration:cg
        ValidatingWebhookConfiguration:cg ValidatingAdmissionPolicy:csg
        ValidatingAdmissionPolicyBinding:cg""",
    "apiregistration.k8s.io/v1": "APIService:csp",
    "autoscaling/v2": "HorizontalPodAutoscaler:sa:hpa",
    "certificates.k8s.io/v1": "CertificateSigningRequest:csp:csr",
    "discovery.k8s.io/v1": "EndpointSlice:g",
    "events.k8s.io/v1": "Event:u",
    "flowcontrol.apiserver.k8s.io/v1": "FlowSchema:csg PriorityLevelConfiguration:csg",
    "networking.k8s.io/v1": """Ingress:sg:ing IngressClass:cg NetworkPolicy:g:netpol IPAddress:cp:ip
        ServiceCIDR:cs""",
    "node.k8s.io/v1": "RuntimeClass:cu",
    "policy/v1": "PodDisruptionBudget:sg:pdb",
    "rbac.authorization.k8s.io/v1": "Role:up RoleBinding:up ClusterRole:cup ClusterRoleBinding:cup",
    "resource.k8s.io/v1": """DeviceClass:cgr ResourceClaim:sr ResourceClaimTemplate:r
        ResourceSlice:cgr""",
    "scheduling.k8s.io/v1": "PriorityClass:cg:pc",
    "storage.k8s.io/v1": """StorageClass:cr:sc CSIDriver:cr CSINode:cr CSIStorageCapacity
        VolumeAttachment:csr VolumeAttributesClass:cr:vac""",
}


@dataclass(eq=False)
class Kind:
    """One version of a kind. All versions share their objects, which `resource` names."""

    name: str
    plural: str
    api_version: str
    traits: str = ""
    short_names: tuple[str, ...] = ()
    # Of a custom resource: its entry in the definition's `versions`, and the definition's `names`.
    custom: Document | None = None

    def __post_init__(self) -> None:
        self.group, _, self.version = self.api_version.rpartition("/")
        self.resource = f"{self.plural}.{self.group}".rstrip(".")
        self.singular: str = (self.custom or {}).get("singular", self.name.lower())
        self.is_namespaced = "c" not in self.traits
        self.has_status = "s" in self.traits
        self.has_generation = "g" in self.traits
        self.has_scale = "x" in self.traits
        self.delete_returns_object = "r" in self.traits
        self.put_may_create = "u" in self.traits
        self.takes_any_name = "p" in self.traits
        self.categories = (self.custom or {}).get("categories", ["all"] * ("a" in self.traits))

    @property
    def schema(self) -> Document | None:
        return self.custom["schema"]["openAPIV3Schema"] if self.custom else None

    @cached_property
    def has_cel_rules(self) -> bool:
        return _has_cel(self.schema)


def _has_cel(schema: object) -> bool:
    if not isinstance(schema, dict):
        return False
    inner = [schema.get("items"), schema.get("additionalProperties")]
    inner += schema.get("properties", {}).values()
    return bool(schema.get("x-kubernetes-validations")) or any(map(_has_cel, inner))


def _built_in(api_version: str, name: str, traits: str = "", *short_names: str) -> Kind:
    plural = name.lower()
    if plural.endswith("y"):
        plural = plural[:-1] + "ies"
    elif plural.endswith("ss"):
        plural += "es"
    elif not plural.endswith("s"):
        plural += "s"
    return Kind(name, plural, api_version, traits, short_names)


def kinds_defined_by(definition: Document) -> list[Kind]:
    spec, kinds = definition["spec"], []
    names = spec["names"]
    for version in spec["versions"]:
        traits = "g" + "c" * (spec["scope"] == "Cluster")
        traits += "s" * ("status" in (version.get("subresources") or {}))
        api_version, short = f"{spec['group']}/{version['name']}", names.get("shortNames", ())
        custom = version | names
        kinds.append(Kind(names["kind"], names["plural"], api_version, traits, (*short,), custom))
    return [kind for kind in kinds if kind.custom and kind.custom.get("served")]


# By API version and plural.
BUILT_IN = {
    (api_version, kind.plural): kind
    for api_version, entries in _TABLE.items()
    for kind in (_built_in(api_version, *entry.split(":")) for entry in entries.split())
}
POD = BUILT_IN["v1", "pods"]
NODE = BUILT_IN["v1", "nodes"]
NAMESPACE = BUILT_IN["v1", "namespaces"]
VOLUME_CLAIM = BUILT_IN["v1", "persistentvolumeclaims"]
SERVICE = BUILT_IN["v1", "services"]
QUOTA = BUILT_IN["v1", "resourcequotas"]
LIMIT_RANGE = BUILT_IN["v1", "limitranges"]
LEASE = BUILT_IN["coordination.k8s.io/v1", "leases"]
JOB = BUILT_IN["batch/v1", "jobs"]
DEPLOYMENT = BUILT_IN["apps/v1", "deployments"]
REPLICA_SET = BUILT_IN["apps/v1", "replicasets"]
STATEFUL_SET = BUILT_IN["apps/v1", "statefulsets"]
DAEMON_SET = BUILT_IN["apps/v1", "daemonsets"]
WITH_PODS = (POD, JOB, DEPLOYMENT, REPLICA_SET, STATEFUL_SET, DAEMON_SET)
DISRUPTION_BUDGET = BUILT_IN["policy/v1", "poddisruptionbudgets"]
DEFINITION = BUILT_IN["apiextensions.k8s.io/v1", "customresourcedefinitions"]
