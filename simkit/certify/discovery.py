"""Finds an adapter by name, entry point or module:Class, and checks what it declares."""

from __future__ import annotations

import contextlib
import importlib
import os
import pkgutil
import re
import typing
import warnings
from collections.abc import AsyncIterator
from pathlib import Path
from types import ModuleType

import simkit.adapters
from simkit import plugins
from simkit.adapters import Adapter, AdapterError, AdapterSettings
from simkit.certify.config import Config, ResourceConfig
from simkit.certify.contracts import contract_of
from simkit.certify.targets import Target, served
from simkit.engine.loading import load, load_vendor
from simkit.errors import InputError, suggestion
from simkit.fakes.model import Model
from simkit.faults.link import operations_of
from simkit.redaction import redact
from simkit.wire import Vendor

ENTRY_POINT_GROUP = "simkit.adapters"
_MARKERS = ("name-prefix", "tag", "label")
_SHORTEST_NAME_LIMIT = 24
_DECLARED_TYPES: dict[str, tuple[typing.Any, str]] = {
    "max_name_length": (int, "a whole number"),
    "features": (frozenset | set | tuple | list, 'a set, such as {"power"}'),
    "ignores": (frozenset | set | tuple | list, 'a set, such as {"ssh_keys"}'),
    "token_variable": (str | None, "the name of an environment variable"),
}
_SECRET_OPTION = re.compile(r"secret|token|password|credential|_key$", re.IGNORECASE)


def builtin_adapters() -> list[str]:
    """Their names. One whose extra is not installed is among them."""
    names = []
    for found in pkgutil.iter_modules(simkit.adapters.__path__):
        name = found.name.replace("_", "-")
        try:
            names += [name] if _builtin(name) else []
        except InputError:
            names.append(name)
        except ModuleNotFoundError:
            continue  # The helper of such an adapter.
    return names


def _builtin(name: str) -> type[Adapter] | None:
    try:
        module = _module_for("simkit.adapters", name)
    except AdapterError as error:
        raise InputError(str(error)) from None
    classes = (it for it in vars(module).values() if isinstance(it, type)) if module else ()
    return next((it for it in classes if vars(it).get("name") == name), None)


def _module_for(package: str, name: str) -> ModuleType | None:
    found = (it.name for it in pkgutil.iter_modules(importlib.import_module(package).__path__))
    module = name.replace("-", "_")
    return importlib.import_module(f"{package}.{module}") if module in found else None


def find_adapter(reference: str) -> type[Adapter]:
    if ":" in reference:
        return _checked(load(reference, "adapter"), reference)
    if builtin := _builtin(reference):
        return _checked(builtin, reference)
    homes = sorted(
        {f"{it.module}:{it.attr}" for it in plugins.offers(ENTRY_POINT_GROUP, reference)}
    )
    if len(homes) > 1:
        raise InputError(f"two packages offer {reference!r}; name one: {' or '.join(homes)}")
    if not homes:
        hint = suggestion(
            reference, {*builtin_adapters(), *plugins.entry_points(ENTRY_POINT_GROUP)}
        )
        raise InputError(
            f"unknown adapter {reference!r}. {hint} Name your own as module:Class or path.py:Class."
        )
    return _checked(load(homes[0], "adapter"), reference)


def _checked(found: object, reference: str) -> type[Adapter]:
    if not (isinstance(found, type) and issubclass(found, Adapter)):
        raise InputError(f"{reference} is not a subclass of simkit.adapters.Adapter")
    if not isinstance(getattr(found, "name", None), str):
        raise InputError(f'{reference} must declare its name, as in name = "my-cloud"')
    if not (isinstance(found.ports, tuple | list) and found.ports):
        raise InputError(f"{reference} must declare its ports, as in ports = (MachinePort,)")
    if found.ownership not in (*_MARKERS, None):
        raise InputError(f"{reference}: ownership: {suggestion(str(found.ownership), _MARKERS)}")
    for name, kind in _DECLARED_TYPES.items():
        if not isinstance(getattr(found, name), kind[0]):
            raise InputError(f"{reference}: {name} must be {kind[1]}")
    stand_in = found.simulated_by
    is_vendor = isinstance(stand_in, type) and issubclass(stand_in, Vendor)
    if not (is_vendor or isinstance(stand_in, str | None)):
        raise InputError(f"{reference}: simulated_by must be a subclass of simkit.wire.Vendor")
    if found.max_name_length < _SHORTEST_NAME_LIMIT:
        raise InputError(f"{reference}: a run needs names of {_SHORTEST_NAME_LIMIT} characters")
    known = {clause.feature for port in found.ports for clause in contract_of(port).clauses}
    if unknown := sorted(set(found.features) - known):
        hint = suggestion(unknown[0], filter(None, known)) if any(known) else "Its ports have none."
        raise InputError(f"{reference} declares an unknown feature {unknown[0]!r}. {hint}")
    fields = {name for port in found.ports for name in contract_of(port).ignorable}
    if unknown := sorted(set(found.ignores) - fields):
        may = (
            f"It may ignore only {' and '.join(sorted(fields))}" if fields else "Its ports need all"
        )
        raise InputError(f"{reference} cannot ignore the field {unknown[0]!r}. {may}")
    return found


