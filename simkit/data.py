"""Where the shipped models and scenarios are: inside a wheel, or beside a checkout's package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent

MODELS = _ROOT / "models"
SCENARIOS = _ROOT / "scenarios"
