"""Where the shipped models and scenarios are: inside a wheel, or beside a checkout's package."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent

MODELS = _ROOT / "models"
SCENARIOS = _ROOT / "scenarios"
SUITE_SCENARIOS = SCENARIOS / "suites"
WHATIFS = SCENARIOS / "whatifs"
WORKFLOW = _ROOT / "docs/examples/simkit.yml"


def portable_path(path: str | os.PathLike[str]) -> str:
    """The path as a token records it: the same on another machine, where that can be."""
    absolute = Path(os.path.abspath(path))
    if absolute.is_relative_to(SCENARIOS):
        return str(absolute.relative_to(SCENARIOS.parent))
    return str(absolute).removeprefix(os.getcwd() + os.sep)


def actual_path(path: str) -> str:
    """A path under scenarios/ that is not here means the shipped file of that name."""
    shipped = SCENARIOS.parent / path
    is_shipped = shipped.is_relative_to(SCENARIOS) and shipped.exists()
    return str(shipped) if is_shipped and not os.path.exists(path) else path


def names_in(folder: Path) -> list[str]:
    """Of the TOML files there."""
    return sorted(path.stem for path in folder.glob("*.toml"))
