"""The stock suites, by name."""

from pathlib import Path

from simkit.data import SCENARIOS

SUITES = (
    "lock-safety",
    "drift-redeploy",
    "lease-cleanup",
    "queue-threshold",
    "runner-pool",
    "snapshot-cache",
    "deploy-pipeline",
)


def suite_file(suite: str) -> Path:
    return SCENARIOS / f"test_{suite.replace('-', '_')}.py"