def build(adapter_class: type[Adapter], target: Target) -> Adapter:
    place = target.config.target
    settings = AdapterSettings(place.url, target.token, place.timeout_s, place.options)
    secrets = {
        value
        for key, value in place.options.items()
        if isinstance(value, str) and _SECRET_OPTION.search(key)
    }
    try:
        adapter = adapter_class(settings)
    except Exception as error:
        said = str(error)
        if not isinstance(error, AdapterError):
            said = f"{adapter_class.__name__}(settings) raised {type(error).__name__}: {said}"
        plain = Adapter(settings)
        plain.secrets |= {os.environ.get(adapter_class.token_variable or "", "").strip(), *secrets}
        raise InputError(redact(plain.redacted(said))) from None
    if not hasattr(adapter, "secrets"):
        raise InputError(f"{adapter_class.__name__}.__init__ must call super().__init__(settings)")
    adapter.secrets |= secrets
    for protocol in adapter.ports:
        try:
            _check_port(adapter, protocol)
        except InputError:
            raise
        except Exception as error:
            raise InputError(_trouble(adapter, "give its port and capabilities", error)) from None
    return adapter


@contextlib.asynccontextmanager
async def opened(adapter: Adapter) -> AsyncIterator[None]:
    """`async with adapter`. One that cannot close must not cost a finished run its certificate."""
    try:
        await adapter.__aenter__()
    except Exception as error:
        raise InputError(_trouble(adapter, "open", error)) from None
    try:
        yield
    finally:
        try:
            await adapter.__aexit__(None, None, None)
        except Exception as error:
            warnings.warn(_trouble(adapter, "close", error), stacklevel=1)


def _trouble(adapter: Adapter, doing: str, error: Exception) -> str:
    return redact(
        adapter.redacted(f"{adapter.name} could not {doing}: {type(error).__name__}: {error}")
    )


def _check_port(adapter: Adapter, protocol: type) -> None:
    port, removals = adapter.port(protocol), sorted(contract_of(protocol).tracker.removals)
    if wanted := getattr(protocol, "capabilities", None):
        kind = typing.get_type_hints(wanted.fget)["return"]
        if not isinstance(getattr(port, "capabilities", None), kind):
            raise InputError(f"{adapter.name} must declare its `capabilities`, a {kind.__name__}")
    if not any(hasattr(port, method) for method in operations_of(protocol)):
        raise InputError(f"{adapter.name} has none of the methods of {protocol.__name__}")
    # A protocol's own methods do nothing, so one that is only inherited from it is missing.
    own = [m for m in removals if getattr(type(port), m, None) is not getattr(protocol, m, ...)]
    if removals and not any(hasattr(port, method) for method in own):
        raise InputError(f"{adapter.name} has no `{removals[0]}`, so it could not clean up")


def token_for(config: Config) -> str | None:
    """None leaves it to the adapter."""
    if (variable := config.target.token_variable) is None:
        return None
    if not os.environ.get(variable, "").strip():
        # Not quoted, in case the token itself was put here.
        raise InputError("the environment variable that target.token_variable names is not set")
    return os.environ[variable]


def simulated_target(
    adapter_class: type[Adapter],
    scratch: Path,
    given: ResourceConfig | None = None,
    model: Model | None = None,
) -> contextlib.AbstractContextManager[Target]:
    """What `simulated_by` names: a vendor, or a stand-in in certify/simulated that is none."""
    stand_in = adapter_class.simulated_by
    if stand_in is None:
        raise InputError(
            f"{adapter_class.name} has no simulated service. Give --live and --config, "
            "or set its `simulated_by` to a simkit.wire.Vendor"
        )
    if not isinstance(stand_in, str):
        return served(stand_in, adapter_class, given, model)
    if module := _module_for("simkit.certify.simulated", stand_in):
        if model is not None:
            raise InputError(f"--model: the stand-in for {adapter_class.name} takes no model")
        target: contextlib.AbstractContextManager[Target] = module.target(scratch)
        return target
    return served(load_vendor(stand_in), adapter_class, given, model)
