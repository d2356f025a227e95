"""AWS's requests and replies, read and written as botocore's service models describe them."""

from __future__ import annotations

import functools
import gzip
import importlib.util
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec

from simkit.errors import InputError
from simkit.kernel.context import real_world
from simkit.ports import Rejected
from simkit.wire.messages import Response, Unsupported

Record = dict[str, Any]  # With the names that boto3 uses.
# A function is called for each reply, so that a retry with the same token sees newer state.
Reply = Record | Callable[[], Record] | None
_Long = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]

# By the name that requests are signed for.
_MODEL_FOLDERS = {
    "ec2": "ec2/2016-11-15",
    "iam": "iam/2010-05-08",
    "sts": "sts/2011-06-15",
    "servicequotas": "service-quotas/2019-06-24",
}
_OF_THE_ENVELOPE = re.compile(r"Action|Version|X-Amz-.*")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"})
_MOST_PARTS_OF_A_NAME = 20
_RETURNS_TRUE = "<return>true</return>"


class AwsError(Rejected):
    """A refusal with one of AWS's own codes."""

    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.status = code, message, status


def invalid(message: str) -> AwsError:
    return AwsError("InvalidParameterValue", message)


def required(given: Record, name: str) -> Any:
    if given.get(name) in (None, "", []):
        raise AwsError("MissingParameter", f"The request must contain the parameter {name}")
    return given[name]


@dataclass(frozen=True)
class Member:
    name: str
    shape: str
    element: str  # Its name in XML.


class Service:
    def __init__(self, description: Record) -> None:
        self.protocol: str = description["metadata"]["protocol"]
        self.operations: Record = description["operations"]
        self.shapes: Record = description["shapes"]
        # botocore's model leaves out the last slash of EC2's, and clients that read it expect one.
        self._namespace = description["metadata"].get("xmlNamespace", "").rstrip("/") + "/"
        self._item = "item" if self.protocol == "ec2" else "member"
        self.members = functools.cache(self._members)
        self._parameters = functools.cache(self._members_by_parameter)

    def shape_of(self, action: str, side: str) -> str | None:
        """`side` is "input" or "output"."""
        name: str | None = self.operations[action].get(side, {}).get("shape")
        return name

    def read_form(self, action: str, form: dict[str, str]) -> Record:
        """From `Filter.1.Value.1=x` and the like."""
        tree: Record = {}
        for name, text in form.items():
            if _OF_THE_ENVELOPE.fullmatch(name):
                continue
            node = tree
            for part in name.split(".", _MOST_PARTS_OF_A_NAME):
                node = node.setdefault(part, {})
            node["."] = text
        shape = self.shape_of(action, "input")
        given: Record = self._read(shape, tree, action) if shape else {}
        return given

    def reply(self, action: str, record: Record, request_id: str) -> Response:
        """What the action's shape has no member for is left out."""
        if self.protocol == "json":
            return _json(record, 200, request_id)
        parts: list[str] = []
        if shape := self.shape_of(action, "output"):
            self._write(shape, record, parts)
        inner = "".join(parts)
        if self.protocol == "ec2":
            inner = f"<requestId>{request_id}</requestId>{inner if shape else _RETURNS_TRUE}"
        else:
            inner = f"<{action}Result>{inner}</{action}Result>" if shape else ""
            inner += f"<ResponseMetadata><RequestId>{request_id}</RequestId></ResponseMetadata>"
        body = f'<{action}Response xmlns="{self._namespace}">{inner}</{action}Response>'
        return _xml(body, 200, request_id)

    def _members(self, shape: str) -> dict[str, Member]:
        return {
            name: Member(name, member["shape"], member.get("locationName", name))
            for name, member in self.shapes[shape]["members"].items()
        }

    def _members_by_parameter(self, shape: str) -> dict[str, Member]:
        described = self.shapes[shape]["members"]
        return {
            described[name].get("queryName", member.element).lower(): member
            for name, member in self.members(shape).items()
        }

    def _read(self, shape_name: str, node: Record, place: str) -> Any:
        shape = self.shapes[shape_name]
        parts = {name: inner for name, inner in node.items() if name != "."}
        if shape["type"] == "list":
            items = parts.get("member", parts)
            if not all(name.isascii() and name.isdigit() for name in items):
                raise invalid(f"The items of {place} must be numbered")
            # Some clients leave out the number of a lone item.
            ordered = [items[name] for name in sorted(items, key=lambda it: (len(it), it))]
            ordered = ordered or ([node] if node.get(".") else [])
            return [self._read(shape["member"]["shape"], item, place) for item in ordered]
        if shape["type"] != "structure":
            if parts or "." not in node:
                raise invalid(f"{place} takes one value")
            # EC2 offers new instance types before its description lists them.
            choices = None if shape_name == "InstanceType" else shape.get("enum")
            return _scalar(shape["type"], node["."], choices, place)
        record = {}
        for name, inner in parts.items():
            if (member := self._parameters(shape_name).get(name.lower())) is None:
                raise Unsupported(f"{place}.{name[:100]}, which the installed botocore lacks too")
            record[member.name] = self._read(member.shape, inner, f"{place}.{member.name}")
        for name in shape.get("required", ()):
            if record.get(name, []) == []:
                required(record, name)
        return record

    def _write(self, shape_name: str, value: Any, parts: list[str]) -> None:
        shape = self.shapes[shape_name]
        if shape["type"] == "structure":
            members = self.members(shape_name)
            for name, inner in value.items():
                if inner is not None and (member := members.get(name)):
                    parts.append(f"<{member.element}>")
                    self._write(member.shape, inner, parts)
                    parts.append(f"</{member.element}>")
        elif shape["type"] == "list":
            element = shape["member"].get("locationName", self._item)
            for item in value:
                parts.append(f"<{element}>")
                self._write(shape["member"]["shape"], item, parts)
                parts.append(f"</{element}>")
        else:
            parts.append(text_of(value).translate(_ESCAPES))


