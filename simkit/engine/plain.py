"""Turns a scenario's inputs into JSON and back.

Decoding imports nothing and builds only dataclasses, named tuples and enums that are already
loaded, so a token cannot do what a pickle can.
"""

import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import math
import pathlib
import re
import sys
import uuid
from collections.abc import Callable
from typing import Any

from simkit.errors import InputError
from simkit.faults import Fault

_HEX = re.compile("(?:[0-9a-f]{2})*")
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "int": (int, hex, functools.partial(int, base=16)),
    "str": (
        str,
        lambda text: text.encode("utf-8", "surrogatepass").hex(),
        lambda text: _text(text),
    ),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "fraction": (fractions.Fraction, str, fractions.Fraction),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "path": (pathlib.PurePath, str, pathlib.Path),
    "datetime": (datetime.datetime, str, datetime.datetime.fromisoformat),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "time": (datetime.time, str, datetime.time.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda span: str(span // datetime.timedelta.resolution),
        lambda text: int(text) * datetime.timedelta.resolution,
    ),
}


def _text(hexadecimal: str) -> str:
    return bytes.fromhex(hexadecimal).decode("utf-8", "surrogatepass")


def _is_json(value: object) -> bool:
    if type(value) is float:
        return math.isfinite(value)
    if type(value) is int:
        return abs(value) < 2**63
    if type(value) is str:
        return not any("\ud800" <= character <= "\udfff" for character in value)
    return value is None or type(value) is bool


def encode(value: Any) -> Any:
    """JSON's own values stay as they are. Anything else becomes {tag: content}."""
    kind = type(value)
    if _is_json(value):
        return value
    if kind is list:
        return [encode(item) for item in value]
    if kind is dict:
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if kind in _COLLECTIONS.values():
        items = [encode(item) for item in value]
        return {kind.__name__: items if kind is tuple else sorted(items, key=repr)}
    if (content := _content(value)) is not None and "<locals>" not in kind.__qualname__:
        return {f"{kind.__module__}:{kind.__qualname__}": content}
    for tag, (base, write, _) in _AS_TEXT.items():
        if isinstance(value, base):
            return {tag: write(value)}
    raise InputError(
        f"an input of type {kind.__qualname__} cannot go into a replay token. Generate plain "
        "values, collections, or module-level dataclasses and enums, and build the rest from "
        "them inside the scenario"
    )


def _content(value: Any) -> Any:
    if isinstance(value, enum.Enum | Fault):
        return [encode(value.value)]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [field for field in dataclasses.fields(value) if field.init]
        pairs = [(field, getattr(value, field.name)) for field in fields]
        return {
            f.name: encode(v) for f, v in pairs if type(v) is not type(f.default) or v != f.default
        }
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return {name: encode(item) for name, item in value._asdict().items()}
    return None


def decode(data: Any) -> Any:
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    ((tag, content),) = data.items()
    if tag == "dict":
        return {decode(key): decode(item) for key, item in content}
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](decode(content))
    if tag in _AS_TEXT:
        return _AS_TEXT[tag][2](content)
    kind = _loaded_class(tag)
    if issubclass(kind, enum.Enum | Fault):
        return kind(decode(content[0]))
    if dataclasses.is_dataclass(kind) or hasattr(kind, "_asdict"):
        return kind(**{name: decode(item) for name, item in content.items()})
    raise ValueError(f"{tag} is not a dataclass, a named tuple or an enum")


def _loaded_class(tag: str) -> Any:
    """Only by its own name, and not by getattr, which makes a lazy module import."""
    module, _, path = tag.partition(":")
    # simkit's classes move between its private modules, and keep their public names.
    if module.startswith("simkit.") and not _is_defined_in(module, path):
        for name, package in list(sys.modules.items()):
            is_public = name.startswith("simkit.") and path in vars(package).get("__all__", ())
            if is_public and isinstance(found := vars(package).get(path), type):
                return found
    kind: Any = sys.modules[module]
    for name in path.split("."):
        kind = vars(kind)[name]
    if not isinstance(kind, type) or f"{kind.__module__}:{kind.__qualname__}" != tag:
        raise ValueError(f"{tag} is not the name of a class")
    return kind


def _is_defined_in(module: str, name: str) -> bool:
    found = vars(sys.modules[module]).get(name) if module in sys.modules else None
    return isinstance(found, type) and found.__module__ == module


def classes_in(data: Any) -> set[str]:
    """Every class that `decode` could build from this, as "module:Name"."""
    names, pending = set(), [data]
    while pending:
        if isinstance(item := pending.pop(), dict):
            names |= {tag for tag in item if ":" in tag}
            pending += item.values()
        elif isinstance(item, list):
            pending += item
    return names


def map_texts(data: Any, change: Callable[[str], str]) -> Any:
    """Encoded inputs with each text, path and byte string changed, and every tag as it was."""
    if isinstance(data, str):
        return change(data)
    if isinstance(data, list):
        return [map_texts(item, change) for item in data]
    if not isinstance(data, dict):
        return data
    if len(data) == 1:
        ((tag, content),) = data.items()
        if tag in ("bytes", "str") and isinstance(content, str) and _HEX.fullmatch(content):
            text = bytes.fromhex(content).decode(errors="surrogateescape")
            return {tag: change(text).encode(errors="surrogateescape").hex()}
        if tag in _AS_TEXT and tag != "path":
            return data
    return {tag: map_texts(content, change) for tag, content in data.items()}
