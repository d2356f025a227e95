"""Lengths of time as people type them in settings: "90", "5 min", "1h 30m", "90d"."""

import re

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
LONG_UNITS_S = {
    **dict.fromkeys(("mo", "month", "months"), HOURS_PER_MONTH * 3600.0),
    **dict.fromkeys(("y", "yr", "year", "years"), 365 * 86_400.0),
}
_MAX_CHARACTERS = 80
_NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)"
_AMOUNT = re.compile(rf"({_NUMBER}) ?([^\W\d]+) ?")
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")


def seconds_of(written: str, bare_unit_s: float = 1.0) -> float:
    """A ValueError says how to write one."""
    text, units_s = " ".join(written.lower().split()), UNITS_S | LONG_UNITS_S
    if len(text) <= _MAX_CHARACTERS:
        if re.fullmatch(_NUMBER, text):
            return float(text) * bare_unit_s
        if clock := _CLOCK.fullmatch(text):
            days, hours, minutes, seconds = map(float, clock.groups("0"))
            return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        amounts = _AMOUNT.findall(text)
        if amounts and not _AMOUNT.sub("", text) and all(unit in units_s for _, unit in amounts):
            return round(sum(float(amount) * units_s[unit] for amount, unit in amounts), 9)
    raise ValueError(
        f'{written[:_MAX_CHARACTERS]!r} is not a length of time; write such as "90 s", "5 min", '
        '"1.5 h" or "90d"'
    )
