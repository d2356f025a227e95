"""Reads TOML that a person typed into a struct, and names the file, key and cause of a mistake."""

import re
import tomllib
import typing
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from simkit.errors import InputError, suggestion
from simkit.files.annotations import fields_of, shapes_of
from simkit.files.durations import with_numbers
from simkit.files.text import UnreadableText, read_text
from simkit.files.toml_syntax import explained

T = TypeVar("T")
MAX_BYTES = 2**20
MAX_DIGITS = 100
_TYPES_IN_WORDS = {
    "float": "a number",
    "int": "a whole number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


def read_toml(path: Path) -> dict[str, Any]:
    content = _parse(path)
    require_usable(content, str(path))
    return content


def require_usable(content: dict[str, Any], origin: str) -> None:
    """Refuses a value that could be neither shown nor opened."""
    unseen: list[tuple[str, Any]] = [*content.items()]
    while unseen:
        place, value = unseen.pop()
        if isinstance(value, dict):
            unseen += [(f"{place}.{key}", inner) for key, inner in value.items()]
        elif isinstance(value, list):
            unseen += [(place, inner) for inner in value]
        elif isinstance(value, int) and abs(value) >= 10**MAX_DIGITS:
            raise InputError(f"{origin}: {place}: a number may have {MAX_DIGITS} digits at most")
        elif isinstance(value, str) and "\0" in value:
            raise InputError(f"{origin}: {place}: text cannot hold a null character")


def _parse(path: Path) -> dict[str, Any]:
    try:
        text = read_text(path, MAX_BYTES)
        return tomllib.loads(text)
    except UnreadableText as error:
        raise InputError(str(error)) from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {explained(error, text)}") from None
    except ValueError:
        # Python refused to convert a number, and its message gives no place.
        longest = max(re.finditer(r"[0-9_]+", text), key=lambda found: len(found[0]))
        line = text.count("\n", 0, longest.start()) + 1
        cause = f"a number may have {MAX_DIGITS} digits at most"
        raise InputError(f"{path}, line {line}: {cause}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None


def require_format(content: dict[str, Any], known: int, origin: str) -> None:
    """Call it before any key is checked: a later format may have keys that this one lacks."""
    for key, version in content.items():
        if key_of(key) == "format" and type(version) in (int, float) and version != known:
            raise InputError(f"{origin} has format {version}; this simkit reads {known}")


def convert(content: dict[str, Any], shape: type[T], origin: str) -> T:
    try:
        return msgspec.convert(content, shape, str_keys=True)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `")
        cause = re.sub(r"`([a-z |]+)`", _types_in_words, cause)
        place = place.rpartition("$")[2].strip(".`") or "top level"
        raise InputError(f"{origin}: {place}: {cause}") from None


def _types_in_words(match: re.Match[str]) -> str:
    names = [name for name in match[1].split(" | ") if name != "null"]
    return " or ".join(_TYPES_IN_WORDS.get(name, name) for name in names)


def key_of(written: str) -> str:
    return re.sub(r"[-\s]+", "_", written.strip().lower())


def normalize_keys(value: Any, shape: Any, origin: str, place: str = "") -> Any:
    """Keys and choices in the shape's own spelling. Letter case and dashes are forgiven."""
    shapes = shapes_of(shape)
    for each in shapes:
        kind, arguments = typing.get_origin(each), typing.get_args(each)
        if isinstance(value, list) and kind is list:
            return [
                normalize_keys(item, arguments[0], origin, f"{place[:-1]}[{index}].")
                for index, item in enumerate(value)
            ]
        if isinstance(value, str) and kind is typing.Literal:
            if value.strip().isdigit() and int in shapes:
                raise InputError(f"{origin}: {place[:-1]}: write a number without quotes")
            return _choice(value, arguments, f"{origin}: {place[:-1]}")
        if isinstance(value, dict) and kind is dict and fields_of(arguments[1]):
            return {
                name: normalize_keys(item, arguments[1], origin, f"{place}{name}.")
                for name, item in value.items()
            }
        if isinstance(value, dict) and fields_of(each):
            return _table(value, fields_of(each), origin, place)
    if isinstance(value, float) and value.is_integer() and int in shapes:
        return int(value)
    return value


def _choice(written: str, choices: tuple[str, ...], place: str) -> str:
    for choice in choices:
        if key_of(choice) == key_of(written):
            return choice
    raise InputError(f"{place} cannot be {written!r}. {suggestion(written, choices)}")


def _table(table: dict[str, Any], known: dict[str, Any], origin: str, place: str) -> Any:
    result: dict[str, Any] = {}
    for written, inner in table.items():
        key = key_of(written)
        if key not in known:
            homes = [name for name, shape in known.items() if key in fields_of(shape)]
            advice = f"It belongs under [{homes[0]}]." if homes else suggestion(key, known)
            raise InputError(f"{origin}: unknown key {place}{written}. {advice}")
        if key in result:
            raise InputError(f"{origin}: {place}{key} is given twice, in different spellings")
        inner = with_numbers(key, inner, f"{origin}: {place}{key}")
        result[key] = normalize_keys(inner, known[key], origin, f"{place}{key}.")
    return result


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Sections merge key by key. Anything inside a section, a list or a table, is replaced."""
    result = dict(base)
    for key, value in changes.items():
        is_section = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = base[key] | value if is_section else value
    return result
