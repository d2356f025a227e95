"""The stock suites, by name."""

from pathlib import Path

from simkit.data import SCENARIOS

SUITES = ("lock-safety", "drift-redeploy")


def suite_file(suite: str) -> Path:
    return SCENARIOS / f"test_{suite.replace('-', '_')}.py"
