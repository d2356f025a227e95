"""What the API server accepts: names, labels, resources and selectors."""

import functools
import re
from collections.abc import Callable, Mapping

from simkit.fakes.pods.quantities import value_of
from simkit.ports import InvalidRequest
from simkit.ports.pods import GPU, Pod, PodSpec, is_dns_label, is_dns_name

Selector = Callable[[Mapping[str, str]], bool]
MAX_ANNOTATION_BYTES = 256 * 1024
_WORD = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_STANDARD_FINALIZERS = ("kubernetes", "orphan", "foregroundDeletion")
_BUILT_IN_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_TERM = re.compile(
    r"\s*(?:(?P<absent>!)\s*)?(?P<key>[^\s=!,()]+)"
    r"(?:\s*(?P<sign>!=|==?)\s*(?P<value>[^\s,]*)|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?"
    r"\s*(?:,(?=.)|$)"
)


def check_new(pod: Pod) -> None:
    spec = pod.spec
    # The server cannot even decode a pod with a malformed quantity, so that error comes first.
    for text in (*spec.limits.values(), *spec.requests.values()):
        value_of(text)
    check_metadata(pod)
    if not is_dns_name(pod.name):
        raise InvalidRequest("metadata.name: must be a lower-case DNS name of at most 253")
    if not is_dns_label(spec.container):
        raise InvalidRequest("spec.containers[0].name: must be a DNS label")
    if not spec.image or spec.image != spec.image.strip():
        raise InvalidRequest("spec.containers[0].image: required, with no space around it")
    if not is_dns_name(spec.service_account):
        raise InvalidRequest("spec.serviceAccountName: must be a DNS name")
    if spec.claim == "":
        raise InvalidRequest("spec.volumes[0].persistentVolumeClaim.claimName: required")
    for name, value in spec.env.items():
        if not re.fullmatch(r"[ -<>-~]+", name) or not isinstance(value, str):
            raise InvalidRequest(
                f"spec.containers[0].env: {name!r} is not a name with a text value"
            )
    _check_resources(spec)
    folders = [spec.mount_path]
    if spec.annotations_path is not None:
        folders.append(spec.annotations_path.rpartition("/")[0])
    if "" in folders or len(set(folders)) < len(folders):
        raise InvalidRequest("spec.containers[0].volumeMounts: each needs a folder of its own")


def check_labels(labels: Mapping[str, str]) -> None:
    for key, value in labels.items():
        if not (_is_key(key) and _is_value(value)):
            raise InvalidRequest(f"metadata.labels: {key}={value!r} is too long or malformed")


def check_metadata(pod: Pod) -> None:
    check_labels(pod.labels)
    for key, value in pod.annotations.items():
        if not (_is_key(key.lower()) and isinstance(value, str)):
            raise InvalidRequest(f"metadata.annotations: {key!r} is not a key with a text value")
    size = sum(len((k + v).encode(errors="replace")) for k, v in pod.annotations.items())
    if size > MAX_ANNOTATION_BYTES:
        raise InvalidRequest(f"metadata.annotations: more than {MAX_ANNOTATION_BYTES} bytes")
    for name in pod.finalizers:
        if not _is_key(name) or ("/" not in name and name not in _STANDARD_FINALIZERS):
            raise InvalidRequest(f"metadata.finalizers: {name!r} is not a name with a domain")


def gpus_of(pod: Pod) -> int:
    return int(value_of(pod.spec.limits.get(GPU, "0")))


@functools.lru_cache(maxsize=256)
def parse_selector(text: str) -> Selector:
    # Each term is a key, the values that it names (None for any), and whether it wants a match.
    terms: list[tuple[str, list[str] | None, bool]] = []
    position = 0
    while text[position:].strip():
        term = _TERM.match(text, position)
        if term is None or not _is_key(term["key"]):
            raise InvalidRequest(f"cannot parse the selector {text!r} at column {position + 1}")
        listed = term["value"] if term["sign"] else term["values"]
        values = None if listed is None else [value.strip() for value in listed.split(",")]
        if values is not None and (term["absent"] or not all(map(_is_value, values))):
            raise InvalidRequest(f"the selector {text!r} has a bad term for {term['key']}")
        negative = term["absent"] or term["sign"] == "!=" or term["word"] == "notin"
        terms.append((term["key"], values, not negative))
        position = term.end()
    return lambda labels: all(
        (key in labels and (values is None or labels[key] in values)) is wanted
        for key, values, wanted in terms
    )


@functools.lru_cache(maxsize=256)
def _is_key(key: str) -> bool:
    prefix, slash, name = key.rpartition("/")
    return (not slash or is_dns_name(prefix)) and _WORD.fullmatch(name) is not None


def _is_value(value: object) -> bool:
    return isinstance(value, str) and (not value or _WORD.fullmatch(value) is not None)


def _check_resources(spec: PodSpec) -> None:
    for name in {**spec.limits, **spec.requests}:
        limit = value_of(spec.limits[name]) if name in spec.limits else None
        request = value_of(spec.requests[name]) if name in spec.requests else limit
        place = f"spec.containers[0].resources: {name}"
        if min(limit or 0, request or 0) < 0:
            raise InvalidRequest(f"{place}: must be 0 or more")
        if name in _BUILT_IN_RESOURCES or name.startswith("hugepages-"):
            if limit is not None and request is not None and request > limit:
                raise InvalidRequest(f"{place}: the request is above the limit")
        elif "/" not in name or not _is_key(name):
            raise InvalidRequest(f"{place}: must be a standard resource or have a domain")
        elif limit is None or request != limit or limit != int(limit):
            raise InvalidRequest(f"{place}: needs a whole limit, and a request equal to it")
