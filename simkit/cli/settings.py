"""What `check` is to do: the command line, over a profile, over `[tool.simkit]`."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from simkit.cli.options import DEFAULT_OUT, MAX_JOBS
from simkit.errors import InputError, suggestion
from simkit.files.toml import convert, normalize_keys, read_toml, require_format
from simkit.sandbox import watchdog

FORMAT = 1
PROJECT_FILE = Path("pyproject.toml")
_UNITS_S = {"": 1, "s": 1, "m": 60, "h": 3600}
_PROFILES: dict[str, dict[str, Any]] = {"quick": {}, "nightly": {"time": "30m", "seed": "random"}}


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: Annotated[int, msgspec.Meta(ge=FORMAT, le=FORMAT)] = FORMAT
    targets: list[str] = []
    subject: str | None = None
    model: str | None = None
    runs: Annotated[int, msgspec.Meta(ge=1)] | None = None
    time: str | None = None
    watchdog: str | None = None
    seed: int | Literal["random"] | None = None
    jobs: Annotated[int, msgspec.Meta(ge=1, le=MAX_JOBS)] | None = None
    cluster: str | None = None
    ship: list[str] = []
    baseline: str | None = None
    saved: bool = True
    out: str = str(DEFAULT_OUT)

    @property
    def seconds(self) -> float | None:
        return seconds_in("time", self.time)

    @property
    def watchdog_s(self) -> float | None:
        return seconds_in("watchdog", self.watchdog)


def seconds_in(setting: str, length: str | None) -> float | None:
    if length is None:
        return None
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smh]?)", length.strip().lower())
    if match is None or not float(match[1]):
        raise InputError(f"{setting} takes a length such as 30s, 10m or 2h, not {length!r}")
    return float(match[1]) * _UNITS_S[match[2]]


def resolve(profile: str | None, **given: Any) -> Settings:
    """`given` has None for each option that the command line left out."""
    project = dict(project_table())
    project.pop("probe", None)
    written = project.pop("profiles", {})
    if not isinstance(written, dict):
        raise InputError(f"{PROJECT_FILE}: tool.simkit.profiles must be a table of tables")
    profiles = _PROFILES | {
        name: _PROFILES.get(name, {}) | _checked(table, f"tool.simkit.profiles.{name}")
        for name, table in written.items()
    }
    if (profile := profile or "quick") not in profiles:
        raise InputError(f"unknown profile {profile!r}. {suggestion(profile, profiles)}")
    values: dict[str, Any] = {}
    asked = {name: value for name, value in given.items() if value is not None}
    for layer in (_checked(project, "tool.simkit"), profiles[profile], asked):
        # A number of runs from further down would cut a longer search short, and the other way.
        if "runs" in layer or "time" in layer:
            values |= {"runs": None, "time": None}
        values |= layer
    return Settings(**values)


def project_table() -> dict[str, Any]:
    """A file that does not name simkit is none of its business, even if it is broken."""
    try:
        if b"simkit" not in PROJECT_FILE.read_bytes():
            return {}
    except OSError:
        return {}
    tools = read_toml(PROJECT_FILE).get("tool")
    table = tools.get("simkit", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise InputError(f"{PROJECT_FILE}: tool.simkit must be a table")
    require_format(table, FORMAT, f"{PROJECT_FILE}, [tool.simkit]")
    return table


def written_out(command: str, profile: str | None, file: str | None) -> str | None:
    """The setting `out`, whatever is wrong with the others."""
    project = project_table()
    if command == "probe":
        own = read_toml(Path(file)) if file and os.path.isfile(file) else project.get("probe")
    else:
        profiles = project.get("profiles")
        own = profiles.get(profile or "quick") if isinstance(profiles, dict) else None
    written = (table.get("out") for table in (own, project) if isinstance(table, dict))
    return next((it for it in written if isinstance(it, str)), None)


def _checked(table: object, place: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"{PROJECT_FILE}: {place} must be a table")
    values: dict[str, Any] = normalize_keys(table, Settings, str(PROJECT_FILE), f"{place}.")
    origin = f"{PROJECT_FILE}, [{place}]"
    settings = convert(values, Settings, origin)
    try:
        _ = settings.seconds, settings.watchdog_s
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    return values


def set_watchdog(settings: Settings) -> None:
    if settings.watchdog is not None:
        os.environ[watchdog.SETTING] = str(settings.watchdog_s)
    watchdog.limit_s()
