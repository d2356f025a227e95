"""Model files: the numbers that describe a world. A file need only give what differs."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from simkit import plugins
from simkit.errors import InputError, suggestion
from simkit.fakes.sections import (
    CapacityModel,
    CommandsModel,
    DigitalOceanModel,
    Ec2Model,
    EndpointsModel,
    LambdaModel,
    MachinesModel,
    PodsModel,
    RunPodModel,
    Section,
    SnapshotsModel,
    TasksModel,
    VastModel,
    WeightsModel,
)
from simkit.faults.kinds import Bounds
from simkit.faults.link import Latency
from simkit.files.shipped import MODELS, names_in
from simkit.files.toml import convert, merged, normalize_keys, read_toml, require_format

FORMAT = 1
# Together these give every key its default. The first to give a key decides.
_BASE_FILES = (
    "default",
    "weights",
    "tasks",
    "pods",
    "snapshots",
    "machines",
    "commands",
    "capacity",
    "ec2",
)


_CATALOGS = ("gpus", "regions", "sizes")
S = TypeVar("S", bound=Section)
_SECTION_NAMES: dict[type[Section], str] = {}


class _BuiltInSections(Section, frozen=True, omit_defaults=True):
    format: int
    description: str
    vendor_models: bool
    latency: Latency
    bounds: Bounds
    endpoints: EndpointsModel
    runpod: RunPodModel
    digitalocean: DigitalOceanModel
    weights: WeightsModel
    tasks: TasksModel
    pods: PodsModel
    snapshots: SnapshotsModel
    machines: MachinesModel
    lambda_cloud: LambdaModel
    vast: VastModel
    commands: CommandsModel
    capacity: CapacityModel
    ec2: Ec2Model


class Model(_BuiltInSections, frozen=True):
    # What the file gives for the sections that `model_section` adds, by name.
    added_sections: dict[str, Any] = msgspec.field(default_factory=dict)

    def section(self, shape: type[S]) -> S:
        """Your own section: the model file's values over the class's defaults."""
        if shape not in _SECTION_NAMES:
            raise InputError(f"{shape!r} is not marked with @simkit.fakes.model_section")
        return convert(self.added_sections.get(_SECTION_NAMES[shape], {}), shape, "the model")


def model_section(name: str) -> Callable[[type[S]], type[S]]:
    """Lets model files have a table [NAME], whose keys and defaults are those of a `Section`."""

    def register(shape: type[S]) -> type[S]:
        if not (isinstance(shape, type) and issubclass(shape, Section)):
            raise InputError(f"the model section {name!r} must subclass simkit.fakes.Section")
        if name in Model.__struct_fields__ or not (name.isidentifier() and name.islower()):
            raise InputError(f"a model section needs a lower-case name of its own, not {name!r}")
        if bare := [key.name for key in msgspec.structs.fields(shape) if key.required]:
            raise InputError(f"{shape.__name__}.{bare[0]} needs a default value")
        _SECTION_NAMES[shape] = name
        return shape

    return register


@dataclass(frozen=True)
class LoadedModel:
    model: Model
    # What a token needs to rebuild it: a shipped model's name, or the content of a user's file.
    source: str | dict[str, Any]


@functools.cache
def shipped_models() -> list[str]:
    return names_in(MODELS)


def load_model(name: str | os.PathLike[str] = "default") -> Model:
    """A shipped model by name, or a TOML file."""
    return load(name).model


def load(source: str | os.PathLike[str] | dict[str, Any]) -> LoadedModel:
    # Each may add a section. This also imports them before any run begins.
    plugins.load_all("simkit.ports")
    plugins.load_all("simkit.vendors")
    if isinstance(source, dict):
        return LoadedModel(_build(source, "the model"), source)
    name = os.fspath(source)
    shipped = shipped_models()
    if name in shipped:
        return _load_shipped(name)
    if not os.path.lexists(name) and not name.lower().endswith(".toml"):
        raise InputError(f"{name!r} is not a model file or name. {suggestion(name, shipped)}")
    content = read_toml(Path(name))
    if not content:
        raise InputError(f"{name} sets nothing. For the default model, name no file")
    return LoadedModel(_build(content, name), content)


def overlaid(model: Model, vendors: Model, in_use: Collection[str]) -> Model:
    """With each section that a vendor's model changes. One `in_use` gains only its hardware.

    What the model offered stays on offer, since several vendors may share one fake.
    """
    default, changes = _load_shipped("default").model, {}
    # A search has planned its faults within the bounds before any vendor is known.
    for name in set(_BuiltInSections.__struct_fields__) - {"bounds"}:
        old, new = getattr(model, name), getattr(vendors, name)
        if isinstance(new, msgspec.Struct) and new != getattr(default, name):
            kept, other = (old, new) if name in in_use else (new, old)
            keys = [key for key in _CATALOGS if isinstance(getattr(kept, key, None), list)]
            both = {key: _joined(getattr(kept, key), getattr(other, key)) for key in keys}
            changes[name] = msgspec.structs.replace(kept, **both)
    added = model.added_sections | vendors.added_sections
    return msgspec.structs.replace(model, **changes, added_sections=added)


def _joined(first: list[Any], second: list[Any]) -> list[Any]:
    names = {getattr(item, "name", item) for item in first}
    return first + [item for item in second if getattr(item, "name", item) not in names]


@functools.cache
def _load_shipped(name: str) -> LoadedModel:
    return LoadedModel(_build(read_toml(MODELS / f"{name}.toml"), name), name)


@functools.cache
def _base() -> dict[str, Any]:
    files = [read_toml(MODELS / f"{name}.toml") for name in _BASE_FILES]
    return functools.reduce(merged, reversed(files))


def _build(content: dict[str, Any], origin: str) -> Model:
    require_format(content, FORMAT, origin)
    added = {name: shape for shape, name in _SECTION_NAMES.items()}
    fields = [(name, shape, msgspec.field(default_factory=shape)) for name, shape in added.items()]
    file_shape = msgspec.defstruct("ModelFile", fields, bases=(_BuiltInSections,), frozen=True)
    content = merged(_base(), normalize_keys(content, file_shape, origin))
    checked = convert(content, file_shape, origin)
    built_in = {name: getattr(checked, name) for name in _BuiltInSections.__struct_fields__}
    given = {name: content[name] for name in added if name in content}
    return Model(**built_in, added_sections=given)
