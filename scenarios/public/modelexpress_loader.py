"""Makes the control logic of modelexpress 0.7.0 importable where torch is not installed.

Importing this edits `sys.modules`, so use it in a process of its own. No source is changed: the
packages' `__init__` files, which reach torch, are skipped, and two modules that need a GPU are
replaced by the few names that the generator client takes from them.
"""

import importlib
import importlib.util
import sys
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import simkit

SUPPORTED = "0.7.0"


def stand_in(name: str, **attributes: Any) -> None:
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(attributes)


def load() -> None:
    if importlib.util.find_spec("modelexpress") is None or version("modelexpress") != SUPPORTED:
        raise simkit.InputError(
            "this subject needs: pip install grpcio 'protobuf<7' && "
            f"pip install --no-deps modelexpress=={SUPPORTED}"
        )
    for top, packages in {"modelexpress": (), "modelexpress_rl": ("inference", "train")}.items():
        spec = importlib.util.find_spec(top)
        assert spec is not None and spec.origin is not None
        root = Path(spec.origin).parent
        stand_in(top, __path__=[str(root)])
        for package in packages:
            stand_in(f"{top}.{package}", __path__=[str(root / package)])
    formats = importlib.import_module("modelexpress_rl.train.adapter").WeightPayloadFormat
    vars(sys.modules["modelexpress_rl.train"])["WeightPayloadFormat"] = formats
    stand_in("torch")
    stand_in("modelexpress_rl.inference.receiver", ObjectStorageGeneratorConfig=object)
    stand_in(
        "modelexpress_rl.inference.runtime",
        GeneratorRuntime=object,
        initialize_generator_runtime=lambda engine_context, **given: engine_context.build(**given),
    )


if "modelexpress_rl" not in sys.modules:
    load()
