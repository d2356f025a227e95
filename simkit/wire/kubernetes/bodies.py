"""What all requests share: the query's parameters, an object's metadata, a delete's options."""

import json
import re
from dataclasses import replace
from typing import Any, Literal, TypedDict

import yaml

from simkit.fakes.pods.rules import Int32, check_shape, pruned
from simkit.fakes.pods.server import DeleteOptions
from simkit.ports.pod_documents import Document
from simkit.wire.kubernetes import protobuf
from simkit.wire.kubernetes.patches import media_type
from simkit.wire.kubernetes.status import ApiError
from simkit.wire.kubernetes.targets import Target
from simkit.wire.messages import Request, Unsupported


class _Identity(TypedDict, total=False):
    name: str | None
    generateName: str | None
    namespace: str | None
    uid: str | None
    resourceVersion: str | None


class _Object(TypedDict, total=False):
    kind: str | None
    apiVersion: str | None
    metadata: _Identity | None


class _DeleteOptions(TypedDict, total=False):
    gracePeriodSeconds: Int32
    preconditions: _Identity
    propagationPolicy: Literal["Orphan", "Foreground", "Background"]
    orphanDependents: bool
    dryRun: list[str]


def query_of(request: Request) -> dict[str, str]:
    return {key: value for key, value in request.query.items() if value}


def integer(query: dict[str, str], key: str) -> int | None:
    if key in query and not re.fullmatch(r"[-+]?[0-9]{1,9}", query[key]):
        raise ApiError(400, f"{key} must be a whole number of at most nine digits")
    return int(query[key]) if key in query else None


def flag(query: dict[str, str], key: str) -> bool:
    return query.get(key, "0").lower() not in ("0", "false")


def document_in(request: Request) -> Document:
    kind = media_type(request)
    if kind.endswith("yaml") and not request.body.lstrip().startswith(b'{"'):
        request = replace(request, body=_yaml_as_json(request.body))
    elif kind.endswith("protobuf"):
        return protobuf.document_of(request.body)
    elif kind.endswith("cbor"):
        raise Unsupported(f"bodies of the type {kind}; send application/json")
    elif kind not in ("", "application/json") and not kind.endswith("yaml"):
        raise ApiError(415, "415: Unsupported Media Type", {})
    body: Document = request.json()
    return body


def delete_options(request: Request, sent: Any) -> DeleteOptions:
    """The options are in the body, or else in the query."""
    query = query_of(request)
    from_query = {
        "gracePeriodSeconds": integer(query, "gracePeriodSeconds"),
        "propagationPolicy": query.get("propagationPolicy"),
        "orphanDependents": flag(query, "orphanDependents")
        if "orphanDependents" in query
        else None,
        "dryRun": ["All"] * ("dryRun" in query),
    }
    check_shape(sent := pruned(sent), _DeleteOptions, "the options")
    check_shape(options := pruned(from_query) | sent, _DeleteOptions, "the options")
    conditions = options.get("preconditions", {})
    legacy = {True: "Orphan", False: "Background", None: None}[options.get("orphanDependents")]
    return DeleteOptions(
        conditions.get("uid"),
        conditions.get("resourceVersion"),
        options.get("gracePeriodSeconds"),
        options.get("propagationPolicy", legacy),
        "dryRun" in options,
    )


def addressed(sent: Any, target: Target) -> Document:
    """The object, once it is seen to be the one that the path names."""
    check_shape(sent, _Object, "the body")
    kind, metadata = target.kind, sent.get("metadata") or {}
    for key, wanted in (("kind", kind.name), ("apiVersion", kind.api_version)):
        if (sent.get(key) or ("" if kind.custom else wanted)) != wanted:
            raise ApiError(400, f"the {key} must be {wanted}, not {str(sent.get(key))[:100]}")
    if target.namespace and metadata.get("namespace") not in (None, "", target.namespace):
        raise ApiError(
            400, f"the namespace of the object is not the request's ({target.namespace})"
        )
    if target.name and metadata.get("name") != target.name:
        why = f"the name of the object does not match the name on the URL ({target.name})"
        raise ApiError(400, why)
    metadata = {key: value for key, value in metadata.items() if key != "namespace"}
    place = {"namespace": target.namespace} if target.namespace else {}
    return {**sent, "metadata": metadata | place}


def _yaml_as_json(body: bytes) -> bytes:
    try:
        # A few aliases can stand for a document of any size.
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(body, yaml.SafeLoader)):
            raise Unsupported("aliases in a YAML body")
        return json.dumps(yaml.safe_load(body), default=lambda time: time.isoformat()).encode()
    except (yaml.YAMLError, AttributeError, TypeError, ValueError, RecursionError):
        raise ApiError(400, "the body is not YAML that JSON could express") from None
