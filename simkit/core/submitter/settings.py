"""Everything that an operator sets."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

# The platform's own spellings. The first ten are in its filter list; the rest appear in results.
KNOWN_GPUS = (
    *("Ascend_910-b4", "Cambricon_mlu-370-x4", "hygon_k100-ai", "Iluvatar_bi-150"),
    *("Iluvatar_mrv-100", "Kunlunxin_p-800", "Kunlunxin_r-200-8f", "MetaX_c-500"),
    *("Sunrise_pt-200-x1", "Vastai_va16"),
    *("Ascend_910-b3", "Biren_166m", "Cambricon_mlu-370-x8", "Iluvatar_bi-100"),
    *("Mthreads_s4000", "ppu_zw_810e"),
)
DEFAULT_LISTS = {
    "PENDING_SUBMIT_MD": Path("data/pending-submit.md"),
    "PENDING_SUBMIT_TXT": Path("data/pending-submit.txt"),
}
_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


@dataclass(frozen=True, kw_only=True)
class SubmitterSettings:
    """The gate stays closed until `enabled`, `token` and `strategy_id` are all set."""

    enabled: bool = False
    token: str = field(default="", repr=False)
    strategy_id: str = ""
    stop_file: Path | None = None  # The gate is closed while this file exists.
    threshold: int = 5
    cycle_cap: int | None = 3  # Anything but a whole number from 1 up holds every cycle.
    state_file: Path = Path("data/submit-state.json")
    candidate_files: tuple[Path, ...] = tuple(DEFAULT_LISTS.values())
    # A rule's name, and a regular expression to look for in "address name", in any letter case.
    banned: Mapping[str, str] = field(default_factory=dict)
    gpus: tuple[str, ...] = KNOWN_GPUS
    gpu_aliases: Mapping[str, str] = field(default_factory=dict)
    default_gpus: tuple[str, ...] = ()  # For a candidate that names none.
    task_type: str = "text-generation"
    # Merged into the YAML config, by "framework" and then by "gpu/framework".
    configs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    finished_statuses: tuple[str, ...] = ("success", "failed")  # Any other counts as queued.
    # None is what the adapter declares.
    visibility_delay_s: float | None = None
    late_apply_s: float | None = None
    listings: int = 3  # An empty queue is believed once this many listings in a row agree.
    lock_timeout_s: float = 600.0

    def __post_init__(self) -> None:
        if type(self.enabled) is not bool:
            raise ValueError(f"enabled must be True or False, not {self.enabled!r}")
        for name, least in (("threshold", 0), ("listings", 1)):
            if type(value := getattr(self, name)) is not int or value < least:
                raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")
        for name in ("visibility_delay_s", "late_apply_s", "lock_timeout_s"):
            if (value := getattr(self, name)) is not None and not 0 <= value < float("inf"):
                raise ValueError(f"{name} must be a number of seconds from 0 up, not {value!r}")
        for name in ("candidate_files", "gpus", "default_gpus", "finished_statuses"):
            if isinstance(value := getattr(self, name), str | os.PathLike):
                object.__setattr__(self, name, (value,))
        for rule, pattern in self.banned.items():
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"banned rule {rule!r} is not a valid pattern: {error}") from None
        for alias, gpu in self.gpu_aliases.items():
            if gpu not in self.gpus:
                raise ValueError(f"the GPU alias {alias!r} leads to {gpu!r}, which is not in gpus")

    @classmethod
    def from_env(cls, environ: Mapping[str, str] | None = None, **overrides: Any) -> Self:
        """A variable that is empty counts as unset. `overrides` are fields, and they win."""
        source = os.environ if environ is None else environ
        env = {name: value.strip() for name, value in source.items() if value.strip()}
        lists = tuple(Path(env.get(name, path)) for name, path in DEFAULT_LISTS.items())
        fields: dict[str, Any] = {"candidate_files": lists}
        for variable, (name, parse) in _VARIABLES.items():
            if variable in env and name not in overrides:
                try:
                    fields[name] = parse(env[variable])
                except ValueError as error:
                    raise ValueError(f"{variable} is {env[variable]!r}; {error}") from None
        return cls(**fields | overrides)


def _whole_or_none(text: str) -> int | None:
    return int(text) if re.fullmatch(r"\+?[0-9]{1,9}", text) else None


def _whole(text: str) -> int:
    if (number := _whole_or_none(text)) is None:
        raise ValueError("it must be a whole number from 0 up")
    return number


def _switch(text: str) -> bool:
    if text.lower() not in _YES + _NO:
        raise ValueError(f"it must be one of {', '.join(_YES + _NO)}")
    return text.lower() in _YES


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,;]+", text))


_VARIABLES: dict[str, tuple[str, Any]] = {
    "LIVE_SUBMIT_ENABLED": ("enabled", _switch),
    "XC_TOKEN": ("token", str),
    "STRATEGY_ID": ("strategy_id", str),
    "LIVE_STOP_FILE": ("stop_file", Path),
    "LIVE_QUEUE_THRESHOLD": ("threshold", _whole),
    "LIVE_MAX_SUBMITS_PER_CYCLE": ("cycle_cap", _whole_or_none),
    "LIVE_STATE_FILE": ("state_file", Path),
    "LIVE_BANNED_WORDS": ("banned", lambda text: {w: re.escape(w) for w in _words(text)}),
    "LIVE_DEFAULT_GPUS": ("default_gpus", _words),
}
