"""What `probe` is to do: the command line, over `[tool.simkit.probe]`, over `[tool.simkit]`."""

import math
import shlex
from pathlib import Path
from typing import Annotated, Any

import msgspec

from simkit.cli.options import DEFAULT_OUT
from simkit.cli.settings import FORMAT, PROJECT_FILE, project_table, resolve, seconds_in
from simkit.errors import InputError
from simkit.files.toml import convert, normalize_keys, read_toml, require_format
from simkit.probe.invocation import (
    MAX_SECONDS,
    QUIET_FOR_S,
    Answer,
    HomeFile,
    Invocation,
    Seconds,
    StandIn,
)
from simkit.probe.pacing import MAX_JOBS

_SHARED_WITH_CHECK = ("model", "baseline", "out")


class ProbeSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: Annotated[int, msgspec.Meta(ge=FORMAT, le=FORMAT)] = FORMAT
    command: str | list[str] = []
    down: str | list[str] | None = None
    vendor: str | None = None
    env: list[str] = []
    allow: list[str] = []
    answers: list[Answer] = []
    programs: list[StandIn] = []
    files: list[HomeFile] = []
    simulate: bool | None = None
    until_quiet: bool = False
    quiet_for: Seconds | None = None
    timeout: Seconds | None = None
    time: str | None = None
    time_scale: Seconds = 1.0
    jobs: Annotated[int, msgspec.Meta(ge=1, le=MAX_JOBS)] | None = None
    schedules: Annotated[int, msgspec.Meta(ge=0)] = 8
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0
    model: str | None = None
    baseline: str | None = None
    out: str = str(DEFAULT_OUT)

    @property
    def limit_s(self) -> float:
        return seconds_in("time", self.time) or math.inf

    def invocation(self) -> Invocation:
        try:
            command = shlex.split(self.command) if isinstance(self.command, str) else self.command
        except ValueError as error:
            raise InputError(f"the setting `command` cannot be read: {error}") from None
        if not command:
            raise InputError("name the command to try: simkit probe -- COMMAND")
        return Invocation(
            self.vendor,
            tuple(command),
            tuple(self.env),
            self.until_quiet or self.quiet_for is not None,
            self.quiet_for or QUIET_FOR_S,
            self.timeout,
            self.time_scale,
            tuple(self.allow),
            shlex.join(self.down) if isinstance(self.down, list) else self.down,
            tuple(self.answers),
            tuple(self.programs),
            tuple(self.files),
        )


def resolve_probe(file: Path | None, **given: Any) -> ProbeSettings:
    """`file` takes the place of the project's table. `given` has None for options left out."""
    for name in ("quiet_for", "timeout", "time_scale"):
        if given[name] is not None and not 0 < given[name] <= MAX_SECONDS:
            flag = f"--{name.replace('_', '-')}"
            raise InputError(
                f"{flag} must be above 0 and {MAX_SECONDS:,} at most, not {given[name]:g}"
            )
    table = read_toml(file) if file else project_table().get("probe", {})
    if not isinstance(table, dict):
        raise InputError(f"{PROJECT_FILE}: tool.simkit.probe must be a table")
    origin = str(file or f"{PROJECT_FILE}, [tool.simkit.probe]")
    require_format(table, FORMAT, origin)
    project = resolve(None)
    shared = {name: getattr(project, name) for name in _SHARED_WITH_CHECK}
    written = convert(shared | normalize_keys(table, ProbeSettings, origin), ProbeSettings, origin)
    seconds_in(f"{origin}: time", written.time)
    seconds_in("time", given["time"])
    asked = {name: value for name, value in given.items() if value is not None}
    for name in ("env", "allow"):
        asked[name] = [*getattr(written, name), *asked.get(name, ())]
    return msgspec.structs.replace(written, **asked)
