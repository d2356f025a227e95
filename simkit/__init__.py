"""Deterministic simulation and conformance kit for GPU-fleet control planes.

Names load on first use, so that importing simkit costs an unrelated test run nothing.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from simkit.certify.pytest_tests import contract_tests
    from simkit.engine.api import explore, replay, scenario
    from simkit.engine.outcome import Finding, Outcome
    from simkit.engine.sim import Sim
    from simkit.engine.stateful import StateMachine
    from simkit.errors import InputError
    from simkit.kernel.process import Process, ProcessKilled
    from simkit.pytest_plugin.pinning import assert_fixed

__all__ = [
    "Finding",
    "InputError",
    "Outcome",
    "Process",
    "ProcessKilled",
    "Sim",
    "StateMachine",
    "assert_fixed",
    "contract_tests",
    "explore",
    "replay",
    "scenario",
]

_HOMES = {
    "Finding": "engine.outcome",
    "InputError": "errors",
    "Outcome": "engine.outcome",
    "Process": "kernel.process",
    "ProcessKilled": "kernel.process",
    "Sim": "engine.sim",
    "StateMachine": "engine.stateful",
    "assert_fixed": "pytest_plugin.pinning",
    "contract_tests": "certify.pytest_tests",
    "explore": "engine.api",
    "replay": "engine.api",
    "scenario": "engine.api",
}
_PACKAGES = (
    "adapters",
    "core",
    "fakes",
    "faults",
    "invariants",
    "ports",
    "subjects",
    "whatif",
    "wire",
)


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return importlib.import_module(f"simkit.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"simkit.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'simkit' has no attribute {name!r}")
