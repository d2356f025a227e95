"""Finds an adapter by name, entry point or module:Class, and checks what it declares."""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
import importlib.util
import os
import re
from pathlib import Path

import simkit.adapters
from simkit.adapters import BUILTIN, Adapter, AdapterError, AdapterSettings
from simkit.certify.config import Config, ResourceConfig
from simkit.certify.contracts import contract_of
from simkit.certify.targets import Target, served
from simkit.errors import InputError, suggestion
from simkit.fakes import load_model
from simkit.faults.link import operations_of
from simkit.ports import EndpointPort
from simkit.search.loading import load

ENTRY_POINT_GROUP = "simkit.adapters"
_MARKERS = ("name-prefix", "tag", "label")
_SHORTEST_NAME_LIMIT = 24
_SECRET_OPTION = re.compile(r"secret|token|password|credential|_key$", re.IGNORECASE)


def find_adapter(reference: str) -> type[Adapter]:
    if reference in BUILTIN:
        try:
            return _checked(
                getattr(simkit.adapters, BUILTIN[reference].partition(":")[2]), reference
            )
        except AdapterError as error:
            raise InputError(str(error)) from None
    if ":" in reference:
        return _checked(load(reference, "adapter"), reference)
    installed = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
    homes = sorted({f"{entry.module}:{entry.attr}" for entry in installed.select(name=reference)})
    if len(homes) > 1:
        raise InputError(f"two packages offer {reference!r}; name one: {' or '.join(homes)}")
    if not homes:
        raise InputError(
            f"unknown adapter {reference!r}. {suggestion(reference, {*BUILTIN, *installed.names})} "
            "Name your own as module:Class or path.py:Class."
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
    if found.max_name_length < _SHORTEST_NAME_LIMIT:
        raise InputError(f"{reference}: a run needs names of {_SHORTEST_NAME_LIMIT} characters")
    known = {clause.feature for port in found.ports for clause in contract_of(port).clauses}
    if unknown := sorted(set(found.features) - known):
        hint = suggestion(unknown[0], filter(None, known)) if any(known) else "Its ports have none."
        raise InputError(f"{reference} declares an unknown feature {unknown[0]!r}. {hint}")
    return found


def build(adapter_class: type[Adapter], target: Target) -> Adapter:
    place = target.config.target
    settings = AdapterSettings(place.url, target.token, place.timeout_s, place.options)
    try:
        adapter = adapter_class(settings)
    except AdapterError as error:
        raise InputError(str(error)) from None
    except Exception as error:
        cause = str(error).replace(target.token, "<secret>") if target.token else str(error)
        name = adapter_class.__name__
        raise InputError(f"{name}(settings) raised {type(error).__name__}: {cause}") from None
    if not hasattr(adapter, "secrets"):
        raise InputError(f"{adapter_class.__name__}.__init__ must call super().__init__(settings)")
    adapter.secrets |= {
        value
        for key, value in place.options.items()
        if isinstance(value, str) and _SECRET_OPTION.search(key)
    }
    for protocol in adapter.ports:
        _check_port(adapter, protocol)
    return adapter


def _check_port(adapter: Adapter, protocol: type) -> None:
    port, removals = adapter.port(protocol), sorted(contract_of(protocol).keeper.removals)
    if hasattr(protocol, "capabilities") and getattr(port, "capabilities", None) is None:
        raise InputError(f"{adapter.name} must declare the `capabilities` of {protocol.__name__}")
    if not any(hasattr(port, method) for method in operations_of(protocol)):
        raise InputError(f"{adapter.name} has none of the methods of {protocol.__name__}")
    if removals and not any(hasattr(port, method) for method in removals):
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
    adapter_class: type[Adapter], scratch: Path
) -> contextlib.AbstractContextManager[Target]:
    """An adapter's own stand-in, or that of the built-in one that it extends."""
    if adapter_class.simulated_by is not None:
        model = load_model()
        is_endpoints = EndpointPort in adapter_class.ports
        size = (model.endpoints.gpus if is_endpoints else model.machines.sizes)[0].name
        return served(adapter_class.simulated_by, resource=ResourceConfig(size, "example-image"))
    names = {home.partition(":")[2]: name for name, home in BUILTIN.items()}
    for owner in adapter_class.__mro__:
        if owner.__module__.startswith("simkit.") and (name := names.get(owner.__name__)):
            module = importlib.import_module(f"simkit.certify.simulated.{name.replace('-', '_')}")
            target: contextlib.AbstractContextManager[Target] = module.target(scratch)
            return target
    raise InputError(
        f"{adapter_class.name} has no simulated service. Give --live and --config, "
        "or set its `simulated_by` to a simkit.wire.Vendor"
    )
