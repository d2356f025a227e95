"""Dotted keys, such as "pool.size", as `--set` and `[vary]` give them."""

from __future__ import annotations

import math
import re
import tomllib
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from simkit.errors import InputError, suggestion
from simkit.files.annotations import fields_of, shapes_of
from simkit.files.durations import unit_s_of, with_numbers
from simkit.files.toml import key_of
from simkit.whatif.workloads.spec import GENERATOR_KEYS, TRACE_KEYS

MAX_CASES = 1_000
OPTIMISE = ("optimise", "optimize")
_DURATIONS = ("mean_duration_s", "durations_s", "durations_from")
# Setting a key takes away those in its section that say the same thing another way.
_DISPLACED = {
    "pool.size": ("warm", "max"),
    "pool.warm": ("size",),
    "pool.max": ("size",),
    "workload.trace": (*GENERATOR_KEYS, "preset"),
    "workload.preset": (*GENERATOR_KEYS, *TRACE_KEYS),
    "workload.jobs": ("days",),
    "workload.days": ("jobs",),
    "workload.mean_duration_s": _DURATIONS[1:],
    "workload.durations_s": (*_DURATIONS, "distribution", "duration_cv"),
    "workload.durations_from": (*_DURATIONS, "distribution", "duration_cv"),
}


@dataclass(frozen=True)
class Key:
    path: tuple[str, ...]
    shape: Any

    def __str__(self) -> str:
        return ".".join(self.path)

    @property
    def usual(self) -> str:
        """A key of a named pool means what it does in [pool]."""
        return f"pool.{self.path[-1]}" if self.path[0] == "pools" else str(self)

    def takes(self, container: type) -> bool:
        return any(typing.get_origin(shape) is container for shape in shapes_of(self.shape))

    def displaces(self, other: Key) -> bool:
        is_sibling = self.path[:-1] == other.path[:-1]
        return is_sibling and other.path[-1] in (self.path[-1], *_DISPLACED.get(self.usual, ()))


def parse_setting(text: str) -> tuple[str, Any]:
    """KEY=VALUE, where the value is TOML, a list with no brackets, a range as 1..9, or text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise InputError(f"--set takes KEY=VALUE, such as pool.size=40, not {text!r}")
    if ends := value.count("..") == 1 and re.fullmatch(r"(\d[^/]*?) ?\.\. ?(\d[^/]*)", value):
        low, high = (parse_setting(f"{key}={end}")[1] for end in ends.groups())
        is_placed = key.lower().startswith(("vary.", *(f"{name}." for name in OPTIMISE)))
        return key if is_placed else f"optimise.{key}", {"from": low, "to": high}
    for spelling in (value, f"[{value}]"):
        try:
            return key, tomllib.loads(f"value = {spelling}")["value"]
        except (ValueError, RecursionError):
            continue
    if re.fullmatch(r"\[[\w./ -]+(,[\w./ -]+)*\]|[\w./-]+(,[\w./-]+)+", value) or (
        "," in value and unit_s_of(key_of(key.rpartition(".")[2]))
    ):
        return key, [word.strip() for word in value.strip("[]").split(",")]
    return key, {"true": True, "false": False}.get(value.lower(), value)


def key_named(written: str, spec: type, origin: str) -> Key:
    parts, path, shape = written.replace('"', "").split("."), list[str](), spec
    while parts:
        if (name := key_of(parts[0])) in fields_of(shape):
            shape = fields_of(shape)[name]
        elif section := _named_section(shape):
            shape, name = section, parts[0]
        else:
            break
        path.append(name)
        del parts[0]
    if parts and typing.get_origin(shape) is dict:
        return Key((*path, ".".join(parts)), Any)
    if parts:
        known = list(dotted_keys(spec))
        same_ending = [key for key in known if key.endswith(f".{key_of(parts[-1])}")]
        advice = f"Did you mean {same_ending[0]!r}?" if same_ending else suggestion(written, known)
        raise InputError(f"{origin}: unknown key {written}. {advice}")
    return Key(tuple(path), shape)


def _named_section(shape: Any) -> Any:
    """Of a table such as `pools`, in which the user names each section."""
    inner = typing.get_args(shape)[1] if typing.get_origin(shape) is dict else None
    return inner if fields_of(inner) else None


def dotted_keys(shape: Any) -> Iterator[str]:
    for name, inner in fields_of(shape).items():
        if section := _named_section(inner):
            name, inner = f"{name}.NAME", section
        yield from (f"{name}.{key}" for key in dotted_keys(inner)) if fields_of(inner) else [name]


def flattened(
    table: Mapping[str, Any], spec: type, origin: str, prefix: str = ""
) -> Iterator[tuple[Key, Any]]:
    """TOML makes a table of pool.size when it has no quotation marks."""
    for written, value in table.items():
        key = key_named(f"{prefix}{written}", spec, origin)
        if isinstance(value, Mapping) and (fields_of(key.shape) or key.takes(dict)):
            yield from flattened(value, spec, origin, f"{key}.")
        elif fields_of(key.shape):
            raise InputError(f"{origin}: {key} is a section; name a key in it, as {key}.KEY")
        else:
            yield key, value


def alternatives(key: Key, given: Any, origin: str, most: int = MAX_CASES) -> list[Any]:
    """A list, or a range as {from = 30, to = 60, step = 5}, whose ends both count."""
    given = with_numbers(key.path[-1], given, f"{origin}: {key}")
    if isinstance(given, Mapping):
        bounds = {"step": 1} | {key_of(name): value for name, value in given.items()}
        is_sound = all(type(v) in (int, float) and abs(v) < 1e15 for v in bounds.values())
        if bounds.keys() != {"from", "to", "step"} or not is_sound or bounds["step"] < 1e-9:
            raise InputError(f"{origin}: {key}: write a range as {{from = 30, to = 60, step = 5}}")
        count = math.floor((bounds["to"] - bounds["from"]) / bounds["step"] + 1e-9) + 1
        steps = range(min(count, most + 1))
        given = [round(bounds["from"] + step * bounds["step"], 9) for step in steps]
    if not isinstance(given, list) or not given:
        raise InputError(f"{origin}: {key} needs a list of values to try, such as [32, 40, 48]")
    return list({repr(value): value for value in given}.values())


def assigned(content: dict[str, Any], key: Key, value: Any) -> dict[str, Any]:
    """A copy with that value."""
    content = section = dict(content)
    for name in key.path[:-1]:
        inner = section.get(name)
        section[name] = dict(inner) if isinstance(inner, dict) else {}
        section = section[name]
    if key.usual in ("pool.warm", "pool.max") and "size" in section:
        section.update(warm=section["size"], max=section["size"])
    if str(key) == "workload.trace" and "trace" not in section and "resample" not in section:
        section.pop("days", None)
        # A generator's warm-up is extra, where a trace's would be taken out of its jobs.
        if section.keys() & {*GENERATOR_KEYS, "preset"}:
            section.pop("warmup_s", None)
    for name in _DISPLACED.get(key.usual, ()):
        section.pop(name, None)
    is_lone = isinstance(value, str | int | float) and len(shapes_of(key.shape)) == 1
    section[key.path[-1]] = [value] if is_lone and key.takes(list) else value
    return content
