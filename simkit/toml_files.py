"""Reads a TOML file that a person wrote into a msgspec struct, or says what is wrong and where."""

import re
import tomllib
import typing
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from simkit.errors import InputError, suggestion
from simkit.text_files import UnreadableText, read_text

T = TypeVar("T")
MAX_BYTES = 2**20


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, MAX_BYTES))
    except UnreadableText as error:
        raise InputError(str(error)) from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None


def convert(content: dict[str, Any], shape: type[T], origin: str) -> T:
    try:
        return msgspec.convert(content, shape)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$.")
        cause = re.sub(r"`(float|int|str|bool|array|object)`", _type_in_words, cause)
        raise InputError(f"{origin}: {place.rstrip('`') or 'top level'}: {cause}") from None


def _type_in_words(match: re.Match[str]) -> str:
    words = {"float": "a number", "int": "a whole number", "str": "text", "bool": "true or false"}
    return (words | {"array": "a list", "object": "a table"})[match[1]]


def spelled_right(value: Any, shape: Any, origin: str, place: str = "") -> Any:
    """Keys in the shape's own spelling. Letter case, and dashes for underscores, are forgiven."""
    if typing.get_origin(shape) is typing.Annotated:
        shape = typing.get_args(shape)[0]
    if isinstance(value, list) and typing.get_origin(shape) is list:
        item = typing.get_args(shape)[0]
        return [spelled_right(v, item, origin, f"{place[:-1]}[{i}].") for i, v in enumerate(value)]
    if not (isinstance(value, dict) and hasattr(shape, "__struct_fields__")):
        return value
    known = {field.name: field.type for field in msgspec.structs.fields(shape)}
    result: dict[str, Any] = {}
    for written, inner in value.items():
        key = written.strip().lower().replace("-", "_")
        if key not in known:
            raise InputError(f"{origin}: unknown key {place}{written}. {suggestion(key, known)}")
        if key in result:
            raise InputError(f"{origin}: {place}{key} is given twice, in different spellings")
        result[key] = spelled_right(inner, known[key], origin, f"{place}{key}.")
    return result