def text_of(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _scalar(kind: str, text: str, choices: list[str] | None, place: str) -> object:
    if _NOT_IN_XML.search(text):
        raise AwsError("InvalidCharacter", f"{place} has a control character")
    try:
        if kind == "boolean":
            return bool(("false", "true").index(text.lower()))
        if kind in ("integer", "long"):
            return msgspec.convert(int(text), _Long)
        if kind in ("double", "float"):
            return float(text)
        if kind == "timestamp":
            datetime.fromisoformat(text)
        if choices is None or text in choices:
            return text
    except (ValueError, msgspec.ValidationError):
        pass
    raise invalid(f"Invalid value {text[:100]!r} for {place}")


def error_reply(service_name: str, error: AwsError, request_id: str) -> Response:
    """It needs no description, so that a missing botocore can be reported too."""
    if service_name == "servicequotas":
        return _json({"__type": error.code, "Message": error.message}, error.status, request_id)
    message = _NOT_IN_XML.sub("?", error.message).translate(_ESCAPES)
    inner = f"<Code>{error.code}</Code><Message>{message}</Message>"
    if service_name in ("iam", "sts"):
        inner = f"<Error><Type>{'Sender' if error.status < 500 else 'Receiver'}</Type>{inner}"
        body = f"<ErrorResponse>{inner}</Error><RequestId>{request_id}</RequestId></ErrorResponse>"
    else:
        inner = f"<Errors><Error>{inner}</Error></Errors>"
        body = f"<Response>{inner}<RequestID>{request_id}</RequestID></Response>"
    return _xml(body, error.status, request_id)


def _xml(body: str, status: int, request_id: str) -> Response:
    headers = {"content-type": "text/xml;charset=UTF-8", "x-amzn-requestid": request_id}
    return Response(status, f'<?xml version="1.0" encoding="UTF-8"?>\n{body}'.encode(), headers)


def _json(record: Record, status: int, request_id: str) -> Response:
    headers = {"content-type": "application/x-amz-json-1.1", "x-amzn-requestid": request_id}
    return Response.json(record, status, headers)


@functools.cache
def service(name: str) -> Service:
    """Read from botocore's files. Importing it would take longer, and a run may have its own."""
    if name not in _MODEL_FOLDERS:
        raise Unsupported(f"the AWS service {name}")
    with real_world():
        if (spec := importlib.util.find_spec("botocore")) is None or spec.origin is None:
            raise InputError("the vendor ec2 needs botocore: pip install 'fleet-simkit[ec2]'")
        path = Path(spec.origin).parent / "data" / _MODEL_FOLDERS[name] / "service-2.json"
        packed = path.with_suffix(".json.gz")
        content = gzip.decompress(packed.read_bytes()) if packed.exists() else path.read_bytes()
    return Service(msgspec.json.decode(content))
