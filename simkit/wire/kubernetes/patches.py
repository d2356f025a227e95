"""The three kinds of patch that clients work out themselves, applied to a JSON document."""

import copy
import functools
import json
import re
from collections.abc import Callable
from typing import Any

import jsonpatch
import jsonpointer

from simkit.fakes.pods.kinds import Kind
from simkit.fakes.pods.rules import NotModelled
from simkit.ports.pod_documents import Document
from simkit.wire.kubernetes.status import ApiError
from simkit.wire.messages import MAX_BODY_BYTES, HttpError, Request

Edit = Callable[[Document], Any]
MAX_STEPS = 100
# The lists of built-in kinds that are merged item by item, each with the field that names an item.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "secrets"), "name"),
    **dict.fromkeys(("imagePullSecrets", "schedulingGates", "webhooks"), "name"),
    "volumeMounts": "mountPath",
    "ports": "containerPort",
    "conditions": "type",
    "ownerReferences": "uid",
}
_DELETIONS = "$deleteFromPrimitiveList/"
_ORDER = "$setElementOrder/"
_BAD_PATCH = (
    jsonpatch.JsonPatchException,
    jsonpointer.JsonPointerException,
    HttpError,
    LookupError,
    TypeError,
    ValueError,
    RecursionError,
)


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def is_apply_patch(request: Request) -> bool:
    return request.method == "PATCH" and media_type(request).startswith("application/apply-patch")


def merge_key(field: str, items: list[Any]) -> str | None:
    """None if the list is replaced as a whole."""
    if not all(isinstance(item, dict) for item in items):
        return None
    is_of_a_service = field == "ports" and any("port" in item for item in items)
    return "port" if is_of_a_service else _MERGE_KEYS.get(field)


def read_patch(request: Request, of: Kind) -> Edit:
    kind = media_type(request)
    if kind == "application/merge-patch+json":
        return functools.partial(_merged, patch=request.json(), strategic=False)
    if kind == "application/strategic-merge-patch+json" and not of.custom:
        return functools.partial(_merged, patch=request.json(), strategic=True)
    if kind == "application/json-patch+json":
        return functools.partial(_json_patched, steps=request.json(list[Document]))
    raise ApiError(415, "415: Unsupported Media Type", {})


def _merged(old: Any, patch: Any, strategic: bool) -> Any:
    if not isinstance(patch, dict):
        return patch
    new = dict(old) if isinstance(old, dict) else {}
    directives = {k: v for k, v in patch.items() if strategic and k.startswith("$")}
    if directives.get("$patch") == "replace":
        new = {}
    for key, value in patch.items():
        if key in directives:
            continue
        if value is None:
            new.pop(key, None)
        elif strategic and isinstance(value, list) and isinstance(new.get(key, []), list):
            new[key] = _merged_list(key, new.get(key, []), value)
        else:
            new[key] = _merged(new.get(key), value, strategic)
    for directive, value in directives.items():
        new = _directed(new, directive, value)
    return new


def _directed(document: Document, directive: str, value: Any) -> Document:
    if directive == "$patch" and value in ("replace", "delete", "merge"):
        return {} if value == "delete" else document
    key = directive.partition("/")[2]
    if not isinstance(value, list) or not directive.startswith((_DELETIONS, _ORDER, "$retainKeys")):
        raise ApiError(400, f"cannot understand the patch directive {directive[:100]}")
    if directive == "$retainKeys":
        return {key: item for key, item in document.items() if key in value}
    if not isinstance(items := document.get(key), list):
        return document
    if directive.startswith(_DELETIONS):
        return document | {key: [item for item in items if item not in value]}
    by = merge_key(key, items + value)
    names = [item.get(by) if by else item for item in items]
    order = [item.get(by) if by else item for item in value]
    # The items that it names take each other's places, and the rest stay where they are.
    places = [place for place, name in enumerate(names) if name in order]
    moved = dict(zip(places, sorted(places, key=lambda at: order.index(names[at])), strict=True))
    return document | {key: [items[moved.get(place, place)] for place in range(len(items))]}


def _merged_list(key: str, old: list[Any], patch: list[Any]) -> list[Any]:
    """A strategic patch adds to these lists, so an empty one removes no finalizer."""
    if key == "finalizers":
        return patch + [item for item in old if item not in patch]
    if (by := merge_key(key, old + patch)) is None:
        return patch
    if (marker := {"$patch": "replace"}) in patch:
        return [item for item in patch if item != marker]
    known, added = {repr(item.get(by)): item for item in old}, []
    for item in patch:
        if item.get("$patch") == "delete":
            known.pop(repr(item.get(by)), None)
        elif (name := repr(item.get(by))) in known:
            known[name] = _merged(known[name], item, strategic=True)
        else:
            added.append(_merged({}, item, strategic=True))
    return [*added, *known.values()]


def _json_patched(old: Document, steps: list[Document]) -> Any:
    if len(steps) > MAX_STEPS:
        raise ApiError(413, f"a JSON patch may have {MAX_STEPS} operations at most")
    paths = (str(step.get(key)) for step in steps for key in ("path", "from"))
    if any(re.search(r"/-\d+(/|$)", path) for path in paths):
        raise NotModelled("a negative index in a JSON patch")
    document, steps = copy.deepcopy((old, steps))
    try:
        for step in steps:
            document = _apply_step(document, step)
        # Steps can nest what they add, so the result is held to the limits of a body.
        return Request("", "", body=json.dumps(document).encode()).json()
    except _BAD_PATCH:
        message = "the server rejected our request due to an error in our request"
        raise ApiError(422, message, {}) from None


def _apply_step(document: Any, step: Document) -> Any:
    """RFC 6902, and what the API server allows beyond it."""
    parent, key = jsonpointer.JsonPointer(step["path"]).to_last(document)
    if isinstance(parent, dict) and key is not None and key not in parent:
        # An absent member counts as null.
        if step["op"] == "test" and step["value"] is None:
            return document
        if step["op"] == "replace":
            parent[key] = None
    document = jsonpatch.apply_patch(document, [step], in_place=True)
    # Each copy can double the document.
    if step["op"] == "copy" and len(json.dumps(document)) > MAX_BODY_BYTES:
        raise ValueError
    return document
