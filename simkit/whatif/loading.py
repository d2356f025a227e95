"""From a what-if file to its cases, with every mistake found before anything is simulated."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from simkit.errors import InputError, suggestion
from simkit.fakes.model import Model, load_model
from simkit.fakes.sections import Section
from simkit.files.shipped import WHATIFS, names_in
from simkit.files.toml import (
    convert,
    key_of,
    merged,
    normalize_keys,
    read_toml,
    require_format,
    require_usable,
)
from simkit.whatif import settings
from simkit.whatif.goals import Goal, metric_named, parse_goal
from simkit.whatif.kind import WhatIfKind
from simkit.whatif.paths import PATH_KEYS, PRESETS, find_whatif, with_folder
from simkit.whatif.plan import PlannedCase, Space, WhatIfPlan
from simkit.whatif.pool.kind import RUNNER_POOL
from simkit.whatif.pool.spec import WARM_ABOVE_MAX
from simkit.whatif.ranges import MAX_KEYS, Point, Range, values_to_search
from simkit.whatif.rollout.kind import WEIGHT_ROLLOUT
from simkit.whatif.serving.kind import INFERENCE_SERVING
from simkit.whatif.settings import MAX_CASES, Key
from simkit.whatif.spec import FORMAT, Spec
from simkit.whatif.submit.kind import SUBMIT_QUEUE
from simkit.whatif.workloads.spec import READING_KEYS, Workload
from simkit.whatif.workloads.trace import Trace, read_trace

KINDS = {kind.name: kind for kind in (RUNNER_POOL, INFERENCE_SERVING, SUBMIT_QUEUE, WEIGHT_ROLLOUT)}
DEFAULT_REPLICATIONS = 10
MAX_REPLICATIONS = 50_000
_SHARED_KEYS = (
    "kind",
    "format",
    "title",
    "replications",
    "seed",
    "goal",
    "minimise",
    "max_trials",
    "demand_change",
)


class _Preset(Section, frozen=True):
    workload: Workload
    format: int = FORMAT
    description: str = ""


def shipped_names() -> list[str]:
    return names_in(WHATIFS)


def load_plan(
    file: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> WhatIfPlan:
    path = find_whatif(os.fspath(file))
    return _Loader(path, os.fspath(file), overrides or {}).plan()


def _pop_key(content: dict[str, Any], key: str) -> Any:
    return next((content.pop(name) for name in list(content) if key_of(name) == key), None)


def _at(content: Any, key: Key) -> Any:
    for name in key.path:
        content = content.get(name) if isinstance(content, dict) else None
    return content


class _Loader:
    def __init__(self, path: Path, origin: str, overrides: Mapping[str, Any]) -> None:
        self._path, self._origin = path, origin
        content = read_toml(path)
        require_format(content, FORMAT, origin)
        tables = {name: _pop_key(content, name) or {} for name in ("vary", *settings.OPTIMISE)}
        self._kind = self._kind_of(content)
        self._content = normalize_keys(content, self._kind.spec, origin) | {"kind": self._kind.name}
        self._anchor_paths()
        # For each varied key, its values and the folder that paths among them start from.
        self._varied: dict[Key, tuple[list[Any], Path]] = {}
        self._searched: set[Key] = set()
        for name, table in tables.items():
            if not isinstance(table, dict):
                example = f'[{name}] "pool.size" = {{from = 8, to = 16}}'
                raise InputError(f"{origin}: {name} must be a table, such as {example}")
            for key, given in settings.flattened(table, self._kind.spec, f"{origin}: {name}"):
                self._vary(key, given, path.parent, f"{origin}: {name}", name != "vary")
        for written, value in overrides.items():
            self._override(written, value)
        self._models: dict[str, Model] = {}
        self._traces: dict[str, Trace] = {}

    def plan(self) -> WhatIfPlan:
        space = self._space() if self._searched & self._varied.keys() else None
        cases, count = self._grid() if space is None else (self._ends_of(space), 0)
        first = cases[0].spec
        is_random = any(case.spec.is_random for case in cases)
        replications = first.replications or (DEFAULT_REPLICATIONS if is_random else 1)
        if replications * len(cases) > MAX_REPLICATIONS:
            raise InputError(
                f"{self._origin}: cases times replications is over {MAX_REPLICATIONS:,}"
            )
        warnings = []
        if len(cases) < count:
            warnings.append(
                f"{count - len(cases)} of {count} cases were left out: {WARM_ABOVE_MAX}."
            )
        if is_random and replications == 1:
            warnings.append("One replication of a random model has no interval; try 10.")
        title = first.title or self._path.stem
        goals, minimise = self._goals(first)
        if space and not goals:
            example = 'goal = "p95 wait at most 2 min"'
            raise InputError(f"{self._origin}: optimise needs a goal, such as {example}")
        return WhatIfPlan(title, self._kind, cases, replications, goals, minimise, warnings, space)

    def _grid(self) -> tuple[list[PlannedCase], int]:
        count = math.prod(len(values) for values, _ in self._varied.values())
        if count > MAX_CASES:
            raise InputError(
                f"{self._origin}: vary makes over the limit of {MAX_CASES:,} cases. "
                "Under [optimise], the same keys are searched with few runs"
            )
        grid = itertools.product(*(values for values, _ in self._varied.values()))
        if not (cases := [case for values in grid if (case := self._case(values))]):
            raise InputError(f"{self._origin}: pool: {WARM_ABOVE_MAX}")
        return cases, count

    def _space(self) -> Space:
        ranges = [Range.of(str(key), values) for key, (values, _) in self._varied.items()]
        if len(ranges) > MAX_KEYS:
            raise InputError(f"{self._origin}: optimise and vary have over {MAX_KEYS} keys")

        @functools.cache
        def case_at(point: Point) -> PlannedCase | None:
            return self._case(each.values[at] for each, at in zip(ranges, point, strict=True))

        corners = itertools.product(*((0, len(each.values) - 1) for each in ranges))
        if (first := next(filter(case_at, corners), None)) is None:
            raise InputError(f"{self._origin}: pool: {WARM_ABOVE_MAX}")
        return Space(ranges, case_at, first)

    def _ends_of(self, space: Space) -> list[PlannedCase]:
        """A value that its key does not take is found now, and not halfway through the search."""
        points = [
            (*space.first[:key], at, *space.first[key + 1 :])
            for key, each in enumerate(space.ranges)
            for at in range(len(each.values))
            if not each.is_ordered or at in (0, len(each.values) // 2, len(each.values) - 1)
        ]
        return [case for point in dict.fromkeys(points) if (case := space.case_at(point))]

    def _kind_of(self, content: dict[str, Any]) -> WhatIfKind:
        if (written := _pop_key(content, "kind")) is None:
            raise InputError(f"{self._origin}: it must start with kind = one of {', '.join(KINDS)}")
        if (name := key_of(str(written)).replace("_", "-")) not in KINDS:
            raise InputError(f"{self._origin}: unknown kind {written!r}. {suggestion(name, KINDS)}")
        return KINDS[name]

    def _anchor_paths(self) -> None:
        for name in PATH_KEYS:
            key = Key(tuple(name.split(".")), str)
            if (value := _at(self._content, key)) is not None:
                section = self._content[key.path[0]] if len(key.path) > 1 else self._content
                section[key.path[-1]] = with_folder(key, value, self._path.parent)

    def _vary(self, key: Key, given: Any, folder: Path, origin: str, is_searched: bool) -> None:
        if str(key) in _SHARED_KEYS:
            raise InputError(f"{origin}: {key} is shared by all cases, and cannot vary")
        values_of = values_to_search if is_searched else settings.alternatives
        self._varied[key] = values_of(key, given, origin), folder
        self._searched = self._searched | {key} if is_searched else self._searched - {key}

    def _override(self, written: str, value: Any) -> None:
        require_usable({written: value}, "--set")
        table, _, name = written.partition(".")
        if (table := table.lower()) not in ("vary", *settings.OPTIMISE):
            table, name = "", written
        given = list(value) if isinstance(value, tuple | range) else value
        keys = given if table and not name and isinstance(given, Mapping) else {name: given}
        for key, each in settings.flattened(keys, self._kind.spec, "--set"):
            if str(key) in ("kind", "format"):
                raise InputError(f"--set: {key} cannot be changed; use another file")
            self._varied = {k: v for k, v in self._varied.items() if not key.displaces(k)}
            is_several = isinstance(each, list | Mapping) and not key.takes(list)
            if table or (is_several and key.shape is not Any):
                self._vary(key, each, Path(), "--set", table in settings.OPTIMISE)
            else:
                each = os.fspath(each) if isinstance(each, os.PathLike) else each
                self._content = settings.assigned(
                    self._content, key, with_folder(key, each, Path())
                )

    def _case(self, values: Iterable[Any]) -> PlannedCase | None:
        params, content = dict(zip(self._varied, values, strict=True)), self._content
        for key, value in params.items():
            content = settings.assigned(content, key, with_folder(key, value, self._varied[key][1]))
        is_as_written = all(_at(content, key) == _at(self._content, key) for key in params)
        content = self._with_preset(normalize_keys(content, self._kind.spec, self._origin))
        try:
            spec = convert(merged(self._defaults(content), content), self._kind.spec, self._origin)
        except InputError as error:
            if str(error).endswith(WARM_ABOVE_MAX):
                return None
            raise
        named = {str(key): value for key, value in params.items()}
        return PlannedCase(named, spec, self._trace(getattr(spec, "workload", None)), is_as_written)

    def _with_preset(self, content: dict[str, Any]) -> dict[str, Any]:
        name = _at(content, Key(("workload", "preset"), str))
        if not isinstance(name, str):
            return content
        names = names_in(PRESETS)
        if name not in names and "." not in name and os.sep not in name:
            raise InputError(f"{self._origin}: unknown preset {name!r}. {suggestion(name, names)}")
        path = PRESETS / f"{name}.toml" if name in names else Path(name)
        preset = read_toml(path)
        require_format(preset, FORMAT, str(path))
        preset = normalize_keys(preset, _Preset, str(path))
        convert(preset, _Preset, str(path))
        result: dict[str, Any] = content | {"workload": {}}
        for section, folder in ((preset["workload"], path.parent), (content["workload"], Path())):
            for key, value in section.items():
                if key != "preset":
                    dotted = Key(("workload", key), Any)
                    result = settings.assigned(result, dotted, with_folder(dotted, value, folder))
        return result

    def _defaults(self, content: dict[str, Any]) -> dict[str, Any]:
        is_named = isinstance(content.get("model"), str)
        name = content["model"] if is_named else "default"
        if name not in self._models:
            self._models[name] = load_model(name)
        return self._kind.defaults(self._models[name], is_named)

    def _trace(self, workload: Workload | None) -> Trace | None:
        if workload is None or workload.file is None:
            return None
        reading = repr([workload.file, *(getattr(workload, key) for key in READING_KEYS)])
        if reading not in self._traces:
            self._traces[reading] = read_trace(Path(workload.file), workload)
        trace = self._traces[reading]
        needs_lengths = self._kind is SUBMIT_QUEUE or workload.trace is None
        if needs_lengths and np.isnan(trace.jobs.duration_s).any():
            raise InputError(f"{workload.file}, header: it has token counts, and no durations")
        return trace

    def _goals(self, spec: Spec) -> tuple[list[Goal], str]:
        metrics, key = self._kind.metrics, "goal"
        try:
            goals, key = [parse_goal(text, metrics) for text in spec.goals], "minimise"
            return goals, metric_named(spec.minimise or self._kind.cost, metrics)
        except ValueError as error:
            raise InputError(f"{self._origin}: {key}: {error}") from None
