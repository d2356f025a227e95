"""Lengths of time as people type them: "90", "5 min", "1h 30m", "90d"."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

from simkit.errors import InputError

UNITS_S = {
    name: seconds
    for seconds, names in {
        1e-9: "ns nanos nanoseconds",
        1e-6: "us \xb5s \u03bcs usec micros microseconds",
        1e-3: "ms msec millis millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "m min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        86_400.0: "d day days",
        604_800.0: "w wk week weeks",
    }.items()
    for name in names.split()
}
HOURS_PER_MONTH = 730  # As bills count them: a twelfth of 365 days.
_ALL_UNITS_S = UNITS_S | {
    **dict.fromkeys(("mo", "month", "months"), HOURS_PER_MONTH * 3600.0),
    **dict.fromkeys(("y", "yr", "year", "years"), 365 * 86_400.0),
}
_MAX_CHARACTERS = 80
_NUMBER = re.compile(r"\d+(?:\.\d+)?|\.\d+")
_AMOUNT = re.compile(r"(\.?\d[\d.,'\u2019 \xa0\u202f]*?)\s*([^\W\d]+)[\s,]*")
_CLOCK = re.compile(r"(?:(\d+)(?:-|\s*d(?:ays?)?,?\s*))?(\d+):(\d\d):(\d\d(?:[.,]\d+)?)")


def seconds_of(written: str, bare_unit_s: float = 1.0) -> float:
    """A ValueError says how to write one."""
    text = " ".join(written.lower().split())
    with contextlib.suppress(ValueError):
        if len(text) <= _MAX_CHARACTERS and _NUMBER.fullmatch(text):
            return float(text) * bare_unit_s
        if "," not in text:  # It may be meant for a list.
            return round(spelled_s(text, _plain_number), 9)
    raise ValueError(
        f'{written[:_MAX_CHARACTERS]!r} is not a length of time; write such as "90 s", "5 min", '
        '"1.5 h" or "90d"'
    )


def _plain_number(text: str) -> float:
    if not _NUMBER.fullmatch(text):
        raise ValueError(text)
    return float(text)


def spelled_s(text: str, number: Callable[[str], float]) -> float:
    """Such as 1:30:00, 2-01:30:00, 1h 30m or pt90m, in lower case. Otherwise a ValueError."""
    # Before its "t", an ISO duration's "m" is months.
    if len(text) > _MAX_CHARACTERS or re.match(r"p[^t]*m", text):
        raise ValueError(text)
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (float(p.replace(",", ".")) for p in clock.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    text = re.sub(r"^p(\d+d)?t?", r"\1", text)
    amounts = _AMOUNT.findall(text)
    if not amounts or _AMOUNT.sub("", text) or any(u not in _ALL_UNITS_S for _, u in amounts):
        raise ValueError(text)
    return sum(number(amount.strip()) * _ALL_UNITS_S[unit] for amount, unit in amounts)


def unit_s_of(key: str) -> float | None:
    """Of a key that takes a length of time, which its name says."""
    if key == "days":
        return UNITS_S[key]
    return 1.0 if key.endswith("_s") and not key.endswith("_per_s") else None


def with_numbers(key: str, value: Any, place: str) -> Any:
    """The key's value, with each length of time such as "5 min" as a number in the key's unit."""
    if (unit_s := unit_s_of(key)) is None:
        return value
    if isinstance(value, list):
        return [with_numbers(key, item, place) for item in value]
    if isinstance(value, dict):
        return {name: with_numbers(key, item, place) for name, item in value.items()}
    if not isinstance(value, str):
        return value
    try:
        number = seconds_of(value, unit_s) / unit_s
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None
    return int(number) if number.is_integer() else number
