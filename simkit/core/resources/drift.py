"""Compares configs and decides what to do about the difference. Pure functions."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import fields, replace
from typing import Any, Literal

from simkit.ports import EndpointCapabilities, EndpointConfig

Action = Literal["reuse", "update", "replace"]
_FIELDS = tuple(field.name for field in fields(EndpointConfig))


def _digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def canonical(config: EndpointConfig) -> dict[str, Any]:
    """The same for any two configs that mean the same."""
    values = {name: getattr(config, name) for name in _FIELDS}
    return values | {"gpus": sorted(set(config.gpus))}


def without_secrets(config: EndpointConfig) -> EndpointConfig:
    """Enough to notice a change, and safe to store."""
    return replace(
        config,
        env={key: _digest(value) for key, value in config.env.items()},
        options={key: _digest(value) for key, value in config.options.items()},
    )


def fingerprint(config: EndpointConfig) -> str:
    return _digest(canonical(config))[:16]


def edited_fields(wanted: EndpointConfig, applied: EndpointConfig | None) -> tuple[str, ...]:
    """What the caller has changed since `applied`, a stored config, was sent."""
    if applied is None:
        return ()
    new, old = canonical(without_secrets(wanted)), canonical(applied)
    return tuple(name for name in _FIELDS if new[name] != old[name])


def drifted_fields(wanted: EndpointConfig, live: EndpointConfig) -> tuple[str, ...]:
    """Where the server differs from what was asked. What it fills in by itself is not drift."""
    asked, seen = canonical(wanted), canonical(live)
    return tuple(name for name in _FIELDS if not _satisfied(asked[name], seen[name]))


def _satisfied(asked: Any, seen: Any) -> bool:
    return asked is None or asked == [] or _contained(asked, seen)


def _contained(asked: Any, seen: Any) -> bool:
    if isinstance(asked, dict) and isinstance(seen, dict):
        return all(key in seen and _contained(asked[key], seen[key]) for key in asked)
    if isinstance(asked, list | tuple) and isinstance(seen, list | tuple):
        return len(asked) == len(seen) and all(map(_contained, asked, seen))
    return bool(asked == seen)


def decide(
    kind: str, edited: bool, drifted: Collection[str], vendor: EndpointCapabilities
) -> Action:
    if not edited and not drifted:
        return "reuse"
    if kind in vendor.kinds_without_update:
        return "replace"
    # Only a real difference counts: spelling out the server's default must not cost the endpoint.
    return "update" if vendor.immutable_fields.isdisjoint(drifted) else "replace"
