"""The `[workload]` section."""

from __future__ import annotations

import datetime
from typing import Annotated, Any, Literal

import msgspec

from simkit.fakes.sections import Section
from simkit.whatif.spec import Period, Seconds, Share
from simkit.whatif.workloads.jobs import MAX_JOBS

Factor = Annotated[float, msgspec.Meta(gt=0, le=1000)]
Weight = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
GpuCount = Annotated[float, msgspec.Meta(ge=0.001, le=100_000)]
Tokens = Annotated[float, msgspec.Meta(ge=1, le=1e9)]
Wanted = str | float | bool
COLUMN_KEYS = (
    *("arrival", "duration", "start", "end", "wait", "state", "gpus", "gpus_per_node", "nodes"),
    *("gpu_type", "team", "priority", "input_tokens", "output_tokens", "key"),
)
# What it takes to read a trace, and then the other keys that need one.
READING_KEYS = (
    *("trace", *COLUMN_KEYS, "time_unit", "duration_unit", "decimal", "date_order"),
    *("where", "exclude", "since", "until", "gpu_jobs_only", "sheet", "default_gpus"),
    "max_dropped",
)
TRACE_KEYS = (*READING_KEYS, "resample")
GENERATOR_KEYS = (
    *("pattern", "arrivals_per_hour", "jobs", "burst_size", "burst_spread_s", "hourly"),
    *("weekend_share", "distribution", "mean_duration_s", "duration_cv", "durations_s"),
    *("durations_from", "gpu_mix", "type_mix", "team_mix", "priority_mix"),
    *("input_tokens_mean", "output_tokens_mean"),
)
TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "days"]


class Workload(Section, frozen=True):
    preset: str | None = None
    scale: Factor = 1
    duration_scale: Factor = 1
    days: Annotated[float, msgspec.Meta(gt=0, le=36_500)] | None = None
    warmup_s: Seconds | None = None

    trace: str | None = None
    arrival: str | None = None
    duration: str | None = None
    start: str | None = None
    end: str | None = None
    wait: str | None = None
    state: str | None = None
    gpus: str | None = None
    gpus_per_node: str | None = None
    nodes: str | None = None
    gpu_type: str | None = None
    team: str | None = None
    priority: str | None = None
    input_tokens: str | None = None
    output_tokens: str | None = None
    key: str | None = None
    time_unit: TimeUnit | None = None
    duration_unit: TimeUnit | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    where: dict[str, Wanted | list[Wanted]] = msgspec.field(default_factory=dict)
    exclude: dict[str, Wanted | list[Wanted]] = msgspec.field(default_factory=dict)
    # Text, a number or one of TOML's dates, which msgspec cannot put in one union.
    since: Any = None
    until: Any = None
    gpu_jobs_only: bool = True
    sheet: str | None = None
    default_gpus: Annotated[float, msgspec.Meta(ge=0, le=100_000)] | None = None
    max_dropped: Share | None = None
    resample: Literal["day", "week"] | None = None

    pattern: Literal["poisson", "bursty", "daily", "backlog"] | None = None
    arrivals_per_hour: Annotated[float, msgspec.Meta(ge=1e-3, le=1e9)] | None = None
    jobs: Annotated[int, msgspec.Meta(ge=1, le=MAX_JOBS)] | None = None
    burst_size: Annotated[float, msgspec.Meta(ge=1, le=10_000)] | None = None
    burst_spread_s: Seconds | None = None
    hourly: Annotated[list[Weight], msgspec.Meta(min_length=24, max_length=24)] | None = None
    weekend_share: Share | None = None
    distribution: Literal["exponential", "lognormal", "constant", "empirical"] | None = None
    mean_duration_s: Period | None = None
    duration_cv: Annotated[float, msgspec.Meta(ge=0, le=100)] | None = None
    durations_s: Annotated[list[Seconds], msgspec.Meta(min_length=1)] | None = None
    durations_from: str | None = None
    gpu_mix: dict[GpuCount, Weight] = msgspec.field(default_factory=dict)
    type_mix: dict[str, Weight] = msgspec.field(default_factory=dict)
    team_mix: dict[str, Weight] = msgspec.field(default_factory=dict)
    priority_mix: dict[str, Weight] = msgspec.field(default_factory=dict)
    input_tokens_mean: Tokens | None = None
    output_tokens_mean: Tokens | None = None

    def __post_init__(self) -> None:
        for name in ("since", "until"):
            if not isinstance(getattr(self, name), str | int | float | datetime.date | None):
                raise ValueError(f"{name} must be a date, or a time such as 3600 or '14d'")
        if self.trace is None:
            self._check_arrivals()
            self._check_durations()
        elif given := self.given(*GENERATOR_KEYS):
            raise ValueError(f"{given[0]} is for a generated workload, and this one has a trace")
        elif self.days is not None and self.resample is None:
            raise ValueError("days needs resample. To cut a trace short, use since and until")

    @property
    def is_random(self) -> bool:
        return self.trace is None or self.resample is not None or self.scale != 1

    @property
    def is_plain_replay(self) -> bool:
        return not self.is_random and self.duration_scale == 1

    @property
    def rate_per_s(self) -> float:
        return (self.arrivals_per_hour or 0) * self.scale / 3600

    @property
    def file(self) -> str | None:
        return self.durations_from if self.trace is None else self.trace

    def given(self, *names: str) -> list[str]:
        defaults = dict(zip(self.__struct_fields__, self.__struct_defaults__, strict=True))
        return [name for name in names if getattr(self, name) not in ({}, defaults[name])]

    def _check_arrivals(self) -> None:
        if given := self.given(*(("resample",) if self.durations_from else TRACE_KEYS)):
            raise ValueError(f"{given[0]} needs a trace")
        if self.pattern == "backlog":
            if self.jobs is None or self.given("arrivals_per_hour", "days", "warmup_s"):
                raise ValueError("a backlog takes jobs, and no arrivals_per_hour, days or warmup_s")
        elif self.arrivals_per_hour is None:
            raise ValueError("give a trace, a preset, or arrivals_per_hour and mean_duration_s")
        if self.jobs is not None and self.days is not None:
            raise ValueError("give jobs or days, not both")
        if self.pattern not in (None, "daily") and (given := self.given("hourly", "weekend_share")):
            raise ValueError(f'{given[0]} needs pattern = "daily"')
        if self.pattern in ("poisson", "backlog") and self.given("burst_size", "burst_spread_s"):
            raise ValueError('bursts need pattern = "bursty" or "daily"')
        if self.hourly is not None and not sum(self.hourly):
            raise ValueError("hourly needs an hour above 0")
        for name in self.given("gpu_mix", "type_mix", "team_mix", "priority_mix"):
            if not sum(getattr(self, name).values()):
                raise ValueError(f"{name} needs a share above 0")

    def _check_durations(self) -> None:
        given = self.given("mean_duration_s", "durations_s", "durations_from")
        if not given and self.input_tokens_mean and self.output_tokens_mean:
            return
        if len(given) != 1:
            raise ValueError("give one of mean_duration_s, durations_s and durations_from")
        has_mean = given == ["mean_duration_s"]
        if self.distribution and has_mean == (self.distribution == "empirical"):
            raise ValueError(f"the {self.distribution} distribution does not take {given[0]}")
        is_lognormal = has_mean and self.distribution in (None, "lognormal")
        if self.duration_cv is not None and not is_lognormal:
            raise ValueError("duration_cv is for the lognormal distribution")
