"""Compares configs and decides what to do about the difference."""

import hashlib
import hmac
import json
import secrets
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from typing import Any, Literal

from simkit.ports import EndpointCapabilities, EndpointConfig

Action = Literal["reuse", "update", "replace"]
_FIELDS = tuple(field.name for field in fields(EndpointConfig))
_SALT_ENDS = "$"


def _digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def canonical(config: EndpointConfig) -> dict[str, Any]:
    """The same for any two configs that mean the same."""
    values = {name: getattr(config, name) for name in _FIELDS}
    return values | {"gpus": sorted(set(config.gpus))}


def without_secrets(config: EndpointConfig) -> EndpointConfig:
    """Enough to notice a change. It is `salted` before it is stored."""
    return replace(
        config,
        env={key: _digest(value) for key, value in config.env.items()},
        options={key: _digest(value) for key, value in config.options.items()},
    )


def salted(config: EndpointConfig) -> EndpointConfig:
    """Each digest that has no salt gets one, so that no table of known digests reveals it."""
    if all(_SALT_ENDS in str(it) for it in (*config.env.values(), *config.options.values())):
        return config
    env, options = (
        {
            key: it if _SALT_ENDS in str(it) else _with_salt(secrets.token_hex(16), str(it))
            for key, it in digests.items()
        }
        for digests in (config.env, config.options)
    )
    return replace(config, env=env, options=options)


def _with_salt(salt: str, digest: str) -> str:
    return salt + _SALT_ENDS + hmac.digest(salt.encode(), digest.encode(), "sha256").hex()[:32]


def _salted_like(digests: Mapping[str, str], stored: Mapping[str, object]) -> dict[str, str]:
    salts = {key: str(it).rpartition(_SALT_ENDS)[0] for key, it in stored.items()}
    return {
        key: _with_salt(salts[key], it) if salts.get(key) else it for key, it in digests.items()
    }


def fingerprint(config: EndpointConfig) -> str:
    return _digest(canonical(config))[:16]


def edited_fields(wanted: EndpointConfig, applied: EndpointConfig | None) -> tuple[str, ...]:
    """What the caller has changed since `applied`, a stored config, was sent."""
    if applied is None:
        return ()
    new, old = canonical(without_secrets(wanted)), canonical(applied)
    for name in ("env", "options"):
        new[name] = _salted_like(new[name], old[name])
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
